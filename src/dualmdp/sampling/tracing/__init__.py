"""Works out the outcomes of a step, and their probabilities, by walking through its draws."""
