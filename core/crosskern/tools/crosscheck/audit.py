"""Finds the first pass that changes what a graph means."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ...ir.code import Custom
from ...ir.graph import Graph, joined_origins, writers
from ...ir.sizes import Bound
from ...ir.views import View
from ...passes.copies import starting_fills
from ...reference.backend import Memory
from ...reference.primitives import compute
from .comparison import Comparison, compare, compare_roughly, rough_tolerance
from .report import StepResult
from .tolerances import tolerance

History: TypeAlias = Sequence[tuple[str, Graph]]  # the graph as built, and after each pass


class _Unwritten(Comparison):
    def __str__(self) -> str:
        return f"{self.wrong:,} of {self.size:,} elements are read before they are written"


def first_gap(history: History, bound: Bound) -> tuple[str, StepResult] | None:
    """The pass that leaves elements unwritten when they are read. By luck they may hold the right values."""
    if _gap(history[-1][1], history[0][1], bound) is None:
        return None
    gaps = ((name, _gap(after, before, bound)) for (_, before), (name, after) in pairwise(history))
    return next((name, gap) for name, gap in gaps if gap)


def _gap(graph: Graph, before: Graph, bound: Bound) -> StepResult | None:
    is_written, given = Memory(bound), {view.buffer for view in graph.inputs}

    def unwritten(views: Sequence[View]) -> Iterator[StepResult]:
        for view in (view for view in views if view.buffer.data is None and view.buffer not in given):
            is_written.flat.setdefault(view.buffer, np.zeros(bound(view.buffer.size), bool))
            if not (flags := is_written.read(view)).all():
                yield _step(view, before, _Unwritten(int((~flags).sum()), flags.size))

    for node in graph.nodes:
        if gap := next(unwritten(node.operands), None):
            return gap
        for view in node.outputs:
            is_written.write(view, np.array(True))
    return next(unwritten(graph.outputs), None)


def first_change(history: History, memory: Memory, bound: Bound) -> tuple[str, StepResult] | None:
    """`memory` has every tensor of the graph as built. Those values stay, so no error builds up."""
    for (_, before), (name, after) in pairwise(history):
        for step in _changes(before, after, memory, bound):
            if step.comparison.wrong:
                return name, step
    return None


def _changes(before: Graph, after: Graph, memory: Memory, bound: Bound) -> Iterator[StepResult]:
    """Compares each buffer that a pass writes in a new way, and each output that it takes from elsewhere."""
    old_nodes, old_buffers = set(before.nodes), set(writers(before.nodes))
    added = set(writers(after.nodes)) - old_buffers
    filled = {fill.output.buffer for node in after.nodes for fill in starting_fills(node)}
    for buffer in added:
        memory.flat.pop(buffer, None)
    for node in after.nodes:
        if node.output.buffer in added:
            memory.run(node)
        elif (
            node not in old_nodes
            and not isinstance(node.primitive, Custom)
            and node.output.buffer not in filled
        ):
            operands, old = [memory.read(view) for view in node.operands], memory.read(node.output)
            if old.size:
                new = compute(node, operands, bound)
                allowed = rough_tolerance(old) + tolerance(node, operands, new, bound, unfused=True)
                yield StepResult(node.origins, "", node.output.dtype.name, compare(new, old, allowed))
    for was, now in zip(before.outputs, after.outputs, strict=True):
        if now is not was:
            yield _step(was, before, compare_roughly(memory.read(now), memory.read(was)))


def _step(view: View, graph: Graph, comparison: Comparison) -> StepResult:
    """In the name of the nodes that write the view."""
    origins = joined_origins(writers(graph.nodes)[view.buffer])
    return StepResult(origins, "", view.dtype.name, comparison)
