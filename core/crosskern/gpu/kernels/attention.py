"""Attention, by a running softmax, so that no score reaches memory. This is for narrow heads: see `teams`."""

import math
from collections.abc import Sequence
from typing import Any

from ...ir.code import quad
from ...ir.dtypes import FLOAT32
from ...lang import barrier
from ..extras import (
    Fused,
    Int,
    Place,
    Scalar,
    Scratch,
    SharedLanes,
    Strided,
    as_quad,
    constant,
    each,
    lanes_of,
    loose_exp,
    loose_max,
    muladd,
    registers,
    shared,
    thread,
    unravel,
    workgroup,
)

TEAM = 16  # threads, which share four queries
THREADS = 128
QUERIES = 4 * THREADS // TEAM  # in a workgroup
WIDEST = 4 * TEAM  # of a head

_FOUR = quad(FLOAT32)
_TEAMS = THREADS // TEAM


def weight(score: Scalar, peak: Scalar) -> Scalar:
    """A peak of -inf means that no key has counted yet. A NaN in the score comes through."""
    return loose_exp(score - (0.0 if peak == -math.inf else peak))


def is_zeroed(zeroed: str, mass: Scalar, keys: Int) -> Scalar:
    return keys == 0 if zeroed == "none" else mass == 0 if zeroed == "masked" else not mass > 0


def counted(zeroed: str, score: Scalar, is_key: Scalar, mass: Scalar) -> tuple[Scalar, Scalar]:
    """The score and its row's mass. Where NaN is zeroed only that is spoilt, so any other is from a value."""
    score = score if is_key else -math.inf
    return (score, mass) if zeroed != "nan" or score < math.inf else (-math.inf, math.nan)


def shared_bytes(deep: int, wide: int, own_keys: int) -> int:
    tile = TEAM * own_keys
    return 16 * (QUERIES * deep + tile * (max(deep, _TEAMS) | 1) + tile * wide + THREADS)


def _fetched(rows: Strided, first: Int, end: Int, count: int, quads: int) -> list[Scalar]:
    """A thread's share of so many rows. It stays packed, or unpacking it would wait for the loads."""
    return [
        rows.packed(rows.distance((first + row, 4 * n)), 4) if first + row < end else rows.packed_zeros
        for row, n in _share(count, quads)
    ]


def _share(count: int, quads: int) -> list[tuple[Int, ...]]:
    """The rows and quads that a thread moves. The last may be another thread's too."""
    slots = [thread() + n for n in range(0, count * quads, THREADS)]
    return [
        unravel(min(n, count * quads - 1) if count * quads % THREADS else n, (None, quads)) for n in slots
    ]


