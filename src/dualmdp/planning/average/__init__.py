"""The average criterion."""
