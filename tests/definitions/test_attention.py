"""Attention and RotaryEmbedding, where the node tests do not reach."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import crosskern as ck
from crosskern import Spec, ops
from crosskern.ir.primitives import Attention, Softmax
from tests.arrays import INT64_MAX, assert_close, assert_equal, floats, values
from tests.models import model, node

INPUTS = "q", "k", "v", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen"
Q, K, V = values(2, 4, 3, 8), values(2, 2, 5, 8, seed=1), values(2, 2, 5, 4, seed=2)


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def attention_model(inputs, outputs=("y",), **attributes):
    names = [name if name in inputs else "" for name in INPUTS]
    return model([node("Attention", names, outputs, **attributes)], inputs, outputs, opset=25)


@st.composite
def problems(draw):
    batch, groups, members, count, fresh = (draw(st.integers(1, 3)) for _ in range(5))
    feeds = {
        "q": values(batch, groups * members, count, 4),
        "k": values(batch, groups, fresh, 4, seed=1),
        "v": values(batch, groups, fresh, 3, seed=2),
    }
    attributes = {
        "is_causal": draw(st.integers(0, 1)),
        "left_window_size": draw(st.integers(-1, 2)),
        "right_window_size": draw(st.integers(-1, 2)),
        "qk_matmul_output_mode": draw(st.integers(0, 3)),
    }
    if attributes["qk_matmul_output_mode"]:  # onnx.reference caps mode 0 too, against the specification
        attributes["softcap"] = draw(st.sampled_from([0.0, 1.5]))
    if draw(st.booleans()):
        feeds = {name: x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for name, x in feeds.items()}
        attributes |= {"q_num_heads": groups * members, "kv_num_heads": groups}
    cache, past = draw(st.sampled_from(["none", "past", "outside"])), 0
    if cache == "past":
        past = draw(st.integers(0, 3))
        feeds |= {"past_key": values(batch, groups, past, 4), "past_value": values(batch, groups, past, 3)}
    elif cache == "outside":
        feeds["nonpad_kv_seqlen"] = np.array([draw(st.integers(0, fresh)) for _ in range(batch)])
    if dtype := draw(st.sampled_from([None, "bool", "float32"])):
        outer = [draw(st.sampled_from([n, 1])) for n in (batch, groups * members)][draw(st.integers(0, 2)) :]
        keys = draw(st.integers(min(2, past + fresh), past + fresh))
        feeds["attn_mask"] = values(*outer, count, keys, dtype=dtype)
    return feeds, attributes


@settings(max_examples=150)
@given(problems())
def test_options_combine_as_in_onnx(problem):
    feeds, attributes = problem
    proto = attention_model(feeds, ("y", "keys", "values", "scores"), **attributes)
    expected = ReferenceEvaluator(proto).run(None, feeds)
    assert_close(tuple(ck.load(proto).run(feeds).values()), tuple(expected), scale=10)


def test_a_decoder_fuses_and_keeps_one_plan_as_its_past_grows(compiling_backend):
    shapes = {
        "q": ("batch", "new", 32),
        "k": ("batch", "new", 16),
        "v": ("batch", "new", 16),
        "attn_mask": ("batch", 1, "new", "all"),
        "past_key": ("batch", 2, "past", 8),
        "past_value": ("batch", 2, "past", 8),
    }
    specs = {
        name: Spec(shape, "bool" if name == "attn_mask" else "float32") for name, shape in shapes.items()
    }
    proto = attention_model(specs, ("y", "keys", "values"), q_num_heads=4, kv_num_heads=2, is_causal=1)
    decoder = ck.load(proto, backend=compiling_backend)
    for batch, past, new in (1, 0, 5), (1, 5, 1), (2, 140, 37), (1, 0, 1):
        sizes = {"batch": batch, "past": past, "new": new, "all": past + new}
        feeds = {
            name: values(*(sizes.get(d, d) for d in spec.shape), dtype=spec.dtype, seed=seed)
            for seed, (name, spec) in enumerate(specs.items())
        }
        expected = ReferenceEvaluator(proto).run(None, feeds)
        assert_close(tuple(decoder.run(feeds).values()), tuple(expected), scale=10)
    [plan] = decoder._executors[0].plans
    *others, last = plan.graph.nodes
    assert isinstance(last.primitive, Attention)
    written = {
        n.output.buffer
        for n in others
        if n.output.dtype.kind == "f" and not isinstance(n.primitive, Attention)
    }
    assert written == {view.buffer for view in plan.graph.outputs[1:]}  # nothing is copied but the cache


def primitives(function, **options):
    compiled, inputs = ck.compile(function, **options), (values(2, 4, 40, 16), values(2, 4, 9, 16, seed=1))
    assert_close(compiled(*inputs), function(*map(ck.tensor, inputs)).numpy(), scale=10)
    return [type(node.primitive) for node in compiled._executors[0].plans[0].graph.nodes]


def test_it_is_one_primitive_until_a_backend_needs_it_apart():
    def function(q, k):
        return ops.attention(q, k, k, softcap=5.0)

    assert primitives(function, backend="reference") == primitives(function, backend="cpu") == [Attention]
    strict = primitives(function, backend="cpu", math="strict")
    assert Softmax in strict and Attention not in strict


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k: ops.reshape(ops.transpose(ops.attention(q, k, k), perm=[0, 2, 1, 3]), [2, 40, 64]),
        lambda q, k: ops.attention(q * 0.5, k * 0.25, k),
        lambda q, k: ops.attention(
            q, k, k, np.tri(40, 9, -1, bool), qk_matmul_output_mode=3, return_qk_matmul_output=True
        )[0],
    ],
    ids=["merged heads", "scaled operands", "unused weights"],
)
def test_the_work_around_it_is_no_step_of_its_own(function, compiling_backend):
    assert primitives(function, backend=compiling_backend) == [Attention]


@pytest.mark.parametrize("mask", [np.array([[True], [False], [True]]), floats([[0], [-np.inf], [0]])])
def test_nan_shows_except_in_a_hidden_row(mask):
    q = Q.copy()
    q[:, :, 1:, 0] = np.nan
    y = ops.attention(q, K, V, mask)
    assert_equal(y[:, :, 0], ops.attention(Q, K, V)[:, :, 0])
    assert not y[:, :, 1].any() and np.isnan(y[:, :, 2]).all()


def test_mode_0_gives_the_scores_before_they_are_capped():
    _, scores = ops.attention(Q[:, :2], K, V, scale=-2, softcap=0.5, return_qk_matmul_output=True)
    assert_equal(scores, Q[:, :2] @ K.swapaxes(2, 3) * -2)


def test_float16_is_nearer_the_truth_than_rounding_at_each_step():
    random = np.random.default_rng(0)
    feeds = {name: random.random((2, 3, 6, 8)).astype("float16") for name in "qkv"}
    wide = {name: x.astype("float64") for name, x in feeds.items()}
    [stepwise], [exact] = (
        ReferenceEvaluator(attention_model(f, is_causal=1)).run(None, f) for f in (feeds, wide)
    )
    y = ops.attention(**feeds, is_causal=True)
    assert_close(y, exact.astype("float16"))
    assert np.abs(y - exact).mean() < np.abs(stepwise - exact).mean()


def test_no_keys_give_zeros():
    assert_equal(
        ops.attention(Q, K[:, :, :0], V[:, :, :0], is_causal=True), np.zeros((2, 4, 3, 4), "float32")
    )


def test_a_huge_window_is_no_bound():
    y = ops.attention(Q, K, V, left_window_size=INT64_MAX, right_window_size=INT64_MAX)
    assert_equal(y, ops.attention(Q, K, V))


def test_a_mask_of_integers_is_added():
    mask = np.arange(12).reshape(3, 4)
    assert_equal(ops.attention(Q, K, V, mask), ops.attention(Q, K, V, mask.astype("float32")))


def test_values_may_have_another_type():
    assert_equal(ops.attention(Q, K, V.astype("float16")), ops.attention(Q, K, V))
    half = ops.attention(Q.astype("float16"), K.astype("float16"), V)
    assert half.dtype == "float16" and np.abs(half - ops.attention(Q, K, V)).max() < 2e-3


def test_float16_scores_do_not_overflow(backend):
    q = np.full((1, 1, 1, 4), 300, "float16")
    assert_equal(ops.attention(q, q, q, backend=backend), q)


def test_a_narrow_softmax_precision_rounds_the_weights():
    _, weights = ops.attention(
        Q, K, V, softmax_precision="float16", qk_matmul_output_mode=3, return_qk_matmul_output=True
    )
    assert_equal(weights, weights.astype("float16").astype("float32"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": Q[0]}, "expected one rank"),
        ({"q": Q[0], "k": K[0], "v": V[0]}, "q_num_heads is None"),
        ({"q": Q[0], "k": K[0], "v": V[0], "q_num_heads": 3}, "q_num_heads is 3"),
        ({"kv_num_heads": 4}, "kv_num_heads is 4"),
        ({"q": Q[:, :3]}, "q has 3 heads"),
        ({"k": K[..., :4]}, r"k, in heads, has shape \(2, 2, 5, 4\); expected \(2, 2, 5, 8\)"),
        ({"v": V[:1]}, "v, in heads, has shape"),
        ({"past_key": K}, "both, or neither"),
        ({"past_key": K, "past_value": V[:, :, :2]}, "past_value has shape"),
        ({"past_key": K, "past_value": V.astype("float16")}, "past_value is float16"),
        ({"past_key": K, "past_value": V, "nonpad_kv_seqlen": np.array([1, 1])}, "one kind of cache"),
        ({"nonpad_kv_seqlen": np.array([1])}, "nonpad_kv_seqlen has shape"),
        ({"attn_mask": values(3, 6)}, r"attn_mask has shape \(3, 6\)"),
        ({"attn_mask": values(2, 4)}, r"attn_mask has shape \(2, 4\)"),
        ({"left_window_size": -2}, "left_window_size is -2"),
        ({"softmax_precision": "int32"}, "softmax_precision is int32"),
    ],
)
def test_bad_attention_is_refused(changes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        ops.attention(**{"q": Q, "k": K, "v": V} | changes)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotation_is_a_complex_product_at_any_length(interleaved):
    angles = values(9, 2)
    specs = {"x": Spec(("batch", "n", 12), "float32"), "at": Spec((1, "n"), "int64")}
    rotation = node(
        "RotaryEmbedding", "x c s at", "y", interleaved=interleaved, num_heads=2, rotary_embedding_dim=4
    )
    loaded = ck.load(model([rotation], specs, constants={"c": np.cos(angles), "s": np.sin(angles)}, opset=23))
    real, imaginary = ([0, 2], [1, 3]) if interleaved else ([0, 1], [2, 3])
    for batch, n in (1, 1), (2, 5), (3, 0):
        x, at = values(batch, n, 2, 6), np.arange(n)[None] + 3
        turned, y = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles[at])[:, :, None], x.copy()
        y[..., real], y[..., imaginary] = turned.real, turned.imag
        assert_close(loaded(x.reshape(batch, n, 12), at), y.reshape(batch, n, 12))
    assert len(loaded._executors[0].plans) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": Q[0]}, "num_heads is None"),
        ({"rotary_embedding_dim": 3}, "an even number"),
        ({"rotary_embedding_dim": 10}, "a head has 8 elements"),
        ({"sin_cache": values(9, 1)}, "sin_cache has shape"),
        ({"position_ids": None}, r"cos_cache has shape \(9, 4\); expected \(2, 3, 4\)"),
        ({"position_ids": np.zeros(3, int)}, "position_ids has shape"),
        ({"position_ids": np.full((2, 3), 9)}, "out of range"),
    ],
)
def test_a_bad_rotation_is_refused(changes, message):
    good = {
        "x": Q,
        "cos_cache": values(9, 4),
        "sin_cache": values(9, 4),
        "position_ids": np.zeros((2, 3), int),
    }
    with pytest.raises(ck.InvalidArgument, match=message):
        ops.rotary_embedding(**good | changes)
