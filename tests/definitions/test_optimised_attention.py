"""ONNX Runtime's Attention, MultiHeadAttention and RotaryEmbedding, against it on seeded cases."""

import random

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec
from tests import variants
from tests.arrays import assert_close, values
from tests.models import model, node, single_node
from tests.peer import assert_as_in_onnx_runtime, session_of


def seeded(seed):
    """A way to choose, and one to make distinct floats, of one type for each seed."""
    chance, dtype = random.Random(seed), "float32" if seed % 3 else "float16"
    return chance.choice, lambda *shape: values(*shape, dtype=dtype, seed=chance.randrange(99))


def one_node(name, inputs, outputs="y", **attributes):
    proto, feeds = single_node(f"com.microsoft::{name}", inputs, outputs, **attributes)
    for info in proto.graph.output[3:]:  # ONNX Runtime cannot infer the type of the scores
        info.type.tensor_type.elem_type = proto.graph.input[0].type.tensor_type.elem_type
    return proto, feeds


def computed(*given, **attributes):
    proto, feeds = one_node(*given, **attributes)
    return tuple(ck.load(proto, backend="reference").run(feeds).values())


def by_peer(*given, **attributes):
    proto, feeds = one_node(*given, **attributes)
    return tuple(session_of(proto).run(None, feeds))


def masks(pick, batch, count, length):
    def drawn(choices, *shape):
        return np.int32([pick(choices) for _ in range(np.prod(shape))]).reshape(shape)

    flags, lengths = [1, 1, 1, 2, 0, -1], range(length + 2)
    raw = drawn(flags, batch, length), drawn(flags, batch, count, length)
    return [None, *raw, drawn(lengths, batch), drawn(lengths, 3 * batch + 2), drawn(lengths, 2 * batch)]


def scoring(pick, size):
    """Scores are exact, since the sum with a mask of -10000 magnifies their rounding."""
    scale = pick([0.25, 0.0 if size == 4 else 0.5])
    return dict(scale=scale or None, unidirectional=pick([0, 1]), mask_filter_value=pick([None, -2.0]))


@pytest.mark.parametrize("seed", range(90))
def test_multi_head_attention(seed):
    pick, floats = seeded(seed)
    batch, heads, count, size, before = (
        pick([1, 2]),
        pick([1, 3]),
        pick([1, 2, 4]),
        pick([4, 6]),
        pick([0, 0, 3]),
    )
    fresh, width = pick([count, count, 3]), size if before else pick([size, 2])
    if before or pick([0, 1]):
        key, value = floats(batch, fresh, heads * size), floats(batch, fresh, heads * width)
    else:
        key, value = floats(batch, heads, fresh, size), floats(batch, heads, fresh, width := size)
    inputs = [
        floats(batch, count, heads * size),
        key,
        value,
        pick([None, floats(heads * (2 * size + width))]),
    ]
    inputs.append(pick(masks(pick, batch, count, before + fresh)[:-1]))
    inputs.append(pick([None, floats(pick([1, batch]), pick([1, heads]), count, before + fresh)]))
    inputs += [floats(batch, heads, before, size) for _ in range(2 if before else 0)]
    attributes = scoring(pick, size)
    outputs = pick(["y keys values", "y keys values scores"])
    proto, feeds = one_node("MultiHeadAttention", inputs, outputs, num_heads=heads, **attributes)
    assert_as_in_onnx_runtime(proto, "reference", feeds)


@pytest.mark.parametrize("used", [0, 2, 4])
def test_a_cache_that_keeps_its_size(used):
    fresh, caches = ([values(*shape, seed=n) for n in range(3)] for shape in ((2, 1, 8), (2, 2, 5, 4)))
    inputs = [*fresh, None, None, None, *caches[:2], np.int32([used])]
    given = "MultiHeadAttention", inputs, "y keys values"
    y, *after = computed(*given, num_heads=2)
    shorter = [*inputs[:6], *(cache[:, :, :used] for cache in caches[:2])]
    expected, *joined = by_peer("MultiHeadAttention", shorter, "y keys values", num_heads=2)
    assert_close(y, expected, scale=10)
    for cache, rows in zip(caches, joined, strict=False):
        cache[:, :, : used + 1] = rows
    assert_close(tuple(after), tuple(caches[:2]))


@pytest.mark.parametrize("seed", range(2, 4))
def test_packed_operands_mean_what_separate_ones_do(seed):
    _, floats = seeded(seed)
    packed, bias = floats(2, 5, 3, 3, 4), floats(36)
    q, k, v = (packed[:, :, :, part].reshape(2, 5, 12) for part in range(3))
    expected = by_peer("MultiHeadAttention", [q, k, v, bias], num_heads=3)
    for operands in [packed, None, None], [q, packed[:, :, :, 1:], None]:
        assert_close(computed("MultiHeadAttention", [*operands, bias], num_heads=3), expected, scale=10)


