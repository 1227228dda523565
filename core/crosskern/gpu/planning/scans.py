"""Scan: a thread takes a chunk of a row, and starts from the scanned totals of the chunks before it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...ir.dtypes import working
from ...ir.graph import Node
from ...ir.primitives import RowWise, Scan
from ...ir.sizes import Size, ceil_div, derived, is_fixed, product
from ...ir.views import View, as_loops
from ..dispatch import THREADS, Dispatch, Launch
from ..kernels import rows as kernels

_LEVELS = 3  # chunks grow with the row instead, so that one plan serves every length
_LEAST_CHUNK = 32


@dataclass(frozen=True, eq=False)
class Chunks(RowWise):
    """Folds each chunk of operand 0 into its total, or, if `running`, scans it.

    A scan goes on from the previous chunk's element of operand 1, if there is that operand.
    """

    kind: str
    chunk: Size
    running: bool


def _chunk(length: int) -> int:
    return max(_LEAST_CHUNK, math.floor(length ** (1 / _LEVELS)) + 1)


def _count(length: int, chunk: int) -> int:
    return -(-length // chunk)


def lower_scan(node: Node, scan: Scan) -> Iterator[Node]:
    chunk = derived(_chunk, node.output.shape[-1])

    def level(terms: View, output: View, left: int) -> Iterator[Node]:
        *outer, length = terms.shape
        operands = [terms]
        if left > 1 and not (is_fixed(length) and length <= chunk):
            shape = [*outer, derived(_count, length, chunk)]
            totals, carries = (View.new(shape, working(terms.dtype), terms.order) for _ in range(2))
            yield replace(node, primitive=Chunks(scan.kind, chunk, False), operands=(terms,), output=totals)
            yield from level(totals, carries, left - 1)
            operands.append(carries)
        yield Node(Chunks(scan.kind, chunk, True), tuple(operands), output, node.origins)

    return level(node.operands[0], node.output, _LEVELS)


def chunks_dispatch(node: Node, primitive: Chunks) -> Dispatch:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    *outer, length = views[0].shape
    rows = product(outer)
    threads = rows * derived(_count, length, primitive.chunk)
    options = {"kind": primitive.kind, "running": primitive.running}
    launch = Launch(kernels.scan, ceil_div(threads, THREADS), options, primitive.chunk)
    sizes = {"rows": rows, "length": length, "span": primitive.chunk, "count": threads}
    return Dispatch(views, [launch], (), sizes)
