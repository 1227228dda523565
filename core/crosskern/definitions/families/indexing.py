"""Reading elements at indices that are data."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from ...ir.dtypes import INT64, NUMBERS
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, select
from ...ir.primitives import Gather
from ...ir.sizes import Size, agree, product
from ...ir.views import View
from ..builder import elementwise, emit, filled, note, reshaped
from ..operator import operator
from ..parameters import Anything, Checked, Indices, Movable, Takes, axis_of, exceeds, one_size, require_shape
from .positions import is_inside, positions_along

FAULTY = 2**48  # out of range for any tensor, and so is a sum of it and an offset for each other axis


def _truncated_size(value: Any) -> Size:
    [number] = value if np.iterable(value) else [value]
    return int(number) if isinstance(number, float | np.floating) else one_size(number)


_Depth: TypeAlias = Annotated[Size, Checked(_truncated_size, "a number", "float | ArrayLike")]


def flat_index(coordinates: Sequence[View], sizes: Sequence[Size]) -> View:
    """The row-major position among `sizes` that a coordinate for each makes, or `FAULTY` or more.

    A negative coordinate counts from the end.
    """
    flat = filled(constant(0, INT64))
    for axis, along in enumerate(coordinates):

        def advanced(start: Expr, coordinate: Expr, axis: int = axis) -> Expr:
            size, index = constant(sizes[axis], INT64), coordinate.cast(INT64)
            index = select(index < 0, index + size, index)
            offset = index * constant(product(sizes[axis + 1 :]), INT64)
            return start + select(is_inside(index, sizes[axis]), offset, FAULTY)

        flat = elementwise(advanced, flat, along)
    return flat


def take_along(data: View, indices: View, axis: int) -> View:
    """The elements at `indices` along `axis`, with which `data` shares all its other sizes."""
    rows = data.move(axis, -1).insert(axis, indices.shape[axis])
    return emit(Gather(), [rows, indices], View.new(indices.shape, data.dtype, data.order))


def require_within(data: View, indices: View, axis: int) -> None:
    """That indices along `axis` have an element of `data` behind them on each other axis."""
    others = (a for a in range(data.rank) if a != axis)
    if indices.rank != data.rank or any(exceeds(indices.shape[a], data.shape[a]) for a in others):
        raise InvalidArgument(
            f"indices has shape {indices.shape}; expected the rank of data, {data.shape}, "
            f"and no larger size on any axis but {axis}"
        )


@operator("GatherElements")
def gather_elements(data: Movable, indices: Indices, *, axis: int = 0) -> View:
    """For each element of `indices`, that of `data` in the same place, but at that index along `axis`."""
    axis = axis_of(axis, data.rank)
    note(axis=axis)
    require_within(data, indices, axis)
    for other, size in enumerate(indices.shape):
        data = data if other == axis else data.narrow(other, 0, size)
    return take_along(data, indices, axis)


@operator("GatherND")
def gather_nd(data: Movable, indices: Indices, *, batch_dims: int = 0) -> View:
    """The slices of `data` that the tuples along the last axis of `indices` address.

    The first `batch_dims` axes are common to both, and the tuples address those that follow.
    """
    if not 0 <= batch_dims < min(data.rank, indices.rank):
        raise InvalidArgument(
            f"batch_dims is {batch_dims}; expected 0 or more, and less than the ranks of data, {data.rank}, "
            f"and indices, {indices.rank}"
        )
    batch, tuples, length = data.shape[:batch_dims], indices.shape[batch_dims:-1], indices.shape[-1]
    if not (1 <= length <= data.rank - batch_dims and all(map(agree, batch, indices.shape))):
        raise InvalidArgument(
            f"indices has shape {indices.shape} and data has shape {data.shape}; expected {batch_dims} sizes "
            f"in common, and tuples of 1 to {data.rank - batch_dims} indices"
        )
    end = batch_dims + int(length)
    addressed, rest = data.shape[batch_dims:end], data.shape[end:]
    coordinates = [indices.select(-1, axis) for axis in range(length)]
    flat = coordinates[0] if len(coordinates) == 1 else flat_index(coordinates, addressed)
    rows = reshaped(data, [*batch, product(addressed), *rest]).move(batch_dims, -1)
    for size in reversed(tuples):
        rows = rows.insert(batch_dims, size)
    for size in rest:
        flat = flat.insert(flat.rank, size)
    return emit(Gather(), [rows, flat], View.new(flat.shape, data.dtype))


@operator("ReverseSequence")
def reverse_sequence(
    input: Anything, sequence_lens: Indices, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> View:
    """With the first `sequence_lens[i]` steps of each sequence `i` in reverse order."""
    if batch_axis == time_axis:
        raise InvalidArgument(f"batch_axis and time_axis are both {time_axis}; expected one 0 and one 1")
    if input.rank < 2:
        raise InvalidArgument(f"input has shape {input.shape}; expected at least a batch and a time axis")
    batch, steps = input.shape[batch_axis], input.shape[time_axis]
    require_shape("sequence_lens", sequence_lens, [batch], "one per sequence")

    def source(step: Expr, given: Expr) -> Expr:
        length = given.cast(INT64)
        fits = ~(length < 0) & ~(constant(steps, INT64) < length)
        return select(fits, select(step < length, length - 1 - step, step), FAULTY)

    lengths = sequence_lens.split(0, [batch, *[1] * (input.rank - 1 - batch_axis)])
    sources = elementwise(source, positions_along(time_axis, input.shape), lengths)
    return take_along(input, sources.broadcast(input.shape), time_axis)


_Classes: TypeAlias = Annotated[View, Takes((INT64, *(t for t in NUMBERS if t != INT64)), "apart")]


def _one_hot(indices: View, depth: Size, values: View, axis: int, *, wraps: bool) -> View:
    axis = axis_of(axis, indices.rank + 1)
    note(axis=axis)
    if depth < 0:
        raise InvalidArgument(f"depth is {depth}; expected 0 or more")
    require_shape("values", values, [2], "the off and the on value")

    def hot_position(given: Expr) -> Expr:
        index = given.cast(INT64)
        if wraps and given.dtype.kind != "u":
            index = select(index < 0, index + constant(depth, INT64), index)
        return select(given.equals(given), index, -1) if given.dtype.kind == "f" else index

    hot = elementwise(hot_position, indices).insert(axis)
    return elementwise(
        lambda hot, position, off, on: select(hot.equals(position), on, off),
        hot,
        positions_along(axis, hot.narrow(axis, 0, depth).shape),
        values.select(0, 0),
        values.select(0, 1),
    )


@operator("OneHot")
def one_hot(indices: _Classes, depth: _Depth, values: Anything, *, axis: int = -1) -> View:
    """With a new `axis` of size `depth` that holds `values[1]` at each index, and `values[0]` elsewhere.

    A negative index counts from the end. One that is out of range, or NaN, marks nothing.
    """
    return _one_hot(indices, depth, values, axis, wraps=True)


@operator("OneHot", before=11)
def _one_hot_from_zero(indices: _Classes, depth: _Depth, values: Anything, *, axis: int = -1) -> View:
    return _one_hot(indices, depth, values, axis, wraps=False)
