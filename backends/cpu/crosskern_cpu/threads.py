"""Runs a whole plan in one native call, on the calling thread and on a pool of helpers.

Each thread goes through the steps in order. It claims chunks of a step's tasks by atomic addition, then waits
until all of them are finished. No thread waits for another to arrive, so a late helper only finds less to do.
(numba's own `prange` kills a forked child or aborts on concurrent callers, depending on its threading layer.)

A large batch runs in parts, so that its tensors stay in the cache. Given enough parts, the threads share out
those instead, each in an arena of its own, and never wait for one another.

A plan is a table of words: its head, each array's bytes in a part, the offset of each slot in an arena, the
address of each constant, the steps, and their arguments. An arena begins with a line for the run's first
fault and its count of claimed parts, then has `memory` (see steps.py) and the steps' counters.
"""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
from llvmlite import ir

from crosskern.ir.dtypes import INT64, aligned_empty

from . import jit
from .access import Pointer
from .code import LANE, WORD, Code, Value, Variable

# A plan's head: counts, offsets in words, and the words from one thread's arena to the next, if each has one.
ARRAYS, SLOTS, CONSTANTS, STEPS, PARTS, FIRST_STEP, COUNTERS, PRIVATE, HEAD_WORDS = range(9)
MEMORY = 8  # where it begins in an arena
STEP_WORDS = 4  # the kernel's address, where its arguments start, its tasks, and the tasks in a chunk
COUNTER_WORDS = 16  # a step's counts of claimed and of finished tasks, on cache lines of their own

# The mailbox. A run is open to helpers while its number is odd.
_RUN, _CALL, _WANTED, _INSIDE, _MAILBOX_WORDS = 0, 1, 2, 8, 16
_FAULT, _CLAIMED = range(2)
_SPINS = 1000  # before a waiting thread lets others have its core
_PATIENCE = _SPINS + 1000  # before an idle helper goes to sleep: under a millisecond
_ARRAY_DATA = object.__basicsize__  # where a NumPy array keeps its address, as PyArray_DATA has it


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _add(counter: Pointer, amount: Value | int) -> Value:
    code = counter.code
    return Value(
        code,
        code.builder.atomic_rmw("add", counter.llvm, code.constant(0).like(amount).llvm, "seq_cst"),
        INT64,
    )


def _read(counter: Pointer) -> Value:
    return Value(counter.code, counter.code.builder.load_atomic(counter.llvm, "seq_cst", 8, typ=WORD), INT64)


def _spin(code: Code, goes_on: Callable[[Value], Value]) -> None:
    """Wait while `goes_on(spins so far)`."""
    spins = Variable(code.constant(0))
    with code.repeat() as go_on_if:
        go_on_if(goes_on(spins.value))
        spins.value += 1
        with code.when(spins.value > _SPINS):
            code.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", LANE, [])


