"""QuantizedMatmul: one kernel for a few rows, as in decoding, and the tiled product for more."""

from collections.abc import Callable
from dataclasses import dataclass

from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.primitives import QuantizedMatmul
from ...ir.sizes import ceil_div, divisible, typical
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, per_shape
from ..kernels import low_bits as kernels
from ..kernels.matrix_products import matrix_quantized_product
from ..tiles import TILES as ALL_TILES
from ..tiles import AnyTile, MatrixTile, matrix_tiles_within, tiles_within
from .products import Fastest, has_whole_chunks, tiled_launch

_HEIGHTS = 1, 4  # the rows that share each unpacked weight
_FEW_ROWS = 8  # past which tiles are faster
_TEAMS = 8, 16, 32, 64  # the smallest reads a cache line of each column
_BUSY = 384  # threads that keep one core's share of the memory busy

# Each takes time to compile, and the others add little.
TILES = tuple(
    tile for tile in ALL_TILES if tile.rows > _FEW_ROWS and tile.depth >= 16 and tile.threads >= 128
)


class RoundedWeights(QuantizedMatmul):
    """Its weights may be rounded to the type of its other operand."""


def _unpacks_evenly(tile: MatrixTile) -> bool:
    return tile.columns * tile.depth >= 16 * tile.threads


def quantized_dispatch(node: Node, primitive: QuantizedMatmul, tuned: bool, device: Device) -> Dispatch:
    x, codes, *_ = node.operands
    (rows, columns), depth, size = node.output.shape, x.shape[1], int(codes.shape[2])
    constants = Constants()
    options: dict[str, object] = {"result": constants.formula(primitive.result), "bits": primitive.bits}
    sizes = {"depth": depth, "block": size * 8 // primitive.bits}
    if not tuned:
        general = Launch(kernels.quantized_product, ceil_div(rows * columns, THREADS), options, depth + 1)
        return Dispatch(node.views, [general], constants.bits, sizes)

    assert divisible(codes.offset, min(size, 16)), "the codes are dense, and are cut only between columns"
    words, per_word = min(size // 4, 4), 32 // primitive.bits
    turns, quads = ceil_div(depth, words * per_word), ceil_div(columns, 4)
    team = _team(typical(quads), typical(turns), device.cores)

    def few(height: int) -> Launch:
        own = {"words": words, "is_ragged": not divisible(depth, words * per_word), "height": height}
        return Launch(
            kernels.quantized_rows,
            ceil_div(quads, kernels.THREADS // team) * ceil_div(rows, height),
            options | own | {"team": team},
            rounds=ceil_div(turns, team) * (words + 2) + team * device.compact,
            threads=kernels.THREADS,
            operations=4 * per_word * (3 + height),
        )

    function: Callable[..., None] = kernels.tiled_quantized_product
    tiles: tuple[AnyTile, ...] = tuple(tile for tile in tiles_within(device.shared_bytes) if tile in TILES)
    shape, own = (1, rows, columns, depth), options
    if device.matrix_units and isinstance(primitive, RoundedWeights) and has_whole_chunks(x):
        function, own = matrix_quantized_product, options | {"units": device.matrix_units}
        tiles = tuple(tile for tile in matrix_tiles_within(device.shared_bytes) if _unpacks_evenly(tile))
    tiled = (tiled_launch(function, own, tile, *shape) for tile in tiles)
    launches, choice = per_shape([*map(few, _HEIGHTS), *tiled], _Rule(Fastest(tiles, device.cores)), *shape)
    return Dispatch(node.views, launches, constants.bits, sizes, 4, choice=choice)


def _team(quads: int, turns: int, cores: int) -> int:
    """Small teams have less to pool, so they grow only while threads are scarce and have work."""
    return next((team for team in _TEAMS if quads * team >= _BUSY * cores or team >= turns), _TEAMS[-1])


@dataclass(frozen=True)
class _Rule:
    tiled: Fastest

    def __call__(self, batch: int, rows: int, columns: int, depth: int) -> int:
        if rows <= _FEW_ROWS:
            return sum(rows > height for height in _HEIGHTS[:-1])
        return len(_HEIGHTS) + self.tiled(batch, rows, columns, depth)
