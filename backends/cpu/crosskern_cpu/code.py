"""A small language for writing LLVM: values with Python's operators, variables, loops and branches.

Running a kernel's Python emits its code, so a Python loop unrolls and a Python `if` specialises.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, Union

import numpy as np
from llvmlite import ir

from crosskern.ir.dtypes import BOOL, INT64, DType

Like: TypeAlias = Union["Value", float]

WORD = ir.IntType(64)
ADDRESS = ir.PointerType()
LANE = ir.IntType(32)
_FIRST_LANE = LANE(0)
_NEUTRAL = {"add": 0, "mul": 1}


@cache
def llvm_type(dtype: DType, lanes: int = 0) -> ir.Type:
    """The type in registers. With no lanes it is a scalar."""
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


@cache
def _undefined(dtype: DType) -> ir.Constant:
    return llvm_type(dtype, 1)(ir.Undefined)


@cache
def _picks(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(LANE, len(lanes))(list(lanes))


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector. Beside a vector a scalar is broadcast. A Python number takes its type."""

    code: Code
    llvm: Any
    dtype: DType

    @property
    def lanes(self) -> int:
        return int(getattr(self.llvm.type, "count", 0))

    def like(self, other: Like) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.dtype)

    def spread(self, lanes: int) -> Value:
        if self.lanes or not lanes:
            return self
        single = self.code.pure("insert_element", _undefined(self.dtype), self.llvm, _FIRST_LANE)
        return Value(self.code, single, self.dtype).shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int]) -> Value:
        shuffled = self.code.pure("shuffle_vector", self.llvm, self.llvm, _picks(tuple(lanes)))
        return Value(self.code, shuffled, self.dtype)

    def __getitem__(self, lane: int) -> Value:
        return Value(self.code, self.code.builder.extract_element(self.llvm, LANE(lane)), self.dtype)

    def parts(self) -> list[Value]:
        return [self[lane] for lane in range(self.lanes)]

    def _with(self, *others: Like) -> list[Any]:
        values = [self, *map(self.like, others)]
        lanes = max([value.lanes for value in values])
        return [(value.spread(lanes) if lanes else value).llvm for value in values]

    def _binary(self, other: Like, on_floats: str, on_signed: str = "", on_unsigned: str = "") -> Value:
        name = {"f": on_floats, "i": on_signed}.get(self.dtype.kind, on_unsigned or on_signed)
        a, b = self._with(other)
        if name in _NEUTRAL:  # most addresses are made with these
            for kept, dropped in (a, b), (b, a):
                if type(dropped) is ir.Constant and dropped.constant == _NEUTRAL[name]:
                    return Value(self.code, kept, self.dtype)
        return Value(self.code, self.code.pure(name, a, b), self.dtype)

    def __add__(self, other: Like) -> Value:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Like) -> Value:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Like) -> Value:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Like) -> Value:
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Like) -> Value:
        """With the dividend's sign."""
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Like) -> Value:
        return self._binary(other, "", "and_")

    def __or__(self, other: Like) -> Value:
        return self._binary(other, "", "or_")

    def __xor__(self, other: Like) -> Value:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Like) -> Value:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Like) -> Value:
        return self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __divmod__(self, other: Like) -> tuple[Value, Value]:
        """Of sizes and positions, which are never negative."""
        quotient = self._binary(other, "", "udiv")
        return quotient, self - quotient * other

    def __neg__(self) -> Value:
        builder = self.code.builder
        return (
            Value(self.code, builder.fneg(self.llvm), self.dtype)
            if self.dtype.kind == "f"
            else self.like(0) - self
        )

    def compare(self, relation: str, other: Like) -> Value:
        """False if either is NaN."""
        test = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Value(self.code, self.code.pure(test, relation, *self._with(other)), BOOL)

    def __lt__(self, other: Like) -> Value:
        return self.compare("<", other)

    def __gt__(self, other: Like) -> Value:
        return self.compare(">", other)

    def equals(self, other: Like) -> Value:
        return self.compare("==", other)

    def __invert__(self) -> Value:
        return self.equals(0)

    def is_nan(self) -> Value:
        return ~self.equals(self) if self.dtype.kind == "f" else self.code.constant(0, BOOL)

    def any(self) -> Value:
        """Whether any lane of a mask is true."""
        name = f"llvm.vector.reduce.or.{mangled(self.llvm.type)}"
        return Value(self.code, self.code.call(name, llvm_type(BOOL), [self.llvm]), BOOL)

    def within(self, size: Value) -> Value:
        """`0 <= self < size`, in one comparison."""
        return Value(self.code, self.code.pure("icmp_unsigned", "<", *self._with(size)), BOOL)

    def select(self, if_true: Value, if_false: Like) -> Value:
        chosen = self.code.pure("select", *self._with(if_true, if_true.like(if_false)))
        return Value(self.code, chosen, if_true.dtype)

    def at_most(self, limit: Like) -> Value:
        return (self > limit).select(self.like(limit), self)

    def at_least(self, limit: Like) -> Value:
        return (self < limit).select(self.like(limit), self)

    def convert(self, instruction: str, dtype: DType) -> Value:
        converted = self.code.pure(instruction, self.llvm, llvm_type(dtype, self.lanes))
        return Value(self.code, converted, dtype)

    def bits_as(self, dtype: DType) -> Value:
        return self.convert("bitcast", dtype)

    def resize(self, dtype: DType) -> Value:
        """An integer at another width."""
        widens = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        return self.convert(("sext" if self.dtype.kind == "i" else "zext") if widens else "trunc", dtype)

    def intrinsic(self, name: str, *others: Like) -> Value:
        operands = self._with(*others)
        kind = operands[0].type
        return Value(self.code, self.code.call(f"llvm.{name}.{mangled(kind)}", kind, operands), self.dtype)

    def times_plus(self, factor: Like, addend: Like) -> Value:
        """Fused where the CPU can."""
        return self.intrinsic("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend


def joined(vectors: Sequence[Value]) -> Value:
    """Vectors of one length end to end, and then repeats up to a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = 1 << (len(vectors) - 1).bit_length() - 1
    first, second = joined(vectors[:half]), joined([*vectors[half:], *vectors][:half])
    picks = ir.VectorType(LANE, 2 * first.lanes)(list(range(2 * first.lanes)))
    return Value(first.code, first.code.builder.shuffle_vector(first.llvm, second.llvm, picks), first.dtype)


def unravel(number: Value, shape: Sequence[Like]) -> list[Value]:
    """The position of a flat index, which must lie within the shape."""
    at = []
    for size in reversed(shape[1:]):
        number, position = divmod(number, size)
        at.append(position)
    return [number, *reversed(at)]


def mangled(kind: ir.Type) -> str:
    return (
        f"v{kind.count}{mangled(kind.element)}"
        if isinstance(kind, ir.VectorType)
        else str(kind.intrinsic_name)
    )


class Variable:
    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = initial.code.allocate(initial.llvm.type)
        self.value = initial

    @property
    def value(self) -> Value:
        code = self._initial.code
        return Value(code, code.builder.load(self._slot), self._initial.dtype)

    @value.setter
    def value(self, value: Value) -> None:
        value.code.builder.store(value.spread(self._initial.lanes).llvm, self._slot)


class Code:
    """One function that returns nothing, and takes 64-bit words: numbers and addresses alike."""

    def __init__(self, module: ir.Module, name: str, parameters: int) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] * parameters), name)
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.parameters = [Value(self, argument, INT64) for argument in function.args]
        self._constants: dict[tuple[object, DType], Value] = {}
        self._emitted: dict[tuple[object, ...], tuple[Any, object]] = {}

    def finish(self) -> None:
        self.builder.ret_void()

    def constant(self, number: float, dtype: DType = INT64) -> Value:
        exact = float(number) if dtype.kind == "f" else int(number)
        if (key := (repr(exact), dtype)) not in self._constants:  # in which 0.0 is not -0.0
            self._constants[key] = Value(self, llvm_type(dtype)(exact), dtype)
        return self._constants[key]

    def hidden(self, number: int) -> Value:
        """A constant of which LLVM knows nothing."""
        return Value(
            self, self.builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [WORD(number)], False), INT64
        )

    def pure(self, instruction: str, *operands: Any) -> Any:
        """Emitted only once in a block. LLVM would see to that too, but takes its time for each repeat."""
        key = instruction, self.builder.block, *map(id, operands)
        if key not in self._emitted:  # which holds the operands, so that no other gets their ids
            self._emitted[key] = getattr(self.builder, instruction)(*operands), operands
        return self._emitted[key][0]

    def iota(self, lanes: int, dtype: DType = INT64) -> Value:
        return Value(self, llvm_type(dtype, lanes)(list(range(lanes))), dtype)

    def allocate(self, kind: ir.Type, count: int | None = None) -> Any:
        slot = self._entry.alloca(kind, count)
        slot.align = 64
        return slot

    def call(self, name: str, returns: ir.Type, arguments: Sequence[Any]) -> Any:
        module = self.builder.module
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.llvm)

    def either(self, condition: Value) -> Iterator[bool]:
        """`for holds in code.either(...)` emits its body twice, once for each outcome."""
        with self.builder.if_else(condition.llvm) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. It yields a function that leaves the loop unless its argument holds."""
        builder = self.builder
        top, end = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(top)
        builder.position_at_end(top)

        def go_on_if(condition: Value) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(condition.llvm, rest, end)
            builder.position_at_end(rest)

        yield go_on_if
        builder.branch(top)
        builder.position_at_end(end)

    @contextmanager
    def skippable(self) -> Iterator[Any]:
        """It yields a function that skips the rest of the `with` if its argument holds."""
        with self.repeat() as go_on_if:
            yield lambda condition: go_on_if(~condition)
            go_on_if(self.constant(0, BOOL))

    def range(self, start: Like, stop: Like, step: Like = 1) -> Iterator[Value]:
        """`for i in code.range(...)` emits its body once, inside a loop."""
        counter = Variable(self.constant(0).like(start))
        with self.repeat() as go_on_if:
            index = counter.value
            go_on_if(index < stop)
            yield index
            counter.value = index + step


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")
