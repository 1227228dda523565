"""Matrix units: a warp of 32 threads multiplies blocks of float16 from shared memory into float32 sums.

Kernels fill a `Panel`, load factors from it, multiply those, and hand the sums on through shared memory.
That is also all that WGSL's cooperative matrices allow; only attention looks inside the sums. `PlainUnits`
does the same in ordinary code, so that any device can test those kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, UINT32
from ...lang import barrier
from ..extras import (
    Int,
    Scalar,
    Scratch,
    Strided,
    as_quad,
    bits_of,
    collective,
    constant,
    float_of,
    half_bits,
    half_of,
    lanes_of,
    muladd,
    registers,
    shared,
    thread,
    unravel,
)

WARP = 32
SIDE = 16  # of a block of the left operand; one of the right operand, or of the sums, is half as wide
CHUNK = 8  # halves, which move together

FOUR, WORDS = quad(FLOAT32), quad(UINT32)

# A warp's blocks, row by row. A thread has a quad of each: two neighbours in one row, and those 8 rows below.
Sums = Sequence[Sequence[Scalar]]


def zeros(rows: int, columns: int) -> Sums:
    return [[constant(0, FOUR)] * (columns // 8)] * (rows // SIDE)


def own_corner() -> tuple[Int, Int]:
    """The row and the column, within a block, of the first of this thread's sums."""
    return thread() % WARP // 4, thread() % 4 * 2


