"""Pooling over regions of interest.

Each bin of each region gets as many taps as the largest needs, and the spare ones change nothing.
"""

from itertools import pairwise
from typing import Literal

import numpy as np

from ...ir.dtypes import INT32, INT64, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, maximum, minimum, select
from ...ir.sizes import Size, agree, ceil_div, derived, larger, product, smaller
from ...ir.views import View
from ..builder import current, elementwise, filled, read, reshaped
from ..operator import operator
from ..parameters import Floats, Indices, Layout, PerAxis, require_shape
from .conversions import converted
from .interpolation import Taps, blended, channels_innermost, crossed, flattened, kernel, narrowed
from .positions import clamped, counting, index_type, is_inside, nearest_inside
from .reductions import reduce_max, reduce_sum
from .slicing import concat
from .windows import channels_first, in_layout, per_axis

_MOST_GATHERED = 2**24  # elements at a time
_MOST_SAMPLES = 2**12  # along one side of a bin
_FARTHEST = 2**29  # a corner of a region times its number of bins, so that their edges fit 32 bits


def _images(x: View, layout: Layout, rois: View, columns: int) -> View:
    if x.rank != 4 or 0 in channels_first(x, layout).shape[2:]:
        raise InvalidArgument(f"x has shape {x.shape}; expected 4 axes, and images that have cells")
    if rois.rank != 2 or not agree(rois.shape[1], columns):
        raise InvalidArgument(f"rois has shape {rois.shape}; expected a row of {columns} for each region")
    return channels_first(x, layout)


def _largest(counts: View) -> list[Size]:
    """The maximum of each row, and at least 1."""
    if current().scope.guessing:  # only the result's shape is wanted, and that does not depend on it
        return [1] * int(counts.shape[0])
    largest = elementwise(
        lambda count: maximum(count, 1).cast(INT64), reduce_max(counts, (1,), keepdims=False)
    )
    return list(read(largest).tolist())


