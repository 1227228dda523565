"""Window geometry and layout for any spatial rank: the one place that knows `auto_pad` and `ceil_mode`."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ..ir.errors import InvalidArgument, Unsupported
from ..ir.primitives import Slide
from ..ir.sizes import Size, ceil_div, larger, smaller
from ..ir.views import View
from .builder import note
from .parameters import Layout, PerAxis, require_at_least, require_length

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]

LARGEST_ATTRIBUTE = 2**30  # so that a kernel's coordinates fit 32 bits


def channels_first(x: View, layout: Layout, name: str = "x") -> View:
    """The user's tensor as `[batch, channel, *space]`. Nothing moves in memory."""
    if x.rank < 3:
        raise InvalidArgument(
            f"{name} has shape {x.shape}; expected a batch, a channel and a spatial axis or more"
        )
    return x.move(-1, 1) if layout == "NHWC" else x


def in_layout(y: View, layout: Layout) -> View:
    """The inverse of `channels_first`."""
    return y.move(1, -1) if layout == "NHWC" else y


def per_axis(name: str, value: PerAxis, count: int, least: int) -> tuple[int, ...]:
    values = (value,) * count if isinstance(value, int) else value
    because = (
        "the beginnings of the spatial axes, then their ends" if name == "pads" else "one per spatial axis"
    )
    require_length(name, values, count, because)
    require_at_least(name, values, least)
    if max(values) > LARGEST_ATTRIBUTE:
        raise Unsupported(f"{name} is {list(values)}; the limit is {LARGEST_ATTRIBUTE}")
    return values


def slides(
    space: Sequence[Size],
    kernel_shape: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
    pads: PerAxis,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
) -> tuple[Slide, ...]:
    """The explicit geometry of a window that slides over axes of the sizes `space`."""
    rank = len(space)
    kernel_shape = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET" and any(pads):
        raise InvalidArgument(f"pads is {list(pads)} and auto_pad is {auto_pad!r}; expected only one of them")

    def slide(axis: int) -> Slide:
        size, stride = space[axis], strides[axis]
        span = (kernel_shape[axis] - 1) * dilations[axis] + 1
        before: Size = pads[axis]
        after: Size = pads[rank + axis]
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            outputs = ceil_div(size, stride)
            padding = larger(0, (outputs - 1) * stride + span - size)
            before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
            after = padding - before
        elif ceil_mode and auto_pad == "NOTSET":
            outputs = ceil_div(size + before + after - span, stride) + 1
            # The last window is dropped if it would start in the end padding.
            outputs = larger(outputs - 1, smaller(outputs, ceil_div(size + before, stride)))
        else:
            outputs = (size + before + after - span) // stride + 1
        if outputs < 1 and not auto_pad.startswith("SAME"):
            raise InvalidArgument(
                f"the window spans {span} cells along spatial axis {axis}, which has {size + before + after} "
                "with its padding; expected a smaller kernel_shape or dilations, or larger pads"
            )
        return Slide(outputs, kernel_shape[axis], stride, dilations[axis], before, after)

    found = tuple(map(slide, range(rank)))
    explicit = (*(s.before for s in found), *(s.after for s in found))
    note(kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=explicit)
    return found
