"""Many sizes as plain data: formulas over numbered values, which need no `Symbolic` to be worked out.

A table remembers its last shape. At the next it works out only the distinct sizes that depend on a dimension
which has changed, so a decoder's new length costs nothing for the steps that do not see it.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .dtypes import Array
from .sizes import Atom, Bound, Guard, Relation, Size, Symbolic, dimensions_of, wrapped

_MOST_UPDATES = 16  # sets of dimensions that have changed together

Sum: TypeAlias = tuple[
    tuple[int, tuple[int, ...]], ...
]  # each term's factor, and the values that it multiplies


class Mismatch(Exception):
    """The plan was built on an assumption that does not hold in this run."""


class Formula(NamedTuple):
    """`function(*arguments)`, or without a function its one argument."""

    function: Callable[..., int] | None
    arguments: tuple[Sum, ...]


@dataclass(frozen=True)
class _Check:
    relation: Relation
    outcome: bool

    def __call__(self, size: int) -> int:
        if self.relation(size, 0) != self.outcome:
            raise Mismatch
        return 0


class _Update(NamedTuple):
    """What to do when some of the dimensions change."""

    formulas: list[tuple[int, Formula]]  # each with the number of its value
    shown: list[int]  # the values among those that are in the table
    places: Array
    picks: Array  # for each place, one of `shown`


@dataclass(eq=False)
class Table:
    """Its values are the dimensions', and then one for each formula, which reads only earlier ones."""

    dimensions: list[str]
    formulas: list[Formula]
    fixed: Array  # the sizes, with 0 for those that are free
    places: Array  # of the free ones
    numbers: Array  # of their values

    def __post_init__(self) -> None:
        self.fixed.flags.writeable = False
        self._updates: dict[tuple[bool, ...], _Update] = {}
        # Replaced whole and never changed, so that threads need no lock.
        self._last: tuple[Sequence[int | None], list[int], Array]
        self._last = (
            [None] * len(self.dimensions),
            [0] * (len(self.dimensions) + len(self.formulas)),
            self.fixed,
        )

    @staticmethod
    def of(sizes: Sequence[Size], guards: Sequence[Guard] = ()) -> "Table":
        """The guards come first and in order, since one may keep what follows from dividing by zero."""
        free = {place: size for place, size in enumerate(sizes) if isinstance(size, Symbolic)}
        distinct = {size.key: size for size in free.values()}
        writer = _Writer(dimensions_of(*distinct.values(), *(size for size, _, _ in guards)))
        for size, relation, outcome in guards:
            writer.add(_Check(relation, outcome), [size])
        numbers = {key: writer.add(None, [size]) for key, size in distinct.items()}
        return Table(
            writer.dimensions,
            writer.formulas,
            np.array([0 if isinstance(size, Symbolic) else size for size in sizes], np.int64),
            np.array(list(free), np.intp),
            np.array([numbers[size.key] for size in free.values()], np.intp),
        )

    def at(self, bound: Bound) -> Array:
        """The sizes in int64, read-only. Raises `Mismatch` unless the guards hold."""
        dimensions = list(map(bound.dimensions.__getitem__, self.dimensions))
        before, values, sizes = self._last
        if dimensions == before:
            return sizes
        changed = tuple(map(operator.ne, dimensions, before))
        update = self._updates.get(changed) or self._update(changed)
        values = dimensions + values[len(dimensions) :]
        for number, (function, arguments) in update.formulas:
            totals = []
            for terms in arguments:  # plain loops, which are the fastest
                total = 0
                for factor, others in terms:
                    for other in others:
                        factor *= values[other]
                    total += factor
                totals.append(total)
            values[number] = function(*totals) if function else total
        try:
            shown = np.array([values[number] for number in update.shown], np.int64)
        except OverflowError:
            shown = np.array([wrapped(values[number]) for number in update.shown], np.int64)
        sizes = sizes.copy()
        sizes[update.places] = shown[update.picks]
        sizes.flags.writeable = False
        self._last = dimensions, values, sizes
        return sizes

    def _update(self, changed: tuple[bool, ...]) -> _Update:
        is_stale = list(changed)
        for _, arguments in self.formulas:
            is_stale.append(any(is_stale[n] for terms in arguments for _, others in terms for n in others))
        formulas = [pair for pair in enumerate(self.formulas, len(changed)) if is_stale[pair[0]]]
        stale = np.array(is_stale)[self.numbers]
        shown, picks = np.unique(self.numbers[stale], return_inverse=True)
        update = _Update(formulas, shown.tolist(), self.places[stale], picks)
        self._updates = (self._updates if len(self._updates) < _MOST_UPDATES else {}) | {changed: update}
        return update


class _Writer:
    def __init__(self, dimensions: Iterable[str]) -> None:
        self.dimensions = sorted(dimensions)
        self.formulas: list[Formula] = []
        self._atoms = {key: number for number, key in enumerate(self.dimensions)}

    def add(self, function: Callable[..., int] | None, arguments: Sequence[Size]) -> int:
        """Returns the number of its value."""
        self.formulas.append(Formula(function, tuple(map(self._sum, arguments))))
        return len(self.dimensions) + len(self.formulas) - 1

    def _sum(self, size: Size) -> Sum:
        terms = size.terms if isinstance(size, Symbolic) else {(): size}
        return tuple((factor, tuple(map(self._atom, atoms))) for atoms, factor in terms.items())

    def _atom(self, atom: Atom) -> int:
        pending = [atom]
        while atom.key not in self._atoms:  # a chain of functions is too deep for recursion
            last = pending[-1]
            if missing := [other for other in last.sources if other.key not in self._atoms]:
                pending += missing
            elif pending.pop().key not in self._atoms:
                self._atoms[last.key] = self.add(last.function, last.arguments)
        return self._atoms[atom.key]
