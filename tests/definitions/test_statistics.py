"""Reductions, normalisations, running totals and TopK, against outside answers."""

import math

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import Spec, ops
from crosskern.runtime import selection
from tests.arrays import INT64_MAX, INT64_MIN, assert_close, assert_equal, channels_last, floats, values
from tests.models import model, node
from tests.passes.test_passes import steps

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def one_node(op_type, opset, inputs, attributes):
    feeds = {f"x{number}": array for number, array in enumerate(inputs)}
    proto = model([node(op_type, list(feeds), "y", **attributes)], feeds, opset=opset)
    return proto, feeds


X = values(2, 6, 3, 4)


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes"),
    [
        *(
            (f"Reduce{name}", 11, [X], {"axes": [-1, 1], "keepdims": 0})
            for name in ("Min", "Prod", "L1", "L2")
        ),
        ("ReduceLogSumExp", 13, [X], {"axes": [0, 2]}),
        ("ArgMin", 7, [X], {"axis": 2}),
        *((name, opset, [X], {}) for name in ("LogSoftmax", "Hardmax") for opset in (11, 13)),
        ("Hardmax", 11, [X], {"axis": -2}),
        ("LayerNormalization", 17, [X, values(3, 1), values(2, 1, 1, 4)], {"axis": 1}),
        ("InstanceNormalization", 7, [X[..., 0], values(6), values(6, seed=1)], {}),
        ("GroupNormalization", 21, [X, values(6), values(6, seed=1)], {"num_groups": 2}),
        ("LpNormalization", 7, [X], {"axis": 1, "p": 1}),
        ("LRN", 7, [X], {"size": 5, "alpha": 0.7, "beta": 0.6, "bias": 2.0}),
        ("CumSum", 11, [X, np.array(-2, "int32")], {"exclusive": 1, "reverse": 1}),
    ],
)
def test_onnx_runtime_agrees(op_type, opset, inputs, attributes):
    proto, feeds = one_node(op_type, opset, inputs, attributes)
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    assert_close(ck.load(proto).run(feeds)["y"], expected)


def test_group_normalization_had_a_scale_per_group():
    scale, bias = floats([2, 3]), floats([-1, 1])
    proto, feeds = one_node("GroupNormalization", 18, [X, scale, bias], {"num_groups": 2})
    expected = ops.group_normalization(X, scale.repeat(3), bias.repeat(3), num_groups=2)
    assert_equal(ck.load(proto).run(feeds)["y"], expected)


def test_topk_had_k_as_an_attribute():
    x = floats([1, 3, 2])
    proto = model([node("TopK", "x", "y i", k=2)], {"x": x}, ("y", "i"), opset=9)
    assert_equal(tuple(ck.load(proto).run({"x": x}).values()), (floats([3, 2]), np.array([1, 2])))


def test_an_even_lrn_window_reaches_further_up():
    y = ops.lrn(floats([[1, 2, 3]]), size=2, alpha=2, beta=1, bias=0)
    assert_close(y, floats([[1 / 5, 2 / 13, 3 / 9]]))


def test_channels_may_come_last():
    per_channel = values(6), values(6, seed=1)
    for function, rest, attributes in (
        (ops.instance_normalization, per_channel, {}),
        (ops.group_normalization, per_channel, {"num_groups": 3}),
        (ops.lrn, (), {"size": 3}),
    ):
        y = function(channels_last(X), *rest, **attributes, layout="NHWC")
        assert_close(y, channels_last(function(X, *rest, **attributes)))


def test_a_large_mean_does_not_cancel_the_variance(backend):
    y = ops.layer_normalization(floats([9999, 10001] * 4), floats([1]), epsilon=0, backend=backend)
    assert_close(y, floats([-1, 1] * 4))


def test_float16_statistics_do_not_overflow():
    x, one = np.array([60000, -60000], "float16"), np.ones(1, "float16")
    assert_equal(ops.layer_normalization(x, one), np.sign(x))
    assert_equal(ops.rms_normalization(x, one), np.sign(x))
    assert_equal(ops.lp_normalization(x, p=1), np.sign(x) / 2)


