"""Policies and values as functions of any state, for problems with too many states to list."""
