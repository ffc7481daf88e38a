"""Sources of transitions, and the noise that they draw."""
