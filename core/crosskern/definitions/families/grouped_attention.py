"""The attention of ONNX Runtime's language models: shared key heads, rotary positions and a cache, in one."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from ...ir.dtypes import FLOAT16, FLOAT32, INT32, INT64
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, maximum, minimum, operand, select, total
from ...ir.primitives import Attention, Concat, Matmul, Softmax
from ...ir.sizes import Shape, Size, agree, larger, same, smaller
from ...ir.views import View
from ..builder import current, elementwise, emit, filled, iota, note, read, reshaped, rounded
from ..operator import operator
from ..parameters import Takes, require_at_least, require_broadcast, require_shape, single
from .attention import rotary_embedding
from .conversions import converted
from .indexing import take_along
from .normalisation import rms_normalization
from .positions import nearest_inside
from .slicing import concat, pad

Reals = Annotated[View, Takes((FLOAT32, FLOAT16))]
Lengths = Annotated[View, Takes((INT32,), "apart")]
CacheScale = Annotated[View, Takes((FLOAT32,), "apart")]
_Quantization = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]

_PADDING, _SINK = 2**30, -1  # as the place of a key


@dataclass(frozen=True)
class _Cache:
    """Where a call's tokens lie in the cache. Each item of the batch is filled from row 0 up to its end."""

    past: Size  # rows that come in
    used: Size  # rows that any item may fill
    count: Size  # of the new tokens, with their padding
    starts: View | None = None  # [batch, 1], of those tokens; None if they all follow the whole past
    ends: View | None = None
    is_chunked: bool = False  # then `used` is only a bound, which does not tell a first prompt

    def positions(self) -> View:
        """Of the new tokens: `[batch or 1, count]`."""
        tokens = converted(iota(self.count), INT32).insert(0)
        if self.starts is None:
            return elementwise(lambda token: token + constant(self.past, INT32), tokens)
        return elementwise(lambda token, start: token + start, tokens, self.starts)

    def places(self) -> View:
        """Of the keys: `[batch or 1, used]`."""
        keys = converted(iota(self.used), INT32).insert(0)
        if self.ends is None:
            return keys
        return elementwise(lambda key, end: select(key < end, key, _PADDING), keys, self.ends)

    def extended(self, past: View | None, fresh: View) -> View:
        """It never shrinks, and holds zeros past the new tokens."""
        batch, heads, count, size = fresh.shape
        if self.starts is None:
            output = View.new([batch, heads, self.used, size], fresh.dtype)
            return fresh if past is None else emit(Concat(2), [past, fresh], output)
        rows, zero = larger(self.past, self.used), filled(constant(0, fresh.dtype))
        if count == 0:  # there is no nearest token to take
            fresh = zero.broadcast([batch, heads, 1, size])
        tokens = elementwise(lambda row, start: row.cast(INT32) - start, iota(rows), self.starts)
        tokens = tokens.insert(1).insert(3)
        nearest = elementwise(lambda token: nearest_inside(token, fresh.shape[2]), tokens)
        return elementwise(
            lambda token, old, new: select(token < 0, old, select(token < constant(count, INT32), new, 0)),
            tokens,
            zero if past is None else pad(past, (0, rows - self.past), zero, (2,)),
            take_along(fresh, nearest.broadcast([batch, heads, rows, size]), 2),
        )


def _slid(
    cache: _Cache, window: int, pasts: list[View], fresh: list[View], bias: View | None
) -> tuple[_Cache, list[View], View | None, list[View]]:
    """For a cache that keeps its size. When it is full, it drops all that the window no longer needs.

    Returns the new tokens' places after its rows, all the keys and values, their bias, and the next cache.
    """
    assert cache.starts is not None and cache.ends is not None
    rows, stride = constant(cache.past, INT32), constant(cache.past - window + 1, INT32)

    def dropped(length: Expr) -> Expr:
        return (maximum(length - rows, 0) + stride - 1) / stride * stride

    starts, ends = (
        elementwise(lambda at, start: at - dropped(start), view, cache.starts)
        for view in (cache.starts, cache.ends)
    )
    held = _Cache(cache.past, smaller(cache.used, cache.past + cache.count), cache.count, starts, ends)
    joined = [held.extended(*pair) for pair in zip(pasts, fresh, strict=True)]
    last = joined[0].shape[2]
    sources = elementwise(
        lambda row, start, end: nearest_inside(row.cast(INT32) + dropped(end) - dropped(start), last),
        iota(cache.past),
        cache.starts,
        cache.ends,
    )
    sources = sources.insert(1).insert(3).broadcast(pasts[0].shape)
    if bias is not None:
        columns = elementwise(
            lambda key, start: nearest_inside(key.cast(INT32) + dropped(start), cache.used),
            iota(held.used),
            cache.starts,
        )
        outer = pasts[0].shape[0], *bias.shape[1:3]
        columns = columns.insert(1).insert(1).broadcast([*outer, held.used])
        bias = take_along(bias.broadcast([*outer, cache.used]), columns, 3)
    return held, joined, bias, [take_along(view, sources, 2) for view in joined]


