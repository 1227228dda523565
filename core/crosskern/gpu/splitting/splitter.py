"""Fits a graph to a device whose kernels see only so many bytes of a buffer.

A larger buffer becomes pieces of that many bytes, end to end. A node that touches one is cut until each of
its views lies in one piece. A view that no cut brings there is cut until it would fit, and then copied.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...ir.errors import Unsupported
from ...ir.graph import Graph, Node, writers
from ...ir.lowering import unrepeated
from ...ir.primitives import Gather, Iota, Map, Scatter
from ...ir.sizes import Bound, Size, derived, is_fixed, key, same
from ...ir.tables import Formulas
from ...ir.views import Buffer, View
from . import halves
from .cuts import Cut, cuts

_ROUND = 4  # a half is a multiple of this many elements, so that kernels still move vectors


def stretches(size: int, itemsize: int, limit: int) -> list[range]:
    """The elements in each piece of a buffer. There is always one."""
    step = limit // itemsize
    return [range(start, min(start + step, size)) for start in range(0, max(size, 1), step)]


@dataclass(frozen=True)
class Split:
    """A graph that fits. Where an input or an output is too large, it has the pieces in its stead."""

    graph: Graph
    assumed: tuple[tuple[Size, int], ...]  # the sizes that it is made for; the others are still free

    def holds(self, bound: Bound) -> bool:
        return all(bound(size) == value for size, value in self.assumed)


class Splitter:
    """For a lowered graph with a memory plan. Its splits share their constants.

    `at` derives sizes in the graph's scope, which only one thread at a time may do.
    """

    def __init__(self, graph: Graph, limit: int) -> None:
        self.graph, self.limit = graph, limit
        self.constant_pieces: dict[Buffer, list[Buffer]] = {}
        self.constant_copies: dict[tuple[object, ...], View] = {}
        self.bytes = Formulas.of({key(buffer.nbytes): buffer.nbytes for buffer in graph.places}.values())

    def is_needed(self, bound: Bound) -> bool:
        return max(self.bytes.at(bound), default=0) > self.limit

    def at(self, bound: Bound) -> Split:
        return _Splitting(self, bound).split()


def _exceeds(size: int, limit: int) -> int:
    return int(size > limit)


def _with_view(node: Node, number: int, view: View) -> Node:
    return node.with_views(view if n == number else old for n, old in enumerate(node.views))


def _distinct(view: View) -> View:
    return unrepeated(view, view.rank)


def _is_fixed(view: View) -> bool:
    return is_fixed(view.offset, *view.strides, *_distinct(view).shape)


def _span(view: View) -> tuple[int, int]:
    """Its lowest and highest element in the buffer. The view is fixed, and not empty."""
    reaches = [int((size - 1) * stride) for size, stride in zip(view.shape, view.strides, strict=True)]
    start = int(view.offset)
    return start + sum(min(reach, 0) for reach in reaches), start + sum(max(reach, 0) for reach in reaches)


def _half(size: int) -> int:
    return size // 2 if size < 2 * _ROUND else (size + _ROUND) // (2 * _ROUND) * _ROUND


class _Splitting:
    """Every size that it bases a decision on passes through `_value`, which notes it."""

    def __init__(self, splitter: Splitter, bound: Bound) -> None:
        self._splitter, self._graph, self._limit = splitter, splitter.graph, splitter.limit
        self._bound = bound
        self._assumed: dict[object, tuple[Size, int]] = {}
        self._nodes: list[Node] = []
        self._pieces = dict(splitter.constant_pieces)
        self._scratch: defaultdict[int, list[Buffer]] = defaultdict(list)  # by depth of nesting
        self._depth = 0
        # The constants that every shape reads alike, whose parts are worth copying once and for all.
        read = (view for node in self._graph.nodes for view in node.operands)
        self._steady = set(self._graph.constants) - {view.buffer for view in read if not _is_fixed(view)}

    def split(self) -> Split:
        for node in self._graph.nodes:
            self._fit(node)
        slots: defaultdict[tuple[int, int], list[Buffer]] = defaultdict(list)
        for number, slot in enumerate((*self._graph.slots, *self._scratch.values())):
            for buffer in slot:
                for position, piece in enumerate(self._pieces_of(buffer)):
                    slots[number, position].append(piece)
        inputs, outputs = (
            tuple(View.whole(piece) for view in ends for piece in self._pieces_of(view.buffer))
            for ends in (self._graph.inputs, self._graph.outputs)
        )
        graph = Graph(inputs, outputs, tuple(self._nodes), tuple(map(tuple, slots.values())))
        return Split(graph, tuple(self._assumed.values()))

    def _value(self, size: Size) -> int:
        if not is_fixed(size):
            self._assumed[key(size)] = size, self._bound(size)
        return self._bound(size)

    def _is_large(self, buffer: Buffer) -> bool:
        return bool(self._value(derived(_exceeds, buffer.nbytes, self._limit)))

    def _pieces_of(self, buffer: Buffer) -> list[Buffer]:
        if not self._is_large(buffer):
            return [buffer]
        if buffer not in self._pieces:
            data = buffer.data
            self._pieces[buffer] = [
                Buffer(len(part), buffer.dtype, None if data is None else data[part.start : part.stop])
                for part in stretches(self._value(buffer.size), buffer.dtype.itemsize, self._limit)
            ]
            if data is not None:
                self._splitter.constant_pieces[buffer] = self._pieces[buffer]
        return self._pieces[buffer]

    def _settled(self, view: View) -> View:
        """The view at this shape. The axes along which it repeats stay free."""
        strides = tuple(map(self._value, view.strides))
        shape = (n if same(s, 0) else self._value(n) for n, s in zip(view.shape, view.strides, strict=True))
        return View(view.buffer, tuple(shape), strides, self._value(view.offset))

    def _fit_instead(self, node: Node, stand_ins: Iterable[Node]) -> None:
        """Whatever they write besides the node's output is scratch, which has a slot until they are done."""
        stand_ins, depth = list(stand_ins), self._depth
        for buffer in writers(stand_ins):
            if all(buffer is not view.buffer for view in node.outputs):
                self._scratch[self._depth].append(buffer)
                self._depth += 1
        for stand_in in stand_ins:
            self._fit(stand_in)
        self._depth = depth

    def _fit(self, node: Node) -> None:
        """Add nodes that do the work of this one, and touch no large buffer."""
        views = node.views
        large = [number for number, view in enumerate(views) if self._is_large(view.buffer)]
        if not large:
            self._nodes.append(node)
            return
        # Steady constants go first, so that their parts do not depend on where the others are cut.
        number = min(large, key=lambda number: views[number].buffer not in self._steady)
        view = self._settled(views[number])
        node = _with_view(node, number, view)
        pieces, step = self._pieces_of(view.buffer), self._limit // view.dtype.itemsize
        if same(view.size, 0):
            self._fit(_with_view(node, number, replace(view, buffer=pieces[0], offset=0)))
            return
        first, last = (element // step for element in _span(view))
        if first == last:
            inside = replace(view, buffer=pieces[first], offset=view.offset - first * step)
            self._fit(_with_view(node, number, inside))
        else:
            self._fit_instead(node, self._divided(node, number, (first + last + 1) // 2 * step))

    def _divided(self, node: Node, number: int, border: int) -> Iterable[Node]:
        """Nodes to stand in for one that has a view on both sides of the border between two pieces."""
        view = node.views[number]
        needed = _distinct(view).size * view.dtype.itemsize
        rows = [_gather_rows(node)] if isinstance(node.primitive, Gather) and number == 0 else []
        options = [*cuts(node, self._value), *rows]

        def read(cut: Cut, start: int, count: int) -> View:
            return cut.part(start, count).views[number]

        def shrinks(cut: Cut, axis: int) -> bool:
            return cut.axes[number] == axis and self._value(cut.size) > 1

        def crosses(part: View) -> bool:
            return not same(part.size, 0) and _span(part)[0] < border <= _span(part)[1]

        def clean_place(cut: Cut) -> int | None:
            """Where to cut off the longest head, or else tail, that keeps to one side of the border."""
            size = self._value(cut.size)
            head = bisect_left(range(1, size), True, key=lambda n: crosses(read(cut, 0, n)))
            tail = bisect_left(range(1, size), True, key=lambda n: crosses(read(cut, size - n, n)))
            return head or (size - tail if tail else None)

        axes = [axis for axis in view.order if not view.repeats_along(axis)]
        cut = next((cut for cut in options if shrinks(cut, axes[0])), None)
        if not (cut and (at := clean_place(cut))):
            # A copy is a Map too, and would meet the same view.
            if needed <= self._limit and not isinstance(node.primitive, Map):
                return self._staged(node, number)
            if isinstance(node.primitive, Iota):
                return halves.iota_in_two(node, _half(int(view.size)))
            if isinstance(node.primitive, Scatter) and self._value(node.operands[0].size) < 2**31:
                in_two = halves.scatter_by_targets if number else halves.scatter_by_indices
                return in_two(node, _half(int(view.size)))
            cut = next((cut for axis in axes for cut in options if shrinks(cut, axis)), None)
            if cut is None:
                raise Unsupported(
                    f"{node.label}: it needs {needed:,} bytes of one tensor at once, past the device's "
                    f"limit of {self._limit:,}; use smaller tensors, or cpu"
                )
            at = _half(self._value(cut.size))
        if rows and cut is rows[0]:
            return halves.gather_by_rows(node, at)
        return cut.part(0, at), cut.part(at, self._value(cut.size) - at)

    def _staged(self, node: Node, number: int) -> Iterable[Node]:
        """The node at work on a dense copy of one view. Its memory order stays, as lowering chose it."""
        view = node.views[number]
        distinct = _distinct(view)
        dense = View.new(distinct.shape, view.dtype, distinct.order)
        if view.buffer in self._steady:
            dense = self._splitter.constant_copies.setdefault(distinct.identity, dense)
            if dense.buffer.data is None:
                data = np.empty(int(dense.size), dense.dtype)
                dense.over(data)[...] = distinct.data
                dense.buffer.data = data
        staged = _with_view(node, number, dense.broadcast(view.shape))
        if number == len(node.operands):
            return staged, node.copy(dense, distinct)
        return [staged] if view.buffer in self._steady else [node.copy(distinct, dense), staged]


def _gather_rows(node: Node) -> Cut:
    """Its parts only say what they read: `gather_by_rows` makes a result of them."""
    data = node.operands[0]
    axes = (data.rank - 1, None, None)
    return Cut(data.shape[-1], axes, lambda start, count: _with_view(node, 0, data.narrow(-1, start, count)))
