"""`check`, `compare`, `explain` and the command line."""