def _cache(
    past: Size,
    shape: tuple[Size, Size],
    seqlens_k: View,
    total_length: View,
    query_seqlens: View | None,
    slides: bool,
) -> _Cache:
    """Reads the lengths, so that one which overruns the cache is refused before anything is touched."""
    batch, count = shape
    seqlens_k = reshaped(seqlens_k, [batch]) if agree(seqlens_k.size, batch) else seqlens_k
    require_shape("seqlens_k", seqlens_k, [batch])
    used = read(single("total_sequence_length", total_length)).item()
    if used < count and not (slides and query_seqlens and used > 0):
        raise InvalidArgument(f"total_sequence_length is {used}; expected at least the {count} new tokens")
    if current().stand_in:  # `infer` has no lengths, and no shape depends on them
        return _Cache(past, used, count, seqlens_k.insert(1), seqlens_k.insert(1))
    ends = [last + 1 for last in read(seqlens_k).tolist()]
    if not (slides or query_seqlens) and used == past + count and all(end == used for end in ends):
        return _Cache(past, past + count, count)

    if query_seqlens is None:
        valid = filled(constant(count, INT32))
        counts = [min(end, count) for end in ends]
    else:
        require_shape("query_seqlens", valid := query_seqlens, [batch])
        counts = read(valid).tolist()
    for end, new in zip(ends, counts, strict=True):
        if not 1 <= end <= used:
            raise InvalidArgument(
                f"seqlens_k holds {end - 1}; expected 0 to {used - 1}, since total_sequence_length is {used}"
            )
        if not 0 <= new <= min(end, count):
            raise InvalidArgument(f"query_seqlens holds {new}; expected 0 to {min(end, count)}")
        if not slides and (end - new > past or end - new + count > max(past, used)):
            raise InvalidArgument(
                f"seqlens_k holds {end - 1}, which puts {end - new} tokens before the {count} new ones; "
                f"expected no more than the cache holds, with {past} rows in and {max(past, used)} out"
            )
    stops = elementwise(lambda last: last + 1, seqlens_k)
    starts = elementwise(lambda end, new: maximum(end - new, 0), stops, valid)
    return _Cache(past, used, count, starts.insert(1), stops.insert(1), query_seqlens is not None)


def _heads(query: View, key: View | None, value: View | None, heads: int, groups: int) -> list[View]:
    """Queries, keys and values, as `[batch, heads, length, size]`."""
    require_at_least("num_heads and kv_num_heads", [heads, groups], 1)
    if heads % groups:
        raise InvalidArgument(f"num_heads is {heads}; expected a multiple of kv_num_heads, {groups}")
    if (key is None) != (value is None):
        raise InvalidArgument("only one of key and value is given; expected both, or neither")
    held = heads + 2 * groups * (key is None)
    if query.rank != 3 or not agree(query.shape[2] % held, 0):
        raise InvalidArgument(f"query has shape {query.shape}; expected [batch, length, {held} heads * size]")
    batch, count, size = *query.shape[:2], query.shape[2] // held
    queries = query.split(2, [held, size]).move(2, 1)
    if key is None or value is None:
        spans = (0, heads), (heads, groups), (heads + groups, groups)
        return [queries.narrow(1, *span) for span in spans]
    for name, view in ("key", key), ("value", value):
        require_shape(name, view, [batch, count, groups * size], "to go with query")
    return [queries, *(view.split(2, [groups, size]).move(2, 1) for view in (key, value))]