class Panel(NamedTuple):
    """A matrix of halves in shared words. `columns` is a power of two."""

    words: Scratch
    start: Int
    columns: int

    def shifted(self, words: Int) -> "Panel":
        return Panel(self.words, self.start + words, self.columns)

    def chunk(self, row: Int, number: Int, below: Int = 0) -> Int:
        """Where one starts, in a row that is a multiple of 8 `below` this one.

        A row's chunks are shuffled, so that a column of eight lies in different banks.
        """
        count = self.columns // CHUNK
        shuffle = row // max(8 // count, 1) % min(count, 8)
        return self.start + (row * count + (number ^ shuffle)) * 4 + below * count * 4

    def element(self, row: Int, column: Int) -> Scalar:
        word = self.words[self.chunk(row, column // CHUNK) + column % CHUNK // 2]
        return half_of(word >> np.uint32(column % 2 * 16))


def _chunks(values: Sequence[Scalar]) -> list[Scalar]:
    words = [collective("pack_halves", UINT32, *values[n : n + 2]) for n in range(0, len(values), 2)]
    return [as_quad(words[n : n + 4]) for n in range(0, len(words), 4)]


def _store_pairs(words: Scratch, values: Sequence[Scalar], place: Callable[[Int], Int]) -> None:
    """In a loop, since a conversion in software is long."""
    held = registers(values)
    for n in range(len(values) // 2):
        words[place(n)] = half_bits(held[2 * n]) | half_bits(held[2 * n + 1]) << 16


class Units:
    """NVIDIA's. Rows and columns are multiples of `SIDE`."""

    def fetch(self, panel: Panel, at: Int, source: Strided, distance: Int, is_there: Scalar) -> None:
        """Start to copy a chunk from a view `in_chunks`, or else zeros."""
        chunk = (source.offset + distance) // CHUNK if is_there else 0
        collective("fetch_chunk", None, (panel.words, at), (source, chunk), 16 if is_there else 0)

    def end_batch(self) -> None:
        collective("end_batch", None)

    def wait(self, pending: int) -> None:
        """Until only the latest so many batches of the workgroup's fetches are under way."""
        collective("wait_for_all_but_" + str(pending), None)
        barrier()

    def left(self, panel: Panel, top: Int, rows: int, k: Int) -> Any:
        row, number = top + thread() % SIDE, k // CHUNK + thread() % WARP // SIDE
        starts = [panel.chunk(row, number, below) for below in range(0, rows, SIDE)]
        return [collective("load_blocks", WORDS, (panel.words, at)) for at in starts]

    def right(self, panel: Panel, first: Int, columns: int, k: Int) -> Any:
        row, number = thread() % SIDE, first // CHUNK + thread() % WARP // SIDE
        starts = [panel.chunk(row, number + 2 * n, k) for n in range(columns // SIDE)]
        return [collective("load_blocks_turned", WORDS, (panel.words, at)) for at in starts]

    def right_by_rows(self, panel: Panel, first: Int, columns: int, k: Int) -> Any:
        """From a panel that has its transpose."""
        row, number = first + thread() % 8 + thread() % WARP // SIDE * 8, k // CHUNK + thread() // 8 % 2
        starts = [panel.chunk(row, number, below) for below in range(0, columns, SIDE)]
        return [collective("load_blocks", WORDS, (panel.words, at)) for at in starts]

    def store(self, panel: Panel, row: Int, first_chunk: Int, values: Sequence[Scalar]) -> None:
        """Whole chunks, which it rounds."""
        for n, chunk in enumerate(_chunks(values)):
            panel.words[panel.chunk(row, first_chunk + n)] = chunk

    def lefts_of(self, sums: Sequence[Scalar], threads: int) -> Sequence[Any]:
        """A row of blocks, rounded, as the left factors for each `SIDE` of its columns."""
        return [[chunk] for chunk in _chunks([four[lane] for four in sums for lane in range(4)])]

    def multiplied(self, sums: Sums, left: Any, right: Any) -> Sums:
        def block(a: Scalar, n: int, total: Scalar) -> Scalar:
            return collective("multiply_blocks", FOUR, a, *lanes_of(right[n // 2])[n % 2 * 2 :][:2], total)

        return [
            [block(a, n, total) for n, total in enumerate(row)] for a, row in zip(left, sums, strict=True)
        ]

    def along_rows(self, fold: Callable[..., Scalar], values: list[Scalar], threads: int) -> list[Scalar]:
        """Each value, folded over the four threads that share their rows of the sums."""
        for distance in 1, 2:
            values = [fold(value, collective("exchange", FLOAT32, value, distance)) for value in values]
        return values


class PlainUnits(Units):
    """A factor is a function from a row or a column, and a place in the depth, to an element."""

    def fetch(self, panel: Panel, at: Int, source: Strided, distance: Int, is_there: Scalar) -> None:
        panel.words[at] = source.chunk(distance) if is_there else constant(0, WORDS)

    def end_batch(self) -> None:
        pass

    def wait(self, pending: int) -> None:
        barrier()

    def left(self, panel: Panel, top: Int, rows: int, k: Int) -> Any:
        return lambda row, step: panel.element(top + row, k + step)

    def right(self, panel: Panel, first: Int, columns: int, k: Int) -> Any:
        return lambda column, step: panel.element(k + step, first + column)

    def right_by_rows(self, panel: Panel, first: Int, columns: int, k: Int) -> Any:
        return self.left(panel, first, columns, k)

    def store(self, panel: Panel, row: Int, first_chunk: Int, values: Sequence[Scalar]) -> None:
        _store_pairs(panel.words, values, lambda n: panel.chunk(row, first_chunk + n // 4) + n % 4)

    def lefts_of(self, sums: Sequence[Scalar], threads: int) -> Sequence[Any]:
        columns, top, (row, column) = 8 * len(sums), thread() // WARP * SIDE, own_corner()
        panel = Panel(shared(threads // WARP * SIDE * columns // 2, UINT32), 0, columns)
        values = [four[lane] for four in sums for lane in range(4)]
        _store_pairs(panel.words, values, lambda n: panel.chunk(top + row, n // 2, n % 2 * 8) + column // 2)
        barrier()
        return [self.left(panel, top, SIDE, k) for k in range(0, columns, SIDE)]

    def multiplied(self, sums: Sums, left: Any, right: Any) -> Sums:
        row, column = own_corner()
        for step in range(SIDE):
            lefts = [
                as_quad([left(SIDE * n + row + r, step) for r in (0, 0, 8, 8)]) for n in range(len(sums))
            ]
            rights = [
                as_quad([right(8 * n + column + c, step) for c in (0, 1)] * 2) for n in range(len(sums[0]))
            ]
            sums = [
                [muladd(a, b, total) for b, total in zip(rights, line, strict=True)]
                for a, line in zip(lefts, sums, strict=True)
            ]
        return sums

    def along_rows(self, fold: Callable[..., Scalar], values: list[Scalar], threads: int) -> list[Scalar]:
        shares, first = shared((len(values), threads), FLOAT32), thread() - thread() % 4
        for n, value in enumerate(values):
            shares[n, thread()] = value
        barrier()
        fours = [[shares[n, first + other] for other in range(4)] for n in range(len(values))]
        return [fold(fold(a, b), fold(c, d)) for a, b, c, d in fours]


def staging_words(threads: int, columns: int) -> int:
    return threads // WARP * SIDE * (columns + 8)


def hand_over(sums: Sums, words: Scratch, finish: Callable[..., None]) -> None:
    """`finish` gets lists of a row, a column and the four sums from there on. `words` must be idle."""
    columns, (row, column) = 8 * len(sums[0]), own_corner()
    pitch, wide = columns + 8, columns // 4
    start = thread() // WARP * (SIDE * pitch)
    for block in range(len(sums)):  # a loop, to keep a long epilogue's code short
        for number, line in enumerate(sums):
            if block == number:
                for n, four in enumerate(line):
                    for lane in 0, 1, 2, 3:
                        words[start + (row + lane // 2 * 8) * pitch + 8 * n + column + lane % 2] = bits_of(
                            four[lane]
                        )
        barrier()
        spots = [unravel(thread() % WARP + n, (None, wide)) for n in range(0, SIDE * wide, WARP)]
        fours = [lanes_of(words.four(start + r * pitch + 4 * c)) for r, c in spots]
        finish(
            [
                (block * SIDE + r, 4 * c, [float_of(bits) for bits in four])
                for (r, c), four in zip(spots, fours, strict=True)
            ]
        )
        if len(sums) > 1:
            barrier()
