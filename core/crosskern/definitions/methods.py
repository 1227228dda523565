"""What `Tensor`'s methods compute where NumPy's meaning is not that of an ONNX operator."""

from .operator import Operator
from .slicing import subscript

METHODS = [Operator(subscript)]
