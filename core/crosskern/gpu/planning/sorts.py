"""Sort: passes that merge sorted runs, in which each element finds its own place by binary search."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from ...ir.dtypes import INT32
from ...ir.graph import Node
from ...ir.primitives import RowWise
from ...ir.sizes import Size, ceil_div, derived, is_fixed, smaller
from ...ir.views import View, as_loops
from ..dispatch import THREADS, Dispatch, Launch
from ..kernels import rows

_MOST_PASSES = 8  # a pass merges more runs at once instead, so that one plan serves every length
_LEAST_FAN = 4  # runs that become one


@dataclass(frozen=True, eq=False)
class Merge(RowWise):
    """Turns sorted runs of `width` positions, operand 1, into runs of `merged`. Operand 0 is the keys.

    Only the first `wanted` of each run are read or written. Runs of one need no operand 1.
    """

    width: Size
    merged: Size
    wanted: Size


def _fan(length: int) -> int:
    return next(fan for fan in count(_LEAST_FAN) if fan**_MOST_PASSES >= length)


def _width(length: int, passes: int) -> int:
    return min(int(_fan(length) ** passes), max(length, 1))


def lower_sort(node: Node) -> Iterator[Node]:
    [keys] = operands = node.operands
    length = keys.shape[-1]
    for done in range(_MOST_PASSES):
        width, merged = derived(_width, length, done), derived(_width, length, done + 1)
        is_last = done == _MOST_PASSES - 1 or (is_fixed(length) and merged >= length)
        runs = node.output if is_last else View.new(keys.shape, INT32)
        yield Node(Merge(width, merged, node.output.shape[-1]), operands, runs, node.origins)
        if is_last:
            return
        operands = (keys, runs)


def merge_dispatch(node: Node, merge: Merge) -> Dispatch:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    length, threads = views[0].shape[-1], views[0].size * smaller(merge.wanted, 1)
    launch = Launch(rows.merge, ceil_div(threads, THREADS), rounds=derived(_fan, length) * 34)
    return Dispatch(views, [launch], (), {"length": length, "count": threads, **vars(merge)})
