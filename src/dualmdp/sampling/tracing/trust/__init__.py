"""Decides whether what was traced of a step can be relied on."""
