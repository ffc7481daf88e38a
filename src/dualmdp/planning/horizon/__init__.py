"""The horizon criterion."""
