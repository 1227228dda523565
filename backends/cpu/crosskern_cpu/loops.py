"""Runs a loop's body turn after turn in native code (`_emit_repeat`, in threads.py)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from crosskern.ir.backend import Turns
from crosskern.ir.dtypes import INT64, Array, aligned_empty
from crosskern.ir.sizes import Bound

from .pool import ARRAY_DATA, CALL_ARRAYS, LOOP_WORDS, Runtime, pool
from .program import LEAST_SHARED, LEAST_TIMED, CpuProgram, Layout, idle_arenas, take_arena

_LEAST_SHARED_TURN = 100_000  # operations: the helpers stay awake, but must meet after each step
_MOST_FIRST_TURNS = 1024
_LONG_ENOUGH = 0.02  # seconds for a native call, after which Python may see Ctrl-C


@dataclass(frozen=True)
class CpuLoop:
    body: CpuProgram
    states: int
    is_conditional: bool

    def __call__(self, bound: Bound) -> Turns:
        return partial(self._run, self.body.laid_out(bound, _LEAST_SHARED_TURN))

    def _run(self, layout: Layout, inputs: Sequence[Array], count: int) -> tuple[list[Array], int]:
        specs: list[Any] = list(zip(layout.sizes, self.body.outputs, strict=False))
        # A turn reads each state from one of two arrays, and writes it to the other.
        pairs = [[aligned_empty(size, dtype) for _ in range(2)] for size, dtype in specs[: self.states]]
        for (first, _), given in zip(pairs, inputs, strict=False):
            first[...] = given.reshape(-1)
        number, rounds = np.zeros(1, INT64), []
        turns = min(LEAST_TIMED // max(layout.work, 1) + 1, _MOST_FIRST_TURNS)
        helpers = layout.helpers if count * layout.work >= LEAST_SHARED else 0
        while (done := int(number[0])) < count and (not self.is_conditional or pairs[0][done % 2][0]):
            start, turns = perf_counter(), min(turns, count - done)
            stacks = [np.empty((turns, size), dtype) for size, dtype in specs[self.states :]]
            states = [(pair[done % 2], pair[1 - done % 2]) for pair in pairs]
            self._repeat(layout, helpers, turns, number, states, inputs[self.states :], stacks)
            rounds.append([stack[: int(number[0]) - done].reshape(-1) for stack in stacks])
            turns *= 2 if perf_counter() - start < _LONG_ENOUGH else 1
        outputs = [np.concatenate(parts) if parts[1:] else parts[0] for parts in zip(*rounds, strict=True)]
        return [*(pair[done % 2] for pair in pairs), *outputs], done

    def _repeat(
        self,
        layout: Layout,
        helpers: int,
        turns: int,
        number: Array,
        states: Sequence[tuple[Array, Array]],
        shared: Sequence[Array],
        stacks: Sequence[Array],
    ) -> None:
        addresses = [(old.ctypes.data, new.ctypes.data) for old, new in states]
        walks = [  # each array's address, its next step, and the factor from that step to the one after
            (number.ctypes.data, 0, 0),
            *((old, new - old, -1) for old, new in addresses),
            *((array.ctypes.data, 0, 0) for array in shared),
            *((new, old - new, -1) for old, new in addresses),
            *((stack.ctypes.data, stack[0].nbytes, 1) for stack in stacks),
        ]
        runtime, arena, words = Runtime.of(self.body.runtime), take_arena(layout), np.array(walks, INT64)
        # A run takes NumPy arrays and reads only their addresses, so the walks can stand in for them.
        first = words.ctypes.data - ARRAY_DATA
        call = np.empty(CALL_ARRAYS + len(walks), INT64)
        call[:CALL_ARRAYS] = (
            layout.table.ctypes.data,
            arena.address,
            helpers and pool.summon(helpers, runtime),
        )
        call[CALL_ARRAYS:] = range(first, first + words.nbytes, 8 * LOOP_WORDS)
        runtime.repeat(call.ctypes.data, words.ctypes.data, turns, self.is_conditional)
        fault = arena.words[0]
        idle_arenas.append(arena)
        if fault >= 0:
            raise self.body.error(fault)
