"""A QuantizedMatmul that may round: its rows become bytes, and four products then take one instruction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, INT32, UINT32
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    Strided,
    as_quad,
    bits_of,
    byte_dot,
    constant,
    float_of,
    lanes_of,
    muladd,
    nearest,
    registers,
    shared,
    thread,
    unravel,
    workgroup,
)
from ..fused import Fused, each
from ..tiles import ByteTile
from .elementwise import thread_number
from .products import store_all

BLOCK = 32  # elements that share a scale
WORDS = 12  # that a block takes: its bytes, then its scale and its sum, and two to spare

_FOUR, _WORDS = quad(FLOAT32), quad(UINT32)


def to_bytes(out: Strided, x: Strided, *, bits: int, count: Int) -> None:
    """A thread rounds a block of a row. For 4-bit codes, the even and the odd of each eight lie apart."""
    if thread_number() >= count:
        return
    row, block = unravel(thread_number(), (None, out.shape[1] // WORDS))
    values = [value for k in range(0, BLOCK, 4) for value in x[Place((row, block * BLOCK + k), 4)]]
    largest = max([abs(value) for value in values])  # which keeps a NaN, so the scale passes it on
    # Bytes of 0 with an infinite scale give NaN too.
    codes: list[Scalar] = [nearest(value / largest * 127) if 0 < largest < np.inf else 0 for value in values]
    order = [
        k for start in range(0, BLOCK, 8) for first in (0, 1) for k in range(start + first, start + 8, 2)
    ]
    lanes = [(codes[k] & 255).cast(UINT32) for k in (order if bits == 4 else range(BLOCK))]
    words = [a | b << 8 | c << 16 | d << 24 for a, b, c, d in [lanes[k : k + 4] for k in range(0, BLOCK, 4)]]
    facts = [bits_of(largest / 127), bits_of(np.float32(sum(codes)))]
    for part, four in enumerate([words[:4], words[4:], facts * 2]):
        out[Place((row, block * WORDS + 4 * part), 4)] = four


def byte_product(
    out: Strided,
    x: Strided,
    codes: Strided,
    scales: Strided,
    zero_points: Strided,
    rounded: Strided,
    *operands: Strided,
    result: Fused,
    bits: int,
    tile: ByteTile,
    depth: Int,
    block: Int,
) -> None:
    """As `tiled_product`, a block at a time: the bytes are summed exactly, and then scaled."""
    (rows, columns), side, blocks = out.shape, tile.rows, tile.depth // BLOCK
    tile_row, tile_column = unravel(workgroup(), (None, (columns + (side - 1)) // side))
    top, first_column, across, load = tile_row * side, tile_column * side, side // 4, codes.in_words(4)
    line, own_block = unravel(thread(), (None, blocks))
    row, column = min(top + line, rows - 1), min(first_column + line, columns - 1)

    def fetched(step: Int) -> tuple[Any, ...]:
        k = step + own_block * BLOCK if step + own_block * BLOCK < depth else 0
        left = [as_quad(rounded[Place((row, k // BLOCK * WORDS + 4 * part), 4)]) for part in range(3)]
        start = codes.distance((column,)) + k // (8 // bits)
        words = [word for n in range(bits // 4) for word in load(start + 16 * n)]
        return left, words, scales[column, k // block], zero_points[column, k // block].cast(FLOAT32)

    def signed(words: Sequence[Scalar], scale: Scalar, zero_point: Scalar) -> list[Scalar]:
        """The weights' block, laid out as a row's is."""
        if bits == 4:
            own, shift = [word >> low & 0x0F0F0F0F for word in words for low in (0, 4)], -zero_point
        else:
            own, shift = [word ^ np.uint32(0x80808080) for word in words], 128 - zero_point
        return [as_quad(own[:4]), as_quad(own[4:]), as_quad([bits_of(scale), bits_of(shift)] * 2)]

    # A thread's rows and columns are interleaved with its neighbours', so that they read different banks.
    lefts, rights = shared((blocks, 3, side + 1), _WORDS), shared((blocks, 3, side + 1), _WORDS)
    near = min(across, 8)
    own_x = thread() % near + thread() // 32 % (across // near) * near
    own_y = thread() % 32 // near + thread() // 32 // (across // near) * (32 // near)
    own_rows = [own_y + r for r in range(0, side, side // tile.own_rows)]
    sums = [constant(0, _FOUR)] * tile.own_rows
    coming = fetched(0)
    for step in range(0, depth, tile.depth):
        for part, pair in enumerate(zip(coming[0], signed(*coming[1:]), strict=True)):
            lefts[own_block, part, line], rights[own_block, part, line % 4 * across + line // 4] = pair
        barrier()
        coming = fetched(step + tile.depth)
        for n in each(blocks):
            if step + n * BLOCK < depth:
                weights = [[rights[n, part, c * across + own_x] for part in range(3)] for c in range(4)]
                sums = [
                    _added(total, [lefts[n, part, r] for part in range(3)], weights)
                    for r, total in zip(own_rows, sums, strict=True)
                ]
        barrier()

    finished = registers(sums)
    for r in each(tile.own_rows):
        found = top + own_y + r * (side // tile.own_rows), first_column + 4 * own_x, lanes_of(finished[r])
        store_all(out, result, (), [found])


def _added(total: Scalar, left: Sequence[Scalar], weights: Sequence[Sequence[Scalar]]) -> Scalar:
    """One block of a row, times that of four columns."""
    dots = [
        sum([byte_dot(left[k // 4][k % 4], column[k // 4][k % 4]) for k in range(8)], constant(0, INT32))
        for column in weights
    ]
    scales, shifts = [as_quad([float_of(column[2][lane]) for column in weights]) for lane in (0, 1)]
    shifted = muladd(float_of(left[2][1]), shifts, as_quad([dot.cast(FLOAT32) for dot in dots]))
    return muladd(shifted * float_of(left[2][0]), scales, total)
