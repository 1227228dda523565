"""QuantizedMatmul: one kernel for a few rows, as in decoding, and tiles for more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...ir.axes import Axis, along, coupled
from ...ir.dtypes import UINT32
from ...ir.expressions import operand
from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.primitives import Primitive, QuantizedMatmul
from ...ir.sizes import Size, ceil_div, derived, divisible, is_fixed, same, typical
from ...ir.views import View
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, per_shape
from ..kernels import byte_products
from ..kernels import low_bits as kernels
from ..kernels.byte_products import BLOCK, WORDS
from ..kernels.matrix_products import matrix_quantized_product
from ..tiles import BYTE_TILES, AnyTile, tiles_within
from ..tiles import MATRIX_TILES as ALL_MATRIX_TILES
from ..tiles import TILES as ALL_TILES
from .products import Fastest, has_whole_chunks, tiled_launch

_HEIGHTS = 1, 4  # the rows that share each unpacked weight
_FEW_ROWS = 8  # past which tiles are faster
_TEAMS = 8, 16, 32, 64  # the smallest reads a cache line of each column
_BUSY = 384  # threads that keep one core's share of the memory busy
_DEAREST_BYTE_DOT = 3.5  # multiply-adds, of which it does the work of 4

# Each takes time to compile, and the others add little.
TILES = tuple(tile for tile in ALL_TILES if tile.columns >= min(64, 2 * tile.rows) and tile.rows > _FEW_ROWS)
MATRIX_TILES = tuple(
    tile for tile in ALL_MATRIX_TILES if tile.columns >= max(tile.rows, 64) and tile.rows >= 32
)


class RoundedWeights(QuantizedMatmul):
    """Its weights may be rounded to float16, for matrix units."""


@dataclass(frozen=True, eq=False)
class ToBytes(Primitive):
    """Rounds the rows of a product for `FromBytes`, if that `is_used` at this shape."""

    bits: int
    is_used: Size

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return [along(0, operands, output), coupled(operands[0].shape[1])]


class FromBytes(QuantizedMatmul):
    """Its fifth operand is what `ToBytes` wrote. With few rows it reads the first instead."""

    own: ClassVar[int] = 5

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        rows, _, depth = super().axes(operands, output)
        return [rows, along(1, operands, output, but={0: None, 1: 0, 2: 0, 3: 0, 4: None}), depth]


def _has_many(rows: int) -> int:
    return int(rows > _FEW_ROWS)


def lower_quantized(node: Node, primitive: QuantizedMatmul, fast: bool, device: Device) -> Iterator[Node]:
    x, codes, *_ = node.operands
    (rows, depth), speeds = x.shape, device.speeds
    has_blocks = (
        is_fixed(depth)
        and depth > 0
        and divisible(depth, BLOCK)
        and codes.shape[2] * 8 >= BLOCK * primitive.bits
    )
    has_byte_dots = speeds.byte_dot <= _DEAREST_BYTE_DOT * speeds.multiply_add and primitive.bits >= 4
    if fast and device.matrix_units and has_whole_chunks(x):
        yield replace(node, primitive=RoundedWeights(**vars(primitive)))
    elif (
        primitive.may_round and has_byte_dots and has_blocks and not same(many := derived(_has_many, rows), 0)
    ):
        rounded = View.new([rows, depth // BLOCK * WORDS], UINT32)
        yield Node(ToBytes(primitive.bits, many), (x,), rounded, node.origins)
        result = primitive.result.with_operands(lambda n: operand(n + 1, node.operands[n].dtype))
        operands = *node.operands[:4], rounded, *node.operands[4:]
        yield replace(node, primitive=FromBytes(result, primitive.bits, True), operands=operands)
    else:
        yield node


def to_bytes_dispatch(node: Node, primitive: ToBytes) -> Dispatch:
    count = node.output.size // WORDS * primitive.is_used
    launch = Launch(byte_products.to_bytes, ceil_div(count, THREADS), {"bits": primitive.bits}, strips=BLOCK)
    return Dispatch(node.views, [launch], (), {"count": count}, lanes=4)


def quantized_dispatch(node: Node, primitive: QuantizedMatmul, tuned: bool, device: Device) -> Dispatch:
    x, codes, *_ = node.operands
    (rows, columns), depth, size = node.output.shape, x.shape[1], int(codes.shape[2])
    constants = Constants()
    options = {"result": constants.formula(primitive.result), "bits": primitive.bits}
    sizes = {"depth": depth, "block": size * 8 // primitive.bits}
    if not tuned:
        general = Launch(kernels.quantized_product, ceil_div(rows * columns, THREADS), options, depth + 1)
        return Dispatch(node.views, [general], constants.bits, sizes)

    assert divisible(codes.offset, min(size, 16)), "the codes are dense, and are cut only between columns"
    words, per_word = min(size // 4, 4), 32 // primitive.bits
    turns, quads = ceil_div(depth, words * per_word), ceil_div(columns, 4)
    team = _team(typical(quads), typical(turns), device.speeds.cores)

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
    shape, units, candidates = (1, rows, columns, depth), {}, tuple[AnyTile, ...](TILES)
    if isinstance(primitive, FromBytes):
        function, candidates = byte_products.byte_product, BYTE_TILES
    elif isinstance(primitive, RoundedWeights) and has_whole_chunks(x):
        function, units = matrix_quantized_product, {"units": device.matrix_units}
        candidates = MATRIX_TILES
    tiles = tiles_within(device.shared_bytes, candidates)
    tiled = (tiled_launch(function, options | units, tile, *shape) for tile in tiles)
    launches, choice = per_shape([*map(few, _HEIGHTS), *tiled], _Rule(Fastest(tiles, device.speeds)), *shape)
    return Dispatch(node.views, launches, constants.bits, sizes, 4, choice=choice)


def _team(quads: int, turns: int, cores: int) -> int:
    """Small teams have less to pool, so they grow only while threads are scarce and have work."""
    return next((team for team in _TEAMS if quads * team >= _BUSY * cores or team >= turns), _TEAMS[-1])


@dataclass(frozen=True)
class _Rule:
    tiled: Fastest

    def __call__(self, batch: int, rows: int, columns: int, depth: int) -> int:
        if not _has_many(rows):
            return sum(rows > height for height in _HEIGHTS[:-1])
        return len(_HEIGHTS) + self.tiled(batch, rows, columns, depth)
