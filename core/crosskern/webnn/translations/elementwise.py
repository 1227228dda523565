"""Arithmetic, comparisons, activations, casts and quantization. WebNN's truth values are uint8."""

import math
from collections.abc import Callable
from typing import Annotated, TypeAlias

from ...definitions.builder import broadcast_shape, elementwise, reshaped
from ...definitions.families import OPERATORS, activations, arithmetic, comparisons, quantization, shaping
from ...definitions.parameters import Anything, Floats, Numbers, Signed, Takes
from ...ir.dtypes import ALL, BOOL, FLOATS, INT8, INT32, UINT8, UINT32
from ...ir.errors import InvalidArgument
from ...ir.views import View
from .registry import DataType, Gives, Number, renamed, scalar, translation

for _name in "Add", "Sub", "Mul", "Div":
    renamed(_name.lower(), OPERATORS[_name].definition, "a", "b")
for _name in (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Identity", "Log", "Neg", "Reciprocal", "Sign", "Sin"),
    *("Sqrt", "Tan", "Gelu", "HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"),
):
    renamed(OPERATORS[_name].name, OPERATORS[_name].definition, "input")
renamed("round_even", OPERATORS["Round"].definition, "input")
renamed("elu", activations.elu, "input", options=("alpha",))
renamed("leaky_relu", activations.leaky_relu, "input", options=("alpha",))
renamed("hard_sigmoid", activations.hard_sigmoid, "input", options=("alpha", "beta"))


@translation()
def max_(a: Numbers, b: Numbers) -> View:
    """The larger of `a` and `b`. NaN wins."""
    return arithmetic.max_(a, b)


@translation()
def min_(a: Numbers, b: Numbers) -> View:
    """The smaller of `a` and `b`. NaN wins."""
    return arithmetic.min_(a, b)


@translation()
def pow_(a: Numbers, b: Numbers) -> View:
    """`a ** b`. A negative `a` takes a whole `b`."""
    return arithmetic.pow_(a, b)


@translation()
def linear(input: Floats, *, alpha: float = 1.0, beta: float = 0.0) -> View:
    """`alpha * input + beta`."""
    return elementwise(lambda x: x * alpha + beta, input)


@translation()
def prelu(input: Signed, slope: Signed) -> View:
    """`slope * input` below zero, and `input` elsewhere. Each broadcasts against the other."""
    return activations.prelu(input.broadcast(broadcast_shape(input.shape, slope.shape)), slope)


@translation()
def clamp(input: Numbers, *, min_value: Number | None = None, max_value: Number | None = None) -> View:
    """`input` held between two numbers. A bound that is NaN is none."""
    low, high = (
        None if b is None or math.isnan(b) else scalar(b, input.dtype) for b in (min_value, max_value)
    )
    if low and high and low.buffer.data > high.buffer.data:  # type: ignore[operator]
        raise InvalidArgument(f"min_value is {min_value}; expected no more than max_value, {max_value}")
    return arithmetic.clip(input, low, high)


@translation(output=Gives(ALL))
def cast(input: Anything, data_type: DataType) -> View:
    """Converted to `data_type`. From float to integer it truncates and saturates, and NaN gives 0."""
    return shaping.cast(input, to=data_type)


Truths: TypeAlias = Annotated[View, Takes((UINT8,))]
_gives_truths = translation(output=Gives((UINT8,)))


def _as_uint8(truths: View) -> View:
    return shaping.cast(truths, to=UINT8)


def _as_bool(truths: View) -> View:
    return shaping.cast(truths, to=BOOL)


def _comparison(name: str, symbol: str, compare: Callable[[View, View], View]) -> None:
    def function(a: Numbers, b: Numbers) -> View:
        return _as_uint8(compare(a, b))

    function.__name__, function.__doc__ = name, f"1 where `a {symbol} b`, and 0 elsewhere."
    _gives_truths(function)


