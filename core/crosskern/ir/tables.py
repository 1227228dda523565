"""Many sizes as plain data: formulas over numbered values, which need no `Symbolic` to be worked out.

They remember their last shape. At the next they work out only the distinct sizes that depend on a dimension
which has changed, so a decoder's new length costs nothing for the steps that do not see it. Their memory is
replaced whole and never changed, so threads need no lock.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from .dtypes import Array
from .sizes import Atom, Bound, Guard, Relation, Size, Symbolic, dimensions_of, key, wrapped

_MOST_UPDATES = 16  # sets of dimensions that have changed together

Sum: TypeAlias = tuple[
    tuple[int, tuple[int, ...]], ...
]  # each term's factor, and the values that it multiplies


class Mismatch(Exception):
    """The plan was built on an assumption that does not hold in this run."""


class NotData(Exception):
    """A plan holds a closure, or some other object that only this process has."""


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


@dataclass(eq=False)
class Formulas:
    """Its values are the dimensions', and then one for each formula, which reads only earlier ones."""

    dimensions: list[str]
    formulas: list[Formula]
    results: list[int]  # the numbers of the values that it gives

    def __post_init__(self) -> None:
        self._updates: dict[tuple[bool, ...], list[tuple[int, Formula]]] = {}  # by the dimensions that change
        self._last: tuple[list[int] | None, list[int], list[int]] = None, [], []

    @staticmethod
    def of(sizes: Iterable[Size], guards: Sequence[Guard] = ()) -> "Formulas":
        """The guards come first and in order, since one may keep what follows from dividing by zero."""
        sizes = list(sizes)
        distinct = {key(size): size for size in sizes}
        writer = _Writer(dimensions_of(*distinct.values(), *(size for size, _, _ in guards)))
        for size, relation, outcome in guards:
            writer.add(_Check(relation, outcome), [size])
        numbers = {name: writer.add(None, [size]) for name, size in distinct.items()}
        return Formulas(writer.dimensions, writer.formulas, [numbers[key(size)] for size in sizes])

    def at(self, bound: Bound) -> list[int]:
        """The sizes, in a list that must not be changed. Raises `Mismatch` unless the guards hold."""
        dimensions = list(map(bound.dimensions.__getitem__, self.dimensions))
        before, values, results = self._last
        if dimensions == before:
            return results
        update: Iterable[tuple[int, Formula]]
        if before is None:
            values, update = dimensions + [0] * len(self.formulas), enumerate(self.formulas, len(dimensions))
        else:
            changed = tuple(map(operator.ne, dimensions, before))
            values, update = (
                dimensions + values[len(before) :],
                self._updates.get(changed) or self._update(changed),
            )
        for number, (function, arguments) in update:
            totals = []
            for terms in arguments:  # plain loops, which are the fastest
                total = 0
                for factor, others in terms:
                    for other in others:
                        factor *= values[other]
                    total += factor
                totals.append(total)
            values[number] = function(*totals) if function else total
        results = list(map(values.__getitem__, self.results))
        self._last = dimensions, values, results
        return results

    def _update(self, changed: tuple[bool, ...]) -> list[tuple[int, Formula]]:
        is_stale = list(changed)
        for _, arguments in self.formulas:
            is_stale.append(any(is_stale[n] for terms in arguments for _, others in terms for n in others))
        update = [pair for pair in enumerate(self.formulas, len(changed)) if is_stale[pair[0]]]
        self._updates = (self._updates if len(self._updates) < _MOST_UPDATES else {}) | {changed: update}
        return update


@dataclass(eq=False)
class Table:
    """A long array of sizes, of which few are free, and fewer distinct."""

    fixed: Array  # with 0 for each size that is free
    distinct: Formulas
    places: list[list[int]]  # of each of those

    def __post_init__(self) -> None:
        self._indices = [np.array(each, np.intp) for each in self.places]
        self._last = [0] * len(self.places), self.fixed

    @staticmethod
    def of(sizes: Sequence[Size]) -> "Table":
        places: defaultdict[str, list[int]] = defaultdict(list)
        for place, size in enumerate(sizes):
            if isinstance(size, Symbolic):
                places[size.key].append(place)
        return Table(
            np.array([0 if isinstance(size, Symbolic) else size for size in sizes], np.int64),
            Formulas.of(sizes[each[0]] for each in places.values()),
            list(places.values()),
        )

    def at(self, bound: Bound) -> Array:
        """The sizes, in an array of int64 that must not be changed."""
        distinct, (before, sizes) = self.distinct.at(bound), self._last
        if distinct != before:
            sizes = sizes.copy()
            for places, size in compress(
                zip(self._indices, distinct, strict=True), map(operator.ne, distinct, before)
            ):
                sizes[places] = wrapped(size)
            self._last = distinct, sizes
        return sizes


class _Writer:
    def __init__(self, dimensions: Iterable[str]) -> None:
        self.dimensions = sorted(dimensions)
        self.formulas: list[Formula] = []
        self._atoms = {name: number for number, name in enumerate(self.dimensions)}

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
