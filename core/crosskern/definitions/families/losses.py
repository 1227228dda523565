"""Losses. The standard's bodies for them sum in float16, which overflows."""

from typing import Literal, TypeAlias

from ...ir.dtypes import INT64, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, exact_quotient, select
from ...ir.views import View
from ..builder import elementwise, filled
from ..operator import operator
from ..parameters import Floats, Indices, require_shape
from .conversions import converted
from .indexing import gather_elements
from .reductions import reduce_sum
from .slicing import gather
from .softmaxes import log_softmax

Reduction: TypeAlias = Literal["none", "sum", "mean"]


def _loss(input: View, target: View, weight: View | None, ignored: int | None, reduction: Reduction) -> View:
    """In the working type."""
    if input.rank < 2:
        raise InvalidArgument(f"its first input has shape {input.shape}; expected a batch and a class axis")
    require_shape(
        "its second input", target, [input.shape[0], *input.shape[2:]], "that of the first less axis 1"
    )
    wide = working(input.dtype)

    def unless_ignored(label: Expr, value: Expr) -> Expr:
        return value if ignored is None else select(label.cast(INT64).equals(ignored), value.like(0), value)

    classes = elementwise(lambda label: unless_ignored(label, label), target)
    picked = gather_elements(input, classes.insert(1), axis=1).select(1, 0)
    if weight is not None:
        require_shape("its weights", weight, [input.shape[1]], "one per class")
    weights = filled(constant(1, wide), target.shape) if weight is None else gather(weight, classes)
    weights = elementwise(lambda label, w: unless_ignored(label, w.cast(wide)), target, weights)
    losses = elementwise(
        lambda label, x, w: unless_ignored(label, -x.cast(wide) * w), target, picked, weights
    )
    if reduction == "none":
        return losses
    total = reduce_sum(losses, keepdims=False)
    return (
        total
        if reduction == "sum"
        else elementwise(exact_quotient, total, reduce_sum(weights, keepdims=False))
    )


@operator("NegativeLogLikelihoodLoss", public=False)
def negative_log_likelihood_loss(
    input: Floats,
    target: Indices,
    weight: Floats | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> View:
    return converted(_loss(input, target, weight, ignore_index, reduction), input.dtype)


@operator("SoftmaxCrossEntropyLoss", public=False)
def softmax_cross_entropy_loss(
    scores: Floats,
    labels: Indices,
    weights: Floats | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
    return_log_prob: bool = False,
) -> View | tuple[View, View]:
    log_prob = log_softmax(converted(scores, working(scores.dtype)), axis=1)
    loss = converted(_loss(log_prob, labels, weights, ignore_index, reduction), scores.dtype)
    return (loss, converted(log_prob, scores.dtype)) if return_log_prob else loss
