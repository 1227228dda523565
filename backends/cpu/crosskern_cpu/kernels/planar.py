"""A lone depthwise convolution in NCHW stays so: it is an unrolled window whose lanes run along a row.

That spares it the two transpositions, which would take longer than its arithmetic.
"""

import itertools
import math
from dataclasses import replace

from crosskern.ir.graph import Graph, Node, joined_origins, readers, sole_writers
from crosskern.ir.lowering import shared_lines
from crosskern.ir.primitives import Map, Window
from crosskern.ir.sizes import same, typical
from crosskern.ir.views import transfer

from ..code import Value, Variable
from ..steps import LARGE, Frame, Step
from .unrolled_window import HEIGHT, MOST_TAPS, Patch, Unrolled, unrolled_window_step

_NARROWEST = 16


def keep_planes(graph: Graph) -> Graph:
    """Lets such a window write NCHW itself, in place of the copy that follows it."""
    reading, makers = readers(graph.nodes), sole_writers(graph)
    nodes, absorbed = list[Node](), set[Node]()
    for node in graph.nodes:
        copies = reading[node.output.buffer] if node.output.buffer in makers else set()
        if len(copies) == 1 and (joined := _with_copy(node, *copies)) and is_planar(joined):
            absorbed |= copies
            node = joined
        if node not in absorbed:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _with_copy(node: Node, copy: Node) -> Node | None:
    is_copy = isinstance(copy.primitive, Map) and copy.primitive.result.op == "operand"
    if not (
        isinstance(node.primitive, Window) and is_copy and all(v.is_whole for v in (node.output, *copy.views))
    ):
        return None
    target = transfer(copy.output, copy.operands[0], node.output)
    return replace(node, output=target, origins=joined_origins([node, copy])) if target else None


def is_planar(node: Node) -> bool:
    window, x, output = node.primitive, node.operands[0], node.output
    if not (isinstance(window, Window) and window.weighted and output.rank > 2):
        return False
    is_small = 0 < math.prod(slide.taps for slide in window.slides) <= MOST_TAPS
    is_large = typical(output.size) >= LARGE and typical(output.shape[-2]) >= _NARROWEST
    has_runs = window.slides[-2].stride == 1 and same(x.strides[-2], 1) and same(output.strides[-2], 1)
    return is_small and is_large and has_runs


class _Planar(Unrolled):
    """Over `[image, channel, *space]`. Taps along the lanes differ in weight, so each has its own load."""

    def _lead_in(self, frame: Frame, patch: Patch) -> list[Variable]:
        return []

    def _totals(self, frame: Frame, patch: Patch, held: list[Variable]) -> list[Value]:
        *outer, rows, columns = self.slides
        totals: list[Value | None] = [None] * HEIGHT
        for *taps, column_tap in itertools.product(*(range(slide.taps) for slide in (*outer, columns))):
            shifts = [tap * slide.dilation for tap, slide in zip(taps, outer, strict=True)]
            for line, users in shared_lines(rows, HEIGHT):
                element = self._element(frame, patch, [*shifts, line, column_tap * columns.dilation])
                for user, row_tap in users:
                    weight = self._weight(frame, patch, user, [*taps, row_tap, column_tap])
                    before = totals[user]
                    totals[user] = element * weight if before is None else element.times_plus(weight, before)
        return list(filter(None, totals))

    def _weight(self, frame: Frame, patch: Patch, row: int, taps: list[int]) -> Value:
        """The weights keep their order: `[image's tap, *taps in space, channel's tap, channel]`."""
        weights, channel = frame.views[1], patch.at[1]
        if len(self.slides) == 3:  # with one spatial axis, the rows are channels, and may run past the last
            channel = (channel + row).at_most(weights.shape[-1] - 1)
        return weights.at(0, *taps[2:], 0, channel)[0].spread(self.lanes)


def planar_step(node: Node, window: Window) -> Step:
    (x, w, *rest), (images, *space, channels) = node.views, window.slides
    views = [x.move(-1, 1), w, *(view.move(-1, 1) for view in rest)]
    window = replace(window, slides=(images, channels, *space))
    return unrolled_window_step(node.with_views(views), window, _Planar)
