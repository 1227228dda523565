"""Prints a kernel as WGSL.

float16 is computed as f32, the narrow integers as 32-bit ones that are wrapped after each operation, and the
64-bit integers as pairs of words. 8- and 16-bit elements lie packed in words, as they do on the host.
"""

import math
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from crosskern.gpu.dispatch import Kernel
from crosskern.gpu.printer import Prelude, Printer, enclosed, infix, stem
from crosskern.ir import code as ir
from crosskern.ir.code import Code, For, Function, Memory, Statement
from crosskern.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT32, DType
from crosskern.ir.errors import MOST_SITES
from crosskern.ir.expressions import Expr

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_ROUNDED = ("exact_add", "exact_sub", "exact_mul")
_OF_WORDS = {"equal": "==", "less": "<"}

_MAIN = """@compute @workgroup_size({})
fn main(
    @builtin(workgroup_id) position: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
)"""


@cache
def _prelude() -> Prelude:
    return Prelude(resources.files(__package__).joinpath("prelude.wgsl").read_text(), r"(?:fn|alias) (\w+)")


def _type(dtype: DType) -> str:
    if dtype.shape:
        return {4: "u32", 8: "vec2<u32>"}.get(dtype.itemsize) or f"vec4<{_type(dtype.base)}>"
    return "bool" if dtype == BOOL else "Long" if dtype.itemsize == 8 else f"{dtype.kind}32"


def _family(dtype: DType) -> str:
    """The suffix of the prelude's functions for this type."""
    return f"{dtype.kind}64" if dtype.itemsize == 8 else _type(dtype)


def _wrapped(text: str, dtype: DType) -> str:
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 4
    return f"extractBits({text}, 0u, {8 * dtype.itemsize}u)" if is_narrow else text


def _hidden(text: str, dtype: DType) -> str:
    """The same scalar, of which no compiler can know anything."""
    if dtype.kind == "f":
        return f"opaque({text}, 1u)"
    return infix(text, "!=" if dtype == BOOL else "^", f"{_type(dtype)}(hidden(0u))")


def _decoded(word: str, shift: str, dtype: DType) -> str:
    if dtype == FLOAT16:
        return f"from_half({word} >> {enclosed(shift)})"
    if dtype == BOOL:
        return infix(f"extractBits({word}, {shift}, 8u)", "!=", "0u")
    return f"extractBits({_type(dtype)}({word}), {shift}, {8 * dtype.itemsize}u)"


def _cast(text: str, source: DType, target: DType) -> str:
    if source.shape:
        if source.base == FLOAT16:
            return f"from_halves({text})"
        return f"{_type(target)}({text})" if source.itemsize == 16 else f"from_{source.base.name}s({text})"
    if target == BOOL:
        is_word = source.kind != "f" and source.itemsize < 8
        name = "long" if source.itemsize == 8 else "f32"
        return infix(text, "!=", "0") if is_word else f"!equal_{name}({text}, {_type(source)}())"
    if target.kind == "f":
        wide = f"f32_from_{_family(source)}({text})" if source.itemsize == 8 else f"f32({text})"
        wide = text if source.kind == "f" else wide
        return f"from_half(to_half({wide}))" if target == FLOAT16 else wide
    if source.kind == "f":
        whole, limits = f"{_family(target)}_from_f32({text})", np.iinfo(target)
        return f"clamp({whole}, {limits.min}, {limits.max})" if target.itemsize < 4 else whole
    if target.itemsize == 8:
        if source.itemsize == 8:
            return text
        return f"long_from_i32({text})" if source.kind == "i" else f"Long(u32({text}), 0u)"
    word = f"{enclosed(text)}.x" if source.itemsize == 8 else text
    return _wrapped(word if _type(source) == _type(target) else f"{_type(target)}({word})", target)


