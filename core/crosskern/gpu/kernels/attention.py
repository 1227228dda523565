"""Attention, by a running softmax, so that no score reaches memory. This is for narrow heads: see `teams`."""

import math
from typing import Any

from ...ir.code import quad
from ...ir.dtypes import FLOAT32
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    Scratch,
    Strided,
    as_quad,
    constant,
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
from ..fused import Fused, each

QUERIES = 32  # in a workgroup
SLICES = 4  # of threads, which share out the keys
KEYS = 8  # that a thread takes at a time
TILE, THREADS = SLICES * KEYS, SLICES * QUERIES
WIDEST = 64  # of a head, which must fit a thread's registers

_FOUR = quad(FLOAT32)


def weight(score: Scalar, peak: Scalar) -> Scalar:
    """A peak of -inf means that no key has counted yet. A NaN in the score comes through."""
    return loose_exp(score - (0.0 if peak == -math.inf else peak))


def is_zeroed(zeroed: str, mass: Scalar, keys: Int) -> Scalar:
    return keys == 0 if zeroed == "none" else mass == 0 if zeroed == "masked" else not mass > 0


def counted(zeroed: str, score: Scalar, is_key: Scalar, mass: Scalar) -> tuple[Scalar, Scalar]:
    """The score and its row's mass. Where NaN is zeroed only that is spoilt, so any other is from a value."""
    score = score if is_key else -math.inf
    return (score, mass) if zeroed != "nan" or score < math.inf else (-math.inf, math.nan)


def _fetched(rows: Strided, first: Int, keys: Int, quads: int) -> list[Scalar]:
    """A thread's share of a tile. It stays packed, or unpacking it would wait for the loads."""
    places = [unravel(thread() + slot, (None, quads)) for slot in range(0, TILE * quads, THREADS)]
    return [
        rows.packed(rows.distance((first + key, 4 * n)), 4) if first + key < keys else rows.packed_zeros
        for key, n in places
    ]


def _stage(tile: Scratch, fetched: list[Scalar], quads: int) -> None:
    for n, packed in enumerate(fetched):
        if (n + 1) * THREADS <= TILE * quads or thread() + n * THREADS < TILE * quads:
            tile[thread() + n * THREADS] = packed.cast(_FOUR)


def attention(
    out: Strided,
    q: Strided,
    k: Strided,
    *operands: Strided,
    score: Fused,
    zeroed: str,
    deep: int,
    wide: int,
    keys: Int,
    **sizes: Any,
) -> None:
    """A thread keeps one query, and the softmax and output so far for its slice of the keys.

    A tile of keys and values at a time comes into shared memory, and the next is loaded meanwhile. At the
    end, each query's slices are put together. A head is `deep` quads in the queries and keys, and `wide` in
    the values.
    """
    *outer, rows, _ = out.shape
    *batch, block = unravel(workgroup(), (*outer, (rows + (QUERIES - 1)) // QUERIES))
    seat, own_slice = thread() % QUERIES, thread() // QUERIES % SLICES  # which tells a compiler its range
    row = min(block * QUERIES + seat, rows - 1)
    key_rows, value_rows = k[*batch], operands[-1][*batch]
    key_tile, value_tile = shared(TILE * deep, _FOUR), shared(max(TILE, QUERIES) * wide, _FOUR)
    query = [as_quad(q[Place((*batch, row, 4 * d), 4)]) for d in range(deep)]
    peak, mass, mixed = constant(-math.inf, FLOAT32), constant(0, FLOAT32), [constant(0, _FOUR)] * wide

    coming = _fetched(key_rows, 0, keys, deep), _fetched(value_rows, 0, keys, wide)
    for first in range(0, keys, TILE):
        _stage(key_tile, coming[0], deep)
        _stage(value_tile, coming[1], wide)
        barrier()
        coming = _fetched(key_rows, first + TILE, keys, deep), _fetched(value_rows, first + TILE, keys, wide)

        earlier, scores = peak, Scratch(False, KEYS, FLOAT32)
        for group in each(KEYS // 4):
            own = own_slice * KEYS + 4 * group
            column = first + own if first + own < keys else 0
            masks = score.operands(Place((*batch, row, column), keys - column))
            for lane in each(4):
                products = constant(0, _FOUR)
                for d, part in enumerate(query):
                    products = muladd(part, key_tile[(own + lane) * deep + d], products)
                total = (products[0] + products[1]) + (products[2] + products[3])
                found, mass = counted(
                    zeroed, score.of_lane(lane, masks, [total]), first + own + lane < keys, mass
                )
                scores[4 * group + lane] = found
                peak = loose_max(peak, found)

        fade = weight(earlier, peak)
        mass, mixed = mass * fade, [part * fade for part in mixed]
        for key in each(KEYS):
            share, line = weight(scores[key], peak), (own_slice * KEYS + key) * wide
            mass += share
            mixed = [muladd(share, value_tile[line + w], part) for w, part in enumerate(mixed)]
        barrier()

    output = registers(mixed)
    for turn in each(SLICES - 1):
        if own_slice == turn + 1:
            key_tile[seat] = as_quad([peak, mass, peak, mass])
            for w in each(wide):
                value_tile[w * QUERIES + seat] = output[w]
        barrier()
        if own_slice == 0:
            their_peak, their_mass, *_ = lanes_of(key_tile[seat])
            both = loose_max(peak, their_peak)
            own_fade, their_fade = weight(peak, both), weight(their_peak, both)
            peak, mass = both, mass * own_fade + their_mass * their_fade
            for w in each(wide):
                output[w] = output[w] * own_fade + value_tile[w * QUERIES + seat] * their_fade
        barrier()

    if own_slice == 0 and block * QUERIES + seat < rows:
        scale = 0.0 if is_zeroed(zeroed, mass, keys) else 1 / mass
        for w in each(wide):
            out[Place((*batch, row, 4 * w), 4)] = lanes_of(output[w] * scale)