def _rotated(
    views: list[View], cos: View | None, sin: View | None, ids: View | None, cache: _Cache, interleaved: bool
) -> list[View]:
    if cos is None or sin is None or cos.rank != 2:
        raise InvalidArgument("do_rotary is set; expected a cos_cache and a sin_cache of [positions, pairs]")
    require_shape("sin_cache", sin, cos.shape, "like cos_cache")
    (positions, pairs), (batch, _, count, _) = cos.shape, views[0].shape
    if ids is not None:
        require_shape("position_ids", ids, [batch, count])
        if not cache.is_chunked and cache.used == count:  # a first prompt goes on from the very first one
            ids = elementwise(Expr.__add__, ids.narrow(0, 0, 1).narrow(1, 0, 1), iota(count))
        # A Gather would take a negative one from the end.
        ids = elementwise(lambda at: select(at < 0, constant(positions, INT64), at), ids)
    elif cache.used > positions:
        raise InvalidArgument(
            f"total_sequence_length is {cache.used}; expected at most the {positions} positions of cos_cache"
        )
    elif cache.ends is None:
        cos, sin = (table.narrow(0, cache.past, count).insert(0) for table in (cos, sin))
    else:
        last = constant(positions - 1, INT32)  # padding gets position 1, as in ONNX Runtime
        ids = elementwise(
            lambda at, end: select(at < end, at, minimum(last, 1)), cache.positions(), cache.ends
        )
    if pairs == 0:
        return views
    options = {"interleaved": interleaved, "rotary_embedding_dim": 2 * int(pairs)}
    return [rotary_embedding(view, cos, sin, ids, **options) for view in views]  # type: ignore[arg-type]


def _bias(bias: View, shape: Shape) -> View:
    """With four axes, and no columns to spare."""
    bias = bias.narrow(3, 0, shape[3]) if bias.rank == 4 and bias.shape[3] > shape[3] else bias
    require_broadcast("attention_bias", bias, shape)
    return bias.broadcast([*[1] * (4 - bias.rank), *bias.shape])


