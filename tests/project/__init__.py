"""The docs, the examples, the benchmark and the package."""
