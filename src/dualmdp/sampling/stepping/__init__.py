"""Calls of a step at whatever states a run chooses, for `compare` and the fitted method."""
