"""Reductions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from ...ir.dtypes import FLOAT32, INT32, INT64, UINT64, lowest, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, operand, select, total
from ...ir.primitives import Fold, Reduce
from ...ir.sizes import Size, product
from ...ir.views import View
from ..builder import elementwise, emit, note, reshaped
from ..operator import operator
from ..parameters import Anything, Floats, Numbers, Sizes, axes_of, axis_of
from .conversions import integers_as_reals
from .positions import index_type, positions_along
from .slicing import concat


def fold_together(
    operands: Sequence[View],
    axes: Iterable[int],
    folds: Sequence[Fold],
    result: Expr,
    *,
    keepdims: bool = True,
) -> View:
    """`result` of the folds over the axes. The other operands broadcast to the first."""
    x, axes = operands[0], set(axes)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    folded = [axis for axis in x.order if axis in axes]
    outer = [x.shape[axis] for axis in kept]
    shape = [*outer, product(x.shape[axis] for axis in folded)]
    rows = [reshaped(view.broadcast(x.shape).transpose(kept + folded), shape) for view in operands]
    output = View.new([*outer, 1], result.dtype, [*rows[0].select(-1, 0).order, len(outer)])
    y = emit(Reduce(tuple(folds), result, spreads=False), rows, output).select(-1, 0)
    for axis in sorted(axes) if keepdims else ():
        y = y.insert(axis)
    return y


def fold_axes(
    x: View,
    axes: Iterable[int],
    kind: Literal["max", "sum", "product"],
    result: Expr,
    term: Callable[[Expr], Expr] = lambda element: element,
    *,
    keepdims: bool = True,
) -> View:
    """`result` of the fold of `term` over the axes."""
    return fold_together([x], axes, [Fold(kind, term(operand(0, x.dtype)))], result, keepdims=keepdims)


def _reduced_axes(data: View, axes: Sizes | None, noop_with_empty_axes: bool) -> list[int]:
    if not data.rank and axes in ((0,), (-1,)):  # as PyTorch and ONNX Runtime allow
        axes = None
    found = axes_of(axes or (() if noop_with_empty_axes else None), data.rank, may_repeat=True)
    note(axes=found)
    return found


@operator("ReduceSum")
def reduce_sum(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The sum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "sum", total(data.dtype), keepdims=keepdims)


@operator("ReduceMean")
def reduce_mean(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The mean over `axes`, truncated for integers. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    wide = working(data.dtype) if data.dtype.kind == "f" or data.dtype.itemsize == 8 else INT64
    mean = total(wide) / constant(product(data.shape[axis] for axis in found), wide)
    return fold_axes(data, found, "sum", mean.cast(data.dtype), lambda e: e.cast(wide), keepdims=keepdims)


@operator("ReduceMax")
def reduce_max(
    data: Anything, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The maximum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "max", total(data.dtype), keepdims=keepdims)


def _mirrored(element: Expr) -> Expr:
    """Reverses the order of all values, and undoes itself. Negating would not do for the lowest integer."""
    return -element if element.dtype.kind == "f" else ~element


@operator("ReduceMin")
def reduce_min(
    data: Anything, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The minimum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "max", _mirrored(total(data.dtype)), _mirrored, keepdims=keepdims)


@operator("ReduceProd")
def reduce_prod(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The product over `axes`. No axes means all, or none with `noop_with_empty_axes`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "product", total(data.dtype), keepdims=keepdims)


@operator("ReduceL1")
def reduce_l1(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The sum of the absolute values over `axes`. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "sum", total(data.dtype), abs, keepdims=keepdims)


def _squared(element: Expr) -> Expr:
    return element * element


@operator("ReduceSumSquare")
def reduce_sum_square(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The sum of the squares over `axes`. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "sum", total(data.dtype), _squared, keepdims=keepdims)


def _whole_root(square: Expr) -> Expr:
    """Rounded down, exactly: a step of Newton's from the root in float32 overshoots by 1 at most."""
    guess = square.cast(FLOAT32).apply("sqrt").cast(square.dtype) + 1
    root = (guess + square / guess) / 2
    return select(square / root < root, root - 1, root)