class Wgsl(Printer):
    suffix, condition, forever = "wgsl", "if {}", "loop"

    def __init__(self, kernel: Kernel, code: Code, *, is_compact: bool, packs_exactly: bool) -> None:
        super().__init__(kernel, code)
        self._is_compact, self._packs_exactly = is_compact, packs_exactly
        # Users' kernels may hold anything that FXC gets wrong. They all report faults, as do a few of ours.
        self._is_wary, self._may_overflow = is_compact and kernel.faults, kernel.faults
        self._salts: dict[Expr, int] = {}
        self._hoisted: dict[str, str] = {}
        loads = (statement for statement in self.statements if isinstance(statement, ir.Load))
        self._opaque = {load.variable for load in loads if load.memory.space in ("input", "shared")}
        # Other threads own the rest of a packed word.
        self._atomic = {
            s.memory
            for s in self.statements
            if isinstance(s, ir.Atomic) or (isinstance(s, ir.Store) and self._is_packed(s.memory))
        }

    def source(self) -> str:
        kernel = self.kernel
        with self.braces(_MAIN.format(kernel.threads)):
            self.define(self.workgroup, "p.first_workgroup + i32(position.y * grid.x + position.x)")
            self.line(f"if p.end_workgroup <= {self.name(self.workgroup)} {{ return; }}")
            self.define(self.thread, "i32(local)")
            for memory in (memory for memory in self.scratch if memory.space == "private"):
                self.line(f"var {self.name(memory)}: {self._array(memory)};")
            if self._is_compact and any(map(ir.synchronises, self.code.body)):
                self._hoist_parameters()
            self.print(self.code.body)
        fields = "".join(
            f"    {name}: i32,\n" for name in (*kernel.parameters, "first_workgroup", "end_workgroup")
        )
        head = [f"struct Parameters {{\n{fields}}}", "@group(0) @binding(0) var<uniform> p: Parameters;"]
        storage = {n: (m.space, self.name(m), self._array(m)) for n, m in self.bindings.items()}
        storage |= {kernel.bindings: ("output", "first_fault", "atomic<u32>")} if kernel.faults else {}
        for number, (space, name, kind) in storage.items():
            mode = "read" if space == "input" else "read_write"
            head.append(f"@group(0) @binding({number + 1}) var<storage, {mode}> {name}: {kind};")
        head += [
            f"var<workgroup> {self.name(m)}: {self._array(m)};" for m in self.scratch if m.space == "shared"
        ]
        text = "\n\n".join(["\n".join(head), *self.functions.values(), "\n".join(self.lines)])
        return f"// {stem(kernel.name)}\n{text}\n\n{_prelude().needed_by(text)}\n"

    def _hoist_parameters(self) -> None:
        """FXC takes a uniform that is read again in a thread's own loop to differ between threads."""
        roots = (root for statement in self.statements for root in statement.expressions)
        for name in dict.fromkeys(e.value for root in roots for e in root.walk() if e.op == "parameter"):
            self._hoisted[name] = self.held(f"({self.parameter(name)})", INT32, name)

    def parameter(self, name: str) -> str:
        return self._hoisted.get(name) or super().parameter(name)

    @staticmethod
    def _is_packed(memory: Memory) -> bool:
        return memory.dtype.itemsize < 4 and memory.space != "private"

    def _array(self, memory: Memory) -> str:
        is_packed, is_atomic = self._is_packed(memory), memory in self._atomic
        element = "u32" if is_packed or (is_atomic and memory.dtype == FLOAT32) else _type(memory.dtype)
        size = -(-memory.size * memory.dtype.itemsize // 4) if is_packed else memory.size
        return f"array<{f'atomic<{element}>' if is_atomic else element}{f', {size}' if size else ''}>"

    def declare(self, name: str, dtype: DType, value: str | None, is_mutable: bool) -> None:
        if is_mutable:
            self.line(f"var {name}: {_type(dtype)}{f' = {value}' if value else ''};")
        else:
            self.line(f"let {name} = {value};")

    def signature(self, function: Function) -> str:
        parameters = ", ".join(f"{self.name(p)}: {_type(p.dtype)}" for p in function.parameters)
        return f"fn {self.name(function)}({parameters}) -> {_type(function.result.dtype)}"

    def result(self, function: Function) -> str:
        """Where both arguments come from one value, as in `x + y - y`, compilers would simplify."""
        sources: dict[Expr, set[object]] = {}
        for step in function.result.walk():
            parts = [sources[argument] for argument in step.arguments]
            sources[step] = set().union(*parts) or {step.value if step.op == "variable" else step}
            if step.op in (*_ARITHMETIC, "div") and step.dtype.kind == "f" and parts[0] & parts[1]:
                self._salts[step] = len(sources)
        hoisted, self._hoisted = self._hoisted, {}
        text = super().result(function)
        self._hoisted = hoisted
        return text

    def _hide_carried(self, loop: For | ir.Loop) -> None:
        """FXC takes `v = v if c else 0` in a loop to change nothing, if it knows the first `v`."""
        if self._is_compact:
            inside = list(ir.walk(loop.body))
            own = {s.variable for s in inside if isinstance(s, ir.Let)}
            for variable in dict.fromkeys(s.variable for s in inside if isinstance(s, ir.Assign)):
                if variable not in own and not variable.dtype.shape:
                    self.line(f"{self.name(variable)} = {_hidden(self.name(variable), variable.dtype)};")

    def repeat(self, loop: ir.Loop) -> None:
        self._hide_carried(loop)
        super().repeat(loop)

    def count(self, loop: For) -> None:
        counter, start, stop, step = (
            self.name(loop.counter),
            *map(self.text, (loop.start, loop.stop, loop.step)),
        )
        if loop.unrolled and not (loop.is_long and self._is_compact):
            for turn in range(int(stop)):
                with self.braces(""):
                    self.line(f"const {counter} = {turn}i;")
                    self.print(loop.body)
            return
        stop = f"i32(hidden({stop}u))" if loop.unrolled else stop  # or the compiler would unroll it again
        is_short = self.operation(loop.counter.expr < loop.stop, counter, stop)
        onward = self.operation(loop.counter.expr + loop.step, counter, step)
        self._hide_carried(loop)
        with self.braces(f"for (var {counter} = {start}; {is_short}; {counter} = {onward})"):
            self.print(loop.body)

    def access(self, statement: Statement) -> None:
        match statement:
            case ir.Load(variable, memory, at) if variable.dtype.shape and not memory.dtype.shape:
                first = self.held(self.text(at), INT32, "at")
                lanes = (f"{self.name(memory)}[{first} + {lane}]" for lane in range(4))
                self.define(variable, f"vec4({', '.join(lanes)})")
            case ir.Load(variable, memory, at):
                self.define(variable, self._load(memory, self.text(at)))
            case ir.Store(memory, at, value) if value.dtype.shape and not memory.dtype.shape:
                first, four = self.held(self.text(at), INT32, "at"), self.held(self.text(value), value.dtype)
                for lane, name in enumerate("xyzw"):
                    self._store(memory, f"{first} + {lane}", f"{four}.{name}")
            case ir.Store(memory, at, value) if memory.space == "private" and self._is_wary:
                # A loop may carry the element: see `_hide_carried`.
                self._store(memory, self.text(at), _hidden(self.text(value), value.dtype))
            case ir.Store(memory, at, value):
                self._store(memory, self.text(at), self.text(value))
            case ir.Atomic(_, _, memory, at, value) if memory.dtype == FLOAT32:
                self.float_atomic(statement, self.text(at), self.text(value))
            case ir.Atomic(variable, fold, memory, at, value):
                element = f"&{self.name(memory)}[{self.text(at)}]"
                self.define(variable, f"atomic{fold.title()}({element}, {self.text(value)})")
            case ir.Broadcast(variable, memory):
                self.define(variable, f"workgroupUniformLoad(&{self.name(memory)}[0])")
            case ir.Barrier(_, orders_outputs):
                self.line(
                    "storageBarrier(); workgroupBarrier();" if orders_outputs else "workgroupBarrier();"
                )
            case ir.Fault(site):
                self.line(f"atomicMax(&first_fault, ~u32(p.number * {MOST_SITES} + {self.text(site)}));")

    def _word(self, memory: Memory, at: str) -> tuple[str, str]:
        """The word that holds a packed element, and its place in that."""
        at, each = self.held(f"u32({at})", UINT32, "at"), 4 // memory.dtype.itemsize
        return f"{self.name(memory)}[{at} / {each}u]", infix(f"{at} % {each}u", "*", f"{32 // each}u")

    def _load(self, memory: Memory, at: str) -> str:
        is_packed, is_atomic = self._is_packed(memory), memory in self._atomic
        word, shift = self._word(memory, at) if is_packed else (f"{self.name(memory)}[{at}]", "")
        word = f"atomicLoad(&{word})" if is_atomic else word
        if is_packed:
            return _decoded(word, shift, memory.dtype)
        return f"float_of({word})" if is_atomic and memory.dtype == FLOAT32 else word

    def _store(self, memory: Memory, at: str, value: str) -> None:
        dtype = memory.dtype
        if self._is_packed(memory):
            word, shift = self._word(memory, at)
            self.line(f"atomicAnd(&{word}, ~({256**dtype.itemsize - 1}u << ({shift})));")
            self.line(f"atomicOr(&{word}, {self._encoded(value, dtype)} << ({shift}));")
        elif memory in self._atomic:
            bits = f"bitcast<u32>({value})" if dtype == FLOAT32 else value
            self.line(f"atomicStore(&{self.name(memory)}[{at}], {bits});")
        else:
            self.line(f"{self.name(memory)}[{at}] = {value};")

    def _encoded(self, value: str, dtype: DType) -> str:
        if dtype == FLOAT16:
            return self._halves(value, "0.0f")
        bits = f"bitcast<u32>(i32({value}))" if dtype.kind == "i" else f"u32({value})"
        return f"extractBits({bits}, 0u, {8 * dtype.itemsize}u)"

    def _halves(self, low: str, high: str) -> str:
        """Only for stores: compilers drop a pack2x16float that is unpacked again, and its rounding."""
        return f"pack2x16float(vec2({low}, {high}))" if self._packs_exactly else f"to_halves({low}, {high})"

    def peek(self, memory: Memory, at: str) -> str:
        return f"atomicLoad(&{self.name(memory)}[{at}])"

    def exchange(self, memory: Memory, at: str, bits: str) -> str:
        return f"atomicExchange(&{self.name(memory)}[{at}], {bits})"

    def exchange_or_repeat(self, memory: Memory, at: str, old: str, new: str) -> None:
        outcome = self.held(
            f"atomicCompareExchangeWeak(&{self.name(memory)}[{at}], {old}, {new})", UINT32, "outcome"
        )
        self.line(f"if {outcome}.exchanged {{ break; }}")
        self.line(f"{old} = {outcome}.old_value;")

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype.kind == "f":
            if math.isfinite(value) and (value or math.copysign(1, value) > 0):
                return f"{np.float32(value)!s}f"
            return f"float_of(hidden({np.float32(value).view(np.uint32):#x}u))"
        if dtype.itemsize == 8:
            return f"Long({value % 2**32}u, {(value >> 32) % 2**32}u)"
        if dtype == BOOL:
            return str(bool(value)).lower()
        return f"{value}u" if dtype.kind == "u" else f"i32({value})" if value == -(2**31) else str(value)

    def operation(self, expr: Expr, *arguments: str) -> str:
        op, dtype = expr.op, expr.arguments[0].dtype
        # WGSL works out an expression of literals in integers that do not wrap, and a user's may overflow.
        is_literal = all(argument.op == "constant" for argument in expr.arguments)
        if (
            self._may_overflow
            and is_literal
            and dtype.kind in "iub"
            and dtype.itemsize < 8
            and not expr.dtype.shape
        ):
            arguments = (_hidden(arguments[0], dtype), *arguments[1:])
        a, b = arguments[0], arguments[-1]
        match op:
            case "select":
                return self._selected(expr.arguments[2], *arguments)
            case "cast":
                return _cast(a, dtype, expr.dtype)
            case "bitcast":
                bits = f"to_half({a})" if dtype == FLOAT16 else f"i32({a})" if a.lstrip("-").isdigit() else a
                if expr.dtype == FLOAT16:
                    return f"from_half(u32({bits}))"
                return (
                    a
                    if dtype.itemsize == 8
                    else _wrapped(f"bitcast<{_type(expr.dtype)}>({bits})", expr.dtype)
                )
            case "pair":
                return f"Long(bitcast<u32>(i32({a})), bitcast<u32>(i32({b})))"
            case "byte_dot":
                return self.call("dot4I8Packed", arguments)
            case "quad":
                return self._quad(expr.dtype.base, arguments)
            case "lane":
                return _lane(enclosed(a), dtype.base, expr.value)
            case "quotient" | "remainder":
                divisor = f"{b}u" if b.isdigit() else f"u32({b})"
                return f"i32(u32({a}) {'/' if op == 'quotient' else '%'} {divisor})"
            case "muladd" if dtype.shape and dtype.base == FLOAT32:
                return self.call("fma", arguments)
            case "muladd":
                return infix(infix(a, "*", arguments[1]), "+", b)
        if dtype.base.kind == "f":
            return self._of_floats(expr, *arguments)
        return self._of_integers(op, dtype, *arguments)

    def _selected(self, otherwise: Expr, condition: str, if_true: str, if_false: str) -> str:
        """FXC makes an `and` of `v if c else 0`, and may then drop it. It leaves `0 if c else v` alone."""
        is_constant = otherwise.op == "constant"
        if self._is_compact and is_constant and not otherwise.value:
            return f"select({if_true}, {if_false}, !({condition}))"
        if self._is_wary and not is_constant and not otherwise.dtype.shape:  # FXC may know that it is 0
            if_false = _hidden(if_false, otherwise.dtype)
        return f"select({if_false}, {if_true}, {condition})"

    def _is_opaque(self, expr: Expr) -> bool:
        """Whether no compiler can know anything of its value."""
        return expr.op in _ROUNDED or (expr.op == "variable" and expr.value in self._opaque)

    def _of_floats(self, expr: Expr, *arguments: str) -> str:
        op, texts = expr.op, list(arguments)
        if expr in self._salts:
            texts[0] = f"opaque({texts[0]}, {self._salts[expr]}u)"
        if op.startswith("exact_"):  # a compiler would simplify `x * 0`, `x + 0`, `x - x` and `x / x`
            if op in ("exact_sub", "exact_div") or not self._is_opaque(expr.arguments[0]):
                texts[0] = f"opaque({texts[0]}, 2u)"
            if not self._is_opaque(expr.arguments[1]):
                texts[1] = f"opaque({texts[1]}, 4u)"
        if op in _ROUNDED:
            return f"rounded({infix(texts[0], _ARITHMETIC[op[-3:]], texts[1])})"
        if op in _ARITHMETIC:
            return infix(texts[0], _ARITHMETIC[op], texts[1])
        if op == "equal" and expr.arguments[0] is expr.arguments[1]:
            return f"!is_nan({texts[0]})"
        is_builtin = op in ("floor", "ceil", "round", "abs", "loose_max", "loose_exp")
        return self.call(op.removeprefix("loose_") if is_builtin else f"{op}_f32", texts)

    def _of_integers(self, op: str, dtype: DType, *arguments: str) -> str:
        a, b = arguments[0], arguments[-1]
        if op in _BITWISE or (dtype == BOOL and op in ("max", "min")):
            symbol = "!=" if (op, dtype) == ("xor", BOOL) else _BITWISE.get(op, "|" if op == "max" else "&")
            return infix(a, symbol, b)
        if dtype.itemsize == 8:
            is_plain = op in ("add", "sub", "mul", "neg", "equal")
            return self.call(f"{op}_{'long' if is_plain else _family(dtype)}", arguments)
        if op in _OF_WORDS:
            return infix(a, _OF_WORDS[op], b)
        if op in _ARITHMETIC:
            return _wrapped(infix(a, _ARITHMETIC[op], b), dtype)
        return _wrapped(
            self.call(op if op in ("min", "max", "abs") else f"{op}_{_type(dtype)}", arguments), dtype
        )

    def _quad(self, dtype: DType, lanes: tuple[str, ...]) -> str:
        if dtype.itemsize == 4:
            return self.call(f"vec4<{_type(dtype)}>", lanes)
        lanes = lanes if lanes[1:] else lanes * 4
        if dtype == FLOAT16:
            return f"vec2({self._halves(*lanes[:2])}, {self._halves(*lanes[2:])})"
        bits = 8 * dtype.itemsize
        parts = [f"({self._encoded(lane, dtype)} << {n * bits % 32}u)" for n, lane in enumerate(lanes)]
        return (
            f"({' | '.join(parts)})"
            if bits == 8
            else f"vec2({' | '.join(parts[:2])}, {' | '.join(parts[2:])})"
        )


def _lane(four: str, dtype: DType, lane: int) -> str:
    if dtype.itemsize == 4:
        return f"{four}.{'xyzw'[lane]}"
    word = four if dtype.itemsize == 1 else f"{four}.{'xy'[lane // 2]}"
    return _decoded(word, f"{lane * 8 * dtype.itemsize % 32}u", dtype)
