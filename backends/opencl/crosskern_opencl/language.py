"""Prints a formula as OpenCL C.

float16 is computed as float, which needs no extension, and bool as a uchar of 0 or 1. The functions that are
not built in are in kernels/scalars.cl.
"""

from typing import ClassVar

from crosskern.gpu.language import Language
from crosskern.ir.dtypes import BOOL, FLOAT16, DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_INFIX = {
    **_ARITHMETIC,
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shr": ">>",
    "equal": "==",
    "less": "<",
}
_OF_FLOATS = {
    "neg": "-{}",
    "abs": "fabs({})",
    "round": "rint({})",
    "mod": "fmod({}, {})",
    "muladd": "{} * {} + {}",
    "max": "larger({}, {})",
    "min": "smaller({}, {})",
    "pow": "power({}, {})",
}


class OpenClC(Language):
    name, statement_prefix = "cl", "%"
    declaration = "const {type} {name}"
    binding = "const {type} {name} = {value};"
    signature = "static {type} {name}({parameters})"
    selection = "{} ? {} : {}"
    integer = "({})"
    implicit: ClassVar[dict[str, str]] = {"p": "Parameters"}

    def type(self, dtype: DType) -> str:
        return "float" if dtype.kind == "f" else "u" * (dtype.kind != "i") + _INTEGERS[dtype.itemsize]

    def operation(self, op: str, dtype: DType, *arguments: str) -> str:
        if dtype.kind != "f":
            return self._of_integers(op, dtype, *arguments)
        if op in _INFIX:
            return f"({arguments[0]} {_INFIX[op]} {arguments[1]})"
        return _OF_FLOATS[op].format(*arguments) if op in _OF_FLOATS else f"{op}({', '.join(arguments)})"

    def _of_integers(self, op: str, dtype: DType, a: str, b: str = "") -> str:
        # A signed overflow is undefined, so what may wrap is done unsigned.
        own, unsigned = self.type(dtype), "ulong" if dtype.itemsize == 8 else "uint"
        if op in _ARITHMETIC or op == "shl":
            return f"({own})(({unsigned}){a} {_ARITHMETIC.get(op, '<<')} ({unsigned}){b})"
        negated = f"({own})-({unsigned}){a}"
        match op:
            case "neg":
                return negated
            case "abs":
                return f"({a} < 0 ? {negated} : {a})"
            case "max" | "min":
                return f"{op}(({own})({a}), ({own})({b}))"
            case "div" if dtype.kind == "i":
                return f"({b} == 0 ? 0 : {b} == -1 ? {negated} : {a} / {b})"
            case "div":
                return f"({b} == 0 ? 0 : {a} / {b})"
            case "pow":
                return f"whole_power({a}, {b})"
        return f"({a} {_INFIX[op]} {b})"

    def neutral(self, kind: str, dtype: DType) -> str:
        if kind in ("sum", "product") or dtype.kind in "ub":
            return f"({self.type(dtype)}){int(kind == 'product')}"
        return {"float": "-INFINITY", "short": "SHRT_MIN"}.get(own := self.type(dtype), f"{own.upper()}_MIN")

    def constant(self, number: int, dtype: DType) -> str:
        if dtype.itemsize == 8:
            return f"upsample((uint)p.high{number}, (uint)p.constant{number})"
        if dtype == BOOL:
            return f"p.constant{number} != 0"
        return f"as_float(p.constant{number})" if dtype.kind == "f" else f"p.constant{number}"

    def cast(self, text: str, source: DType, target: DType) -> str:
        if target == BOOL:
            return f"{text} != 0"
        if target == FLOAT16:
            return f"from_half(to_half({text}))"
        if source.kind == "f" and target.kind != "f":  # not every driver's conversion takes NaN to 0
            return f"isnan({text}) ? 0 : convert_{self.type(target)}_sat({text})"
        return f"({self.type(target)}){text}"

    def bitcast(self, text: str, source: DType, target: DType) -> str:
        if source == FLOAT16:
            text = f"to_half({text})"
        return f"from_half({text})" if target == FLOAT16 else f"as_{self.type(target)}({text})"
