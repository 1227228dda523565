"""A user's kernel. Neighbouring threads along the grid's last axis are the lanes of a vector.

With a workgroup, a task is one workgroup, and each stretch between two barriers is a loop over its strips of
threads. Without one, a task is a piece of one row of the grid.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import lru_cache, partial
from typing import Any

from crosskern.ir import code as ir
from crosskern.ir.code import Body, Custom, Statement, Variable, synchronises, variables_in, walk
from crosskern.ir.dtypes import BOOL
from crosskern.ir.effort import thread_operations
from crosskern.ir.flow import breaks_out
from crosskern.ir.graph import Node
from crosskern.ir.sizes import ceil_div, derived, product, same

from .. import code as llvm
from ..access import Pointer, Strip
from ..code import Value, unravel
from ..steps import Frame, Step, lanes_for
from .lanes import Lanes
from .scratch import Scratch

_LEAST_TASK = 50_000  # operations
_LONGEST_TASK = 4096  # threads


@dataclass(frozen=True)
class _Custom:
    digest: str
    lanes: int
    workgroup: tuple[int, ...] | None
    unit_strides: tuple[str, ...]  # the parameters that are 1
    code: ir.Code = field(repr=False)

    def emit(self, frame: Frame) -> None:
        grid = [frame.sizes[f"grid{axis}"] for axis in range(len(self.code.indices["grid"]))]
        shape = self.workgroup
        strips = math.prod(shape[:-1]) * -(-shape[-1] // self.lanes) if shape else 1
        scratch = Scratch(frame, self.code, self.lanes, strips)
        lanes = Lanes(frame, self.code, self.lanes, self.unit_strides, scratch)
        group = _Workgroup(lanes, self.code.body, scratch, strips) if shape else None
        for task in frame.tasks():
            if group and shape:
                group.run(
                    unravel(task, [divmod(size, side)[0] for size, side in zip(grid, shape, strict=True)]),
                    shape,
                )
            else:
                _run_piece(lanes, task, grid, frame.sizes["span"], frame.sizes["pieces"])
        scratch.finish()


def _run_piece(lanes: Lanes, task: Value, grid: list[Value], span: Value, pieces: Value) -> None:
    *row, piece = unravel(task, [*grid[:-1], pieces])
    stop = ((piece + 1) * span).at_most(grid[-1]) if grid else task.like(1)
    for start in lanes.code.range(piece * span, stop, lanes.count):
        lanes.place("grid", [*row, start] if grid else [])
        with lanes.strip(Strip.clipped(start, lanes.count, stop), task.like(0)):
            lanes.run(lanes.kernel.body)


class _Workgroup:
    """Emits the statements that hold barriers, which are the same for all its threads."""

    def __init__(self, lanes: Lanes, body: Body, scratch: Scratch, strips: int) -> None:
        self._lanes, self._code, self._body, self._strips = lanes, lanes.code, body, strips
        # A variable that outlasts its stretch has a slot for each strip.
        self._slots: dict[Variable, Pointer] = {}
        homes: dict[Variable, object] = {}
        for part in _parts(body):
            statements = list(walk(part)) if isinstance(part, list) else [part]
            homes |= {s.variable: part for s in statements if isinstance(s, _DECLARING) and s.variable}
            for variable in _mentioned(statements):
                if homes.get(variable, part) is not part and variable not in self._slots:
                    self._slots[variable] = scratch.room(variable.dtype, strips * lanes.count)

    def run(self, group: list[Value], shape: tuple[int, ...]) -> None:
        self._group, self._shape = group, shape
        self._lanes.place("group", group)
        self._lanes.has_faulted.value = self._code.constant(0, BOOL)
        with self._code.skippable() as self._abandon:
            self._emit(self._body, None)

    def _emit(self, body: Body, is_stopped: llvm.Variable | None) -> None:
        """A Break sets `is_stopped`."""
        parts = _split(body)
        for number, part in enumerate(parts):
            if isinstance(part, list):
                self._stretch(part)
                continue
            self._together(part, is_stopped)
            if breaks_out(part) and is_stopped:
                rest = [
                    s
                    for later in parts[number + 1 :]
                    for s in (later if isinstance(later, list) else [later])
                ]
                with self._code.when(~is_stopped.value):
                    self._emit(rest, is_stopped)
                return

    def _together(self, statement: Statement, is_stopped: llvm.Variable | None) -> None:
        code, lanes = self._code, self._lanes
        self._restore([statement], code.constant(0))
        match statement:
            case ir.Break() if is_stopped:
                is_stopped.value = code.constant(1, BOOL)
            case ir.If(condition, then, otherwise):
                for holds in code.either(lanes.value(condition)):
                    self._emit(then if holds else otherwise, is_stopped)
            case ir.For() | ir.Loop():
                has_ended = llvm.Variable(code.constant(0, BOOL))
                for go_on_if in lanes.rounds(statement):
                    go_on_if(~has_ended.value)
                    self._emit(statement.body, has_ended)

    def _stretch(self, body: Body) -> None:
        lanes, shape, statements = self._lanes, self._shape, list(walk(body))
        changed = (s.variable for s in statements if isinstance(s, (*_DECLARING, ir.Assign)))
        kept = [variable for variable in dict.fromkeys(changed) if variable in self._slots]
        for number in self._code.range(0, self._strips):
            *row, strip = unravel(number, [*shape[:-1], -(-shape[-1] // lanes.count)])
            local = [*row, strip * lanes.count]
            lanes.place("local", local)
            lanes.place(
                "grid", [g * side + at for g, side, at in zip(self._group, shape, local, strict=True)]
            )
            is_whole = shape[-1] % lanes.count == 0
            threads = (
                Strip(local[-1], lanes.count)
                if is_whole
                else Strip.clipped(local[-1], lanes.count, number.like(shape[-1]))
            )
            with lanes.strip(threads, number):
                self._restore(statements, number)
                lanes.run(body)
                for variable in kept:
                    (self._slots[variable] + number * lanes.count).store(
                        self._all(variable), lanes.read(variable)
                    )
        self._abandon(lanes.has_faulted.value)

    def _restore(self, statements: list[Statement], strip: Value) -> None:
        declared = {s.variable for s in statements if isinstance(s, _DECLARING)}
        for variable in dict.fromkeys(_mentioned(statements)):
            if variable in self._slots and variable not in declared:
                found = (self._slots[variable] + strip * self._lanes.count).load(self._all(variable))
                self._lanes.declare(variable, found)

    def _all(self, variable: Variable) -> Strip:
        return Strip(self._code.constant(0), self._lanes.width(variable))


_DECLARING = (ir.Let, ir.Load, ir.Atomic)


def _split(body: Body) -> list[Body | Statement]:
    """Into stretches that each strip runs by itself, and the statements between them."""
    parts: list[Body | Statement] = []
    for is_joint, group in itertools.groupby(body, lambda s: synchronises(s) or breaks_out(s)):
        run = list(group)
        parts += run if is_joint else [run]
    return parts


def _parts(body: Body) -> Iterator[Body | Statement]:
    for part in _split(body):
        yield part
        for inner in () if isinstance(part, list) else part.bodies:
            yield from _parts(inner)


def _mentioned(statements: list[Statement]) -> Iterator[Variable]:
    for statement in statements:
        yield from variables_in(statement)
        if isinstance(statement, ir.Assign):
            yield statement.variable


@lru_cache(256)
def _digest(code: ir.Code) -> str:
    """Equal for code that does the same, in any process."""
    numbers: dict[int, int] = {}
    digest = hashlib.sha256()
    pending: list[Any] = [code.indices, code.memories, code.body]
    while pending:
        part = pending.pop()
        if isinstance(part, list | tuple | dict) and not isinstance(part, ir.Line):
            text: object = len(part)
            pending += part.values() if isinstance(part, dict) else part
        elif not is_dataclass(part):
            text = "Break" if isinstance(part, ir.Break) else None if isinstance(part, ir.Line) else part
        elif id(part) in numbers:
            text = "again", numbers[id(part)]
        else:
            text, numbers[id(part)] = type(part).__name__, len(numbers)
            pending += [getattr(part, each.name) for each in fields(part) if each.name != "name"]
        digest.update(f"{text!r} ".encode())
    return digest.hexdigest()


def _span(lanes: int, operations: int) -> int:
    return max(min(_LEAST_TASK // operations, _LONGEST_TASK) // lanes, 1) * lanes


def custom_step(node: Node, custom: Custom) -> Step:
    grid, shape, operations = custom.grid, custom.workgroup or None, thread_operations(node, custom)
    lanes = min(lanes_for(True), max(1 << (shape[-1] - 1).bit_length(), 4)) if shape else lanes_for(True)
    span = derived(partial(_span, lanes), operations)
    pieces = ceil_div(grid[-1] if grid else 1, span)
    tasks = product(grid) // math.prod(shape) if shape else product(grid[:-1]) * pieces
    views = enumerate(node.views)
    units = tuple(
        f"stride{n}_{view.rank - 1}" for n, view in views if view.rank and same(view.strides[-1], 1)
    )
    sizes = {"span": span, "pieces": pieces, **{f"grid{axis}": size for axis, size in enumerate(grid)}}
    kernel = _Custom(_digest(custom.code), lanes, shape, units, custom.code)
    return Step(
        kernel, node.views, 0, tasks, derived(_work, product(grid), operations), custom.scalars, sizes
    )


def _work(threads: int, operations: int) -> int:
    return min(threads * operations, 2**56)
