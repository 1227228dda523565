"""Map and Iota."""

from collections.abc import Iterator
from dataclasses import dataclass

from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import restaged, unrepeated
from crosskern.ir.primitives import Map
from crosskern.ir.sizes import is_fixed, same, typical
from crosskern.ir.views import in_output_order

from ..access import Pointer, Strip, strips
from ..code import Value
from ..steps import LARGE, Frame, Operand, Step, lanes_for
from .blocks import (
    TRANSPOSING_WIDTH,
    Range,
    as_planes,
    blocked,
    blocks,
    is_strided,
    is_transposed,
    side_by_side,
)
from .shuffles import transposed

_AHEAD = 64  # elements, by which prefetching leads
_SPELLED_OUT = 16  # times as large as an operand must an output be, for a copy of that operand to cost little


def lower_map(node: Node) -> Iterator[Node]:
    """Where only a small operand keeps the rows short, as a group norm's statistics do, it is spelled out."""
    *operands, output = in_output_order(node.views, at_least=2)
    rows, columns = output.shape[-2:]
    if is_fixed(rows, columns) and columns < 4 * lanes_for(tuned=True):
        apart = [n for n, v in enumerate(operands) if not same(v.strides[-2], v.strides[-1] * columns)]
        largest = max((typical(unrepeated(operands[n], output.rank - 2).size) for n in apart), default=0)
        if 0 < _SPELLED_OUT * largest <= typical(output.size):
            for number in apart:
                view = operands[number]
                operands[number] = yield from restaged(node, view, view.dtype, output.rank - 2)
            node = node.with_views([*operands, output])
    yield node


@dataclass(frozen=True)
class _Map:
    formula: Formula
    lanes: int
    together: int
    turned: tuple[int, ...]  # the operands that are transposed into scratch memory, a band of rows at a time

    def emit(self, frame: Frame) -> None:
        code = frame.code
        for views, (top, bottom), columns in blocks(frame):
            for first in code.range(top, bottom, self.lanes) if self.turned else [top]:
                end = (first + self.lanes).at_most(bottom) if self.turned else bottom
                band = [
                    self._turn(v, (first, end), columns) if n in self.turned else v
                    for n, v in enumerate(views)
                ]
                for row in code.range(first, end):
                    for strip in self._strips(*columns):
                        frame.finish(self.formula, band, [(row, strip)])

    def _strips(self, left: Value, right: Value) -> Iterator[Strip]:
        """Where most of a long strip is left over, one that overlaps the last is quicker than short ones."""
        if self.together > 1:
            width = self.lanes * self.together
            rest = (right - left) & (width - 1)
            end = ((rest > width // 2) & (rest < right - left)).select(right, right - rest)
            for start in left.code.range(left, end, width):
                yield Strip(start.at_most(right - width), width)
            left = end
        yield from strips(left, right, self.lanes)

    def _turn(self, view: Operand, rows: Range, columns: Range) -> Operand:
        (top, bottom), (left, right), lanes = rows, columns, self.lanes
        scratch = Pointer.on_stack(top.code, view.pointer.dtype, lanes * TRANSPOSING_WIDTH)
        turned = Operand(scratch + -(top * TRANSPOSING_WIDTH + left), view.shape, [TRANSPOSING_WIDTH, 1])
        down = Strip.clipped(top, lanes, bottom)
        for first in top.code.range(left, right, lanes):
            lines = [view.at(top, (first + lane).at_most(right - 1)) for lane in range(lanes)]
            for line in lines:  # they are too many for the processor to follow
                (line + _AHEAD).prefetch()
            for row, vector in enumerate(transposed([line.load(down) for line in lines])):
                turned[top + row, Strip(first, lanes)] = vector
        return turned


def map_step(node: Node, primitive: Map, tuned: bool) -> Step:
    views = as_planes([*node.operands, node.output])
    constants = Constants()
    formula = constants.formula(primitive.result)
    is_large, (rows, columns) = tuned and typical(node.output.size) >= LARGE, views[-1].shape[-2:]
    may_turn = is_large and min(typical(rows), typical(columns)) >= 8
    turned = tuple(
        n for n, v in enumerate(views[:-1]) if may_turn and is_transposed(v) and v.dtype.itemsize == 4
    )
    # Gather instructions pay only when there is arithmetic to do on what they fetch.
    lanes = lanes_for(tuned and not (len(formula) == 1 and any(map(is_strided, views)) and not turned))
    # Long strips may overlap, which in place would apply the formula twice.
    is_in_place = any(view.buffer is node.output.buffer for view in node.operands)
    kernel = _Map(formula, lanes, 1 if is_in_place else side_by_side(formula, views[-1], lanes), turned)
    return blocked(kernel, views, lanes, 8 + len(formula), constants.bits)


@dataclass(frozen=True)
class _Iota:
    def emit(self, frame: Frame) -> None:
        for position in frame.tasks():
            frame.views[0].at(position)[0] = position


def iota_step(node: Node) -> Step:
    return Step(_Iota(), [node.output], 0, tasks=node.output.size, work=node.output.size)
