"""A lone depthwise convolution in NCHW stays so: it is a Map over shifted views of a padded copy.

That spares it the two transpositions, which would take longer than its arithmetic.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crosskern.ir.expressions import operand
from crosskern.ir.graph import Graph, Node, readers, sole_writers
from crosskern.ir.lowering import padding
from crosskern.ir.primitives import Map, Window
from crosskern.ir.sizes import same, typical
from crosskern.ir.views import View, transfer

from .steps import LARGE

_MOST_TAPS = 25
_NARROWEST = 16


def keep_planes(graph: Graph) -> Graph:
    reading, makers = readers(graph.nodes), sole_writers(graph)
    nodes, absorbed = list[Node](), set[Node]()
    for node in graph.nodes:
        copies = reading[node.output.buffer] if node.output.buffer in makers else set()
        if len(copies) == 1 and (target := _planar_target(node, *copies)):
            absorbed |= copies
            nodes += _in_planes(node, target)
        elif node not in absorbed:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _planar_target(node: Node, copy: Node) -> View | None:
    """Where the copy puts the window's outputs, if it only takes them back to the input's layout."""
    window = node.primitive
    if not (isinstance(window, Window) and window.weighted and node.output.rank > 2):
        return None
    if not (isinstance(copy.primitive, Map) and copy.primitive.result.op == "operand"):
        return None
    x, [read], taps = node.operands[0], copy.operands, math.prod(slide.taps for slide in window.slides)
    is_large = typical(node.output.size) >= LARGE and typical(node.output.shape[-2]) >= _NARROWEST
    if not (is_large and 0 < taps <= _MOST_TAPS and window.slides[-2].stride == 1 and same(x.strides[-2], 1)):
        return None
    target = read.is_whole and node.output.is_whole and transfer(copy.output, read, node.output)
    return target if target and same(target.strides[-2], 1) and copy.output.is_whole else None


def _in_planes(node: Node, target: View) -> Iterator[Node]:
    window, (x, w, *extras) = node.primitive, node.operands
    assert isinstance(window, Window)
    shape = [slide.before + size + slide.after for slide, size in zip(window.slides, x.shape, strict=True)]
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
