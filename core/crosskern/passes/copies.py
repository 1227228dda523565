"""Turns Concat and Pad into what backends have: mostly Maps that each write a part of one buffer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

from ..ir.code import Custom
from ..ir.dtypes import FLOAT32
from ..ir.expressions import Expr, operand, select, total
from ..ir.graph import Graph, Node
from ..ir.primitives import Concat, Pad, Scatter, Slide, Window
from ..ir.sizes import Shape, Size, same
from ..ir.views import View


def expand(graph: Graph) -> Graph:
    parts = (part for node in _extending(graph.nodes) for part in _parts(node))
    # An empty part is dropped, unless it is all there is to write its buffer.
    kept = (n for n in parts if not same(n.output.size, 0) or same(n.output.buffer.size, 0))
    return replace(graph, nodes=tuple(kept))


def _extending(nodes: Iterable[Node]) -> Iterator[Node]:
    """A Concat that adds one operand to those of an earlier one, as in a dense block, copies that whole."""
    joined: dict[tuple[object, ...], View] = {}
    for node in nodes:
        if isinstance(node.primitive, Concat):
            parts = node.primitive.axis, *(view.identity for view in node.operands)
            joined[parts] = node.output
            if len(node.operands) > 2 and (earlier := joined.get(parts[:-1])):
                node = replace(node, operands=(earlier, node.operands[-1]))
        yield node


def _parts(node: Node) -> Iterator[Node]:
    output = node.output
    match node.primitive:
        case Concat(axis):
            start: Size = 0
            for view in node.operands:
                yield node.copy(view, output.narrow(axis, start, view.shape[axis]))
                start += view.shape[axis]
        case Pad(before) if _pads_rows(node):
            yield _as_window(node, before)
        case Pad(before):
            source, value = node.operands
            yield from _padding(node, source, value, before, output)
        case _:
            yield from starting_fills(node)
            yield node


def starting_fills(node: Node) -> list[Node]:
    """What a node that writes only some of its elements must find in the others."""
    match node.primitive:
        case Scatter():
            return [node.fill(-1, node.output)]
        case Custom(needs_cleared=marks):
            return [node.fill(0, view) for view in compress(node.outputs, marks)]
    return []


def _padding(node: Node, source: View, value: View, before: Shape, output: View) -> Iterator[Node]:
    """The copies that place `source` at `before`, amid the scalar `value`. Each element is written once."""
    for axis in output.order:
        end = before[axis] + source.shape[axis]
        for border in (
            output.narrow(axis, 0, before[axis]),
            output.narrow(axis, end, output.shape[axis] - end),
        ):
            yield node.copy(value.broadcast(border.shape), border)
        output = output.narrow(axis, before[axis], source.shape[axis])
    yield node.copy(source, output)


def _pads_rows(node: Node) -> bool:
    """Then its borders are slivers of cache lines, which are dear to write in a pass of their own."""
    axis = node.output.order[-1]
    return node.output.rank > 1 and not same(node.output.shape[axis], node.operands[0].shape[axis])


def _as_window(node: Node, before: Shape) -> Node:
    """The maximum over one tap is that element."""
    (source, value), output = node.operands, node.output
    sizes = zip(output.shape, source.shape, before, strict=True)
    slides = [Slide(padded, before=first, after=padded - size - first) for padded, size, first in sizes]
    result = select(Expr("count", FLOAT32) < 1, operand(1, value.dtype), total(source.dtype))
    window = Window(result, tuple(slides[axis] for axis in output.order), "max", operand(0, source.dtype))
    source, value, output = (
        v.transpose(output.order) for v in (source, value.broadcast(output.shape), output)
    )
    return Node(window, (source, value), output, node.origins)
