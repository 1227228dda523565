"""Resize, and its forerunner Upsample. They work on one axis after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from ...ir.dtypes import BOOL, DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, select
from ...ir.sizes import Shape, Size, agree, is_fixed, larger, same, smaller, typical
from ...ir.views import View, inverse
from ..builder import elementwise, filled, iota, note, require_fits, reshaped
from ..operator import operator
from ..parameters import Anything, Checked, Layout, Sizes, axes_of, require_at_least, require_length
from .interpolation import RADIUS, Taps, blended, kernel, narrowed, weight_type
from .positions import counting, index_type, is_inside, nearest_inside
from .reductions import reduce_sum
from .resize_geometry import Line, Stretch, by_scale, in_proportion, line_of, to_size
from .slicing import gather
from .windows import channels_first, in_layout


def _reals(value: Any) -> tuple[float, ...]:
    array = np.asarray(value)
    if array.ndim > 1 or array.dtype.kind not in "fiu" or not (abs(array.astype(float)) < 2**63).all():
        raise ValueError
    return tuple(map(float, array.flat))


Reals: TypeAlias = Annotated[tuple[float, ...], Checked(_reals, "a sequence of finite numbers", "ArrayLike")]
Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Transformation: TypeAlias = Literal[
    "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
    "half_pixel_symmetric", "tf_half_pixel_for_nn",
]  # fmt: skip

_UNCROPPED = 0.0, 1.0


@dataclass(frozen=True)
class _Method:
    mode: Mode
    transformation: str
    rounding: Rounding | None  # None rounds down where an axis grows, and up where it shrinks
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False


@operator("Resize")
def resize(
    x: Anything,
    roi: Reals | None = None,
    scales: Reals | None = None,
    sizes: Sizes | None = None,
    *,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
    axes: Sizes | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    layout: Layout = "NCHW",
) -> View:
    """`x` with `axes`, by default all, stretched by `scales` or to `sizes`.

    `roi` is for "tf_crop_and_resize": where the axes start and then where they end, from 0 to 1.
    Integers are interpolated in float32, and rounded to the nearest.
    `roi`, `scales`, `sizes` and `axes` have the channels first whatever `layout` is.
    """
    method = _Method(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, exclude_outside,
        extrapolation_value, antialias,
    )  # fmt: skip
    x = x if layout == "NCHW" else channels_first(x, layout)
    y = _resize(x, method, roi, scales, sizes, axes, keep_aspect_ratio_policy)
    if layout == "NHWC" and not agree(y.shape[1], x.shape[1]):  # the likely cause would otherwise go unseen
        raise InvalidArgument(
            f"it would make {y.shape[1]} channels of {x.shape[1]}; expected scales, sizes and axes with the "
            "channels first, or else no layout"
        )
    return in_layout(y, layout)


@operator("Resize", before=11)
def _resize_10(x: Anything, scales: Reals, *, mode: Literal["nearest", "linear"] = "nearest") -> View:
    return _resize(x, _Method(mode, "asymmetric", None), None, scales, None)


@operator("Upsample", before=10)
def _upsample(x: Anything, scales: Reals, *, mode: Literal["nearest", "linear"] = "nearest") -> View:
    if any(scale < 1 for scale in scales):
        raise InvalidArgument(f"scales is {list(scales)}; expected values of 1 or more")
    return _resize_10(x, scales, mode=mode)


def _resize(
    x: View,
    method: _Method,
    roi: Reals | None,
    scales: Reals | None,
    sizes: Shape | None,
    axes: Shape | None = None,
    policy: str = "stretch",
) -> View:
    if x.dtype == BOOL and method.mode != "nearest":
        raise InvalidArgument(f"x is bool and mode is {method.mode!r}; expected numbers, or 'nearest'")
    found = axes_of(axes or None, x.rank)
    crops = [_UNCROPPED] * len(found)
    if roi and method.transformation == "tf_crop_and_resize":
        if len(roi) != 2 * len(found):
            raise InvalidArgument(f"roi is {list(roi)}; expected {len(found)} starts, then as many ends")
        crops = list(zip(roi, roi[len(found) :], strict=False))
    stretches = _stretches([x.shape[axis] for axis in found], scales, sizes, policy)
    shape = list(x.shape)
    for axis, stretch in zip(found, stretches, strict=True):
        if stretch.size == 0 and stretch.outputs != 0:
            raise InvalidArgument(f"axis {axis} of x is empty; expected cells to make {stretch.outputs} from")
        shape[axis] = stretch.outputs
    note(axes=found, sizes=[shape[axis] for axis in found])
    require_fits(View.new(shape, x.dtype))
    if 0 in shape:
        return filled(constant(0, x.dtype), shape)

    lines = {
        axis: (stretch, line_of(stretch, method.transformation, crop))
        for axis, stretch, crop in zip(found, stretches, crops, strict=True)
        if not (_is_unscaled(stretch, method) and crop == _UNCROPPED)
    }
    # Cells of an inner axis are the dearest to move, so it has its turn when the tensor is smallest.
    shrinking = [axis for axis in x.order if typical(shape[axis]) < typical(x.shape[axis])]
    order = [*shrinking, *(axis for axis in reversed(x.order) if axis not in shrinking)]
    steps = {axis: lines[axis] for axis in order if axis in lines}
    y = _nearest(x, steps, method) if method.mode == "nearest" else _interpolated(x, steps, method)
    if method.transformation == "tf_crop_and_resize":
        for axis, (stretch, line) in steps.items():
            y = _extrapolated(y, axis, stretch, line, method.extrapolation_value)
    return y


def _stretches(
    space: list[Size],
    scales: Reals | None,
    sizes: Shape | None,
    policy: str,
) -> list[Stretch]:
    if space and bool(scales) == bool(sizes):
        raise InvalidArgument(f"scales is {scales} and sizes is {sizes}; expected exactly one of them")
    if scales:
        if len(scales) != len(space) or min(scales) <= 0:
            raise InvalidArgument(
                f"scales is {list(scales)}; expected {len(space)} values above 0, one per axis"
            )
        return list(map(by_scale, space, scales))
    sizes = sizes or ()
    require_length("sizes", sizes, len(space), "one per axis")
    require_at_least("sizes", sizes, 0)
    return (
        in_proportion(space, sizes, policy)
        if sizes and policy != "stretch"
        else list(map(to_size, space, sizes))
    )


def _is_unscaled(stretch: Stretch, method: _Method) -> bool:
    """Such an axis is left alone. Only TensorFlow's shift would change it, so only that needs a guard."""
    if method.transformation == "tf_half_pixel_for_nn":
        return stretch.up == stretch.down
    return same(stretch.up, stretch.down)


