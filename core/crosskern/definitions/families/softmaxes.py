"""Softmax and its relatives."""

from ...ir.dtypes import working
from ...ir.expressions import operand, select, total
from ...ir.primitives import Fold, Reduce, Softmax
from ...ir.views import View
from ..builder import elementwise, emit, note, reshaped
from ..operator import operator
from ..parameters import Floats, axis_of
from .positions import index_type, positions_along
from .reductions import argmax
from .shaping import flatten


def _along(x: View, axis: int, passes: Reduce) -> View:
    axis = axis_of(axis, x.rank)
    note(axis=axis)
    output = View.new(x.shape, x.dtype, x.order)
    emit(passes, [x.move(axis, -1)], output.move(axis, -1))
    return output


@operator("Softmax")
def softmax(input: Floats, *, axis: int = -1) -> View:
    """`exp(input)`, scaled to sum to 1 along `axis`. It never overflows on finite input."""
    return _along(input, axis, Softmax.of(input.dtype))


@operator("LogSoftmax")
def log_softmax(input: Floats, *, axis: int = -1) -> View:
    """The logarithm of `softmax`, which stays accurate where that would round to 0 or to 1."""
    element = operand(0, input.dtype)
    shifted = element - total(input.dtype, 0)
    # Each maximum weighs 1, which would swamp the small weights that decide a logarithm near 0.
    is_top = shifted.equals(0)
    others = select(is_top, shifted, shifted.apply("exp"))
    folds = Fold("max", element), Fold("sum", is_top.cast(working(input.dtype))), Fold("sum", others)
    excess = total(input.dtype, 2) + (total(input.dtype, 1) - 1)
    return _along(input, axis, Reduce(folds, shifted - excess.apply("log1p"), spreads=True))


@operator("Hardmax")
def hardmax(input: Floats, *, axis: int = -1) -> View:
    """1 at the first maximum along `axis`, or the first NaN, and 0 elsewhere."""
    axis = axis_of(axis, input.rank)
    if input.shape[axis] == 0:
        return input
    return elementwise(
        lambda position, winner: position.equals(winner.cast(position.dtype)).cast(input.dtype),
        positions_along(axis, input.shape, index_type(input.shape[axis])),
        argmax(input, axis=axis),
    )


def _rows_from(x: View, axis: int) -> View:
    """Before opset 13, `axis` and all the axes after it counted as one."""
    return flatten(x, axis=axis_of(axis, x.rank))


@operator("Softmax", before=13)
def _flattening_softmax(input: Floats, *, axis: int = 1) -> View:
    return reshaped(softmax(_rows_from(input, axis)), input.shape)


@operator("LogSoftmax", before=13)
def _flattening_log_softmax(input: Floats, *, axis: int = 1) -> View:
    return reshaped(log_softmax(_rows_from(input, axis)), input.shape)


@operator("Hardmax", before=13)
def _flattening_hardmax(input: Floats, *, axis: int = 1) -> View:
    return reshaped(hardmax(_rows_from(input, axis)), input.shape)
