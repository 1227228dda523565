"""The operators, under their ONNX names in snake case. Each also takes `backend=`."""

from .api.calls import FUNCTIONS as _FUNCTIONS

# ops.pyi shows the same functions to editors and type checkers.
globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
