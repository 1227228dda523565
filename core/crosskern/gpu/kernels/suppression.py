"""The two stages of Suppress. Each thread marks only its own candidates."""

from ...ir.dtypes import INT32
from ...lang import barrier
from ..dispatch import THREADS
from ..extras import Int, Scalar, Strided, atomic, shared, thread, unravel, workgroup
from ..fused import Fused
from .elementwise import thread_number

DROPPED, KEPT, WAITING = range(3)


def _clash(
    clashes: Fused, boxes: Strided, threshold: Scalar, fields: int, candidate: Int, kept: Int
) -> Scalar:
    own, other = ([[boxes[field, at]] for field in range(fields)] for at in (candidate, kept))
    return clashes.of_lane(0, [*own, [threshold]], *other)


def screen(
    out: Strided,
    boxes: Strided,
    counts: Strided,
    limits: Strided,
    thresholds: Strided,
    *,
    clashes: Fused,
    fields: int,
    rows: Int,
    start: Int,
    stop: Int,
) -> None:
    """A thread takes a candidate of this block, and holds it against those kept from the earlier ones."""
    if thread_number() >= rows * (stop - start):
        return
    *row, seat = unravel(thread_number(), (*out.shape[:-1], stop - start))
    marks, limit, threshold, candidate = out[*row], limits[*row, 0], thresholds[*row, 0], start + seat
    waits, picks = candidate < counts[*row, 0], 0
    for at in range(start):
        if not waits:
            break
        if marks[at] == KEPT:
            picks += 1
            waits = picks < limit and not _clash(clashes, boxes[*row], threshold, fields, candidate, at)
    marks[candidate] = WAITING if waits else DROPPED


def choose(
    out: Strided,
    boxes: Strided,
    counts: Strided,
    limits: Strided,
    thresholds: Strided,
    *,
    clashes: Fused,
    fields: int,
    rows: Int,
    start: Int,
    stop: Int,
) -> None:
    """A workgroup takes a row. It keeps the first waiting candidate, drops those that clash, and repeats."""
    row = unravel(workgroup(), out.shape[:-1])
    marks, limit, threshold = out[*row], limits[*row, 0], thresholds[*row, 0]
    earlier_picks, first_waiting, next_pick = shared(1, INT32), shared(1, INT32), shared(1, INT32)
    if thread() == 0:
        earlier_picks[0], first_waiting[0] = 0, stop
    barrier()
    picks = 0
    for at in range(thread(), start, THREADS):
        picks += marks[at]
    atomic("add", earlier_picks, 0, picks)
    barrier()
    picks, picked = earlier_picks[0], -1

    while True:
        first = stop
        for at in range(start + thread(), stop, THREADS):
            if marks[at] != WAITING:
                continue
            if at == picked:
                marks[at] = KEPT
            elif picks >= limit or (
                picked >= 0 and _clash(clashes, boxes[*row], threshold, fields, at, max(picked, 0))
            ):
                marks[at] = DROPPED
            else:
                first = min(first, at)
        if first < stop:
            atomic("min", first_waiting, 0, first)
        barrier()
        if thread() == 0:
            next_pick[0], first_waiting[0] = first_waiting[0], stop
        picked = next_pick.agreed()
        if picked == stop:
            break
        picks += 1
