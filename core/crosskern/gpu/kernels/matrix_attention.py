"""Attention in float16 on matrix units, by a running softmax."""

import math
from collections.abc import Sequence
from typing import Any

from ...ir.dtypes import FLOAT32, UINT32
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    Strided,
    as_quad,
    constant,
    loose_max,
    select,
    shared,
    thread,
    unravel,
    workgroup,
)
from ..fused import Fused
from .attention import counted, is_zeroed, weight
from .matrix_units import CHUNK, SIDE, WARP, Panel, Units, hand_over, own_corner, staging_words, zeros

THREADS = 128
QUERIES = THREADS // WARP * SIDE  # in a workgroup
WIDEST = 128  # of a head


def keys_in_a_tile(depth: int, width: int) -> int:
    return 64 if max(depth, width) <= 64 else 32


def _padded(size: int) -> int:
    return max(1 << (size - 1).bit_length(), SIDE)


def _fetch(units: Units, panel: Panel, count: int, matrix: Strided, first: Int, end: Int, width: int) -> None:
    """So many rows from `first` on, amid zeros."""
    across = panel.columns // CHUNK
    line, number = unravel(thread(), (None, across))
    for row in [line + n for n in range(0, count, THREADS // across)]:
        if THREADS // across <= count or row < count:
            is_there = (first + row < end) & (number * CHUNK < width)
            distance = matrix.distance((first + row, number * CHUNK))
            units.fetch(panel, panel.chunk(row, number), matrix, distance, is_there)


def matrix_attention(
    out: Strided,
    q: Strided,
    k: Strided,
    *operands: Strided,
    score: Fused,
    zeroed: str,
    units: type[Units],
    head: tuple[int, int],
    keys: Int,
    **sizes: Any,
) -> None:
    """A warp has a block of queries, and a thread two rows of that. `head` has both its widths.

    The next tile of keys and values is fetched meanwhile. The weights are rounded to float16.
    """
    own, (depth, width), tile = units(), head, keys_in_a_tile(*head)
    *outer, rows, _ = out.shape
    *batch, block = unravel(workgroup(), (*outer, (rows + (QUERIES - 1)) // QUERIES))
    top, own_top, (own_row, own_column) = block * QUERIES, thread() // WARP * SIDE, own_corner()
    own_rows = [min(top + own_top + own_row + below, rows - 1) for below in (0, 8)]
    key_rows, value_rows = k.in_chunks()[*batch], operands[-1].in_chunks()[*batch]

    deep, wide = _padded(depth), _padded(width)
    stage_words = tile * (deep + wide) // 2
    words = shared(max(2 * stage_words + QUERIES * deep // 2, staging_words(THREADS, wide)), UINT32)
    key_tile, value_tile = Panel(words, 0, deep), Panel(words, tile * deep // 2, wide)
    query_tile = Panel(words, 2 * stage_words, deep)

    def start(first: Int) -> None:
        _fetch(own, key_tile.shifted(first // tile % 2 * stage_words), tile, key_rows, first, keys, depth)
        _fetch(own, value_tile.shifted(first // tile % 2 * stage_words), tile, value_rows, first, keys, width)
        own.end_batch()

    _fetch(own, query_tile, QUERIES, q.in_chunks()[*batch], top, rows, depth)
    start(0)
    own.wait(0)
    queries = [own.left(query_tile, own_top, SIDE, at) for at in range(0, depth, SIDE)]
    peaks, masses = [constant(-math.inf, FLOAT32)] * 2, [constant(0, FLOAT32)] * 2
    mixed = zeros(SIDE, wide)

    def masks_at(row: Int, key: Int) -> Any:
        """What the score reads, for a pair of keys. Both lie in one strip."""
        strip = key // 4 * 4 if key < keys else 0
        live = max(keys - strip, 1)
        return [
            view.pending(view.distance((*batch, row, strip)), live, keys > 0) for view in score.read_views
        ]

    def pair(pending: Any) -> Any:
        strips = [view.arrived(each) for view, each in zip(score.read_views, pending, strict=True)]
        return [select(own_column % 4 == 0, four[:2], four[2:]) for four in strips]

    def masks_from(first: Int) -> Any:
        return [[masks_at(row, first + n + own_column) for row in own_rows] for n in range(0, tile, 8)]

    coming = masks_from(0)
    for first in range(0, keys, tile):
        start(first + tile)
        own_keys, masks = [first + n + own_column for n in range(0, tile, 8)], coming
        coming = masks_from(first + tile)
        own.wait(1)
        stage, totals = first // tile % 2 * stage_words, zeros(SIDE, tile)
        for n, factors in enumerate(queries):
            totals = own.multiplied(
                totals, factors, own.right_by_rows(key_tile.shifted(stage), 0, tile, SIDE * n)
            )
        scores: list[list[Scalar]] = []
        for four, key, own_masks in zip(totals[0], own_keys, masks, strict=True):
            line: list[Scalar] = []
            for r, lane in (0, 0), (0, 1), (1, 0), (1, 1):
                found = score.of_lane(
                    lane, dict(zip(score.read, pair(own_masks[r]), strict=True)), [four[2 * r + lane]]
                )
                found, mass = counted(zeroed, found, key + lane < keys, masses[r])
                line, masses = [*line, found], [mass, masses[1]] if r == 0 else [masses[0], mass]
            scores = [*scores, line]
        earlier = peaks
        for four in scores:
            peaks = [loose_max(peak, loose_max(*four[2 * r :][:2])) for r, peak in enumerate(peaks)]
        peaks = own.along_rows(loose_max, peaks, THREADS)
        fades = [weight(*pair) for pair in zip(earlier, peaks, strict=True)]
        shares = [[weight(found, peaks[lane // 2]) for lane, found in enumerate(four)] for four in scores]
        masses = [
            sum([four[2 * r] + four[2 * r + 1] for four in shares], masses[r] * fades[r]) for r in range(2)
        ]
        mixed = [[total * _by_rows(fades) for total in mixed[0]]]
        for n, factors in enumerate(own.lefts_of(shares, THREADS)):
            mixed = own.multiplied(mixed, factors, own.right(value_tile.shifted(stage), 0, wide, SIDE * n))
        barrier()

    own.wait(0)
    masses = own.along_rows(lambda a, b: a + b, masses, THREADS)
    scales = _by_rows([0.0 if is_zeroed(zeroed, mass, keys) else 1 / mass for mass in masses])

    def finish(found: Sequence[Any]) -> None:
        for row, column, four in found:
            if top + own_top + row < rows and column < width:
                out[Place((*batch, top + own_top + row, column), 4)] = four

    hand_over([[total * scales for total in mixed[0]]], words, finish)


def _by_rows(values: Sequence[Scalar]) -> Scalar:
    return as_quad([values[0], values[0], values[1], values[1]])