def _parts(elements: int, regions: int) -> int:
    """A power of two, so that few plans serve all sizes."""
    needed = min(-(-elements // _MOST_GATHERED), regions)
    return 1 << max(needed - 1, 0).bit_length()


def _pooled(x: View, images: View, down: Taps, across: Taps, kind: Literal["sum", "max"]) -> View:
    """`[region, channel, row, column]`, from the number of each region's image and `[tap, region, bin]`."""
    batch, channels, height, width = x.shape
    regions, cells = images.shape[0], batch * height * width
    dtype = index_type(cells + height * width)
    down = down._replace(
        cells=elementwise(
            # Past the last image the Gather faults, whereas a negative number would count from the end.
            lambda image, row: (
                select(is_inside(image, batch), image.cast(dtype), constant(batch, dtype))
                * constant(height, dtype)
                + row.cast(dtype)
            ),
            images.insert(1),
            down.cells,
        )
    )
    rows = reshaped(channels_innermost(x), [1, 1, 1, cells, channels]).move(3, -1)
    # A few regions at a time, since all their taps together may take gigabytes.
    gathered = product([*down.cells.shape, *across.cells.shape[::2], channels])
    count = 1 if current().scope.guessing else int(derived(_parts, gathered, regions))
    ends = [0, *(smaller(ceil_div(regions, count) * part, regions) for part in range(1, count)), regions]
    parts = []
    for start, end in pairwise(ends):
        axes = [
            Taps(*(table.narrow(1, start, end - start).insert(other).insert(4) for table in taps))
            for taps, other in ((down, 3), (across, 2))
        ]
        parts.append(
            narrowed(blended(rows, crossed(axes, [(batch + 1) * height, width]), kind=kind), x.dtype)
        )
    return (concat(*parts, axis=0) if count > 1 else parts[0]).move(-1, 1)


@operator("RoiAlign")
def roi_align(
    x: Floats,
    rois: Floats,
    batch_indices: Indices,
    *,
    output_height: int = 1,
    output_width: int = 1,
    mode: Literal["avg", "max"] = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    layout: Layout = "NCHW",
) -> View:
    """For each row `x1, y1, x2, y2` of `rois`, a grid of bins that pool linear samples of its image.

    A bin has `sampling_ratio` samples each way, or if that is 0, as many as it is cells long.
    "max" takes the largest of the samples' weighted corners, as ONNX's tests and ONNX Runtime do.
    """
    x = _images(x, layout, rois, 4)
    require_shape("batch_indices", batch_indices, rois.shape[:1], "one per region")
    for name, value, least in (
        ("output_height", output_height, 1),
        ("output_width", output_width, 1),
        ("sampling_ratio", sampling_ratio, 0),
    ):
        if value < least:
            raise InvalidArgument(f"{name} is {value}; expected {least} or more")
    wide, is_shifted = working(x.dtype), coordinate_transformation_mode == "half_pixel"
    bins = output_height, output_width
    corners = elementwise(lambda corner: corner.cast(wide) * spatial_scale - 0.5 * is_shifted, rois)
    starts = corners.narrow(1, 1, 2, -1).move(1, 0)  # `[axis, region]`
    lengths = elementwise(
        lambda start, end: end - start if is_shifted else maximum(end - start, 1),
        starts,
        corners.narrow(1, 3, 2, -1).move(1, 0),
    )

    def samples_for(length: Expr, bins: Expr) -> Expr:
        about = (length / bins).apply("round")  # the ceiling of a GPU's quotient could be one too many
        return select(about * bins < length, about + 1, about).cast(INT32)

    counts = elementwise(samples_for, lengths, View.constant(np.array(bins, wide)).insert(1))
    most: list[Size] = [sampling_ratio] * 2 if sampling_ratio else _largest(counts)
    if larger(*most) > _MOST_SAMPLES:
        raise Unsupported(
            f"a bin needs {most[0]} by {most[1]} samples; the limit is {_MOST_SAMPLES} each way"
        )
    if sampling_ratio:
        counts = filled(constant(sampling_ratio, INT32), counts.shape)

    def along(axis: int) -> Taps:
        start, length, count = (table.select(0, axis).insert(1) for table in (starts, lengths, counts))
        cells, size = x.shape[2 + axis], constant(x.shape[2 + axis], wide)
        samples = counting(most[axis], trailing=2)

        def position(sample: Expr, bin: Expr, start: Expr, length: Expr, count: Expr) -> Expr:
            within = minimum(sample.cast(INT32), count - 1).cast(wide) + 0.5  # a spare one repeats the last
            side = length / bins[axis]
            return start + bin.cast(wide) * side + within * side / maximum(count, 1).cast(wide)

        def share(position: Expr, sample: Expr, count: Expr) -> Expr:
            is_near = ~((position < -1) | (size < position) | position.is_nan())
            if mode == "max":
                return (is_near & ~(count < 1)).cast(wide)
            return select(is_near & (sample.cast(INT32) < count), 1 / count.cast(wide), 0)

        positions = elementwise(position, samples, counting(bins[axis]), start, length, count)
        shares = elementwise(share, positions, samples, count)
        positions = elementwise(lambda p: select(p.is_nan(), p.like(0), clamped(p, 0, size - 1)), positions)
        # Adaptive samples are at most a cell apart, so a mean reads fewer cells than they have corners.
        is_merged = mode == "avg" and not sampling_ratio
        sources = elementwise(
            lambda position, tap: position.cast(INT32) + tap.cast(INT32),
            positions.narrow(0, 0, 1) if is_merged else positions,
            counting(most[axis] + 1 if is_merged else 2, trailing=3),
        )
        weights = elementwise(
            lambda cell, position, share: kernel("linear", cell.cast(wide) - position) * share,
            sources,
            positions,
            shares,
        )
        sources = elementwise(lambda cell: nearest_inside(cell, cells), sources)
        return flattened(sources, reduce_sum(weights, (1,)) if is_merged else weights)

    return in_layout(_pooled(x, batch_indices, along(0), along(1), "sum" if mode == "avg" else "max"), layout)


@operator("RoiAlign", before=16)
def _roi_align_10(
    x: Floats,
    rois: Floats,
    batch_indices: Indices,
    *,
    output_height: int = 1,
    output_width: int = 1,
    mode: Literal["avg", "max"] = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> View:
    return roi_align(
        x, rois, batch_indices, output_height=output_height, output_width=output_width, mode=mode,
        sampling_ratio=sampling_ratio, spatial_scale=spatial_scale,
        coordinate_transformation_mode="output_half_pixel",
    )  # fmt: skip


@operator("MaxRoiPool")
def max_roi_pool(
    x: Floats, rois: Floats, *, pooled_shape: PerAxis, spatial_scale: float = 1.0, layout: Layout = "NCHW"
) -> View:
    """For each row `image, x1, y1, x2, y2` of `rois`, the maxima of a grid of bins, or 0 outside the image.

    The corners are rounded to cells, and both belong to the region. A bin takes each cell that it touches.
    """
    x = _images(x, layout, rois, 5)
    bins, wide = per_axis("pooled_shape", pooled_shape, 2, 1), working(x.dtype)

    def bounds(axis: int) -> tuple[View, View]:
        """The first cell and the number of cells, as `[region, bin]`."""
        count, size = bins[axis], constant(x.shape[2 + axis], INT32)

        def cell(corner: Expr) -> Expr:
            scaled = clamped(corner.cast(wide) * spatial_scale, -_FARTHEST // count, _FARTHEST // count)
            return (scaled + select(scaled < 0, scaled.like(-0.5), 0.5)).cast(INT32)

        def edge(first: Expr, last: Expr, bin: Expr, excess: int) -> Expr:
            return clamped(first + (bin.cast(INT32) * maximum(last - first + 1, 1) + excess) / count, 0, size)

        ends = [elementwise(cell, rois.narrow(1, column - axis, 1)) for column in (2, 4)]
        starts = elementwise(lambda first, last, bin: edge(first, last, bin, 0), *ends, counting(count))
        return starts, elementwise(
            lambda first, last, bin, start: edge(first, last, bin + 1, count - 1) - start,
            *ends,
            counting(count),
            starts,
        )

    def along(axis: int, starts: View, lengths: View, most: Size) -> Taps:
        cells = elementwise(
            lambda tap, start, length: nearest_inside(
                start + minimum(tap.cast(INT32), length - 1), x.shape[2 + axis]
            ),
            counting(most, trailing=2),
            starts,
            lengths,
        )
        return Taps(cells, elementwise(lambda length: ~(length < 1), lengths).broadcast(cells.shape))

    axes = bounds(0), bounds(1)
    most = _largest(concat(*(reduce_max(lengths) for _, lengths in axes), axis=0))
    images = converted(rois.select(1, 0), INT32)
    return in_layout(
        _pooled(x, images, along(0, *axes[0], most[0]), along(1, *axes[1], most[1]), "max"), layout
    )
