"""Plain records that every other folder shares."""
