"""Nodes redone as two halves and the element-wise work that joins them, where a plain cut will not do."""

from collections.abc import Iterator
from dataclasses import replace

from ...ir.dtypes import INT32, INT64
from ...ir.expressions import Expr, constant, operand, select
from ...ir.graph import Node
from ...ir.lowering import unrepeated
from ...ir.primitives import Map
from ...ir.views import View


def _map(node: Node, result: Expr, operands: tuple[View, ...], output: View) -> Node:
    return Node(Map(result), operands, output, node.origins)


def gather_by_rows(node: Node, at: int) -> Iterator[Node]:
    """Gather from the rows before `at` and from the rest, and choose. The rest meets any bad index."""
    (data, indices), output = node.operands, node.output
    extent, distinct = int(data.shape[-1]), unrepeated(indices, indices.rank)
    given = operand(0, indices.dtype).cast(INT64)
    index = select(given < 0, select(given < -extent, constant(extent, INT64), given + extent), given)
    is_early = index < at
    early, late = (View.new(output.shape, output.dtype, output.order) for _ in range(2))
    for rows, row, found in (
        (data.narrow(-1, 0, at), select(is_early, index, 0), early),
        (data.narrow(-1, at, extent - at), select(is_early, constant(0, INT64), index - at), late),
    ):
        local = View.new(distinct.shape, INT64, distinct.order)
        yield _map(node, row, (distinct,), local)
        yield replace(node, operands=(rows, local.broadcast(indices.shape)), output=found)
    choice = select(is_early, operand(1, output.dtype), operand(2, output.dtype))
    yield _map(node, choice, (indices, early, late), output)


def scatter_by_indices(node: Node, at: int) -> Iterator[Node]:
    """Scatter the indices before `at` and the rest apart. The rest win."""
    [indices], output = node.operands, node.output
    early, late = (View.new(output.shape, INT32) for _ in range(2))
    for part, found in (indices.narrow(0, 0, at), early), (indices.narrow(0, at, indices.size - at), late):
        yield node.fill(-1, found)
        yield replace(node, operands=(part,), output=found)
    first, second = operand(0, INT32), operand(1, INT32)
    yield _map(node, select(second < 0, first, second + at), (early, late), output)


def scatter_by_targets(node: Node, at: int) -> Iterator[Node]:
    """Each half has one element more, which takes the indices that belong to the other."""
    [indices], extent = node.operands, int(node.output.size)
    index = operand(0, indices.dtype).cast(INT64)
    for start, count in (0, at), (at, extent - at):
        own = select((index < start) | ~(index < start + count), constant(count, INT64), index - start)
        local, found = View.new(indices.shape, INT64), View.new([count + 1], INT32)
        yield _map(node, select(~(index < 0) & (index < extent), own, -1), (indices,), local)
        yield node.fill(-1, found)
        yield replace(node, operands=(local,), output=found)
        yield node.copy(found.narrow(0, 0, count), node.output.narrow(0, start, count))


def iota_in_two(node: Node, at: int) -> Iterator[Node]:
    rest = node.output.narrow(0, at, node.output.size - at)
    counted = View.new(rest.shape, INT64)
    yield replace(node, output=node.output.narrow(0, 0, at))
    yield replace(node, output=counted)
    yield _map(node, operand(0, INT64) + at, (counted,), rest)
