"""Linear quantization: to integers and back."""

from typing import Annotated

import numpy as np

from ...ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, INT64, UINT8, DType, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, maximum, minimum, operand, select, total
from ...ir.primitives import Fold, Reduce
from ...ir.sizes import agree, ceil_div, divisible, larger, smaller
from ...ir.views import View
from ..builder import elementwise, emit, reshaped, rounded
from ..operator import operator
from ..parameters import Takes, Type, axis_of, require_at_least, require_type, single

_QUANTIZED: tuple[DType, ...] = (UINT8, INT8, np.dtype("uint16"), np.dtype("int16"))
_REAL = (FLOAT32, FLOAT16)

Quantized = Annotated[View, Takes((*_QUANTIZED, INT32))]
Scale = Annotated[View, Takes(_REAL, "apart")]

_PART, _MOST_PARTS = 2048, 128  # how a tensor is shared out in the search for its range


def saturated(value: Expr, zero_point: Expr) -> Expr:
    """`round(value) + zero_point`, within the range of the zero point's type. NaN gives 0."""
    limits = np.iinfo(zero_point.dtype)
    if limits.bits > 16:  # WebNN's, which float32 does not hold
        bounded = minimum(maximum(value.cast(FLOAT32).apply("round"), -(2.0**33)), 2.0**33)
        exact = minimum(maximum(bounded.cast(INT64) + zero_point.cast(INT64), limits.min), limits.max)
        return select(value.equals(value), exact, 0).cast(zero_point.dtype)
    whole = value.apply("round").cast(FLOAT32) + zero_point.cast(FLOAT32)
    low, high = whole.like(limits.min), whole.like(limits.max)
    whole = select(whole < low, low, whole)
    whole = select(high < whole, high, whole)
    # The sum has the integer in its low bits. A saturating cast would take a CPU one lane at a time.
    bits = (whole + 1.5 * 2**23).bits_as(INT32)
    return select(whole.equals(whole), bits, 0).cast(zero_point.dtype)


def _spread(name: str, parameter: View, x: View, axis: int, block_size: int) -> View:
    """A scale or zero point, so that it broadcasts against `x`."""
    require_at_least("block_size", [block_size], 0)
    if parameter.rank <= 1 and parameter.size == 1:
        return single(name, parameter)
    axis = axis_of(axis, x.rank)
    size, shape = x.shape[axis], list(x.shape)
    shape[axis] = ceil_div(size, block_size or 1)
    expected = tuple(shape) if block_size else (size,)
    if parameter.rank != len(expected) or not all(map(agree, parameter.shape, expected)):
        raise InvalidArgument(
            f"{name} has shape {parameter.shape}; expected a scalar or {expected}, "
            f"since x has shape {x.shape}, axis is {axis} and block_size is {block_size}"
        )
    if not block_size:
        return reshaped(parameter, [size, *[1] * (x.rank - 1 - axis)])
    repeats = block_size if divisible(size, block_size) else smaller(block_size, size)
    shape[axis] *= repeats
    return reshaped(parameter.insert(axis + 1, repeats), shape).narrow(axis, 0, size)


@operator("QuantizeLinear")
def quantize_linear(
    x: Annotated[View, Takes((*_REAL, INT32))],
    y_scale: Annotated[View, Takes((*_REAL, INT32), "similar")],
    y_zero_point: Annotated[View, Takes(_QUANTIZED, "apart")] | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Type | None = None,
    precision: Type | None = None,
) -> View:
    """`round(x / y_scale) + y_zero_point`, saturated to the zero point's type, `output_dtype` or uint8.

    There is one scale, one for each position along `axis`, or one for each `block_size` elements along it.
    The division is done in `precision`, by default the type of the scale.
    """
    if y_zero_point is None:
        y_zero_point = rounded(0, UINT8 if output_dtype is None else output_dtype)
        require_type("output_dtype", y_zero_point.dtype, _QUANTIZED)
    elif output_dtype is not None and output_dtype != y_zero_point.dtype:
        raise InvalidArgument(
            f"output_dtype is {output_dtype}; expected the type of y_zero_point, {y_zero_point.dtype}"
        )
    real = precision if precision is not None else FLOAT32 if y_scale.dtype == INT32 else y_scale.dtype
    require_type("precision", real, FLOATS)

    def quantized(element: Expr, scale: Expr, zero_point: Expr) -> Expr:
        a, b = (value.cast(real).cast(working(real)) for value in (element, scale))
        return saturated(exact_quotient(a, b).cast(real), zero_point)

    scales = _spread("y_scale", y_scale, x, axis, block_size)
    return elementwise(quantized, x, scales, _spread("y_zero_point", y_zero_point, x, axis, block_size))


