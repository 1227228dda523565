"""Each backend against `reference`, and what is particular to each."""