def _whole_factor(stretch: Stretch, line: Line) -> int | None:
    """The factor, if each cell becomes that many, which lie around it in the same way for all cells."""
    if not is_fixed(stretch.up, *line) or not same(stretch.outputs, stretch.size * stretch.up):
        return None
    is_near = -line.unit < line.start and line.start + line.slope * (stretch.up - 1) < line.unit
    return int(stretch.up) if is_near and line.slope * stretch.up == line.unit else None


def _table(line: Line, outputs: Size, function: Callable[..., Expr], *others: View) -> View:
    """`function` of the cell at or before each output, of the units past that cell, and of `others`."""
    dtype = index_type(line.bound(outputs))
    slope, start, unit = (constant(part, dtype) for part in line)

    def entry(output: Expr, *rest: Expr) -> Expr:
        position = output.cast(dtype) * slope + start
        cell = select(position < 0, position - unit + 1, position) / unit
        return function(cell, position - cell * unit, *rest)

    return elementwise(entry, iota(outputs), *others)


def _along(table: View, axis: int, rank: int) -> View:
    """With its last axis made to broadcast as `axis` of `rank`."""
    return table.split(-1, [table.shape[-1] if other == axis else 1 for other in range(rank)])


def _merged(x: View, factors: dict[int, int], like: View) -> View:
    """`like` with its axes longer by `factors`, from `x`, which is in memory order with those split off."""
    shape = [like.shape[axis] * factors.get(axis, 1) for axis in like.order]
    return reshaped(x, shape).transpose(inverse(like.order))


