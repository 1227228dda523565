"""Reduce, and the steps of Scan and Sort: work along the rows."""

from collections.abc import Sequence

from ...lang import barrier
from ..dispatch import THREADS
from ..extras import Int, Place, Strided, Strip, fold, neutral, select, shared, thread, unravel, workgroup
from ..fused import Fused, each
from .elementwise import thread_number

_RUN = 256  # terms that a thread folds apart from its total, which keeps the error of a long sum small
_FAN = 16  # threads that pool their totals in one round


def reduce(
    out: Strided,
    *operands: Strided,
    folds: Sequence[tuple[str, Fused]],
    result: Fused,
    spreads: bool,
    across: bool,
    team: int,
    turns: int,
    rows: Int,
    length: Int,
    strips: Int,
) -> None:
    """A team of threads takes each row. They fold their shares of it, and then pool those.

    The lanes run along the row, or else `across` rows, and then the folded axis is the second last.
    """
    lanes, teams = out.lanes, THREADS // team
    folded, outcomes, apart, width = (-2, lanes, teams, 1) if across else (-1, 1, 1, lanes)
    member, stride = thread() // apart % team, team * width
    row = workgroup() * teams + (thread() % teams if across else thread() // team)
    length = length if row < rows else 0  # a team without a row must still meet the barriers
    if across:
        *outer, strip = unravel(row, (*out.shape[:-2], strips))
        place = Place((*outer, 0, strip * lanes), lanes)
    else:
        place = Place((*unravel(row, out.shape[:-1]), 0), lanes)

    totals: list[Strip] = []
    for kind, term in folds:
        nothing = neutral(kind, term.dtype)
        total = [nothing] * outcomes
        for start in range(member * width, length, _RUN * stride):
            run = [nothing] * outcomes
            for first in range(start, min(start + _RUN * stride, length), turns * stride):
                for turn in each(turns, term):
                    # Past the end it loads again and drops that: with no branch, the loads overlap.
                    at = first + turn * stride
                    is_real = at < length
                    terms = select(
                        is_real,
                        term(place.along(folded, at if is_real else first), *totals),
                        [nothing] * lanes,
                    )
                    for lane in tuple(range(0, lanes, outcomes)):
                        run = fold(kind, run, terms[lane : lane + outcomes])
            total = fold(kind, total, run)
        totals = [*totals, _pooled(kind, total, team, member, apart)]

    if spreads:
        for i in range(member * width, length, stride):
            out[place.along(folded, i)] = result(place.along(folded, i), *totals)
    elif member == 0 and row < rows:
        out[Place(place.at, outcomes)] = result(place, *totals)


def _pooled(kind: str, total: Strip, team: int, member: Int, apart: int) -> Strip:
    """Every member gets the total. In two rounds at most, as a barrier costs more than a few additions."""
    shares = shared((len(total), THREADS), total[0].dtype)
    for count, gap in (min(team, _FAN), 1), (team // _FAN, _FAN):
        if count > 1:
            if gap > 1:
                barrier()
            for k, share in enumerate(total):
                shares[k, thread()] = share
            barrier()
            first = thread() - member % (count * gap) * apart
            total = [shares[k, first] for k in range(len(total))]
            for other in each(count - 1):
                at = first + (other + 1) * (gap * apart)
                total = fold(kind, total, [shares[k, at] for k in range(len(total))])
    return total


def scan(
    out: Strided,
    x: Strided,
    carries: Strided | None = None,
    *,
    kind: str,
    running: bool,
    rows: Int,
    length: Int,
    span: Int,
    count: Int,
) -> None:
    """A thread takes one chunk of one row. Neighbouring threads take neighbouring rows."""
    if thread_number() >= count:
        return
    row, chunk = unravel(thread_number() % rows, out.shape[:-1]), thread_number() // rows
    nothing = neutral(kind, x.dtype)
    carry = carries[*row, chunk - 1] if carries is not None and chunk > 0 else nothing
    total = nothing  # apart from the carry, which would swamp small terms
    for i in range(chunk * span, min((chunk + 1) * span, length)):
        total = fold(kind, total, x[*row, i])
        if running:
            out[*row, i] = fold(kind, carry, total)
    if not running:
        out[*row, chunk] = total


def merge(
    out: Strided,
    keys: Strided,
    runs: Strided | None = None,
    *,
    length: Int,
    width: Int,
    merged: Int,
    wanted: Int,
    count: Int,
) -> None:
    """A thread takes one element of a sorted run, and counts those before it in the neighbouring runs."""
    *row, slot = unravel(thread_number(), (*out.shape[:-1], length))
    rank = slot % width
    if thread_number() >= count or rank >= wanted:
        return

    def position(slot: Int) -> Int:
        return slot if runs is None else runs[*row, slot]

    own_run, first, own = slot - rank, slot - slot % merged, position(slot)
    key = keys[*row, own]
    for run in range(first, min(first + merged, length), width):
        if run == own_run:
            continue
        low, high = run, min(run + min(width, wanted), length)
        while low < high:
            middle = low + (high - low) // 2
            other = keys[*row, position(middle)]
            if other < key or (run < own_run and other == key):
                low = middle + 1
            else:
                high = middle
        rank += low - run
        if rank >= wanted:
            return
    out[*row, first + rank] = own
