"""The shape of a product's register tile."""

from dataclasses import dataclass

from crosskern.ir.graph import Node
from crosskern.ir.sizes import Size, ceil_div, divisible, is_fixed, product, same, typical
from crosskern.ir.views import View

from .. import jit
from . import amx
from .dots import Dot

_SMALL = 1 << 17  # weights of a product, which stay in L2


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    short: int  # the rows of the tile that finishes a block, if so few are left
    on_units: bool = False  # whether it lies in the matrix units, and not in vectors
    chains: int = 1  # independent sums in the short tile, which hide an addition's latency; a power of two

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tile(node: Node, dot: Dot) -> Tile:
    """The tile that fills the registers, and of those that waste few columns, the widest.

    Plans share their packed weights, so the width for large ones does not depend on the rows.
    """
    (rows, columns), depth = (
        node.output.shape[-2:],
        product(node.operands[1].shape[node.output.rank - 2 : -1]),
    )
    lanes, accumulators = jit.host().vector_bytes // dot.total.itemsize, jit.host().registers * 3 // 4
    is_known = is_fixed(depth, columns)
    if is_known and _suits_matrix_units(node.operands[1], depth, dot):
        return (
            Tile(amx.SIDE, 2, lanes, amx.SIDE, on_units=True)
            if typical(rows) >= lanes
            else Tile(8, 2, lanes, 2)
        )
    if same(rows, 1) and is_known and depth * columns <= _SMALL:  # as in a recurrent layer
        return Tile(1, min(8, 4, 2, 1, key=lambda v: ceil_div(int(columns), v * lanes) * max(v, 4)), lanes, 1)
    usual, extra = accumulators // 6, bool(dot.bias)  # with a bias, each row has one more sum
    # With 16 registers, four rows of three vectors leave none for a product that is not added at once.
    widths = [*range(usual, 0, -1), *([3] if usual < 3 and dot.adds_in_place else [])]

    def cost(vectors: int) -> float:
        """The fewer vectors, the more loads there are for each multiplication."""
        return typical(ceil_div(columns, vectors * lanes)) * vectors * (1 + 0.25 / min(vectors, usual) ** 2)

    vectors = min(widths, key=cost) if is_fixed(columns) else min(usual, 2)
    height = min((accumulators + extra) // (vectors + extra), 8)
    if typical(rows) <= 2 and not same(rows, 2):  # most likely one, as a free batch is
        return Tile(height, vectors, lanes, short=1, chains=4 if vectors < 3 else 2)
    return Tile(height, vectors, lanes, short=4 if vectors < 3 and typical(rows) % height > 2 else 2)


def _suits_matrix_units(right: View, whole_depth: Size, dot: Dot) -> bool:
    fits = (
        divisible(right.shape[-2], amx.STEP)
        and 0 < whole_depth <= amx.DEEPEST
        and right.shape[-1] >= amx.SIDE // 2
    )
    return jit.host().has_amx and dot.instruction == "vpdpbusd" and fits
