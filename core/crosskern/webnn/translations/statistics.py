"""Reductions, softmax and the normalisations."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from ...definitions.builder import rounded
from ...definitions.families import OPERATORS, normalisation, scans, shaping, softmaxes
from ...definitions.families.windows import channels_first
from ...definitions.parameters import Floats, Numbers, axes_of, axis_of
from ...ir.dtypes import FLOATS, INT32, INT64, NUMBERS
from ...ir.errors import InvalidArgument
from ...ir.sizes import Size
from ...ir.views import View, inverse
from .registry import (
    ANY_RANK,
    DataType,
    Gives,
    Images,
    Ranked,
    Unsigned,
    Unsigneds,
    Vector,
    at_least,
    translation,
)
from .windows import LAYOUTS, InputLayout

Rows: TypeAlias = Annotated[View, Ranked(NUMBERS, ranks=at_least(1))]
FloatRows: TypeAlias = Annotated[View, Ranked(FLOATS, ranks=at_least(1))]


def _reduction(name: str, what: str, onnx_name: str, types: Any = Numbers) -> None:
    def function(input: Numbers, *, axes: Unsigneds | None = None, keep_dimensions: bool = False) -> Any:
        reduce = OPERATORS[onnx_name].definition
        axes_of(axes, input.rank)  # which refuses more than the definition does
        return reduce(input, axes, keepdims=keep_dimensions, noop_with_empty_axes=axes is not None)

    function.__name__, function.__annotations__["input"] = f"reduce_{name}", types
    function.__doc__ = f"The {what} over `axes`, by default all. With no axes, that of each element alone."
    translation()(function)


_reduction("l1", "sum of the absolute values", "ReduceL1")
_reduction("l2", "root of the sum of the squares", "ReduceL2")
_reduction("log_sum", "logarithm of the sum", "ReduceLogSum", Floats)
_reduction("log_sum_exp", "logarithm of the sum of the exponentials", "ReduceLogSumExp", Floats)
_reduction("max", "maximum", "ReduceMax")
_reduction("mean", "mean", "ReduceMean")
_reduction("min", "minimum", "ReduceMin")
_reduction("product", "product", "ReduceProd")
_reduction("sum", "sum", "ReduceSum")
_reduction("sum_square", "sum of the squares", "ReduceSumSquare")


def _position(name: str, what: str, find: Callable[..., Any]) -> None:
    def function(
        input: Rows, axis: Unsigned, *, keep_dimensions: bool = False, output_data_type: DataType = INT32
    ) -> View:
        if output_data_type not in (INT32, INT64):
            raise InvalidArgument(f"output_data_type is {output_data_type}; expected int32 or int64")
        return shaping.cast(find(input, axis=axis, keepdims=keep_dimensions), to=output_data_type)

    function.__name__, function.__doc__ = name, f"The index of the first {what} along `axis`."
    translation(output=Gives((INT32, INT64), ANY_RANK))(function)


_position("arg_max", "maximum", OPERATORS["ArgMax"].definition)
_position("arg_min", "minimum", OPERATORS["ArgMin"].definition)


@translation()
def cumulative_sum(input: Rows, axis: Unsigned, *, exclusive: bool = False, reversed: bool = False) -> View:
    """The running sum along `axis`: without each element itself if `exclusive`, backwards if `reversed`."""
    return scans.cumsum(input, axis, exclusive=exclusive, reverse=reversed)


@translation()
def softmax(input: FloatRows, axis: Unsigned) -> View:
    """`exp(input)`, scaled to sum to 1 along `axis`."""
    return softmaxes.softmax(input, axis=axis)


def _affine(input: View, scale: View | None, bias: View | None, shape: Sequence[Size]) -> tuple[View, View]:
    for name, view in ("scale", scale), ("bias", bias):
        if view and view.shape != tuple(shape):
            raise InvalidArgument(f"{name} has shape {view.shape}; expected {tuple(shape)}")
    return scale or rounded(1, input.dtype).broadcast(shape), bias or rounded(0, input.dtype).broadcast(shape)


@translation()
def batch_normalization(
    input: FloatRows,
    mean: Vector,
    variance: Vector,
    *,
    scale: Vector | None = None,
    bias: Vector | None = None,
    axis: Unsigned = 1,
    epsilon: float = 1e-5,
) -> View:
    """`(input - mean) / sqrt(variance + epsilon) * scale + bias`, for each position along `axis`."""
    x = input.move(axis_of(axis, input.rank), -1)
    x = x if input.rank > 1 else x.insert(0)  # to ONNX, a vector is a batch of one channel
    factors = _affine(input, scale, bias, x.shape[-1:])
    y = normalisation.batch_normalization(x, *factors, mean, variance, epsilon=epsilon, layout="NHWC")
    return y.move(-1, axis) if input.rank > 1 else y.select(0, 0)


@translation()
def instance_normalization(
    input: Images,
    *,
    scale: Vector | None = None,
    bias: Vector | None = None,
    epsilon: float = 1e-5,
    layout: InputLayout = "nchw",
) -> View:
    """`(input - mean) / sqrt(variance + epsilon) * scale + bias`, over each channel of each image."""
    factors = _affine(input, scale, bias, channels_first(input, LAYOUTS[layout]).shape[1:2])
    return normalisation.instance_normalization(input, *factors, epsilon=epsilon, layout=LAYOUTS[layout])


@translation()
def layer_normalization(
    input: Floats,
    *,
    scale: Floats | None = None,
    bias: Floats | None = None,
    axes: Unsigneds | None = None,
    epsilon: float = 1e-5,
) -> View:
    """Standardised over `axes`, by default all but the first. `scale` and `bias` have those, in order."""
    last = list(range(1, input.rank)) if axes is None else axes_of(axes, input.rank)
    order = [*(axis for axis in range(input.rank) if axis not in last), *last]
    factors = _affine(input, scale, bias, [input.shape[axis] for axis in last])
    first = input.rank - len(last)
    x = input.transpose(order).insert(first)  # so that there is an axis to begin at, even with no `axes`
    y = normalisation.layer_normalization(x, *factors, axis=first, epsilon=epsilon)
    assert isinstance(y, View)
    return y.select(first, 0).transpose(inverse(order))
