"""Linear quantization: to integers or small floats, and back."""

from typing import Annotated

import numpy as np

from ...ir.codings import decoded, encoded, limits, nearest_in
from ...ir.dtypes import (
    BFLOAT16,
    FLOAT8E8M0,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    INT64,
    MINIFLOATS,
    SHORT_INTEGERS,
    UINT8,
    DType,
    is_coded,
    working,
)
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, maximum, minimum, operand, select, total
from ...ir.primitives import Fold, Reduce
from ...ir.sizes import Size, agree, ceil_div, divisible, larger, same, smaller
from ...ir.views import View
from ..builder import elementwise, emit, kept_packed, reshaped, rounded
from ..operator import operator
from ..parameters import AnyType, Takes, axis_of, require_at_least, require_type, single

_INTEGERS: tuple[DType, ...] = (UINT8, INT8, np.dtype("uint16"), np.dtype("int16"), *SHORT_INTEGERS)
_QUANTIZED = (*_INTEGERS, *MINIFLOATS)
_PLAIN_REAL = (FLOAT32, FLOAT16)
REAL = (*_PLAIN_REAL, BFLOAT16)

Quantized = Annotated[View, Takes((*_QUANTIZED, INT32))]
Scale = Annotated[View, Takes(_PLAIN_REAL, "apart")]
AnyScale = Annotated[View, Takes((*REAL, FLOAT8E8M0), "apart")]
_Whole = Annotated[View, Takes((*_INTEGERS, INT32))]

LEAST_PACKED = 1024  # elements: a smaller weight is dequantized ahead
_PART, _MOST_PARTS = 2048, 128  # how a tensor is shared out in the search for its range
# A sum with it has an integer in its low bits. A saturating cast would take a CPU one lane at a time.
_LOW_BITS = 1.5 * 2**23


def as_integer(whole: Expr) -> Expr:
    """A whole float32 below 2**22 in size, as an int32."""
    return (whole + _LOW_BITS).bits_as(INT32) - int(np.float32(_LOW_BITS).view(INT32))


def saturated(value: Expr, zero_point: Expr, within: DType | None = None) -> Expr:
    """`round(value) + zero_point`, in the range of a type, by default the zero point's. NaN gives 0."""
    least, most = limits(zero_point.dtype if within is None else within)
    if most >= 2**16:  # WebNN's, which float32 does not hold
        bounded = minimum(maximum(value.cast(FLOAT32).apply("round"), -(2.0**33)), 2.0**33)
        exact = minimum(maximum(bounded.cast(INT64) + zero_point.cast(INT64), least), most)
        return select(value.equals(value), exact, 0).cast(zero_point.dtype)
    steps, zero = value.cast(working(value.dtype)), zero_point.cast(working(value.dtype))
    low, high = zero.like(least) - zero, zero.like(most) - zero
    steps = select(steps.equals(steps), steps, -zero) if least else steps
    steps = select(low < steps, steps, low)  # which a NaN is not
    steps = select(high < steps, high, steps)
    return (
        (steps.apply("round").cast(FLOAT32) + (zero.cast(FLOAT32) + _LOW_BITS))
        .bits_as(INT32)
        .cast(zero_point.dtype)
    )


def as_table(name: str, parameter: View, x: View, axis: int, block_size: int) -> View:
    """A scale or zero point in the rank of `x`. Each size is that of `x`, 1, or the number of blocks."""
    require_at_least("block_size", [block_size], 0)
    if parameter.rank <= 1 and parameter.size == 1:
        return single(name, parameter).broadcast([1] * x.rank)
    axis = axis_of(axis, x.rank)
    size, shape = x.shape[axis], list(x.shape)
    shape[axis] = ceil_div(size, block_size or 1)
    expected = tuple(shape) if block_size else (size,)
    if parameter.rank != len(expected) or not all(map(agree, parameter.shape, expected)):
        raise InvalidArgument(
            f"{name} has shape {parameter.shape}; expected a scalar or {expected}, "
            f"since x has shape {x.shape}, axis is {axis} and block_size is {block_size}"
        )
    return reshaped(parameter, shape if block_size else [*[1] * axis, size, *[1] * (x.rank - 1 - axis)])


def by_blocks(table: View, axis: int, block_size: int, size: Size) -> View:
    """With each element repeated for its block, so that it broadcasts against an axis of `size`."""
    if same(table.shape[axis], 1):
        return table
    repeats = block_size if divisible(size, block_size) else smaller(block_size, size)
    shape = [*table.shape[:axis], table.shape[axis] * repeats, *table.shape[axis + 1 :]]
    return reshaped(table.insert(axis + 1, repeats), shape).narrow(axis, 0, size)


def _spread(name: str, parameter: View, x: View, axis: int, block_size: int) -> View:
    """A scale or zero point, so that it broadcasts against `x`."""
    table = as_table(name, parameter, x, axis, block_size)
    if not block_size or same(table.size, 1):
        return table
    return by_blocks(table, axis % x.rank, block_size, x.shape[axis])


