"""Shapes, slices, gathers and scatters."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from ...definitions.builder import filled
from ...definitions.families import indexing, rearranging, scattering, shaping, slicing
from ...definitions.families.arithmetic import max_, min_
from ...definitions.parameters import Anything, Checked, axes_of, axis_of, require_at_least, require_length
from ...ir.dtypes import ALL, INT32, INT64, UINT32
from ...ir.errors import InvalidArgument
from ...ir.expressions import constant
from ...ir.sizes import Size, same
from ...ir.views import View
from .registry import (
    ANY_RANK,
    Gives,
    NoScalar,
    Number,
    Ranked,
    Unsigned,
    Unsigneds,
    at_least,
    scalar,
    translation,
    unsigned,
    unsigned_sequence,
)

_INDEX_TYPES = INT32, UINT32, INT64
Indices: TypeAlias = Annotated[View, Ranked(_INDEX_TYPES, "apart", at_least(1))]


def _like(view: View, shape: Sequence[int]) -> tuple[Size, ...]:
    """The shape, in which a batch that is left free stays so."""
    return (view.shape[0], *shape[1:]) if view.rank and shape and shape[0] == view.shape[0] else tuple(shape)


@translation()
def reshape(input: Anything, new_shape: Unsigneds) -> View:
    """The same elements in `new_shape`."""
    return shaping.reshape(input, _like(input, new_shape), allowzero=True)


@translation()
def expand(input: Anything, new_shape: Unsigneds) -> View:
    """`input` broadcast to `new_shape`."""
    if (expanded := shaping.expand(input, new_shape)).shape != new_shape:
        raise InvalidArgument(
            f"new_shape is {list(new_shape)}; expected one that {input.shape} broadcasts to"
        )
    return expanded


@translation()
def squeeze(input: Anything, *, axes: Unsigneds | None = None) -> View:
    """Without `axes`, or by default every axis of size 1. The specification no longer has this operator."""
    return shaping.squeeze(input, axes)


@translation()
def transpose(input: Anything, *, permutation: Unsigneds | None = None) -> View:
    """With its axes in the order `permutation`, by default reversed."""
    return shaping.transpose(input, perm=permutation)


@translation()
def concat(*inputs: NoScalar, axis: Unsigned) -> View:
    return slicing.concat(*inputs, axis=axis)


def _splits(value: Any) -> Any:
    return unsigned_sequence(value) if np.iterable(value) else unsigned(value)


@translation(outputs=Gives())
def split(
    input: NoScalar,
    splits: Annotated[int | tuple[int, ...], Checked(_splits, "a count, or sizes", "int | Sequence[int]")],
    *,
    axis: Unsigned = 0,
) -> tuple[View, ...]:
    """Cut along `axis` into so many equal parts, or into parts of these sizes."""
    if not isinstance(splits, int):
        return slicing.split(input, splits, axis=axis)
    if not splits or (size := input.shape[axis_of(axis, input.rank)]) % splits:
        raise InvalidArgument(f"splits is {splits}; expected a divisor of axis {axis} of {input.shape}")
    return slicing.split(input, (size // splits,) * splits, axis=axis)


@translation()
def slice_(input: Anything, starts: Unsigneds, sizes: Unsigneds, *, strides: Unsigneds | None = None) -> View:
    """`input[start : start + size : stride]` along every axis."""
    strides = (1,) * input.rank if strides is None else strides
    for name, values in ("starts", starts), ("sizes", sizes), ("strides", strides):
        require_length(name, values, input.rank, "one per axis")
    require_at_least("strides", strides, 1)
    ends = tuple(start + size for start, size in zip(starts, sizes, strict=True))
    if any(end > size for end, size in zip(ends, input.shape, strict=True)):
        raise InvalidArgument(
            f"starts is {list(starts)} and sizes {list(sizes)}; expected them within {input.shape}"
        )
    return slicing.slice_(input, starts, _like(input, ends), None, strides)


@translation()
def reverse(input: Anything, *, axes: Unsigneds | None = None) -> View:
    """In reverse order along `axes`, by default all."""
    backwards = axes_of(axes, input.rank)
    return slicing.subscript(
        input, index=tuple(slice(None, None, -1 if a in backwards else 1) for a in range(input.rank))
    )


@translation()
def pad(
    input: Anything,
    beginning_padding: Unsigneds,
    ending_padding: Unsigneds,
    *,
    mode: Literal["constant", "edge", "reflection"] = "constant",
    value: Number = 0,
) -> View:
    """Padded before and after each axis."""
    for name, values in ("beginning_padding", beginning_padding), ("ending_padding", ending_padding):
        require_length(name, values, input.rank, "one per axis")
    pads = (*beginning_padding, *ending_padding)
    return slicing.pad(
        input, pads, scalar(value, input.dtype), mode="reflect" if mode == "reflection" else mode
    )


@translation()
def tile(input: Anything, repetitions: Unsigneds) -> View:
    """Repeated so many times along each axis."""
    return rearranging.tile(input, repetitions)


@translation()
def triangular(
    input: Annotated[View, Ranked(ALL, ranks=at_least(2))], *, upper: bool = True, diagonal: int = 0
) -> View:
    """Each matrix with zeros below the `diagonal`, or above it if not `upper`."""
    return rearranging.trilu(input, scalar(diagonal, INT64), upper=upper)


def _clamped(indices: View, *sizes: Size) -> View:
    """WebNN never faults. With several sizes, the last axis of `indices` has a coordinate for each."""
    if any(same(size, 0) for size in sizes) and indices.size:
        raise InvalidArgument(
            f"indices has shape {indices.shape}; expected none, as an indexed axis is empty"
        )

    def bounds(*values: Size) -> View:
        parts = [filled(constant(value, INT64), [1] * (len(sizes) > 1)) for value in values]
        return parts[0] if len(parts) == 1 else slicing.concat(*parts, axis=0)

    wide = shaping.cast(indices, to=INT64)
    return (
        min_(max_(wide, bounds(*(-size for size in sizes))), bounds(*(size - 1 for size in sizes)))
        if sizes
        else wide
    )


def _along(input: View, indices: View, axis: int) -> View:
    return _clamped(indices, input.shape[axis_of(axis, input.rank)])


def _coordinates(input: View, indices: View) -> View:
    if indices.shape[-1] > input.rank:
        raise InvalidArgument(f"indices has shape {indices.shape}; expected at most {input.rank} coordinates")
    return _clamped(indices, *input.shape[: indices.shape[-1]])


@translation(output=Gives(ranks=ANY_RANK))
def gather(
    input: NoScalar, indices: Annotated[View, Ranked(_INDEX_TYPES, "apart")], *, axis: Unsigned = 0
) -> View:
    """The slices along `axis` at `indices`. Negative ones count from the end, and all are clamped."""
    return slicing.gather(input, _along(input, indices, axis), axis=axis)


@translation()
def gather_elements(input: NoScalar, indices: Indices, *, axis: Unsigned = 0) -> View:
    """For each of `indices`, the element at its place, but at that index along `axis`. They are clamped."""
    return indexing.gather_elements(input, _along(input, indices, axis), axis=axis)


@translation(output=Gives(ranks=ANY_RANK))
def gather_nd(input: NoScalar, indices: Indices) -> View:
    """The slices at the coordinates along the last axis of `indices`, which are clamped."""
    return indexing.gather_nd(input, _coordinates(input, indices))


@translation()
def scatter_elements(input: NoScalar, indices: Indices, updates: NoScalar, *, axis: Unsigned = 0) -> View:
    """A copy of `input`, with `updates` where `gather_elements` would read. Of repeats, the last."""
    return scattering.scatter_elements(input, _along(input, indices, axis), updates, axis=axis)


@translation()
def scatter_nd(input: NoScalar, indices: Indices, updates: Anything) -> View:
    """A copy of `input`, with `updates` where `gather_nd` would read. Of repeats, the last."""
    return scattering.scatter_nd(input, _coordinates(input, indices), updates)
