"""A compiled graph: a table of kernels and their arguments, and the memory that a run of it needs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from crosskern.ir.backend import Run
from crosskern.ir.dtypes import Array, aligned_empty
from crosskern.ir.graph import Graph
from crosskern.ir.sizes import Bound, Size, Table, derived

from .steps import Step
from .threads import COUNTER_WORDS, STEP_WORDS, driver, pool

_LEAST_CHUNK = 100_000  # operations: less is not worth handing to another core
_LEAST_SHARED = 2_000_000  # operations in a plan: less is done before a helper would have woken
_CHUNKS_PER_THREAD = 16


class _Arena:
    """Memory for the slots of one run at a time, of any program."""

    def __init__(self) -> None:
        self._memory = aligned_empty(0, np.dtype("uint8"))

    def address(self, size: int) -> int:
        if self._memory.size < size:
            self._memory = aligned_empty(size, self._memory.dtype)
        return self._memory.ctypes.data


_idle_arenas: list[_Arena] = []


def _chunk(tasks: int, work: int, threads: int) -> int:
    if threads == 1:
        return max(tasks, 1)
    return max(tasks * _LEAST_CHUNK // max(work, _LEAST_CHUNK), tasks // (threads * _CHUNKS_PER_THREAD), 1)


class Program:
    def __init__(self, graph: Graph, steps: Sequence[Step], threads: int) -> None:
        places = graph.places
        heads: list[Size] = []
        arguments: list[Size] = []
        for number, step in enumerate(steps):
            start = len(steps) * STEP_WORDS + len(arguments)
            heads += [step.address(), start, step.tasks, derived(_chunk, step.tasks, step.work, threads)]
            arguments += step.arguments(number, places)
        self._graph, self._threads, self._driver = graph, threads, driver()
        self._table = Table(heads + arguments)
        self._work = Table([step.work for step in steps])
        self._slot_bytes = Table(graph.slot_bytes)
        self._constants = [buffer.data.ctypes.data for buffer in graph.constants if buffer.data is not None]

    def __call__(self, bound: Bound) -> Run:
        sizes = -(-self._slot_bytes.at(bound) // 64) * 64
        slots = np.cumsum([0, *sizes]).tolist()
        outputs = [bound(view.buffer.size) for view in self._graph.outputs]
        threads = self._threads if self._work.at(bound).sum() >= _LEAST_SHARED else 1
        return partial(self._run, self._table.at(bound), slots, outputs, threads)

    def _run(
        self,
        table: Array,
        slots: list[int],
        sizes: list[int],
        threads: int,
        inputs: Sequence[Array],
        resident: bool,
    ) -> list[Array]:
        nodes = self._graph.nodes
        outputs = [
            aligned_empty(size, view.dtype) for size, view in zip(sizes, self._graph.outputs, strict=True)
        ]
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = _Arena()
        base = arena.address(slots[-1])
        ends = [array.ctypes.data for array in (*inputs, *outputs)]
        memory = np.array([-1, *ends, *(base + slot for slot in slots[:-1]), *self._constants])
        counters = np.zeros(len(nodes) * COUNTER_WORDS, np.int64)
        in_use = [
            inputs,
            outputs,
            arena,
        ]  # if Ctrl-C takes this thread away, the helpers still finish the run

        def job(keep: object = in_use) -> None:
            self._driver(table.ctypes.data, len(nodes), memory.ctypes.data, counters.ctypes.data)

        pool.run(job, threads)
        in_use.clear()
        _idle_arenas.append(arena)
        if memory[0] >= 0:
            raise nodes[memory[0]].fault()
        return outputs
