"""What the public names are made of: calls of operators, `Tensor`, tracing and `Model`."""
