"""Element-wise comparisons, logic, and operations on bits. Operands broadcast as in NumPy."""

import math
from typing import Literal

from ...ir.dtypes import BOOL
from ...ir.expressions import Expr, constant, select
from ...ir.views import View
from ..builder import elementwise, filled
from ..operator import operator
from ..parameters import Anything, Bools, Condition, Floats, Integers, Numbers


@operator("Equal")
def equal(a: Anything, b: Anything) -> View:
    """`a == b`, as bool."""
    return elementwise(Expr.equals, a, b)


@operator("Less")
def less(a: Numbers, b: Numbers) -> View:
    """`a < b`, as bool."""
    return elementwise(lambda a, b: a < b, a, b)


@operator("Greater")
def greater(a: Numbers, b: Numbers) -> View:
    """`a > b`, as bool."""
    return elementwise(lambda a, b: b < a, a, b)


def _at_most(a: Expr, b: Expr) -> Expr:
    return (a < b) | a.equals(b)


@operator("LessOrEqual")
def less_or_equal(a: Numbers, b: Numbers) -> View:
    """`a <= b`, as bool."""
    return elementwise(_at_most, a, b)


@operator("GreaterOrEqual")
def greater_or_equal(a: Numbers, b: Numbers) -> View:
    """`a >= b`, as bool."""
    return elementwise(lambda a, b: _at_most(b, a), a, b)


@operator("IsNaN")
def isnan(x: Floats) -> View:
    """Where `x` is NaN."""
    return elementwise(Expr.is_nan, x)


@operator("IsInf")
def isinf(x: Floats, *, detect_negative: bool = True, detect_positive: bool = True) -> View:
    """Where `x` is an infinity of a sign that is to be detected."""
    if not (detect_negative or detect_positive):
        return filled(constant(False, BOOL), x.shape)

    def test(x: Expr) -> Expr:
        x = Expr("cast", x.dtype, (x,)) if x.dtype.itemsize == 2 else x  # fused float16 overflows only here
        if detect_negative and detect_positive:
            return abs(x).equals(math.inf)
        return x.equals(math.inf if detect_positive else -math.inf)

    return elementwise(test, x)


@operator("Where")
def where(condition: Condition, x: Anything, y: Anything) -> View:
    """`x` where `condition` holds, and `y` elsewhere."""
    return elementwise(select, condition, x, y)


@operator("And")
def logical_and(a: Bools, b: Bools) -> View:
    """Where both hold."""
    return elementwise(Expr.__and__, a, b)


@operator("Or")
def logical_or(a: Bools, b: Bools) -> View:
    """Where either holds."""
    return elementwise(Expr.__or__, a, b)


@operator("Xor")
def logical_xor(a: Bools, b: Bools) -> View:
    """Where exactly one holds."""
    return elementwise(Expr.__xor__, a, b)


@operator("Not")
def logical_not(x: Bools) -> View:
    """Where `x` does not hold."""
    return elementwise(Expr.__invert__, x)


@operator("BitwiseAnd")
def bitwise_and(a: Integers, b: Integers) -> View:
    """`a & b`."""
    return elementwise(Expr.__and__, a, b)


@operator("BitwiseOr")
def bitwise_or(a: Integers, b: Integers) -> View:
    """`a | b`."""
    return elementwise(Expr.__or__, a, b)


@operator("BitwiseXor")
def bitwise_xor(a: Integers, b: Integers) -> View:
    """`a ^ b`."""
    return elementwise(Expr.__xor__, a, b)


@operator("BitwiseNot")
def bitwise_not(x: Integers) -> View:
    """`~x`."""
    return elementwise(Expr.__invert__, x)


@operator("BitShift")
def bit_shift(x: Integers, y: Integers, *, direction: Literal["LEFT", "RIGHT"]) -> View:
    """`x << y`, or `x >> y`, which keeps the sign. A negative or large `y` shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1

    def shifted(x: Expr, count: Expr) -> Expr:
        within = count & last
        if direction == "LEFT":
            return select(within.equals(count), x << within, 0)
        return select(within.equals(count), x >> within, x >> last if x.dtype.kind == "i" else 0)

    return elementwise(shifted, x, y)
