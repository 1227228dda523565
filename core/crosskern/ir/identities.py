"""The inverse circular and the hyperbolic functions, in terms of the operations that backends have."""

import math

from .expressions import Expr, select

# Beside the square of a number, 1 is lost in every type, from here on; and the square has not overflowed.
_HUGE = 2.0**30
# Likewise exp(-x) beside exp(x), and 1 beside either.
_STEEP = 40


def asin(x: Expr) -> Expr:
    return (x / ((x.like(1) - x) * (x + 1)).apply("sqrt")).apply("atan")


def acos(x: Expr) -> Expr:
    return ((x.like(1) - x) / (x + 1)).apply("sqrt").apply("atan") * 2


def _odd(x: Expr, of_size: Expr) -> Expr:
    """An odd function of `x`, from its value at `abs(x)`."""
    return select(x < 0, -of_size, select(x.equals(0), x, of_size))


def sinh(x: Expr) -> Expr:
    size = abs(x)
    is_gentle = size < _STEEP
    grown = select(is_gentle, size, size - 1).apply("expm1")  # exp(size) overflows before its half does
    return _odd(x, select(is_gentle, (grown + grown / (grown + 1)) * 0.5, grown * (math.e / 2)))


def cosh(x: Expr) -> Expr:
    size = abs(x)
    is_gentle = size < _STEEP
    grown = select(is_gentle, size, size - 1).apply("exp")
    return select(is_gentle, (grown + 1 / grown) * 0.5, grown * (math.e / 2))


def _area(x: Expr, excess: Expr) -> Expr:
    """`log(1 + excess)`, where that is `log(2 * x)` for a huge `x`, whose `excess` may have overflowed."""
    is_huge = x.like(_HUGE) < x
    return select(is_huge, x - 1, excess).apply("log1p") + select(is_huge, x.like(math.log(2)), 0)


def asinh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    return _odd(x, _area(size, size + square / ((square + 1).apply("sqrt") + 1)))


def acosh(x: Expr) -> Expr:
    gap = x - 1
    return select(x < 1, x.like(math.nan), _area(x, gap + (gap * (x + 1)).apply("sqrt")))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return _odd(x, (size * 2 / (x.like(1) - size)).apply("log1p") * 0.5)
