"""Compiles a user's kernel for the types and ranks of one call."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir import code as ir
from ..ir.code import (
    Atomic,
    Barrier,
    Body,
    Check,
    Code,
    Fold,
    For,
    Line,
    Load,
    Memory,
    Space,
    Store,
    Variable,
)
from ..ir.dtypes import BOOL, INT32, UINT32, UINT64, DType, working
from ..ir.errors import Error, InvalidArgument, Unsupported
from ..ir.expressions import Expr, constant
from ..ir.flow import influence
from . import capture
from .capture import Foreign, Outline, Table, with_types
from .evaluator import chosen
from .inference import Inference, Key, call_key
from .library import meaning
from .numbers import Array, Number, cast, is_number, leaves, whole, widened
from .operands import is_for_run_time, matches, require_meaning
from .reader import Reader
from .source import Routine, position
from .writer import Value, expr_of, parameter

MOST_SHARED_BYTES = 16 << 10  # what every WebGPU device has
MOST_PRIVATE_BYTES = 16 << 10


class ArrayType(NamedTuple):
    dtype: DType
    rank: int
    spans_grid: bool  # whether its shape is the grid's


@dataclass(frozen=True)
class Variant:
    """All that a kernel's code depends on."""

    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]
    scalars: tuple[tuple[str, DType], ...]
    constants: tuple[tuple[str, Any], ...]
    rank: int  # of the grid
    has_workgroup: bool


@dataclass(frozen=True, eq=False)
class Compiled:
    routine: Routine
    variant: Variant
    code: Code
    types: dict[Key, DType]  # of the variables
    needs_cleared: tuple[bool, ...]


def compiled(routine: Routine, variant: Variant) -> Compiled:
    inference = Inference()
    while True:
        reader = _CustomReader(variant, inference)
        try:
            body = reader.read(lambda: reader.start(routine))  # noqa: B023
        except Error:
            if not (inference.is_outdated or inference.has_conflict):
                raise
        if inference.is_final():
            break
        inference.begin()
    code = Code(routine.name, body, reader.memories, reader.places, list(reader.sites))
    _settle_barriers(code)  # first, since what a thread loads counts as differing between threads
    needs_cleared = tuple(not output.hold_in_a_variable(body) for output in reader.outputs)
    return Compiled(routine, variant, code, inference.types, needs_cleared)


def _settle_barriers(code: Code) -> None:
    """Refuse one that only some threads may reach, and mark those that lie between uses of an output."""
    varying = influence(code.body, [*code.indices["grid"], *code.indices["local"]], lambda _: True)
    barriers = [statement for statement in ir.walk(code.body) if isinstance(statement, Barrier)]
    last = max((place for place, s in enumerate(code.body) if ir.synchronises(s)), default=-1)
    used = (getattr(statement, "memory", None) for statement in ir.walk(code.body[: last + 1]))
    orders_outputs = any(memory and memory.space == "output" for memory in used)
    for barrier in barriers:
        barrier.orders_outputs = orders_outputs
        if barrier in varying.controlled:
            raise Unsupported(
                "some threads of a workgroup may miss a barrier; the conditions around it, and any return "
                "before it, may depend only on constants, scalars, shapes and group_index(), "
                f"in {barrier.line}"
            )


def _scalar(words: Iterator[Value], dtype: DType) -> Value:
    """From the next of the words, or the next two."""
    if dtype.itemsize == 8:
        return Value(Expr("pair", dtype, (next(words).expr, next(words).expr)))
    return next(words).cast(BOOL) if dtype == BOOL else Value(next(words).expr.bits_as(dtype))


