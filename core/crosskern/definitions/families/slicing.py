"""Taking tensors apart and putting them together."""

from itertools import accumulate
from typing import Annotated, Any, Literal

import numpy as np

from ...ir.dtypes import INT64
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, maximum, minimum, select
from ...ir.primitives import Concat, Gather, Pad
from ...ir.sizes import Size, Symbolic, agree, ceil_div, clamp, is_fixed, larger, same
from ...ir.views import View
from ..builder import elementwise, emit, filled, iota, note, rounded, shared_order
from ..operator import operator
from ..parameters import (
    Anything,
    Checked,
    Indices,
    Movable,
    Sizes,
    as_sizes,
    axes_of,
    axis_of,
    require_at_least,
    require_length,
    single,
)

_FAR = 2**62  # a bound past this is past the end of any axis


def _bound(position: Size, size: Size, low: Size, high: Size) -> Size:
    if is_fixed(position) and abs(position) >= _FAR:
        return high if position > 0 else clamp(low, low, high)
    return clamp(position + size if position < 0 else position, low, high)


@operator("Slice")
def slice_(
    data: Movable, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> View:
    """`data[start:end:step]` along each of `axes`, by default the first ones.

    Negative bounds count from the end, and all are then clamped to the axis.
    """
    axes = tuple(range(len(starts))) if axes is None else axes
    steps = (1,) * len(starts) if steps is None else steps
    for name, values in ("ends", ends), ("axes", axes), ("steps", steps):
        require_length(name, values, len(starts), "as many as starts")
    if 0 in steps:
        raise InvalidArgument(f"steps is {list(steps)}; expected none to be 0")
    found = axes_of(axes, data.rank)
    firsts = []
    for axis, start, end, step in zip(found, starts, ends, map(int, steps), strict=True):
        size = data.shape[axis]
        if step > 0:
            start, end = _bound(start, size, 0, size), _bound(end, size, 0, size)
        else:
            start, end = _bound(start, size, 0, size - 1), _bound(end, size, -1, size - 1)
        count = ceil_div(clamp(end - start if step > 0 else start - end, 0, size), abs(step))
        # A step that is never taken may be too large for a stride.
        data = data.narrow(axis, start, count, step if abs(step) == 1 or count > 1 else 1)
        firsts.append(start)
    note(axes=found, starts=firsts, steps=steps, counts=[data.shape[axis] for axis in found])
    return data


def subscript(data: Movable, *, index: Annotated[tuple[Any, ...], Checked(tuple, "an index", "Any")]) -> View:
    """`data[index]`, by the rules of NumPy's basic indexing."""
    ellipses = sum(item is ... for item in index)
    spare = data.rank - sum(item is not None and item is not ... for item in index)
    if spare < 0 or ellipses > 1:
        raise InvalidArgument(f"the index is {index}; expected one for at most {data.rank} axes")
    axis = 0
    for item in index:
        if item is None:
            data = data.insert(axis)
        elif isinstance(item, slice) and all(
            p is None or _is_integer(p) for p in (item.start, item.stop, item.step)
        ):
            step = 1 if item.step is None else item.step
            first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
            start, end = first if item.start is None else item.start, last if item.stop is None else item.stop
            if step < 0 and start < -data.shape[axis]:  # where ONNX starts at element 0, NumPy takes nothing
                start = end = 0
            data = slice_(data, as_sizes(start), as_sizes(end), (axis,), as_sizes(step))
        elif _is_integer(item):
            [position], size = as_sizes(item), data.shape[axis]
            if not -size <= position < size:
                raise InvalidArgument(
                    f"the index for an axis of size {size} is {item}; expected one in range"
                )
            data = data.select(axis, position + size if position < 0 else position)
            continue
        elif item is not ...:
            raise InvalidArgument(
                f"the index holds {item!r}; expected integers, slices, None or ...; see ops.gather"
            )
        axis += spare if item is ... else 1
    return data


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer | Symbolic) and not isinstance(item, bool)


