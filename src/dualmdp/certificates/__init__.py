"""From counts and a policy to a bound on regret, and each pair's share in it."""
