"""A compiled graph, which a plan binds to sizes and runs. What a run needs of it is plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.backend import Backend, Program, Run, never_compiled
from ..ir.dtypes import OBJECT, DType, as_plain
from ..ir.errors import Error
from ..ir.sizes import Bound, Guard, Scope, Shape, key
from ..ir.tables import Formulas, Mismatch
from .rooms import Layout, Room
from .stages import Progress
from .values import Resident, Value, with_room

if TYPE_CHECKING:
    from ..ir.graph import Graph
    from ..ir.views import View

MOST_SHAPES = 256
_MOST_LENGTHS = 2  # the shapes that are kept where a cache grows, since those seldom come again


@dataclass(frozen=True)
class Binding:
    """A segment at one shape."""

    backend: Backend
    run: Run
    outputs: dict[Any, tuple[tuple[int, ...], DType]]
    growths: Sequence[tuple[int, Any, tuple[Layout, Layout]]] = ()  # an input, its output, and their layouts
    threads: int | None = None

    def __call__(self, values: Sequence[Value], resident: bool) -> dict[Any, Value]:
        backend, inputs = self.backend, list(values)
        for number, _, (before, _) in self.growths:
            inputs[number] = with_room(values[number], before, backend, self.threads)
        results = self.run([v.dense() if type(v) is Resident else v for v in inputs], resident)
        outputs: dict[Any, Any] = {
            name: Resident(backend, result, shape, dtype)
            if resident and dtype is not OBJECT
            else result.reshape(shape)
            for result, (name, (shape, dtype)) in zip(results, self.outputs.items(), strict=True)
        }
        for _, name, (_, after) in self.growths:
            outputs[name].room = Room(after, self.threads)
        return outputs


@dataclass(eq=False)
class Shapes:
    """Many shapes, of which few differ."""

    sizes: Formulas
    ranks: list[int]  # of the distinct ones, which lie end to end in `sizes`
    picks: list[int]

    @staticmethod
    def of(shapes: Iterable[Shape], guards: Sequence[Guard] = ()) -> Shapes:
        distinct: dict[object, tuple[int, Shape]] = {}
        picks = [distinct.setdefault(tuple(map(key, shape)), (len(distinct), shape))[0] for shape in shapes]
        sizes = Formulas.of([size for _, shape in distinct.values() for size in shape], guards)
        return Shapes(sizes, [len(shape) for _, shape in distinct.values()], picks)

    def at(self, bound: Bound, make: Callable[[Any], Any] = tuple) -> list[Any]:
        sizes = self.sizes.at(bound)
        distinct = [make(sizes[start:end]) for start, end in pairwise(accumulate(self.ranks, initial=0))]
        return list(map(distinct.__getitem__, self.picks))


@dataclass(eq=False)
class Deferred:
    """A program of a plan's last segment that is compiled at its first use, as it may have none."""

    compile: Callable[[], Program]
    scope: Scope
    _finished: Guarded | None = None

    def finished(self) -> Guarded:
        """Without a lock, which a fork could find held: threads that race compile it twice."""
        self._finished = self._finished or Guarded(self.compile(), Formulas.of([], self.scope.late_guards()))
        return self._finished

    def __call__(self, bound: Bound) -> Run:
        return self.finished()(bound)

    @property
    def so_far(self) -> Program:
        """What can be kept of it as data."""
        return self._finished or never_compiled


@dataclass(frozen=True)
class Guarded:
    """A program, with what compiling it has assumed."""

    program: Program
    guards: Formulas

    def __call__(self, bound: Bound) -> Run:
        self.guards.at(bound)
        return self.program(bound)


@dataclass(frozen=True)
class Growing:
    """A segment's other form, for runs whose outputs stay on the device."""

    program: Program
    inputs: list[int]
    outputs: list[Any]
    layouts: Shapes  # an `Append`'s sizes for each of those, under the guards of this form

    def growths(self, bound: Bound) -> list[tuple[int, Any, tuple[Layout, Layout]]]:
        """There are none at the sizes where it has to copy."""
        try:
            return list(zip(self.inputs, self.outputs, self.layouts.at(bound, _layouts), strict=True))
        except Mismatch:
            return []


