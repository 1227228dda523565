"""WebNN."""
