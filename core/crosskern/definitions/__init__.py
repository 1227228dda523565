"""Each operator, once: it checks and adjusts its attributes, and says which primitives compute it."""

from . import activations, arithmetic, convolution, linear, pooling, reductions, shaping, slicing
from .operator import OPERATORS

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "convolution",
    "linear",
    "pooling",
    "reductions",
    "shaping",
    "slicing",
]