def _layouts(sizes: Sequence[int]) -> tuple[Layout, Layout]:
    slabs, before, after, pitch = sizes
    return Layout(slabs, before, pitch), Layout(slabs, after, pitch)


@dataclass(eq=False)
class Segment:
    backend: Backend
    threads: int | None
    inputs: list[int]  # the numbers of their buffers
    outputs: dict[Any, DType]
    dimensions: list[str]  # only those that it uses, so that a change in another one costs nothing here
    shapes: Shapes  # of the outputs, under the guards that were left since the segment before
    program: Program
    growing: Growing | None = None
    is_read: bool = False  # whether, as a stage, it leaves its outputs on the host
    # What it was made from. No run needs these.
    graph: Graph = field(init=False, repr=False)
    results: Sequence[View] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Not a bound method, or its weights would wait for the collector of cycles.
        parts = (
            self.backend,
            self.threads,
            self.outputs,
            self.dimensions,
            self.shapes,
            self.program,
            self.growing,
        )
        self._at = lru_cache(_MOST_LENGTHS if self.growing else MOST_SHAPES)(partial(_bind, *parts))
        self._recent: tuple[list[int], ...] = ()

    def bind(self, progress: Progress, resident: bool = False) -> tuple[Binding, list[Value]]:
        """Its binding at the present sizes, and its inputs. Only a `resident` run may be in place."""
        sizes = list(map(progress.sizes.__getitem__, self.dimensions))
        self._recent = *self._recent[-2:], sizes
        if (binding := self._at(resident and self.growing is not None, *sizes)) is None:
            raise Mismatch
        return binding, list(map(progress.values.__getitem__, self.inputs))

    def anticipate(self) -> None:
        """If its sizes have twice grown alike, bind the next ones now, while the device is at work."""
        if self.growing and len(recent := self._recent) == 3:
            first, second = (list(map(operator.sub, b, a)) for a, b in pairwise(recent))
            if first == second and min(second, default=0) >= 0:  # one that shrinks might pass zero
                with suppress(Error):  # which the run itself will raise, if it comes
                    self._at(True, *map(operator.add, recent[-1], second))

    def __call__(self, progress: Progress) -> None:
        """Run it as a stage. Its outputs' names are then the numbers of their buffers."""
        binding, inputs = self.bind(progress)
        progress.values.update(binding(inputs, not self.is_read))


def _bind(
    backend: Backend,
    threads: int | None,
    outputs: dict[Any, DType],
    dimensions: list[str],
    shapes: Shapes,
    program: Program,
    growing: Growing | None,
    may_grow: bool,
    *sizes: int,
) -> Binding | None:
    bound = Bound(dict(zip(dimensions, sizes, strict=True)))
    try:
        specs = dict(zip(outputs, zip(shapes.at(bound), outputs.values(), strict=True), strict=True))
        if may_grow and growing and (growths := growing.growths(bound)):
            return Binding(backend, growing.program(bound), specs, growths, threads)
        return Binding(backend, program(bound), specs)
    except Mismatch:
        return None


def nothing(bound: Bound) -> Run:
    return lambda inputs, resident: []


@dataclass(frozen=True)
class PassingBits:
    """Takes host arrays of coded types to a program as their bits, and gives its outputs these types."""

    program: Program
    dtypes: Sequence[DType]

    def __call__(self, bound: Bound) -> Run:
        return partial(self._run, self.program(bound))

    def _run(self, run: Run, inputs: Sequence[Any], resident: bool) -> list[Any]:
        results = run([as_plain(v) if isinstance(v, np.ndarray) else v for v in inputs], resident)
        return [r if resident else r.view(dtype) for r, dtype in zip(results, self.dtypes, strict=True)]
