"""`window`: the built-in pools' attribute adjustment, for operators of one's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..definitions.builder import Builder, active
from ..definitions.families.windows import AutoPad, channels_first, in_layout, slides
from ..definitions.operator import Operator
from ..definitions.parameters import Layout, PerAxis, Sizes, require_at_least
from ..ir.dtypes import BOOL
from ..ir.views import View


@dataclass(frozen=True)
class Window:
    """Along spatial axis `a`, tap `t` of output `o` reads `o * strides[a] + t * dilations[a] - pads[a]`.

    With `ceil_mode` the last window may overhang the padding at the end.
    """

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]  # all the beginnings, then all the ends
    output_shape: tuple[int, ...]  # with the batch and the channels, in the input's layout


def _pooled(
    shape: Sizes,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
    pads: PerAxis,
    auto_pad: AutoPad,
    ceil_mode: bool,
    layout: Layout,
) -> View:
    """A pool that computes nothing. As a definition, it has its attributes checked as theirs are."""
    require_at_least("shape", shape, 0)
    x = channels_first(View.new(shape, BOOL), layout, "the input")
    geometry = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return in_layout(View.new([*x.shape[:2], *(slide.outputs for slide in geometry)], BOOL), layout)


_POOLED = Operator(_pooled)


def window(
    shape: Sequence[int],
    *,
    kernel_shape: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    dilations: int | Sequence[int] = 1,
    pads: int | Sequence[int] = 0,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    layout: Layout = "NCHW",
) -> Window:
    """What a pool's attributes come to on an input of `shape`. In a trace, free sizes stay free."""
    per_axis = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations, "pads": pads}
    arguments = {"shape": shape, **per_axis, "auto_pad": auto_pad, "ceil_mode": ceil_mode, "layout": layout}
    with (active.get() or Builder()).activated() as builder:
        output = _POOLED.apply(arguments, "window")
    assert isinstance(output, View)
    fields: dict[str, Any] = builder.notes | {"output_shape": output.shape}  # `slides` notes the others
    return Window(**{name: fields[name] for name in (*per_axis, "output_shape")})
