"""Matrix products and convolutions of 8-bit integers.

The primitives multiply uint8 by int8 and know of no zero point. With `p` and `q` for those,
`sum((a - p) * (b - q))` is `sum(a * b) - p * sum(b) - q * sum(a - p)`, which an epilogue can work out.
"""

from collections.abc import Callable
from typing import Annotated, Any

from ...ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, total
from ...ir.primitives import Pad
from ...ir.sizes import Size, agree, product, same
from ...ir.views import View
from ..builder import elementwise, emit, filled, reshaped, rounded
from ..operator import operator
from ..parameters import Layout, PerAxis, Takes, broadcasts, single
from .convolution import WeightLayout, correlate, filters_first, require_bias
from .linear import multiply
from .quantization import Scale, as_integer, saturated
from .reductions import fold_axes
from .windows import AutoPad, channels_first, in_layout, slides

Bytes = Annotated[View, Takes((UINT8, INT8))]
PairedBytes = Annotated[View, Takes((UINT8, INT8), "paired")]
OtherBytes = Annotated[View, Takes((UINT8, INT8), "apart")]

_MOST_FLOAT_TAPS = 64  # whose sums stay below 2**22, and so are exact in floats, which multiply faster


def shifted_to(dtype: DType, *views: View) -> list[View]:
    """The views as the other 8-bit type, if need be. All move by 128, so their differences stay."""
    flip = 128 if dtype == UINT8 else -128
    return [v if v.dtype == dtype else elementwise(lambda e: e.cast(dtype) ^ flip, v) for v in views]


def _is_zero(view: View) -> bool:
    return view.data is not None and not view.data.any()


def _sums(view: View, *axes: int) -> View:
    return fold_axes(view, axes, "sum", total(INT32), lambda element: element.cast(INT32))


def _less_product(sums: View, zero_point: View, factor: View) -> View:
    """`sums - zero_point * factor`."""
    if _is_zero(zero_point):
        return sums
    if same(zero_point.size, 1):  # as a vector of its own, it leaves the epilogue room for one more operand
        return elementwise(
            Expr.__sub__, sums, elementwise(lambda p, f: p.cast(INT32) * f, zero_point, factor)
        )
    return elementwise(lambda s, p, f: s - p.cast(INT32) * f, sums, zero_point, factor)


def _centred(sums: View, zero_point: View, count: Size) -> View:
    """Sums of `count` elements each, as if the zero point had been taken from those."""
    return _less_product(sums, zero_point, filled(constant(count, INT32)))


def requantized(sums: View, left_scale: View, right_scale: View, y_scale: View, y_zero_point: View) -> View:
    factor = elementwise(
        lambda a, b, y: exact_quotient(a.cast(FLOAT32) * b.cast(FLOAT32), y.cast(FLOAT32)),
        left_scale,
        right_scale,
        y_scale,
    )
    return elementwise(lambda s, f, p: saturated(s.cast(FLOAT32) * f, p), sums, factor, y_zero_point)


def _per_line(name: str, parameter: View, matrices: View, summed: int) -> View:
    """A scale or zero point of an operand, shaped as that operand's sums over the axis `summed`."""
    if parameter.rank <= 1 and same(parameter.size, 1):
        return single(name, parameter)
    lines = list(matrices.shape)
    lines[summed] = 1
    shaped = parameter.insert(1) if parameter.rank == 1 and summed == -1 else parameter
    if not broadcasts(shaped.shape, lines):
        raise InvalidArgument(
            f"{name} has shape {parameter.shape}; expected a scalar, "
            f"or one value for each {'row' if summed == -1 else 'column'}: {tuple(lines)}"
        )
    return shaped


def _as_matrices(a: View, b: View) -> tuple[View, View, Callable[[View], View]]:
    """With vectors as a row and a column, and a function that takes those added axes from a result."""

    def squeezed(view: View) -> View:
        view = view.select(-2, 0) if a.rank == 1 and view.rank > 1 else view
        return view.select(-1, 0) if b.rank == 1 and view.rank else view

    return a.insert(0) if a.rank == 1 else a, b.insert(1) if b.rank == 1 else b, squeezed


@operator("MatMulInteger")
def matmul_integer(
    a: Bytes, b: PairedBytes, a_zero_point: Bytes | None = None, b_zero_point: PairedBytes | None = None
) -> View:
    """`(a - a_zero_point) @ (b - b_zero_point)` in int32.

    A zero point is a scalar, or there is one for each row of `a` or each column of `b`.
    """
    a, p = shifted_to(UINT8, a, a_zero_point or rounded(0, a.dtype))
    b, q = shifted_to(INT8, b, b_zero_point or rounded(0, b.dtype))
    sums = multiply(a, b, INT32)
    left, right, squeezed = _as_matrices(a, b)
    p, q = _per_line("a_zero_point", p, left, -1), _per_line("b_zero_point", q, right, -2)
    sums = _less_product(sums, squeezed(p), squeezed(_sums(right, right.rank - 2)))
    rows = _centred(_sums(left, left.rank - 1), p, left.shape[-1])
    return _less_product(sums, squeezed(q), squeezed(rows))


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Bytes,
    a_scale: Scale,
    a_zero_point: Bytes,
    b: PairedBytes,
    b_scale: Scale,
    b_zero_point: PairedBytes,
    y_scale: Scale,
    y_zero_point: OtherBytes,
) -> View:
    """The product of two quantized matrices, quantized. Scales are shaped as in `matmul_integer`."""
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    left, right, squeezed = _as_matrices(a, b)
    return requantized(
        sums,
        squeezed(_per_line("a_scale", a_scale, left, -1)),
        squeezed(_per_line("b_scale", b_scale, right, -2)),
        single("y_scale", y_scale),
        single("y_zero_point", y_zero_point),
    )


