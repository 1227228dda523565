"""The normalisations.

They are spelled out as reductions and element-wise work. Where the normalised axis is innermost, the `rows`
pass makes one node of that, along with whatever element-wise work follows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np

from ...ir.dtypes import FLOAT32, FLOATS, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, operand, select, total
from ...ir.primitives import Fold, Reduce, Slide, Window
from ...ir.sizes import Size, agree, is_fixed, product, same
from ...ir.views import View, inverse
from ..builder import elementwise, emit, note, reshaped, unreshaped
from ..operator import operator
from ..parameters import Floats, Layout, Sizes, Takes, axes_of, axis_of, require_broadcast, require_shape
from .arithmetic import mul, sub
from .conversions import converted
from .reductions import fold_together, reduce_mean
from .windows import LARGEST_ATTRIBUTE, in_layout

Statistic = Annotated[View, Takes(FLOATS, "similar")]


@operator("BatchNormalization")
def batch_normalization(
    x: Floats,
    scale: Statistic,
    b: Statistic,
    input_mean: Statistic,
    input_var: Statistic,
    *,
    epsilon: float = 1e-5,
    layout: Layout = "NCHW",
) -> View:
    """`(x - input_mean) / sqrt(input_var + epsilon) * scale + b` for each channel, as in inference."""
    if x.rank == 0:
        raise InvalidArgument("x is a scalar; expected at least a batch axis")
    axis = x.rank - 1 if layout == "NHWC" else 1
    channels = x.shape[axis] if x.rank > 1 else 1

    def per_channel(name: str, view: View) -> View:
        require_shape(name, view, [channels], "one per channel")
        return reshaped(view, [*view.shape, *[1] * (x.rank - 1 - axis)])

    wide = working(x.dtype)
    gain = elementwise(
        lambda scale, variance: scale.cast(wide) / (variance.cast(wide) + epsilon).apply("sqrt"),
        per_channel("scale", scale),
        per_channel("input_var", input_var),
    )
    return elementwise(
        lambda e, mean, gain, shift: ((e.cast(wide) - mean.cast(wide)) * gain + shift.cast(wide)).held_as(
            x.dtype
        ),
        x,
        per_channel("input_mean", input_mean),
        gain,
        per_channel("b", b),
    )


@operator("BatchNormalization", before=9)
def _batch_normalization_7(
    x: Floats,
    scale: Statistic,
    b: Statistic,
    input_mean: Statistic,
    input_var: Statistic,
    *,
    epsilon: float = 1e-5,
    spatial: bool = True,
) -> View:
    """Unless `spatial`, each position of each channel has statistics of its own."""
    statistics = scale, b, input_mean, input_var
    if spatial or scale.rank < 2:
        return batch_normalization(x, *statistics, epsilon=epsilon)
    for view in statistics:
        require_shape("each statistic", view, x.shape[1:], "as spatial is 0")
    rows, flats = _joined(x, 1), (_joined(view, 0) for view in statistics)
    return batch_normalization(rows, *flats, epsilon=epsilon).split(1, x.shape[1:])


def _mean(
    term: Expr, operands: Sequence[View], count: int, then: Callable[[Expr], Expr] = lambda e: e
) -> View:
    """Over the last `count` axes. The last goes first, since the others need not lie with it in memory."""
    x = operands[0]

    def of(size: Size) -> Expr:
        return total(term.dtype) / constant(size, term.dtype)

    if count == 1:
        return fold_together(operands, [x.rank - 1], [Fold("sum", term)], then(of(x.shape[-1])))
    along_last = Reduce((Fold("sum", term),), of(x.shape[-1]), spreads=False)
    lines = emit(
        along_last, [v.broadcast(x.shape) for v in operands], View.new([*x.shape[:-1], 1], term.dtype)
    )
    fold, result = Fold("sum", operand(0, term.dtype)), then(of(product(x.shape[-count:-1])))
    return fold_together([lines], range(x.rank - count, x.rank), [fold], result)


def _inverse_root(epsilon: float) -> Callable[[Expr], Expr]:
    return lambda mean_square: 1 / (mean_square + epsilon).apply("sqrt")


def standardised(
    x: View, count: int, epsilon: float, scale: View, bias: View | None
) -> tuple[View, View, View]:
    """`x` normalised over its last `count` axes, their mean, and the inverse of their standard deviation."""
    wide = working(x.dtype)
    element = operand(0, x.dtype).cast(wide)
    mean = _mean(element, [x], count)
    deviation = element - operand(1, wide)  # the mean of the squares would cancel against a large mean
    gain = _mean(deviation * deviation, [x, mean], count, _inverse_root(epsilon))

    def result(element: Expr, mean: Expr, gain: Expr, scale: Expr, bias: Expr | None = None) -> Expr:
        scaled = (element.cast(wide) - mean) * gain * scale.cast(wide)
        return (scaled if bias is None else scaled + bias.cast(wide)).held_as(x.dtype)

    return elementwise(result, x, mean, gain, scale, *([] if bias is None else [bias])), mean, gain


def _joined(view: View, axis: int) -> View:
    """With the axes from `axis` on as one."""
    return reshaped(view, [*view.shape[:axis], product(view.shape[axis:])])


def _joined_like(x: View, axis: int, name: str, view: View) -> View:
    require_broadcast(name, view, x.shape)
    # Only as far as it must, so that a copy is small, and a constant one needs no free dimension.
    outer = view.shape[: max(view.rank - (x.rank - axis), 0)]
    return _joined(view.broadcast([*outer, *x.shape[axis:]]), len(outer))


@operator("LayerNormalization")
def layer_normalization(
    x: Floats,
    scale: Floats,
    b: Floats | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    return_mean: bool = False,
    return_inv_std_dev: bool = False,
) -> View | tuple[View, ...]:
    """`(x - mean) / sqrt(variance + epsilon) * scale + b`, over `axis` and all the axes after it.

    The mean and the inverse of that root are float32, and keep those axes with a size of 1.
    """
    axis = axis_of(axis, x.rank)
    note(axis=axis)
    scale, b = _joined_like(x, axis, "scale", scale), b and _joined_like(x, axis, "b", b)
    y, *statistics = standardised(_joined(x, axis), 1, epsilon, scale, b)
    y = y.split(axis, x.shape[axis:])
    wanted = [
        converted(statistic, FLOAT32).split(axis, [1] * (x.rank - axis))
        for statistic, is_wanted in zip(statistics, (return_mean, return_inv_std_dev), strict=True)
        if is_wanted
    ]
    return (y, *wanted) if wanted else y


@operator("RMSNormalization")
def rms_normalization(x: Floats, scale: Statistic, *, axis: int = -1, epsilon: float = 1e-5) -> View:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, over `axis` and all after it, in the type of `scale`."""
    return over_root_mean_square(x, scale, axis, epsilon)[0]


