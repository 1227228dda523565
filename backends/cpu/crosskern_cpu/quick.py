"""Under fast math, cheaper forms of the functions inside activations.

A sigmoid adds 1 to an exponential, and a GELU adds 1 to an erf or a tanh. That sum loses the digits that the
exact functions work hardest for, so an absolute error of about 2e-7 is enough.
"""

import math
from dataclasses import replace

from crosskern.ir.approximations import polynomial
from crosskern.ir.dtypes import FLOAT32, INT32, working
from crosskern.ir.expressions import Expr, maximum, minimum
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Fusible, Reduce, Softmax

# Minimax fits: 2**x for |x| <= 1/2, and log2(1 - erf(x)) / x up to 4, weighted for the error of erf.
_EXP2 = (1, 0.693146978, 0.240222421, 0.0555073374, 9.67151265e-3, 1.32647271e-3)
_LOG2_ERFC = (
    -1.62791373, -0.918328647, -0.148963658, 0.0294524976, -2.30222581e-3, -4.61576863e-4, 1.00221495e-4,
)  # fmt: skip
_ROUNDING = 1.5 * 2**23 + 126  # adding it leaves in the low bits the exponent of half a power of two


def with_quick_functions(node: Node) -> Node:
    # A softmax has nothing to gain, and its kernel counts on finding the last fold's term in the result.
    if not isinstance(node.primitive, Fusible | Reduce) or isinstance(node.primitive, Softmax):
        return node
    return replace(node, primitive=replace(node.primitive, result=node.primitive.result.fold(_quickened)))


def _quickened(expr: Expr, *arguments: Expr) -> Expr:
    if working(expr.dtype) == FLOAT32:
        match expr.op, arguments:
            case "add", (term, Expr("constant", value=1)) | (Expr("constant", value=1), term):
                return _in_sum(term) + 1
            case "add", (Expr("mul", _, (term, Expr("constant", value=0.5))), Expr("constant", value=0.5)):
                return _in_sum(term) * 0.5 + 0.5
    return replace(expr, arguments=arguments)


def _in_sum(term: Expr) -> Expr:
    quick = {"exp": _exp, "erf": _erf, "tanh": _tanh}.get(term.op)
    return quick(_without_division(term.arguments[0]).cast(FLOAT32)).held_as(term.dtype) if quick else term


def _without_division(argument: Expr) -> Expr:
    """As by the root of 2 in a GELU. An "exact_div" stays."""
    match argument:
        case Expr("div", _, (value, Expr("constant", value=divisor))) if 2**-8 < abs(divisor) < 2**8:
            return value * float(1 / divisor)
    return argument


def _exp2(x: Expr, factor: Expr) -> Expr:
    """`2**(x * factor)`, for exponents from -125 to 129."""
    shifted = x.apply("muladd", factor, _ROUNDING)
    rest = x.apply("muladd", factor, shifted.like(_ROUNDING) - shifted)
    return polynomial(rest, [2 * c for c in _EXP2]) * (shifted.bits_as(INT32) << 23).bits_as(FLOAT32)


def _exp(x: Expr) -> Expr:
    return _exp2(minimum(maximum(x, -80), 89), x.like(math.log2(math.e)))


def _erf(x: Expr) -> Expr:
    size = minimum(abs(x), 4)
    level = x.like(1) - _exp2(size, polynomial(size, _LOG2_ERFC))
    signed = (level.bits_as(INT32) ^ x.bits_as(INT32) & -(2**31)).bits_as(FLOAT32)
    return signed * 1  # arithmetic, which `held_as` does not round to float16


def _tanh(x: Expr) -> Expr:
    return 2 / (_exp(x * -2) + 1) - 1
