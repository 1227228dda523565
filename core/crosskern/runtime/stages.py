"""The parts that a plan runs in turn. Most plans are a single segment."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeAlias

from .. import passes
from ..definitions.static import encoded
from ..ir.backend import Backend, Program, Run
from ..ir.dtypes import Array, DType
from ..ir.errors import Unsupported
from ..ir.graph import Graph, Node
from ..ir.sizes import Bound, Guard, Scope
from ..ir.views import Buffer, View
from .values import Resident, Value, on_host

MOST_SHAPES = 256


class Mismatch(Exception):
    """The plan was built on an assumption that does not hold in this run."""


@dataclass(frozen=True)
class Target:
    """What to compile for."""

    backend: Backend
    threads: int | None = None
    fast: bool = False
    random_bytes: Callable[[int], bytes] = os.urandom  # for the random operators that have no seed


@dataclass
class Progress:
    """How far one run of a plan has come."""

    entropy: Callable[[int], Array]  # the same for the same number, until the run ends
    sizes: dict[str, int] = field(default_factory=dict)  # the free dimensions, by key
    values: dict[Buffer, Value] = field(default_factory=dict)


Stage: TypeAlias = Callable[[Progress], None]


def refusals(nodes: Iterable[Node], backend: Backend) -> list[str]:
    return list(dict.fromkeys(f"{node.label}: {why}" for node in nodes if (why := backend.refusal(node))))


@dataclass(frozen=True)
class Binding:
    """A segment at one shape."""

    backend: Backend
    run: Run
    outputs: dict[Any, tuple[tuple[int, ...], DType]]

    def __call__(self, values: Sequence[Value], resident: bool) -> dict[Any, Value]:
        results = self.run([v.storage if isinstance(v, Resident) else v for v in values], resident)
        return {
            name: Resident(self.backend, result, shape, dtype) if resident else result.reshape(shape)
            for result, (name, (shape, dtype)) in zip(results, self.outputs.items(), strict=True)
        }


def _nothing(bound: Bound) -> Run:
    return lambda inputs, resident: []


def _bind(
    backend: Backend, program: Program, guards: list[Guard], outputs: dict[Any, View], *sizes: tuple[str, int]
) -> Binding | None:
    bound = Bound(dict(sizes))
    if not bound.meets(guards):
        return None
    shapes = {name: (tuple(map(bound, view.shape)), view.dtype) for name, view in outputs.items()}
    return Binding(backend, program(bound), shapes)


class Segment:
    """A compiled graph, with the guards that were left since the segment before."""

    def __init__(self, graph: Graph, names: Iterable[Any], target: Target, scope: Scope) -> None:
        backend = target.backend
        if reasons := refusals(graph.nodes, backend):
            raise Unsupported(*reasons)
        program: Program = _nothing
        if graph.nodes:
            graph = passes.prepare(graph, backend, fast=target.fast) if backend.wants_passes else graph
            program = backend.compile(graph, target.threads)
        self.graph, self.outputs = graph, dict(zip(names, graph.outputs, strict=True))
        self._at = lru_cache(MOST_SHAPES)(partial(_bind, backend, program, scope.new_guards(), self.outputs))

    def bind(self, progress: Progress) -> tuple[Binding, list[Value]]:
        """It at the present sizes, and its inputs."""
        if (binding := self._at(*progress.sizes.items())) is None:
            raise Mismatch
        return binding, [progress.values[view.buffer] for view in self.graph.inputs]

    def __call__(self, progress: Progress) -> None:
        """As a stage, whose outputs are named by their buffers."""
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
