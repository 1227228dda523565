"""Graphs of primitives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .axes import Axis
from .errors import Error
from .expressions import constant, operand
from .primitives import Map, Primitive
from .sizes import Size, Symbolic, dimensions_of, is_fixed, larger
from .views import Buffer, View

MOST_OPERANDS = 6  # with its output and a fault flag, a node then fits WebGPU's eight bindings


@dataclass(frozen=True, eq=False)
class Node:
    primitive: Primitive
    operands: tuple[View, ...]
    output: View
    origins: tuple[str, ...]  # the user's operators or nodes that it came from
    other_outputs: tuple[View, ...] = ()  # only a user's kernel has any

    @property
    def outputs(self) -> tuple[View, ...]:
        return self.output, *self.other_outputs

    @property
    def views(self) -> tuple[View, ...]:
        return *self.operands, self.output, *self.other_outputs

    def with_views(self, views: Iterable[View]) -> Node:
        views, count = tuple(views), len(self.operands)
        return replace(self, operands=views[:count], output=views[count], other_outputs=views[count + 1 :])

    @property
    def axes(self) -> list[Axis] | None:
        """Its loops, or None if it is opaque."""
        return self.primitive.axes(self.operands, self.output)

    @property
    def label(self) -> str:
        return ", ".join(self.origins)

    @property
    def is_constant(self) -> bool:
        """Whether it writes the same on every run."""
        output = self.output
        leaves = (leaf.value for expr in self.primitive.expressions for leaf in expr.walk())
        sizes = (output.buffer.size, output.offset, *output.shape, *output.strides)
        are_known = all(view.data is not None and not view.buffer.stays_packed for view in self.operands)
        return self.primitive.is_foldable and are_known and is_fixed(*sizes, *leaves)

    def copy(self, source: View, target: View) -> Node:
        """A node that copies, converting the type, on behalf of this one."""
        return Node(Map(operand(0, source.dtype).cast(target.dtype)), (source,), target, self.origins)

    def fill(self, value: float, target: View) -> Node:
        """A node that fills, on behalf of this one."""
        return Node(Map(constant(value, target.dtype)), (), target, self.origins)

    def fault(self, site: int = 0) -> Error:
        """The primitive's error, in this node's name."""
        error = self.primitive.fault(site)
        return type(error)(f"{self.label}: {error}")


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. Inputs and outputs are dense, and each has a buffer of its own.

    The exception is an output that is written in place, which has its input's (`passes/appends.py`).
    Until Concat and Pad are expanded, one node writes each buffer, and all of it.
    """

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    nodes: tuple[Node, ...]
    slots: tuple[tuple[Buffer, ...], ...] = field(default=())  # the memory plan: buffers that share memory
    batch: Symbolic | None = None  # the first dimension of all inputs and outputs, if its items never meet
    rounded: tuple[str, ...] = ()  # the user's nodes whose float64 is computed in float32
    is_eager: bool = False  # made for one call's shapes, which may never come again

    @property
    def dimensions(self) -> frozenset[str]:
        """The keys of the free dimensions that it depends on."""
        views = [*self.inputs, *self.outputs, *(v for n in self.nodes for v in n.views)]
        held = (size for node in self.nodes for size in node.primitive.sizes)
        sizes = (size for v in views for size in (v.buffer.size, v.offset, *v.shape, *v.strides))
        return dimensions_of(*sizes, *held)

    @property
    def in_place(self) -> dict[int, int]:
        """For each output that is written in place, by number, its input."""
        inputs = {view.buffer: number for number, view in enumerate(self.inputs)}
        return {n: inputs[view.buffer] for n, view in enumerate(self.outputs) if view.buffer in inputs}

    @property
    def slot_bytes(self) -> list[Size]:
        return [larger(*(buffer.nbytes for buffer in slot)) for slot in self.slots]

    @property
    def constants(self) -> list[Buffer]:
        read = (view.buffer for node in self.nodes for view in node.operands)
        return list(dict.fromkeys(buffer for buffer in read if buffer.data is not None))

    @property
    def places(self) -> dict[Buffer, int]:
        """A number for the memory that each buffer lives in: inputs, outputs, slots, then constants."""
        ends = [(view.buffer,) for view in (*self.inputs, *self.outputs)]
        groups = [*ends, *self.slots, *((buffer,) for buffer in self.constants)]
        return {buffer: place for place, group in enumerate(groups) for buffer in group}


def readers(nodes: Iterable[Node]) -> defaultdict[Buffer, set[Node]]:
    found: defaultdict[Buffer, set[Node]] = defaultdict(set)
    for node in nodes:
        for view in node.operands:
            found[view.buffer].add(node)
    return found


def writers(nodes: Iterable[Node]) -> defaultdict[Buffer, list[Node]]:
    found: defaultdict[Buffer, list[Node]] = defaultdict(list)
    for node in nodes:
        for view in node.outputs:
            found[view.buffer].append(node)
    return found


def sole_writers(graph: Graph) -> dict[Buffer, Node]:
    """The buffers that a pass may do away with, in running order: one node writes each; none is output."""
    outputs = {view.buffer for view in graph.outputs}
    return {b: nodes[0] for b, nodes in writers(graph.nodes).items() if len(nodes) == 1 and b not in outputs}


def joined_origins(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def needed_for(views: Iterable[View], nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Those of `nodes` that the views depend on."""
    wanted = {view.buffer for view in views}
    kept = []
    for node in reversed(tuple(nodes)):
        if any(view.buffer in wanted for view in node.outputs):
            kept.append(node)
            # Its outputs too, since a kernel may count on the zeros in one that nothing else reads.
            wanted.update(view.buffer for view in node.views)
    return tuple(reversed(kept))
