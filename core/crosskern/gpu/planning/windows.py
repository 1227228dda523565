"""Window: pooling, and depthwise convolution."""

import math

from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.lowering import shared_lines
from ...ir.primitives import Slide, Window
from ...ir.sizes import Size, ceil_div, is_fixed, same, typical
from ..device import Device
from ..dispatch import Dispatch, Launch, is_vectorial
from ..fused import is_long
from ..kernels import windows as kernels
from .basics import thread_per_strip

_MOST_UNROLLED = 25  # taps
_MOST_UNROLLED_IF_COMPACT = 9
_BUSY = 128  # threads for each core, short of which they take fewer outputs each
_FARTHEST_UNROLLED = 64  # cells, so that no constant offset overflows, which does not compile


def window_dispatch(node: Node, window: Window, tuned: bool, device: Device) -> Dispatch:
    slides, x, shape = window.slides, node.operands[0], list(node.output.shape)
    sliding = tuple(axis for axis, slide in enumerate(slides) if not slide.is_trivial)
    tuned = tuned and window.kind != "argmax"
    if tuned and sliding == (x.rank - 1,):  # the unrolled kernel gives a thread several rows
        sliding = (x.rank - 2, x.rank - 1)
    lanes = 4 if tuned and slides[-1].is_trivial and is_vectorial(x) else 1
    constants = Constants()
    term = constants.formula(window.term)
    options: dict[str, object] = {
        "kind": window.kind,
        "term": term,
        "result": constants.formula(window.result),
        "weighted": window.weighted,
        "counts_padding": window.counts_padding,
    }
    taps = tuple(slides[axis].taps for axis in sliding)
    reach = max(slide.taps * slide.dilation + 4 * slide.stride for slide in slides)
    most = (0 if is_long(term) else _MOST_UNROLLED_IF_COMPACT) if device.compact else _MOST_UNROLLED
    is_looped = window.weighted and not window.run and math.prod(taps) > _MOST_UNROLLED_IF_COMPACT
    own_sizes: dict[str, object]
    if (
        tuned
        and sliding
        and reach <= _FARTHEST_UNROLLED
        and (taps[0] if is_looped else math.prod(taps)) <= most
    ):
        first = slides[sliding[0]]
        height = 2 if lanes > 1 and first.stride > 1 else 4
        while height > 1 and typical(node.output.size) < _BUSY * device.speeds.cores * lanes * height:
            height //= 2
        shape[sliding[0]] = ceil_div(first.outputs, height)
        function, own_sizes = kernels.unrolled_window, {"blocks": shape[sliding[0]]}
        rounds, strips = math.prod(taps[1:]) * is_looped, height * math.prod(taps)
        bordered = tuple(axis for axis in sliding if _meets_border(slides[axis], x.shape[axis]))
        options |= {
            "height": height,
            "is_looped": is_looped,
            "lines": shared_lines(first, height),
            "bordered": bordered,
            "taps": taps,
        }
    else:
        sliding, options["run"] = sliding or (x.rank - 1,), window.run
        function, own_sizes = kernels.window, {"index_strides": window.index_strides}  # type: ignore[assignment]
        rounds, strips = math.prod(taps[:-1]) * (slides[sliding[-1]].taps + 2) + 1, 1
    sizes, workgroups = thread_per_strip(shape, lanes)
    own_sizes |= {"slides": tuple(slides[a] for a in sliding), "extents": tuple(x.shape[a] for a in sliding)}
    launch = Launch(function, workgroups, options | {"sliding": sliding}, rounds, strips=strips)
    return Dispatch(node.views, [launch], constants.bits, sizes | own_sizes, lanes)


def _meets_border(slide: Slide, extent: Size) -> bool:
    overhang = (slide.outputs - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1 - extent
    return not (same(slide.before, 0) and is_fixed(overhang) and overhang <= 0)
