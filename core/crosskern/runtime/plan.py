"""One graph, compiled for one backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from .. import passes
from ..definitions.builder import Builder
from ..ir.backend import Backend, Run
from ..ir.dtypes import Array, DType
from ..ir.errors import Unsupported
from ..ir.graph import Node
from ..ir.spec import Spec
from ..ir.views import View
from .values import Resident, Value, on_host

Trace: TypeAlias = Callable[[Sequence[View]], dict[str, View]]  # adds nodes to the current graph


def refusals(nodes: Iterable[Node], backend: Backend) -> list[str]:
    return list(dict.fromkeys(f"{node.label}: {why}" for node in nodes if (why := backend.refusal(node))))


def _flat(value: Value) -> Array:
    return on_host(value).reshape(-1)


@dataclass(frozen=True)
class Binding:
    """A plan at one shape."""

    plan: "Plan"
    run: Run
    outputs: dict[str, tuple[tuple[int, ...], DType]]

    def __call__(self, values: Sequence[Value]) -> dict[str, Value]:
        resident = any(isinstance(value, Resident) for value in values)
        results = self.run([v.storage if isinstance(v, Resident) else v for v in values], resident)
        return {
            name: Resident(self.plan.backend, result, shape, dtype) if resident else result.reshape(shape)
            for result, (name, (shape, dtype)) in zip(results, self.outputs.items(), strict=True)
        }


class Plan:
    """Built for `values`. It also serves any others that fit `specs`, where its guards hold."""

    def __init__(
        self,
        trace: Trace,
        specs: Sequence[Spec],
        values: Sequence[Value],
        backend: Backend,
        threads: int | None,
        fast: bool,
    ) -> None:
        builder = Builder()
        with builder.activated():
            for spec, value in zip(specs, values, strict=True):
                dimensions = zip(spec.shape, value.shape, strict=True)
                shape = [
                    builder.scope.dimension(d, size) if isinstance(d, str) else size for d, size in dimensions
                ]
                builder.input(shape, value.dtype, partial(_flat, value))
            results = trace(builder.inputs)
            graph = builder.finish(list(results.values()))
        if reasons := refusals(graph.nodes, backend):
            raise Unsupported("\n".join(reasons))
        self.backend, self.specs = backend, specs
        self.graph = passes.prepare(graph, backend, fast=fast) if backend.wants_passes else graph
        self._program = backend.compile(self.graph, threads)
        self._names, self._scope, self._pinned = list(results), builder.scope, builder.pinned

    @property
    def has_pins(self) -> bool:
        """Whether it holds only for certain values of some input."""
        return bool(self._pinned)

    def suits_pinned(self, values: Sequence[Value]) -> bool:
        return all(_flat(values[i]).tobytes() == pinned.tobytes() for i, pinned in self._pinned.items())

    def bind(self, values: Sequence[Value]) -> Binding | None:
        sizes: dict[object, int] = {}
        for spec, value in zip(self.specs, values, strict=True):
            if spec.dtype != value.dtype or len(spec.shape) != len(value.shape):
                return None
            for dimension, size in zip(spec.shape, value.shape, strict=True):
                if size != (sizes.setdefault(dimension, size) if isinstance(dimension, str) else dimension):
                    return None
        bound = self._scope.bind(sizes)
        if bound is None or not self.suits_pinned(values):
            return None
        outputs = ((tuple(map(bound, view.shape)), view.dtype) for view in self.graph.outputs)
        return Binding(self, self._program(bound), dict(zip(self._names, outputs, strict=True)))
