"""Users' kernels."""
