"""Reading images between their cells, at positions that come from data."""

from typing import Literal, TypeAlias

from ...ir.dtypes import BOOL, DType, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, select
from ...ir.primitives import Slide
from ...ir.sizes import Size, agree, larger, product
from ...ir.views import View
from ..builder import elementwise, filled, reshaped
from ..operator import operator
from ..parameters import (
    Anything,
    Floats,
    Layout,
    OtherFloats,
    PerAxis,
    Sizes,
    require_at_least,
    require_shape,
)
from .conversions import converted
from .convolution import WeightLayout, convolved, filters_first, require_bias, require_groups
from .interpolation import RADIUS, Taps, blended, channels_innermost, crossed, kernel, narrowed, weight_type
from .positions import clamped, counting, index_type, is_inside, nearest_inside
from .windows import channels_first, in_layout, slides

Padding: TypeAlias = Literal["zeros", "border", "reflection"]

_MARGIN = 3  # a position this far outside an image has no tap inside


def _taps(
    positions: View, size: Size, dtype: DType, mode: str, padding: Padding, align_corners: bool = False
) -> Taps:
    """The taps along an axis of `size` cells that goes on for ever as `padding` says. NaN weighs NaN."""
    period = larger(2 * (size - align_corners), 1)  # of the reflections
    index = index_type(2 * period + 4 * _MARGIN)
    radius = RADIUS.get(mode, 1)

    def nearby(position: Expr) -> Expr:
        position = position.apply("round") if mode == "nearest" else position
        if padding == "reflection":
            return position.apply("mod", constant(period, position.dtype))
        return clamped(position, -_MARGIN, constant(size + _MARGIN, position.dtype))

    def cell_of(position: Expr, tap: Expr) -> Expr:
        return position.apply("floor").cast(index) + tap.cast(index) - (radius - 1)

    def source(position: Expr, tap: Expr) -> Expr:
        cell = cell_of(position, tap)
        if padding == "reflection":
            whole, shift = constant(period, index), int(not align_corners)
            cell = select(cell < 0, -cell - shift, cell)
            cell -= cell / whole * whole
            cell = select(is_inside(cell, size), cell, whole - cell - shift)
        return nearest_inside(cell, size)

    def weight(position: Expr, tap: Expr) -> Expr:
        past = (position - position.apply("floor")).cast(dtype)
        found = kernel("linear" if mode == "nearest" else mode, tap.cast(dtype) - (radius - 1) - past)
        return select(is_inside(cell_of(position, tap), size), found, 0) if padding == "zeros" else found

    positions = elementwise(nearby, positions)
    taps = counting(1 if mode == "nearest" else 2 * radius, trailing=positions.rank)
    return Taps(elementwise(source, positions, taps), elementwise(weight, positions, taps))


@operator("GridSample")
def grid_sample(
    x: Anything,
    grid: OtherFloats,
    *,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
    layout: Layout = "NCHW",
) -> View:
    """`x` at the positions in `grid`, which is `[batch, *space, coordinate]` whatever `layout` is.

    Coordinates run from -1 to 1 across the image, and that of the last spatial axis comes first.
    Integers are interpolated in float32, and rounded to the nearest.
    """
    x = channels_first(x, layout)
    batch, channels, *space = x.shape
    if grid.rank != x.rank or not (agree(grid.shape[0], batch) and agree(grid.shape[-1], len(space))):
        raise InvalidArgument(
            f"grid has shape {grid.shape}; expected {x.rank} axes, "
            f"with the batch of x, {batch}, first and {len(space)} coordinates last"
        )
    if x.dtype == BOOL and mode != "nearest":
        raise InvalidArgument(f"x is bool and mode is {mode!r}; expected numbers, or 'nearest'")
    if 0 in space and grid.size != 0:
        raise InvalidArgument(f"the images in x have shape {tuple(space)}; expected cells to sample")
    dtype = weight_type(x.dtype)
    wide = max(dtype, working(grid.dtype))

    def along(axis: int, size: Size) -> Taps:
        def position(coordinate: Expr) -> Expr:
            scaled = (coordinate.cast(wide) + 1) * constant(size - align_corners, wide)
            return (scaled if align_corners else scaled - 1) * 0.5

        positions = elementwise(position, grid.select(-1, len(space) - 1 - axis).insert(1))
        return _taps(positions, size, dtype, mode, padding_mode, align_corners)

    taps = crossed([along(axis, size) for axis, size in enumerate(space)], space)
    if mode == "nearest" and x.dtype.kind != "f":  # which must not pass through a float
        taps = taps._replace(weights=elementwise(lambda weight: weight.equals(1), taps.weights))
    rows = reshaped(x, [batch, channels, *[1] * len(space), product(space)])
    return in_layout(narrowed(blended(rows, taps, x.order), x.dtype), layout)


@operator("GridSample", before=20)
def _grid_sample_16(
    x: Anything,
    grid: OtherFloats,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
) -> View:
    renamed = "linear" if mode == "bilinear" else "cubic" if mode == "bicubic" else mode
    return grid_sample(x, grid, mode=renamed, padding_mode=padding_mode, align_corners=align_corners)


