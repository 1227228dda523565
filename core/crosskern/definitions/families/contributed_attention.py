"""The attention that ONNX Runtime's optimiser fuses, and its rotary embedding, in terms of the standard's."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ...ir.dtypes import FLOAT32, INT32, INT64
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, maximum, select
from ...ir.primitives import Concat
from ...ir.sizes import Shape, Size, agree, same
from ...ir.views import View
from ..builder import elementwise, emit, filled, iota, reshaped
from ..operator import operator
from ..parameters import (
    OneSize,
    Sizes,
    Takes,
    broadcasts,
    exceeds,
    require_at_least,
    require_broadcast,
    require_shape,
)
from .attention import attention, in_heads, rotary_embedding
from .contributed_normalisation import Ids
from .linear import gemm
from .low_bits import Reals
from .positions import positions_along
from .slicing import concat, gather_from_start

FILTER = -10000.0
_ROTARY_BASE = 10000.0


@dataclass(frozen=True)
class Scoring:
    """What is done to a score. A mask only adds `filter_value`, so a row of padding still has weights."""

    mask: View | None = None
    bias: View | None = None
    filter_value: float = FILTER
    scale: float = 0.0  # 0 for one over the root of a head's size
    is_causal: bool = False

    def addend(self, shape: Shape) -> View | None:
        """For scores of `[batch, heads, queries, keys]`."""
        if self.bias is not None:
            require_shape("attention_bias", self.bias, [*self.bias.shape[:2], *shape[2:]])
            require_broadcast("attention_bias", self.bias, shape)
        kept = self.mask and _kept(self.mask, shape)
        penalty = kept and elementwise(lambda k: select(k, constant(0, FLOAT32), self.filter_value), kept)
        return _plus(penalty, self.bias)


def _plus(a: View | None, b: View | None) -> View | None:
    return elementwise(lambda a, b: a.cast(FLOAT32) + b.cast(FLOAT32), a, b) if a and b else a or b


def _kept(mask: View, shape: Shape) -> View | None:
    """Whether each key counts, from any form of mask. None if all are treated alike."""
    batch, _, count, length = shape

    def has_shape(*sizes: Size) -> bool:
        return mask.rank == len(sizes) and all(map(agree, mask.shape, sizes))

    if has_shape(batch) or has_shape(2 * batch) or has_shape(3 * batch + 2):
        keys, ends = iota(length), mask.narrow(0, 0, batch).split(0, [batch, 1, 1, 1])
        if has_shape(batch) or not has_shape(2 * batch):  # the longest form adds only offsets, for a GPU
            return elementwise(lambda key, end: key.cast(INT32) < end, keys, ends)
        starts = mask.narrow(0, batch, batch).split(0, [batch, 1, 1, 1])
        return elementwise(
            lambda key, start, end: ~(key.cast(INT32) < start) & (key.cast(INT32) < end), keys, starts, ends
        )
    if has_shape(batch, length):
        flags = mask.insert(1).insert(1)
    elif has_shape(batch, 1) or has_shape(1, 1):
        return None
    elif has_shape(batch, count, length):
        flags = mask.insert(1)
    elif mask.rank == 4 and has_shape(batch, 1, *mask.shape[3:] * 2) and not exceeds(length, mask.shape[3]):
        flags = mask.narrow(2, length - count, count).narrow(3, 0, length)
    else:
        raise InvalidArgument(
            f"the mask has shape {mask.shape}; expected ({batch},), ({2 * batch},) or ({3 * batch + 2},) for "
            f"lengths, or {(batch, length)}, {(batch, count, length)} or ({batch}, 1, most, most) for flags"
        )
    return elementwise(lambda flag: flag.like(0) < flag, flags)


def _attended(queries: View, keys: View, values: View, past: Size, rule: Scoring) -> tuple[View, View]:
    """The result with its heads joined, and the scores. The keys and values begin with `past` older ones."""
    (batch, heads, count, _), length = queries.shape, keys.shape[2]
    shape = batch, heads, count, length
    addend, is_causal, ends = rule.addend(shape), rule.is_causal, None
    if is_causal and not agree(past + count, length):
        # Across two sequences, ONNX Runtime aligns their starts, and lets the last query see every key.
        def hidden(query: Expr, key: Expr) -> Expr:
            is_ahead = (query + constant(past, INT32) < key) & (query < constant(count - 1, INT32))
            return select(is_ahead, constant(-math.inf, FLOAT32), 0)

        places = (positions_along(axis, shape, INT32) for axis in (2, 3))
        addend, is_causal = _plus(addend, elementwise(hidden, *places)), False
    elif is_causal and not same(past, 0):
        ends = filled(constant(length, INT64), [batch])
    y, scores = attention(  # type: ignore[misc]
        queries, keys, values, addend, nonpad_kv_seqlen=ends, is_causal=is_causal, scale=rule.scale or None,
        qk_matmul_output_mode=2, return_qk_matmul_output=True,
    )  # fmt: skip
    if rule.is_causal and scores.dtype == FLOAT32:
        scores = elementwise(lambda score: maximum(score, float(np.finfo(FLOAT32).min)), scores)
    return reshaped(y.move(1, 2), [batch, count, heads * values.shape[3]]), scores


def _extended(name: str, cache: View | None, fresh: View, used: Size | None) -> tuple[View, View]:
    """The older rows and then the fresh ones, and the next cache.

    With `used`, only so many rows of the cache are filled, and it keeps its size.
    """
    if cache is None:
        return fresh, fresh
    *outer, count, size = fresh.shape
    axis, rows = len(outer), cache.shape[-2] if cache.rank > 1 else 0
    require_shape(name, cache, [*outer, rows, size])
    cache = View(cache.buffer, (*outer, rows, size), cache.strides, cache.offset)
    if used is None:
        joined = emit(Concat(axis), [cache, fresh], View.new([*outer, rows + count, size], fresh.dtype))
        return joined, joined
    if exceeds(0, used) or exceeds(used + count, rows):
        raise InvalidArgument(
            f"past_sequence_length is {used}; expected 0 to {rows - count}, "
            f"so that {count} more rows fit the {rows} of {name}"
        )
    parts = [cache.narrow(axis, 0, used), fresh, cache.narrow(axis, used + count, rows - used - count)]
    joined = emit(Concat(axis), parts, View.new(cache.shape, fresh.dtype))
    return joined.narrow(axis, 0, used + count), joined


def _unpacked(name: str, x: View, heads: int, count: int) -> list[View]:
    if x.rank != 5 or not (agree(x.shape[2], heads) and agree(x.shape[3], count)):
        raise InvalidArgument(f"{name} has shape {x.shape}; expected [batch, length, {heads}, {count}, size]")
    return [x.select(3, part).move(2, 1) for part in range(count)]


def _operands(query: View, key: View | None, value: View | None, bias: View | None, heads: int) -> list[View]:
    """Queries, keys and values, with their biases, as `[batch, heads, length, size]`."""
    require_at_least("num_heads", [heads], 1)
    if key is None and value is None:
        parts = _unpacked("query, without a key,", query, heads, 3)
    elif key is None or query.rank != 3:
        raise InvalidArgument(
            f"query has shape {query.shape} and key is {key and key.shape}; "
            "expected [batch, length, heads * size] beside a key, or neither key nor value"
        )
    elif value and value.rank != key.rank:
        raise InvalidArgument(f"key has shape {key.shape} and value {value.shape}; expected one rank")
    else:
        given = {"query": query} | ({"key": key, "value": value} if value else {})
        parts = [in_heads(name, x, "num_heads", heads) for name, x in given.items()]
        parts += [] if value else _unpacked("key, without a value,", key, heads, 2)
    if bias is None:
        return parts
    sizes = [heads * part.shape[3] for part in parts]
    require_shape("bias", bias, [sum(sizes)], "for query, key and value")
    # Keys and values that come in heads are an earlier call's outputs, which have had theirs.
    for number, part in enumerate(parts[:1] if key and key.rank == 4 else list(parts)):
        own = bias.narrow(0, sum(sizes[:number]), sizes[number]).split(0, [heads, 1, part.shape[3]])
        parts[number] = elementwise(Expr.__add__, part, own)
    return parts


@operator("com.microsoft::MultiHeadAttention", public=False)
def multi_head_attention(
    query: Reals,
    key: Reals | None = None,
    value: Reals | None = None,
    bias: Reals | None = None,
    key_padding_mask: Ids | None = None,
    attention_bias: Reals | None = None,
    past_key: Reals | None = None,
    past_value: Reals | None = None,
    past_sequence_length: OneSize | None = None,
    cache_indirection: Ids | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = FILTER,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[View, View, View, View]:
    """Attention of projected operands. Returns its result, the next keys and values, and the scores."""
    if cache_indirection is not None:
        raise Unsupported("cache_indirection is not supported; export the model without beam search")
    if (past_key is None) != (past_value is None):
        raise InvalidArgument("only one of past_key and past_value is given; expected both, or neither")
    queries, fresh, values = _operands(query, key, value, bias, num_heads)
    keys, present_key = _extended("past_key", past_key, fresh, past_sequence_length)
    values, present_value = _extended("past_value", past_value, values, past_sequence_length)
    rule = Scoring(key_padding_mask, attention_bias, mask_filter_value, scale, unidirectional)
    y, scores = _attended(queries, keys, values, keys.shape[2] - fresh.shape[2], rule)
    return y, present_key, present_value, scores


@operator("com.microsoft::Attention", public=False)
def projected_attention(
    input: Reals,
    weights: Reals,
    bias: Reals | None = None,
    mask_index: Ids | None = None,
    past: Reals | None = None,
    attention_bias: Reals | None = None,
    past_sequence_length: OneSize | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = FILTER,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sizes = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[View, ...]:
    """`self_attention` of `input @ weights + bias`."""
    if input.rank != 3 or weights.rank != 2:
        raise InvalidArgument(
            f"input has shape {input.shape} and weights {weights.shape}; "
            "expected [batch, length, size] and a matrix"
        )
    require_shape("weights", weights, [input.shape[2], weights.shape[1]], "to go with input")
    if bias is not None:
        require_shape("bias", bias, weights.shape[1:], "one for each column of weights")
    if past_present_share_buffer and past and past_sequence_length is None:
        raise InvalidArgument("past_present_share_buffer is set; expected a past_sequence_length")
    return self_attention(
        gemm(input, weights, bias),
        past,
        Scoring(mask_index, attention_bias, mask_filter_value, scale, unidirectional),
        num_heads,
        sizes=qkv_hidden_sizes,
        used=past_sequence_length if past_present_share_buffer else None,
        rotated=rotary_embedding_dim if do_rotary else None,
    )


def self_attention(
    projected: View,
    past: View | None,
    rule: Scoring,
    heads: int,
    *,
    sizes: Shape = (),
    used: Size | None = None,
    rotated: int | None = None,
) -> tuple[View, ...]:
    """Of queries, keys and values that lie side by side in `projected`, with `sizes` columns or a third each.

    The next cache, `[2, batch, heads, rows, size]` like `past`, is returned too if keys and values have one
    size. `used` is as for `_extended`. `rotated` elements of each head are rotated, or all for 0.
    """
    require_at_least("num_heads", [heads], 1)
    width = projected.shape[2]
    sizes = sizes or (width // 3,) * 3
    if not (
        len(sizes) == 3
        and agree(sizes[0], sizes[1])
        and agree(sum(sizes), width)
        and all(not exceeds(1, size) and agree(size % heads, 0) for size in sizes)
    ):
        raise InvalidArgument(
            f"weights has {width} columns and qkv_hidden_sizes comes to {list(sizes)}; expected three "
            f"multiples of num_heads, {heads}, with that sum, of which the first two are equal"
        )
    queries, keys, values = (
        in_heads("input", projected.narrow(2, sum(sizes[:number]), size), "num_heads", heads)
        for number, size in enumerate(sizes)
    )
    count, depth = queries.shape[2:]
    before = 0 if past is None or past.rank < 2 else past.shape[-2] if used is None else used
    if rotated is not None:
        cos, sin = _angles(before, count, rotated or int(depth))
        queries, keys = (rotary_embedding(x, cos, sin, rotary_embedding_dim=rotated) for x in (queries, keys))
    if not agree(sizes[1], sizes[2]):
        if past is not None:
            raise InvalidArgument(f"qkv_hidden_sizes is {list(sizes)}; expected equal ones beside a past")
        return _attended(queries, keys, values, 0, rule)[:1]
    if rotated is None:
        fresh = (
            projected.narrow(2, sizes[0], 2 * sizes[0]).split(2, [2, heads, depth]).transpose([2, 0, 3, 1, 4])
        )
    else:
        fresh = concat(keys.insert(0), values.insert(0), axis=0)
    both, present = _extended("past", past, fresh, used)
    return _attended(queries, both.select(0, 0), both.select(0, 1), before, rule)[0], present


def _angles(first: Size, count: Size, size: int) -> list[View]:
    """The cosines and sines, `[1, count, pairs]`, by which GPT-NeoX rotates `size` elements."""
    require_at_least("rotary_embedding_dim", [size], 0)

    def angle(token: Expr, pair: Expr) -> Expr:
        period = constant(_ROTARY_BASE, FLOAT32).apply("pow", pair.cast(FLOAT32) * 2 / size)
        return (token + constant(first, INT64)).cast(FLOAT32) / period

    angles = elementwise(angle, iota(count).split(0, [1, count, 1]), iota(size // 2))
    return [elementwise(lambda a: a.apply("cos"), angles), elementwise(lambda a: a.apply("sin"), angles)]


@operator("com.microsoft::RotaryEmbedding", public=False)
def rotary_embedding_from_tables(
    input: Reals,
    position_ids: Annotated[View, Takes((INT64,), "apart")],
    cos_cache: Reals,
    sin_cache: Reals,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,  # it only lifts a limit on the length, which does not apply here
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # for longer tables, which ONNX Runtime never computes
) -> View:
    """The standard's, but a lone position is the first of a run, and the tables imply the size of a head."""
    if input.rank not in (3, 4) or cos_cache.rank != 2:
        raise InvalidArgument(
            f"input has shape {input.shape} and cos_cache {cos_cache.shape}; expected 3 or 4 axes, and 2"
        )
    require_shape("sin_cache", sin_cache, cos_cache.shape, "like cos_cache")
    (batch, *_, length, width), (rows, pairs) = input.shape, cos_cache.shape
    if input.rank == 3 and not num_heads and not rotary_embedding_dim and pairs != 0:
        num_heads = int(width // (2 * pairs))
    if position_ids.rank < 2 and agree(position_ids.size, 1):
        position_ids = elementwise(Expr.__add__, position_ids, iota(length).insert(0))
    elif position_ids.rank != 2 or not broadcasts(position_ids.shape, (batch, length)):
        raise InvalidArgument(
            f"position_ids has shape {position_ids.shape}; expected (1,) or {(batch, length)}"
        )
    if 0 < (half := rotary_embedding_dim // 2) < pairs:
        # The tables are sized for whole heads. ONNX Runtime takes their shorter rows to lie end to end.
        cos_cache, sin_cache = (
            reshaped(table, [rows * pairs]).narrow(0, 0, rows * half).split(0, [rows, half])
            for table in (cos_cache, sin_cache)
        )
    cos, sin = (gather_from_start(table, position_ids) for table in (cos_cache, sin_cache))
    heads = num_heads if input.rank == 3 else None
    return rotary_embedding(
        input, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )
