"""Prints a kernel as OpenCL C.

float16 is computed as float, which needs no extension. C leaves a signed overflow undefined, so int32 and
int64 are held unsigned, as `i32` and `i64`, and are cast where their sign matters.
"""

import math
import re
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from crosskern.gpu.dispatch import Kernel
from crosskern.gpu.printer import Compound, Prelude, Printer, enclosed, infix, stem
from crosskern.ir import code as ir
from crosskern.ir.code import Code, For, Function, Memory, Statement
from crosskern.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType
from crosskern.ir.errors import MOST_SITES
from crosskern.ir.expressions import Expr

ALIGNMENT = 128  # of shared arrays: NVIDIA fetches into one that is off a cache line at half the speed

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_OF_FLOATS = {**_ARITHMETIC, "div": "/", "equal": "==", "less": "<"}
_FUNCTIONS = {
    "abs": "fabs", "round": "rint", "mod": "fmod", "max": "larger", "min": "smaller", "loose_max": "fmax",
    "loose_exp": "native_exp", "pow": "power",
}  # fmt: skip
_PRELUDES = "prelude.cl", "matrix_units.cl"
_SPACES = {"input": "global const", "output": "global", "shared": "local", "private": "private"}


@cache
def _prelude() -> Prelude:
    text = "".join(resources.files(__package__).joinpath(name).read_text() for name in _PRELUDES)
    return Prelude(text, r"(?:static|typedef) \w+ (\w+)")


def _native(dtype: DType) -> str:
    return "float" if dtype.kind == "f" else "u" * (dtype.kind != "i") + _INTEGERS[dtype.itemsize]


def _type(dtype: DType) -> str:
    """In registers."""
    if dtype.shape:
        return f"{'uint' if dtype.base == INT32 else _stored(dtype.base)}4"
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return f"i{8 * dtype.itemsize}"
    return "bool" if dtype == BOOL else _native(dtype)


def _stored(dtype: DType) -> str:
    return "ushort" if dtype == FLOAT16 else "uchar" if dtype == BOOL else _type(dtype)


def _as(name: str, text: str) -> str:
    return f"({name}){enclosed(text)}"


def _signed(text: str, dtype: DType) -> str:
    """As C's own type for it."""
    if _type(dtype) == _native(dtype) or dtype == BOOL:
        return text
    return text[:-1] if re.fullmatch(r"-?\d{1,9}u", text) else _as(_native(dtype), text)


def _choice(condition: str, a: str, b: str) -> str:
    return Compound(f"{enclosed(condition)} ? {enclosed(a)} : {enclosed(b)}")


