"""The `reference` backend: the graph as the definitions built it, node by node, in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..ir.backend import Backend, HostBackend, Program
from ..ir.code import Custom
from ..ir.dtypes import Array
from ..ir.graph import Graph, Node
from ..ir.primitives import Primitive
from ..ir.sizes import Size
from ..ir.views import Buffer, View
from .primitives import compute


@dataclass(frozen=True, eq=False)
class Probe(Primitive):
    """Shows its operands to `see`, and gives the first. Only this backend has it."""

    see: Callable[..., None]
    is_foldable: ClassVar[bool] = False


def compute_all(node: Node, operands: Sequence[Array], value: Callable[[Size], int]) -> Sequence[Array]:
    """Each of the node's outputs."""
    match node.primitive:
        case Custom():
            from .interpreter import interpret  # few programs need it

            return interpret(node, operands, value)
        case Probe(see):
            see(*operands)
            return operands[:1]
    return [compute(node, operands, value)]


class Memory:
    """The elements of buffers, as flat arrays."""

    def __init__(self, value: Callable[[Size], int] = int) -> None:
        self.flat: dict[Buffer, Array] = {}
        self._value = value

    def read(self, view: View) -> Array:
        data = view.buffer.data
        return view.over(self.flat[view.buffer] if data is None else data, self._value)

    def write(self, view: View, elements: Array) -> None:
        if view.buffer not in self.flat:
            self.flat[view.buffer] = np.zeros(self._value(view.buffer.size), elements.dtype)
        view.over(self.flat[view.buffer], self._value)[...] = elements

    def run(self, node: Node) -> None:
        results = compute_all(node, [self.read(view) for view in node.operands], self._value)
        for view, elements in zip(node.outputs, results, strict=True):
            self.write(view, elements)


class Reference(HostBackend):
    def compile(self, graph: Graph, threads: int | None) -> Program:
        last_reader = {view.buffer: node for node in graph.nodes for view in node.operands}
        for view in graph.outputs:
            last_reader.pop(view.buffer, None)

        def run(value: Callable[[Size], int], inputs: Sequence[Array]) -> list[Array]:
            memory = Memory(value)
            memory.flat.update(
                zip((view.buffer for view in graph.inputs), map(np.ravel, inputs), strict=True)
            )
            for node in graph.nodes:
                memory.run(node)
                for view in node.operands:
                    if last_reader.get(view.buffer) is node:
                        memory.flat.pop(view.buffer, None)
            return [memory.flat[view.buffer] for view in graph.outputs]

        return lambda bound: lambda inputs, resident: run(bound, inputs)


def devices() -> Sequence[Backend]:
    return [Reference("reference", f"NumPy {np.__version__}", wants_passes=False)]
