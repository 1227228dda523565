"""The parts that a plan runs in turn. Most plans are a single segment."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

from .. import passes
from ..definitions.families.sequences import absent
from ..definitions.static import encoded
from ..ir.backend import Backend, Program, Run
from ..ir.dtypes import OBJECT, Array, DType
from ..ir.errors import Unsupported, blamed_on
from ..ir.graph import Graph
from ..ir.sizes import Bound, Guard, Scope, Size, dimensions_of
from ..ir.views import Buffer, View
from .support import Target, summary, supported
from .values import Resident, Value, on_host, reshaped

Dimensions: TypeAlias = Sequence[int | str]  # a shape, with a name for each size that a plan leaves free
Trace: TypeAlias = Callable[[Sequence[View]], dict[str, View]]  # adds nodes to the current graph
Generalise: TypeAlias = Callable[[Sequence[Value]], list[Dimensions]]  # the shapes to build a plan for

MOST_SHAPES = 256


class Mismatch(Exception):
    """The plan was built on an assumption that does not hold in this run."""


@dataclass
class Progress:
    """How far one run of a plan has come."""

    entropy: Callable[[int], Array]  # the same for the same number, until the run ends
    sizes: dict[str, int] = field(default_factory=dict)  # the free dimensions, by key
    values: dict[Buffer, Value] = field(default_factory=dict)

    def size_of(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        return Bound({key: self.sizes[key] for key in dimensions_of(size)})(size)

    def value_of(self, view: View) -> Value:
        """Of a constant, or of a dense view that an earlier stage has left."""
        if view.data is not None:
            return view.data.copy()
        return reshaped(self.values[view.buffer], tuple(map(self.size_of, view.shape)))


Stage: TypeAlias = Callable[[Progress], None]


@dataclass(frozen=True)
class Binding:
    """A segment at one shape."""

    backend: Backend
    run: Run
    outputs: dict[Any, tuple[tuple[int, ...], DType]]

    def __call__(self, values: Sequence[Value], resident: bool) -> dict[Any, Value]:
        results = self.run([v.storage if isinstance(v, Resident) else v for v in values], resident)
        return {
            name: Resident(self.backend, result, shape, dtype)
            if resident and dtype is not OBJECT
            else result.reshape(shape)
            for result, (name, (shape, dtype)) in zip(results, self.outputs.items(), strict=True)
        }


def _nothing(bound: Bound) -> Run:
    return lambda inputs, resident: []


def _tensors(views: Iterable[View]) -> tuple[View, ...]:
    return tuple(view for view in views if view.dtype != OBJECT)


def _passing_objects(program: Program, graph: Graph) -> Program:
    """Takes sequences and absent optionals past a program that has only the graph's tensors."""
    places = {view.buffer: place for place, view in enumerate(graph.inputs)}
    tensors = [places[view.buffer] for view in _tensors(graph.inputs)]

    def run(inner: Run, inputs: Sequence[Any], resident: bool) -> list[Any]:
        results = iter(inner([inputs[place] for place in tensors], resident))
        return [
            next(results) if view.dtype != OBJECT else inputs[places[view.buffer]] if view.rank else absent()
            for view in graph.outputs
        ]

    return lambda bound: partial(run, program(bound))


def _bind(
    backend: Backend,
    program: Program,
    guards: list[Guard],
    outputs: dict[Any, View],
    keys: list[str],
    *sizes: int,
) -> Binding | None:
    bound = Bound(dict(zip(keys, sizes, strict=True)))
    if not bound.meets(guards):
        return None
    shapes = {name: (tuple(map(bound, view.shape)), view.dtype) for name, view in outputs.items()}
    return Binding(backend, program(bound), shapes)


class Segment:
    """A compiled graph, with the guards that were left since the segment before. `ends` are the user's."""

    def __init__(
        self, graph: Graph, names: Iterable[Any], target: Target, scope: Scope, ends: Collection[Buffer]
    ) -> None:
        backend = target.backend
        self._inputs, self.outputs = graph.inputs, dict(zip(names, graph.outputs, strict=True))
        dimensions, outside = graph.dimensions, Graph(graph.inputs, graph.outputs, ())
        graph = replace(graph, inputs=_tensors(graph.inputs), outputs=_tensors(graph.outputs))
        graph, refusals = supported(graph, target, ends)
        if refusals:
            raise Unsupported(*summary(refusals))
        program: Program = _nothing
        if graph.nodes:
            graph = passes.prepare(graph, backend, fast=target.fast) if backend.wants_passes else graph
            program = backend.compile(graph, target.threads)
        if any(view.dtype == OBJECT for view in (*outside.inputs, *outside.outputs)):
            program = _passing_objects(program, outside)
        self.graph, guards = graph, scope.new_guards()
        # Only the dimensions that it uses, so that a change in another one costs nothing here.
        self._keys = list(dimensions | dimensions_of(*(size for size, _, _ in guards)))
        self._at = lru_cache(MOST_SHAPES)(partial(_bind, backend, program, guards, self.outputs, self._keys))

    def bind(self, progress: Progress) -> tuple[Binding, list[Value]]:
        """The segment's binding at the present sizes, and its inputs."""
        if (binding := self._at(*map(progress.sizes.__getitem__, self._keys))) is None:
            raise Mismatch
        return binding, [progress.values[view.buffer] for view in self._inputs]

    def __call__(self, progress: Progress) -> None:
        """Run it as a stage. Its outputs' names are then their buffers."""
        binding, inputs = self.bind(progress)
        progress.values.update(binding(inputs, True))


def words_of(value: Value) -> list[int]:
    return [int(encoded(element, value.dtype)) for element in on_host(value).reshape(-1).tolist()]


def read_back(buffer: Buffer, keys: Sequence[str], progress: Progress) -> None:
    if len(words := words_of(progress.values[buffer])) != len(keys):
        raise Mismatch
    progress.sizes.update(zip(keys, words, strict=True))


def draw_entropy(buffer: Buffer, number: int, progress: Progress) -> None:
    progress.values[buffer] = progress.entropy(number)


@dataclass(frozen=True)
class Opaque:
    """A stage that runs Python. The sizes of its results are new free dimensions, with these keys."""

    run: Callable[[Progress], list[Value]]
    origin: str
    results: Sequence[View]
    keys: Sequence[Sequence[str]]

    def __call__(self, progress: Progress) -> None:
        with blamed_on(self.origin):
            values = self.run(progress)
        for view, keys, value in zip(self.results, self.keys, values, strict=True):
            if (view.rank, view.dtype) != (len(value.shape), value.dtype):
                raise Mismatch
            progress.values[view.buffer] = value
            progress.sizes.update(zip(keys, value.shape, strict=True))
