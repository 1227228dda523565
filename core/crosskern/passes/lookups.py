"""Turns long element-wise work from bytes to bytes, as on a quantized activation, into a table of 256."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..ir.approximations import APPROXIMATIONS
from ..ir.dtypes import INT8, UINT8, Array
from ..ir.expressions import Expr
from ..ir.graph import Graph, Node, needed_for
from ..ir.primitives import Gather, Map
from ..ir.sizes import is_fixed, typical
from ..ir.views import Buffer, View
from ..reference.primitives import compute

_BYTES = INT8, UINT8
_LEAST_COST = 24  # operations on vectors, which take as long as looking up each lane
_FUNCTION_COST = 15
_LEAST_SIZE = 1024


class _Tabulated(NamedTuple):
    """A tensor that is `table[source]`. A negative byte counts from the end, which is its own bit pattern."""

    tensor: View
    source: View
    table: Array
    cost: int = 0
    origins: tuple[str, ...] = ()


def tabulate(graph: Graph) -> Graph:
    known: dict[Buffer, _Tabulated] = {}

    def tabulated(view: View) -> _Tabulated | None:
        if (found := known.get(view.buffer)) and found.tensor.identity == view.identity:
            return found
        return _Tabulated(view, view, np.arange(256).astype(view.dtype)) if view.dtype in _BYTES else None

    def looked_up(node: Node) -> Node:
        parts = list(filter(None, map(tabulated, node.operands))) if _may_be_tabulated(node) else []
        if len(parts) < len(node.operands) or len({part.source.identity for part in parts}) != 1:
            return node
        source, tables = parts[0].source, [part.table for part in parts]
        table = compute(replace(node, output=View.new([256], node.output.dtype)), tables)
        cost = max(part.cost for part in parts) + _cost(node.primitive.expressions[0])
        origins = tuple(dict.fromkeys([*(name for part in parts for name in part.origins), *node.origins]))
        known[node.output.buffer] = _Tabulated(node.output, source, table, cost, origins)
        if cost < _LEAST_COST or table.dtype not in _BYTES:
            return node
        return Node(
            Gather(), (View.constant(table).broadcast([*source.shape, 256]), source), node.output, origins
        )

    return replace(graph, nodes=needed_for(graph.outputs, map(looked_up, graph.nodes)))


def _may_be_tabulated(node: Node) -> bool:
    is_large = isinstance(node.primitive, Map) and typical(node.output.size) >= _LEAST_SIZE
    return is_large and is_fixed(*node.primitive.sizes)


def _cost(root: Expr) -> int:
    functions = "exp", "pow", *APPROXIMATIONS
    return sum(_FUNCTION_COST if expr.op in functions else 1 for expr in root.walk() if expr.arguments)
