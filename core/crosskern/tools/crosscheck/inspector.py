"""Checks each step of a plan against the reference, or each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...ir.code import Custom
from ...ir.dtypes import FLOAT16, Array
from ...ir.expressions import total
from ...ir.graph import Node
from ...ir.primitives import Conv
from ...ir.sizes import Bound
from ...reference.backend import Memory
from ...reference.primitives import compute
from ...runtime.observer import Observer, Part
from .audit import History, first_change, first_gap
from .comparison import Comparison, compare
from .kernels import compare_kernel
from .report import Findings, StepResult
from .tolerances import tolerance

_TILE = 4  # the most outputs along a side that Winograd's algorithm computes together


class CannotGoOn(Exception):
    """A fault is on record, after which the rest of the plan cannot be followed."""


@dataclass(eq=False)
class Inspector(Observer):
    findings: Findings = field(kw_only=True)
    on_step: Callable[[], None] = field(kw_only=True)
    audits_passes: bool = field(default=False, kw_only=True)  # and not the steps

    def run(self, part: Part, memory: Memory, bound: Bound) -> list[Array]:
        """The outputs are those of the steps run one by one, or in an audit those of `reference`."""
        if gap := first_gap(part.history, bound):
            self.findings.rewrite = gap
            raise CannotGoOn
        self.observe(part, memory, bound)
        return [memory.read(view).flatten() for view in part.graph.outputs]

    def observe(self, part: Part, memory: Memory, bound: Bound) -> None:
        if self.audits_passes:
            self._audit(part.history, memory, bound)
            return
        for node, results in part.step_through(memory, bound):
            operands = [memory.read(view) for view in node.operands]
            if isinstance(node.primitive, Custom):
                self._record(node, compare_kernel(node, operands, results, bound, self.findings))
            else:
                self._record(node, self._compared(node, operands, results[0], bound))
                self._watch(node, operands, results[0], bound)

    def _compared(self, node: Node, operands: Sequence[Array], actual: Array, bound: Bound) -> Comparison:
        expected = compute(node, operands, bound)
        if self.target.fast and isinstance(node.primitive, Conv) and not np.isfinite(operands[0]).all():
            is_spread = _near_what_is_not_finite(node, operands, bound) & ~np.isfinite(actual)
            expected = np.where(is_spread, actual, expected)
        return compare(actual, expected, tolerance(node, operands, expected, bound))

    def _record(self, node: Node, comparison: Comparison) -> None:
        """Of a loop's turns, the first that is wrong stands for the step, or else the worst."""
        known = self.findings.steps.get(node)
        if known and known.comparison.wrong:
            raise CannotGoOn  # for the loop might now never end
        if known is None or comparison.share > known.comparison.share:
            kind = type(node.primitive).__name__
            self.findings.steps[node] = StepResult(node.origins, kind, node.output.dtype.name, comparison)
        self.on_step()

    def _watch(self, node: Node, operands: Sequence[Array], result: Array, bound: Bound) -> None:
        """For a NaN or an infinity that the step was not given, as a mask is."""
        if np.isfinite(result).all() or isinstance(node.primitive, Custom):
            return
        steps = [step for expr in node.primitive.expressions for step in expr.walk()]
        constants = [step.value for step in steps if step.op == "constant" and step.dtype.kind == "f"]
        is_nan_new = np.isnan(result).any() and not any(np.isnan(a).any() for a in (*constants, *operands))
        finite = [np.nan_to_num(array, nan=1, posinf=1, neginf=1) for array in operands]
        is_own = np.isinf(result) & np.isinf(compute(node, finite, bound)) & np.isfinite(constants).all()
        if is_nan_new or is_own.any():
            self.findings.not_finite = self.findings.not_finite or node.origins
        if is_own.any() and FLOAT16 in (result.dtype, *(step.dtype for step in steps)):
            self.findings.overflow = self.findings.overflow or node.origins

    def _audit(self, history: History, memory: Memory, bound: Bound) -> None:
        for node in history[0][1].nodes:
            memory.run(node)
            self._watch(node, [memory.read(view) for view in node.operands], memory.read(node.output), bound)
            self.on_step()
        self.findings.rewrite = self.findings.rewrite or first_change(history, memory, bound)


def _near_what_is_not_finite(node: Node, operands: Sequence[Array], bound: Bound) -> Array:
    """The outputs of a convolution to which Winograd's algorithm may spread such a value."""
    assert isinstance(node.primitive, Conv)
    image, weights = operands[:2]
    near = ~np.isfinite(image)
    for axis in range(2, image.ndim - 1):
        lines = np.moveaxis(near, axis, 0)
        for _ in range(_TILE - 1):
            lines[1:] |= lines[:-1].copy()
            lines[:-1] |= lines[1:].copy()
    bare = replace(node, primitive=replace(node.primitive, result=total(node.operands[0].dtype)))
    marked = np.where(near, np.nan, 0).astype(image.dtype)
    return np.isnan(compute(bare, [marked, weights, *operands[2:]], bound))
