"""Running sums and products."""

import math
from typing import Literal

from ...ir.dtypes import working
from ...ir.expressions import Expr, maximum, minimum, select
from ...ir.primitives import Scan
from ...ir.sizes import Size, smaller
from ...ir.views import View
from ..builder import elementwise, emit, note, rounded
from ..operator import operator
from ..parameters import Floats, Numbers, OneSize, axis_of, exceeds
from .conversions import converted
from .slicing import concat


def scan(x: View, axis: int, kind: Literal["sum", "product"] = "sum", *, reverse: bool = False) -> View:
    """The inclusive running sum or product along `axis`, in the layout that `x` has."""
    output = View.new(x.shape, x.dtype, x.order)
    terms, totals = (view.move(axis, -1) for view in (x, output))
    if reverse:
        terms, totals = (view.narrow(-1, x.shape[axis] - 1, x.shape[axis], -1) for view in (terms, totals))
    emit(Scan(kind), [terms], totals)
    return output


def _running(x: View, axis: Size, kind: Literal["sum", "product"], exclusive: bool, reverse: bool) -> View:
    axis = axis_of(axis, x.rank)
    note(axis=axis)
    if not exclusive:
        return scan(x, axis, kind, reverse=reverse)
    one = smaller(x.shape[axis], 1)
    start = rounded(0 if kind == "sum" else 1, x.dtype).broadcast(x.narrow(axis, 0, one).shape)
    rest = scan(x.narrow(axis, one if reverse else 0, x.shape[axis] - one), axis, kind, reverse=reverse)
    return concat(rest, start, axis=axis) if reverse else concat(start, rest, axis=axis)


@operator("CumSum")
def cumsum(x: Numbers, axis: OneSize, *, exclusive: bool = False, reverse: bool = False) -> View:
    """The running sum along `axis`: from the end with `reverse`, and one element behind with `exclusive`."""
    return _running(x, axis, "sum", exclusive, reverse)


@operator("CumProd")
def cumprod(x: Numbers, axis: OneSize, *, exclusive: bool = False, reverse: bool = False) -> View:
    """The running product along `axis`. `exclusive` and `reverse` mean what they do for `cumsum`."""
    return _running(x, axis, "product", exclusive, reverse)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    high, low = maximum(a, b), minimum(a, b)
    return select(abs(high) < math.inf, high + (low - high).apply("exp").apply("log1p"), high)


@operator("LogCumSumExp", public=False)
def log_cum_sum_exp(x: Floats, *, axis: int = 0) -> View:
    """Each round doubles the span of every sum. One by one, a long sum would stop growing."""
    axis = axis_of(axis, x.rank)
    sums, length, span = converted(x, working(x.dtype)), x.shape[axis], 1
    while exceeds(length, span):
        later = elementwise(_log_add_exp, *(sums.narrow(axis, start, length - span) for start in (0, span)))
        sums, span = concat(sums.narrow(axis, 0, span), later, axis=axis), 2 * span
    return converted(sums, x.dtype)