@operator("DeformConv")
def deform_conv(
    x: Floats,
    w: Floats,
    offset: Floats,
    b: Floats | None = None,
    mask: Floats | None = None,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: PerAxis | None = None,
    layout: Layout = "NCHW",
    weight_layout: WeightLayout = "OIHW",
) -> View:
    """`conv`, with each tap of each output moved by `offset`, read linearly, and scaled by `mask`.

    Both are images in `layout`, of the result's size. The channels of `mask` run over the offset groups and
    then the taps, and those of `offset` over the spatial axes too.
    """
    given = x.shape, w.shape
    x = channels_first(x, layout)
    w = filters_first(w, x.rank, weight_layout, kernel_shape)
    require_groups(x, w, group, given, layout, weight_layout)
    require_bias(b, w.shape[0])
    batch, channels, *space = x.shape
    if offset_group < 1 or not agree(channels % offset_group, 0):
        raise InvalidArgument(
            f"offset_group is {offset_group}; expected a divisor of the {channels} channels"
        )
    window = tuple(map(int, w.shape[2:]))
    geometry = slides(space, window, strides, dilations, pads, "NOTSET")
    rank, outputs, wide = len(space), [slide.outputs for slide in geometry], working(x.dtype)

    def per_tap(name: str, view: View, parts: int) -> View:
        """As `[batch, *outputs, *window, offset group, part]`."""
        shape = in_layout(
            View.new([batch, offset_group * product(window) * parts, *outputs], wide), layout
        ).shape
        require_shape(name, view, shape)
        view = channels_first(view, layout).move(1, -1).split(-1, [offset_group, *window, parts])
        return view.move(1 + rank, -2)

    def along(axis: int, slide: Slide) -> Taps:
        def position(output: Expr, tap: Expr, moved: Expr) -> Expr:
            start = output.cast(wide) * slide.stride - constant(slide.before, wide)
            return start + tap.cast(wide) * slide.dilation + moved.cast(wide)

        positions = elementwise(
            position,
            counting(slide.outputs, trailing=2 * rank + 1 - axis),
            counting(slide.taps, trailing=rank + 1 - axis),
            offset.narrow(-1, axis, 1),
        )
        return _taps(positions, space[axis], wide, "linear", "zeros")

    offset = per_tap("offset", offset, rank)
    taps = crossed([along(axis, slide) for axis, slide in enumerate(geometry)], space)
    if mask is not None:
        weights = elementwise(lambda weight, m: weight * m.cast(wide), taps.weights, per_tap("mask", mask, 1))
        taps = taps._replace(weights=weights)
    if 0 in space:  # all taps are in the padding
        samples = filled(constant(0, wide), [batch, *outputs, *window, channels])
    else:
        rows = channels_innermost(x).split(-1, [*[1] * 2 * rank, offset_group, channels // offset_group])
        samples = blended(rows.move(1, -1), taps)
    # What is left is a convolution whose one window holds an output's samples.
    pixels, count = batch * product(outputs), product(window)
    columns = reshaped(samples, [pixels, count, channels]).move(-1, 1)
    w = converted(reshaped(w, [*w.shape[:2], count]), wide)
    b = b and converted(b, wide)
    y = narrowed(convolved(columns, w, b, wide, group, (Slide(1, int(count)),)), x.dtype)
    return in_layout(y.select(-1, 0).split(0, [batch, *outputs]).move(-1, 1), layout)


def _centres(size: Size, trailing: int, dtype: DType, align_corners: bool) -> View:
    """Of the cells along an axis that runs from -1 to 1. A lone aligned one lies at 1, as in ONNX Runtime."""
    last = constant(size - 1, dtype)

    def centre(cell: Expr) -> Expr:
        steps = cell.cast(dtype) * 2 - last
        if not align_corners:
            return exact_quotient(steps, last + 1)
        return select(last.equals(0), last.like(1), exact_quotient(steps, last))

    return elementwise(centre, counting(size, trailing=trailing))


@operator("AffineGrid", public=False)
def affine_grid(theta: Floats, size: Sizes, *, align_corners: bool = False) -> View:
    if len(size) not in (4, 5):
        raise InvalidArgument(f"size is {list(size)}; expected a batch, channels, and 2 or 3 spatial sizes")
    require_at_least("size", size, 0)
    rank, wide = len(size) - 2, working(theta.dtype)
    require_shape("theta", theta, [size[0], rank, rank + 1], "a matrix for each image")
    matrices = theta.split(0, [theta.shape[0], *[1] * rank])
    grid = converted(matrices.select(-1, rank), wide)
    for column, extent in enumerate(reversed(size[2:])):
        grid = elementwise(
            lambda total, factor, centre: total + factor.cast(wide) * centre,
            grid,
            matrices.select(-1, column),
            _centres(extent, column + 1, wide, align_corners),
        )
    return converted(grid, theta.dtype)
