"""Runs a whole plan in one native call, on the calling thread and on a pool of helpers.

Each thread goes through the steps in order. It has its own range of a step's tasks, so that it finds in its
cache what it wrote in the step before. It claims chunks of that by atomic addition, then what is left of the
others', and waits until all are finished. None waits for another to arrive: a late helper finds less to do.
(numba's `prange` kills a forked child or aborts on concurrent callers, depending on its threading layer.)

A large batch runs in parts, so that its tensors stay in the cache. Several parts run at once, each in an
arena of its own and with its own team of threads. A team that has finished joins the others.

A plan is a table of words: its head, each array's bytes in a part, the offset of each slot in an arena, the
address of each constant, the steps, and their arguments. An arena has a line for the run's first fault, then
`memory` (see steps.py), the slots, and the steps' counters.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from llvmlite import ir

from crosskern.ir.dtypes import BOOL, INT64

from . import jit
from .access import Pointer
from .code import LANE, WORD, Code, Value, Variable
from .pool import (
    ARRAY_DATA,
    ARRAYS,
    CALL,
    CALL_ARRAYS,
    CONSTANTS,
    COUNTERS,
    FIRST_STEP,
    HEAD_WORDS,
    INSIDE,
    LINE,
    LOOP_WORDS,
    NEXT_ARENA,
    OPEN_TEAMS,
    PARTS,
    RUN,
    SLOTS,
    STEP_WORDS,
    STEPS,
    TAKEN,
    TEAM_SIZE,
    TEAMS,
    WANTED,
)

_UNSIGNED = np.dtype("uint64")  # in which no fault, -1, is the largest
_SPINS = 1000  # before a waiting thread lets others have its core
_PATIENCE = _SPINS + 1000  # before an idle helper goes to sleep: under a millisecond


def _atomic(operation: str, word: Pointer, operand: Value | int) -> Value:
    """Returns what the word held before."""
    code = word.code
    before = code.builder.atomic_rmw(operation, word.llvm, code.constant(0).like(operand).llvm, "seq_cst")
    return Value(code, before, INT64)


_add = partial(_atomic, "add")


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
    def __init__(self, call: Value) -> None:
        self.code, self.call = call.code, Pointer.at(call)
        self.plan, self.arena, self.mailbox = (Pointer.at(self.call[word]) for word in range(CALL_ARRAYS))

    def arena_of(self, team: Value) -> Pointer:
        return self.arena + team * self.plan[NEXT_ARENA]

    def steps(self, arena: Pointer) -> Iterator[tuple[Callable[[Value, Value], None], Value, Value, Pointer]]:
        """Each step's kernel, tasks, chunk and counters."""
        plan = self.plan
        for step in self.code.range(0, plan[STEPS]):
            words = plan + plan[FIRST_STEP] + step * STEP_WORDS
            kernel = partial(_call, words[0], (plan + words[1]).address, (arena + LINE).address)
            yield kernel, words[2], words[3], arena + plan[COUNTERS] + step * (plan[TEAM_SIZE] + 1) * LINE

    def begin(self, part: Value, arena: Pointer) -> None:
        plan, memory = self.plan, arena + LINE
        arrays, slots = plan[ARRAYS], plan[SLOTS]
        memory[0] = self.code.constant(-1)
        for place in self.code.range(0, arrays):
            start = Pointer.at(self.call[place + CALL_ARRAYS] + ARRAY_DATA)[0]
            memory[place + 1] = start + part * plan[place + HEAD_WORDS]
        for place in self.code.range(arrays, arrays + slots + plan[CONSTANTS]):
            memory[place + 1] = (place < arrays + slots).select(arena.address, 0) + plan[place + HEAD_WORDS]

    def end(self, arena: Pointer) -> None:
        self.arena[0] = self.arena[0].bits_as(_UNSIGNED).at_most(arena[LINE].bits_as(_UNSIGNED))

    def share(self, thread: Value, teams: Value) -> None:
        code, size = self.code, self.plan[TEAM_SIZE]
        member, team = divmod(thread, teams)
        for other in code.range(team, team + teams):
            for kernel, tasks, chunk, finished in self.steps(self.arena_of(divmod(other, teams)[1])):
                for turn in code.range(member, member + size):
                    owner = divmod(turn, size)[1]
                    start, stop = (divmod(tasks * number, size)[0] for number in (owner, owner + 1))
                    _claim(kernel, finished + (owner + 1) * LINE, start, stop, chunk, finished)
                _spin(code, partial(_is_short, finished, tasks))


def _claim(
    kernel: Callable[[Value, Value], None],
    claimed: Pointer,
    start: Value,
    stop: Value,
    chunk: Value,
    finished: Pointer,
) -> None:
    """Run what is left of one range."""
    code, done = start.code, Variable(start.like(0))
    with code.repeat() as go_on_if:
        go_on_if(start + _read(claimed) < stop)  # a look is cheaper than an addition
        first = start + _add(claimed, chunk)
        go_on_if(first < stop)
        end = (first + chunk).at_most(stop)
        kernel(first, end)
        done.value += end - first
    with code.when(done.value > 0):
        _add(finished, done.value)


def _is_short(counter: Pointer, goal: Value, spins: Value) -> Value:
    return _read(counter) < goal


