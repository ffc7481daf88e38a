"""The public classes and verbs: the only place where the other folders meet."""
