"""Activation functions."""

import math
from typing import Literal

import numpy as np

from ...ir.dtypes import BOOL
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, maximum, minimum, select
from ...ir.views import View
from ..builder import elementwise
from ..operator import operator
from ..parameters import Factors, Floats, Numbers, Signed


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


@operator("PRelu")
def prelu(x: Factors, slope: Factors) -> View:
    """`slope * x` below zero, and `x` elsewhere. The two broadcast."""
    return elementwise(lambda x, slope: select(x < 0, x * slope, x), x, slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Floats, *, alpha: float = 1.0) -> View:
    """`x` above `alpha`, and 0 elsewhere."""
    return elementwise(lambda x: select(x.like(alpha) < x, x, 0), x)


def _elu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, x.apply("expm1") * alpha, x)


@operator("Elu")
def elu(x: Floats, *, alpha: float = 1.0) -> View:
    """`alpha * (exp(x) - 1)` below zero, and `x` elsewhere."""
    return elementwise(lambda x: _elu(x, alpha), x)


@operator("Selu")
def selu(x: Floats, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> View:
    """`gamma * elu(x, alpha)`."""
    return elementwise(lambda x: _elu(x, alpha) * gamma, x)


@operator("Celu")
def celu(x: Floats, *, alpha: float = 1.0) -> View:
    """`alpha * (exp(x / alpha) - 1)` below zero, and `x` elsewhere."""
    if alpha == 0:
        raise InvalidArgument(f"alpha is {alpha}; expected a number that can be divided by")
    return elementwise(lambda x: select(x < 0, (x / alpha).apply("expm1") * alpha, x), x)


@operator("Swish")
def swish(x: Floats, *, alpha: float = 1.0) -> View:
    """`x * sigmoid(alpha * x)`."""
    return elementwise(lambda x: x / ((x * -alpha).apply("exp") + 1), x)


def _gelu(x: Expr) -> Expr:
    return x * ((x * math.sqrt(0.5)).apply("erf") * 0.5 + 0.5)


def _gelu_by_tanh(x: Expr) -> Expr:
    # (1 + tanh(t)) / 2 is sigmoid(2 * t), which is cheaper, and does not cancel below zero.
    gain = -math.sqrt(8 / math.pi)
    return x / ((x * (x * x * (gain * 0.044715) + gain)).apply("exp") + 1)


@operator("Gelu")
def gelu(x: Floats, *, approximate: Literal["none", "tanh"] = "none") -> View:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its usual approximation by tanh."""
    return elementwise(_gelu if approximate == "none" else _gelu_by_tanh, x)


def soft_ramp(x: Expr) -> Expr:
    return maximum(x, 0) + (-abs(x)).apply("exp").apply("log1p")


@operator("Softplus")
def softplus(x: Floats) -> View:
    """`log(1 + exp(x))`."""
    return elementwise(soft_ramp, x)


def _mish(x: Expr) -> Expr:
    grown = minimum(x, 20).apply("exp")  # from there on the tanh is 1
    excess = grown * (grown + 2)  # of exp(2 * softplus(x)) over 1
    return x * (excess / (excess + 2))


@operator("Mish")
def mish(x: Floats) -> View:
    """`x * tanh(softplus(x))`."""
    return elementwise(_mish, x)


@operator("Softsign")
def softsign(input: Floats) -> View:
    """`input / (1 + abs(input))`."""
    return elementwise(lambda x: x / (abs(x) + 1), input)


def _is_below(x: Expr, bound: int) -> Expr:
    """Of an integer, whose type may not hold the bound."""
    limits = np.iinfo(x.dtype)
    return x < bound if limits.min < bound <= limits.max else constant(bound > limits.max, BOOL)


def _truncated_sum(x: Expr, amount: float) -> Expr:
    """Of an integer, which may be too long for a float."""
    whole = math.floor(amount)
    low = x + np.uint64(whole % 2**64).astype(x.dtype).item()
    return low if whole == amount else select(low < 0, low + 1, low)


@operator("Shrink")
def shrink(input: Numbers, *, bias: float = 0.0, lambd: float = 0.5) -> View:
    """`input + bias` below `-lambd`, `input - bias` above `lambd`, and 0 elsewhere. Integers truncate."""
    if input.dtype.kind == "f":
        return elementwise(
            lambda x: select(x < -lambd, x + bias, select(x.like(lambd) < x, x - bias, 0)), input
        )
    if not (math.isfinite(bias) and math.isfinite(lambd)):
        raise InvalidArgument(f"bias is {bias} and lambd is {lambd}; expected finite ones for {input.dtype}")
    reach = math.floor(lambd)

    def shrunk(x: Expr) -> Expr:
        lowered = select(_is_below(x, reach + 1), x.like(0), _truncated_sum(x, -bias))
        return select(_is_below(x, -reach), _truncated_sum(x, bias), lowered)

    return elementwise(shrunk, input)