@operator("com.microsoft::GroupQueryAttention")
def group_query_attention(
    query: Reals,
    key: Reals | None = None,
    value: Reals | None = None,
    past_key: Reals | None = None,
    past_value: Reals | None = None,
    seqlens_k: Lengths | None = None,
    total_sequence_length: Lengths | None = None,
    cos_cache: Reals | None = None,
    sin_cache: Reals | None = None,
    position_ids: Annotated[View, Takes((INT64,), "apart")] | None = None,
    attention_bias: Reals | None = None,
    head_sink: Reals | None = None,
    k_scale: CacheScale | None = None,
    v_scale: CacheScale | None = None,
    q_norm_weight: Reals | None = None,
    k_norm_weight: Reals | None = None,
    query_seqlens: Lengths | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_norm_epsilon: float | None = None,
    k_quant_type: _Quantization = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0, 1, 2] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: bool = False,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: _Quantization = "NONE",
) -> tuple[View, ...]:
    """Causal attention of new tokens over a cache. Returns its result, and the cache's keys and values.

    `query` is `[batch, length, num_heads * size]`; without `key` and `value`, their heads follow its own. The
    cache is `[batch, kv_num_heads, rows, size]`. `seqlens_k` has each item's last position, with the new
    tokens, and `total_sequence_length` the largest count of them all; both are required. A query sees the
    last `local_window_size` keys. With `qk_output`, the scores (1) or the weights (2) are returned too.
    With `sliding_window_cache`, a cache that holds a window stops growing, and drops its oldest rows instead.
    """
    if k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Unsupported("a quantized cache is not supported; export the model with a plain one")
    if seqlens_k is None or total_sequence_length is None:
        raise InvalidArgument("seqlens_k or total_sequence_length is missing; expected both")
    for names, pair in (
        ("past_key", (past_key, past_value)),
        ("q_norm_weight", (q_norm_weight, k_norm_weight)),
    ):
        if any(pair) and not all(pair):
            raise InvalidArgument(f"only one of {names} and its twin is given; expected both, or neither")
    if not (local_window_size == -1 or (local_window_size > 0 and causal)):
        raise InvalidArgument(
            f"local_window_size is {local_window_size}; expected -1, or if causal 1 or more"
        )
    if sliding_window_cache and local_window_size == -1:
        raise InvalidArgument("sliding_window_cache is set; expected a local_window_size")
    if sliding_window_cache and qk_output:
        raise Unsupported("qk_output is not supported with sliding_window_cache")
    queries, keys, values = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, count, size = queries.shape
    rows = past_key.shape[-2] if past_key and past_key.rank > 1 else 0

    def checked(name: str, past: View | None) -> View | None:
        """In the sizes of the present, so that one run of the plan's sizes serves both."""
        if past is not None:
            require_shape(name, past, shape := (batch, kv_num_heads, rows, size))
        return past and View(past.buffer, shape, past.strides, past.offset)

    past_key, past_value = checked("past_key", past_key), checked("past_value", past_value)
    # ONNX Runtime refuses fewer rows than the window. Here they grow, so that any cache may start empty.
    slides = sliding_window_cache and rows >= local_window_size
    cache = _cache(rows, (batch, count), seqlens_k, total_sequence_length, query_seqlens, slides)
    if q_norm_weight and k_norm_weight:
        for name, weight in ("q_norm_weight", q_norm_weight), ("k_norm_weight", k_norm_weight):
            require_shape(name, weight, [size])
        queries = rms_normalization(queries, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        keys = rms_normalization(keys, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        queries, keys = _rotated(
            [queries, keys], cos_cache, sin_cache, position_ids, cache, rotary_interleaved
        )
    bias = attention_bias and _bias(attention_bias, (batch, num_heads, count, cache.used))
    if slides and past_key and past_value:
        cache, (keys, values), bias, presents = _slid(
            cache, local_window_size, [past_key, past_value], [keys, values], bias
        )
    else:
        keys, values = presents = [cache.extended(past_key, keys), cache.extended(past_value, values)]
    if head_sink is not None:
        require_shape("head_sink", head_sink, [num_heads])
    elif smooth_softmax == 1:
        head_sink = rounded(0, query.dtype).insert(0)
    note(scale=(scale := scale or 1 / math.sqrt(int(size) or 1)))
    rule = _Scoring(scale, softcap, causal, local_window_size, bias, head_sink)
    y, *shown = _attended(queries, keys, values, cache, rule, qk_output)
    return reshaped(y.move(1, 2), [batch, count, num_heads * size]), *presents, *shown


@dataclass(frozen=True)
class _Scoring:
    scale: float
    softcap: float
    is_causal: bool
    window: int
    bias: View | None
    sinks: View | None  # for each head, the score of one more key, whose value is zero


def _attended(
    queries: View, keys: View, values: View, cache: _Cache, rule: _Scoring, shows: int
) -> list[View]:
    (batch, heads, count, size), groups, used = queries.shape, keys.shape[1], cache.used
    members, dtype = heads // groups, queries.dtype
    keys, values, places, bias = keys.narrow(2, 0, used), values.narrow(2, 0, used), cache.places(), rule.bias
    if rule.sinks is not None:
        zero = filled(constant(0, dtype))
        keys, values = (pad(view, (0, 1), zero, (2,)) for view in (keys, values))
        places = concat(places, filled(constant(_SINK, INT32), [places.shape[0], 1]), axis=1)
        bias = bias and pad(bias.broadcast([*bias.shape[:-1], used]), (0, 1), zero, (-1,))
    shape = batch, heads, count, keys.shape[2]

    def grouped(view: View) -> View:
        return view.split(1, [groups, members])

    operands = [grouped(queries), keys.move(-1, -2).insert(2, members)]

    def element(view: View) -> Expr:
        operands.append(grouped(view.broadcast(shape)))
        return operand(len(operands) - 1, view.dtype)

    score = total(dtype).cast(FLOAT32) * rule.scale
    if rule.softcap > 0:
        score = (score / rule.softcap).apply("tanh") * rule.softcap
    if bias is not None:
        score += element(bias).cast(FLOAT32)
    place = element(places.insert(1).insert(1))
    is_seen = place < _PADDING
    if rule.is_causal:
        behind = element(cache.positions().insert(1).insert(3)) - place
        is_seen = ~(behind < 0)
        if rule.window > 0:
            is_seen &= behind < min(rule.window, _PADDING)
    masked = select(is_seen, score, -math.inf)
    if rule.sinks is not None:
        masked = select(place.equals(_SINK), element(rule.sinks.insert(1).insert(1)).cast(FLOAT32), masked)
    y = View.new([batch, heads, count, size], dtype, (0, 2, 1, 3))
    emit(Attention(masked, "masked"), [*operands, values.insert(2, members)], grouped(y))
    if not shows:
        return [y]
    scores = View.new(shape, FLOAT32)
    emit(Matmul(masked if shows == 2 else select(is_seen, score, 0)), operands, grouped(scores))
    if shows == 2:
        scores = emit(Softmax.of(FLOAT32, zeroes_masked=True), [scores], View.new(shape, FLOAT32))
    return [y, converted(scores if same(shape[3], used) else scores.narrow(3, 0, used), dtype)]