def attention(
    out: Strided,
    q: Strided,
    k: Strided,
    *operands: Strided,
    score: Fused,
    zeroed: str,
    deep: int,
    wide: int,
    own_keys: int,
    keys: Int,
    **sizes: Any,
) -> None:
    """Two tiled products in turn. In each, a quad has a lane for each of a team's queries.

    A member scores `own_keys` neighbours of a tile, and then weighs one quad of all its values. A head is
    `deep` quads in the queries and keys, and `wide` in the values.
    """
    *outer, rows, _ = out.shape
    *batch, block = unravel(workgroup(), (*outer, (rows + (QUERIES - 1)) // QUERIES))
    (team, member), top, tile = unravel(thread(), (None, TEAM)), block * QUERIES, TEAM * own_keys
    own_rows = [min(top + 4 * team + r, rows - 1) for r in range(4)]
    key_rows, value_rows = k[*batch], operands[-1][*batch]

    # A tile's weights take the place of its keys. Both have a member's first key first, and an odd pitch.
    pitch = max(deep, _TEAMS) | 1
    queries, key_tile = SharedLanes(QUERIES * deep, _FOUR), shared(tile * pitch, _FOUR)
    value_tile, pool = shared((tile, wide), _FOUR), shared((_TEAMS, TEAM), _FOUR)

    def slot(key: Int) -> Int:
        return (key % own_keys * TEAM + key // own_keys) * pitch

    def fetched(first: Int) -> tuple[list[Scalar], list[Scalar]]:
        return _fetched(key_rows, first, keys, tile, deep), _fetched(value_rows, first, keys, tile, wide)

    coming = fetched(0)
    for (row, n), packed in zip(
        _share(QUERIES, deep), _fetched(q[*batch], top, rows, QUERIES, deep), strict=True
    ):
        for lane, element in enumerate(lanes_of(packed.cast(_FOUR))):
            queries.lanes[(4 * n + lane) * _TEAMS, row] = element
    peaks, masses = [constant(-math.inf, FLOAT32)] * 4, [constant(0, FLOAT32)] * 4
    mixed = [constant(0, _FOUR)] * 4

    for first in range(0, keys, tile):
        own = first + member * own_keys
        strip = own // 4 * 4 if own < keys else 0
        masks = [score.operands(Place((*batch, row, strip), keys - strip)) for row in own_rows]
        for (key, n), packed in zip(_share(tile, deep), coming[0], strict=True):
            key_tile[slot(key) + n] = packed.cast(_FOUR)
        for (key, n), packed in zip(_share(tile, wide), coming[1], strict=True):
            value_tile[key, n] = packed.cast(_FOUR)
        barrier()
        coming = fetched(first + tile)

        totals = [constant(0, _FOUR)] * own_keys
        for d in each(deep):
            factors = [key_tile[(n * TEAM + member) * pitch + d] for n in range(own_keys)]
            for lane in 0, 1, 2, 3:
                across = queries[(4 * d + lane) * _TEAMS + team]
                totals = [
                    muladd(key[lane], across, total) for key, total in zip(factors, totals, strict=True)
                ]

        scores, earlier = registers(totals), peaks
        for own_key in each(own_keys):
            four, strip_lane = lanes_of(scores[own_key]), own_key + (own % 4 if own_keys < 4 else 0)
            pairs = [
                counted(
                    zeroed, score.of_lane(strip_lane, masks[r], [four[r]]), own + own_key < keys, masses[r]
                )
                for r in range(4)
            ]
            scores[own_key], masses = as_quad([found for found, _ in pairs]), [mass for _, mass in pairs]
            peaks = [loose_max(peak, pair[0]) for peak, pair in zip(peaks, pairs, strict=True)]
        peaks = _pooled(pool, loose_max, peaks)

        fades = as_quad([weight(*pair) for pair in zip(earlier, peaks, strict=True)])
        mass, mixed = as_quad(masses) * fades, [part * fades for part in mixed]
        for own_key in each(own_keys):
            shares = as_quad([weight(*pair) for pair in zip(lanes_of(scores[own_key]), peaks, strict=True)])
            key_tile[(own_key * TEAM + member) * pitch + team], mass = shares, mass + shares
        masses = list(lanes_of(mass))
        barrier()
        for other in each(tile):
            shares, value = key_tile[slot(other) + team], value_tile[other, min(member, wide - 1)]
            mixed = [muladd(value[lane], shares, part) for lane, part in enumerate(mixed)]
        barrier()

    for r, total in enumerate(_pooled(pool, lambda a, b: a + b, masses)):
        if top + 4 * team + r < rows and member < wide:
            scale = 0.0 if is_zeroed(zeroed, total, keys) else 1 / total
            out[Place((*batch, own_rows[r], 4 * member), 4)] = [part[r] * scale for part in mixed]


def _pooled(pool: Scratch, fold: Any, own: Sequence[Scalar]) -> list[Scalar]:
    """Each of four values, over a team."""
    team, member = unravel(thread(), (None, TEAM))
    pool[team, member] = as_quad(own)
    barrier()
    totals = list(lanes_of(pool[team, 0]))
    for other in each(TEAM - 1):
        totals = [fold(*pair) for pair in zip(totals, lanes_of(pool[team, other + 1]), strict=True)]
    return totals
