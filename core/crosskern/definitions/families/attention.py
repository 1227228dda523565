"""Scaled dot-product attention, and rotary position embeddings."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from ...ir.dtypes import ALL, BOOL, FLOATS, INT32, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, maximum, minimum, operand, select, total
from ...ir.primitives import Attention, Concat, Matmul, Softmax
from ...ir.sizes import Size, agree, same
from ...ir.views import View
from ..builder import elementwise, emit, filled, iota, note, require_fits, reshaped
from ..operator import operator
from ..parameters import Floats, Indices, Takes, Type, broadcasts, require_shape, require_type
from .conversions import converted
from .slicing import concat, gather, pad

Values = Annotated[View, Takes(FLOATS, "paired")]
Mask = Annotated[View, Takes(ALL, "apart")]

# Positions are int32, which every device compares fast. No window is wider than this, and padding is beyond.
_FAR = 2**29


@operator("Attention")
def attention(
    q: Floats,
    k: Floats,
    v: Values,
    attn_mask: Mask | None = None,
    past_key: Floats | None = None,
    past_value: Values | None = None,
    nonpad_kv_seqlen: Indices | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Type | None = None,
    return_present_key: bool = False,
    return_present_value: bool = False,
    return_qk_matmul_output: bool = False,
) -> View | tuple[View, ...]:
    """`softmax(scale * q @ k.T + mask) @ v` for each head, where a group of query heads may share its keys.

    The operands are `[batch, heads, length, size]`, or `[batch, length, heads * size]` with the numbers of
    heads given. A mask of bools says which keys count, and one of numbers is added. A query that sees no key
    gives zeros. `qk_matmul_output_mode` picks the scores to return: scaled, capped, masked, or the weights.
    """
    if not q.rank == k.rank == v.rank:
        raise InvalidArgument(f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}; expected one rank")
    for name, size in ("left_window_size", left_window_size), ("right_window_size", right_window_size):
        if size < -1:
            raise InvalidArgument(f"{name} is {size}; expected 0 or more, or -1 for no bound")
    if softmax_precision is not None:
        require_type("softmax_precision", softmax_precision, FLOATS)
    queries = in_heads("q", q, "q_num_heads", q_num_heads)
    keys, values = (in_heads(name, x, "kv_num_heads", kv_num_heads) for name, x in (("k", k), ("v", v)))
    (batch, heads, count, depth), (_, groups, fresh, width) = queries.shape, values.shape
    require_shape("v, in heads,", values, (batch, groups, fresh, width))
    require_shape("k, in heads,", keys, (batch, groups, fresh, depth))
    members = heads // groups if groups != 0 else 1
    if not agree(groups * members, heads):
        raise InvalidArgument(f"q has {heads} heads; expected a multiple of the {groups} of k and v")
    if past_key is not None or past_value is not None:
        if nonpad_kv_seqlen is not None:
            raise InvalidArgument("nonpad_kv_seqlen is given beside a past; expected one kind of cache")
        keys, values = _after_past(keys, values, past_key, past_value)
    length = keys.shape[2]
    shape = (batch, heads, count, length)
    scale = 1 / math.sqrt(int(depth) or 1) if scale is None else scale
    note(scale=scale)

    def grouped(view: View) -> View:
        return view.split(1, [groups, members])

    # All that is done to a score is one expression, which reads these.
    operands = [grouped(queries), keys.move(-1, -2).insert(2, members)]

    def element(view: View) -> Expr:
        operands.append(grouped(view.broadcast(shape)))
        return operand(len(operands) - 1, view.dtype)

    def product(score: Expr) -> View:
        output = View.new([batch, groups, members, count, length], score.dtype)
        return emit(Matmul(score), operands[: max(score.operands, default=1) + 1], output)

    wide = working(q.dtype)
    scaled = total(q.dtype).cast(wide) * scale
    masked = capped = (scaled / softcap).apply("tanh") * softcap if softcap else scaled
    if attn_mask is not None:
        mask = element(_padded_mask(attn_mask, shape))
        if mask.dtype != BOOL:
            masked, mask = masked + mask.cast(wide), ~mask.cast(wide).equals(-math.inf)
        masked = select(mask, masked, -math.inf)  # adding -inf would not hide a NaN
    left, right = left_window_size, 0 if is_causal else right_window_size
    if left >= 0 or right >= 0 or nonpad_kv_seqlen is not None:
        places = _key_places(shape, length - fresh, nonpad_kv_seqlen)
        ahead = element(places) - element(converted(iota(count), INT32).insert(1))
        is_seen = ahead < (min(right, _FAR) if right >= 0 else _FAR) + 1
        masked = select(is_seen & ~(ahead < -min(left, _FAR)) if left >= 0 else is_seen, masked, -math.inf)

    precision = wide if softmax_precision is None else softmax_precision
    common = np.promote_types(wide, v.dtype)
    shows_weights = return_qk_matmul_output and qk_matmul_output_mode == 3
    # The weights are a tensor of their own if they are returned, converted, or may fold into a constant.
    has_weights = (
        shows_weights or not precision == wide == common or all(x.data is not None for x in (queries, keys))
    )
    if not has_weights and q.dtype == v.dtype:
        common = v.dtype  # the primitive widens float16 as it reads
    y = View.new([batch, heads, count, width], common, (0, 2, 1, 3) if q.rank == 3 else None)
    mixed = converted(values, common).insert(2, members)
    if has_weights:
        scores = product(masked.cast(precision))
        softmax = emit(Softmax.of(precision, zeroes_masked=True), [scores], View.new(scores.shape, precision))
        weights = converted(softmax, wide)  # in float16 they would cost an ulp
        emit(Matmul(total(common)), [converted(weights, common), mixed], grouped(y))
    else:
        require_fits(View.new([batch, groups, members, count, length], wide))  # a backend may hold the scores
        emit(Attention(masked, "masked"), [*operands, mixed], grouped(y))

    results = [_out_of_heads(converted(y, q.dtype), q)]
    results += [keys] * return_present_key + [values] * return_present_value
    if return_qk_matmul_output:
        stages = [scaled, capped, masked]
        shown = weights if shows_weights else product(stages[qk_matmul_output_mode].cast(q.dtype))
        results.append(reshaped(converted(shown, q.dtype), shape))
    return tuple(results) if len(results) > 1 else results[0]


def in_heads(name: str, x: View, attribute: str, heads: int | None) -> View:
    """As `[batch, heads, length, size]`."""
    if x.rank == 4 and (not heads or agree(x.shape[1], heads)):
        return x
    if x.rank == 3 and heads is not None and heads > 0 and agree(x.shape[2] % heads, 0):
        return x.split(2, [heads, x.shape[2] // heads]).move(2, 1)
    raise InvalidArgument(
        f"{name} has shape {x.shape} and {attribute} is {heads}; "
        f"expected [batch, heads, length, size], or [batch, length, {attribute} * size]"
    )


def _out_of_heads(y: View, like: View) -> View:
    batch, heads, length, size = y.shape
    return y if like.rank == 4 else reshaped(y.move(1, 2), [batch, length, heads * size])


def _after_past(
    keys: View, values: View, past_key: View | None, past_value: View | None
) -> tuple[View, View]:
    if past_key is None or past_value is None:
        raise InvalidArgument("only one of past_key and past_value is given; expected both, or neither")
    length = past_key.shape[-2] if past_key.rank > 1 else 0

    def joined(name: str, past: View, fresh: View) -> View:
        batch, heads, _, size = fresh.shape
        require_shape(name, past, (batch, heads, length, size))
        # In the sizes of the present and the layout of the past, so that it is an output as it stands.
        past = View(past.buffer, (batch, heads, length, size), past.strides, past.offset)
        output = View.new([batch, heads, length + fresh.shape[2], size], fresh.dtype)
        return emit(Concat(2), [past, fresh], output)

    return joined("past_key", past_key, keys), joined("past_value", past_value, values)


def _padded_mask(mask: View, shape: Sequence[Size]) -> View:
    """The mask, hiding the keys that it is too short for."""
    given = mask.shape
    if mask.rank and not broadcasts(given[-1:], shape) and given[-1] < shape[-1]:
        mask = mask if mask.dtype.kind in "bf" else converted(mask, FLOATS[0])
        hidden = filled(constant(0 if mask.dtype == BOOL else -math.inf, mask.dtype))
        mask = pad(mask, (0, shape[-1] - given[-1]), hidden, (-1,))
    if not broadcasts(mask.shape, shape):
        raise InvalidArgument(
            f"attn_mask has shape {given}; expected one that broadcasts to {tuple(shape)}, or has fewer keys"
        )
    return mask


def _key_places(shape: Sequence[Size], past: Size, filled_lengths: View | None) -> View:
    """Where each key lies, counted from the first query."""
    batch, _, count, length = shape
    if filled_lengths is None:
        return elementwise(lambda key: key.cast(INT32) - constant(past, INT32), iota(length))
    require_shape("nonpad_kv_seqlen", filled_lengths, (batch,))

    def place(key: Expr, end: Expr) -> Expr:
        key, end = key.cast(INT32), minimum(maximum(end, 0), _FAR).cast(INT32)
        return select(key < end, key - end + constant(count, INT32), 2 * _FAR)

    return elementwise(place, iota(length), filled_lengths.insert(1).insert(1).insert(1))


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Floats,
    cos_cache: Floats,
    sin_cache: Floats,
    position_ids: Indices | None = None,
    *,
    interleaved: bool = False,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> View:
    """Rotate pairs among the first `rotary_embedding_dim` elements of each head, by default all of them.

    A pair is two neighbours if `interleaved`, and otherwise has an element in each half. The caches are
    `[batch, length, pairs]`, or `[positions, pairs]` with `position_ids`.
    """
    heads = in_heads("x", x, "num_heads", num_heads)
    batch, count, length, size = heads.shape
    turned = rotary_embedding_dim or size
    if not agree(turned % 2, 0) or turned < 0 or turned > size:
        raise InvalidArgument(
            f"rotary_embedding_dim is {rotary_embedding_dim} and a head has {size} elements; "
            "expected an even number of them to be rotated"
        )
    half = turned // 2
    if position_ids is not None and not (
        position_ids.rank == 2 and broadcasts(position_ids.shape, (batch, length))
    ):
        raise InvalidArgument(f"position_ids has shape {position_ids.shape}; expected {(batch, length)}")
    axis = 4 if interleaved else 3  # along which the two of a pair lie

    def per_pair(name: str, cache: View) -> View:
        if position_ids is not None:
            require_shape(name, cache, (cache.shape[0] if cache.rank else 1, half))
            cache = gather(cache, position_ids)
        elif not (
            cache.rank == 3 and agree(cache.shape[2], half) and broadcasts(cache.shape[:2], (batch, length))
        ):
            raise InvalidArgument(f"{name} has shape {cache.shape}; expected {(batch, length, half)}")
        return cache.insert(1).insert(axis)

    pairs = heads.narrow(3, 0, turned).split(3, [half, 2] if interleaved else [2, half])
    signs = View.constant(np.array([[-1, 1]] if interleaved else [[-1], [1]], x.dtype))
    rotated = elementwise(
        lambda own, other, cos, sin, sign: own * cos + other * sin * sign,
        pairs,
        pairs.narrow(axis, 1, 2, -1),
        per_pair("cos_cache", cos_cache),
        per_pair("sin_cache", sin_cache),
        signs,
    )
    y = reshaped(rotated, [batch, count, length, turned])
    return _out_of_heads(
        y if same(turned, size) else concat(y, heads.narrow(3, turned, size - turned), axis=3), x
    )