def _uncoded(view: View) -> View:
    """A step of its own, which a constant takes only once."""
    return elementwise(decoded, view) if is_coded(view.dtype) else view


@operator("QuantizeLinear")
def quantize_linear(
    x: Annotated[View, Takes((*REAL, INT32))],
    y_scale: Annotated[View, Takes((*REAL, INT32, FLOAT8E8M0), "similar")],
    y_zero_point: Annotated[View, Takes(_QUANTIZED, "apart")] | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: AnyType | None = None,
    precision: AnyType | None = None,
    saturate: bool = True,
) -> View:
    """`round(x / y_scale) + y_zero_point`, saturated to the zero point's type, `output_dtype` or uint8.

    There is one scale, one for each position along `axis`, or one for each `block_size` elements along it.
    The division is done in `precision`, by default the type of the scale. To a float type, the sum is rounded
    as by `cast`, with `saturate`.
    """
    if y_zero_point is None:
        y_zero_point = rounded(0, UINT8 if output_dtype is None else output_dtype)
        require_type("output_dtype", y_zero_point.dtype, _QUANTIZED)
    elif output_dtype is not None and output_dtype != y_zero_point.dtype:
        raise InvalidArgument(
            f"output_dtype is {output_dtype}; expected the type of y_zero_point, {y_zero_point.dtype}"
        )
    real = precision if precision is not None else y_scale.dtype if y_scale.dtype in REAL else FLOAT32
    require_type("precision", real, (*FLOATS, BFLOAT16))
    dtype = y_zero_point.dtype

    def quantized(element: Expr, scale: Expr, zero_point: Expr) -> Expr:
        a, b = (nearest_in(value, real) for value in (decoded(element), scale))
        quotient = nearest_in(exact_quotient(a.cast(working(a.dtype)), b.cast(working(b.dtype))), real)
        if dtype in MINIFLOATS:
            wide = quotient.cast(working(quotient.dtype))
            moved = select(zero_point.equals(0), wide, wide + zero_point.cast(wide.dtype))  # keeps a -0
            return encoded(moved, dtype, saturate)
        whole = saturated(quotient, zero_point, dtype)
        return encoded(whole, dtype) if is_coded(dtype) else whole

    scales = _spread("y_scale", _uncoded(y_scale), x, axis, block_size)
    zero_points = _spread("y_zero_point", _uncoded(y_zero_point), x, axis, block_size)
    return elementwise(quantized, x, scales, zero_points)


def dequantized(x: View, scales: View, zero_points: View, dtype: DType) -> View:
    """`dequantize_linear` of operands that broadcast."""
    require_type("output_dtype", dtype, REAL)

    def value(element: Expr, scale: Expr, zero_point: Expr) -> Expr:
        wide = FLOAT32 if x.dtype in MINIFLOATS else INT32 if x.dtype.itemsize < 4 else INT64
        steps = decoded(element).cast(wide) - zero_point.cast(wide)
        product = steps.cast(FLOAT32) * scale.cast(FLOAT32)
        return encoded(product, dtype) if is_coded(dtype) else product.held_as(dtype)

    return elementwise(value, x, _uncoded(scales), _uncoded(zero_points))


@operator("DequantizeLinear")
def dequantize_linear(
    x: Quantized,
    x_scale: AnyScale,
    x_zero_point: Quantized | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: AnyType | None = None,
) -> View:
    """`(x - x_zero_point) * x_scale`, as `output_dtype` or the scale's type. See `quantize_linear`."""
    dtype = x_scale.dtype if output_dtype is None else output_dtype
    scales, zero_points = _uncoded(x_scale), _uncoded(x_zero_point or rounded(0, x.dtype))
    if is_coded(x.dtype) and (x.data is None or x.data.size >= LEAST_PACKED):
        x, scales, zero_points = map(kept_packed, (x, scales, zero_points))
    scales = _spread("x_scale", scales, x, axis, block_size)
    return dequantized(x, scales, _spread("x_zero_point", zero_points, x, axis, block_size), dtype)


@operator("com.microsoft::QuantizeLinear", public=False)
def _contributed_quantize_linear(
    x: Annotated[View, Takes(_PLAIN_REAL)],
    y_scale: Annotated[View, Takes(_PLAIN_REAL)],
    y_zero_point: Annotated[View, Takes(_INTEGERS, "apart")] | None = None,
    *,
    axis: int = 1,
) -> View:
    """It had 4 and 16 bits before the standard's did."""
    return quantize_linear(x, y_scale, y_zero_point, axis=axis)


@operator("com.microsoft::DequantizeLinear", public=False)
def _contributed_dequantize_linear(
    x: _Whole, x_scale: Scale, x_zero_point: _Whole | None = None, *, axis: int = 1
) -> View:
    return dequantize_linear(x, x_scale, x_zero_point, axis=axis)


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
