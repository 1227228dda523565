"""What ONNX Runtime's static quantizer writes: operators from 8-bit integers to 8-bit integers.

Each tensor comes with one scale, and one zero point that is 0 if it is left out.
"""

import math
from typing import Annotated

import numpy as np

from ...ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, total
from ...ir.sizes import product
from ...ir.views import View
from ..builder import elementwise, reshaped, rounded
from ..operator import operator
from ..parameters import Condition, Layout, PerAxis, Takes, axis_of, require_type, single
from .activations import leaky_relu, sigmoid
from .comparisons import where
from .pooling import max_pool, pooled
from .quantization import dequantize_linear, quantize_linear, saturated
from .quantized_products import Bytes, OtherBytes, PairedBytes, qlinear_conv
from .reductions import fold_axes
from .shaping import flatten
from .slicing import concat
from .softmaxes import softmax
from .windows import AutoPad, channels_first, in_layout, slides

Scale = Annotated[View, Takes((FLOAT32,), "apart")]
Bias = Annotated[View, Takes((INT32,), "apart")]


class Grid:
    """The real values that a tensor's integers stand for."""

    def __init__(self, name: str, scale: View, zero_point: View | None, dtype: DType) -> None:
        self.scale = single(f"{name}_scale", scale)
        self.zero_point = single(f"{name}_zero_point", zero_point or rounded(0, dtype))
        require_type(f"{name}_scale", scale.dtype, (FLOAT32,))
        require_type(f"{name}_zero_point", self.zero_point.dtype, (dtype,))

    def steps(self, x: View) -> View:
        """How far from the zero point, in float32."""
        return elementwise(lambda x, p: (x.cast(INT32) - p.cast(INT32)).cast(FLOAT32), x, self.zero_point)

    def from_steps(self, steps: View) -> View:
        return elementwise(saturated, steps, self.zero_point)

    def in_steps(self, x: View, unit: View) -> View:
        """`x * unit / scale`, with one division for all of `x`."""
        return elementwise(Expr.__mul__, x, elementwise(exact_quotient, unit, self.scale))

    def dequantized(self, x: View) -> View:
        return dequantize_linear(x, self.scale, self.zero_point)

    def quantized(self, x: View) -> View:
        return quantize_linear(x, self.scale, self.zero_point)

    def taken_from(self, other: "Grid", x: View) -> View:
        pairs = (self.scale.data, other.scale.data), (self.zero_point.data, other.zero_point.data)
        is_same = all(a is not None and b is not None and np.array_equal(a, b) for a, b in pairs)
        return x if is_same else self.quantized(other.dequantized(x))


def _layout(channels_last: bool) -> Layout:
    return "NHWC" if channels_last else "NCHW"


@operator("com.microsoft::QLinearAdd", public=False)
def qlinear_add(
    a: Bytes,
    a_scale: Scale,
    a_zero_point: Bytes | None,
    b: Bytes,
    b_scale: Scale,
    b_zero_point: Bytes | None,
    c_scale: Scale,
    c_zero_point: Bytes | None = None,
) -> View:
    left, right = Grid("a", a_scale, a_zero_point, a.dtype), Grid("b", b_scale, b_zero_point, a.dtype)
    result = Grid("c", c_scale, c_zero_point, a.dtype)
    terms = result.in_steps(left.steps(a), left.scale), result.in_steps(right.steps(b), right.scale)
    return result.from_steps(elementwise(Expr.__add__, *terms))


@operator("com.microsoft::QLinearMul", public=False)
def qlinear_mul(
    a: Bytes,
    a_scale: Scale,
    a_zero_point: Bytes | None,
    b: Bytes,
    b_scale: Scale,
    b_zero_point: Bytes | None,
    c_scale: Scale,
    c_zero_point: Bytes | None = None,
) -> View:
    left, right = Grid("a", a_scale, a_zero_point, a.dtype), Grid("b", b_scale, b_zero_point, a.dtype)
    result = Grid("c", c_scale, c_zero_point, a.dtype)
    products = elementwise(Expr.__mul__, left.steps(a), right.steps(b))
    return result.from_steps(result.in_steps(products, elementwise(Expr.__mul__, left.scale, right.scale)))


@operator("com.microsoft::QLinearSigmoid", public=False)
def qlinear_sigmoid(
    x: Bytes, x_scale: Scale, x_zero_point: Bytes | None, y_scale: Scale, y_zero_point: Bytes | None = None
) -> View:
    reals = Grid("x", x_scale, x_zero_point, x.dtype).dequantized(x)
    return Grid("y", y_scale, y_zero_point, x.dtype).quantized(sigmoid(reals))


@operator("com.microsoft::QLinearLeakyRelu", public=False)
def qlinear_leaky_relu(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes | None,
    y_scale: Scale,
    y_zero_point: Bytes | None = None,
    *,
    alpha: float = 0.01,
) -> View:
    reals = Grid("x", x_scale, x_zero_point, x.dtype).dequantized(x)
    return Grid("y", y_scale, y_zero_point, x.dtype).quantized(leaky_relu(reals, alpha=alpha))