def per_filter(name: str, parameter: View, filters: Size, rank: int) -> View:
    """A scalar, or a vector with one value for each filter, as the first of `rank` axes."""
    if parameter.rank == 1 and not same(parameter.size, 1) and agree(parameter.size, filters):
        return reshaped(parameter, [filters, *[1] * (rank - 1)])
    if parameter.size != 1:
        raise InvalidArgument(
            f"{name} has shape {parameter.shape}; expected a scalar, or ({filters},): one per output channel"
        )
    return single(name, parameter)


def integer_sums(
    x: View, w: View, p: View, q: View, bias: View | None, *, pads: PerAxis, auto_pad: AutoPad, **options: Any
) -> View:
    """The correlation of `x - p` with `w - q`. The images have their channels first, and `w` is OIHW."""
    filters, group = w.shape[0], options["group"]
    padding: dict[str, Any] = {"pads": pads, "auto_pad": auto_pad}
    if same(w.shape[1], 1):  # no channels to multiply several of at a time
        q = per_filter("w_zero_point", q, filters, w.rank)
        dtype = FLOAT32 if product(w.shape[2:]) <= _MOST_FLOAT_TAPS else INT32
        x, w = (
            elementwise(lambda e, z: (e.cast(INT32) - z.cast(INT32)).cast(dtype), *pair)
            for pair in ((x, p), (w, q))
        )
        require_bias(bias, filters)
        sums = correlate(x, w, None, dtype, **padding, **options)
        sums = elementwise(as_integer, sums) if dtype == FLOAT32 else sums
        return elementwise(Expr.__add__, sums, per_filter("b", bias, filters, x.rank - 1)) if bias else sums

    (x, p), (w, q) = shifted_to(UINT8, x, p), shifted_to(INT8, w, q)
    if not _is_zero(p):
        taps = tuple(map(int, w.shape[2:]))
        geometry = slides(x.shape[2:], taps, options["strides"], options["dilations"], pads, auto_pad)
        space = [s.before + size + s.after for s, size in zip(geometry, x.shape[2:], strict=True)]
        if not all(map(same, space, x.shape[2:])):
            padded = View.new([*x.shape[:2], *space], UINT8, x.order)
            x, padding = emit(Pad((0, 0, *(s.before for s in geometry))), [x, p], padded), {}
        require_bias(bias, filters)
        totals = reshaped(_sums(w, *range(1, w.rank)), [filters])
        # What the zero point adds to each filter's sums comes off the bias.
        bias = _less_product(bias or rounded(0, INT32), p, totals)
    sums = correlate(x, w, bias, INT32, **padding, **options)
    q = per_filter("w_zero_point", q, filters, x.rank - 1)
    if _is_zero(q):
        return sums
    ones = rounded(1, INT8).broadcast([group, *w.shape[1:]])
    windows = _centred(correlate(x, ones, None, INT32, **padding, **options), p, product(w.shape[1:]))
    groups = [group, filters // group]
    grouped = _less_product(sums.split(1, groups), q.split(0, groups) if q.rank else q, windows.insert(2))
    return reshaped(grouped, sums.shape)


def _operands(x: View, w: View, layout: Layout, weight_layout: str) -> tuple[View, View]:
    x = channels_first(x, layout)
    return x, filters_first(w, x.rank, weight_layout, None)


@operator("ConvInteger")
def conv_integer(
    x: Bytes,
    w: PairedBytes,
    x_zero_point: Bytes | None = None,
    w_zero_point: PairedBytes | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: PerAxis | None = None,
    layout: Layout = "NCHW",
    weight_layout: WeightLayout = "OIHW",
) -> View:
    """`conv` of `x - x_zero_point` with `w - w_zero_point`, in int32. Each filter may have its own."""
    x, w = _operands(x, w, layout, weight_layout)
    p = single("x_zero_point", x_zero_point or rounded(0, x.dtype))
    sums = integer_sums(
        x, w, p, w_zero_point or rounded(0, w.dtype), None, strides=strides, pads=pads,
        dilations=dilations, group=group, auto_pad=auto_pad, kernel_shape=kernel_shape,
    )  # fmt: skip
    return in_layout(sums, layout)


@operator("QLinearConv")
def qlinear_conv(
    x: Bytes,
    x_scale: Scale,
    x_zero_point: Bytes,
    w: PairedBytes,
    w_scale: Scale,
    w_zero_point: PairedBytes,
    y_scale: Scale,
    y_zero_point: OtherBytes,
    b: Annotated[View, Takes((INT32,), "apart")] | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: PerAxis | None = None,
    layout: Layout = "NCHW",
    weight_layout: WeightLayout = "OIHW",
) -> View:
    """`conv_integer` plus the bias `b`, quantized. Each filter may have its own scale and zero point."""
    x, w = _operands(x, w, layout, weight_layout)
    sums = integer_sums(
        x, w, single("x_zero_point", x_zero_point), w_zero_point, b,
        strides=strides, pads=pads, dilations=dilations, group=group, auto_pad=auto_pad,
        kernel_shape=kernel_shape,
    )  # fmt: skip
    y = requantized(
        sums,
        single("x_scale", x_scale),
        per_filter("w_scale", w_scale, w.shape[0], x.rank - 1),
        single("y_scale", y_scale),
        single("y_zero_point", y_zero_point),
    )
    return in_layout(y, layout)
