"""Tests against outside answers, of each backend against `reference`, and of the public interface."""
