"""Spares a GPU the correct rounding of a quotient, some 35 operations, where an approximation comes next.

Exported transformers divide each element of a GELU, and each attention score.
"""

from dataclasses import replace

from ..ir.expressions import Expr
from ..ir.graph import Graph, Node
from ..ir.primitives import Attention, Fusible

_SATURATING = ("erf", "tanh")  # neither magnifies a relative error
_WITHOUT_JUMPS = ("operand", "constant", "total", "add", "sub", "mul", "div", "exact_div", "select", "cast")


def relax_quotients(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(map(_relaxed_node, graph.nodes)))


def _relaxed_node(node: Node) -> Node:
    match node.primitive:
        case Fusible(result) as primitive if any(expr.op in _SATURATING for expr in result.walk()):
            return replace(node, primitive=replace(primitive, result=result.fold(_with_relaxed_argument)))
        case Attention(score) as primitive if not any(map(_may_jump, score.walk())):
            relaxed = score.fold(lambda expr, *arguments: _relaxed(replace(expr, arguments=arguments)))
            return replace(node, primitive=replace(primitive, score=relaxed))
    return node


def _with_relaxed_argument(expr: Expr, *arguments: Expr) -> Expr:
    """Whatever else reads the quotient still gets the exact one."""
    return replace(expr, arguments=tuple(map(_relaxed, arguments)) if expr.op in _SATURATING else arguments)


def _relaxed(expr: Expr) -> Expr:
    return replace(expr, op="div") if expr.op == "exact_div" else expr


def _may_jump(expr: Expr) -> bool:
    """Whether an error in the last place could become a large one, as in a floor or a comparison."""
    return expr.op not in _WITHOUT_JUMPS or (expr.op == "cast" and expr.dtype.kind != "f")
