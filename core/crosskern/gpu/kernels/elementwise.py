"""Map, Gather, Scatter and Iota."""

from collections.abc import Sequence

import numpy as np

from ...lang import barrier
from ..dispatch import THREADS
from ..extras import Int, Place, Strided, atomic, fault, shared, thread, unravel, within, workgroup
from ..fused import Fused, each


def strip_at(number: Int, shape: Sequence[Int], strips: Int, lanes: int) -> Place:
    """Each row of the shape has that many `strips`, and they are numbered in order."""
    *row, strip = unravel(number, (*shape[:-1], strips))
    return Place((*row, strip * lanes), shape[-1] - strip * lanes)


def thread_number() -> Int:
    return workgroup() * THREADS + thread()


def map(out: Strided, *operands: Strided, result: Fused, turns: int, strips: Int, count: Int) -> None:
    """A thread takes `turns` strips, a workgroup apart, and loads them all before it stores any."""
    first = workgroup() * (turns * THREADS) + thread()
    numbers = [first + turn * THREADS for turn in range(turns)]
    places = [strip_at(min(number, count - 1), out.shape, strips, out.lanes) for number in numbers]
    results = [result(place) for place in places]
    for number, place, values in zip(numbers, places, results, strict=True):
        if number < count:
            out[place] = values


def maps(last: Strided, *views: Strided, results: Sequence[Fused], parts: Sequence[tuple[Int, ...]]) -> None:
    """Each of several outputs has some of the workgroups."""
    number = thread_number()
    for out, result, part in zip([*views, last][-len(results) :], results, parts, strict=True):
        strips, count, workgroups = part
        if within(number, count):
            place = strip_at(number, out.shape, strips, out.lanes)
            out[place] = result(place)
        number -= workgroups * THREADS


def transposing_map(out: Strided, x: Strided, *, result: Fused, side: int, down: Int, across: Int) -> None:
    """A square tile goes through shared memory: it is read down its columns, and written along its rows."""
    tile = shared((side, side + 1), out.dtype)  # one wider, so that a column spreads over all the banks
    *outer, rows, columns = out.shape
    *batch, tile_row, tile_column = unravel(workgroup(), (*outer, down, across))
    top, left = tile_row * side, tile_column * side
    near, far, apart = thread() % side, thread() // side, THREADS // side
    for turn in each(side // apart, result):
        line = far + turn * apart
        source = Place((*batch, min(top + near, rows - 1), min(left + line, columns - 1)), 1)
        tile[near, line] = result(source)[0]
    barrier()
    for line in [far + step for step in range(0, side, apart)]:
        if top + line < rows and left + near < columns:
            out[*batch, top + line, left + near] = tile[line, near]


def gather(
    out: Strided, data: Strided, indices: Strided, *, extent: Int, step: Int, strips: Int, count: Int
) -> None:
    if thread_number() >= count:
        return
    place = strip_at(thread_number(), out.shape, strips, out.lanes)
    given = indices[place][0]  # the lanes share it
    index = given + extent if given < 0 else given
    if within(index, extent):
        out[place] = data.shifted(np.int32(index) * step)[place]
    else:
        fault()


def scatter(out: Strided, indices: Strided, *, count: Int) -> None:
    i = thread_number()
    if i >= count:
        return
    index = indices[i]
    if within(index, out.shape[0]):
        atomic("max", out, np.int32(index), i)
    else:
        fault()


def iota(out: Strided) -> None:
    i = thread_number()
    if i < out.shape[0]:
        out[i] = np.int64(i)
