"""Python's operators and `math`, in the IR's operations. They go by the names of NumPy's functions."""

import math
from collections.abc import Callable
from functools import cache

from ..ir import identities
from ..ir.approximations import APPROXIMATIONS
from ..ir.code import Function, Variable
from ..ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64, DType
from ..ir.expressions import Expr, Op, maximum, minimum, select
from ..ir.formulas import simplified

_DIRECT: dict[str, Op] = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "absolute": "abs",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "equal": "equal", "less": "less",
    "minimum": "min", "maximum": "max", "floor": "floor", "ceil": "ceil", "sqrt": "sqrt", "exp": "exp",
    "fmod": "mod",
}  # fmt: skip
_EXACT: dict[str, Op] = {
    "add": "exact_add", "subtract": "exact_sub", "multiply": "exact_mul", "divide": "exact_div",
}  # fmt: skip


def _is_negative(x: Expr) -> Expr:
    return x.bits_as(INT32) < 0


def _copysign(x: Expr, sign: Expr) -> Expr:
    return (x.bits_as(UINT32) & 2**31 - 1 | sign.bits_as(UINT32) & 2**31).bits_as(FLOAT32)


def _truncated(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The remainder that has the dividend's sign, and whether flooring takes one divisor more."""
    rest = a.apply("mod", b) if a.dtype.kind == "f" else select(b.equals(0), b, a - a / b * b)
    return rest, ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Expr, b: Expr) -> Expr:
    rest, is_past = _truncated(a, b)
    floored = select(is_past, rest + b, rest)
    return select(rest.equals(0), _copysign(rest, b), floored) if a.dtype.kind == "f" else floored


def _floor_divide(a: Expr, b: Expr) -> Expr:
    rest, is_past = _truncated(a, b)
    if a.dtype.kind != "f":
        return a / b - is_past.cast(a.dtype)
    near = (a - rest).apply("exact_div", b) - is_past.cast(FLOAT32)
    below = near.apply("floor")
    quotient = a.apply("exact_div", b)  # which no compiler takes for 1 or 0, as it would `x / x` or `0 / x`
    whole = select(
        near.equals(0), _copysign(near, quotient), below + (a.like(0.5) < near - below).cast(FLOAT32)
    )
    return select(b.equals(0), quotient, whole)


def _power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype.kind == "f":
        return base.apply("pow", exponent)
    if exponent.dtype == UINT64:  # from 2**62 on, powers repeat
        exponent = exponent & 2**63 - 1 | exponent >> 63 << 62
    return base.cast(INT64).apply("pow", exponent.cast(INT64)).cast(base.dtype)


def _shift(op: Op, value: Expr, count: Expr) -> Expr:
    """A count that is negative or past the width shifts all bits out."""
    bits = 8 * value.dtype.itemsize
    is_within = count.cast(UINT64 if count.dtype.itemsize == 8 else UINT32) < bits
    keeps_sign = op == "shr" and value.dtype.kind == "i"
    shifted = value.apply(op, count.cast(value.dtype) & bits - 1)
    return select(is_within, shifted, value >> bits - 1 if keeps_sign else 0)


def _arctan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    slope = select(rise.equals(run), (~rise.equals(0)).cast(FLOAT32), rise / run)
    angle = slope.apply("atan")
    return _copysign(select(_is_negative(x), angle.like(math.pi) - angle, angle), y)


def _hypot(x: Expr, y: Expr) -> Expr:
    long, short = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = select(long.equals(0), long, short / long)
    is_infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
    return select(is_infinite, x.like(math.inf), long * (ratio * ratio + 1).apply("sqrt"))


def _cbrt(x: Expr) -> Expr:
    """A step of Newton's makes up for the rounding of 1 / 3, so that a cube's root is whole."""
    size = abs(x)
    rough = size.apply("pow", 1 / 3)
    excess = rough.apply("exact_sub", size.apply("exact_div", rough).apply("exact_div", rough))
    is_usual = (size.like(0) < rough) & (rough < math.inf)
    return _copysign(select(is_usual, rough.apply("exact_sub", excess * (1 / 3)), rough), x)


