"""Sizes, views and primitives."""