def test_log_sum_exp_does_not_overflow_and_keeps_infinities():
    x = floats([[1000, 1000], [-1000, -1000], [-INF, -INF], [INF, -INF], [NAN, INF]])
    expected = floats([1000 + math.log(2), -1000 + math.log(2), -INF, INF, NAN])
    assert_close(ops.reduce_log_sum_exp(x, [1], keepdims=False), expected)


def test_log_softmax_keeps_infinities_and_nan():
    y = ops.log_softmax(floats([[0, -INF, 0], [1, NAN, 2]]))
    assert_close(y, floats([[-math.log(2), -INF, -math.log(2)], [NAN] * 3]))


def test_the_minimum_of_integers_is_exact_at_their_limits():
    x = np.array([[INT64_MAX, INT64_MIN], [INT64_MAX, INT64_MAX]])
    assert_equal(ops.reduce_min(x, [1], keepdims=False), x.min(1))
    assert_equal(ops.argmin(x, axis=1, keepdims=False), np.array([1, 0]))
    assert_equal(ops.reduce_min(np.zeros(0, "uint8")), np.array([255], "uint8"))


def test_the_norm_of_integers_is_truncated_exactly():
    rows = [[0, 0], [1, 1], [-3, 4], [2**31 - 1, 65535], [2**31 - 1, 65536], [2**32 - 1, 0], [16777217, 0]]
    expected = np.array([math.isqrt(a * a + b * b) for a, b in rows])
    assert_equal(ops.reduce_l2(np.array(rows), [1], keepdims=False), expected)


@pytest.mark.parametrize("function", [ops.argmax, ops.argmin])
def test_a_nan_is_the_extreme(function):
    x = floats([INF, NAN, -INF, NAN, 0])
    assert function(x).item() == 1
    assert function(x, select_last_index=True).item() == 3


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_topk_takes_nan_as_largest_and_the_zeros_as_equal(dtype):
    x = np.array([0.0, -NAN, INF, -0.0, NAN, -1, 0.0, -INF], dtype)
    assert ops.topk(x, 8)[1].tolist() == [1, 4, 2, 0, 3, 6, 5, 7]
    assert ops.topk(x, 8, largest=False)[1].tolist() == [7, 5, 0, 3, 6, 2, 1, 4]


def test_an_exclusive_sum_is_not_spoiled_by_the_element_that_it_leaves_out():
    assert_equal(ops.cumsum(floats([1, INF, NAN]), 0, exclusive=True), floats([0, 1, INF]))


def test_a_long_running_sum_gathers_little_error(backend):
    x = np.full(300_000, 0.1, "float32")
    assert_close(ops.cumsum(x, 0, backend=backend), np.cumsum(x, dtype="float64").astype("float32"))


def test_one_plan_scans_and_sorts_every_length(backend, monkeypatch):
    nodes = [
        node("CumSum", "x axis", "sums", exclusive=1),
        node("TopK", "x k", "best at"),
        node("Shape", "x", "length", start=1),
        node("TopK", "x length", "all order"),
    ]
    constants = {"axis": np.array(1), "k": np.array([2])}
    proto = model(nodes, {"x": Spec((2, "n"), "float32")}, ("sums", "at", "order"), constants=constants)
    loaded = ck.load(proto, backend=backend)
    for length in 5, 2, 33, 1100, 70_000:
        x = values(2, length)
        order = np.argsort(-x, kind="stable")
        assert_equal(tuple(loaded.run({"x": x}).values()), (x.cumsum(1) - x, order[:, :2], order))
        monkeypatch.setattr(selection.named(backend), "compile", None)


