"""Shapes, types, and tensors made from sizes."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np

from ...ir.codings import RoundMode, decoded, encoded
from ...ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT64, SIGNED, Array, as_any_dtype, is_coded, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant
from ...ir.primitives import Concat
from ...ir.rules import steps_between
from ...ir.sizes import Size, agree, is_fixed, product, same
from ...ir.views import View
from ..builder import broadcast_shape, elementwise, emit, filled, iota, note, read, reshaped, size_from
from ..operator import operator
from ..parameters import (
    AnyType,
    Checked,
    Movable,
    Sizes,
    Takes,
    axes_of,
    require_at_least,
    require_length,
    single,
)


@operator("Reshape")
def reshape(data: Movable, shape: Sizes, *, allowzero: bool = False) -> View:
    """The same elements in `shape`. A size of -1 is inferred, and 0 copies `data`'s unless `allowzero`."""

    def refusal(expected: str) -> InvalidArgument:
        return InvalidArgument(f"shape is {list(shape)} and data has shape {data.shape}; expected {expected}")

    sizes = list(shape)
    for axis, size in enumerate(shape):
        if not allowzero and not (axis < data.rank and same(size, data.shape[axis])) and size == 0:
            if axis >= data.rank:
                raise refusal("a 0 only where data has an axis to copy")
            sizes[axis] = data.shape[axis]
    unknown = [axis for axis, size in enumerate(sizes) if size < 0]
    if unknown:
        others = [size for axis, size in enumerate(sizes) if axis != unknown[0]]
        if len(unknown) > 1 or sizes[unknown[0]] != -1:
            raise refusal("no negative size but a single -1")
        if product(others) != 0:
            sizes[unknown[0]] = data.size // product(others)
        elif allowzero:  # any size would fit, and ONNX Runtime takes this one
            sizes[unknown[0]] = _without_zeros(data.shape) // _without_zeros(others)
        else:
            raise refusal("no -1 beside a size of 0, since any size would fit")
    if not agree(product(sizes), data.size):
        raise refusal(f"a shape of {data.size} elements")
    note(shape=sizes)
    return _with_channels_last(data, sizes) or reshaped(data, sizes)


def _with_channels_last(data: View, sizes: Sequence[Size]) -> View | None:
    """A copy that joins only channels, as a channel shuffle does, leaves them innermost in memory."""
    space = len(sizes) - 2
    if (
        space < 1
        or data.rank <= len(sizes)
        or not all(map(same, (sizes[0], *sizes[2:]), (data.shape[0], *data.shape[-space:])))
    ):
        return None
    if not 0 < data.order[-1] < data.rank - space or data.reshape(sizes):
        return None
    channels = range(1, data.rank - space)
    moved = data.transpose([0, *range(channels.stop, data.rank), *channels])
    return reshaped(moved, [sizes[0], *sizes[2:], sizes[1]]).move(-1, 1)


def _without_zeros(sizes: Iterable[Size]) -> Size:
    return product(size for size in sizes if size != 0)


@operator("Flatten")
def flatten(input: Movable, *, axis: int = 1) -> View:
    """A matrix whose rows run over the axes before `axis`, and whose columns run over the rest."""
    if not -input.rank <= axis <= input.rank:
        raise InvalidArgument(f"axis is {axis}; expected {-input.rank} to {input.rank}")
    return reshaped(input, [product(input.shape[:axis]), product(input.shape[axis:])])


@operator("Squeeze")
def squeeze(data: Movable, axes: Sizes | None = None) -> View:
    """Without `axes`, which must have size 1. By default, without every axis of size 1."""
    found = (
        [a for a in range(data.rank) if data.shape[a] == 1]
        if axes is None
        else axes_of(axes, data.rank, may_repeat=True)
    )
    if not all(agree(data.shape[axis], 1) for axis in found):
        raise InvalidArgument(
            f"axes is {found} and data has shape {data.shape}; expected only axes of size 1"
        )
    note(axes=found)
    return data.transpose([axis for axis in range(data.rank) if axis not in found])


@operator("Unsqueeze")
def unsqueeze(data: Movable, axes: Sizes) -> View:
    """With a new axis of size 1 at each of `axes`, which number the axes of the result."""
    for axis in sorted(axes_of(axes, data.rank + len(axes))):
        data = data.insert(axis)
    return data


@operator("Transpose")
def transpose(data: Movable, *, perm: Sizes | None = None) -> View:
    """With its axes in the order `perm`, by default reversed."""
    perm = tuple(reversed(range(data.rank))) if perm is None else perm
    require_length("perm", perm, data.rank, "one per axis")
    return data.transpose(axes_of(perm, data.rank, "perm"))


@operator("Expand")
def expand(input: Movable, shape: Sizes) -> View:
    """`input` broadcast against `shape`."""
    require_at_least("shape", shape, 0)
    return input.broadcast(broadcast_shape(input.shape, shape))


@operator("Identity")
def identity(input: Movable) -> View:
    """A copy."""
    return input


@operator("Cast")
def cast(input: Movable, *, to: AnyType, saturate: bool = True, round_mode: RoundMode = "up") -> View:
    """Converted to the type `to`. From float to integer it truncates and saturates, and NaN gives 0.

    To an integer of 2 or 4 bits it rounds and wraps. With `saturate`, an 8-bit float takes its largest value
    for any beyond. `round_mode` is for float8_e8m0fnu.
    """
    if input.dtype == to != FLOAT16:  # fused work keeps float16 unrounded until a cast
        return input
    if is_coded(to):
        return elementwise(lambda element: encoded(decoded(element), to, saturate, round_mode), input)
    return elementwise(lambda element: Expr("cast", to, (decoded(element),)), input)


@operator("Shape")
def shape(data: Movable, *, start: int = 0, end: int | None = None) -> View:
    """The sizes of the axes from `start` to before `end`, as int64."""
    sizes = data.shape[start:end]
    if is_fixed(*sizes):
        return View.constant(np.array(sizes, INT64))
    return emit(
        Concat(0), [filled(constant(size, INT64), [1]) for size in sizes], View.new([len(sizes)], INT64)
    )


def _one_element(value: object) -> Array:
    array = np.asarray(value, FLOAT32 if type(value) is float else None)
    return array.astype(as_any_dtype(array.dtype)).reshape(())


@operator("ConstantOfShape")
def constant_of_shape(
    input: Sizes, *, value: Annotated[Array, Checked(_one_element, "one element", "ArrayLike")] | None = None
) -> View:
    """A tensor of the shape `input` that is `value` everywhere, by default a float32 zero."""
    require_at_least("input", input, 0)
    return View.constant(np.zeros((), FLOAT32) if value is None else value).broadcast(input)


_Bound = Annotated[View, Takes((*FLOATS, *SIGNED[1:]))]


@operator("Range")
def range_(start: _Bound, limit: _Bound, delta: _Bound) -> View:
    """`start`, `start + delta` and so on, up to but not including `limit`."""
    scalars = single("start", start), single("limit", limit), single("delta", delta)
    wide = working(start.dtype)
    if wide.kind == "f":
        count = size_from(steps_between, *scalars)
    else:
        first, last, step = (read(scalar).item() for scalar in scalars)
        count = max(-((first - last) // step), 0) if step != 0 else -1
    if count < 0:
        shown = ", ".join(str(read(scalar).item()) for scalar in scalars)
        raise InvalidArgument(f"start, limit and delta are {shown}; expected finite ones, delta not 0")
    return elementwise(
        lambda index, first, step: (first.cast(wide) + index.cast(wide) * step.cast(wide)).cast(start.dtype),
        iota(count),
        scalars[0],
        scalars[2],
    )
