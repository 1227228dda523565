"""Runs neighbouring Maps in one dispatch, where none needs another, since a small one costs as much as any.

A decoder has three in each layer: it rotates its queries, and appends its keys and its values. This comes
last, as a bundle cannot be cut, and its parts must keep apart in the memory plan too.
"""

from dataclasses import dataclass, replace

from ...ir.expressions import Expr, operand
from ...ir.formulas import Constants
from ...ir.graph import MOST_OPERANDS, Graph, Node, joined_origins
from ...ir.primitives import Map, Primitive
from ...ir.views import Buffer, View, in_output_order
from ..dispatch import Dispatch, Launch, is_vectorial
from ..kernels import elementwise
from .basics import as_transposition, thread_per_strip

_MOST_BINDINGS = 8
_MOST_VIEWS = 16  # each has parameters
_LONGEST = 64  # instructions in all


@dataclass(frozen=True, eq=False)
class Bundle(Primitive):
    """Each output has a result, and a shape, of its own."""

    results: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.results


def bundled(graph: Graph) -> Graph:
    places, runs = graph.places, list[list[Node]]()
    for node in graph.nodes:
        if runs and _go_together([*runs[-1], node], places):
            runs[-1].append(node)
        else:
            runs.append([node])
    return replace(graph, nodes=tuple(_bundle(run) if run[1:] else run[0] for run in runs))


def _go_together(nodes: list[Node], places: dict[Buffer, int]) -> bool:
    if not all(isinstance(n.primitive, Map) and not as_transposition(_in_order(n)) for n in nodes):
        return False
    read = [view.buffer for node in nodes for view in node.operands]
    written = {places[node.output.buffer] for node in nodes}
    bindings = len(set(read) if len(read) > MOST_OPERANDS else read) + len(nodes)
    length = sum(len(Constants().formula(result)) for node in nodes for result in node.primitive.expressions)
    fits = bindings <= _MOST_BINDINGS and len(read) + len(nodes) <= _MOST_VIEWS and length <= _LONGEST
    return fits and len(written) == len(nodes) and written.isdisjoint(map(places.get, read))


def _in_order(node: Node) -> list[View]:
    return in_output_order(node.views, at_least=1)


def _bundle(nodes: list[Node]) -> Node:
    operands, outputs, results = list[View](), list[View](), list[Expr]()
    for node in nodes:
        *own, output = _in_order(node)
        renumbered = [operand(len(operands) + number, view.dtype) for number, view in enumerate(own)]
        results += (result.with_operands(renumbered.__getitem__) for result in node.primitive.expressions)
        operands += own
        outputs.append(output)
    first, *others = outputs
    return Node(Bundle(tuple(results)), tuple(operands), first, joined_origins(nodes), tuple(others))


def bundle_dispatch(node: Node, bundle: Bundle) -> Dispatch:
    lanes, constants = 4 if all(map(is_vectorial, node.outputs)) else 1, Constants()
    parts = [thread_per_strip(output.shape, lanes) for output in node.outputs]
    options = {"results": tuple(map(constants.formula, bundle.results))}
    launch = Launch(elementwise.maps, sum(workgroups for _, workgroups in parts), options)
    sizes = {"parts": tuple((own["strips"], own["count"], workgroups) for own, workgroups in parts)}
    return Dispatch(node.views, [launch], constants.bits, sizes, lanes, outputs=len(parts))
