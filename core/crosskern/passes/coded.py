"""Takes the coded types out of a graph, so that a backend sees only their bits."""

from dataclasses import replace
from functools import cache

from ..ir.dtypes import as_plain, is_coded, plain
from ..ir.expressions import Expr
from ..ir.graph import Graph, Node
from ..ir.primitives import Map
from ..ir.views import Buffer, View


def has_coded(views: tuple[View, ...]) -> bool:
    return any(is_coded(view.dtype) for view in views)


def _on_bits(expr: Expr, *arguments: Expr) -> Expr:
    if expr.op == "bitcast":
        return arguments[0].bits_as(plain(expr.dtype))
    assert expr.op in ("operand", "select") or not is_coded(expr.dtype), "codes are not numbers"
    return replace(expr, dtype=plain(expr.dtype), arguments=arguments)


def store_bits(graph: Graph) -> Graph:
    @cache
    def buffer_for(buffer: Buffer) -> Buffer:
        data = None if buffer.data is None else as_plain(buffer.data)
        return replace(buffer, dtype=plain(buffer.dtype), data=data)

    def view_for(view: View) -> View:
        return replace(view, buffer=buffer_for(view.buffer)) if is_coded(view.dtype) else view

    def node_for(node: Node) -> Node:
        if isinstance(node.primitive, Map) and any(is_coded(e.dtype) for e in node.primitive.result.walk()):
            node = replace(node, primitive=Map(node.primitive.result.fold(_on_bits)))
        return node.with_views(map(view_for, node.views)) if has_coded(node.views) else node

    inputs, outputs = (tuple(map(view_for, ends)) for ends in (graph.inputs, graph.outputs))
    return replace(graph, inputs=inputs, outputs=outputs, nodes=tuple(map(node_for, graph.nodes)))
