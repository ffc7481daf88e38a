"""Fitted policy iteration, for states that are too many to list. `method.py` has the outline."""
