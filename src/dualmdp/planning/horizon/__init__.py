"""A fixed number of decisions: backward induction, and a model unrolled over its stages."""