def over_root_mean_square(x: View, scale: View, axis: int, epsilon: float) -> tuple[View, View]:
    """`rms_normalization`, and the inverse of its root, which keeps the axes with a size of 1."""
    axis = axis_of(axis, x.rank)
    note(axis=axis)
    rows, wide = _joined(x, axis), working(scale.dtype)
    element = operand(0, x.dtype).cast(working(x.dtype))
    gain = _mean(element * element, [rows], 1, _inverse_root(epsilon))
    y = elementwise(
        lambda e, gain, factor: ((e.cast(gain.dtype) * gain).cast(wide) * factor.cast(wide)).held_as(
            scale.dtype
        ),
        rows,
        gain,
        _joined_like(x, axis, "scale", scale),
    )
    return y.split(axis, x.shape[axis:]), gain.split(axis, [1] * (x.rank - axis))


def _channels_first(x: View, layout: Layout, name: str = "x") -> View:
    """Unlike a window, these need no spatial axis."""
    if x.rank < 2:
        raise InvalidArgument(f"{name} has shape {x.shape}; expected at least a batch and a channel axis")
    return x.move(-1, 1) if layout == "NHWC" else x


@operator("InstanceNormalization")
def instance_normalization(
    input: Floats, scale: Floats, b: Floats, *, epsilon: float = 1e-5, layout: Layout = "NCHW"
) -> View:
    """`(input - mean) / sqrt(variance + epsilon) * scale + b`, over each channel of each image."""
    x = _channels_first(input, layout, "input")
    require_shape("scale", scale, [x.shape[1]], "one per channel")
    require_shape("b", b, [x.shape[1]], "one per channel")
    # PyTorch exports a group norm as this, with each group reshaped into one channel.
    images, channels = unreshaped(x), x.shape[1]
    is_grouped = images is not x and images.rank > 2 and same(images.shape[0], x.shape[0])
    if is_grouped and is_fixed(channels, images.shape[1]) and channels and images.shape[1] % channels == 0:
        return in_layout(
            reshaped(_by_groups(images, int(channels), epsilon, "group", scale, b), x.shape), layout
        )
    rows = _in_lines(x)
    y, _, _ = standardised(rows, rows.rank - 2, epsilon, *(_per_line(view, rows) for view in (scale, b)))
    return in_layout(reshaped(y, x.shape), layout)


def _in_lines(x: View) -> View:
    """With its space as one axis. If the channels lie innermost it is two, so that a device has many sums."""
    if x.rank < 4 or x.order[-1] != 1:
        return _joined(x, 2)
    return reshaped(x, [*x.shape[:2], product(x.shape[2:-1]), x.shape[-1]])


def _per_line(view: View, lines: View) -> View:
    """A constant of one value, such as an exporter's scale of ones, then takes no operand."""
    if (data := view.data) is not None and data.size and data.tobytes() == data.flat[0].tobytes() * data.size:
        view = View.constant(np.array(data.flat[0])).broadcast(view.shape)
    return view.split(-1, [view.shape[-1], *[1] * (lines.rank - 2)])


