"""ONNX Runtime's layer normalisations, which take in the sum or the look-ups before them."""

import functools
from collections.abc import Sequence
from typing import Annotated, Literal

from ...ir.dtypes import FLOAT32, FLOAT64, INT32
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, total
from ...ir.views import View
from ..builder import elementwise, filled
from ..operator import operator
from ..parameters import Floats, Takes, exceeds, require_broadcast, require_shape
from .conversions import converted
from .low_bits import Reals
from .normalisation import Statistic, over_root_mean_square, standardised
from .reductions import fold_axes
from .slicing import gather_from_start

Ids = Annotated[View, Takes((INT32,), "apart")]

EPSILON = 1e-12


@operator("SimplifiedLayerNormalization", public=False)
def simplified_layer_normalization(
    x: Floats, scale: Statistic, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1, 11] = 1
) -> tuple[View, View]:
    """`rms_normalization`, and the inverse of its root in `stash_type`: float32 or float64."""
    if stash_type == 1:
        y, gain = over_root_mean_square(x, scale, axis, epsilon)
        return y, converted(gain, FLOAT32)
    return over_root_mean_square(converted(x, FLOAT64), scale, axis, epsilon)


def _summed(*terms: View | None) -> View:
    """In float32, since a sum that is normalised may be out of float16's range."""
    return elementwise(
        lambda *terms: functools.reduce(Expr.__add__, (term.cast(FLOAT32) for term in terms)),
        *filter(None, terms),
    )


def _require_per_channel(x: View, **vectors: View | None) -> None:
    for name, vector in vectors.items():
        if vector is not None:
            require_shape(name, vector, x.shape[-1:], "one for each element of a row")


def _with_skip(input: View, skip: View, bias: View | None, **vectors: View | None) -> View:
    if input.rank not in (2, 3):
        raise InvalidArgument(
            f"input has shape {input.shape}; expected [batch, length, size] or [tokens, size]"
        )
    require_shape("skip", skip, [*skip.shape[:-2], *input.shape[-2:]])
    require_broadcast("skip", skip, input.shape)
    _require_per_channel(input, bias=bias, **vectors)
    return _summed(input, skip, bias)


@operator("com.microsoft::SkipLayerNormalization", public=False)
def skip_layer_normalization(
    input: Reals,
    skip: Reals,
    gamma: Reals,
    beta: Reals | None = None,
    bias: Reals | None = None,
    *,
    epsilon: float = EPSILON,
) -> tuple[View, View, View, View]:
    """The layer norm of `input + skip + bias`, its mean, the inverse of its deviation, and that sum."""
    x = _with_skip(input, skip, bias, gamma=gamma, beta=beta)
    y, mean, gain = standardised(x, 1, epsilon, gamma, beta)
    return converted(y, input.dtype), mean, gain, converted(x, input.dtype)


@operator("com.microsoft::SkipSimplifiedLayerNormalization", public=False)
def skip_simplified_layer_normalization(
    input: Reals, skip: Reals, gamma: Reals, bias: Reals | None = None, *, epsilon: float = EPSILON
) -> tuple[View, View, View, View]:
    """As `skip_layer_normalization`, with the mean taken to be 0."""
    x = _with_skip(input, skip, bias, gamma=gamma)
    y, gain = over_root_mean_square(x, gamma, -1, epsilon)
    return y, filled(constant(0, FLOAT32), gain.shape), gain, converted(x, input.dtype)


@operator("com.microsoft::EmbedLayerNormalization", public=False)
def embed_layer_normalization(
    input_ids: Ids,
    segment_ids: Ids | None = None,
    word_embedding: Reals | None = None,
    position_embedding: Reals | None = None,
    segment_embedding: Reals | None = None,
    gamma: Reals | None = None,
    beta: Reals | None = None,
    mask: Ids | None = None,
    position_ids: Ids | None = None,
    *,
    epsilon: float = EPSILON,
    mask_index_type: int = 1,  # only for shape inference
) -> tuple[View, View, View]:
    """The layer norm of each token's summed embeddings, each item's count of 1s in `mask`, and that sum."""
    if not (word_embedding and position_embedding and gamma and beta):
        raise InvalidArgument(
            "word_embedding, position_embedding, gamma or beta is missing; expected all four"
        )
    rows = looked_up(
        input_ids, segment_ids, position_ids, word_embedding, position_embedding, segment_embedding
    )
    return normalised_embeddings(rows, gamma, beta, mask, epsilon)


def looked_up(
    input_ids: View,
    segment_ids: View | None,
    position_ids: View | None,
    words: View,
    positions: View,
    segments: View | None,
) -> list[View]:
    """Each token's row of each table that is given, in the table's type, to broadcast with the first."""
    if input_ids.rank != 2:
        raise InvalidArgument(f"input_ids has shape {input_ids.shape}; expected [batch, length]")
    length = input_ids.shape[1]
    for name, table in ("word", words), ("position", positions), ("segment", segments):
        if table is not None:
            shape = [table.shape[0], words.shape[-1]] if table.rank and words.rank else [1, 1]
            require_shape(f"{name}_embedding", table, shape)
    rows = [gather_from_start(words, input_ids)]
    if position_ids is not None:
        require_shape("position_ids", position_ids, [*(position_ids.shape[:1] or [1]), length])
        require_broadcast("position_ids", position_ids, input_ids.shape)
        rows.append(gather_from_start(positions, position_ids))
    elif exceeds(length, positions.shape[0]):
        raise InvalidArgument(
            f"input_ids has shape {input_ids.shape}; "
            f"expected no more tokens than the {positions.shape[0]} rows of position_embedding"
        )
    else:
        rows.append(positions.narrow(0, 0, length))
    if segment_ids and segments:
        require_shape("segment_ids", segment_ids, input_ids.shape, "like input_ids")
        rows.append(gather_from_start(segments, segment_ids))
    elif segment_ids or segments:
        raise InvalidArgument(
            "only one of segment_ids and segment_embedding is given; expected both, or neither"
        )
    return rows


def normalised_embeddings(
    rows: Sequence[View], gamma: View, beta: View, mask: View | None, epsilon: float
) -> tuple[View, View, View]:
    """The outputs of `embed_layer_normalization`, from the floats that were `looked_up`."""
    x = _summed(*rows)
    _require_per_channel(x, gamma=gamma, beta=beta)
    y, _, _ = standardised(x, 1, epsilon, gamma, beta)
    if mask is None:
        lengths = filled(constant(0, INT32), x.shape[:1])
    else:
        require_shape("mask", mask, x.shape[:2], "like input_ids")
        lengths = fold_axes(mask, [1], "sum", total(INT32), lambda e: e.equals(1).cast(INT32), keepdims=False)
    return converted(y, gamma.dtype), lengths, converted(x, gamma.dtype)
