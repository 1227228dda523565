"""Turns Concat and Pad into Maps that each write a part of one buffer."""

from collections.abc import Iterator
from dataclasses import replace

from ..ir.graph import Graph, Node
from ..ir.primitives import Concat, Pad, Scatter
from ..ir.sizes import Size, same


def expand(graph: Graph) -> Graph:
    parts = (part for node in graph.nodes for part in _parts(node))
    # An empty part is dropped, unless it is all there is to write its buffer.
    kept = (n for n in parts if not same(n.output.size, 0) or same(n.output.buffer.size, 0))
    return replace(graph, nodes=tuple(kept))


def _parts(node: Node) -> Iterator[Node]:
    output = node.output
    match node.primitive:
        case Concat(axis):
            start: Size = 0
            for view in node.operands:
                yield node.copy(view, output.narrow(axis, start, view.shape[axis]))
                start += view.shape[axis]
        case Pad(before):
            source, value = node.operands
            for axis in output.order:  # peel the borders, so that each element is written once
                end = before[axis] + source.shape[axis]
                for border in (
                    output.narrow(axis, 0, before[axis]),
                    output.narrow(axis, end, output.shape[axis] - end),
                ):
                    yield node.copy(value.broadcast(border.shape), border)
                output = output.narrow(axis, before[axis], source.shape[axis])
            yield node.copy(source, output)
        case Scatter():
            yield node.fill(-1, output)
            yield node
        case _:
            yield node
