"""QuantizedMatmul. The weights are read as the file has them, and are unpacked in registers."""

from collections.abc import Sequence
from typing import Any

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, INT32, UINT32
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    SharedLanes,
    Strided,
    as_quad,
    constant,
    float_of,
    lanes_of,
    muladd,
    shared,
    thread,
    unravel,
    workgroup,
)
from ..fused import Fused, each
from ..tiles import Tile
from .elementwise import thread_number
from .products import Loader, in_tiles

THREADS = 128  # in a workgroup of `quantized_rows`

_FOUR = quad(FLOAT32)


def lifted(word: Scalar, number: int, bits: int) -> Scalar:
    """`2 ** bits` plus one of a word's codes. As the top of a mantissa it is spared a slow conversion."""
    top = 23 - bits
    moved = word << top - number * bits if number * bits < top else word >> number * bits - top
    return float_of(moved & (2**bits - 1 << top) | 127 + bits << 23)


def shift_of(zero_point: Scalar, bits: int) -> Scalar:
    """What takes a lifted code to `code - zero_point`."""
    return -(2**bits) - zero_point.cast(FLOAT32)


def quantized_product(
    out: Strided,
    x: Strided,
    codes: Strided,
    scales: Strided,
    zero_points: Strided,
    *operands: Strided,
    result: Fused,
    bits: int,
    depth: Int,
    block: Int,
) -> None:
    """A thread for each output."""
    row, column = unravel(thread_number(), out.shape)
    if row >= out.shape[0]:
        return
    total = constant(0, FLOAT32)
    for k in range(depth):
        byte = codes[column, k // block, k % block * bits // 8].cast(INT32)
        code = byte >> k % (8 // bits) * bits & 2**bits - 1
        zero_point = zero_points[column, k // block].cast(FLOAT32)
        total += x[row, k] * ((code.cast(FLOAT32) - zero_point) * scales[column, k // block])
    place = Place((row, column), 1)
    out[place] = result(place, [total])


def quantized_rows(
    out: Strided,
    x: Strided,
    codes: Strided,
    scales: Strided,
    zero_points: Strided,
    *operands: Strided,
    result: Fused,
    bits: int,
    words: int,
    is_ragged: bool,
    height: int,
    team: int,
    depth: Int,
    block: Int,
) -> None:
    """For a few rows, where reading the weights is all that takes time.

    A team of threads takes four columns of `height` rows. Its members take turns along the depth, `words` of
    each column at a time, and then pool their sums. The depth may end within those if it `is_ragged`.
    """
    (rows, columns), load, per_word = out.shape, codes.in_words(words), 32 // bits
    stretch, band = unravel(workgroup(), (None, (rows + (height - 1)) // height))
    first_column, member = (stretch * (THREADS // team) + thread() // team) * 4, thread() % team
    own_columns = [min(first_column + lane, columns - 1) for lane in range(4)]
    starts = [x.distance((min(band * height + row, rows - 1),)) for row in range(height)]

    def factors(start: Int, k: Int) -> Any:
        distance = start + k * x.strides[1]
        if is_ragged:
            return x.packed(distance, depth - k) if k < depth else x.packed_zeros
        return x.packed(distance, 4)

    span, sums = words * per_word, [constant(0, _FOUR)] * height
    for step in range(0, depth, team * span):
        is_real = step + member * span < depth
        first = step + member * span if is_real else 0
        loaded = [load(codes.distance((column,)) + first // (8 // bits)) for column in own_columns]
        scale = as_quad([scales[column, first // block] for column in own_columns])
        shift = as_quad([shift_of(zero_points[column, first // block], bits) for column in own_columns])
        is_early = height == 1 and span <= 32 and not result.is_compact
        early = [factors(starts[0], first + k) for k in range(0, span * is_early, 4)]
        if is_early:
            barrier()  # which no load is put off past, so that all are under way at once
        unscaled = [constant(0, _FOUR)] * height
        for word in tuple(range(words)) if is_early else each(words):
            own = [column[word] for column in loaded]
            for part in tuple(range(0, per_word, 4)):
                k = word * per_word + part
                packed = [early[k // 4]] if is_early else [factors(start, first + k) for start in starts]
                lefts = [lanes_of(four.cast(_FOUR)) for four in packed]
                for lane in 0, 1, 2, 3:
                    weights = as_quad([lifted(column, part + lane, bits) for column in own]) + shift
                    unscaled = [muladd(lefts[row][lane], weights, unscaled[row]) for row in range(height)]
        if is_real:
            sums = [muladd(unscaled[row], scale, sums[row]) for row in range(height)]

    shares = shared((height, THREADS), _FOUR)
    for row, share in enumerate(sums):
        shares[row, thread()] = share
    barrier()
    place = Place((band * height + member, first_column), columns - first_column)
    if member < height and place.at[0] < rows and place.live > 0:
        totals = [constant(0, _FOUR)] * 4  # apart, so that their additions overlap
        for other in each(team // 4):
            totals = [
                total + shares[member, thread() - member + 4 * other + n] for n, total in enumerate(totals)
            ]
        out[place] = result(place, lanes_of(totals[0] + totals[1] + (totals[2] + totals[3])))


def tiled_quantized_product(
    out: Strided,
    x: Strided,
    codes: Strided,
    scales: Strided,
    zero_points: Strided,
    *operands: Strided,
    result: Fused,
    bits: int,
    tile: Tile,
    depth: Int,
    block: Int,
) -> None:
    """In each step a thread unpacks `count` weights of one column, which lie in one block."""
    count, per_word = tile.depth * tile.columns // tile.threads, 32 // bits
    load = codes.in_words(max(count // per_word, 1))
    own, line = thread() % tile.columns, thread() // tile.columns * count

    def loader(batch: Sequence[Int], first_column: Int) -> Loader:
        column = min(first_column + own, out.shape[1] - 1)

        def fetched(step: Int) -> tuple[Any, ...]:
            """Past the depth the left operand is zeros, so any weights will do."""
            k = step + line if step + line < depth else 0
            words = load(codes.distance((column,)) + k // (8 // bits))
            return words, k % per_word * bits, scales[column, k // block], zero_points[column, k // block]

        def store(tiles: SharedLanes, found: tuple[Any, ...]) -> None:
            words, skipped, scale, zero_point = found
            shift = shift_of(zero_point, bits)
            own_words = words if count >= per_word else [words[0] >> skipped.cast(UINT32)]
            for n in tuple(range(count)):
                weight = (lifted(own_words[n // per_word], n % per_word, bits) + shift) * scale
                tiles.lanes[0, (line + n) * tile.columns + own] = weight

        return Loader(fetched, store, SharedLanes)

    in_tiles(out, x, loader, result, FLOAT32, tile, depth, dict(slides=(), extents=(), channels=depth))
