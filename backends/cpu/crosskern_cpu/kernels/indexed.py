"""Gather and Scatter."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from crosskern.ir.dtypes import BOOL, INT32, INT64
from crosskern.ir.expressions import operand
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Graph, Node, readers, sole_writers
from crosskern.ir.primitives import Blend, Gather, Map
from crosskern.ir.sizes import Size, key, same, smaller
from crosskern.ir.views import View, in_output_order

from ..access import Strip, strips
from ..code import Value, Variable
from ..steps import Frame, Operand, Step, lanes_for
from .blocks import (
    as_planes,
    blocked,
    blocks,
    side_by_side,
    walk,
)

_LOOKED_UP = 8  # elements in a turn


def fuse_gathers(graph: Graph) -> Graph:
    """As when an operator interpolates. Only within one operator, so that a fault names the right one."""
    reading, makers, absorbed = readers(graph.nodes), sole_writers(graph), set[Node]()

    def is_private_gather(view: View, reader: Node) -> bool:
        if not (maker := makers.get(view.buffer)) or not isinstance(maker.primitive, Gather):
            return False
        uses = [other.identity for other in reader.operands if other.buffer is view.buffer]
        if reading[view.buffer] != {reader} or uses != [maker.output.identity]:
            return False
        indices = in_output_order([maker.operands[1], reader.output], at_least=1)[0]
        return maker.origins == reader.origins[:1] and indices.repeats_along(-1)

    def fused(node: Node) -> Node:
        if not isinstance(node.primitive, Map):
            return node
        gathers = {n: makers[v.buffer] for n, v in enumerate(node.operands) if is_private_gather(v, node)}
        if len(gathers) < 2:
            return node
        absorbed.update(gathers.values())
        operands = [gathers[n].operands[0] if n in gathers else view for n, view in enumerate(node.operands)]
        operands += [gather.operands[1] for gather in gathers.values()]
        return replace(node, primitive=Blend(node.primitive.result, tuple(gathers)), operands=tuple(operands))

    nodes = list(map(fused, graph.nodes))
    return replace(graph, nodes=tuple(node for node in nodes if node not in absorbed))


def _checked(frame: Frame, given: Value, extent: Value, skip_if: Callable[[Value], None]) -> Value:
    """The index from the start. One that is out of range faults, and the caller skips its work."""
    index = Variable(given.resize(INT64))
    with frame.code.when(~index.value.within(extent)):
        is_faulty = ~(index.value < 0) | (index.value + extent < 0)
        with frame.code.when(is_faulty):
            frame.fault()
        skip_if(is_faulty)
        index.value += extent
    return index.value


@dataclass(frozen=True)
class _Gather:
    """Each of the operands `gathered` has one index for a row, or with a single lane one for each element."""

    formula: Formula
    gathered: tuple[int, ...]
    lanes: int
    together: int

    def emit(self, frame: Frame) -> None:
        code = frame.code
        for views, rows, (left, right) in blocks(frame):
            for row in code.range(*rows):
                for first in [left] if self.lanes > 1 else code.range(left, right):
                    with code.skippable() as skip_if:
                        moved = self._moved(frame, views, (row, first), skip_if)
                        run = (
                            strips(left, right, self.lanes, self.together)
                            if self.lanes > 1
                            else [Strip(first, 1)]
                        )
                        for strip in run:
                            frame.finish(self.formula, moved, [(row, strip)])

    def _moved(
        self, frame: Frame, views: list[Operand], at: tuple[Value, Value], skip_if: Callable[[Value], None]
    ) -> list[Operand]:
        """The views, with the gathered ones moved by their indices at this position."""
        moved = list(views)
        for number, indices in zip(self.gathered, views[-1 - len(self.gathered) : -1], strict=True):
            index = _checked(frame, indices.at(*at)[0], frame.sizes[f"extent{number}"], skip_if)
            start = views[number].pointer + index * frame.sizes[f"stride{number}"]
            moved[number] = replace(views[number], pointer=start)
        return moved


@dataclass(frozen=True)
class _Lookup:
    """A Gather of single elements, whose indices are checked a strip at a time."""

    is_safe: bool  # they are bytes, and index 256 elements

    def emit(self, frame: Frame) -> None:
        for views, row, strip in walk(frame, _LOOKED_UP):
            self._strip(frame, views, row, strip)

    def _strip(self, frame: Frame, views: list[Operand], row: Value, strip: Strip) -> None:
        code, (data, indices, output), extent = frame.code, views, frame.sizes["extent0"]

        def fetch(column: Value, index: Value) -> None:
            output.at(row, column)[0] = data.at(row, column)[
                index * (1 if self.is_safe else frame.sizes["stride0"])
            ]

        is_plain = code.constant(not strip.mask, BOOL)
        if not strip.mask:
            is_plain = is_plain if self.is_safe else _are_within(indices[row, strip], extent)
            with code.when(is_plain):
                for column in (strip.start + lane for lane in range(strip.lanes)):
                    fetch(column, indices.at(row, column)[0].convert("zext", INT64))
        with code.when(~is_plain):
            for column in code.range(strip.start, (strip.start + strip.lanes).at_most(output.shape[1])):
                with code.skippable() as skip_if:
                    fetch(column, _checked(frame, indices.at(row, column)[0], extent, skip_if))


def _are_within(indices: Value, extent: Value) -> Value:
    largest = 2 ** (8 * indices.dtype.itemsize - 1) - 1
    return ~(~indices.within(extent.at_most(largest).resize(indices.dtype))).any()


def gather_step(node: Node, tuned: bool) -> Step:
    blend = (
        node.primitive if isinstance(node.primitive, Blend) else Blend(operand(0, node.output.dtype), (0,))
    )
    views, sizes = list(node.views), dict[str, Size]()
    for number in blend.gathered:
        data, views[number] = views[number], views[number].select(-1, 0)
        sizes |= {f"extent{number}": data.shape[-1], f"stride{number}": data.strides[-1]}
    views, constants = as_planes(views), Constants()
    indices = views[-1 - len(blend.gathered) : -1]
    if tuned and isinstance(node.primitive, Gather) and same(indices[0].strides[-1], 1):
        is_safe = indices[0].dtype.itemsize == 1 and list(map(key, sizes.values())) == [256, 1]
        return blocked(_Lookup(is_safe), views, _LOOKED_UP, 16, (), **sizes)
    formula = constants.formula(blend.result)
    lanes = lanes_for(tuned and all(same(view.strides[-1], 0) for view in indices))
    kernel = _Gather(formula, blend.gathered, lanes, side_by_side(formula, views[-1], lanes))
    return blocked(kernel, views, lanes, 8 + len(formula), constants.bits, **sizes)


@dataclass(frozen=True)
class _Scatter:
    def emit(self, frame: Frame) -> None:
        indices, output = frame.views
        for position in frame.code.range(0, indices.shape[0]):  # in order, so that the last wins
            index = indices.at(position)[0].resize(INT64)
            for in_range in frame.code.either(index.within(output.shape[0])):
                if in_range:
                    output.at(index)[0] = position.resize(INT32)
                else:
                    frame.fault()


def scatter_step(node: Node) -> Step:
    [indices] = node.operands
    return Step(_Scatter(), [indices, node.output], 0, smaller(node.output.size, 1), work=indices.size * 8)
