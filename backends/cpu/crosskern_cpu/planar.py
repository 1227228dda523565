"""A lone depthwise convolution in NCHW stays so: it is a Map over shifted views of a padded copy.

That spares it the two transpositions, which would take longer than its arithmetic.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crosskern.ir.expressions import operand
from crosskern.ir.graph import Graph, Node, joined_origins, readers, sole_writers
from crosskern.ir.lowering import padding
from crosskern.ir.primitives import Map, Window
from crosskern.ir.sizes import larger, same, typical
from crosskern.ir.views import View, transfer

from .steps import LARGE

_MOST_TAPS = 25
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
    is_small = 0 < math.prod(slide.taps for slide in window.slides) <= _MOST_TAPS
    is_large = typical(output.size) >= LARGE and typical(output.shape[-2]) >= _NARROWEST
    has_runs = window.slides[-2].stride == 1 and same(x.strides[-2], 1) and same(output.strides[-2], 1)
    return is_small and is_large and has_runs and all(slide.before >= 0 for slide in window.slides)


def lower_planar(node: Node, window: Window) -> Iterator[Node]:
    (x, w, *extras), target = node.operands, node.output
    reaches = ((s.outputs - 1) * s.stride + (s.taps - 1) * s.dilation + 1 for s in window.slides)
    shape = [
        larger(s.before + size, reach) for s, size, reach in zip(window.slides, x.shape, reaches, strict=True)
    ]
    if not all(map(same, shape, x.shape)):
        padded, zero = View.new(shape, x.dtype, x.order), View.constant(np.zeros((), x.dtype))
        copies = padding(node, x, zero, tuple(slide.before for slide in window.slides), padded)
        yield from (copy for copy in copies if not same(copy.output.size, 0))
        x = padded
    views, total = list(extras), None
    for tap in itertools.product(*(range(slide.taps) for slide in window.slides[:-1])):
        shifted, weights = x, w
        for axis, (step, slide) in enumerate(zip(tap, window.slides, strict=False)):
            shifted = shifted.narrow(axis, step * slide.dilation, slide.outputs, slide.stride)
            weights = weights.select(0, step)
        element, weight = operand(len(views), x.dtype), operand(len(views) + 1, w.dtype)
        views += shifted, weights.broadcast(target.shape)
        total = element * weight if total is None else element.apply("muladd", weight, total)
    assert total is not None
    result = window.result.with_operands(lambda number: operand(number - 2, node.operands[number].dtype))
    summed = result.fold(lambda e, *arguments: total if e.op == "total" else replace(e, arguments=arguments))
    yield Node(Map(summed), tuple(views), target, node.origins)
