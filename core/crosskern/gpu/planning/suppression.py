"""Suppress, a block of candidates at a time.

Whether a candidate clashes with one kept from an earlier block is found for all of a block at once. Only the
choice within the block is left to one workgroup, which also keeps the loops of a thread short.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.primitives import Suppress
from ...ir.sizes import Size, ceil_div, larger, product, same, smaller
from ..dispatch import THREADS, Dispatch, Launch
from ..kernels.suppression import choose, screen

_MOST_BLOCKS = 16  # they grow with the row instead, so that one plan serves every length


@dataclass(frozen=True, eq=False)
class Stage(Suppress):
    """Screens the candidates from `start` to `stop` against earlier ones, or else `chooses` among them.

    It reads what the stages before it have written to the output.
    """

    start: Size
    stop: Size
    chooses: bool


def lower_suppress(node: Node, suppress: Suppress) -> Iterator[Node]:
    length = node.output.shape[-1]
    block = larger(ceil_div(length, _MOST_BLOCKS), THREADS)
    for number in range(_MOST_BLOCKS):
        start, stop = smaller(number * block, length), smaller((number + 1) * block, length)
        for chooses in False, True:
            yield replace(node, primitive=Stage(suppress.clashes, start, stop, chooses))
        if same(stop, length):
            return


def stage_dispatch(node: Node, stage: Stage) -> Dispatch:
    *outer, fields, _ = node.operands[0].shape
    rows, block = product(outer), stage.stop - stage.start
    constants = Constants()
    options = {"clashes": constants.formula(stage.clashes), "fields": int(fields)}
    if stage.chooses:
        rounds = (block + 1) * (ceil_div(block, THREADS) + 2) + ceil_div(stage.start, THREADS) + 1
        launch = Launch(choose, rows * smaller(block, 1), options, rounds)
    else:
        launch = Launch(screen, ceil_div(rows * block, THREADS), options, stage.start + 1)
    sizes = {"rows": rows, "start": stage.start, "stop": stage.stop}
    return Dispatch([*node.operands, node.output], [launch], constants.bits, sizes)
