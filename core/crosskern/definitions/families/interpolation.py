"""Weighted sums of gathered cells: what resizing, sampling and pooling over regions have in common.

A tap of weight zero counts as not read, so that a NaN or an infinity there does not spread.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...ir.dtypes import BOOL, FLOAT32, DType, working
from ...ir.expressions import Expr, constant, minimum, operand, select, total
from ...ir.primitives import Fold, Gather, Reduce
from ...ir.sizes import Size, is_fixed, product
from ...ir.views import View
from ..builder import broadcast_shape, copied, elementwise, emit, reshaped
from .positions import index_type

RADIUS = {"linear": 1, "cubic": 2}  # how far from a position a cell still has weight

_MOST_CHAINED = 16  # taps that get a Gather each, and so need no buffer that holds them all


class Taps(NamedTuple):
    """The cells that each position reads, and their weights or a mask. Both are `[tap, *positions]`."""

    cells: View
    weights: View


def weight_type(dtype: DType) -> DType:
    return working(dtype) if dtype.kind == "f" else FLOAT32


def kernel(mode: str, offset: Expr, a: float = -0.75) -> Expr:
    """The weight of a cell at `offset` from a position. Keys' cubic is factored to make its zeros exact."""
    d = minimum(abs(offset), RADIUS[mode])
    if mode == "linear":
        return -d + 1
    return (d - 1) * select(d < 1, (d * (a + 2) - 1) * d - 1, (d - 2) * (d - 2) * a)


def narrowed(y: View, dtype: DType) -> View:
    """Interpolated values as `dtype`. Integers are rounded to the nearest, and saturate."""
    if y.dtype == dtype:
        return y
    return elementwise(lambda e: e.held_as(dtype) if dtype.kind == "f" else e.apply("round").cast(dtype), y)


def channels_innermost(x: View) -> View:
    """Images as a dense `[image, cell, channel]`, so that a Gather moves whole runs of channels."""
    x = x.move(1, -1)
    return reshaped(x if x.is_dense else copied(x), [x.shape[0], product(x.shape[1:-1]), x.shape[-1]])


def flattened(cells: View, weights: View) -> Taps:
    """From tables whose taps run along two axes."""
    return Taps(
        *(reshaped(table, [product(table.shape[:2]), *table.shape[2:]]) for table in (cells, weights))
    )


def crossed(axes: Sequence[Taps], sizes: Sequence[Size] | None = None) -> Taps:
    """Every combination of a tap from each axis. Cells are numbered row by row in `sizes`, or else added."""

    def pairs(outer: Taps, inner: Taps, size: Size) -> Taps:
        dtype = index_type(product(sizes)) if sizes else inner.cells.dtype
        cells = elementwise(
            lambda row, cell: row.cast(dtype) * constant(size, dtype) + cell.cast(dtype),
            outer.cells.insert(1),
            inner.cells,
        )
        weights = elementwise(
            lambda a, b: a & b if a.dtype == BOOL else a * b, outer.weights.insert(1), inner.weights
        )
        return flattened(cells, weights)

    taps = axes[0]
    for axis in range(1, len(axes)):
        taps = pairs(taps, axes[axis], sizes[axis] if sizes else 1)
    return taps


def _gathered(rows: View, cells: View, order: Sequence[int]) -> View:
    shape = broadcast_shape(rows.shape[:-1], cells.shape)
    operands = [rows.broadcast([*shape, rows.shape[-1]]), cells.broadcast(shape)]
    return emit(Gather(), operands, View.new(shape, rows.dtype, order))


def _term(value: Expr, weight: Expr) -> Expr:
    if weight.dtype == BOOL:
        return select(weight, value.cast(working(value.dtype)), 0)
    return select(weight.equals(0), weight, value.cast(weight.dtype) * weight)


def blended(
    rows: View, taps: Taps, order: Sequence[int] | None = None, kind: Literal["sum", "max"] = "sum"
) -> View:
    """The sum or maximum of the weighted taps into `rows`, `[*positions, cell]`. The positions broadcast.

    The result lies in memory in `order`. It has the type of the weights, or under a mask the working type.
    """
    order = range(rows.rank - 1) if order is None else order
    count = taps.cells.shape[0]
    if is_fixed(count) and count <= _MOST_CHAINED:

        def term(tap: int) -> tuple[View, View]:
            return _gathered(rows, taps.cells.select(0, tap), order), taps.weights.select(0, tap)

        def step(so_far: Expr, value: Expr, weight: Expr) -> Expr:
            return so_far.apply("add" if kind == "sum" else "max", _term(value, weight))

        y = elementwise(_term, *term(0))
        for tap in range(1, count):
            y = elementwise(step, y, *term(tap))
        return y
    last = len(order)
    values = _gathered(rows.insert(last), taps.cells.move(0, -1), [*order[:-1], last, order[-1]])
    weights = taps.weights.move(0, -1).broadcast(values.shape)
    fold = Fold(kind, _term(operand(0, values.dtype), operand(1, weights.dtype)))
    output = View.new([*values.shape[:-1], 1], fold.term.dtype, [*order, last])
    return emit(Reduce((fold,), total(output.dtype), spreads=False), [values, weights], output).select(-1, 0)