class OpenClC(Printer):
    suffix, condition, forever = "cl", "if ({})", "while (true)"

    def __init__(self, kernel: Kernel, code: Code, *, unrolls: bool) -> None:
        super().__init__(kernel, code)
        self._unrolls, self._is_exact = unrolls, False

    def source(self) -> str:
        kernel = self.kernel
        # A node never writes to the buffer of one of its operands.
        arguments = [
            "const Parameters p",
            *(
                f"{_SPACES[m.space]} {_stored(m.dtype)} *restrict {self.name(m)}"
                for m in self.bindings.values()
            ),
            *["global uint *first_fault"] * kernel.faults,
        ]
        size = f"__attribute__((reqd_work_group_size({kernel.threads}, 1, 1)))"
        with self.braces(f"kernel {size}\nvoid run({', '.join(arguments)})"):
            for memory in self.scratch:
                array = f"{_stored(memory.dtype)} {self.name(memory)}[{memory.size}]"
                self.line(
                    f"local {array} __attribute__((aligned({ALIGNMENT})));"
                    if memory.space == "shared"
                    else f"{array};"
                )
            # A part of a dispatch that is split has an offset, which a group's id leaves out.
            self.define(self.workgroup, f"get_group_id(0) + (uint)get_global_offset(0) / {kernel.threads}")
            self.define(self.thread, "get_local_id(0)")
            self.print(self.code.body)
        fields = "".join(f"    i32 {name};\n" for name in kernel.parameters)
        text = "\n\n".join(
            [f"typedef struct {{\n{fields}}} Parameters;", *self.functions.values(), "\n".join(self.lines)]
        )
        pragma = "#pragma OPENCL FP_CONTRACT OFF\n" * self._is_exact
        return f"// {stem(kernel.name)}\n{pragma}{_prelude().needed_by(text)}\n\n{text}\n"

    def declare(self, name: str, dtype: DType, value: str | None, is_mutable: bool) -> None:
        self.line(f"{_type(dtype)} {name}{f' = {value}' if value else ''};")

    def signature(self, function: Function) -> str:
        parameters = [
            "const Parameters p",
            *(f"{_type(p.dtype)} {self.name(p)}" for p in function.parameters),
        ]
        return f"static {_type(function.result.dtype)} {self.name(function)}({', '.join(parameters)})"

    def call(self, name: str, arguments: Sequence[str]) -> str:
        return super().call(name, ["p", *arguments])

    def count(self, loop: For) -> None:
        counter, start, stop, step = (
            self.name(loop.counter),
            *map(self.text, (loop.start, loop.stop, loop.step)),
        )
        if loop.unrolled and self._unrolls:
            self.line("#pragma unroll")
        is_short = self.operation(loop.counter.expr < loop.stop, counter, stop)
        with self.braces(
            f"for ({_type(loop.counter.dtype)} {counter} = {start}; {is_short}; {counter} += {step})"
        ):
            self.print(loop.body)

    def _pointer(self, memory: Memory, element: str, at: str) -> str:
        return f"({_SPACES[memory.space]} {element} *)&{self.name(memory)}[{at}]"

    def access(self, statement: Statement) -> None:
        match statement:
            case ir.Load(variable, memory, at) if memory.dtype == FLOAT16:
                self.define(variable, f"vload_half(0, {self._pointer(memory, 'half', self.text(at))})")
            case ir.Load(variable, memory, at) if variable.dtype.shape and not memory.dtype.shape:
                self.define(variable, f"*{self._pointer(memory, _type(variable.dtype), self.text(at))}")
            case ir.Load(variable, memory, at):
                self.define(variable, f"{self.name(memory)}[{self.text(at)}]")
            case ir.Store(memory, at, value) if memory.dtype == FLOAT16:
                self.line(
                    f"vstore_half_rte({self.text(value)}, 0, {self._pointer(memory, 'half', self.text(at))});"
                )
            case ir.Store(memory, at, value) if value.dtype.shape and not memory.dtype.shape:
                self.line(
                    f"*{self._pointer(memory, _type(value.dtype), self.text(at))} = {self.text(value)};"
                )
            case ir.Collective(variable, name, places, arguments):
                addresses = [f"&{self.name(memory)}[{self.text(at)}]" for memory, at in places]
                self.define(variable, f"{name}({', '.join([*addresses, *map(self.text, arguments)])})")
            case ir.Store(memory, at, value):
                self.line(f"{self.name(memory)}[{self.text(at)}] = {self.text(value)};")
            case ir.Atomic(_, _, memory, at, value) if memory.dtype == FLOAT32:
                self.float_atomic(statement, self.text(at), self.text(value))
            case ir.Atomic(variable, fold, memory, at, value):
                element = self._pointer(memory, _native(memory.dtype), self.text(at))
                self.define(variable, f"atomic_{fold}({element}, {_signed(self.text(value), memory.dtype)})")
            case ir.Broadcast(variable, memory):
                self.print([ir.Barrier()])
                self.define(variable, f"{self.name(memory)}[0]")
                self.print([ir.Barrier()])
            case ir.Barrier(_, orders_outputs):
                self.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * orders_outputs});")
            case ir.Fault(site):
                self.line(f"atomic_max(first_fault, ~(p.number * {MOST_SITES} + {self.text(site)}));")

    def peek(self, memory: Memory, at: str) -> str:
        return f"*{self._pointer(memory, 'volatile uint', at)}"

    def exchange(self, memory: Memory, at: str, bits: str) -> str:
        return f"atomic_xchg({self._pointer(memory, 'uint', at)}, {bits})"

    def exchange_or_repeat(self, memory: Memory, at: str, old: str, new: str) -> None:
        seen = self.held(f"atomic_cmpxchg({self._pointer(memory, 'uint', at)}, {old}, {new})", INT32, "seen")
        self.line(f"if ({seen} == {old}) break;")
        self.line(f"{old} = {seen};")

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype.kind == "f":
            special = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
            return f"{np.float32(value)!s}f" if math.isfinite(value) else special
        if dtype == BOOL:
            return str(bool(value)).lower()
        return {4: f"{value}u", 8: f"{value}ul"}.get(dtype.itemsize, f"({_type(dtype)}){value}")

    def operation(self, expr: Expr, *arguments: str) -> str:
        op, dtype, a, b = expr.op, expr.arguments[0].dtype, arguments[0], arguments[-1]
        match op:
            case "select":
                # Both sides are computed first, or the compiler may branch, and then overlaps no lanes.
                return _choice(
                    a, *(self.held(t, expr.dtype) if isinstance(t, Compound) else t for t in arguments[1:])
                )
            case "byte_dot":
                return f"byte_dot({a}, {b})"
            case "cast":
                return self._cast(a, dtype, expr.dtype)
            case "bitcast":
                bits = (
                    f"to_half({a})" if dtype == FLOAT16 else a if dtype.kind == "f" else _as(_type(dtype), a)
                )
                if expr.dtype == FLOAT16:
                    return f"from_half({bits})"
                return _as(_type(expr.dtype), f"as_{_native(expr.dtype)}({bits})")
            case "pair":
                return f"upsample({b}, {a})"
            case "quad" if expr.dtype.base == FLOAT16:
                return f"to_halves((float4)({', '.join(arguments)}))"
            case "quad":
                lanes = (_as(_stored(expr.dtype.base), lane) if dtype == BOOL else lane for lane in arguments)
                return Compound(f"({_type(expr.dtype)})({', '.join(lanes)})")
            case "lane":
                return (
                    infix(f"{enclosed(a)}.s{expr.value}", "!=", "0")
                    if expr.dtype == BOOL
                    else f"{enclosed(a)}.s{expr.value}"
                )
            case "muladd":
                return infix(infix(a, "*", arguments[1]), "+", b)
        if dtype.base.kind != "f":
            return self._of_integers(op, dtype, a, b)
        self._is_exact |= op in ("exact_add", "exact_sub", "exact_mul")
        if symbol := _OF_FLOATS.get(op if op == "exact_div" else op.removeprefix("exact_")):
            return infix(a, symbol, b)
        return f"(-({a}))" if op == "neg" else f"{_FUNCTIONS.get(op, op)}({', '.join(arguments)})"

    def _of_integers(self, op: str, dtype: DType, a: str, b: str) -> str:
        own = _type(dtype)
        if op in _BITWISE or (dtype == BOOL and op in ("max", "min")):
            symbol = _BITWISE.get(op, "|" if op == "max" else "&")
            return (
                infix(a, symbol, b) if dtype.itemsize >= 4 or dtype == BOOL else _as(own, infix(a, symbol, b))
            )
        if symbol := {**_ARITHMETIC, "shl": "<<", "quotient": "/", "remainder": "%"}.get(op, ""):
            return infix(a, symbol, b) if dtype.itemsize >= 4 else _as(own, infix(_as("uint", a), symbol, b))
        match op:
            case "equal":
                return infix(a, "==", b)
            case "less":
                return infix(_signed(a, dtype), "<", _signed(b, dtype))
            case "neg":
                return _as(own, f"(-({a}))")
            case "abs":  # to PoCL's own, the lowest value is undefined
                a = self.held(a, dtype)
                return _choice(infix(_signed(a, dtype), "<", "0"), _as(own, f"(-({a}))"), a)
            case "shr":
                return _as(own, infix(_signed(a, dtype), ">>", b))
            case "max" | "min":
                return _as(own, f"{op}({_signed(a, dtype)}, {_signed(b, dtype)})")
            case "pow":
                return f"whole_power({a}, {b})"
        a, b = self.held(a, dtype), self.held(b, dtype)
        quotient = _as(own, infix(_signed(a, dtype), "/", _signed(b, dtype)))
        if dtype.kind == "i":  # the lowest value over -1 would trap
            quotient = _choice(infix(_signed(b, dtype), "==", "-1"), _as(own, f"(-({a}))"), quotient)
        return _choice(infix(b, "==", "0"), _as(own, "0"), quotient)

    def _cast(self, text: str, source: DType, target: DType) -> str:
        if source.shape:
            return f"from_halves({text})" if source.base == FLOAT16 else f"convert_{_type(target)}({text})"
        if target == BOOL:
            return infix(text, "!=", "0")
        if source.kind == "f" and target.kind != "f":  # not every driver's conversion takes NaN to 0
            text = self.held(text, source)
            return _as(
                _type(target), _choice(f"isnan({text})", "0", f"convert_{_native(target)}_sat({text})")
            )
        keeps_sign = target.kind == "f" or target.itemsize > source.itemsize
        converted = _as(_type(target), _signed(text, source) if keeps_sign else text)
        return f"from_half(to_half({converted}))" if target == FLOAT16 else converted
