"""The operators, against outside answers."""