@operator("CenterCropPad")
def center_crop_pad(input_data: Anything, shape: Sizes, *, axes: Sizes | None = None) -> View:
    """Crop or pad with zeros around the centre, so that `axes`, by default the first ones, have `shape`.

    An odd cell is cropped from the end, or padded at the end.
    """
    axes = tuple(range(len(shape))) if axes is None else axes
    require_length("shape", shape, len(axes), "one per axis in axes")
    require_at_least("shape", shape, 0)
    before, after = [], []
    for axis, size in zip(axes_of(axes, input_data.rank), shape, strict=True):
        kept = clamp(input_data.shape[axis], 0, size)
        start = (input_data.shape[axis] - kept) // 2
        input_data = input_data.narrow(axis, start, kept)
        before.append((size - kept) // 2)
        after.append(size - kept - before[-1])
    return pad(input_data, (*before, *after), axes=axes)


@operator("Pad")
def pad(
    data: Anything,
    pads: Sizes,
    constant_value: Anything | None = None,
    axes: Sizes | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> View:
    """Pad `axes`, by default all, by `pads`: their beginnings, then their ends. Negative pads crop, first."""
    found = axes_of(axes, data.rank)
    require_length("pads", pads, 2 * len(found), "the beginnings of the axes, then their ends")
    before: list[Size] = [0] * data.rank
    after: list[Size] = [0] * data.rank
    for axis, first, last in zip(found, pads, pads[len(found) :], strict=False):
        size = data.shape[axis]
        padded_size = size + first + last
        if padded_size < 0:
            raise InvalidArgument(
                f"pads is {list(pads)}, which leaves axis {axis}, of size {size}, with {padded_size} "
                "elements; expected 0 or more"
            )
        kept = max(size + min(0, first) + min(0, last), 0)
        before[axis] = clamp(first, 0, padded_size)
        after[axis] = padded_size - kept - before[axis]
        data = data.narrow(axis, min(-min(0, first), size), kept)
    note(pads=(*before, *after))
    padded = [axis for axis in found if not (same(before[axis], 0) and same(after[axis], 0))]
    shape = [size + first + last for size, first, last in zip(data.shape, before, after, strict=True)]
    value = (
        filled(constant(0, data.dtype))
        if constant_value is None
        else single("constant_value", constant_value)
    )
    if padded and mode == "constant":
        return emit(Pad(tuple(before)), [data, value], View.new(shape, data.dtype, data.order))
    for axis in padded:
        if data.shape[axis] == 0 and shape[axis] != 0:
            raise InvalidArgument(f"axis {axis} is empty, so mode {mode!r} has nothing to pad it with")
        data = gather(data, _sources(mode, data.shape[axis], before[axis], shape[axis]), axis=axis)
    return data


@operator("Pad", before=11)
def _pad_by_attributes(
    data: Anything,
    *,
    pads: Sizes,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0,
) -> View:
    return pad(data, pads, rounded(value, data.dtype), mode=mode)


def _sources(mode: str, size: Size, before: Size, padded: Size) -> View:
    """For each position along a padded axis, the position that it copies."""

    def source(position: Expr) -> Expr:
        last = constant(size - 1, INT64)
        if mode == "edge":
            return minimum(maximum(position - constant(before, INT64), 0), last)
        period = larger(size if mode == "wrap" else 2 * (size - 1), 1)
        shifted = position + constant(-before % period, INT64)
        phase = shifted - shifted / constant(period, INT64) * constant(period, INT64)
        return select(last < phase, constant(period, INT64) - phase, phase)

    return elementwise(source, iota(padded))


def _misfit(inputs: dict[int, View], first: View, axis: int) -> int | None:
    """The position of an input that differs from `first` on another axis than `axis`."""
    others = [a for a in range(first.rank) if a != axis]
    for position, view in inputs.items():
        if view.rank != first.rank or not all(agree(view.shape[a], first.shape[a]) for a in others):
            return position
    return None


@operator("Concat")
def concat(*inputs: Movable, axis: int) -> View:
    """Join any number of tensors along `axis`."""
    first = min(inputs, key=lambda view: view.rank)
    axis = axis_of(axis, first.rank)
    note(axis=axis)
    kept = dict(enumerate(inputs))
    if _misfit(kept, first, axis) is not None:
        # As in ONNX Runtime, an input that adds nothing may have any other sizes, and more axes.
        kept = {number: view for number, view in kept.items() if view.shape[axis] != 0}
        first = next((view for view in kept.values() if view.rank == first.rank), first)
        inputs = tuple(kept.values()) or (first,)
        if (n := _misfit(kept, first, axis)) is not None:
            raise InvalidArgument(
                f"inputs[{n}] has shape {kept[n].shape}; expected {first.shape} on all axes but {axis}"
            )
    shape = list(first.shape)
    shape[axis] = sum(view.shape[axis] for view in inputs)
    return emit(Concat(axis), inputs, View.new(shape, first.dtype, shared_order(inputs)))


@operator("Split")
def split(
    input: Movable, split: Sizes | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[View, ...]:
    """Cut along `axis` into parts of the sizes `split`, or `num_outputs` equal ones, the last smaller."""
    axis = axis_of(axis, input.rank)
    size = input.shape[axis]
    if split is None and num_outputs is not None and num_outputs >= 1:
        part = ceil_div(size, num_outputs)
        split = (*[part] * (num_outputs - 1), size - part * (num_outputs - 1))
        if split[-1] < 0:
            raise InvalidArgument(
                f"num_outputs is {num_outputs}, but parts of {part} use up the {size} elements sooner; "
                "expected fewer outputs, or their sizes in split"
            )
    elif split is None or num_outputs is not None:
        raise InvalidArgument(
            f"split is {split} and num_outputs is {num_outputs}; expected sizes, or a count of 1 or more"
        )
    require_at_least("split", split, 0)
    if not split or not agree(sum(split), size):
        raise InvalidArgument(
            f"split is {list(split)}; expected sizes that sum to {size}, that of axis {axis}"
        )
    note(axis=axis, split=split)
    return tuple(
        input.narrow(axis, start, part) for start, part in zip([0, *accumulate(split)], split, strict=False)
    )


@operator("Split", before=18)
def _split_by_outputs(
    input: Movable, split: Sizes | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[View, ...]:
    """Without sizes, into as many parts as the node has outputs."""
    return _split(input, split or None, axis=axis, num_outputs=None if split else num_outputs)


_split = split  # which an input's name hides above


@operator("Gather")
def gather(data: Movable, indices: Indices, *, axis: int = 0) -> View:
    """The slices of `data` along `axis` at `indices`, of which negative ones count from the end."""
    axis = axis_of(axis, data.rank)
    note(axis=axis)
    if (
        indices.rank == 0
        and (index := indices.data) is not None
        and -data.shape[axis] <= int(index) < data.shape[axis]
    ):
        return data.select(axis, int(index) + (data.shape[axis] if index < 0 else 0))
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    rows = data.move(axis, -1)
    for size in reversed(indices.shape):
        rows = rows.insert(axis, size)
    for _ in range(axis + 1, data.rank):
        indices = indices.insert(indices.rank)
    order = data.order if len(shape) == data.rank else None
    return emit(Gather(), [rows, indices.broadcast(shape)], View.new(shape, data.dtype, order))


def gather_from_start(table: View, indices: View) -> View:
    """The rows at `indices`, of which a negative one is out of range."""
    return gather(table, elementwise(lambda at: select(at < 0, at.like(2**31 - 1), at), indices))