@operator("com.microsoft::QLinearSoftmax", public=False)
def qlinear_softmax(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes | None,
    y_scale: Scale,
    y_zero_point: Bytes,
    *,
    opset: int,
    axis: int = -1,
) -> View:
    """Softmax as it was at `opset`. As in ONNX Runtime, a probability of 1 is a whole number of steps."""
    reals = Grid("x", x_scale, x_zero_point, x.dtype).dequantized(x)
    result, axis = Grid("y", y_scale, y_zero_point, x.dtype), axis_of(axis, x.rank)
    shares = softmax(reals, axis=axis) if opset >= 13 else softmax(flatten(reals, axis=axis))
    whole = elementwise(lambda scale: exact_quotient(scale.like(1), scale).apply("floor"), result.scale)
    return reshaped(result.from_steps(elementwise(Expr.__mul__, shares, whole)), x.shape)


@operator("com.microsoft::QLinearWhere", public=False)
def qlinear_where(
    condition: Condition,
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes,
    y: Bytes,
    y_scale: Scale,
    y_zero_point: Bytes,
    z_scale: Scale,
    z_zero_point: Bytes,
) -> View:
    result = Grid("z", z_scale, z_zero_point, x.dtype)
    return where(
        condition,
        result.taken_from(Grid("x", x_scale, x_zero_point, x.dtype), x),
        result.taken_from(Grid("y", y_scale, y_zero_point, x.dtype), y),
    )


@operator("com.microsoft::QLinearConcat", public=False)
def qlinear_concat(*inputs: Annotated[View, Takes((UINT8, INT8, FLOAT32), "apart")], axis: int) -> View:
    """`inputs` are the result's scale and zero point, then each tensor with its own two."""
    if len(inputs) < 5 or len(inputs) % 3 != 2:
        raise InvalidArgument(
            f"it has {len(inputs)} inputs; expected a scale and a zero point, and 3 more for each tensor"
        )
    dtype = inputs[1].dtype
    require_type("y_zero_point", dtype, (UINT8, INT8))
    result, parts = Grid("y", inputs[0], inputs[1], dtype), []
    for number, start in enumerate(range(2, len(inputs), 3)):
        x, scale, zero_point = inputs[start : start + 3]
        require_type(f"x{number}", x.dtype, (dtype,))
        parts.append(result.taken_from(Grid(f"x{number}", scale, zero_point, dtype), x))
    return concat(*parts, axis=axis)


@operator("com.microsoft::QLinearAveragePool", public=False)
def qlinear_average_pool(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes | None,
    y_scale: Scale,
    y_zero_point: Bytes | None = None,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> View:
    """Unlike `average_pool`, with `count_include_pad` it also counts what `ceil_mode` overhangs."""
    reals = channels_first(Grid("x", x_scale, x_zero_point, x.dtype).dequantized(x), _layout(channels_last))
    pads = pads if auto_pad == "NOTSET" else 0
    geometry = slides(reals.shape[2:], kernel_shape, strides, 1, pads, auto_pad, ceil_mode)
    count = math.prod(slide.taps for slide in geometry) if count_include_pad else Expr("count", FLOAT32)
    means = pooled(reals, geometry, "sum", exact_quotient(total(FLOAT32), count))
    return in_layout(Grid("y", y_scale, y_zero_point, x.dtype).quantized(means), _layout(channels_last))


@operator("com.microsoft::QLinearGlobalAveragePool", public=False)
def qlinear_global_average_pool(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes,
    y_scale: Scale,
    y_zero_point: Bytes,
    *,
    channels_last: bool = False,
) -> View:
    given, result = Grid("x", x_scale, x_zero_point, x.dtype), Grid("y", y_scale, y_zero_point, x.dtype)
    x = channels_first(x, _layout(channels_last))
    count = product(x.shape[2:])
    sums = fold_axes(x, range(2, x.rank), "sum", total(INT32), lambda element: element.cast(INT32))
    factor = elementwise(
        lambda x, y: exact_quotient(x, y * constant(count, FLOAT32)), given.scale, result.scale
    )
    steps = elementwise(
        lambda s, p, f: (s - p.cast(INT32) * constant(count, INT32)).cast(FLOAT32) * f,
        sums,
        given.zero_point,
        factor,
    )
    return in_layout(result.from_steps(steps), _layout(channels_last))


@operator("com.microsoft::NhwcMaxPool", public=False)
def nhwc_max_pool(
    x: Bytes,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
) -> View | tuple[View, View]:
    return max_pool(
        x, kernel_shape=kernel_shape, strides=strides, pads=pads if auto_pad == "NOTSET" else 0,
        dilations=dilations, auto_pad=auto_pad, ceil_mode=ceil_mode, layout="NHWC",
    )  # fmt: skip


@operator("com.microsoft::QLinearConv", public=False)
def qlinear_conv_in_either_layout(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes,
    w: PairedBytes,
    w_scale: Scale,
    w_zero_point: PairedBytes,
    y_scale: Scale,
    y_zero_point: OtherBytes,
    b: Bias | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: PerAxis | None = None,
    channels_last: bool = False,
) -> View:
    """`channels_last` concerns the images alone."""
    return qlinear_conv(
        x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b, strides=strides,
        pads=pads, dilations=dilations, group=group, auto_pad=auto_pad, kernel_shape=kernel_shape,
        layout=_layout(channels_last),
    )  # fmt: skip