class _CustomReader(Reader):
    is_builtin = False

    def __init__(self, variant: Variant, inference: Inference) -> None:
        super().__init__()
        self._variant, self._inference = variant, inference
        self.places = {
            kind: tuple(Variable(f"{kind}_index", INT32) for _ in range(variant.rank))
            for kind in ("grid", "local", "group")
        }
        self.sites: dict[Line, int] = {}
        self.outputs: list[_Checked] = []
        self._shared: dict[Hashable, _Checked] = {}
        self._calls: list[ast.Call] = []
        self._bytes = {"shared": 0, "private": 0}

    def start(self, routine: Routine) -> None:
        variant = self._variant
        names = array_names(routine, len(variant.inputs) + len(variant.outputs))
        arrays = [
            self._argument(n, names[n], kind) for n, kind in enumerate((*variant.inputs, *variant.outputs))
        ]
        self.outputs = arrays[len(variant.inputs) :]
        words = (parameter(f"constant{number}") for number in itertools.count())
        keywords = {name: _scalar(words, dtype) for name, dtype in variant.scalars}
        keywords |= {name: with_types(value) for name, value in variant.constants}
        capture.require_known_syntax(routine)
        self.inlined(routine, arrays, keywords)

    def _argument(self, number: int, name: str, kind: ArrayType) -> _Checked:
        memory = Memory(
            name, "input" if number < len(self._variant.inputs) else "output", kind.dtype, view=number
        )
        self.memories.append(memory)
        shape, strides = (
            tuple(parameter(f"{part}{number}_{axis}") for axis in range(kind.rank))
            for part in ("size", "stride")
        )
        own = self.places["grid"] if kind.spans_grid else None
        return _Checked(self, memory, kind.dtype, shape, strides, parameter(f"offset{number}"), own)

    def indices(self, kind: str) -> tuple[Number, ...]:
        if kind != "grid":
            self._require_workgroup(f"{kind}_index")
        return tuple(Value(variable.expr) for variable in self.places[kind])

    def barrier(self) -> None:
        self._require_workgroup("barrier")
        self.add(Barrier(self.line))

    def allocate(self, space: Space, shape: tuple[int, ...], dtype: DType) -> Array:
        # As in CUDA, a call in a loop gives the same shared array each time.
        key = tuple(self._calls), shape, dtype
        if space == "shared":
            self._require_workgroup("shared")
            if key in self._shared:
                return self._shared[key]
        memory = Memory("", space, dtype if space == "shared" else widened(dtype), math.prod(shape))
        self._bytes[space] += -(-memory.size * memory.dtype.itemsize // 16) * 16
        if self._bytes[space] > (limit := MOST_SHARED_BYTES if space == "shared" else MOST_PRIVATE_BYTES):
            raise Unsupported(f"its {space} arrays take {self._bytes[space]:,} bytes; the limit is {limit:,}")
        self.memories.append(memory)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        array = _Checked(self, memory, dtype, shape, strides, 0, None)
        if space == "shared":
            return self._shared.setdefault(key, array)
        at = Variable("at", INT32)
        zero = Store(memory, at.expr, expr_of(0, memory.dtype))
        self.add(For(at, expr_of(0), expr_of(memory.size), expr_of(1), [zero], unrolled=memory.size <= 16))
        return array

    def _require_workgroup(self, name: str) -> None:
        if not self._variant.has_workgroup:
            raise InvalidArgument(f"workgroup is missing from the call, and lang.{name} needs one")

    def check(self, index: Sequence[Any], shape: Sequence[Any]) -> None:
        condition = None
        for at, size in zip(index, shape, strict=True):
            if isinstance(at, Value) or isinstance(size, Value) or not 0 <= at < size:
                unsigned = UINT32 if isinstance(at, Value) and at.dtype.itemsize == 4 else UINT64
                unsigned = UINT32 if not isinstance(at, Value) and abs(at) < 2**31 else unsigned
                is_within = cast(at, unsigned) < cast(size, unsigned)
                condition = is_within if condition is None else condition & is_within
        if condition is not None:
            if len(self.sites) == ir.CUT_SHORT:
                raise Unsupported(f"it indexes arrays on more than {ir.CUT_SHORT:,} lines")
            self.add(Check(expr_of(condition), self.sites.setdefault(self.line, len(self.sites))))

    def entered(self, routine: Routine, arguments: dict[str, Any]) -> Hashable:
        arguments.update((name, with_types(value)) for name, value in arguments.items())  # the defaults
        return call_key(routine, arguments.values())

    def typed(self, name: Hashable, value: Any) -> Any:
        if isinstance(value, _Checked) and not value.memory.name and isinstance(name, str):
            value.name = name
        shown = name if isinstance(name, str) else "an expression"
        return self._inference.assigned((self.frame.key, name), value, shown)

    def bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name) and len(self.frames) == 1 and is_number(value):
            name = target.id
            if any(output.name == name for output in self.outputs):
                raise InvalidArgument(f"{name} is an output and gets a number; expected `{name}[...] = `")
        super().bind(target, value)

    def returned(self, value: Any) -> Any:
        if value is not None and len(self.frames) == 1:
            raise InvalidArgument(f"it returns {value!r}; expected a store in an output")
        return value

    def stored(self, owner: Any, index: Any, value: Any) -> None:
        if not isinstance(owner, Array):  # a dict would change at compile time, whatever the conditions
            raise InvalidArgument(f"it stores in {owner!r}; expected an output, lang.array or lang.shared")
        owner[index] = value

    def applied(self, node: ast.expr | ast.stmt, op: ast.AST, *operands: Any) -> Any:
        self.frame.line = node.lineno
        require_meaning(op, operands)
        if isinstance(node, ast.Compare) and is_for_run_time(op, operands):
            return self.typed(position(node), matches(op, *operands))
        return super().applied(node, op, *operands)

    def outside(self, name: str) -> Any:
        return with_types(super().outside(name))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Foreign):
            owner.refuse()
        known: tuple[str, ...] = (
            ("shape", "ndim", "size", "dtype") if isinstance(owner, Array) else ("dtype",)
        )
        known = ("shape", "ndim", "size") if isinstance(owner, Table) else known
        if isinstance(owner, Outline) and not hasattr(owner, name):
            raise InvalidArgument(f".{name} is not defined")
        if isinstance(owner, Array | Number | Table) and name not in known:
            raise Unsupported(f"{owner!r} has no .{name} in a kernel; expected one of {', '.join(known)}")
        return getattr(owner, name)

    def item(self, owner: Any, index: Any, node: ast.expr) -> Any:
        if isinstance(owner, dict) and any(isinstance(leaf, Value) for leaf in leaves(index)):
            raise Unsupported("a dict's key is known only at run time; expected a tuple to index")
        if not isinstance(owner, tuple):
            return owner[index]
        has_axes = isinstance(owner, Table) and isinstance(index, tuple)
        for at in [whole("an index", at) for at in index] if has_axes else [index]:
            if isinstance(at, Value):
                self.check([at := self.named("at", whole("an index", at))], [len(owner)])
            owner = chosen(owner, at) if isinstance(at, Value) else owner[at]
        return self.typed(position(node), owner)

    def _Call(self, node: ast.Call) -> Any:
        if capture.is_debugging(node, self.frame.routine):
            return None
        self._calls.append(node)
        result = super()._Call(node)
        self._calls.pop()
        return result

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, Routine):
            if any(frame.routine is function for frame in self.frames):
                raise Unsupported(f"{function.name} calls itself; expected a loop")
            frames, self.frames = self.frames, []  # so that its error quotes no second line
            capture.require_known_syntax(function)
            self.frames = frames
            return self.inlined(function, arguments, keywords)
        if isinstance(function, Foreign):
            function.refuse()
        if not capture.is_callable(function) or function in capture.DEBUGGING:
            raise Unsupported(f"a kernel cannot call {ast.unparse(self._calls[-1].func)}; {capture.CALLABLE}")
        return (meaning(function) or function)(*arguments, **keywords)


