"""The plain NumPy meaning of each primitive: the referee of the other backends, and the constant folder."""
