"""Fuses element-wise work into chains, into the epilogues of products and windows, and away altogether.

A copy is a Map too, so fusing one makes its producer write straight into a concatenation or a transpose.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..ir.approximations import APPROXIMATIONS
from ..ir.expressions import Expr, operand
from ..ir.graph import MOST_OPERANDS, Graph, Node, joined_origins, readers, sole_writers
from ..ir.primitives import Fusible, Map
from ..ir.sizes import same
from ..ir.views import View, transfer

LONGEST_EXPRESSION = 64  # in operations, since compilers take ever longer
_FUNCTION_LENGTH = 6  # what a sine, a power and their like count as


def has_one_variable(node: Node) -> bool:
    return len({view.buffer for view in node.operands if view.buffer.data is None}) == 1


def fuse(graph: Graph, admits: Callable[[Node], bool] = lambda node: True) -> Graph:
    """Merge each Map that `admits` allows with the producers that only it reads."""
    reading, makers = readers(graph.nodes), sole_writers(graph)
    position = {node: number for number, node in enumerate(graph.nodes)}
    absorbed: set[Node] = set()

    def absorb_one(consumer: Node) -> Node | None:
        private = (v.buffer for v in consumer.operands if reading[v.buffer] == {consumer})
        producers = [makers[buffer] for buffer in private if buffer in makers]
        # Maps first: once it is an epilogue, the consumer takes in nothing more.
        for producer in sorted(producers, key=lambda p: (not isinstance(p.primitive, Map), -position[p])):
            if admits(consumer) and (merged := _merge(producer, consumer)):
                absorbed.add(producer)
                for view in (*producer.operands, *consumer.operands):
                    reading[view.buffer] -= {producer, consumer}
                for view in merged.operands:
                    reading[view.buffer].add(merged)
                return merged
        return None

    # From the end, so that the branches of a diamond have joined before their common source is looked at.
    nodes = []
    for node in reversed(graph.nodes):
        if node not in absorbed:
            while isinstance(node.primitive, Map) and (merged := absorb_one(node)):
                node = merged
            nodes.append(node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def _merge(producer: Node, consumer: Node) -> Node | None:
    first, second = producer.primitive, consumer.primitive
    if not (isinstance(first, Fusible) and isinstance(second, Map)):
        return None
    written = producer.output
    reads = {view.identity: view for view in consumer.operands if view.buffer is written.buffer}
    read = next(iter(reads.values()))
    if len(reads) > 1 or not (read.is_whole and written.is_whole):
        return None

    # One of the two must take on the shape of the other, which only a Map is free to do.
    earlier = list(producer.operands)
    later = transferred([*consumer.operands, consumer.output], read, written)
    if later is None:
        if not isinstance(first, Map) or (moved := transferred(earlier, written, read)) is None:
            return None
        earlier, later = moved, [*consumer.operands, consumer.output]
    output = later.pop()
    if not isinstance(first, Map) and _scatters(written, output):
        return None

    result = second.result.with_operands(
        lambda i: (
            first.result if later[i].buffer is written.buffer else operand(len(earlier) + i, later[i].dtype)
        )
    )
    origins = joined_origins([producer, consumer])
    merged = with_result(Node(first, (*earlier, *later), output, origins), result)
    too_long = sum(map(length_of, result.walk())) > LONGEST_EXPRESSION
    return None if too_long or len(merged.operands) > MOST_OPERANDS else merged


def length_of(step: Expr) -> int:
    """What one operation counts towards `LONGEST_EXPRESSION`."""
    return _FUNCTION_LENGTH if step.op in APPROXIMATIONS or step.op in ("pow", "mod") else 1


def transferred(views: Sequence[View], source: View, target: View) -> list[View] | None:
    moved = [found for view in views if (found := transfer(view, source, target))]
    return moved if len(moved) == len(views) else None


def _scatters(before: View, after: View) -> bool:
    """Whether a kernel that stores whole vectors to `before` could not do so to `after`."""
    axes = (axis for axis in range(before.rank) if not same(before.shape[axis], 1))
    return any(same(before.strides[axis], 1) and not same(after.strides[axis], 1) for axis in axes)


def with_result(node: Node, result: Expr) -> Node:
    """The node computing `result`, with only the operands that it needs, and each of those once."""
    assert isinstance(node.primitive, Fusible)
    own = node.primitive.own
    read = {node.operands[i].identity: node.operands[i] for i in result.operands}
    elements = {identity: operand(own + i, view.dtype) for i, (identity, view) in enumerate(read.items())}
    primitive = replace(
        node.primitive, result=result.with_operands(lambda i: elements[node.operands[i].identity])
    )
    return replace(node, primitive=primitive, operands=(*node.operands[:own], *read.values()))