def self_attention(seed):
    pick, floats = seeded(seed)
    batch, heads, count, size, before = (
        pick([1, 2]),
        pick([1, 3]),
        pick([1, 2, 4]),
        pick([4, 6]),
        pick([0, 0, 3]),
    )
    sizes = [heads * size] * 2 + [heads * (size if before else pick([size, 2]))]
    inputs = [floats(batch, count, 3).round() / 2, floats(3, sum(sizes)), pick([None, floats(sum(sizes))])]
    inputs.append(pick([*masks(pick, batch, count, before + count), np.int32([[1]])]))
    inputs.append(floats(2, batch, heads, before, size) if before else None)
    inputs.append(None if before else pick([None, floats(pick([1, batch]), pick([1, heads]), count, count)]))
    is_even = sizes[1] == sizes[2]
    attributes = scoring(pick, size) | dict(qkv_hidden_sizes=pick([None, sizes]) if is_even else sizes)
    return one_node("Attention", inputs, "y present" if is_even else "y", num_heads=heads, **attributes)


@pytest.mark.parametrize("seed", range(90))
def test_attention(seed):
    proto, feeds = self_attention(seed)
    assert_as_in_onnx_runtime(proto, "reference", feeds)


X, WEIGHTS, PAST = values(2, 3, 5), values(5, 48), values(2, 2, 2, 4, 8)


def test_a_square_mask_is_cut_to_the_tokens_at_hand():
    mask = values(2, 1, 9, 9, dtype="bool").astype("int32") | np.eye(9, dtype="int32")
    actual, expected = (
        run("Attention", [X, WEIGHTS, None, form, PAST], "y present", num_heads=2)
        for run, form in ((computed, mask), (by_peer, mask[:, 0, 4:7, :7]))
    )
    assert_close(actual, expected, scale=10)


def test_attention_with_a_shared_cache():
    inputs = [X, WEIGHTS, None, None, PAST, None, np.int32([1])]
    actual = computed(
        "Attention", inputs, "y present", num_heads=2, unidirectional=1, past_present_share_buffer=1
    )
    expected = by_peer(
        "Attention", [*inputs[:4], PAST[:, :, :, :1]], "y present", num_heads=2, unidirectional=1
    )
    assert_close(actual, expected, scale=10)


@pytest.mark.parametrize("rotated", [0, 4])
def test_do_rotary_is_a_rotary_embedding_before_attention(rotated):
    """ONNX Runtime has it only on a GPU."""
    size = rotated or 8
    angles = np.arange(7)[:, None] / 10000 ** (np.arange(0, size, 2) / size)
    tables = [np.int64([4]), np.cos(angles).astype("float32"), np.sin(angles).astype("float32")]
    options = dict(num_heads=2, rotary_embedding_dim=rotated)
    q, k, v = np.split(X @ WEIGHTS / 8, 3, -1)
    q, k = (by_peer("RotaryEmbedding", [x, *tables], **options)[0] for x in (q, k))
    y, *present = by_peer("MultiHeadAttention", [q, k, v, None, None, None, *PAST], "y k v", num_heads=2)
    actual = computed("Attention", [X, WEIGHTS / 8, None, None, PAST], "y present", do_rotary=1, **options)
    assert_close(actual, (y, np.stack(present)), scale=10)


@pytest.mark.parametrize("seed", range(30))
def test_rotary_embedding(seed):
    pick, floats = seeded(seed)
    batch, heads, length, size, rotated = (
        pick([1, 2]),
        pick([1, 3]),
        pick([1, 4]),
        pick([4, 8]),
        pick([0, 2, 4]),
    )
    x = pick([floats(batch, length, heads * size), floats(batch, heads, length, size)])
    each = np.int64([[pick(range(7)) for _ in range(length)] for _ in range(batch)])
    pairs = pick([rotated or size, size]) // 2
    inputs = [x, pick([each, np.int64([pick(range(4))])]), floats(7, pairs), floats(7, pairs)]
    attributes = dict(num_heads=heads if rotated else pick([None, heads]), rotary_embedding_dim=rotated)
    proto, feeds = one_node("RotaryEmbedding", inputs, interleaved=pick([0, 1]), **attributes)
    assert_as_in_onnx_runtime(proto, "reference", feeds)


def decoder():
    inputs = {
        "x": Spec(("batch", "count", 5), "float32"),
        "mask": Spec(("batch", "length"), "int32"),
        "past": Spec((2, "batch", 2, "before", 8), "float32"),
    }
    only = node("com.microsoft::Attention", "x w b mask past", "y present", num_heads=2, unidirectional=1)
    constants = {"w": WEIGHTS / 4, "b": values(48)}
    return model([only], inputs, ["y", "present"], constants=constants)


