"""Runs a whole plan in one native call, on the calling thread and on a pool of helpers.

Each thread goes through the steps in order. It claims chunks of a step's tasks by atomic addition, then waits
until all of them are finished. No thread waits for another to arrive, so a late helper only finds less to do.
(numba's own `prange` kills a forked child or aborts on concurrent callers, depending on its threading layer.)
"""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from crosskern.ir.dtypes import INT64

from . import jit
from .access import Pointer
from .code import LANE, WORD, Code, Value, Variable

STEP_WORDS = 4  # the kernel's address, where its arguments start, its tasks, and the tasks in a chunk
COUNTER_WORDS = 16  # a step's counts of claimed and of finished tasks, on cache lines of their own
_SPINS = 1000  # before a waiting thread lets others have its core


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _emit_driver(module: ir.Module, name: str) -> None:
    code = Code(module, name, 4)
    builder = code.builder
    table, steps, memory, counters = Pointer.at(code.parameters[0]), *code.parameters[1:]

    def add(counter: Pointer, amount: Value) -> Value:
        return Value(code, builder.atomic_rmw("add", counter.llvm, amount.llvm, "acq_rel"), INT64)

    for step in code.range(0, steps):
        kernel, arguments, tasks, chunk = (table[step * STEP_WORDS + word] for word in range(STEP_WORDS))
        claimed = Pointer.at(counters) + step * COUNTER_WORDS
        finished = claimed + COUNTER_WORDS // 2
        function = builder.inttoptr(kernel.llvm, ir.FunctionType(ir.VoidType(), [WORD] * 4).as_pointer())
        with code.repeat() as go_on_if:
            first = add(claimed, chunk)
            go_on_if(first < tasks)
            end = (first + chunk).at_most(tasks)
            builder.call(
                function, [value.llvm for value in ((table + arguments).address, memory, first, end)]
            )
            add(finished, end - first)
        spins = Variable(code.constant(0))
        with code.repeat() as go_on_if:
            go_on_if(Value(code, builder.load_atomic(finished.llvm, "acquire", 8, typ=WORD), INT64) < tasks)
            spins.value += 1
            with code.when(spins.value > _SPINS):
                code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", LANE, [])
    code.finish()


@cache
def driver() -> Callable[[int, int, int, int], None]:
    """`driver(table, steps, memory, counters)`. It does not hold the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(jit.address_of("driver", _emit_driver))


class _Pool:
    """Helpers, which sleep between runs."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._helpers = 0
        self._growing = threading.Lock()

    def run(self, job: Callable[[], None], threads: int) -> None:
        """`job` must keep alive all that it touches: a helper may come to it after this has returned."""
        with self._growing:
            while self._helpers < threads - 1:
                threading.Thread(target=self._help, name="crosskern", daemon=True).start()
                self._helpers += 1
        for _ in range(threads - 1):
            self._jobs.put(job)
        job()

    def _help(self) -> None:
        while True:
            self._jobs.get()()


pool = _Pool()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.reset)
