"""What a loop needs around its body, and a kernel that is a whole loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, DType
from ...lang import barrier
from ..extras import (
    Fused,
    Int,
    Scalar,
    SharedLanes,
    Strided,
    constant,
    each,
    fault,
    muladd,
    shared_view,
    thread,
    unravel,
    within,
    workgroup,
)
from .elementwise import thread_number

RUN = 8  # quads of weights that a thread has under way at once


def carry(last: Strided, *views: Strided, count: int, is_conditional: bool) -> None:
    """Copies `count` states. A conditional loop's first operand says whether it goes on."""
    if is_conditional and not views[0][0]:
        return
    for source, target in zip(views[is_conditional:][:count], [*views, last][-count:], strict=True):
        if thread_number() < target.shape[0]:
            target[thread_number()] = source[thread_number()]


def stack(last: Strided, number: Strided, *views: Strided, count: int) -> None:
    """Copies `count` outputs to this turn's rows, which are used in a ring."""
    for source, target in zip(views[:count], [*views, last][-count:], strict=True):
        if thread_number() < target.shape[1]:
            target[np.int32(number[0]) % target.shape[0], thread_number()] = source[thread_number()]


class Local(NamedTuple):
    """A view of a row's array in shared memory."""

    array: int
    offset: int
    stride: int


class Step(NamedTuple):
    """A Map, a Gather or a Matmul, of one row."""

    kind: str
    views: Sequence[Local | int]  # the output last; a number is that of one of the kernel's operands
    width: int
    depth: int
    result: Any


def slices_of(width: int, depth: int, threads: int) -> int:
    """Of the threads, which share out a product's depth."""
    return max(min(threads // -(-width // 4), -(-depth // RUN)), 1)


def turns(
    last: Strided,
    *views: Strided,
    steps: Sequence[Step],
    arrays: Sequence[tuple[DType, int]],
    threads: int,
    states: int,
    results: Sequence[int],
    leading: Sequence[Sequence[Int]],
    extents: Sequence[Int],
    first: Int,
    count: Int,
) -> None:
    """A workgroup takes one row of the states through `count` turns, and keeps it in shared memory.

    The first array is the number of the turn, and the states follow. `results` names the arrays of their next
    values and of the turn's outputs. The operands have the `leading` axes, which together count the rows.
    """
    row, ends = workgroup(), [*views, last][len(leading) :]
    operands: list[Strided] = [
        view[*unravel(row, shape)] for view, shape in zip(views, leading, strict=False)
    ]
    own = [shared_view(width, dtype) for dtype, width in arrays]

    def found(view: Local | int) -> Strided:
        if isinstance(view, int):
            return operands[view]
        return replace(own[view.array], offset=view.offset, strides=(view.stride,))

    def copy(source: Strided, target: Strided, width: int) -> None:
        """A thread always has the same elements, so one copy needs no barrier to see another's."""
        for i in range(thread(), width, threads):
            target[i] = source[i]

    for state in tuple(range(states)):
        copy(ends[state][row], own[results[state]], arrays[results[state]][1])
    for turn in range(first, first + count):
        if thread() == 0:
            own[0][0] = np.int64(turn)
        for state in tuple(range(states)):
            copy(own[results[state]], own[1 + state], arrays[1 + state][1])
        barrier()
        for step, extent in zip(steps, extents, strict=True):
            _run(step, [found(view) for view in step.views], extent, turn, threads)
            barrier()
        for end, result in zip(ends[states:], results[states:], strict=True):
            copy(own[result], end[turn % end.shape[0], row], arrays[result][1])
    for state in tuple(range(states)):
        copy(own[results[state]], ends[state][row], arrays[results[state]][1])


def _run(step: Step, views: Sequence[Strided], extent: Int, turn: Int, threads: int) -> None:
    out = views[-1]
    if step.kind == "Gather":
        for i in range(thread(), step.width, threads):
            given = views[1][i]
            index = given + extent if given < 0 else given
            if within(index, extent):
                out[i] = views[0][i, np.int32(index)]
            else:
                fault()
        return
    result: Fused = replace(step.result, views=views)
    if step.kind == "Map":
        for i in range(thread(), step.width, threads):
            out[i] = result.at((i,), None)
        return
    quads, slices = -(-step.width // 4), slices_of(step.width, step.depth, threads)
    shares = SharedLanes(slices * quads, quad(FLOAT32))
    for n in range(thread(), slices * quads, threads):
        shares[n] = _share(step, views[0], views[1], n % quads * 4, n // quads, slices, turn)
    barrier()
    for i in range(thread(), step.width, threads):
        total = constant(0, FLOAT32)
        for other in each(slices):
            total += shares.lanes[other * quads, i]
        out[i] = result.at((i,), total)


def _share(
    step: Step, left: Strided, weights: Strided, column: Int, own_slice: Int, slices: int, turn: Int
) -> Scalar:
    """Every other turn goes backwards, to begin with the weights that are still in the core's cache."""
    depth = step.depth
    runs, total = -(-depth // (slices * RUN)), constant(0, quad(FLOAT32))
    for run in range(runs):
        start = (own_slice * runs + (run if turn % 2 == 0 else runs - 1 - run)) * RUN
        is_whole = slices * runs * RUN == depth
        lines = [start + k if is_whole else min(start + k, depth - 1) for k in range(RUN)]
        loaded = [weights.packed(weights.distance((line, column)), step.width - column) for line in lines]
        for k, packed in enumerate(loaded):
            if is_whole or start + k < depth:
                total = muladd(left[lines[k]], packed.cast(total.dtype), total)
    return total
