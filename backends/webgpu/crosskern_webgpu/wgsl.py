"""Prints a formula as WGSL.

float16 is computed as f32, the narrow integers as 32-bit ones that are wrapped after each operation, and the
64-bit integers as pairs of words. The functions named here are in shaders/floats.wgsl and integers.wgsl.
"""

import numpy as np

from crosskern.gpu.language import Language
from crosskern.ir.dtypes import BOOL, FLOAT16, DType
from crosskern.ir.formulas import Formula, Instruction

_INFIX = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}


def _type(dtype: DType) -> str:
    if dtype == BOOL:
        return "bool"
    return "Long" if dtype.itemsize == 8 else f"{dtype.kind}32"


def _family(dtype: DType) -> str:
    """The suffix of the functions for this type."""
    return f"{dtype.kind}64" if dtype.itemsize == 8 else _type(dtype)


def _wrapped(text: str, dtype: DType) -> str:
    narrow = dtype.kind in "iu" and dtype.itemsize < 4
    return f"extractBits({text}, 0u, {8 * dtype.itemsize}u)" if narrow else text


class Wgsl(Language):
    name, statement_prefix = "wgsl", "#"
    declaration = "{name}: {type}"
    binding = "let {name} = {value};"
    signature = "fn {name}({parameters}) -> {type}"
    selection = "select({2}, {1}, {0})"
    integer = "{}i"

    def type(self, dtype: DType) -> str:
        return _type(dtype)

    def shared_type(self, dtype: DType) -> str:
        """For workgroup memory, where NVIDIA's driver loses updates to an array of bool."""
        return "u32" if dtype == BOOL else _type(dtype)

    def operation(self, op: str, dtype: DType, *arguments: str) -> str:
        if op in _INFIX and dtype.itemsize < 8:
            return _wrapped(f"{arguments[0]} {_INFIX[op]} {arguments[1]}", dtype)
        if op in _BITWISE:
            return f"{arguments[0]} {'!=' if (op, dtype) == ('xor', BOOL) else _BITWISE[op]} {arguments[1]}"
        if op == "muladd":
            return "{} * {} + {}".format(*arguments)
        if op in ("floor", "ceil", "round"):
            return f"{op}({arguments[0]})"
        family = (
            "long" if op in ("add", "sub", "mul", "neg", "equal") and dtype.itemsize == 8 else _family(dtype)
        )
        call = f"{op}_{family}({', '.join(arguments)})"
        return call if op in ("equal", "less") else _wrapped(call, dtype)

    def neutral(self, kind: str, dtype: DType) -> str:
        if kind == "product":
            return "Long(1u, 0u)" if dtype.itemsize == 8 else f"{_type(dtype)}(1)"
        if kind == "sum" or dtype.kind in "ub":
            return f"{_type(dtype)}()"
        if dtype.kind == "f":
            return "-infinity()"
        return "Long(0u, 0x80000000u)" if dtype.itemsize == 8 else f"i32({np.iinfo(dtype).min})"

    def constant(self, number: int, dtype: DType) -> str:
        if dtype.itemsize == 8:
            return f"Long(u32(p.constant{number}), u32(p.high{number}))"
        if dtype == BOOL:
            return f"p.constant{number} != 0"
        return _wrapped(f"bitcast<{_type(dtype)}>(p.constant{number})", dtype)

    def cast(self, text: str, source: DType, target: DType) -> str:
        if target == BOOL:
            return f"!{self.operation('equal', source, text, f'{_type(source)}()')}"
        if target.kind == "f":
            wide = f"f32_from_{_family(source)}({text})" if source.itemsize == 8 else f"f32({text})"
            return f"from_half(to_half({wide}))" if target == FLOAT16 else wide
        if source.kind == "f":
            whole = f"{_family(target)}_from_f32({text})"
            limits = np.iinfo(target)
            return f"clamp({whole}, {limits.min}, {limits.max})" if target.itemsize < 4 else whole
        if target.itemsize == 8:
            if source.itemsize == 8:
                return text
            return f"long_from_i32({text})" if source.kind == "i" else f"Long(u32({text}), 0u)"
        return _wrapped(f"{_type(target)}({text}{'.x' if source.itemsize == 8 else ''})", target)

    def bitcast(self, text: str, source: DType, target: DType) -> str:
        if source == FLOAT16:
            text = f"to_half({text})"
        if target == FLOAT16:
            return f"from_half(u32({text}))"
        return text if target.itemsize == 8 else _wrapped(f"bitcast<{_type(target)}>({text})", target)

    def instruction(self, instruction: Instruction, formula: Formula) -> str:
        if instruction.dtype.kind == "f" and _may_cancel(instruction, formula):
            a, b = instruction.arguments
            hidden = f"opaque(v{a}, {formula.index(instruction) + 1}u)"
            return self.operation(instruction.op, instruction.dtype, hidden, f"v{b}")
        return super().instruction(instruction, formula)


def _may_cancel(instruction: Instruction, formula: Formula) -> bool:
    """Whether both arguments come from one value, as in `x + y - y`, which compilers would simplify."""
    if instruction.op not in ("add", "sub", "mul", "div"):
        return False
    sources: list[set[Instruction]] = []
    for step in formula[: max(instruction.arguments) + 1]:
        sources.append({leaf for position in step.arguments for leaf in sources[position]} or {step})
    a, b = (sources[position] for position in instruction.arguments)
    return bool(a & b)
