"""Reduce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from crosskern.ir.dtypes import FLOAT16
from crosskern.ir.expressions import operand
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Fold, Reduce, Softmax
from crosskern.ir.sizes import ceil_div, product, same, typical
from crosskern.ir.views import as_loops

from ..access import Strip, strips
from ..code import Value, Variable
from ..scalars import exp_below_zero
from ..steps import LARGE, TOGETHER, Frame, Operand, Step, lanes_for, reading
from .folds import combine, neutral
from .shuffles import across

_RUN = 1024  # a row is summed in runs, which keeps the rounding error of a long one small
_AHEAD = 32  # positions, by which prefetching leads


@dataclass(frozen=True)
class _Reduce:
    folds: tuple[tuple[str, Formula], ...]
    result: Formula
    spreads: bool
    lanes: int
    # In a softmax the last term is `score - top`. Its `exp` goes to the output, where `result` reads it.
    keeps_weights: bool
    finds_nan_later: bool  # as a softmax does in its sum, so that its maximum may drop one
    across: bool  # each lane has a row of its own; or else the lanes share one
    together: int  # vectors that go along a row side by side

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
                    frame.finish(self.result, views, [(here, at)], *totals)
            else:
                result = frame.evaluate(self.result, self.lanes if self.across else 1, reading([]), totals)
                views[-1][here, zero if self.across else Strip(zero, 1)] = result

    def _positions(self, start: Value, stop: Value) -> Iterator[Value | Strip]:
        return (
            start.code.range(start, stop) if self.across else strips(start, stop, self.lanes, self.together)
        )

    def _fold(self, frame: Frame, views: list[Operand], row: Value | Strip, totals: list[Value]) -> Value:
        """The outcome of the next fold."""
        kind, term = self.folds[len(totals)]
        fold = Value.at_least if kind == "max" and self.finds_nan_later else partial(combine, kind)
        nothing = neutral(frame.code, kind, term[-1].dtype, self.lanes)
        length = views[0].shape[1]
        total = Variable(nothing)
        for start in frame.code.range(0, length, _RUN):
            run = Variable(nothing)
            for at in self._positions(start, (start + _RUN).at_most(length)):
                if isinstance(at, Value) and not totals:  # it strides too far for the processor to foresee
                    ahead = (at + _AHEAD).at_most(length - 1)
                    views[0].at(row.start if isinstance(row, Strip) else row, ahead).prefetch_run(self.lanes)
                value = frame.evaluate(
                    term, at.lanes if isinstance(at, Strip) else self.lanes, reading(views, row, at), totals
                )
                if self.keeps_weights and len(totals) == len(self.folds) - 1:
                    views[-1][row, at] = value = exp_below_zero(value, keeps_subnormals=True)
                    if isinstance(row, Value) and isinstance(at, Strip):
                        for view in views[0], views[-1]:  # the next row arrives during this long pass
                            view.at((row + 1).at_most(view.shape[0] - 1), at.start).prefetch_run(at.lanes)
                if isinstance(at, Strip) and at.mask:
                    value = at.mask.select(value, nothing)
                run.value = fold(run.value, _narrowed(fold, value, self.lanes))
            total.value = fold(total.value, run.value)
        return total.value if self.across else across(fold, total.value, self.lanes)[0]


def _narrowed(fold: Callable[[Value, Value], Value], vector: Value, lanes: int) -> Value:
    while (half := vector.lanes // 2) >= lanes:
        vector = fold(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def reduce_step(node: Node, primitive: Reduce, tuned: bool) -> Step:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    *outer, rows, length = views[0].shape
    lanes = lanes_for(tuned)
    is_across = tuned and same(views[0].strides[-2], 1) and not same(views[0].strides[-1], 1)
    is_large, together = tuned and typical(views[0].size) >= LARGE, 1
    if is_large and is_across:  # whole cache lines, and several sums at once
        lanes *= max(n for n in (1, 2, TOGETHER) if n == 1 or typical(rows) >= n * lanes * (1 + (n > 2)))
    elif is_large and typical(length) >= 2 * TOGETHER * lanes:
        together = TOGETHER
    constants = Constants()
    folds, result = list(primitive.folds), primitive.result
    # A softmax would otherwise take each exponential twice.
    keeps_weights = isinstance(primitive, Softmax) and node.output.dtype != FLOAT16
    finds_nan_later = isinstance(primitive, Softmax) and not primitive.zeroes_masked
    if keeps_weights:
        weight = folds[-1].term
        assert weight.op == "exp"
        folds[-1] = Fold("sum", *weight.arguments)
        result = result.replacing(weight, operand(len(node.operands), weight.dtype))
    kernel = _Reduce(
        tuple((str(kind), constants.formula(term)) for kind, term in folds),
        constants.formula(result),
        primitive.spreads,
        lanes,
        keeps_weights,
        finds_nan_later,
        is_across,
        together,
    )
    rows = ceil_div(rows, lanes) if is_across else rows
    work = views[0].size * 16 * len(folds)
    lane_axis = (-2 if is_across else -1) if tuned else None
    return Step(
        kernel, views, len(outer), product(outer) * rows, work, constants.bits, {"rows": rows}, lane_axis
    )
