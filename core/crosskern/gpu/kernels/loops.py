"""What a loop needs around its body, and a kernel that is a whole loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, DType
from ...lang import barrier
from ..extras import (
    Int,
    Scalar,
    SharedLanes,
    Strided,
    constant,
    fault,
    muladd,
    shared_view,
    thread,
    unravel,
    within,
    workgroup,
)
from ..fused import each
from .elementwise import thread_number

RUN = 4  # quads of weights that a thread has under way at once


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
    kept: int = 0  # runs of its weights that a thread keeps in registers, through all turns


def slices_of(width: int, depth: int, threads: int) -> int:
    """Of the threads, which share out a product's depth."""
    return max(min(threads // -(-width // 4), -(-depth // RUN)), 1)


def runs_of(width: int, depth: int, threads: int) -> int:
    """In a thread's share of the depth."""
    return -(-depth // (slices_of(width, depth, threads) * RUN))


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
        for part in each(-(-width // threads)):
            if part * threads + thread() < width:
                target[part * threads + thread()] = source[part * threads + thread()]

    kept = [[_weights(s, found(s.views[1]), thread(), run, threads) for run in range(s.kept)] for s in steps]
    for state in tuple(range(states)):
        copy(ends[state][row], own[results[state]], arrays[results[state]][1])
    for turn in range(first, first + count):
        if thread() == 0:
            own[0][0] = np.int64(turn)
        for state in tuple(range(states)):
            copy(own[results[state]], own[1 + state], arrays[1 + state][1])
        barrier()
        for step, extent, weights in zip(steps, extents, kept, strict=True):
            _run(step, [found(view) for view in step.views], extent, weights, threads)
            barrier()
        for end, result in zip(ends[states:], results[states:], strict=True):
            copy(own[result], end[turn % end.shape[0], row], arrays[result][1])
    for state in tuple(range(states)):
        copy(own[results[state]], ends[state][row], arrays[results[state]][1])


def _run(step: Step, views: Sequence[Strided], extent: Int, kept: Sequence[Any], threads: int) -> None:
    out, quads = views[-1], -(-step.width // 4)
    if step.kind == "Matmul":
        slices = slices_of(step.width, step.depth, threads)
        shares = SharedLanes(slices * quads, quad(FLOAT32))
        for part in each(-(-slices * quads // threads)):
            if part * threads + thread() < slices * quads:
                shares[part * threads + thread()] = _share(
                    step, views, part * threads + thread(), kept, threads
                )
        barrier()
    for part in each(-(-step.width // threads)):
        i = part * threads + thread()
        if step.kind == "Gather" and i < step.width:
            index = views[1][i] + extent if views[1][i] < 0 else views[1][i]
            if within(index, extent):
                out[i] = views[0][i, np.int32(index)]
            else:
                fault()
        elif step.kind != "Gather" and i < step.width:
            total = constant(0, FLOAT32)
            for other in each(slices if step.depth else 0):
                total += shares.lanes[other * quads, i]
            out[i] = replace(step.result, views=views).at((i,), total)


def _lines(step: Step, share: Int, run: Int, threads: int) -> list[Int]:
    """A run's places in the depth. They may be past its end."""
    start = (share // -(-step.width // 4) * runs_of(step.width, step.depth, threads) + run) * RUN
    return [start + k for k in range(RUN)]


def _weights(step: Step, weights: Strided, share: Int, run: Int, threads: int) -> list[Scalar]:
    column = share % -(-step.width // 4) * 4
    lines = [min(line, step.depth - 1) for line in _lines(step, share, run, threads)]
    return [weights.packed(weights.distance((line, column)), step.width - column) for line in lines]


def _share(step: Step, views: Sequence[Strided], share: Int, kept: Sequence[Any], threads: int) -> Scalar:
    """Four columns' sums over a slice of the depth."""
    runs, total = runs_of(step.width, step.depth, threads), constant(0, quad(FLOAT32))
    is_whole = slices_of(step.width, step.depth, threads) * runs * RUN == step.depth

    def added(total: Scalar, run: Int, weights: Sequence[Scalar]) -> Scalar:
        for line, packed in zip(_lines(step, share, run, threads), weights, strict=True):
            if is_whole or line < step.depth:
                total = muladd(views[0][line], packed.cast(total.dtype), total)
        return total

    for run, weights in enumerate(kept):
        total = added(total, run, weights)
    for run in range(len(kept), runs):
        total = added(total, run, _weights(step, views[1], share, run, threads))
    return total