@operator("ReduceL2")
def reduce_l2(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The Euclidean norm over `axes`, truncated for integers. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    if data.dtype.kind == "f":
        return fold_axes(data, found, "sum", total(data.dtype).apply("sqrt"), _squared, keepdims=keepdims)
    wide = UINT64
    norm = _whole_root(total(wide)).cast(data.dtype)
    return fold_axes(data, found, "sum", norm, lambda e: _squared(e.cast(wide)), keepdims=keepdims)


@operator("ReduceLogSum")
def reduce_log_sum(
    data: Floats, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """The logarithm of the sum over `axes`. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    return fold_axes(data, found, "sum", total(data.dtype).apply("log"), keepdims=keepdims)


@operator("ReduceLogSumExp")
def reduce_log_sum_exp(
    data: Floats, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    """`log(sum(exp(data)))` over `axes`, with no overflow. No axes means what it does for `reduce_sum`."""
    found = _reduced_axes(data, axes, noop_with_empty_axes)
    element, top = operand(0, data.dtype), total(data.dtype, 0)
    shift = select(abs(top) < np.inf, top, 0)  # an infinity less itself would be NaN
    folds = Fold("max", element), Fold("sum", (element - shift).apply("exp"))
    return fold_together([data], found, folds, total(data.dtype, 1).apply("log") + shift, keepdims=keepdims)


@operator("ReduceLogSum", before=28)
def _reduce_log_sum_1(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    return integers_as_reals(
        lambda x: reduce_log_sum(x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes), data
    )


@operator("ReduceLogSumExp", before=28)
def _reduce_log_sum_exp_1(
    data: Numbers, axes: Sizes | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> View:
    return integers_as_reals(
        lambda x: reduce_log_sum_exp(x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes),
        data,
    )


_LONG_AXIS, _BLOCK = 2**20, 2**12


def _winner(data: View, positions: View, axis: int, element: Expr, takes_last: bool) -> View:
    """The lowest or the highest of the `positions` at which `element` is largest along the axis, in int64."""
    position, best = operand(1, positions.dtype), total(positions.dtype, 1)
    if not takes_last:
        position, best = -position, -best
    wins = element.equals(total(data.dtype, 0))
    if data.dtype.kind == "f":
        wins |= element.is_nan()
    folds = Fold("max", element), Fold("max", select(wins, position, lowest(positions.dtype)))
    return fold_together([data, positions], [axis], folds, best.cast(INT64), keepdims=False)


def _finalists(data: View, axis: int, element: Expr, takes_last: bool) -> tuple[View, View]:
    """The largest `element` of each block along the axis, and its position."""
    length = data.shape[axis]
    count, dtype = (length - 1) // _BLOCK, index_type(length)  # so that the last block is never empty

    def among(start: Size, blocks: Size, width: Size) -> tuple[View, View]:
        part = data.narrow(axis, start, blocks * width).split(axis, [blocks, width])
        top = fold_together([part], [axis + 1], [Fold("max", element)], total(data.dtype), keepdims=False)
        places = positions_along(axis + 1, part.shape, INT32)
        return top, elementwise(
            lambda block, place: block.cast(dtype) * _BLOCK + place.cast(dtype) + constant(start, dtype),
            positions_along(axis, top.shape),
            _winner(part, places, axis + 1, element, takes_last),
        )

    tops, positions = zip(
        among(0, count, _BLOCK), among(count * _BLOCK, 1, length - count * _BLOCK), strict=True
    )
    return concat(*tops, axis=axis), concat(*positions, axis=axis)


def _position_of_top(data: View, axis: int, element: Expr, keepdims: bool, takes_last: bool) -> View:
    """Where `element` is largest along the axis."""
    axis = axis_of(axis, data.rank)
    if data.shape[axis] == 0:
        raise InvalidArgument(f"data has shape {data.shape}; expected at least one element along axis {axis}")
    if data.shape[axis] > _LONG_AXIS:  # a table of all its positions could be many times the size of the data
        data, positions = _finalists(data, axis, element, takes_last)
        element = operand(0, data.dtype)
    else:
        positions = positions_along(axis, data.shape, index_type(data.shape[axis]))
    note(axis=axis)
    found = _winner(data, positions, axis, element, takes_last)
    return found.insert(axis) if keepdims else found


@operator("ArgMax")
def argmax(data: Numbers, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> View:
    """The int64 index of the first maximum along `axis`, or of the last. A NaN beats every number."""
    return _position_of_top(data, axis, operand(0, data.dtype), keepdims, select_last_index)


@operator("ArgMin")
def argmin(data: Numbers, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> View:
    """The int64 index of the first minimum along `axis`, or of the last. A NaN beats every number."""
    return _position_of_top(data, axis, _mirrored(operand(0, data.dtype)), keepdims, select_last_index)