@operator("DequantizeLinear")
def dequantize_linear(
    x: Quantized,
    x_scale: Scale,
    x_zero_point: Quantized | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Type | None = None,
) -> View:
    """`(x - x_zero_point) * x_scale`, as `output_dtype` or the scale's type. See `quantize_linear`."""
    dtype = x_scale.dtype if output_dtype is None else output_dtype
    require_type("output_dtype", dtype, _REAL)

    def dequantized(element: Expr, scale: Expr, zero_point: Expr) -> Expr:
        wide = INT32 if x.dtype.itemsize < 4 else INT64
        steps = element.cast(wide) - zero_point.cast(wide)
        return (steps.cast(FLOAT32) * scale.cast(FLOAT32)).held_as(dtype)

    scales = _spread("x_scale", x_scale, x, axis, block_size)
    zero_points = _spread("x_zero_point", x_zero_point or rounded(0, x.dtype), x, axis, block_size)
    return elementwise(dequantized, x, scales, zero_points)


def _in_parts(x: View) -> View:
    """Rows of one length that hold every element between them. They may overlap a little."""
    flat = reshaped(x.transpose(x.order), [x.size])
    unit = 4 if divisible(x.size, 4) else 1  # keeps the rows aligned for a GPU
    count = larger(smaller(x.size // _PART, _MOST_PARTS), 1)
    step, [stride] = x.size // unit // count * unit, flat.strides
    return View(flat.buffer, (count, x.size - step * (count - 1)), (step * stride, stride), flat.offset)


def _reaches(x: View) -> View:
    """The bits of how far each part of `x` reaches above zero, and below it: `[part, 2]`.

    Positive floats have the order of their bits, whose maximum is quicker to take, and keeps a NaN too.
    """
    parts = _in_parts(x).insert(1, 2)
    flips = View.constant(np.array([[0], [-(2**31)]], INT32)).broadcast(parts.shape)
    fold = Fold("max", operand(0, FLOAT32).bits_as(INT32) ^ operand(1, INT32))
    reduce = Reduce((fold,), maximum(total(INT32), 0), spreads=False)
    return emit(reduce, [parts, flips], View.new([*parts.shape[:2], 1], INT32)).select(-1, 0)


def covering(above: Expr, below: Expr) -> tuple[Expr, Expr]:
    """The scale and the uint8 zero point of values that reach so far above zero, and below it."""
    span = above + below
    step = select(span.equals(0), span.like(1), exact_quotient(span, span.like(255)))
    return step, saturated(exact_quotient(below, step), constant(0, UINT8))


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Annotated[View, Takes((FLOAT32,))]) -> tuple[View, View, View]:
    """`x` as uint8, with the scale and the zero point that just cover its values and 0."""
    reaches = _reaches(x)
    folds = tuple(Fold("max", operand(side, INT32)) for side in range(2))
    above, below = (total(INT32, side).bits_as(FLOAT32) for side in range(2))

    def from_range(result: Expr) -> View:
        sides = [reaches.select(1, side) for side in range(2)]
        return emit(Reduce(folds, result, spreads=False), sides, View.new([1], result.dtype)).select(0, 0)

    scale, zero_point = map(from_range, covering(above, below))
    return quantize_linear(x, scale, zero_point), scale, zero_point
