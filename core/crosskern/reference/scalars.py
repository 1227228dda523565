"""The meaning of each scalar operation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import INT64, Array, DType, working
from ..ir.expressions import Expr, Op
from ..ir.sizes import Size, Symbolic, wrapped
from ..ir.words import decoded, encoded


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    divisor = np.where(b == 0, b.dtype.type(1), b)
    return np.where(b == 0, b, (a - np.fmod(a, divisor)) // divisor)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent)
    # The reciprocal of an integer truncates to 0, unless that is 1 or -1.
    reciprocal = np.where(abs(base) == 1, base ** (exponent % 2), 0)
    return np.where(exponent < 0, reciprocal, base ** np.maximum(exponent, 0))


def cast(values: Array, dtype: DType) -> Array:
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    limits, wide = np.iinfo(dtype), values.astype(np.float64)
    inside = np.where((wide > limits.min) & (wide < float(limits.max)), wide, 0).astype(dtype)
    low, high = dtype.type(limits.min), dtype.type(limits.max)
    return np.where(wide <= limits.min, low, np.where(wide >= float(limits.max), high, inside))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "muladd": lambda a, b, c: a * b + c,
    "div": _divide,
    "exact_div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": _power,
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "tanh": np.tanh,
    "equal": np.equal,
    "less": np.less,
    "select": np.where,
    "log": np.log,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "round": np.rint,
    "mod": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def operate(expr: Expr, *arguments: Array) -> Array:
    if expr.op == "bitcast":
        result = arguments[0].astype(expr.arguments[0].dtype).view(expr.dtype)
    else:
        result = cast(arguments[0], expr.dtype) if expr.op == "cast" else OPERATIONS[expr.op](*arguments)
    return np.asarray(result, working(expr.dtype))


def evaluate(
    root: Expr,
    value: Callable[[Size], int],
    operands: Sequence[Array],
    totals: Sequence[Array] = (),
    count: Array | None = None,
) -> Array:
    """The expression over whole arrays, in its working type."""

    def step(expr: Expr, *arguments: Array) -> Array:
        match expr.op:
            case "constant" if isinstance(expr.value, Symbolic):
                return np.asarray(wrapped(value(expr.value)), INT64)
            case "constant":
                return np.asarray(expr.value)
            case "operand" | "total":
                return np.asarray(
                    (operands if expr.op == "operand" else totals)[expr.value], working(expr.dtype)
                )
            case "count":
                return np.asarray(count, expr.dtype)
        return operate(expr, *arguments)

    return root.fold_sparingly(step)


@dataclass(frozen=True)
class OnWords:
    """An operation, for arguments and a result that are `encoded`."""

    op: Op
    dtype: DType
    dtypes: tuple[DType, ...]

    def __call__(self, *words: int) -> int:
        expr = Expr(self.op, self.dtype, tuple(Expr("operand", argument) for argument in self.dtypes))
        with np.errstate(all="ignore"):
            arguments = (np.array(decoded(w, t), working(t)) for w, t in zip(words, self.dtypes, strict=True))
            return int(encoded(operate(expr, *arguments).item(), self.dtype))
