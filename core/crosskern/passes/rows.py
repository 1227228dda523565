"""Fuses reductions along a row with the element-wise work around them, as in a spelled-out layer norm."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..ir.expressions import Expr, operand, total
from ..ir.graph import MOST_OPERANDS, Graph, Node, joined_origins, readers, sole_writers
from ..ir.primitives import Fold, Map, Reduce
from ..ir.sizes import same
from ..ir.views import Buffer, View, transfer
from .fusion import LONGEST_EXPRESSION

Region = dict[Node, Sequence[View]]  # latest node first, each with its operands in the shape of the rows

_LONGEST = 2 * LONGEST_EXPRESSION


def fuse_rows(graph: Graph) -> Graph:
    """Each Map absorbs the Reduces that it broadcasts along its rows, and the Maps that only those read."""
    reading, makers = readers(graph.nodes), sole_writers(graph)
    absorbed: set[Node] = set()
    after_reduce = _after_reduce(graph, makers)
    nodes = []
    for node in reversed(graph.nodes):
        if node in absorbed:
            continue
        if node in after_reduce and node.output.rank:
            order = node.output.order
            output = node.output.transpose(order)
            region: Region = {node: [view.transpose(order) for view in node.operands]}
            while _length(region) <= _LONGEST and _grow(region, makers, reading):
                if fused := _as_reduce(region, output):
                    absorbed.update(region)
                    node = fused
        nodes.append(node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def _after_reduce(graph: Graph, makers: dict[Buffer, Node]) -> set[Node]:
    """The Maps that are near enough to a Reduce to take it in."""
    distances: dict[Node | None, int] = {}
    for node in graph.nodes:
        if isinstance(node.primitive, Reduce):
            distances[node] = 0
        elif isinstance(node.primitive, Map):
            nearest = min(
                (distances.get(makers.get(v.buffer), _LONGEST) for v in node.operands), default=_LONGEST
            )
            distances[node] = nearest + _length([node])
    return {
        n for n, distance in distances.items() if n and isinstance(n.primitive, Map) and distance < _LONGEST
    }


def _length(nodes: Iterable[Node]) -> int:
    """The nodes' scalar operations: a lower bound for any region that holds them."""
    return sum(
        1 for n in nodes for e in {e for root in n.primitive.expressions for e in root.walk()} if e.arguments
    )


def _grow(region: Region, makers: dict[Buffer, Node], reading: dict[Buffer, set[Node]]) -> bool:
    """Add a node that only the region reads, and always in one way. False if there is none."""
    reads = {view.identity: view for views in region.values() for view in views}.values()
    for view in reads:
        maker = makers.get(view.buffer)
        if maker is None or maker in region or not reading[view.buffer] <= region.keys():
            continue
        is_consistent = sum(other.buffer is view.buffer for other in reads) == 1
        if (
            is_consistent
            and len(region) < LONGEST_EXPRESSION
            and (moved := _in_rows(maker, view)) is not None
        ):
            region[maker] = moved
            return True
    return False


def _in_rows(maker: Node, read: View) -> list[View] | None:
    """The maker's operands in the shape of `read`, which is a view of its output."""
    length, each_row = read.shape[-1], read.select(-1, 0)
    is_spread = same(read.strides[-1], 0) and each_row.is_whole
    moved: list[View | None]
    match maker.primitive:
        case _ if not maker.output.is_whole:
            return None
        case Map() if read.is_whole:
            moved = [transfer(view, maker.output, read) for view in maker.operands]
        case Map() if is_spread:
            starts = (transfer(view, maker.output, each_row) for view in maker.operands)
            moved = [start and start.insert(start.rank, length) for start in starts]
        case Reduce(spreads=False) if is_spread and same(maker.operands[0].shape[-1], length):
            moved = []
            for view in maker.operands:
                start = transfer(view.select(-1, 0), maker.output.select(-1, 0), each_row)
                moved.append(
                    start and replace(start, shape=read.shape, strides=(*start.strides, view.strides[-1]))
                )
        case _:
            return None
    return [view for view in moved if view] if all(moved) else None


def _as_reduce(region: Region, output: View) -> Node | None:
    values: dict[Buffer, Expr] = {}
    operands: dict[object, tuple[View, Expr]] = {}
    folds: list[Fold] = []

    def element(view: View) -> Expr:
        if view.buffer in values:
            return values[view.buffer]
        return operands.setdefault(view.identity, (view, operand(len(operands), view.dtype)))[1]

    def inlined(root: Expr, views: Sequence[View], first_fold: int) -> Expr:
        renumbered = root.fold(
            lambda e, *arguments: (
                total(e.dtype, first_fold + e.value) if e.op == "total" else replace(e, arguments=arguments)
            )
        )
        return renumbered.with_operands(lambda number: element(views[number]))

    for node, views in reversed(region.items()):
        assert isinstance(node.primitive, Map | Reduce)
        first = len(folds)
        if isinstance(node.primitive, Reduce):
            folds += [Fold(kind, inlined(term, views, first)) for kind, term in node.primitive.folds]
        result = values[node.output.buffer] = inlined(node.primitive.result, views, first)
    reduce = Reduce(tuple(folds), result, spreads=True)
    length = sum(1 for expr in reduce.expressions for _ in expr.walk())
    if not folds or not 0 < len(operands) <= MOST_OPERANDS or length > _LONGEST:
        return None
    origins = joined_origins(reversed(region))
    return Node(reduce, tuple(view for view, _ in operands.values()), output, origins)
