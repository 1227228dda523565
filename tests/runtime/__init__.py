"""Plans, their caches and the choice of a backend."""
