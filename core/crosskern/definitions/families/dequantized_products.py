"""Products of two dequantized operands, which `frontends/onnx_qdq.py` puts in the place of a file's nodes.

With `y_scale` the result is quantized again.
"""

from ...ir.dtypes import FLOAT32
from ...ir.expressions import Expr, exact_quotient
from ...ir.views import View
from ..builder import elementwise
from ..parameters import PerAxis, require_broadcast, single
from .contributed_qlinear import Scale
from .convolution import filters_first, require_bias
from .quantization import saturated
from .quantized_products import Bytes, OtherBytes, PairedBytes, integer_sums, matmul_integer, per_filter
from .windows import AutoPad


def _scaled(
    sums: View, scales: tuple[View, View], bias: View | None, y_scale: View | None, y_zero_point: View | None
) -> View:
    terms = [elementwise(Expr.__mul__, *scales), *([bias] if bias else [])]
    if y_scale:
        terms = [elementwise(exact_quotient, term, single("y_scale", y_scale)) for term in terms]
    y = elementwise(lambda total, factor, *bias: sum(bias, total.cast(FLOAT32) * factor), sums, *terms)
    return elementwise(saturated, y, single("y_zero_point", y_zero_point)) if y_zero_point else y


def dequantized_conv(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes,
    w: PairedBytes,
    w_scale: Scale,
    w_zero_point: PairedBytes,
    b: Scale | None = None,
    y_scale: Scale | None = None,
    y_zero_point: OtherBytes | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: PerAxis | None = None,
) -> View:
    filters = filters_first(w, x.rank, "OIHW", kernel_shape).shape[0]
    require_bias(b, filters)
    sums = integer_sums(
        x, w, single("x_zero_point", x_zero_point), w_zero_point, None,
        strides=strides, pads=pads, dilations=dilations, group=group, auto_pad=auto_pad,
    )  # fmt: skip
    scales = single("x_scale", x_scale), per_filter("w_scale", w_scale, filters, x.rank - 1)
    return _scaled(sums, scales, b and per_filter("b", b, filters, x.rank - 1), y_scale, y_zero_point)


def dequantized_gemm(
    a: Bytes,
    a_scale: Scale,
    a_zero_point: Bytes,
    b: PairedBytes,
    b_scale: Scale,
    b_zero_point: PairedBytes,
    c: Scale | None = None,
    y_scale: Scale | None = None,
    y_zero_point: OtherBytes | None = None,
    *,
    trans_b: bool = False,
    as_row: bool = False,
) -> View:
    """With `as_row`, a vector is a matrix of one row."""
    a = a.insert(0) if as_row and a.rank == 1 else a
    sums = matmul_integer(a, b.move(0, 1) if trans_b else b, a_zero_point, b_zero_point)
    if c is not None:
        require_broadcast("c", c, sums.shape)
    return _scaled(sums, (single("a_scale", a_scale), b_scale), c, y_scale, y_zero_point)