def test_one_plan_normalises_every_size(backend, monkeypatch):
    nodes = [
        node("GroupNormalization", "x scale bias", "group", num_groups=2),
        node("InstanceNormalization", "x scale bias", "instance"),
        node("LayerNormalization", "x one", "layer", axis=2),
        node("LRN", "x", "lrn", size=3),
        node("Hardmax", "x", "hard"),
    ]
    constants = {"scale": values(6), "bias": values(6, seed=1), "one": floats([1])}
    outputs = [step.output[0] for step in nodes]
    proto = model(nodes, {"x": Spec(("n", 6, "h", "w"), "float32")}, outputs, constants=constants)
    loaded, session = ck.load(proto, backend=backend), onnxruntime.InferenceSession(proto.SerializeToString())
    for shape in (2, 6, 3, 5), (1, 6, 8, 4), (3, 6, 1, 37):
        feeds = {"x": values(*shape)}
        assert_close(tuple(loaded.run(feeds).values()), tuple(session.run(None, feeds)), scale=4)
        monkeypatch.setattr(selection.named(backend), "compile", None)


@pytest.mark.parametrize(
    ("function", "shapes", "attributes"),
    [
        (ops.layer_normalization, [(8,), (8,)], {}),
        (ops.layer_normalization, [(5, 8)], {"axis": 1}),
        (ops.rms_normalization, [(8,)], {}),
        (ops.instance_normalization, [(5,), (5,)], {}),
        (ops.lp_normalization, [], {}),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_normalisation_becomes_one_node(function, shapes, attributes, dtype):
    weights = [values(*shape, dtype=dtype) for shape in shapes]
    assert steps(lambda x: function(x, *weights, **attributes), values(2, 5, 8, dtype=dtype)) == 1


@pytest.mark.parametrize(
    ("function", "inputs", "attributes", "message"),
    [
        (ops.topk, [X, 5], {}, "k is 5; expected 0 to 4"),
        (ops.topk, [X, -1], {}, "k is -1"),
        (ops.cumsum, [X, [0, 1]], {}, r"axis is \[0, 1\]; expected an integer"),
        (ops.argmax, [values(0, 2)], {}, "at least one element along axis 0"),
        (ops.layer_normalization, [X, values(3)], {}, r"scale has shape \(3,\)"),
        (ops.layer_normalization, [values(1, 4), values(4), values(2, 4)], {}, r"b has shape \(2, 4\)"),
        (ops.instance_normalization, [X, values(6), values(5)], {}, "b has .* one per channel"),
        (ops.group_normalization, [X, values(6), values(6)], {"num_groups": 4}, "num_groups is 4"),
        (ops.lp_normalization, [X], {"p": 3}, "p is 3"),
        (ops.lrn, [X], {"size": 0}, "size is 0"),
        (ops.lrn, [X], {"size": 2**63}, "size is .* fits int64"),
        (ops.lrn, [values(3)], {"size": 1}, "a channel axis"),
    ],
)
def test_bad_arguments_are_named(function, inputs, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function(*inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "opset", "attributes", "x", "expected"),
    [
        (
            "ReduceLogSum",
            13,
            {"axes": [1]},
            [[1, 1], [1, 2], [24154952, 0], [24154952, 1]],
            [[0], [1], [16], [17]],
        ),
        ("ReduceLogSumExp", 13, {"axes": [1]}, [[900, 900, 900], [-5, -5, -9]], [[901], [-4]]),
        ("Erf", 9, {}, [0, 2, 9, -9], [0, 0, 1, -1]),
    ],
)
def test_older_opsets_truncate_real_functions_of_integers(gpu, name, opset, attributes, x, expected):
    x = np.array(x, "int32")
    proto = model([node(name, "x", "y", **attributes)], {"x": x}, opset=opset)
    assert_equal(ck.load(proto, backend="cpu")(x), np.array(expected, "int32"))
    with pytest.raises(ck.Unsupported, match="float64"):
        ck.load(proto, backend=gpu, math="strict")(x)


def test_lrn_has_the_limit_of_any_window():
    with pytest.raises(ck.Unsupported, match="the limit is"):
        ops.lrn(X, size=2**31)
