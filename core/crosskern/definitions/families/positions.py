"""Positions along an axis, as tensors and as expressions."""

from collections.abc import Sequence

from ...ir.dtypes import INT32, INT64, DType
from ...ir.expressions import Expr, Like, constant, maximum, minimum
from ...ir.sizes import Size
from ...ir.views import View
from ..builder import iota
from .conversions import converted


def index_type(largest: Size) -> DType:
    """Not every GPU multiplies 64-bit integers."""
    return INT32 if largest < 2**31 else INT64


def counting(count: Size, *, trailing: int = 0) -> View:
    """0, 1, ... along the first of `1 + trailing` axes."""
    return iota(count).split(0, [count, *[1] * trailing])


def positions_along(axis: int, shape: Sequence[Size], dtype: DType = INT64) -> View:
    """Each element's position along `axis`, to be broadcast to `shape`."""
    return converted(counting(shape[axis], trailing=len(shape) - 1 - axis), dtype)


def clamped(value: Expr, low: Like, high: Like) -> Expr:
    return minimum(maximum(value, low), high)


def is_inside(cell: Expr, size: Size) -> Expr:
    return ~(cell < 0) & (cell < constant(size, cell.dtype))


def nearest_inside(cell: Expr, size: Size) -> Expr:
    return clamped(cell, 0, constant(size - 1, cell.dtype))
