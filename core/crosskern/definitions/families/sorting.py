"""Sorting."""

import numpy as np

from ...ir.dtypes import INT32, INT64, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, minimum, select
from ...ir.primitives import Gather, Sort
from ...ir.sizes import Size
from ...ir.views import View
from ..builder import elementwise, emit, note
from ..operator import operator
from ..parameters import Numbers, OneSize, axis_of, exceeds
from .conversions import converted


def sort_key(element: Expr) -> Expr:
    """An integer that orders as the element does. Every NaN has the largest, and -0 has that of 0."""
    if element.dtype.kind != "f":
        return element if element.dtype.itemsize >= 4 else element.cast(INT32)
    wide = working(element.dtype)
    bits = element.cast(wide).bits_as(np.dtype(f"i{wide.itemsize}"))
    infinity = int(np.array(np.inf, wide).view(bits.dtype))
    magnitude = bits & np.iinfo(bits.dtype).max
    return select((bits < 0) & (magnitude < infinity + 1), -magnitude, minimum(magnitude, infinity + 1))


def sorted_order(x: View, count: Size | None = None, descending: bool = False) -> View:
    """The int32 positions that sort the last axis, or the first `count` of them. Equals keep their order."""
    if exceeds(x.shape[-1], 2**31 - 1):
        raise Unsupported(f"an axis of {x.shape[-1]:,} elements is too long to sort; the limit is 2**31 - 1")
    keys = elementwise(lambda element: ~sort_key(element) if descending else sort_key(element), x)
    shape = [*x.shape[:-1], x.shape[-1] if count is None else count]
    return emit(Sort(), [keys], View.new(shape, INT32))


def in_order(x: View, order: View) -> View:
    """The elements of each row of `x` at the positions in that row of `order`."""
    return emit(Gather(), [x.insert(x.rank - 1, order.shape[-1]), order], View.new(order.shape, x.dtype))


@operator("TopK")
def topk(
    x: Numbers, k: OneSize, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[View, View]:
    """The `k` largest or smallest elements along `axis`, and their int64 indices. They are always sorted.

    Of equal elements the first comes first. NaN is larger than any number.
    """
    axis = axis_of(axis, x.rank)
    note(axis=axis)
    length = x.shape[axis]
    if k < 0 or exceeds(k, length):
        raise InvalidArgument(f"k is {k}; expected 0 to {length}, the size of the axis")
    rows = x.move(axis, -1)
    order = sorted_order(rows, k, descending=largest)
    indices = converted(order, INT64)
    return in_order(rows, order).move(-1, axis), indices.move(-1, axis)
