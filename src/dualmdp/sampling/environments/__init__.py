"""An object with `reset` and `step`, as a step that follows from its three arguments alone."""
