"""The total criterion."""
