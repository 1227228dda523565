"""A compiled graph: the table that threads.py runs, and the memory that a run of it needs."""

import math
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from time import perf_counter

import numpy as np

from crosskern.ir.backend import Run
from crosskern.ir.code import MOST_SITES
from crosskern.ir.dtypes import Array, aligned_empty
from crosskern.ir.graph import Graph
from crosskern.ir.sizes import Bound, Size, Table, derived, present

from .steps import Step
from .threads import (
    COUNTERS,
    HEAD_WORDS,
    LINE,
    NEXT_ARENA,
    PARTS,
    STEP_WORDS,
    TEAM_SIZE,
    TEAMS,
    canceller,
    pool,
    runner,
)

_LEAST_CHUNK = 100_000  # operations: less is not worth handing to another core
_LEAST_SHARED = 1_000_000  # operations in a plan: less is done before a helper would have woken
_LEAST_TIMED = 2**24  # operations in a plan: the slowest kernel does fewer in under half a second
_LEAST_INTERRUPTIBLE = 0.1  # seconds: enough to dwarf the start of a thread
_CHUNKS_PER_THREAD = 16
_CACHE = 2 << 20  # bytes of tensors that a part of a batch should stay within
_WEIGHTS_PER_WRITE = 4  # weights are prefetched, so a byte of them costs less than a byte written
_LEAST_ALIGNED = 2**14  # elements of an output: for fewer, aligning it costs more than it saves


