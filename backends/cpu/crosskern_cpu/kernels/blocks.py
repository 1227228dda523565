"""How work on each element is cut into tasks, and walked."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from crosskern.ir.formulas import Formula
from crosskern.ir.sizes import Size, ceil_div, is_fixed, larger, product, same, smaller, typical
from crosskern.ir.views import View, in_output_order

from ..access import Strip, strips
from ..code import Value
from ..steps import BRIEF, LARGE, TOGETHER, Frame, Kernel, Operand, Step

_BLOCK = 8192  # elements in a task
TRANSPOSING_WIDTH = 64  # of a block that is read across its rows, so that its cache lines stay in L1

Range: TypeAlias = tuple[Value, Value]


def is_strided(view: View) -> bool:
    return not (same(view.strides[-1], 0) or same(view.strides[-1], 1))


def is_transposed(view: View) -> bool:
    return is_strided(view) and same(view.strides[-2], 1)


def as_planes(views: Sequence[View]) -> list[View]:
    """The operands and the output, with the three axes last that a block should span."""
    views = in_output_order(views, at_least=3)
    # A transposed operand's own innermost axis becomes the rows.
    across = next((view.order[-1] for view in views if is_strided(view)), -1)
    if 0 <= across < views[-1].rank - 1:
        views = [view.move(across, -2) for view in views]
    rows, columns = views[-1].shape[-2:]
    if any(map(is_strided, views)) and is_fixed(columns) and columns < min(8, typical(rows)):
        views = [view.move(-1, -2) for view in views]
    return views


def blocked(
    kernel: Kernel, views: list[View], lanes: int, cost: int, constants: Sequence[Size] = (), **sizes: Size
) -> Step:
    *outer, planes, rows, columns = views[-1].shape
    width = TRANSPOSING_WIDTH if any(map(is_transposed, views)) and typical(rows) >= 8 else _BLOCK
    height = _BLOCK // larger(smaller(columns, width), 1)
    depth = larger(_BLOCK // larger(rows * columns, 1), 1)
    across, down, deep = (
        ceil_div(columns, width),
        (rows + height - 1) // height,
        (planes + depth - 1) // depth,
    )
    sizes |= {"width": width, "height": height, "depth": depth, "across": across, "down": down, "deep": deep}
    tasks, work = product(outer) * deep * down * across, views[-1].size * cost
    return Step(kernel, views, len(outer), tasks, work, constants, sizes, lane_axis=-1 if lanes > 1 else None)


def side_by_side(formula: Formula, output: View, lanes: int) -> int:
    """How many vectors should go through the formula at once."""
    has_room = (typical(output.size) >= LARGE or len(formula) > 4 * BRIEF) and typical(
        output.shape[-1]
    ) >= TOGETHER * lanes
    return TOGETHER if has_room and lanes > 1 and len(formula) > BRIEF else 1


def blocks(frame: Frame) -> Iterator[tuple[list[Operand], Range, Range]]:
    """Each plane of the blocks that `blocked` laid out, with its range of rows and of columns."""
    sizes = frame.sizes
    for task in frame.tasks():
        task, column = divmod(task, sizes["across"])
        task, row = divmod(task, sizes["down"])
        outer, layer = divmod(task, sizes["deep"])
        views = frame.locate(outer)
        steps = zip(
            (layer, row, column),
            (sizes["depth"], sizes["height"], sizes["width"]),
            views[-1].shape,
            strict=True,
        )
        planes, rows, columns = ((at * step, (at * step + step).at_most(size)) for at, step, size in steps)
        for plane in frame.code.range(*planes):
            yield [Operand(view.at(plane), view.shape[1:], view.strides[1:]) for view in views], rows, columns


def walk(frame: Frame, lanes: int) -> Iterator[tuple[list[Operand], Value, Strip]]:
    """Each strip of each row of the blocks."""
    for views, rows, columns in blocks(frame):
        for row in frame.code.range(*rows):
            for strip in strips(*columns, lanes):
                yield views, row, strip
