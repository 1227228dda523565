"""Reduce."""

from collections.abc import Iterator
from dataclasses import dataclass

from crosskern.ir.dtypes import FLOAT16
from crosskern.ir.expressions import operand
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Reduce, Softmax
from crosskern.ir.sizes import ceil_div, product, same
from crosskern.ir.views import as_loops

from ..access import Strip, strips
from ..code import Value, Variable
from ..steps import Frame, Operand, Step, lanes_for, reading
from .folds import combine, neutral

_RUN = 1024  # a row is summed in runs, which keeps the rounding error of a long one small


@dataclass(frozen=True)
class _Reduce:
    folds: tuple[tuple[str, Formula], ...]
    result: Formula
    spreads: bool
    lanes: int
    keeps_terms: bool  # of the last fold in the output, where `result` reads them as an operand
    across: bool  # each lane has a row of its own; or else the lanes share one

    def emit(self, frame: Frame) -> None:
        zero = frame.code.constant(0)
        for task in frame.tasks():
            outer, row = divmod(task, frame.sizes["rows"])
            views = frame.locate(outer)
            rows, length = views[0].shape
            here = Strip.clipped(row * self.lanes, self.lanes, rows) if self.across else row
            totals: list[Value] = []
            for _ in self.folds:
                totals.append(self._fold(frame, views, here, totals))
            if self.spreads:
                for at in self._positions(zero, length):
                    views[-1][here, at] = frame.evaluate(
                        self.result, self.lanes, reading(views, here, at), totals
                    )
            else:
                result = frame.evaluate(self.result, self.lanes if self.across else 1, reading([]), totals)
                views[-1][here, zero if self.across else Strip(zero, 1)] = result

    def _positions(self, start: Value, stop: Value) -> Iterator[Value | Strip]:
        return start.code.range(start, stop) if self.across else strips(start, stop, self.lanes)

    def _fold(self, frame: Frame, views: list[Operand], row: Value | Strip, totals: list[Value]) -> Value:
        """The outcome of the next fold."""
        kind, term = self.folds[len(totals)]
        nothing = neutral(frame.code, kind, term[-1].dtype, self.lanes)
        length = views[0].shape[1]
        total = Variable(nothing)
        for start in frame.code.range(0, length, _RUN):
            run = Variable(nothing)
            for at in self._positions(start, (start + _RUN).at_most(length)):
                value = frame.evaluate(term, self.lanes, reading(views, row, at), totals)
                if self.keeps_terms and len(totals) == len(self.folds) - 1:
                    views[-1][row, at] = value
                if isinstance(at, Strip) and at.mask:
                    value = at.mask.select(value, nothing)
                run.value = combine(kind, run.value, value)
            total.value = combine(kind, total.value, run.value)
        folded = total.value
        if self.across:
            return folded
        while (half := folded.lanes // 2) > 0:
            folded = combine(kind, folded.shuffle(range(half)), folded.shuffle(range(half, 2 * half)))
        return folded[0]


def reduce_step(node: Node, primitive: Reduce, tuned: bool) -> Step:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    *outer, rows, _ = views[0].shape
    lanes = lanes_for(tuned)
    across = tuned and same(views[0].strides[-2], 1) and not same(views[0].strides[-1], 1)
    constants = Constants()
    folds = tuple((str(kind), constants.formula(term)) for kind, term in primitive.folds)
    # A softmax would otherwise take each exponential twice.
    last, result = primitive.folds[-1].term, primitive.result
    keeps_terms = isinstance(primitive, Softmax) and node.output.dtype != FLOAT16
    if keeps_terms:
        result = result.replacing(last, operand(len(node.operands), last.dtype))
    kernel = _Reduce(folds, constants.formula(result), primitive.spreads, lanes, keeps_terms, across)
    rows = ceil_div(rows, lanes) if across else rows
    work = views[0].size * 16 * len(folds)
    lane_axis = (-2 if across else -1) if tuned else None
    return Step(
        kernel, views, len(outer), product(outer) * rows, work, constants.bits, {"rows": rows}, lane_axis
    )
