"""The W3C's Web Neural Network API in snake case, on any of crosskern's backends.

Required arguments are positional, in the specification's order, and options are keywords.
"""

from .builder import MLGraphBuilder
from .context import ML, MLContext
from .graph import MLGraph
from .operand import MLOperand
from .tensors import MLTensor

__all__ = ["ML", "MLContext", "MLGraph", "MLGraphBuilder", "MLOperand", "MLTensor"]
