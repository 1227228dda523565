"""Window: pooling, and depthwise convolution."""

import itertools
import math
from collections.abc import Sequence

from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.lowering import geometry, shared_lines
from ...ir.primitives import Slide, Window
from ...ir.sizes import Size, ceil_div, is_fixed, product, same
from ..device import Device
from ..dispatch import Dispatch, Launch, is_vectorial
from .basics import thread_per_strip

_MOST_UNROLLED = 25  # taps
_MOST_UNROLLED_IF_COMPACT = 9
_FARTHEST_UNROLLED = 64  # cells, so that no constant offset overflows, which does not compile


def window_dispatch(node: Node, window: Window, tuned: bool, device: Device) -> Dispatch:
    slides, x, shape = window.slides, node.operands[0], list(node.output.shape)
    sliding = tuple(axis for axis, slide in enumerate(slides) if not slide.is_trivial)
    tuned = tuned and window.kind != "argmax"
    if tuned and sliding == (x.rank - 1,):  # the unrolled kernel gives a thread several rows
        sliding = (x.rank - 2, x.rank - 1)
    lanes = 4 if tuned and slides[-1].is_trivial and is_vectorial(x) else 1
    sizes = geometry(slides, sliding) | {f"extent{axis}": x.shape[axis] for axis in sliding}
    sizes |= {f"index{axis}": stride for axis, stride in enumerate(window.index_strides)}
    constants = Constants()
    term = constants.formula(window.term)
    options: dict[str, object] = {
        "kind": window.kind,
        "term": term,
        "result": constants.formula(window.result),
        "sliding": sliding,
        "weighted": window.weighted,
        "counts_padding": window.counts_padding,
    }
    taps = [slides[axis].taps for axis in sliding]
    options["run"] = window.run
    template, rounds, strips = "window", _nested_rounds(taps), 1
    reach = max(slide.taps * slide.dilation + 4 * slide.stride for slide in slides)
    most = _MOST_UNROLLED
    if device.compact:
        most = 0 if device.language.is_long(term) else _MOST_UNROLLED_IF_COMPACT
    if tuned and sliding and reach <= _FARTHEST_UNROLLED and math.prod(taps) <= most:
        first = slides[sliding[0]]
        height = 2 if lanes > 1 and first.stride > 1 else 4
        sizes["blocks"] = shape[sliding[0]] = ceil_div(first.outputs, height)
        template, rounds, strips = "unrolled_window", 0, height * math.prod(taps)
        options |= {
            "height": height,
            "lines": shared_lines(first, height),
            "other_taps": tuple(itertools.product(*map(range, taps[1:]))),
            "bordered": tuple(a for a in sliding if a == sliding[0] or _meets_border(slides[a], x.shape[a])),
            "taps": tuple(taps),
        }
    threads, workgroups = thread_per_strip(shape, lanes)
    launch = Launch(template, workgroups, options, rounds, strips=strips)
    return Dispatch([*node.operands, node.output], [launch], constants.bits, sizes | threads, lanes)


def _meets_border(slide: Slide, extent: Size) -> bool:
    overhang = (slide.outputs - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1 - extent
    return not (same(slide.before, 0) and is_fixed(overhang) and overhang <= 0)


def _nested_rounds(counts: Sequence[int]) -> Size:
    """How often nested loops of these lengths test whether to go on."""
    return sum(product(counts[:depth]) * (count + 1) for depth, count in enumerate(counts))
