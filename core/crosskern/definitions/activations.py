"""Activation functions."""

from ..ir.expressions import Expr, maximum, minimum, select
from ..ir.views import View
from .builder import elementwise
from .operator import operator
from .parameters import Floats, Signed


@operator("Relu")
def relu(x: Signed) -> View:
    """`max(x, 0)`."""
    return elementwise(lambda x: maximum(x, 0), x)


@operator("LeakyRelu")
def leaky_relu(x: Floats, *, alpha: float = 0.01) -> View:
    """`alpha * x` below zero, and `x` elsewhere."""
    return elementwise(lambda x: select(x < 0, x * alpha, x), x)


@operator("Sigmoid")
def sigmoid(x: Floats) -> View:
    """`1 / (1 + exp(-x))`."""
    return elementwise(lambda x: 1 / ((-x).apply("exp") + 1), x)


@operator("Tanh")
def tanh(input: Floats) -> View:
    """The hyperbolic tangent."""
    return elementwise(lambda x: x.apply("tanh"), input)


def _ramp(x: Expr, alpha: float, beta: float) -> Expr:
    return minimum(maximum(x * alpha + beta, 0), 1)


@operator("HardSigmoid")
def hard_sigmoid(x: Floats, *, alpha: float = 0.2, beta: float = 0.5) -> View:
    """`clip(alpha * x + beta, 0, 1)`."""
    return elementwise(lambda x: _ramp(x, alpha, beta), x)


@operator("HardSwish")
def hard_swish(x: Floats) -> View:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return elementwise(lambda x: x * _ramp(x, 1 / 6, 0.5), x)