def _by_groups(
    x: View, groups: int, epsilon: float, per: Literal["channel", "group"], scale: View, bias: View
) -> View:
    channels = x.shape[1]
    if groups < 1 or not agree(channels % groups, 0):
        raise InvalidArgument(f"num_groups is {groups}; expected a divisor of the {channels} channels")
    for name, view in ("scale", scale), ("bias", bias):
        require_shape(name, view, [channels if per == "channel" else groups], f"one per {per}")
    members = channels // groups
    rows, each = _in_lines(x), [groups, members if per == "channel" else 1]
    scale, bias = (_per_line(view.split(0, each), rows) for view in (scale, bias))
    y, _, _ = standardised(rows.split(1, [groups, members]), rows.rank - 1, epsilon, scale, bias)
    return reshaped(y, [x.shape[0], groups * members, *x.shape[2:]])


@operator("GroupNormalization")
def group_normalization(
    x: Floats, scale: Floats, bias: Floats, *, num_groups: int, epsilon: float = 1e-5, layout: Layout = "NCHW"
) -> View:
    """As `instance_normalization`, but the channels of each of `num_groups` share a mean and a variance."""
    y = _by_groups(_channels_first(x, layout), num_groups, epsilon, "channel", scale, bias)
    return in_layout(y, layout)


@operator("GroupNormalization", before=21)
def _scaled_by_group(
    x: Floats, scale: Floats, bias: Floats, *, num_groups: int, epsilon: float = 1e-5
) -> View:
    return _by_groups(_channels_first(x, "NCHW"), num_groups, epsilon, "group", scale, bias)


_IMAGE_AXES = 0, 2, 3


def _deviations(x: View, axes: Sizes) -> tuple[View, list[int]]:
    """From the mean over the axes, in the working type; and those axes."""
    # As in ONNX Runtime, the default holds for fewer than four axes too.
    found = axes_of(
        (axes[: max(x.rank - 1, 1)] if axes == _IMAGE_AXES else axes) or None, x.rank, may_repeat=True
    )
    deviations = converted(x, working(x.dtype))
    for _ in range(2):  # the second time takes out the rounding of a large mean
        deviations = sub(deviations, reduce_mean(deviations, tuple(found)))
    return deviations, found


@operator("MeanVarianceNormalization", public=False)
def mean_variance_normalization(x: Floats, *, axes: Sizes = _IMAGE_AXES, epsilon: float = 1e-9) -> View:
    deviations, found = _deviations(x, axes)
    variance = reduce_mean(mul(deviations, deviations), tuple(found))
    return elementwise(lambda d, v: (d / (v.apply("sqrt") + epsilon)).held_as(x.dtype), deviations, variance)


@operator("MeanVarianceNormalization", before=9)
def _mean_variance_normalization_1(
    x: Floats, *, axes: Sizes = _IMAGE_AXES, across_channels: bool = False, normalize_variance: bool = True
) -> View:
    axes = () if across_channels else axes
    if normalize_variance:
        return mean_variance_normalization(x, axes=axes)
    return converted(_deviations(x, axes)[0], x.dtype)


@operator("LpNormalization")
def lp_normalization(input: Floats, *, axis: int = -1, p: Literal[1, 2] = 2) -> View:
    """`input` over its p-norm along `axis`, or 0 where that is 0."""
    axis = axis_of(axis, input.rank)
    note(axis=axis)
    wide = working(input.dtype)
    element = operand(0, input.dtype).cast(wide)
    term, norm = (abs(element), total(wide)) if p == 1 else (element * element, total(wide).apply("sqrt"))
    return elementwise(
        lambda e, norm: (e.cast(wide) / select(norm.equals(0), norm.like(math.inf), norm)).held_as(
            input.dtype
        ),
        input,
        fold_together([input], [axis], [Fold("sum", term)], norm),
    )


@operator("LRN")
def lrn(
    x: Floats,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    layout: Layout = "NCHW",
) -> View:
    """`x / (bias + alpha / size * sum(x * x)) ** beta`, where the sum is over `size` channels around each."""
    x = _channels_first(x, layout)
    if size < 1:
        raise InvalidArgument(f"size is {size}; expected 1 or more")
    if size > LARGEST_ATTRIBUTE:
        raise Unsupported(f"size is {size}; the limit is {LARGEST_ATTRIBUTE}")
    slides = [Slide(outputs) for outputs in x.shape]
    slides[1] = Slide(x.shape[1], taps=size, before=(size - 1) // 2, after=size // 2)
    neighbour = operand(0, x.dtype)
    result = operand(1, x.dtype) / (total(x.dtype) * (alpha / size) + bias).apply("pow", beta)
    window = Window(result, tuple(slides[axis] for axis in x.order), "sum", neighbour * neighbour)
    stored = x.transpose(x.order)
    y = emit(window, [stored, stored], View.new(stored.shape, x.dtype))
    return in_layout(y.transpose(inverse(x.order)), layout)
