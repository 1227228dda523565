"""Finds the outputs that are an input with rows appended, as a decoder's cache is, and writes them in place.

Such an output is some slabs, each the input's slab and then new elements. In place, the slabs lie a capacity
apart in one buffer, which is both the input and the output. The copy of the input goes, and every other view
gets new strides. It rewrites a graph that has been lowered, so both forms share their packed weights.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..ir.code import Custom
from ..ir.graph import Graph, Node
from ..ir.primitives import Conv, Map
from ..ir.rules import capacity
from ..ir.sizes import Guard, Relation, Size, Symbolic, derived, dimensions_of, exact_quotient, present, same
from ..ir.views import Buffer, View, in_output_order


class Append(NamedTuple):
    """Its sizes count elements."""

    input: int
    output: int
    slabs: Size
    before: Size  # in a slab of the input
    after: Size  # in a slab of the output
    pitch: Size  # from one slab to the next


@dataclass(frozen=True)
class InPlace:
    """It means what the graph did only at the sizes where its guards hold. They are in no scope."""

    graph: Graph
    appends: list[Append]
    guards: list[Guard]


class _Unfit(Exception):
    """The output must be a copy."""


def append_in_place(graph: Graph, most_bytes: int) -> InPlace | None:
    """None if no output can grow in place. A buffer with its spare room may have `most_bytes`."""
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    input_numbers, output_numbers = ({v.buffer: n for n, v in enumerate(ends)} for ends in (inputs, outputs))
    nodes: dict[Node, Node | None] = {node: node for node in graph.nodes}
    users: defaultdict[Buffer, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for buffer in {view.buffer for view in node.views}:
            users[buffer].append(node)
    appends: list[Append] = []
    guards: list[Guard] = []
    for copy in filter(_is_copy, graph.nodes):
        past, whole = copy.operands[0].buffer, copy.output.buffer
        if past not in input_numbers or whole not in output_numbers:
            continue
        others = [node for node in dict.fromkeys(users[past] + users[whole]) if node is not copy]
        try:
            cache = _Cache(copy, most_bytes)
            nodes |= {node: cache.moved(latest) for node in others if (latest := nodes[node])} | {copy: None}
        except _Unfit:
            continue
        append = Append(input_numbers.pop(past), output_numbers.pop(whole), *cache.sizes)
        inputs[append.input] = outputs[append.output] = View.whole(cache.buffer)
        appends.append(append)
        guards += cache.guards
    if not appends:
        return None
    graph = replace(
        graph, inputs=tuple(inputs), outputs=tuple(outputs), nodes=tuple(filter(None, nodes.values()))
    )
    return InPlace(graph, appends, list({(guard[0].key, *guard[1:]): guard for guard in guards}.values()))


def _is_copy(node: Node) -> bool:
    is_plain = isinstance(node.primitive, Map) and node.primitive.result.op == "operand"
    return is_plain and len(node.operands) == 1 and node.operands[0].dtype == node.output.dtype


class _Cache:
    """The one buffer for the input and the output of a copy."""

    def __init__(self, copy: Node, most_bytes: int) -> None:
        self.guards: list[Guard] = []
        [source], target = copy.operands, copy.output
        self._past, self._whole = source.buffer, target.buffer
        dense = View.new(target.shape, target.dtype, target.order)
        slabs = in_output_order([dense, target], at_least=2)[1]
        if slabs.rank != 2 or not same(slabs.strides[1], 1):
            raise _Unfit
        count, before = slabs.shape
        after = self._whole.size if same(count, 1) else slabs.strides[0]
        if not isinstance(after, Symbolic) or dimensions_of(before) <= dimensions_of(after - before):
            raise _Unfit  # no dimension is the past's own length, so it cannot be fed back
        self._require_equal(
            [source.offset, target.offset, self._past.size, self._whole.size],
            [0, 0, count * before, count * after],
        )
        spanned = [axis for axis, size in enumerate(source.shape) if not same(size, 1)]
        self._require_equal(*([view.strides[axis] for axis in spanned] for view in (source, dense)))
        row = math.gcd(*after.terms.values())  # the pitch stays as divisible as kernels have found the slab
        self._pitch = row * derived(capacity, after // row)
        self._before, self._after = before, after
        self.sizes = count, before, after, self._pitch
        self.buffer = Buffer(count * self._pitch, target.dtype)
        if isinstance(excess := most_bytes - self.buffer.nbytes, Symbolic):
            self.guards.append((excess, operator.lt, False))

    def moved(self, node: Node) -> Node:
        """It may read rows, or write new ones. WebGPU cannot bind one buffer for both."""
        reads = any(view.buffer in (self._past, self._whole) for view in node.operands)
        writes = any(view.buffer is self._whole for view in node.outputs)
        if (reads and writes) or isinstance(
            node.primitive, Conv | Custom
        ):  # which may count on dense operands
            raise _Unfit
        return node.with_views(self._restrided(view, self._before if writes else 0) for view in node.views)

    def _restrided(self, view: View, first: Size) -> View:
        """Each axis must step by whole slabs, or stay within one, from its element `first` on."""
        if view.buffer not in (self._past, self._whole):
            return view
        slab = self._before if view.buffer is self._past else self._after
        skipped = present(view.offset) // present(slab) if present(slab) and present(view.size) else 0
        lowest = highest = start = view.offset - skipped * slab
        strides = []
        for size, stride in zip(view.shape, view.strides, strict=True):
            slabs = exact_quotient(stride, slab)
            strides.append(stride if slabs is None else slabs * self._pitch)
            if slabs is None and present(stride) < 0:
                self._require_ordered(stride, 0)
                lowest += (size - 1) * stride
            elif slabs is None:
                self._require_ordered(0, stride)
                highest += (size - 1) * stride
        self._require_ordered(first, lowest)
        self._require_ordered(highest + 1, slab)
        return View(self.buffer, view.shape, tuple(strides), start + skipped * self._pitch)

    def _require_ordered(self, low: Size, high: Size) -> None:
        self._require(high - low, operator.lt, False)

    def _require_equal(self, sizes: Iterable[Size], others: Sequence[Size]) -> None:
        for size, other in zip(sizes, others, strict=True):
            self._require(size - other, operator.eq, True)

    def _require(self, size: Size, relation: Relation, outcome: bool) -> None:
        if relation(present(size), 0) != outcome:
            raise _Unfit
        if isinstance(size, Symbolic):
            self.guards.append((size, relation, outcome))
