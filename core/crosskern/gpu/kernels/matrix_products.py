"""Matmul, Conv and QuantizedMatmul in float16, on matrix units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir.dtypes import UINT32
from ..extras import Int, Strided, shared, thread, unravel, workgroup
from ..fused import Fused, each
from ..tiles import MatrixTile
from .low_bits import lifted, shift_of
from .matrix_units import CHUNK, SIDE, WARP, Panel, Units, hand_over, zeros
from .products import left_operand, store_all

_RUN = 16  # codes, which lie in one block


class Right(NamedTuple):
    """A thread's share in bringing a step of the right operand into a panel, and a warp's in reading that."""

    columns: int  # of the panel
    start: Callable[[Panel, Int], Any]  # from a position in the depth
    finish: Callable[[Panel, Any], None]  # with what that has returned
    factors: Callable[[Panel, Int, int, Int], Any]


def matrix_product(
    out: Strided,
    a: Strided,
    b: Strided,
    *operands: Strided,
    result: Fused,
    units: type[Units],
    tile: MatrixTile,
    depth: Int,
    **geometry: Any,
) -> None:
    own, wide, chunks = units(), tile.columns // CHUNK, b.in_chunks()

    def right(batch: Sequence[Int], first_column: Int) -> Right:
        (line, number), matrix = unravel(thread(), (None, wide)), chunks[*batch]
        column = first_column + number * CHUNK

        def start(panel: Panel, step: Int) -> None:
            for k in [line + n for n in range(0, tile.depth, tile.threads // wide)]:
                is_there = (step + k < depth) & (column < out.shape[-1])
                own.fetch(
                    panel, panel.chunk(k, number), matrix, matrix.distance((step + k, column)), is_there
                )

        return Right(tile.columns, start, lambda panel, found: None, own.right)

    _in_tiles(out, a, right, result, own, tile, depth, geometry)


def matrix_quantized_product(
    out: Strided,
    x: Strided,
    codes: Strided,
    scales: Strided,
    zero_points: Strided,
    *operands: Strided,
    result: Fused,
    bits: int,
    units: type[Units],
    tile: MatrixTile,
    depth: Int,
    block: Int,
) -> None:
    """The weights are rounded to float16 as they are unpacked."""
    own, load, per_word, deep = units(), codes.in_words(_RUN * bits // 32), 32 // bits, tile.depth // _RUN
    line, run = unravel(thread(), (None, deep))
    lines = [line + n for n in range(0, tile.columns, tile.threads // deep)]

    def right(batch: Sequence[Int], first_column: Int) -> Right:
        def start(panel: Panel, step: Int) -> list[Any]:
            """Past the depth the left operand is zeros, so any finite weights will do."""
            k = step + run * _RUN if step + run * _RUN < depth else 0
            columns = [min(first_column + n, out.shape[1] - 1) for n in lines]
            return [
                (
                    load(codes.distance((n,)) + k // (8 // bits)),
                    scales[n, k // block],
                    zero_points[n, k // block],
                    k + CHUNK < depth,  # or else the second chunk is padding, which might overflow
                )
                for n in columns
            ]

        def finish(panel: Panel, found: list[Any]) -> None:
            for n, (words, scale, zero_point, is_whole) in zip(lines, found, strict=True):
                shift, factors = shift_of(zero_point, bits), (scale, scale if is_whole else 0.0)
                weights = [
                    (lifted(words[k // per_word], k % per_word, bits) + shift) * factors[k // CHUNK]
                    for k in range(_RUN)
                ]
                own.store(panel, n, 2 * run, weights)

        return Right(tile.depth, start, finish, own.right_by_rows)

    _in_tiles(out, x, right, result, own, tile, depth, dict(slides=(), extents=(), channels=depth))


def _in_tiles(
    out: Strided,
    a: Strided,
    loader: Callable[[Sequence[Int], Int], Right],
    result: Fused,
    units: Units,
    tile: MatrixTile,
    depth: Int,
    geometry: dict[str, Any],
) -> None:
    """The steps pass through a ring of stages: while one is multiplied, the others are being fetched."""
    *outer, rows, columns = out.shape
    grid = (rows + (tile.rows - 1)) // tile.rows, (columns + (tile.columns - 1)) // tile.columns
    *batch, tile_row, tile_column = unravel(workgroup(), (*outer, *grid))
    top, first_column = tile_row * tile.rows, tile_column * tile.columns
    left, right = left_operand(a.in_chunks()[*batch], geometry), loader(batch, first_column)
    down, across = unravel(thread() // WARP, (None, tile.columns // tile.own_columns))
    own_top, own_first = down * tile.own_rows, across * tile.own_columns

    words, deep = shared(tile.shared_bytes // 4, UINT32), tile.depth // CHUNK
    lefts, rights = Panel(words, 0, tile.depth), Panel(words, tile.rows * tile.depth // 2, right.columns)
    line, number = unravel(thread(), (None, deep))
    lines = [line + n for n in range(0, tile.rows, tile.threads // deep)]
    spots = [left.row(min(top + row, rows - 1)) for row in lines]

    def start(step: Int, stage: Int) -> Any:
        k, panel = step + number * CHUNK, lefts.shifted(stage * tile.stage_words)
        column = left.column(k)
        for row, spot in zip(lines, spots, strict=True):
            is_there = k < depth and left.has(spot, column)
            units.fetch(panel, panel.chunk(row, number), left.view, spot.distance + column.distance, is_there)
        found = right.start(rights.shifted(stage * tile.stage_words), step)
        units.end_batch()
        return found

    ahead = tile.stages - 1
    for early in each(ahead):
        right.finish(rights.shifted(early * tile.stage_words), start(early * tile.depth, early))
    sums, stage, idle = zeros(tile.own_rows, tile.own_columns), 0, ahead
    for step in range(0, depth, tile.depth):
        units.wait(ahead - 1)
        found = start(step + ahead * tile.depth, idle)
        own_lefts, own_rights = (
            lefts.shifted(stage * tile.stage_words),
            rights.shifted(stage * tile.stage_words),
        )
        for part in each(tile.depth // SIDE):
            k = part * SIDE
            factors = units.left(own_lefts, own_top, tile.own_rows, k)
            sums = units.multiplied(sums, factors, right.factors(own_rights, own_first, tile.own_columns, k))
        right.finish(rights.shifted(idle * tile.stage_words), found)
        stage, idle = (stage + 1 if stage < ahead else 0), stage
    units.wait(0)

    def finish(found: Sequence[Any]) -> None:
        store_all(
            out,
            result,
            batch,
            [(top + own_top + r, first_column + own_first + c, sums) for r, c, sums in found],
        )

    hand_over(sums, words, finish)