def array_names(routine: Routine, count: int) -> list[str]:
    parameters = routine.signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "")
    return [*names, *(f"{rest}[{number}]" for number in range(count - len(names)))]


class _Checked(Array):
    def __init__(
        self,
        reader: _CustomReader,
        memory: Memory,
        dtype: DType,
        shape: tuple[Any, ...],
        strides: tuple[Any, ...],
        offset: Any,
        own: tuple[Variable, ...] | None,  # the index of a thread's own element, if the array spans the grid
    ) -> None:
        super().__init__(memory.name or "it", memory.space, shape, dtype)
        self.memory, self._reader, self._own = memory, reader, own
        self._strides, self._offset = strides, offset
        self._own_place = None if own is None else self._place([Value(variable.expr) for variable in own])

    def _at(self, index: Sequence[Any]) -> Expr:
        variables = [at.expr.value if isinstance(at, Value) else None for at in index]
        if self._own is None or any(a is not b for a, b in zip(variables, self._own, strict=True)):
            self._own_place = None  # not every thread keeps to its own element
            self._reader.check(index := self._reader.named("at", index), self.shape)
        return self._place(index)

    def _place(self, index: Sequence[Any]) -> Expr:
        terms = (cast(at, INT32) * stride for at, stride in zip(index, self._strides, strict=True))
        return expr_of(sum(terms, self._offset))

    def load(self, index: tuple[Any, ...]) -> Number:
        element = Variable("", working(self.memory.dtype))
        self._reader.add(Load(element, self.memory, self._at(index)))
        return Value(element.expr).cast(widened(self.dtype))

    def store(self, index: tuple[Any, ...], value: Number) -> None:
        self._reader.add(Store(self.memory, self._at(index), expr_of(value, working(self.memory.dtype))))

    def atomic(self, fold: Fold, index: tuple[Any, ...], value: Number) -> Number:
        old = Variable("", self.dtype)
        self._reader.add(Atomic(old, fold, self.memory, self._at(index), expr_of(value)))
        return Value(old.expr)

    def hold_in_a_variable(self, body: Body) -> bool:
        """If each thread uses only its own element, it stores that once, at its end. No pass writes zeros."""
        uses = [s for s in ir.walk(body) if getattr(s, "memory", None) is self.memory]
        if self._own_place is None or any(isinstance(use, Atomic) for use in uses):
            return False
        held = Variable(self.name, working(self.dtype), is_mutable=True)
        for inner in [body, *(inner for statement in ir.walk(body) for inner in statement.bodies)]:
            for place, statement in enumerate(inner):
                if isinstance(statement, Load) and statement in uses:
                    inner[place] = ir.Let(statement.variable, held.expr)
                elif isinstance(statement, Store) and statement in uses:
                    inner[place] = ir.Assign(held, statement.value)
        body[:] = [
            ir.Let(held, constant(0, held.dtype)),
            *body,
            Store(self.memory, self._own_place, held.expr),
        ]
        return True
