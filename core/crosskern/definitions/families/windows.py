"""Window geometry and layout for any spatial rank: the one place that knows `auto_pad` and `ceil_mode`."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from ...ir.errors import InvalidArgument, Unsupported
from ...ir.primitives import Slide
from ...ir.sizes import Size, ceil_div, larger, smaller
from ...ir.views import View
from ..builder import note
from ..parameters import Layout, PerAxis, require_at_least, require_length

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


def _explicit_pads(pads: PerAxis, rank: int, auto_pad: AutoPad) -> tuple[int, ...]:
    pads = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET" and any(pads):
        raise InvalidArgument(f"pads is {list(pads)} and auto_pad is {auto_pad!r}; expected only one of them")
    return pads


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
    pads = _explicit_pads(pads, rank, auto_pad)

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


class Phases(NamedTuple):
    """Neighbouring phases of a `Spread` that one sliding window serves. It may have no taps."""

    width: int
    slide: Slide
    first_tap: int = 0  # tap `t` of the window, in phase `p` of these, is tap `first_tap + p + t * step`
    step: int = 0


class Spread(NamedTuple):
    """One axis of a transposed window, in which tap `t` of input `i` lands on `i * stride + t * dilation`.

    The axis is cut into rounds of `stride` phases. Each phase, over the rounds, is an ordinary correlation
    with the taps that land on it. The result is `outputs` cells of the rounds, from `start` on.
    """

    phases: tuple[Phases, ...]
    start: Size
    outputs: Size


def _spread(size: Size, taps: int, stride: int, dilation: int, before: Size, outputs: Size) -> Spread:
    common = math.gcd(stride, dilation)
    period, spacing = stride // common, dilation // common  # of a phase's taps, and of the inputs they meet
    # The earliest tap of each phase, and how many there are. Without dilation, alike ones are neighbours.
    earliest = sorted(range(min(taps, period)), key=lambda tap: tap * dilation % stride)
    runs = [
        list(run) for _, run in groupby(earliest, lambda tap: tap < taps % period if dilation == 1 else tap)
    ]
    owned = [range(run[0], taps, period) for run in runs]
    # The rounds cover the result, and are so many that no window needs negative padding.
    first = smaller(before // stride, min(own[-1] * dilation // stride for own in owned))
    least_end = size + max(earliest) * dilation // stride
    rounds = least_end + larger(0, ceil_div(before + outputs, stride) - least_end) - first

    phases: list[Phases] = []

    def skip_to(phase: int) -> None:
        if gap := phase - sum(done.width for done in phases):
            phases.append(Phases(gap, Slide(rounds, taps=0)))

    for run, own in zip(runs, owned, strict=True):
        delay, phase = divmod(own[0] * dilation, stride)
        lead = own[-1] * dilation // stride - first
        slide = Slide(rounds, len(own), 1, spacing, lead, rounds + first - delay - size)
        skip_to(phase)
        phases.append(Phases(len(run), slide, own[-1], -period))
    skip_to(stride)
    return Spread(tuple(phases), before - first * stride, outputs)


def spreads(
    space: Sequence[Size],
    kernel_shape: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
    pads: PerAxis,
    auto_pad: AutoPad,
    output_padding: PerAxis,
    output_shape: Sequence[Size] | None,
) -> tuple[Spread, ...]:
    """The explicit geometry of a transposed window over axes of the sizes `space`."""
    rank = len(space)
    kernel_shape = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    output_padding = per_axis("output_padding", output_padding, rank, 0)
    pads = _explicit_pads(pads if output_shape is None else 0, rank, auto_pad)
    if any(extra >= max(steps) for extra, *steps in zip(output_padding, strides, dilations, strict=True)):
        raise InvalidArgument(
            f"output_padding is {list(output_padding)}; expected each below its axis's stride or dilation"
        )
    if output_shape is not None:
        require_length("output_shape", output_shape, rank, "one per spatial axis")
        require_at_least("output_shape", output_shape, 0)
    elif auto_pad.startswith("SAME"):
        output_shape = [size * stride for size, stride in zip(space, strides, strict=True)]

    found, befores, afters = [], [], []
    for axis, (size, taps, stride, dilation) in enumerate(
        zip(space, kernel_shape, strides, dilations, strict=True)
    ):
        whole = (size - 1) * stride + (taps - 1) * dilation + 1 + output_padding[axis]
        if output_shape is None:
            before: Size = pads[axis]
            outputs = whole - before - pads[rank + axis]
        else:
            outputs = output_shape[axis]
            padding = larger(0, whole - outputs)
            before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        if outputs < 0:
            raise InvalidArgument(
                f"pads is {list(pads)}, which leaves spatial axis {axis} with {outputs} cells; "
                "expected smaller pads"
            )
        found.append(_spread(size, taps, stride, dilation, before, outputs))
        befores.append(before)
        afters.append(whole - outputs - before)
    note(kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=(*befores, *afters))
    return tuple(found)
