"""Moves the scaling of a Matmul's or an Attention's operands to its total, and skips copies of them."""

from collections.abc import Sequence
from dataclasses import replace

from ..ir.expressions import Expr
from ..ir.graph import Graph, Node, joined_origins, needed_for, readers, sole_writers
from ..ir.primitives import Attention, Map, Matmul
from ..ir.sizes import divisible, is_fixed, same
from ..ir.views import View, transfer

_WIDEST_SCALE = 100  # or its inverse: past it, scaling afterwards might overflow or vanish


def _scale(expr: Expr) -> float | None:
    """The constant by which the expression multiplies its one operand, if that is all it does."""
    match expr:
        case Expr("operand"):
            return 1.0
        case Expr("mul" | "div" | "exact_div", _, (scaled, Expr("constant", value=value))) if (
            is_fixed(value) and value
        ):
            inner = _scale(scaled)
            return inner and inner * float(value) ** (1 if expr.op == "mul" else -1)
    return None


def defer_scales(graph: Graph) -> Graph:
    reading, makers = readers(graph.nodes), sole_writers(graph)

    def unscaled(read: View, reader: Node, factor: float, may_scale: bool) -> tuple[View, float, list[Node]]:
        """The view before the Maps that scale it, `factor` times their scales, and those Maps."""
        skipped = []
        while (maker := makers.get(read.buffer)) and reading[read.buffer] == {reader}:
            scale = _scale(maker.primitive.result) if isinstance(maker.primitive, Map) else None
            if not (scale and 1 / _WIDEST_SCALE <= abs(factor * scale) <= _WIDEST_SCALE):
                break
            if scale != 1 and not may_scale:
                break
            is_whole = read.is_whole and maker.output.is_whole
            if not (source := is_whole and transfer(maker.operands[0], maker.output, read)):
                break
            read, reader, factor = source, maker, factor * scale
            skipped.append(maker)
        return read, factor, skipped

    def deferred(node: Node) -> Node:
        primitive = node.primitive
        if not isinstance(primitive, Matmul | Attention) or node.operands[0].dtype.kind != "f":
            return node
        right = node.operands[1].buffer
        *operands, output = _with_repeats_apart(
            node.views, makers.get(right) if reading[right] == {node} else None
        )
        factor, before = 1.0, []
        for number in range(2):
            operands[number], factor, skipped = unscaled(operands[number], node, factor, may_scale=True)
            before += skipped
        if isinstance(primitive, Attention):  # it has no epilogue that could scale the values
            operands[-1], _, skipped = unscaled(operands[-1], node, 1.0, may_scale=False)
            before += skipped
            primitive = Attention(_with_total_scaled(primitive.score, factor), primitive.zeroed)
        else:
            primitive = Matmul(_with_total_scaled(primitive.result, factor))
        return Node(primitive, tuple(operands), output, joined_origins([*before, node])) if before else node

    return replace(graph, nodes=needed_for(graph.outputs, map(deferred, graph.nodes)))


def _with_repeats_apart(views: Sequence[View], maker: Node | None) -> Sequence[View]:
    """Exporters copy each key head for the query heads that share it. An axis of theirs spares that."""
    if not (maker and isinstance(maker.primitive, Map) and _scale(maker.primitive.result)):
        return views
    source, read = maker.operands[0], views[1]
    for times, step, stride in zip(source.shape, source.strides, maker.output.strides, strict=True):
        if same(step, 0) and isinstance(times, int) and times > 1:
            for axis, size in enumerate(read.shape[:-2]):
                if same(read.strides[axis], stride) and divisible(size, times):
                    return [view.split(axis, [size // times, times]) for view in views]
    return views


def _with_total_scaled(root: Expr, factor: float) -> Expr:
    def scaled(expr: Expr, *arguments: Expr) -> Expr:
        return expr * factor if expr.op == "total" else replace(expr, arguments=arguments)

    return root if factor == 1 else root.fold(scaled)
