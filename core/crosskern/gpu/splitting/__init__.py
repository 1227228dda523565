"""Fits a graph to a device that sees only so many bytes of a buffer."""
