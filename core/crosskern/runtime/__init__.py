"""Choosing a backend, and compiling and running graphs on it."""
