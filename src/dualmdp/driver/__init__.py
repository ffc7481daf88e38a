"""The ask/tell loop that every method runs in, and its stopping rules."""
