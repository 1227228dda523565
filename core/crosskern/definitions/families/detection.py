"""Choosing among an object detector's boxes."""

import math
from typing import Annotated

from ...ir.dtypes import BOOL, FLOAT32, INT32, INT64
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, maximum, minimum, operand, select, total
from ...ir.primitives import Suppress
from ...ir.sizes import Size, agree
from ...ir.views import View
from ..builder import elementwise, emit, filled, read, reshaped, rounded
from ..operator import operator
from ..parameters import Takes, single
from .conversions import converted
from .reductions import fold_axes, reduce_max
from .selection import compacted
from .slicing import concat, gather
from .sorting import in_order, sorted_order

_Float = Annotated[View, Takes((FLOAT32,))]
_Count = Annotated[View, Takes((INT64,), "apart")]


def _corners(boxes: View, centred: bool) -> View:
    """`[batch, 4, box]`: the two low coordinates, then the two high ones."""
    pairs = [boxes.move(2, 1).narrow(1, start, 2) for start in (0, 2)]
    if centred:
        low = elementwise(lambda centre, extent: centre - extent * 0.5, *pairs)
        high = elementwise(lambda centre, extent: centre + extent * 0.5, *pairs)
    else:
        low, high = elementwise(minimum, *pairs), elementwise(maximum, *pairs)
    return concat(low, high, axis=1)


def _overlaps() -> Expr:
    """Whether the intersection of two boxes, over their union, is above the threshold."""

    def area(corners: list[Expr]) -> Expr:
        return maximum(corners[2] - corners[0], 0) * maximum(corners[3] - corners[1], 0)

    a, b = [operand(i, FLOAT32) for i in range(4)], [total(FLOAT32, i) for i in range(4)]
    shared = area([*map(maximum, a[:2], b[:2]), *map(minimum, a[2:], b[2:])])
    return (shared.like(0) < shared) & (operand(4, FLOAT32) < shared / (area(a) + area(b) - shared))


def _candidates(scores: View, threshold: View | None) -> tuple[View, View]:
    """The boxes of each class from the best down, and how many of those score above the threshold."""
    if threshold is None:
        return sorted_order(scores, descending=True), filled(constant(scores.shape[-1], INT32))
    threshold = single("score_threshold", threshold)
    passes = elementwise(lambda score, least: least < score, scores, threshold)
    counts = fold_axes(passes, [2], "sum", total(INT32), lambda e: e.cast(INT32))
    # Few boxes pass as a rule, so reading how many spares every later step nearly all its work.
    most: Size = read(elementwise(lambda count: maximum(count, 0).cast(INT64), reduce_max(counts))).item()
    passing = elementwise(lambda score, least: select(least < score, score, -math.inf), scores, threshold)
    return sorted_order(passing, most, descending=True), counts


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: _Float,
    scores: _Float,
    max_output_boxes_per_class: _Count | None = None,
    iou_threshold: _Float | None = None,
    score_threshold: _Float | None = None,
    *,
    center_point_box: bool = False,
) -> View:
    """The best boxes of each batch and class that overlap no better one, as int64 rows `[batch, class, box]`.

    `boxes` is `[batch, box, 4]`: two opposite corners, or with `center_point_box` a centre and two extents.
    `scores` is `[batch, class, box]`. A box must score above `score_threshold`, and is dropped if its
    intersection over union with a chosen one is above `iou_threshold`. That and the most boxes default to 0.
    """
    if boxes.rank != 3 or not agree(boxes.shape[2], 4):
        raise InvalidArgument(f"boxes has shape {boxes.shape}; expected (batch, box, 4)")
    if scores.rank != 3 or not all(map(agree, scores.shape[::2], boxes.shape)):
        expected = f"({boxes.shape[0]}, class, {boxes.shape[1]})"
        raise InvalidArgument(f"scores has shape {scores.shape}; expected {expected}, to go with boxes")
    limit = single("max_output_boxes_per_class", max_output_boxes_per_class or rounded(0, INT64))
    limit = elementwise(lambda most: minimum(maximum(most, 0), 2**31 - 1).cast(INT32), limit)
    overlap = single("iou_threshold", iou_threshold or rounded(0, FLOAT32))

    order, counts = _candidates(scores, score_threshold)
    batches, classes, length = order.shape
    corners = _corners(boxes, center_point_box).narrow(0, 0, batches).insert(1, classes)
    settings = [view.broadcast([batches, classes, 1]) for view in (counts, limit, overlap)]
    operands = [in_order(corners, order.insert(2, 4)), *settings]
    kept = emit(Suppress(_overlaps()), operands, View.new(order.shape, INT32))

    chosen = compacted(converted(reshaped(kept, [kept.size]), BOOL))
    row = elementwise(lambda at: at.cast(INT64) / constant(length, INT64), chosen)
    per_batch = constant(classes, INT64)
    columns = (
        elementwise(lambda row: row / per_batch, row),
        elementwise(lambda row: row - row / per_batch * per_batch, row),
        converted(gather(reshaped(order, [order.size]), chosen), INT64),
    )
    return concat(*(column.insert(1) for column in columns), axis=1)
