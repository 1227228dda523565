"""Joins Maps that share intermediates, such as the exchanges of a sorting network, into one.

`fusion` merges two nodes at a time, and stops at the first result with too many operands. Halfway through a
network every wire is an operand, though in the end all come from one image. So this pass looks further ahead.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ..ir.expressions import Expr, operand
from ..ir.graph import MOST_OPERANDS, Graph, Node, joined_origins, readers, sole_writers
from ..ir.primitives import Map
from ..ir.views import Buffer, View
from .fusion import LONGEST_EXPRESSION, length_of, transferred

MOST_VIEWS = 32  # views of one buffer share its binding, but each has parameters of its own
_CHOICES = {"min", "max", "less", "equal", "select"}
_CHOICE_LENGTH = 0.25  # so that a 5x5 median fits

Members = dict[Node, Sequence[View]]  # each after its readers, with its operands in the shape of the first
Reads = dict[Buffer, dict[object, View]]  # the distinct views of each buffer


def fuse_regions(graph: Graph) -> Graph:
    """Each Map takes in the Maps that are needed for nothing else, so no work is done twice."""
    reading = readers(graph.nodes)
    lengths = {n: _length(n.primitive.result) for n in graph.nodes if isinstance(n.primitive, Map)}
    makers = {b: node for b, node in sole_writers(graph).items() if node in lengths and node.output.is_whole}

    def region_of(last: Node) -> Members:
        members: Members = {last: last.operands}
        reads: Reads = {}
        _add_reads(reads, last.operands)
        length, fitting = lengths[last], 1
        refused: set[Buffer] = set()

        def is_private(buffer: Buffer) -> bool:
            return buffer in makers and buffer not in refused and reading[buffer] <= members.keys()

        def added_buffers(buffer: Buffer) -> int:
            return len({view.buffer for view in makers[buffer].operands} - reads.keys())

        while private := list(filter(is_private, reads)):
            # A side branch with inputs of its own comes last, or it could keep the rest from ever fitting.
            buffer = min(private, key=added_buffers)
            maker, (read, *others) = makers[buffer], reads[buffer].values()
            may_join = not others and read.is_whole and length + lengths[maker] <= LONGEST_EXPRESSION
            if not may_join or (views := transferred(maker.operands, maker.output, read)) is None:
                refused.add(buffer)
                continue
            members[maker] = views
            length += lengths[maker]
            del reads[buffer]
            _add_reads(reads, views)
            if len(reads) <= MOST_OPERANDS and sum(map(len, reads.values())) <= MOST_VIEWS:
                fitting = len(members)
            elif sum(buffer not in makers for buffer in reads) > MOST_OPERANDS:
                break  # no further member takes those away
        return dict(islice(members.items(), fitting))

    absorbed: set[Node] = set()
    nodes = []
    for node in reversed(graph.nodes):
        if node not in absorbed:
            members = region_of(node) if node in lengths else {}
            absorbed.update(members)
            nodes.append(_as_map(members, node.output) if len(members) > 1 else node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def _length(root: Expr) -> float:
    """Never 0, so that a region has a bounded number of members, and planning stays linear."""
    steps = (_CHOICE_LENGTH if e.op in _CHOICES else length_of(e) for e in root.walk() if e.op != "operand")
    return max(sum(steps), _CHOICE_LENGTH)


def _add_reads(reads: Reads, views: Iterable[View]) -> None:
    for view in views:
        reads.setdefault(view.buffer, {})[view.identity] = view


def _as_map(members: Members, output: View) -> Node:
    values: dict[Buffer, Expr] = {}
    operands: dict[object, tuple[View, Expr]] = {}

    def element(view: View) -> Expr:
        if view.buffer in values:
            return values[view.buffer]
        return operands.setdefault(view.identity, (view, operand(len(operands), view.dtype)))[1]

    for node, views in reversed(members.items()):
        assert isinstance(node.primitive, Map)
        values[node.output.buffer] = node.primitive.result.with_operands(
            list(map(element, views)).__getitem__
        )
    origins = joined_origins(reversed(members))
    return Node(Map(values[output.buffer]), tuple(view for view, _ in operands.values()), output, origins)
