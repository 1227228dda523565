"""The scalar operations, on vectors."""

import math
import operator
from collections.abc import Callable

from crosskern.ir.approximations import APPROXIMATIONS
from crosskern.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType, working
from crosskern.ir.formulas import Instruction

from .code import LANE, Value, Variable, llvm_type, mangled, unsigned
from .half import from_half, to_half

_EXP = (1, 1, 0.499999934, 0.166665201, 0.0416683942, 8.36878042e-3, 1.38144668e-3)  # minimax, to ln(2) / 2


def maximum(a: Value, b: Value) -> Value:
    # One max instruction, which gives `a` if either is NaN, and one blend. llvm.maximum is much slower.
    return b.is_nan().select(b, a.at_least(b))


def _minimum(a: Value, b: Value) -> Value:
    return b.is_nan().select(b, a.at_most(b))


def _absolute(a: Value) -> Value:
    return a.intrinsic("fabs") if a.dtype.kind == "f" else (a < 0).select(-a, a)


def _divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    # The hardware traps on a divisor of 0, and on the lowest value over -1.
    trivial = b.equals(0) | (b.equals(-1) & (b < 0))
    return trivial.select(a * b, a / trivial.select(b.like(1), b))


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return base.intrinsic("pow", exponent)
    result, square = Variable(base.like(1).spread(base.lanes)), Variable(base)
    for bit in base.code.range(0, 8 * base.dtype.itemsize):
        is_set = ((exponent >> bit.resize(base.dtype)) & 1) > 0
        result.value = is_set.select(result.value * square.value, result.value)
        square.value *= square.value
    return ((exponent < 0) & ~_absolute(base).equals(1)).select(base.like(0), result.value)


def _reduced_exp(x: Value, bias: int, scale: float = 1) -> tuple[Value, Value]:
    """`scale * exp(r)`, where `x = n ln 2 + r`, and a word with `n + bias` in its low bits."""
    rounding = 1.5 * 2**23 + bias
    shifted = x.times_plus(math.log2(math.e), rounding)
    n = shifted - rounding
    r = n.times_plus(0.693359375 - math.log(2), n.times_plus(-0.693359375, x))  # ln 2 in two parts
    series = x.like(scale * _EXP[-1])
    for coefficient in reversed(_EXP[:-1]):
        series = r.times_plus(series, scale * coefficient)
    return series, shifted.bits_as(INT32)


def exp(x: Value) -> Value:
    if x.dtype != FLOAT32:
        return x.intrinsic("exp")
    series, twos = _reduced_exp(x.at_least(-104).at_most(89), 2 * 127)
    # 2**n in two factors, since it may lie outside the normal range when the result does not.
    first = twos << 22 & 0x7F800000
    second = (twos << 23) - first
    # An underflow is slow on some processors, and a mask's -inf is common.
    return series * (x < -104).select(x.like(0), first.bits_as(FLOAT32)) * second.bits_as(FLOAT32)


def exp_below_zero(x: Value, keeps_subnormals: bool = False) -> Value:
    """For a softmax's weights: `x` must not be positive. By default, most subnormal results are 0."""
    if x.dtype != FLOAT32:
        return exp(x)
    # Subnormals reach down to 2**-150, so a factor of 2**25, taken from the series, keeps 2**n normal.
    lift = 25 if keeps_subnormals else 0
    bias = 127 + lift
    series, twos = _reduced_exp(x.at_least(-bias * math.log(2)), bias, 2.0**-lift)
    return series * (twos << 23).bits_as(FLOAT32)


def _from_libm(name: str) -> Callable[[Value], Value]:
    """For float64 only: in float32 these arrive as polynomials."""

    def each_lane(x: Value) -> Value:
        result = x.llvm
        for lane in range(x.lanes):
            element = x.code.call(name, llvm_type(x.dtype), [x[lane].llvm])
            result = x.code.builder.insert_element(result, element, LANE(lane))
        return Value(x.code, result, x.dtype)

    return each_lane


def cast(value: Value, dtype: DType) -> Value:
    if dtype == BOOL:
        return ~value.equals(0)
    if dtype == FLOAT16:
        return from_half(to_half(value if value.dtype.kind == "f" else cast(value, FLOAT32)))
    if value.dtype.kind != "f":
        signed = value.dtype.kind == "i"
        return (
            value.convert("sitofp" if signed else "uitofp", dtype)
            if dtype.kind == "f"
            else value.resize(dtype)
        )
    if dtype.kind == "f":
        return value.convert("fpext" if dtype.itemsize > value.dtype.itemsize else "fptrunc", dtype)
    kind = llvm_type(dtype, value.lanes)
    name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{mangled(kind)}.{mangled(value.llvm.type)}"
    return Value(value.code, value.code.call(name, kind, [value.llvm]), dtype)


def _bitcast(value: Value, dtype: DType) -> Value:
    if dtype == FLOAT16:
        return from_half(value.bits_as(unsigned(dtype)))
    return (to_half(value) if value.dtype.itemsize > dtype.itemsize else value).bits_as(dtype)


def from_bits(word: Value, dtype: DType) -> Value:
    """A constant, from the word that it was passed in."""
    dtype = working(dtype)
    return word > 0 if dtype == BOOL else word.resize(unsigned(dtype)).bits_as(dtype)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "muladd": Value.times_plus,
    "div": _divide,
    "exact_div": _divide,
    "max": maximum,
    "min": _minimum,
    "pow": _power,
    "neg": operator.neg,
    "abs": _absolute,
    "floor": lambda a: a.intrinsic("floor"),
    "ceil": lambda a: a.intrinsic("ceil"),
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "exp": exp,
    **{name: _from_libm(name) for name in APPROXIMATIONS},
    "round": lambda a: a.intrinsic("rint"),
    "mod": operator.mod,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "equal": Value.equals,
    "less": operator.lt,
    "select": Value.select,
}


def operate(instruction: Instruction, *arguments: Value) -> Value:
    if instruction.op == "cast":
        return cast(arguments[0], instruction.dtype)
    if instruction.op == "bitcast":
        return _bitcast(arguments[0], instruction.dtype)
    return _OPERATIONS[instruction.op](*arguments)
