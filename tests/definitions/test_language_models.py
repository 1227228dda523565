"""The operators of quantized language models, against ONNX Runtime on seeded shapes and attributes."""

import random

import numpy as np
import pytest

import crosskern as ck
from tests.arrays import assert_close, assert_equal, values
from tests.cases.decoding import step
from tests.cases.low_bits import weights
from tests.contributed import one_node, product_model
from tests.peer import assert_as_in_onnx_runtime, session_of

ATTENTION_INPUTS = """query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache
    position_ids attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight query_seqlens""".split()  # noqa: SIM905


@pytest.mark.parametrize("seed", range(60))
def test_matmul_nbits(seed):
    pick = random.Random(seed).choice
    depth, columns, bits = pick([16, 40, 96, 257, 600]), pick([1, 5, 33]), pick([2, 4, 8])
    zero_points = pick([None, "packed", "floats"] if bits == 4 else [None, "packed"])
    dtype = pick(["float32", "float16"]) if bits == 4 else "float32"
    form = weights(depth, columns, bits, pick([16, 32, 64, 128, 256]), zero_points, dtype)
    x, bias = (
        values(*pick([[1], [3], [2, 5]]), depth, dtype=dtype),
        pick([None, values(columns, dtype=dtype)]),
    )
    proto, feeds = product_model(x, *form, bias=bias)
    assert_as_in_onnx_runtime(proto, "reference", feeds)


@pytest.mark.parametrize("rows", [1, 9])
def test_cpu_rounds_rows_to_bytes_as_onnx_runtime_does(rows):
    operands, attributes = weights(600, 83, 4, 32, None)
    x = np.random.default_rng(0).standard_normal((rows, 600), "float32")
    proto, feeds = product_model(x, operands, attributes | {"accuracy_level": 4})
    ours, theirs = ck.load(proto, backend="cpu")(x), session_of(proto).run(None, feeds)[0]
    assert np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 1e-2


def test_matmul_nbits_with_blocks_in_any_order(backend):
    """ONNX Runtime ignores packed zero points here, so it gets the same ones as floats."""
    order = np.random.default_rng(0).permutation(np.arange(128, dtype="int32") // 32)
    (codes, scales, packed), attributes = weights(128, 5, zero_points="packed")
    floats, x = np.stack([packed & 15, packed >> 4], -1).reshape(5, 4).astype("float32"), values(3, 128)
    proto, feeds = product_model(x, (codes, scales, floats), attributes, g_idx=order)
    got = ck.ops.matmul_nbits(x, codes, scales, packed, order, **attributes, backend=backend)
    assert_close(got, session_of(proto).run(None, feeds)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(k=65), r"a has shape \(2, 64\); expected \(2, 65\)"),
        (dict(n=6), r"b has shape \(5, 2, 16\); expected \(6, 2, 16\)"),
        (dict(bits=8), r"b has shape \(5, 2, 16\); expected \(5, 2, 32\)"),
        (dict(bits=3), "bits is 3; expected one of 2, 4, 8"),
        (dict(block_size=24), "block_size is 24; expected a power of two"),
        (dict(scales=values(9)), r"scales has shape \(9,\); expected \(5, 2\)"),
        (dict(zero_points=values(5, 2, dtype="uint8")), r"zero_points has shape \(5, 2\); expected \(5, 1\)"),
        (dict(bias=values(4)), r"bias has shape \(4,\); expected \(5,\)"),
        (dict(g_idx=np.full(64, 2, "int32")), "out of range"),
        (dict(g_idx=np.full(64, -1, "int32")), "out of range"),
    ],
)
def test_malformed_weights_are_refused(change, message):
    (codes, scales, _), attributes = weights(64, 5)
    with pytest.raises(ck.InvalidArgument, match=message):
        ck.ops.matmul_nbits(
            values(2, 64), codes, **{"scales": scales, **attributes, **change}, backend="reference"
        )