def test_decoding_with_free_sizes(backend):
    def feeds(batch, count, before):
        mask = np.int32(np.arange(before + count) != 1) * np.ones((batch, 1), "int32")
        return {"x": values(batch, count, 5), "mask": mask, "past": values(2, batch, 2, before, 8)}

    assert_as_in_onnx_runtime(decoder(), backend, feeds(2, 5, 0), feeds(2, 1, 5), feeds(3, 2, 6))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_is_a_product_and_one_kernel(dtype):
    only = node("com.microsoft::Attention", "x w b", "y", num_heads=2)
    constants = {"w": WEIGHTS.astype(dtype) / 4, "b": values(48, dtype=dtype)}
    proto = model([only], {"x": Spec(("batch", "count", 5), dtype)}, constants=constants)
    feeds = {"x": values(2, 5, 5, dtype=dtype).round()}
    loaded = assert_as_in_onnx_runtime(proto, variants.register("cpu-tuned"), feeds)
    assert loaded.explain(feeds).count("\n  runs ") == 2


Q, TABLE, CACHE = values(2, 3, 8), values(5, 2), values(2, 2, 4, 4)
NO_MASKS = [Q, Q, Q, None, None, None]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("MultiHeadAttention", [Q, Q, Q], dict(num_heads=3), "num_heads is 3"),
        ("MultiHeadAttention", [Q, Q, Q], dict(num_heads=0), "expected values of 1 or more"),
        ("MultiHeadAttention", [Q], {}, "query, without a key, has shape"),
        ("MultiHeadAttention", [Q, Q], {}, "key, without a value, has shape"),
        ("MultiHeadAttention", [Q, None, Q], {}, "neither key nor value"),
        ("MultiHeadAttention", [Q, CACHE[:, :, :3], Q], {}, "expected one rank"),
        ("MultiHeadAttention", [Q, Q, Q[:, :2]], {}, "has shape"),
        ("MultiHeadAttention", [Q, Q, Q, values(8)], {}, r"bias has shape \(8,\); expected \(24,\)"),
        ("MultiHeadAttention", [Q, Q, Q, None, np.ones((2, 4), "int32")], {}, r"mask has shape \(2, 4\)"),
        ("MultiHeadAttention", [Q, Q, Q, None, None, values(2, 2, 3, 2)], {}, "attention_bias has shape"),
        ("MultiHeadAttention", [*NO_MASKS, CACHE], {}, "only one of past_key"),
        ("MultiHeadAttention", [*NO_MASKS, CACHE, CACHE[:, :, :3]], {}, "has shape"),
        ("MultiHeadAttention", [*NO_MASKS, CACHE, CACHE, np.int32([2])], {}, "is 2; expected 0 to 1"),
        ("MultiHeadAttention", [*NO_MASKS, CACHE, CACHE, np.int32([-1])], {}, "is -1; expected 0 to 1"),
        ("Attention", [X, WEIGHTS[:, :47]], {}, "weights has 47 columns"),
        ("Attention", [X, WEIGHTS], dict(qkv_hidden_sizes=[8, 16, 24]), "first two are equal"),
        ("Attention", [X, WEIGHTS], dict(qkv_hidden_sizes=[32, 32, -16]), "weights has 48 columns"),
        ("Attention", [X, WEIGHTS[:4]], {}, r"weights has shape \(4, 48\)"),
        ("Attention", [X, WEIGHTS, None, None, PAST[:1]], {}, "past has shape"),
        (
            "Attention",
            [X, WEIGHTS, None, None, PAST],
            dict(past_present_share_buffer=1),
            "expected a past_seq",
        ),
        ("RotaryEmbedding", [Q, np.int64([3]), TABLE, TABLE], {}, "out of range"),
        ("RotaryEmbedding", [Q, np.int64([-1]), TABLE, TABLE], {}, "out of range"),
        ("RotaryEmbedding", [Q, np.int64([0, 1, 2]), TABLE, TABLE], {}, "position_ids has shape"),
        ("RotaryEmbedding", [Q, np.int64([0]), TABLE, TABLE], dict(num_heads=1), "cos_cache has shape"),
    ],
)
def test_bad_arguments(name, inputs, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        computed(name, inputs, **{"num_heads": 2} | attributes)


def test_beam_search_is_refused():
    inputs = [*NO_MASKS, CACHE, CACHE, np.int32([0]), np.zeros((1, 2, 4), "int32")]
    with pytest.raises(ck.Unsupported, match="cache_indirection"):
        computed("MultiHeadAttention", inputs, num_heads=2)
