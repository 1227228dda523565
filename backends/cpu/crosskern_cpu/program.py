"""A compiled graph: the table that threads.py runs, and the memory that a run of it needs."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from crosskern.ir.backend import Run
from crosskern.ir.dtypes import Array, DType, aligned_empty
from crosskern.ir.errors import MOST_SITES, Error
from crosskern.ir.sizes import Bound, Size, derived, present
from crosskern.ir.tables import Formulas, Table

from . import jit
from .pool import (
    CALL_ARRAYS,
    COUNTERS,
    FIRST_STEP,
    HEAD_WORDS,
    LINE,
    NEXT_ARENA,
    PARTS,
    STEP_WORDS,
    TEAM_SIZE,
    TEAMS,
    Runtime,
    pool,
)

if TYPE_CHECKING:
    from crosskern.ir.graph import Graph

    from .steps import Step

_LEAST_CHUNK = 100_000  # operations: less is not worth handing to another core
LEAST_SHARED = 1_000_000  # operations in a plan: less is done before a helper would have woken
LEAST_TIMED = 2**24  # operations in a plan: the slowest kernel does fewer in under half a second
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


idle_arenas: list[_Arena] = []


class Layout(NamedTuple):
    """A program at one shape."""

    table: Array
    sizes: list[int]  # the outputs' come first
    work: int
    helpers: int
    arena_size: int


def take_arena(layout: Layout) -> _Arena:
    try:
        arena = idle_arenas.pop()
    except IndexError:
        return _Arena(layout.arena_size)
    return arena if arena.size >= layout.arena_size else _Arena(layout.arena_size)


def _chunk(tasks: int, work: int, threads: int) -> int:
    return max(tasks * _LEAST_CHUNK // max(work, _LEAST_CHUNK), tasks // (threads * _CHUNKS_PER_THREAD), 1)


@dataclass(frozen=True)
class Batch:
    """A dimension whose items never meet."""

    key: str
    item: Formulas  # the bytes of the arena, and then those that each step writes
    weights: int  # bytes

    def parts(self, bound: Bound) -> int:
        """How many equal parts to run it in. Each must be worth reading the weights again."""
        if (items := bound.dimensions[self.key]) < 2:
            return 1
        arena, *written = self.item.at(self.of(1, bound))
        fitting = _CACHE // arena
        repaying = self.weights // max(_WEIGHTS_PER_WRITE * sum(written), 1)
        if max(fitting, repaying) >= items:
            return 1
        return items // next(
            size for size in range(max(fitting, repaying, 1), items + 1) if items % size == 0
        )

    def of(self, items: int, bound: Bound) -> Bound:
        return Bound(bound.dimensions | {self.key: items})


@dataclass(eq=False)
class CpuProgram:
    """Its fields are plain data. The addresses that they stand for are found when it is made."""

    table: Table  # without the addresses, and with the bytes of the slots in the place of `COUNTERS`
    runtime: str  # the key of threads.py's code in the cache
    kernels: list[str]  # each step's key in the cache
    constants: list[Array]
    sizes: Formulas  # the outputs', and then each step's work
    inputs: int
    outputs: list[DType | int]  # for one that is written in place, its input
    faults: list[list[tuple[type[Error], str]]]  # by step and site
    batch: Batch | None
    threads: int

    def __post_init__(self) -> None:
        words, first_step = self.table.fixed.copy(), int(self.table.fixed[FIRST_STEP])
        words[first_step - len(self.constants) : first_step] = [data.ctypes.data for data in self.constants]
        words[first_step::STEP_WORDS][: len(self.kernels)] = list(map(jit.address_at, self.kernels))
        self._linked = replace(self.table, fixed=words)
        self._runtime = Runtime.of(self.runtime)
        self._pack_call = struct.Struct(f"{CALL_ARRAYS + self.inputs + len(self.outputs)}P").pack
        self._new = [(n, dtype) for n, dtype in enumerate(self.outputs) if not isinstance(dtype, int)]
        self._shared = [source if isinstance(source, int) else None for source in self.outputs]
        self._pace = math.inf  # seconds an operation, in the last run that was timed

    @staticmethod
    def of(graph: Graph, steps: Sequence[Step], keys: Sequence[str], threads: int) -> CpuProgram:
        """`keys` has the runtime's, and then each step's."""
        constants, places = (
            [buffer.data for buffer in graph.constants if buffer.data is not None],
            graph.places,
        )
        ends = [view.buffer.nbytes for view in (*graph.inputs, *graph.outputs)]
        buffers = len(ends) + len(graph.slots) + len(constants)
        offsets: list[Size] = [_after(8 * LINE, 8 * (1 + buffers))]
        for size in graph.slot_bytes:
            offsets.append(derived(_after, offsets[-1], size))
        heads: list[Size] = []
        arguments: list[Size] = []
        for number, step in enumerate(steps):
            start = HEAD_WORDS + buffers + len(steps) * STEP_WORDS + len(arguments)
            heads += [0, start, step.tasks, derived(_chunk, step.tasks, step.work, threads)]
            arguments += step.arguments(number, places)
        counts = len(ends), len(graph.slots), len(constants), len(steps)
        head = [*counts, 0, 0, 0, HEAD_WORDS + buffers, offsets[-1], 0]
        batch, in_place = None, graph.in_place
        if graph.batch is not None:
            written = (node.output.size * node.output.dtype.itemsize for node in graph.nodes)
            weights = sum(present(buffer.nbytes) for buffer in graph.constants)
            batch = Batch(graph.batch.key, Formulas.of([offsets[-1], *written]), weights)
        errors = (map(node.fault, range(node.primitive.sites)) for node in graph.nodes)
        return CpuProgram(
            Table.of([*head, *ends, *offsets[:-1], *[0] * len(constants), *heads, *arguments]),
            keys[0],
            list(keys[1:]),
            constants,
            Formulas.of([*(view.buffer.size for view in graph.outputs), *(step.work for step in steps)]),
            len(graph.inputs),
            [in_place.get(number, view.dtype) for number, view in enumerate(graph.outputs)],
            [[(type(error), error.args[0]) for error in sites] for sites in errors],
            batch,
            threads,
        )

    def laid_out(self, bound: Bound, least_shared: int) -> Layout:
        sizes = self.sizes.at(bound)
        work = sum(sizes[len(self.outputs) :])
        helpers = self.threads - 1 if work >= least_shared else 0
        parts = self.batch.parts(bound) if self.batch else 1
        if self.batch and parts > 1:
            bound = self.batch.of(bound.dimensions[self.batch.key] // parts, bound)
        table = self._linked.at(bound).copy()
        teams = min(parts, helpers + 1)
        team_size = -(-(helpers + 1) // teams)
        counters = int(table[COUNTERS]) // 8
        next_arena = counters + len(self.kernels) * (team_size + 1) * LINE
        table[PARTS], table[TEAMS], table[TEAM_SIZE] = parts, teams, team_size
        table[COUNTERS], table[NEXT_ARENA] = counters, next_arena
        return Layout(table, sizes, work, helpers, 8 * next_arena * teams)

    def error(self, fault: int) -> Error:
        kind, message = self.faults[fault // MOST_SITES][fault % MOST_SITES]
        return kind(message)

    def __call__(self, bound: Bound) -> Run:
        layout = table, sizes, work, helpers, _ = self.laid_out(bound, LEAST_SHARED)
        makers = [
            (
                number,
                partial(aligned_empty if sizes[number] >= _LEAST_ALIGNED else np.empty, sizes[number], dtype),
            )
            for number, dtype in self._new
        ]
        plan, runtime = table.ctypes.data, self._runtime

        def run(
            inputs: Sequence[Array], resident: bool, keeps_alive: Array = table, address: int = plan
        ) -> list[Array]:
            outputs: list[Any] = [source if source is None else inputs[source] for source in self._shared]
            for number, make in makers:
                outputs[number] = make()
            arena, mailbox = take_arena(layout), pool.summon(helpers, runtime) if helpers else 0
            runtime.run(self._pack_call(address, arena.address, mailbox, *map(id, inputs), *map(id, outputs)))
            fault = arena.words[0]
            idle_arenas.append(arena)
            if fault >= 0:
                raise self.error(fault)
            return outputs

        return partial(self._timed, run, table, work) if work >= LEAST_TIMED else run

    def _timed(
        self, run: Run, table: Array, work: float, inputs: Sequence[Array], resident: bool
    ) -> list[Array]:
        """An operation's time varies a thousandfold with kernel and machine, so the last run foretells it."""
        start = perf_counter()
        is_long = work * self._pace >= _LEAST_INTERRUPTIBLE
        outputs = (
            _interruptibly(run, table, inputs, resident, self._runtime) if is_long else run(inputs, resident)
        )
        self._pace = (perf_counter() - start) / work
        return outputs


def _interruptibly(
    run: Callable[..., list[Array]], table: Array, inputs: Sequence[Array], resident: bool, runtime: Runtime
) -> list[Array]:
    """Python handles Ctrl-C on the main thread and outside native code, so that thread only waits.

    The other holds all the memory of the run, and so may be left to finish its step.
    """
    if threading.current_thread() is not threading.main_thread():
        return run(inputs, resident)
    own, executor = table.copy(), ThreadPoolExecutor(1, "crosskern")
    try:
        try:
            future = executor.submit(run, tuple(inputs), resident, own, own.ctypes.data)
        except RuntimeError:  # no thread can start, as in an `atexit` function
            return run(inputs, resident)
        while not future.done():
            wait([future], 0.05)  # a signal does not end a wait on every system
        return future.result()
    finally:
        runtime.cancel(own.ctypes.data)
        executor.shutdown(wait=False)


def _after(offset: int, size: int) -> int:
    return offset + -(-size // 64) * 64
