"""Map, Gather, Scatter and Iota."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from crosskern.ir.dtypes import INT32, INT64
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Map
from crosskern.ir.sizes import Size, ceil_div, is_fixed, larger, product, same, smaller, typical
from crosskern.ir.views import View, in_output_order

from ..access import Strip, strips
from ..code import Value
from ..steps import Frame, Kernel, Operand, Step, lanes_for, reading

_BLOCK = 8192  # elements in a task
_TRANSPOSING_WIDTH = 64  # of a block that is read across its rows, so that its cache lines stay in L1


def _is_strided(view: View) -> bool:
    return not (same(view.strides[-1], 0) or same(view.strides[-1], 1))


def _as_matrices(views: Sequence[View]) -> list[View]:
    """The operands and the output, with the two axes last that a block should span."""
    views = in_output_order(views, at_least=2)
    # A transposed operand's own innermost axis becomes the rows.
    across = next((view.order[-1] for view in views if _is_strided(view)), -1)
    if 0 <= across < views[-1].rank - 1:
        views = [view.move(across, -2) for view in views]
    rows, columns = views[-1].shape[-2:]
    if any(map(_is_strided, views)) and is_fixed(columns) and columns < min(8, typical(rows)):
        views = [view.move(-1, -2) for view in views]
    return views


def _blocked(
    kernel: Kernel, views: list[View], lanes: int, cost: int, constants: Sequence[Size] = (), **sizes: Size
) -> Step:
    *outer, rows, columns = views[-1].shape
    transposes = any(_is_strided(view) and same(view.strides[-2], 1) for view in views) and typical(rows) >= 8
    width = _TRANSPOSING_WIDTH if transposes else _BLOCK
    height = _BLOCK // larger(smaller(columns, width), 1)
    across, down = ceil_div(columns, width), (rows + height - 1) // height
    sizes |= {"width": width, "height": height, "across": across, "down": down}
    tasks, work = product(outer) * down * across, views[-1].size * cost
    return Step(kernel, views, len(outer), tasks, work, constants, sizes, lane_axis=-1 if lanes > 1 else None)


def _walk(frame: Frame, lanes: int) -> Iterator[tuple[list[Operand], Value, Strip]]:
    """Each strip of each row of the blocks that `_blocked` laid out."""
    sizes = frame.sizes
    for task in frame.tasks():
        task, column = divmod(task, sizes["across"])
        outer, row = divmod(task, sizes["down"])
        views = frame.locate(outer)
        rows, columns = views[-1].shape
        top, left = row * sizes["height"], column * sizes["width"]
        for row in frame.code.range(top, (top + sizes["height"]).at_most(rows)):
            for strip in strips(left, (left + sizes["width"]).at_most(columns), lanes):
                yield views, row, strip


@dataclass(frozen=True)
class _Map:
    formula: Formula
    lanes: int

    def emit(self, frame: Frame) -> None:
        for views, row, strip in _walk(frame, self.lanes):
            views[-1][row, strip] = frame.evaluate(self.formula, self.lanes, reading(views, row, strip))


def map_step(node: Node, primitive: Map, tuned: bool) -> Step:
    views = _as_matrices([*node.operands, node.output])
    constants = Constants()
    formula = constants.formula(primitive.result)
    # Gather instructions pay only when there is arithmetic to do on what they fetch.
    lanes = lanes_for(tuned and not (len(formula) == 1 and any(map(_is_strided, views))))
    return _blocked(_Map(formula, lanes), views, lanes, 8 + len(formula), constants.bits)


@dataclass(frozen=True)
class _Gather:
    lanes: int  # more than one only where a whole row has the same index

    def emit(self, frame: Frame) -> None:
        extent, stride = frame.sizes["extent"], frame.sizes["stride"]
        for (data, indices, output), row, strip in _walk(frame, self.lanes):
            index = indices.at(row, strip.start)[0].resize(INT64)
            index = (index < 0).select(index + extent, index)
            for in_range in frame.code.either(index.within(extent)):
                if in_range:
                    output[row, strip] = (data.at(row, strip.start) + index * stride).load(
                        strip, data.strides[1]
                    )
                else:
                    frame.fault()


def gather_step(node: Node, tuned: bool) -> Step:
    data, indices = node.operands
    views = _as_matrices([data.select(-1, 0), indices, node.output])
    lanes = lanes_for(tuned and same(views[1].strides[-1], 0))
    return _blocked(_Gather(lanes), views, lanes, 8, extent=data.shape[-1], stride=data.strides[-1])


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


@dataclass(frozen=True)
class _Iota:
    def emit(self, frame: Frame) -> None:
        for position in frame.tasks():
            frame.views[0].at(position)[0] = position


def iota_step(node: Node) -> Step:
    return Step(_Iota(), [node.output], 0, tasks=node.output.size, work=node.output.size)