@pytest.mark.parametrize("seed", range(24))
def test_gather_block_quantized(seed):
    pick = random.Random(seed).choice
    bits, block, size, outer = (
        pick([2, 4, 8]),
        pick([16, 32, 128]),
        pick([8, 16, 24, 64]),
        pick([[7], [7, 2]]),
    )
    blocks, dtype = -(-size * 8 // bits // block), pick(["float32", "float16"])
    arrays = dict(
        data=values(*outer, size, dtype="uint8"),
        indices=np.array(pick([[[0, 6, -1], [3, -7, 3]], [2], [7, 1, -8]]), pick(["int32", "int64"])),
        scales=values(*outer, blocks, dtype=dtype),
        zero_points=pick([None, values(*outer, -(-blocks * bits // 8), dtype="uint8", seed=1)]),
    )
    attributes = dict(bits=bits, block_size=block, quantize_axis=len(outer))
    proto, feeds = one_node("GatherBlockQuantized", list(arrays), arrays, fed=["indices"], **attributes)
    assert_as_in_onnx_runtime(proto, "reference", feeds)


def seeded_step(seed):
    pick = random.Random(seed).choice
    ends, count, past = pick(
        [
            ([5], 5, None),  # first prompts
            ([6, 6], 6, 0),
            ([6, 2, 4], 6, 0),  # padded
            ([4], 4, 9),  # into a cache with room to spare
            ([9], 1, 8),  # decoding
            ([9, 9], 1, 8),
            ([9, 3, 6], 1, 8),
            ([6, 4], 1, 12),
            ([11], 4, 7),  # later prompts
            ([8], 3, 12),
        ]
    )
    heads, groups, size, dtype = *pick([(4, 2), (3, 3), (6, 1)]), pick([16, 32]), pick(["float32", "float16"])
    form = dict(heads=heads, groups=groups, size=size, dtype=dtype, packed=pick([False, True]))
    options = dict(pairs=pick([0, 8, size // 2]), rotary_interleaved=pick([0, 1]), softcap=pick([0.0, 3.0]))
    options |= pick([{}, {}, dict(local_window_size=3), dict(smooth_softmax=1), dict(causal=0)])
    options |= pick([{}, {}, dict(scale=0.1), dict(qk_output=1), dict(qk_output=2)])
    inputs, attributes = step(ends, count, past, **form, **options)
    inputs |= pick(
        [
            {},
            {},
            dict(
                attention_bias=values(pick([1, len(ends)]), pick([1, heads]), count, max(ends), dtype=dtype)
            ),
            dict(head_sink=values(heads, dtype=dtype)),
            dict(position_ids=np.random.default_rng(seed).integers(0, 9, (len(ends), count))),
            dict(query_seqlens=np.int32([max(min(end, count) - 1, 1) for end in ends]))
            if past is not None and "causal" not in attributes and past >= max(ends)
            else {},
        ]
    )
    return inputs, attributes


@pytest.mark.parametrize("seed", range(200))
def test_group_query_attention(seed):
    inputs, attributes = seeded_step(seed)
    outputs = "y keys values" + " scores" * ("qk_output" in attributes)
    proto, feeds = one_node("GroupQueryAttention", ATTENTION_INPUTS, inputs, outputs, **attributes)
    ours, theirs = ck.load(proto, backend="reference").run(feeds), session_of(proto).run(None, feeds)
    counts = inputs.get("query_seqlens", np.minimum(inputs["seqlens_k"] + 1, inputs["query"].shape[1]))
    for (name, got), wanted in zip(ours.items(), theirs, strict=True):
        assert got.shape == wanted.shape
        for item, (count, last) in enumerate(zip(counts, inputs["seqlens_k"], strict=True)):
            rows = np.s_[item, ..., : last + 1 if name in ("keys", "values") else count, :]  # less padding
            assert_close(got[rows], wanted[rows], scale=30)


def test_a_chunk_takes_every_position_that_it_is_given():
    """Even where its lengths are those of a first prompt."""
    inputs, attributes = step([5], 5, 8, pairs=8)
    inputs |= dict(position_ids=np.int64([[3, 1, 4, 1, 5]]), query_seqlens=np.int32([5]))
    proto, feeds = one_node("GroupQueryAttention", ATTENTION_INPUTS, inputs, "y keys values", **attributes)
    assert_close(ck.load(proto, backend="reference").run(feeds)["y"], session_of(proto).run(None, feeds)[0])


@pytest.mark.parametrize("seed", range(30))
def test_a_windowed_cache(seed):
    pick = random.Random(seed).choice
    ends, count = pick([([3], 3), ([20], 20), ([3], 1), ([30, 2, 11], 1), ([17], 4), ([40], 15)])
    window, spare = pick([1, 4]), pick([0, 1, 5])
    inputs, attributes = step(
        ends, count, window + spare, pairs=pick([0, 8]), local_window_size=window, sliding_window_cache=1
    )
    valid = pick([count, max(count - 1, 1)])
    inputs |= pick([{}, dict(attention_bias=values(1, 4, count, max(ends))), dict(head_sink=values(4))])
    inputs |= dict(query_seqlens=np.int32([valid] * len(ends))) if valid < count else {}
    proto, feeds = one_node("GroupQueryAttention", ATTENTION_INPUTS, inputs, "y keys values", **attributes)
    ours, theirs = ck.load(proto, backend="reference").run(feeds), session_of(proto).run(None, feeds)
    assert_close(ours["y"][:, :valid], theirs[0][:, :valid], scale=30)
    for name, wanted in zip(["keys", "values"], theirs[1:], strict=True):
        assert ours[name].shape == wanted.shape
        for item, end in enumerate(ends):
            kept = end if end < window else window + (end - window) % (spare + 1)
            assert_close(ours[name][item, :, :kept], wanted[item, :, :kept], scale=10)


def test_a_windowed_cache_that_starts_empty_grows_until_it_holds_a_window():
    inputs, attributes = step([12], 12, 0, pairs=8, local_window_size=4)
    wanted, *_ = ck.ops.group_query_attention(**inputs, **attributes, backend="reference")
    cache, start = [inputs["past_key"], inputs["past_value"]], 0
    for end, rows in (2, 2), (3, 3), (5, 5), (6, 5), (7, 5), (11, 5), (12, 5):
        fed = inputs | {name: inputs[name][:, start:end] for name in ("query", "key", "value")}
        fed |= dict(seqlens_k=np.int32([end - 1]), total_sequence_length=np.int32(end))
        fed |= dict(past_key=cache[0], past_value=cache[1])
        y, *cache = ck.ops.group_query_attention(
            **fed, **attributes, sliding_window_cache=True, backend="reference"
        )
        assert_close(y, wanted[:, start:end], scale=10)
        assert cache[0].shape[2] == rows
        start = end


@pytest.mark.parametrize("options", [{}, dict(local_window_size=4, sliding_window_cache=1)])
def test_no_new_tokens_leave_the_cache_as_it_is(options):
    inputs, attributes = step([6, 4], 0, 6, **options)
    y, keys, _ = ck.ops.group_query_attention(**inputs, **attributes, backend="reference")
    assert y.shape == (2, 0, 64)
    assert_equal(keys[0], inputs["past_key"][0])
    assert_equal(keys[1, :, :4], inputs["past_key"][1, :, :4])


def test_queries_and_keys_are_normalised_before_they_are_rotated():
    """ONNX Runtime's CPU provider refuses these inputs."""
    inputs, attributes = step([9], 1, 8, pairs=8)
    normalised = dict(inputs)
    for name, seed in ("query", 1), ("key", 2):
        inputs[f"{name[0]}_norm_weight"] = weight = values(16, seed=seed)
        heads = inputs[name].reshape(1, 1, -1, 16)
        normalised[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * weight).reshape(
            1, 1, -1
        )
    got = ck.ops.group_query_attention(**inputs, **attributes, qk_norm_epsilon=0.5, backend="reference")
    assert_close(got, ck.ops.group_query_attention(**normalised, **attributes, backend="reference"), scale=10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(seqlens_k=np.int32([9])), "seqlens_k holds 9; expected 0 to 8"),
        (dict(seqlens_k=np.int32([-1])), "seqlens_k holds -1; expected 0 to 8"),
        (dict(seqlens_k=np.int32([2**31 - 1])), "seqlens_k holds 2147483647"),
        (dict(seqlens_k=np.int32([9]), total_sequence_length=np.int32(10)), "9 tokens before the 1 new"),
        (dict(total_sequence_length=np.int32(0)), "total_sequence_length is 0"),
        (dict(total_sequence_length=np.int32(99)), "at most the 18 positions of cos_cache"),
        (dict(position_ids=np.int64([[18]])), "out of range"),
        (dict(position_ids=np.int64([[-1]])), "out of range"),
        (dict(query_seqlens=np.int32([2])), "query_seqlens holds 2; expected 0 to 1"),
        (dict(past_value=values(1, 2, 7, 16)), r"past_value has shape \(1, 2, 7, 16\)"),
    ],
)
def test_lengths_that_overrun_are_refused(change, message):
    inputs, attributes = step([9], 1, 8, pairs=8)
    with pytest.raises(ck.InvalidArgument, match=message):
        ck.ops.group_query_attention(**inputs | change, **attributes, backend="reference")


def test_one_model_follows_the_lengths_that_it_is_fed():
    steps = [step(ends, 1, 8, pairs=8) for ends in ([9, 9], [9, 4], [5, 9], [9, 9])]
    proto, _ = one_node("GroupQueryAttention", ATTENTION_INPUTS, steps[0][0], "y keys values", **steps[0][1])
    loaded = assert_as_in_onnx_runtime(proto, "reference", *(inputs for inputs, _ in steps))
    assert_equal(loaded.run(steps[0][0])["keys"][:, :, :8], steps[0][0]["past_key"])
