"""Column generation on the occupancy program, for limits on side costs under each criterion."""
