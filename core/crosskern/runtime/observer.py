"""A backend that runs another and looks on, so that it sees every segment of a plan, in loops too."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from .. import passes
from ..ir.backend import HostBackend, Program
from ..ir.dtypes import Array, DType
from ..ir.graph import Graph, Node
from ..ir.sizes import Bound
from ..ir.views import Buffer, View
from ..passes.copies import starting_fills
from ..reference.backend import Memory
from .target import Target


class Part:
    """One segment of a plan. Its steps are the nodes after fusion, each of which lowers to a few kernels."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._target = target
        self.history = [("", graph)]  # the graph after each pass
        if target.backend.wants_passes:
            for name, rewrite in passes.rewrites(target.backend, fast=target.fast):
                self.history.append((name, graph := rewrite(graph)))
        self.graph, self.lowered = graph, self._lower(graph)
        self.alone = cache(self._alone)
        self.program = cache(lambda graph: target.backend.compile(graph, target.threads))

    @property
    def steps(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.output.buffer.data is None]

    def _lower(self, graph: Graph) -> Graph:
        return passes.lower(graph, self._target.backend, fast=self._target.fast)

    def _alone(self, node: Node) -> Graph:
        """With the same shapes and strides, it gets the same kernels as in the plan."""
        outputs = [replace(view, buffer=Buffer(view.buffer.size, view.dtype)) for view in node.outputs]
        variables = dict.fromkeys(view.buffer for view in node.operands if view.buffer.data is None)
        alone = node.with_views([*node.operands, *outputs])
        ends = (tuple(map(View.whole, buffers)) for buffers in (variables, (v.buffer for v in outputs)))
        return self._lower(Graph(next(ends), next(ends), (*starting_fills(alone), alone)))

    def step_through(self, memory: Memory, bound: Bound) -> Iterator[tuple[Node, list[Array]]]:
        """Each step with work to do, and what the backend makes of it alone. `memory` has its operands."""
        kept = {view.buffer for view in self.graph.outputs}
        last_use = {view.buffer: node for node in self.steps for view in node.views}
        for node in self.steps:
            results = [np.empty(tuple(map(bound, view.shape)), view.dtype) for view in node.outputs]
            if any(result.size for result in results):
                graph = self.alone(node)
                flats = self.program(graph)(bound)([memory.flat[v.buffer] for v in graph.inputs], False)
                results = [view.over(flat, bound) for view, flat in zip(node.outputs, flats, strict=True)]
                yield node, results
            for view, result in zip(node.outputs, results, strict=True):
                memory.write(view, result)
            for buffer in {view.buffer for view in node.operands} - kept:
                if last_use[buffer] is node:
                    memory.flat.pop(buffer, None)


@dataclass(eq=False)
class Observer(HostBackend):
    target: Target = field(kw_only=True)
    wants_passes: bool = False  # it runs them itself, to keep what each one leaves

    @abstractmethod
    def observe(self, part: Part, memory: Memory, bound: Bound) -> None:
        """Called at each run of a part. `memory` has its inputs."""

    def run(self, part: Part, memory: Memory, bound: Bound) -> list[Array]:
        """The part's outputs."""
        inputs = [memory.flat[view.buffer] for view in part.graph.inputs]
        outputs = part.program(part.lowered)(bound)(inputs, False)
        self.observe(part, memory, bound)
        return outputs

    @property
    def accumulates(self) -> bool:  # type: ignore[override]
        return self.target.backend.accumulates

    def stored(self, dtype: DType) -> DType:
        return self.target.backend.stored(dtype)

    def refusal(self, node: Node) -> str | None:
        return self.target.backend.refusal(node)

    def compile(self, graph: Graph, threads: int | None) -> Program:
        part = Part(graph, self.target)

        def run(bound: Bound, inputs: Sequence[Array]) -> list[Array]:
            memory = Memory(bound)
            memory.flat.update(
                zip((view.buffer for view in graph.inputs), map(np.ravel, inputs), strict=True)
            )
            return self.run(part, memory, bound)

        return lambda bound: lambda inputs, resident: run(bound, inputs)