class _Arena:
    """Memory for one run at a time, of any program."""

    def __init__(self, size: int) -> None:
        self._memory = aligned_empty(size // 8, np.dtype("int64"))
        self.size, self.address, self.words = size, self._memory.ctypes.data, self._memory.data


_idle_arenas: list[_Arena] = []


def _chunk(tasks: int, work: int, threads: int) -> int:
    return max(tasks * _LEAST_CHUNK // max(work, _LEAST_CHUNK), tasks // (threads * _CHUNKS_PER_THREAD), 1)


class CpuProgram:
    def __init__(self, graph: Graph, steps: Sequence[Step], threads: int) -> None:
        self._graph, self._threads, self._runner = graph, threads, runner()
        self._arrays = len(graph.inputs) + len(graph.outputs)
        self._offsets: list[Size] = [
            _after(8 * LINE, 8 * (1 + self._arrays + len(graph.slots) + len(graph.constants)))
        ]
        for size in graph.slot_bytes:
            self._offsets.append(derived(_after, self._offsets[-1], size))
        self._constants = [buffer.data for buffer in graph.constants if buffer.data is not None]
        self._table = self._lay_out(steps)
        self._work = Table([step.work for step in steps])
        self._written = Table([node.output.size * node.output.dtype.itemsize for node in graph.nodes])
        self._weights = sum(present(buffer.nbytes) for buffer in graph.constants)
        self._pack_call = struct.Struct(f"{3 + self._arrays}P").pack
        self._pace = math.inf  # seconds an operation, in the last run that was timed

    def _lay_out(self, steps: Sequence[Step]) -> Table:
        graph, places = self._graph, self._graph.places
        ends = [view.buffer.nbytes for view in (*graph.inputs, *graph.outputs)]
        constants = [data.ctypes.data for data in self._constants]
        first_step = HEAD_WORDS + len(ends) + len(graph.slots) + len(constants)
        heads: list[Size] = []
        arguments: list[Size] = []
        for number, step in enumerate(steps):
            start = first_step + len(steps) * STEP_WORDS + len(arguments)
            heads += [
                step.address(),
                start,
                step.tasks,
                derived(_chunk, step.tasks, step.work, self._threads),
            ]
            arguments += step.arguments(number, places)
        head = [len(ends), len(graph.slots), len(constants), len(steps), 0, 0, 0, first_step, 0, 0]
        return Table([*head, *ends, *self._offsets[:-1], *constants, *heads, *arguments])

    def _arena_size(self, bound: Bound) -> int:
        return list(map(bound, self._offsets))[-1]  # in order, since each builds on the one before

    def _parts(self, bound: Bound) -> int:
        """How many equal parts to run the batch in. Each must be worth reading the weights again."""
        batch = self._graph.batch
        if batch is None or (items := bound(batch)) < 2:
            return 1
        one = bound.but(batch, 1)
        fitting = _CACHE // self._arena_size(one)
        repaying = self._weights // max(_WEIGHTS_PER_WRITE * int(self._written.at(one).sum()), 1)
        if max(fitting, repaying) >= items:
            return 1
        sizes = range(max(fitting, repaying, 1), items + 1)
        return items // next(size for size in sizes if items % size == 0)

    def __call__(self, bound: Bound) -> Run:
        sizes = [(bound(view.buffer.size), view.dtype) for view in self._graph.outputs]
        makers = [
            partial(aligned_empty if size >= _LEAST_ALIGNED else np.empty, size, t) for size, t in sizes
        ]
        work = float(self._work.at(bound).sum())
        helpers = self._threads - 1 if work >= _LEAST_SHARED else 0
        parts = self._parts(bound)
        if parts > 1 and self._graph.batch is not None:
            bound = bound.but(self._graph.batch, bound(self._graph.batch) // parts)
        teams = min(parts, helpers + 1)
        team_size = -(-(helpers + 1) // teams)
        counters = self._arena_size(bound) // 8
        next_arena = counters + len(self._graph.nodes) * (team_size + 1) * LINE
        arena_size = 8 * next_arena * teams
        table = self._table.at(bound)
        table[[PARTS, TEAMS, TEAM_SIZE, COUNTERS, NEXT_ARENA]] = parts, teams, team_size, counters, next_arena
        plan = table.ctypes.data

        def run(
            inputs: Sequence[Array], resident: bool, keeps_alive: Array = table, address: int = plan
        ) -> list[Array]:
            outputs = [make() for make in makers]
            try:
                arena = _idle_arenas.pop()
            except IndexError:
                arena = _Arena(arena_size)
            if arena.size < arena_size:
                arena = _Arena(arena_size)
            mailbox = pool.summon(helpers) if helpers else 0
            self._runner(
                self._pack_call(address, arena.address, mailbox, *map(id, inputs), *map(id, outputs))
            )
            fault = arena.words[0]
            _idle_arenas.append(arena)
            if fault >= 0:
                raise self._graph.nodes[fault // MOST_SITES].fault(fault % MOST_SITES)
            return outputs

        return partial(self._timed, run, table, work) if work >= _LEAST_TIMED else run

    def _timed(
        self, run: Run, table: Array, work: float, inputs: Sequence[Array], resident: bool
    ) -> list[Array]:
        """An operation's time varies a thousandfold with kernel and machine, so the last run foretells it."""
        start = perf_counter()
        is_long = work * self._pace >= _LEAST_INTERRUPTIBLE
        outputs = _interruptibly(run, table, inputs, resident) if is_long else run(inputs, resident)
        self._pace = (perf_counter() - start) / work
        return outputs


def _interruptibly(
    run: Callable[..., list[Array]], table: Array, inputs: Sequence[Array], resident: bool
) -> list[Array]:
    """Python handles Ctrl-C on the main thread and outside native code, so that thread only waits.

    The other holds all the memory of the run, and so may be left to finish its step.
    """
    if threading.current_thread() is not threading.main_thread():
        return run(inputs, resident)
    cancel, own, executor = canceller(), table.copy(), ThreadPoolExecutor(1, "crosskern")
    try:
        try:
            future = executor.submit(run, tuple(inputs), resident, own, own.ctypes.data)
        except RuntimeError:  # no thread can start, as in an `atexit` function
            return run(inputs, resident)
        while not future.done():
            wait([future], 0.05)  # a signal does not end a wait on every system
        return future.result()
    finally:
        cancel(own.ctypes.data)
        executor.shutdown(wait=False)


def _after(offset: int, size: int) -> int:
    return offset + -(-size // 64) * 64