class _Run:
    """One call, whose words are the plan, the arena, the mailbox or 0, and the arrays."""

    def __init__(self, call: Value) -> None:
        self.code, self.call = call.code, Pointer.at(call)
        self.plan, self.arena, self.mailbox = (Pointer.at(self.call[word]) for word in range(3))

    def steps(self) -> Iterator[tuple[Callable[[Pointer, Value, Value], None], Value, Value, Pointer]]:
        """Each step's kernel, tasks, chunk and counters."""
        for step in self.code.range(0, self.plan[STEPS]):
            words = self.plan + self.plan[FIRST_STEP] + step * STEP_WORDS
            kernel = partial(_call, words[0], (self.plan + words[1]).address)
            yield kernel, words[2], words[3], self.arena + self.plan[COUNTERS] + step * COUNTER_WORDS

    @contextmanager
    def part(self, number: Value, arena: Pointer) -> Iterator[None]:
        plan, memory = self.plan, arena + MEMORY
        arrays, slots = plan[ARRAYS], plan[SLOTS]
        memory[0] = self.code.constant(-1)
        for place in self.code.range(0, arrays):
            start = Pointer.at(self.call[place + 3] + _ARRAY_DATA)[0]
            memory[place + 1] = start + number * plan[place + HEAD_WORDS]
        for place in self.code.range(arrays, arrays + slots + plan[CONSTANTS]):
            memory[place + 1] = (place < arrays + slots).select(arena.address, 0) + plan[place + HEAD_WORDS]
        yield
        self.code.builder.atomic_rmw("umin", (self.arena + _FAULT).llvm, memory[0].llvm, "seq_cst")

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Helpers may join. At the end none is left inside."""
        self.mailbox[_CALL] = self.call.address
        _add(self.mailbox + _RUN, 1)
        yield
        _add(self.mailbox + _RUN, 1)
        _spin(self.code, lambda _: _read(self.mailbox + _INSIDE) > 0)

    def take_parts(self, thread: Value) -> None:
        arena = self.arena + thread * self.plan[PRIVATE]
        with self.code.repeat() as go_on_if:
            number = _add(self.arena + _CLAIMED, 1)
            go_on_if(number < self.plan[PARTS])
            with self.part(number, arena):
                for kernel, tasks, _, _ in self.steps():
                    with self.code.when(tasks > 0):
                        kernel(arena, self.code.constant(0), tasks)

    def share_steps(self) -> None:
        code = self.code
        for kernel, tasks, chunk, claimed in self.steps():
            finished = claimed + COUNTER_WORDS // 2
            done = Variable(code.constant(0))
            with code.repeat() as go_on_if:
                first = _add(claimed, chunk)
                go_on_if(first < tasks)
                end = (first + chunk).at_most(tasks)
                kernel(self.arena, first, end)
                done.value += end - first
            with code.when(done.value > 0):
                _add(finished, done.value)
            _spin(code, partial(_is_short, finished, tasks))


def _is_short(counter: Pointer, goal: Value, spins: Value) -> Value:
    return _read(counter) < goal


def _call(kernel: Value, arguments: Value, arena: Pointer, first: Value, end: Value) -> None:
    builder = kernel.code.builder
    function = builder.inttoptr(kernel.llvm, ir.FunctionType(ir.VoidType(), [WORD] * 4).as_pointer())
    builder.call(function, [value.llvm for value in (arguments, (arena + MEMORY).address, first, end)])


def _emit_run(module: ir.Module, name: str) -> None:
    code = Code(module, name, 1)
    run, zero = _Run(code.parameters[0]), code.constant(0)
    run.arena[_FAULT], run.arena[_CLAIMED] = code.constant(-1), zero
    with code.when(run.mailbox.address.equals(0)):
        run.take_parts(zero)
        code.finish()
    for is_private in code.either(run.plan[PRIVATE] > 0):
        if is_private:
            with run.opened():
                run.take_parts(zero)
            continue
        for number in code.range(0, run.plan[PARTS]):
            for _, _, _, claimed in run.steps():
                claimed[0] = claimed[COUNTER_WORDS // 2] = zero
            with run.part(number, run.arena), run.opened():
                run.share_steps()
    code.finish()


def _emit_help(module: ir.Module, name: str) -> None:
    """`help(mailbox, the helper's number)` joins one run after another, and returns when none comes."""
    code = Code(module, name, 2)
    mailbox, number = Pointer.at(code.parameters[0]), code.parameters[1]
    joined, run = Variable(code.constant(0)), Variable(code.constant(0))

    def is_news() -> Value:
        return ((run.value & 1) > 0) & (run.value > joined.value)

    def look(spins: Value) -> Value:
        run.value = _read(mailbox + _RUN)
        return ~is_news() & (spins < _PATIENCE)

    with code.repeat() as go_on_if:
        _spin(code, look)
        go_on_if(is_news() & (number < _read(mailbox + _WANTED)))
        joined.value = run.value
        _add(mailbox + _INSIDE, 1)
        # It may have closed before this came in. Once in, the count of wanted helpers is this run's.
        with code.when(_read(mailbox + _RUN).equals(run.value) & (number < _read(mailbox + _WANTED))):
            call = _Run(mailbox[_CALL])
            for is_private in code.either(call.plan[PRIVATE] > 0):
                call.take_parts(number + 1) if is_private else call.share_steps()
        _add(mailbox + _INSIDE, -1)
    code.finish()


@cache
def runner() -> Callable[[bytes], None]:
    """It does not hold the GIL."""
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(jit.address_of("run", _emit_run))


class _Pool:
    """Helpers for one run at a time. After a run they look out for the next for a moment, and then sleep."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.taken = threading.Lock()
        self._mailbox = aligned_empty(_MAILBOX_WORDS, np.dtype("int64"))
        self._mailbox[:] = 0
        self._address = self._mailbox.ctypes.data
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()

    def summon(self, helpers: int) -> int:
        """Wake so many helpers, and return the mailbox. The caller must hold `taken`."""
        while len(self._alarms) < helpers:
            help_with = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(
                jit.address_of("help", _emit_help)
            )
            self._alarms.append(queue.SimpleQueue())
            arguments = help_with, len(self._alarms) - 1
            threading.Thread(target=self._help, args=arguments, name="crosskern", daemon=True).start()
        self._mailbox[_WANTED] = helpers
        for number in self._asleep.intersection(range(helpers)):
            self._asleep.discard(number)
            self._alarms[number].put(None)
        return self._address

    def _help(self, help_with: Callable[[int, int], None], number: int) -> None:
        while True:
            help_with(self._address, number)
            self._asleep.add(number)
            # A run that began as this helper gave up has not woken it.
            if self.taken.locked() and number < self._mailbox[_WANTED]:
                self._asleep.discard(number)
            else:
                self._alarms[number].get()


pool = _Pool()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.reset)
