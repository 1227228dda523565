"""A user's statements, for a strip of threads at once.

A value that is the same in all lanes is a scalar. Where lanes part ways, each way runs under a mask. Code
runs only while some lane is active, so a scalar's load or check needs no mask.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from crosskern.ir import code as ir
from crosskern.ir.code import Body, Memory, Statement, Variable
from crosskern.ir.dtypes import BOOL, INT32, INT64, UINT32, working
from crosskern.ir.expressions import Expr
from crosskern.ir.flow import breaks_out, influence
from crosskern.ir.formulas import Instruction

from .. import code as llvm
from .. import jit, scalars
from ..access import Pointer, Strip
from ..code import Value
from ..steps import Frame
from .scratch import Scratch


class Lanes:
    def __init__(
        self, frame: Frame, kernel: ir.Code, count: int, unit_strides: Collection[str], scratch: Scratch
    ) -> None:
        self.code, self.kernel, self.count = frame.code, kernel, count
        self._frame, self._scratch, self._unit_strides = frame, scratch, unit_strides
        last_indices = [*kernel.indices["grid"][-1:], *kernel.indices["local"][-1:]]
        self._varying = influence(
            kernel.body, last_indices, lambda s: isinstance(s, ir.Atomic) or s.memory.space == "private"
        )
        self._ramps = set(last_indices)  # which rise by one from lane to lane
        self._values: dict[Variable, Value | llvm.Variable] = {}
        # How many times the lanes have parted ways, now and where each variable was declared.
        self._depth, self._depths = 0, dict[Variable, int]()
        self._mask = llvm.Variable(self.code.constant(1, BOOL).spread(count))
        self.has_faulted = llvm.Variable(self.code.constant(0, BOOL))

        numbers = {f"constant{number}": word for number, word in enumerate(frame.constants)}
        for number, view in enumerate(frame.views):
            numbers[f"offset{number}"] = self.code.constant(0)
            numbers |= {f"size{number}_{axis}": size for axis, size in enumerate(view.shape)}
            numbers |= {
                f"stride{number}_{axis}": view.shape[0].like(step) for axis, step in enumerate(view.strides)
            }
        numbers |= dict.fromkeys(unit_strides, self.code.constant(1))
        self._parameters = {name: number.resize(INT32) for name, number in numbers.items()}

    def place(self, kind: str, first: list[Value]) -> None:
        """Give one kind of indices the values that they have in the first lane."""
        for variable, at in zip(self.kernel.indices[kind], first, strict=True):
            at = at.resize(INT32)
            self._values[variable] = at + self.code.iota(self.count, INT32) if variable in self._ramps else at

    @contextmanager
    def strip(self, threads: Strip, number: Value) -> Iterator[None]:
        """`number` is its place in its workgroup. A fault ends it."""
        self._mask.value = threads.mask or self.code.constant(1, BOOL)
        self._number = number
        with self.code.skippable() as self._skip_if:
            yield

    def width(self, variable: Variable) -> int:
        return self.count if variable in self._varying.variables else 0

    def declare(self, variable: Variable, value: Value) -> None:
        value = value.spread(self.width(variable))
        self._values[variable] = llvm.Variable(value) if variable.is_mutable else value
        self._depths[variable] = self._depth

    def read(self, variable: Variable) -> Value:
        held = self._values[variable]
        return held.value if isinstance(held, llvm.Variable) else held

    def value(self, root: Expr, read: Callable[[Variable], Value] | None = None) -> Value:
        def step(expr: Expr, *arguments: Value) -> Value:
            match expr.op:
                case "variable":
                    return (read or self.read)(expr.value)
                case "constant":
                    return self.code.constant(expr.value, working(expr.dtype))
                case "parameter":
                    return self._parameters[expr.value]
                case "call":
                    return self.value(
                        expr.value.result,
                        dict(zip(expr.value.parameters, arguments, strict=True)).__getitem__,
                    )
                case "pair":
                    low, high = (word.bits_as(UINT32).resize(expr.dtype) for word in arguments)
                    return low | high << 32
            lanes = max(argument.lanes for argument in arguments)
            instruction = Instruction(expr.op.removeprefix("exact_"), expr.dtype, (), 0)  # type: ignore[arg-type]
            return scalars.operate(instruction, *(argument.spread(lanes) for argument in arguments))

        return root.fold(step)

    def _is_ramp(self, expr: Expr) -> bool:
        def is_uniform(part: Expr) -> bool:
            return not any(e.op == "variable" and e.value in self._varying.variables for e in part.walk())

        match expr.op, expr.arguments:
            case "variable", _:
                return expr.value in self._ramps
            case "add", (a, b) if is_uniform(a):
                return self._is_ramp(b)
            case "add" | "sub", (a, b):
                return is_uniform(b) and self._is_ramp(a)
            case "mul", (a, Expr("parameter", value=name)):
                return name in self._unit_strides and self._is_ramp(a)
        return False

    def run(self, body: Body) -> None:
        for number, statement in enumerate(body):
            self._statement(statement)
            if breaks_out(statement):
                with self.code.when(self._mask.value.any()):
                    self.run(body[number + 1 :])
                return

    def _statement(self, statement: Statement) -> None:
        code, mask = self.code, self._mask
        match statement:
            case ir.Let(variable, expr):
                self.declare(variable, self.value(expr) if expr else code.constant(0, variable.dtype))
                if expr and not variable.is_mutable and self._is_ramp(expr):
                    self._ramps.add(variable)
            case ir.Assign(variable, expr):
                held, value = self._values[variable], self.value(expr)
                assert isinstance(held, llvm.Variable)
                is_partial = self.width(variable) and self._depth > self._depths[variable]
                held.value = mask.value.select(value, held.value) if is_partial else value
            case ir.Check(condition, site):
                holds = self.value(condition)
                fails = (mask.value & ~holds).any() if holds.lanes else ~holds
                with code.builder.if_then(fails.llvm, likely=False):
                    self._frame.fault(site)
                    self.has_faulted.value = code.constant(1, BOOL)
                    self._skip_if(code.constant(1, BOOL))
            case ir.Load(variable, memory, at):
                self.declare(variable, self._load(memory, at))
            case ir.Store(memory, at, value):
                self._store(memory, at, self.value(value))
            case ir.Atomic(variable, fold, memory, at, value):
                places, terms = (self.value(part).spread(self.count) for part in (at, value))
                old = self._scratch.update(memory, fold, places, terms, mask.value)
                if variable:
                    self.declare(variable, old)
            case ir.Break():
                mask.value = code.constant(0, BOOL)
            case ir.If():
                self._choose(statement)
            case ir.For() | ir.Loop():
                self._loop(statement)

    def _choose(self, choice: ir.If) -> None:
        condition, mask = self.value(choice.condition), self._mask
        if not condition.lanes:
            for holds in self.code.either(condition):
                self.run(choice.then if holds else choice.otherwise)
            return
        outer, left = mask.value, []
        self._depth += 1
        for body, takers in zip(choice.bodies, (condition, ~condition), strict=True):
            mask.value = outer & takers
            if body:
                with self.code.when(mask.value.any()):
                    self.run(body)
            left.append(mask.value)
        self._depth -= 1
        mask.value = left[0] | left[1] if breaks_out(choice) else outer

    def _loop(self, loop: ir.For | ir.Loop) -> None:
        outer = self._mask.value
        parts_ways = any(map(breaks_out, loop.body)) or self._varying.reaches(loop)
        self._depth += parts_ways
        for go_on_if in self.rounds(loop):
            if parts_ways:
                go_on_if(self._mask.value.any())
            self.run(loop.body)
        self._depth -= parts_ways
        self._mask.value = outer

    def rounds(self, loop: ir.For | ir.Loop) -> Iterator[Callable[[Value], None]]:
        """Emits the caller's body in the loop. Lanes whose count is full leave the mask."""
        if isinstance(loop, ir.Loop):
            with self.code.repeat() as go_on_if:
                yield go_on_if
            return
        start, stop, step = map(self.value, (loop.start, loop.stop, loop.step))
        counter = llvm.Variable(start.spread(self.width(loop.counter)))
        with self.code.repeat() as go_on_if:
            self.declare(loop.counter, at := counter.value)
            if at.lanes:
                self._mask.value &= at < stop
            else:
                go_on_if(at < stop)
            yield go_on_if
            counter.value = at + step

    def _places(
        self, memory: Memory, at: Expr, *, is_load: bool
    ) -> Iterator[tuple[Pointer, Strip, Value | int]]:
        """Emits the caller's access for each way in which the lanes' elements may lie."""
        code, places, mask = self.code, self.value(at), self._mask.value
        start, zero = self._scratch.start(memory, self._number), code.constant(0)
        if memory.space == "private":  # its elements are vectors
            if places.lanes:
                yield start, Strip(zero, self.count, mask), places * self.count + code.iota(self.count, INT32)
            else:
                yield start + places.resize(INT64) * self.count, Strip(zero, self.count, mask), 1
            return
        if not places.lanes:
            yield start + places.resize(INT64), Strip(zero, 0), 1
            return
        first = places[0]
        strays = mask & ~places.equals(first + code.iota(self.count, INT32))
        for is_scattered in [False] if self._is_ramp(at) else code.either(strays.any()):
            if is_scattered:
                yield start, Strip(zero, self.count, mask), places
                continue
            # Without AVX-512, the only quick masked access is AVX2's load of wide elements.
            is_quick = jit.host().vector_bytes >= (32 if is_load and memory.dtype.itemsize >= 4 else 64)
            for is_partial in [True] if is_quick else code.either((~mask).any()):
                yield start + first.resize(INT64), Strip(zero, self.count, mask if is_partial else None), 1

    def _load(self, memory: Memory, at: Expr) -> Value:
        lanes = self.count if memory.space == "private" else self.value(at).lanes
        found = llvm.Variable(self.code.constant(0, working(memory.dtype)).spread(lanes))
        for pointer, strip, step in self._places(memory, at, is_load=True):
            found.value = pointer.load(
                Strip(strip.start, lanes) if memory.space == "private" and step == 1 else strip, step
            )
        return found.value

    def _store(self, memory: Memory, at: Expr, value: Value) -> None:
        for pointer, strip, step in self._places(memory, at, is_load=False):
            if memory.space == "private" and step == 1:  # whole, so that it can stay in a register
                whole = Strip(strip.start, self.count)
                pointer.store(
                    whole, self._mask.value.select(value, pointer.load(whole)) if self._depth else value
                )
            elif value.lanes > strip.lanes:  # to one element, which is a race unless one lane is active
                pointer.store(
                    Strip(strip.start, self.count, self._mask.value),
                    value,
                    self.code.constant(0, INT32).spread(self.count),
                )
            else:
                pointer.store(strip, value, step)
