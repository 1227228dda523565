"""Transposed convolution, as ordinary convolutions that multiply no stuffed zeros.

The cells of the result that lie a stride apart form a phase, and all meet the same taps. So phases become
extra output channels of a Conv, which are then woven into the spatial axes. Phases with fewer taps get a Conv
of their own, since a zero weight would turn an infinite input into NaN.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.errors import InvalidArgument
from ...ir.expressions import constant
from ...ir.primitives import Concat
from ...ir.sizes import agree, product
from ...ir.views import View
from ..builder import emit, filled, reshaped
from ..operator import operator
from ..parameters import Floats, Layout, PerAxis, Sizes
from .convolution import WeightLayout, convolved, filters_first, require_bias
from .windows import AutoPad, Phases, channels_first, in_layout, spreads


@operator("ConvTranspose")
def conv_transpose(
    x: Floats,
    w: Floats,
    b: Floats | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    output_padding: PerAxis = 0,
    output_shape: Sizes | None = None,
    kernel_shape: PerAxis | None = None,
    layout: Layout = "NCHW",
    weight_layout: WeightLayout = "IOHW",
) -> View:
    """The sum of the filters `w`, placed `strides` apart and scaled by the cells of `x`, plus the bias `b`.

    `pads` crop the result and `output_padding` extends its ends. `output_shape`, of the spatial axes alone,
    replaces `pads`. In `weight_layout`, I is the input channels and O a group's output channels.
    """
    given = x.shape, w.shape
    x = channels_first(x, layout)
    w = filters_first(w, x.rank, weight_layout, kernel_shape)
    filters, channels = w.shape[:2]
    if not agree(x.shape[1], channels):
        raise InvalidArgument(
            f"x has shape {given[0]}, so {x.shape[1]} channels in {layout}; expected {channels}, "
            f"since w has shape {given[1]} in {weight_layout}"
        )
    if group < 1 or not agree(channels % group, 0):
        raise InvalidArgument(f"group is {group}; expected a divisor of the {channels} input channels")
    require_bias(b, filters * group)
    taps = tuple(map(int, w.shape[2:]))
    geometry = spreads(x.shape[2:], taps, strides, dilations, pads, auto_pad, output_padding, output_shape)
    grouped = w.split(1, [group, channels // group]).move(1, 0)

    def woven(*chosen: Phases) -> View:
        """The chosen phases of the first spatial axes, with all phases of the others."""
        if len(chosen) == len(geometry):
            return _phases(x, grouped, b, chosen)
        parts = [woven(*chosen, phases) for phases in geometry[len(chosen)].phases]
        axis, shape = 2 + 2 * len(chosen), list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return parts[0] if len(parts) == 1 else emit(Concat(axis), parts, View.new(shape, x.dtype))

    cells = woven()
    space = [product(cells.shape[axis : axis + 2]) for axis in range(1, cells.rank - 2, 2)]
    y = reshaped(cells, [x.shape[0], *space, group * filters])
    for axis, spread in enumerate(geometry, 1):
        y = y.narrow(axis, spread.start, spread.outputs)
    return in_layout(y.move(-1, 1), layout)


def _phases(x: View, w: View, b: View | None, chosen: Sequence[Phases]) -> View:
    """`[image, round, phase, round, phase, ..., group, filter]`. `w` is `[group, filter, depth, *taps]`."""
    rank, (group, filters, depth) = len(chosen), w.shape[:3]
    geometry = tuple(phases.slide for phases in chosen)
    channels = [group, *(phases.width for phases in chosen), filters]
    bias = filled(constant(0, x.dtype), [group * filters]) if b is None else b
    bias = bias.split(0, [group, *[1] * rank, filters]).broadcast(channels)
    if all(slide.taps for slide in geometry):
        apart = w.strides[3:]
        for axis, phases in enumerate(chosen, 3):
            w = w.narrow(axis, phases.first_tap, phases.slide.taps, phases.step)
        w = replace(w, shape=(*channels, *w.shape[2:]), strides=(w.strides[0], *apart, *w.strides[1:]))
        w = reshaped(w, [product(channels), depth, *(slide.taps for slide in geometry)])
        y = convolved(x, w, b and reshaped(bias, [bias.size]), x.dtype, int(group), geometry)
        y = y.move(1, -1).split(-1, channels)
    else:
        y = bias.broadcast([x.shape[0], *(slide.outputs for slide in geometry), *channels])
    pairs = (axis + offset for axis in range(rank) for offset in (1, rank + 2))
    return y.transpose([0, *pairs, rank + 1, y.rank - 1])


@operator("ConvTranspose", before=11)
def _conv_transpose_1(
    x: Floats,
    w: Floats,
    b: Floats | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    output_padding: PerAxis = 0,
    output_shape: Sizes | None = None,
    kernel_shape: PerAxis | None = None,
) -> View:
    if output_shape is not None:  # the odd cell was cropped from the other end
        auto_pad = "SAME_LOWER" if auto_pad == "SAME_UPPER" else "SAME_UPPER"
    return conv_transpose(
        x, w, b, strides=strides, pads=pads, dilations=dilations, group=group, auto_pad=auto_pad,
        output_padding=output_padding, output_shape=output_shape, kernel_shape=kernel_shape,
    )  # fmt: skip
