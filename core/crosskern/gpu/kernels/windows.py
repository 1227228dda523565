"""Window: pooling, and depthwise convolution. `slides` and `extents` are those of the `sliding` axes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.primitives import Slide
from ...lang import barrier
from ..extras import (
    Int,
    Place,
    Scalar,
    Strided,
    Strip,
    every,
    fold,
    loose_max,
    neutral,
    registers,
    select,
    unravel,
    within,
)
from ..fused import Fused, each
from .elementwise import strip_at, thread_number


def _spread(values: Sequence[Int], axes: Sequence[int], others: Sequence[Int]) -> tuple[Int, ...]:
    """The `others`, with these values at these axes."""
    return tuple(values[axes.index(axis)] if axis in axes else other for axis, other in enumerate(others))


def _counts(position: Int, slide: Slide, extent: Int, counts_padding: bool) -> Scalar:
    return position < extent + slide.after if counts_padding else within(position, extent)


def _weights(weights: Strided, tap: Sequence[Int], sliding: Sequence[int], place: Place) -> Strip:
    return weights[Place((*_spread(tap, sliding, [0] * len(place.at)), place.at[-1]), place.live)]  # type: ignore[no-any-return]


def window(
    out: Strided,
    x: Strided,
    *operands: Strided,
    kind: str,
    term: Fused,
    result: Fused,
    weighted: bool,
    counts_padding: bool,
    run: int,
    sliding: Sequence[int],
    slides: Sequence[Slide],
    extents: Sequence[Int],
    index_strides: Sequence[Int],
    strips: Int,
    count: Int,
) -> None:
    """A thread takes a strip of the output, and loops over its taps."""
    if thread_number() >= count:
        return
    place = strip_at(thread_number(), out.shape, strips, out.lanes)
    corner = [
        place.at[axis] * slide.stride - slide.before for axis, slide in zip(sliding, slides, strict=True)
    ]
    nothing: Strip = [neutral(kind, x.dtype)] * out.lanes
    total, earlier_runs = nothing, nothing
    in_run, counted, winner = 0, np.int32(0), -1
    outer_taps = [slide.taps for slide in slides[:-1]]
    for line in range(math.prod(outer_taps)):
        outer = unravel(line, outer_taps)
        for last in range(slides[-1].taps):
            tap = (*outer, last)
            cell = [first + t * slide.dilation for first, t, slide in zip(corner, tap, slides, strict=True)]
            at = _spread(cell, sliding, place.at)
            inside = every(within(position, extent) for position, extent in zip(cell, extents, strict=True))
            counted += np.int32(
                every(_counts(*axis, counts_padding) for axis in zip(cell, slides, extents, strict=True))
            )
            found = x[Place(at, place.live)] if inside else nothing
            if kind == "argmax":
                best, new = total[0], found[0]
                if inside and (winner < 0 or best < new or (new != new and best == best)):
                    winner = sum(
                        position * stride for position, stride in zip(at, index_strides, strict=True)
                    )
            weights = _weights(operands[0], tap, sliding, place) if weighted else None
            total = fold(kind, total, term.of_strips([found, weights]))
            if run:
                in_run += 1
                if in_run == run:
                    earlier_runs, total, in_run = fold(kind, earlier_runs, total), nothing, 0
    outcome = [np.int64(winner)] if kind == "argmax" else fold(kind, earlier_runs, total) if run else total
    out[place] = result(place, outcome, count=counted)


def unrolled_window(
    out: Strided,
    x: Strided,
    *operands: Strided,
    kind: str,
    term: Fused,
    result: Fused,
    weighted: bool,
    counts_padding: bool,
    height: int,
    is_looped: bool,
    lines: Sequence[tuple[int, Sequence[tuple[int, int]]]],
    taps: Sequence[int],
    bordered: Sequence[int],
    sliding: Sequence[int],
    slides: Sequence[Slide],
    extents: Sequence[Int],
    blocks: Int,
    strips: Int,
    count: Int,
) -> None:
    """A small window in straight-line code, so that all of a thread's loads are under way at once.

    A thread computes `height` outputs along the first sliding axis, and reads each of the input `lines` that
    they share only once. If it `is_looped`, only one column of taps is straight-line code.
    """
    if not is_looped and thread_number() >= count:
        return
    down, lanes, nothing = sliding[0], out.lanes, neutral(kind, x.dtype)
    block = strip_at(min(thread_number(), count - 1), _spread([blocks], [down], out.shape), strips, lanes)
    place = block.along(down, block.at[down] * height)
    corner = [
        place.at[axis] * slide.stride - slide.before for axis, slide in zip(sliding, slides, strict=True)
    ]
    x = x.shifted(x.distance(_spread(corner, sliding, place.at)))
    # A maximum that keeps NaN costs more than a loose one and a sum of magnitudes, which is NaN if any is.
    watches = kind == "max" and x.dtype.kind == "f"

    def combined(a: Strip | None, b: Strip) -> Strip:
        if a is None or not watches:
            return b if a is None else fold(kind, a, b)
        return [loose_max(a[k], b[k]) if k < lanes else abs(a[k]) + abs(b[k]) for k in range(2 * lanes)]

    def shift_of(line: int, column: Sequence[Int]) -> tuple[Int, ...]:
        """`column` has a tap for each of the other sliding axes."""
        return line, *[tap * slide.dilation for tap, slide in zip(column, slides[1:], strict=True)]

    def is_inside(shift: Sequence[Int]) -> Scalar:
        tested = [n for n in reversed(range(len(sliding))) if n == 0 or sliding[n] in bordered]
        return every(within(corner[n] + shift[n], extents[n]) for n in tested)

    def distance_of(shift: Sequence[Int]) -> Int:
        return x.distance(_spread(shift, sliding, [0] * len(out.shape)))

    def cell(line: int, column: Sequence[Int]) -> Strip:
        inside = is_inside(shift_of(line, column))
        return select(inside, x.strip(distance_of(shift_of(line, column)), lanes, inside), [nothing] * lanes)  # type: ignore[no-any-return]

    def fetched(column: Sequence[Int]) -> tuple[list[Any], list[Any]]:
        """A column's cells and weights. Vectors stay packed, or unpacking them would wait for the loads."""
        shifts = [shift_of(line, column) for line, _ in lines]
        spots = [
            (*_spread((tap, *column), sliding, [0] * len(place.at)), place.at[-1]) for tap in range(taps[0])
        ]
        return (
            [x.pending(distance_of(shift), lanes, is_inside(shift)) for shift in shifts],
            [operands[0].pending(operands[0].distance(spot), place.live) for spot in spots],
        )

    columns = tuple(itertools.product(*[range(size) for size in taps[1:]]))
    totals: list[Strip | None] = [None] * height
    if weighted:
        totals, coming = [[nothing] * lanes] * height, fetched(columns[0])
        for number in range(len(columns)) if is_looped else tuple(range(len(columns))):
            column, (cells, packed) = unravel(number, taps[1:]), coming
            coming = fetched(unravel(min(number + 1, len(columns) - 1), taps[1:]))
            if is_looped:
                barrier()  # see `pending`
            weights = [operands[0].arrived(each_tap) for each_tap in packed]
            for loaded, (line, readers) in zip(cells, lines, strict=True):
                found = select(is_inside(shift_of(line, column)), x.arrived(loaded), [nothing] * lanes)
                for output, tap in readers:
                    added = fold(kind, totals[output], term.of_strips([found, weights[tap]]))
                    totals = [*totals[:output], added, *totals[output + 1 :]]
    else:
        for line, readers in lines:
            across = None
            for column in columns:
                across = combined(across, [*term.of_strips([cell(line, column)])] * (1 + watches))
            for output, _ in readers:
                totals[output] = combined(totals[output], across)  # type: ignore[arg-type]

    def counted(n: int, first: Int) -> Int:
        cells = [first + tap * slides[n].dilation for tap in range(taps[n])]
        return sum(np.int32(_counts(cell, slides[n], extents[n], counts_padding)) for cell in cells)

    def outcome(total: Strip, lane: int) -> Scalar:
        return total[lane + lanes] if watches and total[lane + lanes] != total[lane + lanes] else total[lane]

    outcomes = registers([outcome(total, lane) for total in totals if total for lane in range(lanes)])
    across_count = math.prod(counted(n, corner[n]) for n in range(1, len(sliding)))
    for output in each(height, result):
        own = place.along(down, place.at[down] + output)
        if own.at[down] < out.shape[down] and (not is_looped or thread_number() < count):
            values = [outcomes[output * lanes + lane] for lane in range(lanes)]
            out[own] = result(
                own, values, count=across_count * counted(0, corner[0] + output * slides[0].stride)
            )