def _log2(x: Expr) -> Expr:
    """Exact for a power of two."""
    rough = x.apply("log") * (1 / math.log(2))
    bits = x.bits_as(INT32)
    is_power = (bits & 2**23 - 1).equals(0)
    return select(is_power, rough.apply("round"), rough)


def _log10(x: Expr) -> Expr:
    """Exact for the powers of ten that a float32 holds."""
    rough = x.apply("log") * (1 / math.log(10))
    nearest = rough.apply("round")
    return select(x.like(10).apply("pow", nearest).equals(x), nearest, rough)


def _erfc(x: Expr) -> Expr:
    """From 1 on, by a continued fraction, since `1 - erf(x)` would lose all digits."""
    fraction = x + (x * x + 42).apply("sqrt") * 0.5 - x * 0.5
    for depth in range(20, 0, -1):
        fraction = x + depth / 2 / fraction
    tail = select(x.like(11) < x, x.like(0), (-(x * x)).apply("exp") / (fraction * math.sqrt(math.pi)))
    return select(x < 1, x.like(1) - x.apply("erf"), tail)


_SPELLED: dict[str, Callable[..., Expr]] = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
    "left_shift": lambda value, count: _shift("shl", value, count),
    "right_shift": lambda value, count: _shift("shr", value, count),
    "trunc": lambda x: select(x < 0, x.apply("ceil"), x.apply("floor")),
    "copysign": _copysign,
    "arctan2": _arctan2,
    "hypot": _hypot,
    "log2": _log2,
    "log10": _log10,
    "exp2": lambda x: x.like(2).apply("pow", x),
    "cbrt": _cbrt,
    "erfc": _erfc,
    "isnan": Expr.is_nan,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "arctan": lambda x: x.apply("atan"),
    "arcsin": identities.asin,
    "arccos": identities.acos,
    "sinh": identities.sinh,
    "cosh": identities.cosh,
    "arcsinh": identities.asinh,
    "arccosh": identities.acosh,
    "arctanh": identities.atanh,
    **APPROXIMATIONS,
}


@cache
def _function(name: str, *dtypes: DType) -> Function:
    parameters = tuple(Variable(letter, dtype) for letter, dtype in zip("xy", dtypes, strict=False))
    return Function(name, parameters, simplified(_SPELLED[name](*(p.expr for p in parameters))))


def _with_literal(name: str, a: Expr, b: Expr) -> Expr | None:
    """A cheaper way, for some values of `b`."""
    number: int = b.value.item()
    bits = 8 * a.dtype.itemsize
    if name == "power" and number == 2:
        return operation("multiply", a, a)
    if a.dtype.kind == "f":
        return None
    if name.endswith("_shift") and 0 <= number < bits:
        return a << number if name == "left_shift" else a >> number
    if name in ("floor_divide", "remainder") and number > 0 and number.bit_count() == 1:
        return a >> number.bit_length() - 1 if name == "floor_divide" else a & number - 1
    return None


def operation(name: str, *operands: Expr, is_builtin: bool = False) -> Expr:
    """In a built-in kernel floats may be fused, and `//` and `%` are for sizes and positions alone."""
    a, b = operands[0], operands[-1]
    if name in _EXACT and a.dtype.kind == "f" and not is_builtin:
        return a.apply(_EXACT[name], b)
    if name in _DIRECT:
        return a.apply(_DIRECT[name], *operands[1:])
    match name:
        case "not_equal":
            return ~a.equals(b)
        case "less_equal":
            return (a < b) | a.equals(b) if a.dtype.kind == "f" else ~(b < a)
        case "invert":
            is_double = a.dtype == BOOL and a.op == "xor" and a.arguments[1].op == "constant"
            return a.arguments[0] if is_double and a.arguments[1].value else ~a
        case "floor_divide" | "remainder" if is_builtin:
            return a.apply("quotient" if name == "floor_divide" else "remainder", b)
    if len(operands) == 2 and b.op == "constant" and (cheap := _with_literal(name, a, b)):
        return cheap
    function = _function(name, *(operand.dtype for operand in operands))
    return Expr("call", function.result.dtype, operands, function)