def _nearest(x: View, steps: dict[int, tuple[Stretch, Line]], method: _Method) -> View:
    factors = {}
    for axis, (stretch, line) in steps.items():
        line = line.rounded(method.rounding or ("ceil" if stretch.up < stretch.down else "floor"))
        if (factor := _whole_factor(stretch, line)) and line.start >= 0:
            factors[axis] = factor
        else:
            x = gather(x, _nearest_cells(stretch, line), axis=axis)
    repeated = x.transpose(x.order)
    for place, axis in reversed(list(enumerate(x.order))):
        repeated = repeated.insert(place + 1, factors[axis]) if axis in factors else repeated
    return _merged(repeated, factors, x) if factors else x


def _nearest_cells(stretch: Stretch, line: Line) -> View:
    return _table(line, stretch.outputs, lambda cell, _: nearest_inside(cell, stretch.size))


def _interpolated(x: View, steps: dict[int, tuple[Stretch, Line]], method: _Method) -> View:
    y, dtype = x, weight_type(x.dtype)
    for axis, (stretch, line) in steps.items():
        if method.mode == "linear" and axis != x.order[-1] and (factor := _whole_factor(stretch, line)):
            y = _linear_by_factor(y, axis, factor, line, dtype)
        else:
            taps = Taps(*(_along(table, axis, x.rank) for table in _taps(stretch, line, method, dtype)))
            y = blended(y.move(axis, -1).insert(axis), taps, x.order)
    return narrowed(y, x.dtype)


def _taps(stretch: Stretch, line: Line, method: _Method, dtype: DType) -> Taps:
    size, outputs, up, down = stretch
    # Against aliasing, the kernel widens as much as the axis shrinks.
    narrow, wide = (smaller(up, down), down) if method.antialias else (1, 1)
    reach = (RADIUS[method.mode] * wide - 1) // larger(narrow, 1) + 1
    offsets = elementwise(lambda tap: tap - constant(reach - 1, tap.dtype), counting(2 * reach, trailing=1))

    def source(cell: Expr, _: Expr, offset: Expr) -> Expr:
        return nearest_inside(cell + offset.cast(cell.dtype), size)

    def weight(cell: Expr, past: Expr, offset: Expr) -> Expr:
        distance = offset.cast(dtype) - past.cast(dtype) / constant(line.unit, dtype)
        if not same(narrow, wide):
            distance = distance * constant(narrow, dtype) / constant(wide, dtype)
        found = kernel(method.mode, distance, method.cubic_coeff_a)
        is_kept = is_inside(cell + offset.cast(cell.dtype), size)
        return select(is_kept, found, 0) if method.exclude_outside else found

    weights = _table(line, outputs, weight, offsets)
    if method.exclude_outside or not same(narrow, wide):
        weights = elementwise(lambda weight, whole: weight / whole, weights, reduce_sum(weights, (0,)))
    return Taps(_table(line, outputs, source, offsets), weights)


def _linear_by_factor(x: View, axis: int, factor: int, line: Line, dtype: DType) -> View:
    """Each cell mixes with the one before or after it. Those are shifted views of one copy with a border."""
    cells, place, size = x.transpose(x.order), x.order.index(axis), x.shape[axis]
    padded = gather(cells, elementwise(lambda at: nearest_inside(at - 1, size), iota(size + 2)), axis=place)
    shifted = (padded.narrow(place, shift, size).insert(place + 1, factor) for shift in range(3))
    slope, start, unit = (constant(part, dtype) for part in line)
    offsets = elementwise(
        lambda phase: (phase.cast(dtype) * slope + start) / unit,
        counting(factor, trailing=x.rank - 1 - place),
    )

    def mixed(before: Expr, own: Expr, after: Expr, offset: Expr) -> Expr:
        other = select(offset < 0, before, after).cast(dtype) * abs(offset)
        return own.cast(dtype) * (-abs(offset) + 1) + select(offset.equals(0), offset, other)

    return _merged(elementwise(mixed, *shifted, offsets), {axis: factor}, x)


def _extrapolated(y: View, axis: int, stretch: Stretch, line: Line, value: float) -> View:
    def is_within(cell: Expr, past: Expr) -> Expr:
        return is_inside(cell, stretch.size) & (past.equals(0) | is_inside(cell + 1, stretch.size))

    within = _along(_table(line, stretch.outputs, is_within), axis, y.rank)
    outside = narrowed(filled(constant(value, weight_type(y.dtype))), y.dtype)
    return elementwise(select, within, y, outside)
