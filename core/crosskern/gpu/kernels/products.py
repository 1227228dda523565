"""Matmul and Conv. In a Conv the left operand has a row for each pixel, and a column for a tap's channel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir.code import quad
from ...ir.dtypes import DType, working
from ...ir.primitives import Slide
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    Strided,
    Strip,
    constant,
    every,
    lanes_of,
    muladd,
    registers,
    shared,
    thread,
    unravel,
    within,
    workgroup,
)
from ..fused import Fused, each
from ..tiles import Tile
from .elementwise import thread_number


class Spot(NamedTuple):
    """A row's or a column's share of where an element of the left operand lies."""

    distance: Int
    cell: Sequence[Int]


class Left(NamedTuple):
    """`view` has no offset: a thread adds `start` once for each row, and not for each load."""

    view: Strided
    start: Int
    slides: Sequence[Slide]
    extents: Sequence[Int]
    channels: Int

    def row(self, row: Int) -> Spot:
        image, *pixel = unravel(row, (None, *[slide.outputs for slide in self.slides]))
        cell = [at * slide.stride - slide.before for at, slide in zip(pixel, self.slides, strict=True)]
        return Spot(self.start + self.view.distance((image, *cell)), cell)

    def column(self, k: Int) -> Spot:
        *tap, channel = unravel(k, (*[slide.taps for slide in self.slides], self.channels))
        cell = [t * slide.dilation for t, slide in zip(tap, self.slides, strict=True)]
        return Spot(self.view.distance((0, *cell, channel)), cell)

    def has(self, row: Spot, column: Spot) -> Scalar:
        """False in the padding."""
        return every(
            within(a + b, size) for a, b, size in zip(row.cell, column.cell, self.extents, strict=True)
        )


def left_operand(view: Strided, geometry: dict[str, Any]) -> Left:
    return Left(replace(view, offset=0), view.offset, **geometry)


def store_all(
    out: Strided, result: Fused, batch: Sequence[Int], found: Sequence[tuple[Int, Int, Strip]]
) -> None:
    """Each row, column and strip of totals that is in range. All loads come first, so that they overlap."""
    *_, rows, columns = out.shape
    firsts = [column if column < columns else 0 for _, column, _ in found]
    places = [
        Place((*batch, min(own[0], rows - 1), j), columns - j) for own, j in zip(found, firsts, strict=True)
    ]
    loaded = [result.operands(place) for place in places]
    for (row, column, totals), place, operands in zip(found, places, loaded, strict=True):
        if row < rows and column < columns:
            out[place] = result.of_strips(operands, totals)


def product(
    out: Strided,
    a: Strided,
    b: Strided,
    *operands: Strided,
    result: Fused,
    dtype: DType,
    depth: Int,
    count: Int,
    **geometry: Any,
) -> None:
    """A thread for each output, in any type."""
    if thread_number() >= count:
        return
    *batch, i, j = unravel(thread_number(), out.shape)
    left = left_operand(a[*batch], geometry)
    row, zero = left.row(i), constant(0, dtype)
    total = zero
    for k in range(depth):
        column = left.column(k)
        factor = (
            left.view.element(row.distance + column.distance).cast(zero.dtype)
            if left.has(row, column)
            else zero
        )
        total += factor * b[*batch, k, j].cast(zero.dtype)
    place = Place((*batch, i, j), 1)
    out[place] = result(place, [total])


def tiled_product(
    out: Strided,
    a: Strided,
    b: Strided,
    *operands: Strided,
    result: Fused,
    dtype: DType,
    tile: Tile,
    depth: Int,
    **geometry: Any,
) -> None:
    def loader(batch: Sequence[Int], first_column: Int) -> Loader:
        right, wide, columns = b[*batch], tile.columns // 4, out.shape[-1]
        lines = [thread() // wide + line for line in range(0, tile.depth, tile.threads // wide)]
        j = first_column + thread() % wide * 4

        def fetched(step: Int) -> list[Scalar]:
            return [
                right.packed(right.distance((step + line, j)), columns - j)
                if step + line < depth and j < columns
                else b.packed_zeros
                for line in lines
            ]

        def store(tiles: Any, quads: list[Scalar]) -> None:
            for n, packed in enumerate(quads):
                tiles[thread() + n * tile.threads] = packed.cast(quad(working(dtype)))

        return Loader(fetched, store, shared)

    in_tiles(out, a, loader, result, dtype, tile, depth, geometry)


class Loader(NamedTuple):
    """A thread's share in bringing a step of the right operand into shared memory."""

    fetched: Callable[[Int], Any]  # from a position in the depth
    store: Callable[[Any, Any], None]  # that, in the quads, as [depth][column / 4]
    allocate: Callable[[int, DType], Any]  # the quads