def _call(kernel: Value, *arguments: Value) -> None:
    builder = kernel.code.builder
    function = builder.inttoptr(kernel.llvm, ir.FunctionType(ir.VoidType(), [WORD] * 4).as_pointer())
    builder.call(function, [argument.llvm for argument in arguments])


def _emit_run(module: ir.Module, name: str) -> None:
    code = Code(module, name, 1)
    run, zero = _Run(code.parameters[0]), code.constant(0)
    plan, mailbox = run.plan, run.mailbox
    run.arena[0] = code.constant(-1)
    # The helpers are taken here and not in Python, where Ctrl-C could come between taking and giving back.
    is_alone = Variable(mailbox.address.equals(0))
    with code.when(~is_alone.value):
        is_alone.value = _atomic("xchg", mailbox + TAKEN, 1) > 0  # then the cores are busy anyway
    with code.when(is_alone.value):
        for part in code.range(0, plan[PARTS]):
            run.begin(part, run.arena)
            for kernel, tasks, _, _ in run.steps(run.arena):
                with code.when(tasks > 0):
                    kernel(zero, tasks)
            run.end(run.arena)
        code.finish()
    for first in code.range(0, plan[PARTS], plan[TEAMS]):
        teams = (plan[PARTS] - first).at_most(plan[TEAMS])
        for team in code.range(0, teams):
            run.begin(first + team, run.arena_of(team))
            for word in code.range(plan[COUNTERS], plan[NEXT_ARENA], LINE):
                run.arena_of(team)[word] = zero
        mailbox[CALL], mailbox[OPEN_TEAMS] = run.call.address, teams
        _add(mailbox + RUN, 1)
        run.share(zero, teams)
        _add(mailbox + RUN, 1)
        _spin(code, lambda _: _read(mailbox + INSIDE) > 0)
        for team in code.range(0, teams):
            run.end(run.arena_of(team))
    _atomic("xchg", mailbox + TAKEN, 0)
    code.finish()


def _emit_help(module: ir.Module, name: str) -> None:
    """`help(mailbox, the helper's number)` joins one run after another, and returns when none comes."""
    code = Code(module, name, 2)
    mailbox, number = Pointer.at(code.parameters[0]), code.parameters[1]
    joined, run = Variable(code.constant(0)), Variable(code.constant(0))

    def is_news() -> Value:
        return ((run.value & 1) > 0) & (run.value > joined.value)

    def look(spins: Value) -> Value:
        run.value = _read(mailbox + RUN)
        return ~is_news() & (spins < _PATIENCE)

    with code.repeat() as go_on_if:
        _spin(code, look)
        go_on_if(is_news() & (number < _read(mailbox + WANTED)))
        joined.value = run.value
        _add(mailbox + INSIDE, 1)
        with code.when(_read(mailbox + RUN).equals(run.value)):  # or else it closed before this came in
            _Run(mailbox[CALL]).share(number + 1, mailbox[OPEN_TEAMS])
        _add(mailbox + INSIDE, -1)
    code.finish()


def _emit_repeat(module: ir.Module, name: str, run: ir.Function) -> None:
    """`repeat(call, walks, turns, is conditional)` runs a loop's body, and moves its arrays after each turn.

    The first array holds the number of the turn, and the second a conditional loop's bool.
    """
    code = Code(module, name, 4)
    call, (_, _, turns, is_conditional) = _Run(code.parameters[0]), code.parameters
    walks = Pointer.at(code.parameters[1])
    number = Pointer.at(walks[0])
    end = number[0] + turns
    with code.repeat() as go_on_if:
        code.builder.call(run, [call.call.address.llvm])
        for place in code.range(0, call.plan[ARRAYS]):
            walk = walks + place * LOOP_WORDS
            walk[0], walk[1] = walk[0] + walk[1], walk[1] * walk[2]
        number[0] += 1
        go_on_if((number[0] < end) & (call.arena[0] < 0))
        with code.when(is_conditional > 0):
            go_on_if(Pointer.at(walks[LOOP_WORDS], BOOL)[0])
    code.finish()


def _emit_nothing(module: ir.Module, name: str) -> None:
    Code(module, name, 4).finish()


def _emit_cancel(module: ir.Module, name: str, nothing: ir.Function) -> None:
    """`cancel(plan)` spoils it for good, so that a run ends with the current step without having to look.

    It goes from the last step back, so none runs after a skipped one.
    """
    code = Code(module, name, 1)
    plan, idle = Pointer.at(code.parameters[0]), Value(code, code.builder.ptrtoint(nothing, WORD), INT64)
    for step in code.range(0, plan[STEPS]):
        _atomic("xchg", plan + plan[FIRST_STEP] + (plan[STEPS] - step - 1) * STEP_WORDS, idle)
    code.finish()


def _emit_runtime(module: ir.Module, name: str) -> None:
    _emit_run(module, name)
    _emit_repeat(module, f"{name}_repeat", module.get_global(name))
    _emit_help(module, f"{name}_help")
    _emit_nothing(module, f"{name}_nothing")
    _emit_cancel(module, f"{name}_cancel", module.get_global(f"{name}_nothing"))


def runtime_key() -> str:
    """For `Runtime.of`."""
    return jit.key_of("runtime", _emit_runtime)
