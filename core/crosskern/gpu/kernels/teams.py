"""Attention for heads of any size, by teams of threads.

A team has a few rows, which are the queries of all the heads that share their keys, and a stretch of keys at
a time. Its members score different keys, and then weigh different columns of the values. The views are
`[*outer, head, query or key, column]`. Values that are wider than a team's columns take several sweeps.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir.code import quad
from ...ir.dtypes import FLOAT32
from ...lang import barrier
from ..dispatch import THREADS
from ..extras import (
    Int,
    Place,
    Scalar,
    Scratch,
    Strided,
    as_quad,
    constant,
    lanes_of,
    loose_max,
    muladd,
    registers,
    shared,
    thread,
    unravel,
    workgroup,
)
from ..fused import Fused, each
from .attention import is_zeroed, weight

TEAM = 16  # threads
ROWS, KEYS, DEPTH = 32, 4 * TEAM, 16  # of a tile, with which a workgroup's memory comes to 16 KiB

_FOUR = quad(FLOAT32)


class Sums(NamedTuple):
    """For each of a team's rows, the softmax so far, and a member's quads of the weighed values."""

    peaks: Sequence[Scalar]
    masses: Sequence[Scalar]
    mixed: Sequence[Sequence[Scalar]]


def _empty(height: int, wide: int) -> Sums:
    peak, mass = constant(-math.inf, FLOAT32), constant(0, FLOAT32)
    return Sums([peak] * height, [mass] * height, [[constant(0, _FOUR)] * wide] * height)


def _fetched(view: Strided, line: Sequence[Int], at: Int, size: Int) -> Scalar:
    """A quad that starts within a line. It stays packed, or unpacking it would wait for the load."""
    return view.packed(view.distance((*line, at)), size - at)


def _dotted(totals: list[Scalar], queries: Sequence[Scalar], keys: Sequence[Scalar]) -> list[Scalar]:
    """Each row has a quad of totals, for four keys. This adds a quad of the depth to them."""
    for lane in 0, 1, 2, 3:
        across = as_quad([key[lane] for key in keys])
        totals = [muladd(query[lane], across, total) for query, total in zip(queries, totals, strict=True)]
    return totals


class Team(NamedTuple):
    out: Strided
    outer: Sequence[Int]
    threads: int  # of the whole workgroup
    wide: int  # quads of the values that a member takes
    sweep: Int
    width: Int
    zeroed: str

    def row(self, number: Int) -> tuple[Int, ...]:
        """Its index in the views. Past the end it is the last."""
        heads, queries = self.out.shape[-3:-1]
        return (*self.outer, *unravel(min(number, heads * queries - 1), (heads, queries)))

    def has_row(self, number: Int) -> Scalar:
        return number < self.out.shape[-3] * self.out.shape[-2]

    def column(self, turn: Int) -> Int:
        return ((self.sweep * self.wide + turn) * TEAM + thread() % TEAM) * 4

    def loaded_column(self, turn: Int) -> Int:
        return self.column(turn) if self.column(turn) < self.width else 0

    def weight(self, score: Scalar, peak: Scalar) -> Scalar:
        """Where NaN is zeroed, a score that would lead to it has been made +inf."""
        return 0.0 if self.zeroed == "nan" and peak == math.inf else weight(score, peak)

    def absorbed(
        self,
        sums: Sums,
        totals: Sequence[Sequence[Scalar]],
        rows: Sequence[tuple[Int, ...]],
        score: Fused,
        values: Strided,
        first: Int,
        end: Int,
    ) -> Sums:
        """With the keys from `first` on. A member has `totals[turn][row]` for key `turn * TEAM + member`."""
        height, turns, (team, member) = len(rows), len(totals), unravel(thread(), (None, TEAM))
        peaks, scores = sums.peaks, registers([total for line in totals for total in line])
        for turn in each(turns):
            key = first + turn * TEAM + member
            for r, row in enumerate(rows):
                found = score.at((*row, min(key, end - 1)), scores[turn * height + r])
                found = math.inf if self.zeroed == "nan" and not found < math.inf else found
                scores[turn * height + r] = found if key < end else -math.inf
            peaks = [loose_max(peak, scores[turn * height + r]) for r, peak in enumerate(peaks)]

        columns = [self.loaded_column(turn) for turn in range(self.wide)]
        batch = 4 if values.pattern != "vector" else max(TEAM // height // self.wide, 4) // 4 * 4

        def fetched(start: Int) -> list[list[Scalar]]:
            own = [min(first + start + n, end - 1) for n in range(batch)]
            return [[_fetched(values, (key,), at, self.width) for at in columns] for key in own]

        coming = fetched(0)
        tops = shared((self.threads // TEAM, TEAM, height), FLOAT32)
        for r, peak in enumerate(peaks):
            tops[team, member, r] = peak
        barrier()
        for other in each(TEAM):
            peaks = [loose_max(peak, tops[team, other, r]) for r, peak in enumerate(peaks)]
        weights = shared((self.threads // TEAM, turns * TEAM, height), FLOAT32)
        for turn in each(turns):
            for r, peak in enumerate(peaks):
                weights[team, turn * TEAM + member, r] = self.weight(scores[turn * height + r], peak)
        barrier()

        fades = [self.weight(*pair) for pair in zip(sums.peaks, peaks, strict=True)]
        masses = [mass * fade for mass, fade in zip(sums.masses, fades, strict=True)]
        mixed = [[part * fade for part in line] for line, fade in zip(sums.mixed, fades, strict=True)]
        for start in range(0, min(turns * TEAM, end - first), batch):
            keys, lines = [first + start + n for n in range(batch)], coming
            if batch < turns * TEAM:
                coming = fetched(start + batch)
            for n, packed in enumerate(lines):
                shares = [weights[team, start + n, r] for r in range(height)]
                parts = [part.cast(_FOUR) if keys[n] < end else constant(0, _FOUR) for part in packed]
                masses = [mass + share for mass, share in zip(masses, shares, strict=True)]
                mixed = [
                    [muladd(share, *pair) for pair in zip(parts, line, strict=True)]
                    for share, line in zip(shares, mixed, strict=True)
                ]
        return Sums(peaks, masses, mixed)

    def pool(self, sums: Sums, shares: Scratch, finish: Callable[..., None]) -> None:
        """Where all teams have the same rows, team `r` puts row `r` together."""
        height, teams, (team, member) = len(sums.peaks), self.threads // TEAM, unravel(thread(), (None, TEAM))
        tops, masses = shared((teams, height), FLOAT32), shared((teams, height), FLOAT32)
        if member == 0:
            for r, peak in enumerate(sums.peaks):
                tops[team, r] = peak
        barrier()
        peaks = sums.peaks
        for other in each(teams):
            peaks = [loose_max(peak, tops[other, r]) for r, peak in enumerate(peaks)]
        fades = [self.weight(*pair) for pair in zip(sums.peaks, peaks, strict=True)]
        if member == 0:
            for r, fade in enumerate(fades):
                masses[team, r] = sums.masses[r] * fade
        for turn in each(self.wide):
            for r, fade in enumerate(fades):
                shares[r, thread()] = sums.mixed[r][turn] * fade
            barrier()
            if team < height:
                mass, total = constant(0, FLOAT32), constant(0, _FOUR)
                for other in each(teams):
                    mass, total = mass + masses[other, team], total + shares[team, other * TEAM + member]
                finish(team, self.column(turn), peaks[team], mass, total)
            barrier()

    def store(self, number: Int, column: Int, mass: Scalar, total: Scalar, keys: Int) -> None:
        if self.has_row(number) and column < self.width:
            scale = 0.0 if is_zeroed(self.zeroed, mass, keys) else 1 / mass
            self.out[Place((*self.row(number), column), self.width - column)] = lanes_of(total * scale)


def _share(out: Strided, height: int, parts: Int, wide: int, width: Int) -> tuple[Any, ...]:
    """The workgroup's outer index, first row, part of the keys, and sweep."""
    *outer, heads, queries, _ = out.shape
    columns = 4 * TEAM * wide
    grid = (heads * queries + (height - 1)) // height, parts, (width + (columns - 1)) // columns
    *at, band, part, sweep = unravel(workgroup(), (*outer, *grid))
    return at, band * height, part, sweep