def in_tiles(
    out: Strided,
    a: Strided,
    loader: Callable[[Sequence[Int], Int], Loader],
    result: Fused,
    dtype: DType,
    tile: Tile,
    depth: Int,
    geometry: dict[str, Any],
) -> None:
    """Each step brings `tile.depth` columns of the left operand and rows of the right into shared memory.

    A thread multiplies its share of those into registers, while its loads for the next step are under way.
    """
    *outer, rows, columns = out.shape
    grid = (rows + (tile.rows - 1)) // tile.rows, (columns + (tile.columns - 1)) // tile.columns
    *batch, tile_row, tile_column = unravel(workgroup(), (*outer, *grid))
    top, first_column = tile_row * tile.rows, tile_column * tile.columns
    left, right, four = left_operand(a[*batch], geometry), loader(batch, first_column), quad(working(dtype))
    deep, wide = tile.depth // 4, tile.columns // 4
    down, across = tile.rows // tile.own_rows, tile.columns // tile.own_columns
    own_quads, is_sliced = tile.own_columns // 4, tile.slices > 1

    # The quads that this thread fetches in each step.
    left_rows = [thread() // deep + row for row in range(0, tile.rows, tile.threads // deep)]
    left_quad = thread() % deep
    spots = [left.row(min(top + row, rows - 1)) for row in left_rows]

    def fetched(step: Int) -> tuple[list[Scalar], Any]:
        """Halves and bytes stay packed, or unpacking them would wait for the load."""
        k = step + left_quad * 4
        column = left.column(k)
        from_left = [
            left.view.packed(row.distance + column.distance, depth - k)
            if k < depth and left.has(row, column)
            else a.packed_zeros
            for row in spots
        ]
        return from_left, right.fetched(step)

    # A thread's rows and quads are interleaved with its neighbours', so that they read different banks.
    # Any 32 neighbours are at most 8 across, which lets them share more of their reads.
    near, warp, seat = min(across, 8), thread() // 32, thread() % 32
    x = seat % near + warp % (across // near) * near
    y = (seat // near + warp // (across // near) * (32 // near)) % down
    own_slice = thread() // (across * down)

    def own_row(r: Int) -> Int:
        return y + r * down if is_sliced else (y + r // 4 * down) * 4 + r % 4

    # `tiles` has the right operand as [depth][column / 4]. With slices the left follows, as [depth / 4][row],
    # and at the end their sums take the place of both.
    right_quads = tile.depth * wide
    tiles = right.allocate(tile.shared_bytes // 16 if is_sliced else right_quads, four)
    if not is_sliced:
        lefts = shared((tile.depth, 4 * tile.pitch), working(dtype))

    def multiplied(sums: list[Scalar], factors: Sequence[Scalar], line: Int) -> list[Scalar]:
        quads = [tiles[line * wide + x + q * across] for q in range(own_quads)]
        return [muladd(factors[n // own_quads], quads[n % own_quads], total) for n, total in enumerate(sums)]

    sums = [constant(0, four)] * (tile.own_rows * own_quads)
    next_left, next_right = fetched(0)
    for step in range(0, depth, tile.depth):
        for row, packed in zip(left_rows, next_left, strict=True):
            if is_sliced:
                tiles[right_quads + left_quad * tile.pitch + row] = packed.cast(four)
            else:
                for lane, element in enumerate(lanes_of(packed.cast(four))):
                    lefts[left_quad * 4 + lane, row] = element
        right.store(tiles, next_right)
        barrier()
        next_left, next_right = fetched(step + tile.depth)

        if is_sliced:
            for part in each(deep // tile.slices):
                slot = own_slice + part * tile.slices
                fours = [tiles[right_quads + slot * tile.pitch + own_row(r)] for r in range(tile.own_rows)]
                for lane in 0, 1, 2, 3:
                    sums = multiplied(sums, [each_row[lane] for each_row in fours], slot * 4 + lane)
        else:
            for k in each(tile.depth):
                fours = [lefts.four(k, own_row(r)) for r in range(0, tile.own_rows, 4)]
                factors = [rows_of_four[lane] for rows_of_four in fours for lane in range(4)]
                sums = multiplied(sums, factors, k)
        barrier()

    # A compact kernel has its epilogue once.
    together = 1 if result.is_compact else 4

    def finish(found: Sequence[tuple[Int, Int, Scalar]]) -> None:
        store_all(
            out, result, batch, [(top + r, first_column + 4 * q, lanes_of(total)) for r, q, total in found]
        )

    def pooled(at: Int) -> tuple[Int, Int, Scalar]:
        total = tiles[at]
        for other in each(tile.slices - 1):
            total += tiles[at + (other + 1) * (tile.rows * wide)]
        return at // wide, at % wide, total

    if is_sliced:
        for n, own_sum in enumerate(sums):
            row = own_slice * tile.rows + own_row(n // own_quads)
            tiles[row * wide + x + n % own_quads * across] = own_sum
        barrier()
        count = min(together, max(tile.rows * wide // tile.threads, 1))
        for at in range(thread(), tile.rows * wide, count * tile.threads):
            finish([pooled(at + n * tile.threads) for n in range(count)])
    else:
        finished = registers(sums)
        for turn in each(len(sums) // together):
            numbers = [turn * together + n for n in range(together)]
            finish([(own_row(n // own_quads), x + n % own_quads * across, finished[n]) for n in numbers])
