"""The backend. It imports the kernels only to plan a graph, since a cached plan needs none of them."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from crosskern.ir import backend
from crosskern.ir.sizes import Bound, Scope

from .machine import processor, usable_cores

if TYPE_CHECKING:
    from crosskern.ir.graph import Graph, Node


class Cpu(backend.HostBackend):
    accumulates = looks_up_bytes = runs_loops = True

    def obstacle(self) -> str | None:
        try:
            import_module(".compiler", __package__)
        except ImportError as error:
            return f"numba failed to load: {error!r}"
        return None

    def fingerprint(self) -> backend.Fingerprint:
        return backend.Fingerprint(__package__, ("numba", "llvmlite"), repr((processor(), usable_cores())))

    def fuses_attention(self, node: Node) -> bool:
        from . import planning

        return planning.fuses_attention(self, node)

    def joined(self, graph: Graph) -> Graph:
        from .kernels.indexed import fuse_gathers
        from .kernels.planar import keep_planes

        return keep_planes(fuse_gathers(graph))

    def lower(self, node: Node, fast: bool) -> Iterator[Node]:
        from . import planning

        return planning.lower(self, node, fast)

    def compile(self, graph: Graph, threads: int | None) -> backend.Program:
        from . import planning

        return planning.program(self, graph, threads or usable_cores())

    def compile_loop(
        self, body: Graph, threads: int | None, states: int, is_conditional: bool, scope: Scope
    ) -> backend.LoopProgram:
        from . import loops, planning

        return loops.CpuLoop(
            planning.loop_body(self, body, threads or usable_cores()), states, is_conditional
        )

    def kernel_name(self, node: Node, bound: Bound) -> str:
        from . import planning

        return type(planning.step_for(self, node, usable_cores()).kernel).__name__.strip("_")
