"""ONNX Runtime's products of 8-bit integers, with the scaling around them, and its LSTM of such products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from ...ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, exact_quotient, maximum, operand, select, total
from ...ir.primitives import Fold
from ...ir.sizes import same
from ...ir.views import View
from ..builder import elementwise, iota
from ..operator import operator
from ..parameters import Indices, Takes, require_broadcast, require_shape, require_type, single
from . import recurrent
from .contributed_qlinear import Bias, Scale
from .conversions import converted
from .quantization import covering, dynamic_quantize_linear, saturated
from .quantized_products import Bytes, OtherBytes, PairedBytes, matmul_integer, requantized, shifted_to
from .reductions import fold_together, reduce_max

Singles = Annotated[View, Takes((FLOAT32,))]
Left = Annotated[View, Takes((UINT8, INT8), "apart")]
Reals = Annotated[View, Takes((FLOAT32, FLOAT16))]


def _scaled(sums: View, **scales: View) -> View:
    """In float32. Two scales, of which each is one element or broadcasts to the sums."""
    factors = [single(name, view) if same(view.size, 1) else view for name, view in scales.items()]
    for name, view in zip(scales, factors, strict=True):
        require_broadcast(name, view, sums.shape)
    factor = elementwise(lambda a, b: a.cast(FLOAT32) * b.cast(FLOAT32), *factors)
    return elementwise(lambda sums, factor: sums.cast(FLOAT32) * factor, sums, factor)


@operator("com.microsoft::MatMulIntegerToFloat", public=False)
def matmul_integer_to_float(
    a: Left,
    b: PairedBytes,
    a_scale: Reals,
    b_scale: Reals,
    a_zero_point: Left | None = None,
    b_zero_point: PairedBytes | None = None,
    bias: Reals | None = None,
) -> View:
    """`matmul_integer` times both scales, plus `bias`. The optimiser may give the scales in either order."""
    if a_zero_point is not None:
        require_type("a_zero_point", a_zero_point.dtype, (a.dtype,))
    y = _scaled(matmul_integer(a, b, a_zero_point, b_zero_point), a_scale=a_scale, b_scale=b_scale)
    if bias is not None:
        require_broadcast("bias", bias, y.shape)
        y = elementwise(lambda y, bias: y + bias.cast(FLOAT32), y, bias)
    return converted(y, a_scale.dtype)


@operator("com.microsoft::DynamicQuantizeMatMul", public=False)
def dynamic_quantize_matmul(
    a: Singles,
    b: PairedBytes,
    b_scale: Singles,
    b_zero_point: PairedBytes | None = None,
    bias: Singles | None = None,
) -> View:
    """`dynamic_quantize_linear` of `a`, and then `matmul_integer_to_float`."""
    a, a_scale, a_zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@operator("com.microsoft::QGemm", public=False)
def qgemm(
    a: Bytes,
    a_scale: Scale,
    a_zero_point: Bytes,
    b: PairedBytes,
    b_scale: Scale,
    b_zero_point: PairedBytes | None,
    c: Bias | None = None,
    y_scale: Scale | None = None,
    y_zero_point: OtherBytes | None = None,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> View:
    """`alpha * (a @ b + c)`, where `c` has the product's scale. Without `y_scale` it is in float32."""
    if a.rank not in (1, 2) or b.rank != 2:
        raise InvalidArgument(f"a has shape {a.shape} and b has shape {b.shape}; expected matrices")
    if (y_scale is None) != (y_zero_point is None):
        raise InvalidArgument("only one of y_scale and y_zero_point is given; expected both, or neither")
    a = a.insert(0) if a.rank == 1 else a
    a, b = a.move(0, 1) if trans_a else a, b.move(0, 1) if trans_b else b
    sums = matmul_integer(a, b, single("a_zero_point", a_zero_point), b_zero_point)
    if c is not None:
        require_broadcast("c", c, sums.shape)
        sums = elementwise(Expr.__add__, sums, c)
    a_scale = elementwise(lambda scale: scale * alpha, single("a_scale", a_scale))
    require_broadcast("b_scale", b_scale, sums.shape[1:])
    if y_scale is None or y_zero_point is None:
        return _scaled(sums, a_scale=a_scale, b_scale=b_scale)
    return requantized(
        sums, a_scale, b_scale, single("y_scale", y_scale), single("y_zero_point", y_zero_point)
    )


