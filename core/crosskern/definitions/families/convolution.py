"""Convolution."""

from itertools import permutations
from typing import Annotated, TypeAlias

from ...ir.dtypes import DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import operand, total
from ...ir.primitives import Conv, Slide
from ...ir.sizes import Shape, Size, agree, is_fixed, product
from ...ir.views import View
from ..builder import current, emit
from ..operator import operator
from ..parameters import Checked, Floats, Layout, PerAxis, one_of, require_shape
from .windows import AutoPad, channels_first, in_layout, per_axis, slides

_WEIGHT_LAYOUTS: Checked = one_of(tuple(map("".join, permutations(["O", "I", "HW"]))))
WeightLayout: TypeAlias = Annotated[str, _WEIGHT_LAYOUTS]


def _as_oihw(w: View, weight_layout: str) -> View:
    parts = weight_layout.replace("HW", "S" * (w.rank - 2))
    return w.transpose(sorted(range(w.rank), key=lambda axis: "OIS".index(parts[axis])))


def filters_first(w: View, rank: int, weight_layout: str, kernel_shape: PerAxis | None) -> View:
    """The user's weights as `[O, I, *taps]`. Nothing moves in memory."""
    if w.rank != rank:
        raise InvalidArgument(f"w has shape {w.shape}; expected {rank} axes, as x has")
    w = _as_oihw(w, weight_layout)
    if current().scope.guessing and not is_fixed(*w.shape[2:]):  # or the stand-ins would show in the result
        raise InvalidArgument(f"w has a kernel of shape {w.shape[2:]}; expected one of fixed sizes")
    taps = tuple(map(int, w.shape[2:]))
    if kernel_shape is not None and per_axis("kernel_shape", kernel_shape, rank - 2, 1) != taps:
        raise InvalidArgument(f"kernel_shape is {kernel_shape}; expected that of w, {taps}")
    return w


def require_groups(
    x: View, w: View, group: int, given: tuple[Shape, Shape], layout: Layout, weight_layout: str
) -> None:
    """`given` is the shapes of `x` and `w` in the user's layouts."""
    filters, depth = w.shape[:2]
    if group < 1 or not agree(filters % group, 0):
        raise InvalidArgument(f"group is {group}; expected a divisor of the {filters} output channels of w")
    if not agree(x.shape[1], depth * group):
        raise InvalidArgument(
            f"x has shape {given[0]}, so {x.shape[1]} channels in {layout}; expected {depth * group}, "
            f"since w has shape {given[1]} in {weight_layout} and group is {group}"
        )


def require_bias(b: View | None, filters: Size) -> None:
    if b is not None:
        require_shape("b", b, [filters], "one per output channel")


@operator("Conv")
def conv(
    x: Floats,
    w: Floats,
    b: Floats | None = None,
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
    """The correlation of `x` with the filters `w`, plus the bias `b`, over any number of spatial axes.

    In `weight_layout`, O is the output channels, I a group's input channels, and HW all the spatial axes.
    """
    return correlate(
        x, w, b, x.dtype, strides=strides, pads=pads, dilations=dilations, group=group, auto_pad=auto_pad,
        kernel_shape=kernel_shape, layout=layout, weight_layout=weight_layout,
    )  # fmt: skip


def correlate(
    x: View,
    w: View,
    b: View | None,
    dtype: DType,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    auto_pad: AutoPad = "NOTSET",
    kernel_shape: PerAxis | None = None,
    layout: Layout = "NCHW",
    weight_layout: str = "OIHW",
) -> View:
    """`conv` for operands of any type. The total, the bias and the result are of `dtype`."""
    given = x.shape, w.shape
    x = channels_first(x, layout)
    w = filters_first(w, x.rank, weight_layout, kernel_shape)
    require_groups(x, w, group, given, layout, weight_layout)
    geometry = slides(x.shape[2:], tuple(map(int, w.shape[2:])), strides, dilations, pads, auto_pad)
    require_bias(b, w.shape[0])
    return in_layout(convolved(x, w, b, dtype, group, geometry), layout)


def convolved(
    x: View, w: View, b: View | None, dtype: DType, group: int, geometry: tuple[Slide, ...]
) -> View:
    """The Conv of operands that are checked and have their channels first."""
    filters, depth = w.shape[:2]
    # Channels last is what every backend multiplies fastest. The operators that follow inherit it.
    pixels = [x.shape[0], *(slide.outputs for slide in geometry)]
    y = View.new([product(pixels), filters], dtype)
    groups = [group, filters // group]
    output = y.split(1, groups).move(1, 0)
    images = x.move(1, -1).split(-1, [group, depth]).move(-2, 0)
    weights = w.move(1, -1).split(0, groups).move(1, -1)
    result, operands = total(dtype), [images, weights]
    if b is not None:
        result += operand(2, b.dtype)
        operands.append(b.split(0, groups).insert(1, output.shape[1]))
    emit(Conv(result, geometry), operands, output)
    return y.split(0, pixels).move(-1, 1)