def _start(part: Int, width: Int) -> Int:
    """A part of a row has a quad with its peak and its mass, and then its weighed values."""
    return part * ((width + 7) // 4 * 4)


def tiled_attention(
    out: Strided,
    q: Strided,
    k: Strided,
    *operands: Strided,
    score: Fused,
    zeroed: str,
    wide: int,
    keys: Int,
    depth: Int,
    width: Int,
    **unused: Any,
) -> None:
    """Each team has four rows of its own. Queries and keys pass through shared memory, as in a product."""
    outer, top, _, sweep = _share(out, ROWS, 1, wide, width)
    team = Team(out, outer, ROWS // 4 * TEAM, wide, sweep, width, zeroed)
    first_row, member, (line, own_quad) = thread() // TEAM * 4, thread() % TEAM, unravel(thread(), (None, 4))
    rows, fetched_row = [team.row(top + first_row + r) for r in range(4)], team.row(top + line)
    key_rows, values, tile = k[*outer, 0], operands[-1][*outer, 0], shared((DEPTH // 4, ROWS + KEYS), _FOUR)

    def fetched(first: Int, step: Int) -> list[Scalar]:
        at, lines = step + 4 * own_quad, [min(first + line + n, keys - 1) for n in range(0, KEYS, ROWS)]
        if at >= depth:
            return [q.packed_zeros, *[k.packed_zeros] * len(lines)]
        return [_fetched(q, fetched_row, at, depth), *[_fetched(key_rows, (n,), at, depth) for n in lines]]

    sums = _empty(4, wide)
    for first in range(0, keys, KEYS):
        totals, coming = [constant(0, _FOUR)] * 4, fetched(first, 0)
        for step in range(0, depth, DEPTH):
            for n, packed in enumerate(coming):
                tile[own_quad, n * ROWS + line] = packed.cast(_FOUR)
            barrier()
            coming = fetched(first, step + DEPTH)
            for d in each(DEPTH // 4):
                own_keys = [tile[d, ROWS + turn * TEAM + member] for turn in range(4)]
                totals = _dotted(totals, [tile[d, first_row + r] for r in range(4)], own_keys)
            barrier()
        by_key = [[total[turn] for total in totals] for turn in range(4)]
        sums = team.absorbed(sums, by_key, rows, score, values, first, keys)

    masses, mixed = registers(sums.masses), registers([part for row in sums.mixed for part in row])
    for n in each(4 * wide):
        team.store(top + first_row + n // wide, team.column(n % wide), masses[n // wide], mixed[n], keys)


def decoding_attention(
    out: Strided,
    q: Strided,
    k: Strided,
    *operands: Strided,
    score: Fused,
    zeroed: str,
    wide: int,
    height: int,
    threads: int,
    turns: int,
    in_parts: bool,
    keys: Int,
    depth: Int,
    width: Int,
    parts: Int,
) -> None:
    """For few queries: all teams have the same rows, and share out the keys, or a part of them.

    Four members share four keys, and take turns along their depth, so that they read neighbouring quads.
    Several `turns` are under way at once only where the depth is a multiple of them.
    """
    outer, top, part, sweep = _share(out, height, parts if in_parts else 1, wide, width)
    team = Team(out, outer, threads, wide, sweep, width, zeroed)
    rows, seat = [team.row(top + r) for r in range(height)], thread() % 4
    key_rows, values, shares = k[*outer, 0], operands[-1][*outer, 0], shared((height, threads), _FOUR)
    span = (keys + parts - 1) // parts if in_parts else keys
    end = min((part + 1) * span, keys)

    sums = _empty(height, wide)
    for first in range(part * span, end, threads):
        own_keys = [min(first + thread() - seat + n, end - 1) for n in range(4)]
        totals = [constant(0, _FOUR)] * height
        for step in range(4 * seat, depth, 16 * turns):
            places = [step + 16 * turn for turn in range(turns)]
            of_keys = [[_fetched(key_rows, (key,), at, depth) for key in own_keys] for at in places]
            of_rows = [[_fetched(q, row, at, depth) for row in rows] for at in places]
            for pair in zip(of_rows, of_keys, strict=True):
                totals = _dotted(totals, *[[packed.cast(_FOUR) for packed in side] for side in pair])
        for r, total in enumerate(totals):
            shares[r, thread()] = total
        barrier()
        totals = [constant(0, _FOUR)] * height
        for other in each(4):
            totals = [total + shares[r, thread() - seat + other] for r, total in enumerate(totals)]
        own = [lanes_of(total)[seat] for total in totals]
        sums = team.absorbed(sums, [own], rows, score, values, first + thread() // TEAM * TEAM, end)

    def finish(r: Int, column: Int, peak: Scalar, mass: Scalar, total: Scalar) -> None:
        if not in_parts:
            team.store(top + r, column, mass, total, keys)
        elif team.has_row(top + r) and column < width:
            row, start = team.row(top + r), _start(part, width)
            out[Place((*row, start + 4 + column), 4)] = lanes_of(total)
            if column == 0:
                out[Place((*row, start), 4)] = [peak, mass, peak, mass]

    team.pool(sums, shares, finish)


def joined_attention(
    out: Strided, *operands: Strided, zeroed: str, keys: Int, width: Int, parts: Int, **unused: Any
) -> None:
    """Puts a row together from its parts, which the teams share out."""
    outer, number, _, sweep = _share(out, 1, 1, 1, width)
    team = Team(out, outer, THREADS, 1, sweep, width, zeroed)
    line = operands[-2][*team.row(number)]
    column = team.loaded_column(0)
    peak, mass, total = constant(-math.inf, FLOAT32), constant(0, FLOAT32), constant(0, _FOUR)
    for part in range(thread() // TEAM, parts, THREADS // TEAM):
        their_peak, their_mass, *_ = line[Place((_start(part, width),), 4)]
        their_total = as_quad(line[Place((_start(part, width) + 4 + column,), 4)])
        both = loose_max(peak, their_peak)
        fade, their_fade = team.weight(peak, both), team.weight(their_peak, both)
        peak, mass = both, mass * fade + their_mass * their_fade
        total = total * fade + their_total * their_fade

    def finish(r: Int, column: Int, peak: Scalar, mass: Scalar, total: Scalar) -> None:
        team.store(number, column, mass, total, keys)

    team.pool(Sums([peak], [mass], [[total]]), shared((1, THREADS), _FOUR), finish)
