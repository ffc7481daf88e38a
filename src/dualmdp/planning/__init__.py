"""From a known model to its value, policy and occupancy."""