def _connective(word: str, connect: Callable[[View, View], View]) -> None:
    def function(a: Truths, b: Truths) -> View:
        return _as_uint8(connect(_as_bool(a), _as_bool(b)))

    function.__name__, function.__doc__ = (
        f"logical_{word}",
        f"`a {word} b` as 1 or 0, where all but 0 is true.",
    )
    _gives_truths(function)


_comparison("equal", "==", comparisons.equal)
_comparison("not_equal", "!=", lambda a, b: comparisons.logical_not(comparisons.equal(a, b)))
_comparison("greater", ">", comparisons.greater)
_comparison("greater_or_equal", ">=", comparisons.greater_or_equal)
_comparison("lesser", "<", comparisons.less)
_comparison("lesser_or_equal", "<=", comparisons.less_or_equal)
_connective("and", comparisons.logical_and)
_connective("or", comparisons.logical_or)
_connective("xor", comparisons.logical_xor)


@_gives_truths
def logical_not(a: Truths) -> View:
    """1 where `a` is 0, and 0 elsewhere."""
    return _as_uint8(comparisons.logical_not(_as_bool(a)))


@_gives_truths
def is_nan(a: Floats) -> View:
    """1 where `a` is NaN, and 0 elsewhere."""
    return _as_uint8(comparisons.isnan(a))


@_gives_truths
def is_infinite(a: Floats) -> View:
    """1 where `a` is either infinity, and 0 elsewhere."""
    return _as_uint8(comparisons.isinf(a))


@translation(output=Gives(ALL))
def where(
    condition: Annotated[View, Takes((UINT8,), "apart")], true_value: Anything, false_value: Anything
) -> View:
    """`true_value` where `condition` is not 0, and `false_value` elsewhere."""
    return OPERATORS["Where"].definition(_as_bool(condition), true_value, false_value)  # type: ignore[return-value]


_QUANTIZED = INT8, UINT8, INT32, UINT32


def _by_blocks(convert: Callable[..., View], input: View, scale: View, zero_point: View) -> View:
    """Along each axis, every scale and zero point serves an equal block of the input."""
    counts = (*[1] * (input.rank - scale.rank), *scale.shape)
    fits = scale.rank <= input.rank and all(
        n == size or (n and not size % n) for n, size in zip(counts, input.shape, strict=True)
    )
    if not fits or scale.shape != zero_point.shape:
        raise InvalidArgument(
            f"scale has shape {scale.shape} and zero_point {zero_point.shape}; "
            f"expected one shape, whose sizes divide those of the input, {input.shape}"
        )
    blocks, parameters = input, [reshaped(view, counts) for view in (scale, zero_point)]
    for axis in reversed(range(input.rank)):
        if counts[axis] not in (1, input.shape[axis]):
            blocks = blocks.split(axis, [counts[axis], input.shape[axis] // counts[axis]])
            parameters = [view.insert(axis + 1) for view in parameters]
    converted = convert(blocks, *(view.broadcast(blocks.shape) for view in parameters), axis=0, block_size=1)
    return reshaped(converted, input.shape)


@translation(output=Gives(_QUANTIZED))
def quantize_linear(
    input: Floats, scale: Floats, zero_point: Annotated[View, Takes(_QUANTIZED, "apart")]
) -> View:
    """`round(input / scale) + zero_point`, saturated. A smaller `scale` has an element for each block."""
    return _by_blocks(quantization.quantize_linear, input, scale, zero_point)


@translation(output=Gives(FLOATS))
def dequantize_linear(
    input: Annotated[View, Takes(_QUANTIZED)],
    scale: Annotated[View, Takes(FLOATS, "apart")],
    zero_point: Annotated[View, Takes(_QUANTIZED)],
) -> View:
    """`(input - zero_point) * scale`. A smaller `scale` has an element for each block."""
    return _by_blocks(quantization.dequantize_linear, input, scale, zero_point)
