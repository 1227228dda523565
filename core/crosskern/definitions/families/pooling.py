"""Pooling."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from ...ir.dtypes import FLOATS, INT8, INT32, INT64, UINT8, DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, operand, total
from ...ir.primitives import Scatter, Slide, Window
from ...ir.sizes import Shape, agree, product
from ...ir.views import View, inverse
from ..builder import emit, note, reshaped
from ..operator import operator
from ..parameters import (
    Floats,
    Indices,
    Layout,
    PerAxis,
    Sizes,
    Takes,
    require_at_least,
    require_length,
    require_shape,
)
from .reductions import fold_axes, reduce_max, reduce_mean
from .slicing import gather, pad
from .windows import AutoPad, channels_first, in_layout, per_axis, slides


def pooled(
    x: View,
    geometry: Sequence[Slide],
    kind: Literal["max", "sum", "argmax"],
    result: Expr,
    term: Callable[[Expr], Expr] = lambda element: element,
    *,
    counts_padding: bool = False,
    index_strides: Shape = (),
) -> View:
    """A window over channels-first `x`, which runs in the layout that `x` has."""
    # Ties go to the first tap in row-major order, so indices need the spatial axes in their own order.
    order = x.order if kind != "argmax" else (0, *range(2, x.rank), 1) if x.order[-1] == 1 else range(x.rank)
    along = [Slide(x.shape[0]), Slide(x.shape[1]), *geometry]
    window = Window(
        result,
        tuple(along[axis] for axis in order),
        kind,
        term(operand(0, x.dtype)),
        counts_padding=counts_padding,
        index_strides=index_strides and tuple(index_strides[axis] for axis in order),
    )
    output = View.new([slide.outputs for slide in window.slides], result.dtype)
    return emit(window, [x.transpose(order)], output).transpose(inverse(order))


@operator("MaxPool")
def max_pool(
    x: Annotated[View, Takes((*FLOATS, INT8, UINT8))],
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    storage_order: Literal[0, 1] = 0,
    return_indices: bool = False,
    layout: Layout = "NCHW",
) -> View | tuple[View, View]:
    """The maximum of each window. Padding never wins.

    With `return_indices`, also where each maximum lies: an int64 index into the whole of `x`, flattened
    channels first whatever `layout` is. `storage_order=1` counts the spatial axes in column-major order.
    """
    x = channels_first(x, layout)
    geometry = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = in_layout(pooled(x, geometry, "max", total(x.dtype)), layout)
    if not return_indices:
        return y
    counted = View.new(x.shape, INT64, [0, 1, *reversed(range(2, x.rank))] if storage_order else None)
    return y, in_layout(pooled(x, geometry, "argmax", total(INT64), index_strides=counted.strides), layout)


@operator("AveragePool")
def average_pool(
    x: Floats,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout = "NCHW",
) -> View:
    """The mean of each window. `count_include_pad` counts the padding, but not what `ceil_mode` overhangs."""
    x = channels_first(x, layout)
    geometry = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    mean = total(x.dtype) / Expr("count", x.dtype)
    return in_layout(pooled(x, geometry, "sum", mean, counts_padding=count_include_pad), layout)


def _norm(p: int, dtype: DType) -> tuple[Callable[[Expr], Expr], Expr]:
    """The term to sum for the p-norm, and the norm from that sum."""
    if p < 1:
        raise InvalidArgument(f"p is {p}; expected 1 or more")
    if p == 1:
        return abs, total(dtype)
    if p == 2:
        return lambda element: element * element, total(dtype).apply("sqrt")
    return lambda element: abs(element).apply("pow", p), total(dtype).apply("pow", 1 / p)


@operator("LpPool")
def lp_pool(
    x: Floats,
    *,
    kernel_shape: PerAxis,
    p: int = 2,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    layout: Layout = "NCHW",
) -> View:
    """The p-norm of each window."""
    x = channels_first(x, layout)
    geometry = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    term, norm = _norm(p, x.dtype)
    return in_layout(pooled(x, geometry, "sum", norm, term), layout)


@operator("GlobalMaxPool")
def global_max_pool(x: Floats, *, layout: Layout = "NCHW") -> View:
    """The maximum over all spatial axes, which keep a size of 1."""
    return in_layout(reduce_max(channels_first(x, layout), tuple(range(2, x.rank))), layout)


@operator("GlobalAveragePool")
def global_average_pool(x: Floats, *, layout: Layout = "NCHW") -> View:
    """The mean over all spatial axes, which keep a size of 1."""
    return in_layout(reduce_mean(channels_first(x, layout), tuple(range(2, x.rank))), layout)


@operator("GlobalLpPool")
def global_lp_pool(x: Floats, *, p: int = 2, layout: Layout = "NCHW") -> View:
    """The p-norm over all spatial axes, which keep a size of 1."""
    term, norm = _norm(p, x.dtype)
    return in_layout(fold_axes(channels_first(x, layout), range(2, x.rank), "sum", norm, term), layout)


@operator("MaxUnpool")
def max_unpool(
    x: Annotated[View, Takes((*FLOATS, INT8, UINT8))],
    i: Indices,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    layout: Layout = "NCHW",
) -> View:
    """Zeros, with each element of `x` at its index in `i`, as `max_pool` gave them. Of repeats, the last.

    `output_shape`, in the order of `layout`, replaces the shape that the window implies.
    """
    require_shape("i", i, x.shape, "that of x")
    x, i = channels_first(x, layout), channels_first(i, layout)
    rank = x.rank - 2
    kernel_shape, strides = (
        per_axis("kernel_shape", kernel_shape, rank, 1),
        per_axis("strides", strides, rank, 1),
    )
    pads = per_axis("pads", pads, 2 * rank, 0)
    if output_shape is None:
        space = [
            (x.shape[2 + a] - 1) * strides[a] + kernel_shape[a] - pads[a] - pads[rank + a]
            for a in range(rank)
        ]
        if any(size < 1 for size in space):
            raise InvalidArgument(
                f"pads is {list(pads)}, which leaves an output of {space}; expected smaller pads"
            )
        shape = (*x.shape[:2], *space)
    else:
        require_length("output_shape", output_shape, x.rank, "one per axis of x")
        require_at_least("output_shape", output_shape, 0)
        shape = channels_first(View.new(output_shape, x.dtype), layout).shape
        if not all(map(agree, shape[:2], x.shape)):
            raise InvalidArgument(
                f"output_shape is {list(output_shape)}; expected the batch and channels of x, {x.shape[:2]}"
            )
    note(output_shape=in_layout(View.new(shape, x.dtype), layout).shape)
    sources = emit(Scatter(), [reshaped(i, [i.size])], View.new([product(shape)], INT32))
    # A zero after the values is what the source -1 then finds.
    values = pad(reshaped(x, [x.size]), (0, 1))
    return in_layout(reshaped(gather(values, sources), shape), layout)
