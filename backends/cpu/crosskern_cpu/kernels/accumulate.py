"""Accumulate. Each task has a range of the slots and goes through all the indices, so the order is kept."""

from dataclasses import dataclass

from crosskern.ir.dtypes import INT64
from crosskern.ir.expressions import Op
from crosskern.ir.formulas import Instruction
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Accumulate
from crosskern.ir.sizes import same, typical

from .. import scalars
from ..access import strips
from ..steps import Frame, Step, lanes_for

_LEAST_SHARED = 16  # elements in a slice: for fewer, reading each index on each thread is all the work


@dataclass(frozen=True)
class _Accumulate:
    kind: Op
    lanes: int

    def emit(self, frame: Frame) -> None:
        code, (data, indices, updates, output) = frame.code, frame.views
        (slots, width), dtype, zero = output.shape, output.pointer.dtype, code.constant(0)
        for task in frame.tasks():
            first, end = (divmod(slots * (task + n), frame.sizes["parts"])[0] for n in (0, 1))
            for slot in code.range(first, end):
                for strip in strips(zero, width, self.lanes):
                    output[slot, strip] = scalars.cast(data[slot, strip], dtype)
            for position in code.range(0, indices.shape[0]):
                slot = indices.at(position)[0].resize(INT64)
                with code.when(~slot.within(slots)):
                    frame.fault()
                with code.when((slot - first).within(end - first)):
                    for strip in strips(zero, width, self.lanes):
                        terms = output[slot, strip], scalars.cast(updates[position, strip], dtype)
                        output[slot, strip] = scalars.operate(Instruction(self.kind, dtype, (), 0), *terms)


def accumulate_step(node: Node, accumulate: Accumulate, threads: int) -> Step:
    is_wide = typical(node.output.shape[1]) >= _LEAST_SHARED
    lanes = lanes_for(is_wide and all(same(view.strides[-1], 1) for view in node.views if view.rank == 2))
    parts, work = threads if is_wide else 1, (node.output.size + node.operands[2].size) * 16
    kernel = _Accumulate(accumulate.kind, lanes)
    return Step(kernel, node.views, 0, parts, work, sizes={"parts": parts}, lane_axis=-1)