@dataclass(frozen=True)
class _QuantizedLayer(recurrent.Layer):
    """Its weights are int8. Their scales and zero points are `[direction, 1, 1 or columns]`."""

    w_scale: View
    w_zero_point: View
    r_scale: View
    r_zero_point: View

    @property
    def recurrence(self) -> Sequence[View]:
        return self.r, self.r_scale, self.r_zero_point

    def recurrent_product(self, h: View, *weights: View) -> View:
        """Each sequence's state has a range of its own, as in ONNX Runtime with a thread for each."""
        (r, r_scale, r_zero_point), element = weights, operand(0, FLOAT32)
        reaches = (maximum(total(FLOAT32, side), 0) for side in range(2))
        folds = Fold("max", element), Fold("max", -element)
        scale, zero_point = (fold_together([h], [2], folds, result) for result in covering(*reaches))
        h = elementwise(lambda h, scale, p: saturated(exact_quotient(h, scale), p), h, scale, zero_point)
        return _scaled(matmul_integer(h, r, zero_point, r_zero_point), h_scale=scale, r_scale=r_scale)

    def input_product(self, x: View) -> View:
        return dynamic_quantize_matmul(x, self.w, self.w_scale, self.w_zero_point)


def _per_column(name: str, parameter: View, weights: View) -> View:
    directions, _, columns = weights.shape
    shape = [directions] if parameter.rank < 2 else [directions, columns]
    require_shape(name, parameter, shape, "one for each direction, or for each of its columns")
    return (parameter.insert(1) if parameter.rank == 1 else parameter).insert(1)


@operator("com.microsoft::DynamicQuantizeLSTM", public=False)
def dynamic_quantize_lstm(
    x: Singles,
    w: PairedBytes,
    r: PairedBytes,
    b: Singles | None,
    sequence_lens: Indices | None,
    initial_h: Singles | None,
    initial_c: Singles | None,
    p: Singles | None,
    w_scale: Singles,
    w_zero_point: PairedBytes,
    r_scale: Singles,
    r_zero_point: PairedBytes,
    *,
    activation_alpha: recurrent.Coefficients | None = None,
    activation_beta: recurrent.Coefficients | None = None,
    activations: recurrent.Names | None = None,
    clip: float | None = None,
    direction: recurrent.Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> View | tuple[View, ...]:
    """`lstm`, with the last two axes of `w` and `r` swapped. It quantizes `x`, and `h` at each step."""
    if w.rank != 3 or r.rank != 3:
        raise InvalidArgument(f"w has shape {w.shape} and r has shape {r.shape}; expected three axes each")
    w, r, w_zero_point, r_zero_point = shifted_to(INT8, w, r, w_zero_point, r_zero_point)
    layer = recurrent.Layer.checked(
        x, w.move(1, 2), r.move(1, 2), b, sequence_lens, 4, direction, hidden_size, layout=0
    )
    if layer.lengths is not None:  # steps that no sequence reaches do not widen the range
        times, longest = iota(x.shape[0]).insert(1).insert(1), reduce_max(layer.lengths)
        layer = replace(
            layer, x=elementwise(lambda x, t, n: select(t.cast(INT32) < n, x, 0), x, times, longest)
        )
    layer = _QuantizedLayer(
        **vars(layer),
        w_scale=_per_column("w_scale", w_scale, w),
        w_zero_point=_per_column("w_zero_point", w_zero_point, w),
        r_scale=_per_column("r_scale", r_scale, r),
        r_zero_point=_per_column("r_zero_point", r_zero_point, r),
    )
    defaults = recurrent.LSTM_ACTIVATIONS
    functions = layer.activations(activations, defaults, activation_alpha, activation_beta, clip)
    return recurrent.long_short_term(
        layer, functions, initial_h, initial_c, p, [True, True], input_forget=input_forget
    )
