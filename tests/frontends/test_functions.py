"""Nodes that stand for functions: the model's own, the standard's and the user's; and `onnx_backend`."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, parser

import crosskern as ck
from crosskern import Spec, onnx_backend, ops
from tests.arrays import assert_close, assert_equal, values
from tests.models import WEIGHTS, dense_layer, model, node

X = values(2, 3)
HEADER = '<ir_version: 10, opset_import: ["" : 20, "mine" : 1]>'
LOCAL = '<domain: "mine", opset_import: ["" : 20, "mine" : 1]>'


def test_local_functions_with_attributes_defaults_absent_inputs_and_nesting(backend):
    proto = parser.parse_model(f"""{HEADER}
    main (float[n, 3] x, float high) => (y, z) {{
        y = mine.Twice <slope = 0.5> (x)
        "", z = mine.Leak (x, high)
    }}
    {LOCAL} Twice <slope> (x) => (y) {{
        h = mine.Leak <rate: float = @slope> (x)
        y = mine.Leak <rate: float = @slope> (h)
    }}
    {LOCAL} Leak <rate: float = 0.1> (x, high) => (y, z) {{
        y = LeakyRelu <alpha: float = @rate> (x)
        z = Clip (y, "", high)
    }}""")
    expected = np.where(X < 0, X / 4, X), np.where(X < 0, X / 10, X).clip(max=0.25)
    assert_close(pickle.loads(pickle.dumps(ck.load(proto, backend=backend)))(X, np.float32(0.25)), expected)


def test_a_function_has_its_own_opset():
    text = '<domain: "mine", opset_import: ["" : 11]> Old (x) => (y) { y = Softmax <axis = 0> (x) }'
    proto = parser.parse_model(f"{HEADER} main (float[2, 3] x) => (y) {{ y = mine.Old (x) }} {text}")
    assert_close(ck.load(proto, backend="reference")(X), np.exp(X) / np.exp(X).sum())


def test_a_function_that_calls_itself_is_refused():
    again = "(x) => (y) { h = mine.Again (x) y = mine.Again (h) }"
    proto = parser.parse_model(
        f"{HEADER} main (float[2] x) => (y) {{ y = mine.Again (x) }} {LOCAL} Again {again}"
    )
    with pytest.raises(ck.Unsupported, match="32 deep"):
        ck.load(proto)


def test_a_standard_function_keeps_dimensions_free_and_speaks_of_the_users_node(backend):
    normalise = node("MeanVarianceNormalization", "x", "y", name="mvn", axes=[1])
    loaded = ck.load(model([normalise], {"x": Spec(("n", 3), "float32")}), backend=backend)
    for x in X, values(5, 3):
        assert_close(loaded(x), (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), scale=100)
    [plan] = loaded._executors[0].plans
    assert {step.label for step in plan.graph.nodes} == {"MeanVarianceNormalization node 'mvn'"}


def scaled(x, bias, table, *, scale_factor, mode="plain"):
    assert bias is None and mode == "plain"
    return x * scale_factor, ops.matmul(x, table) + WEIGHTS[0]


def with_custom_node(**attributes):
    nodes = [node("Scaled", ["x", "", "w"], "s y", name="mine", domain="com.example", **attributes)]
    return model(nodes, {"x": Spec(("n", 3), "float32")}, ["s", "y"], constants={"w": WEIGHTS})


def test_a_custom_operator(backend):
    loaded = ck.load(
        with_custom_node(scaleFactor=2.0), backend=backend, custom_ops={"com.example::Scaled": scaled}
    )
    for x in X, values(5, 3):
        assert_close(pickle.loads(pickle.dumps(loaded))(x), (x * 2, x @ WEIGHTS + WEIGHTS[0]))


def test_a_custom_operator_may_replace_a_standard_one():
    loaded = ck.load(dense_layer(), backend="reference", custom_ops={"ai.onnx::Relu": ops.neg})
    assert_close(loaded(X), -X @ WEIGHTS)


@pytest.mark.parametrize(
    ("custom_ops", "error", "mention"),
    [
        (None, ck.Unsupported, "'com.example::Scaled' in custom_ops"),
        ({"Scaled": scaled}, ck.InvalidArgument, "expected 'domain::Name'"),
        ({"com.example::Scaled": max}, ck.InvalidArgument, "'mine': .*must take 3 inputs"),
        ([scaled], ck.InvalidArgument, "expected a dict"),
        ({"com.example::Scaled": lambda x: x}, ck.InvalidArgument, "'mine': .*must take 3 inputs"),
        ({"com.example::Scaled": lambda x, *_, **__: x}, ck.InvalidArgument, "'mine': it names 2 outputs"),
        ({"com.example::Scaled": lambda x, *_, **__: x @ x}, ck.InvalidArgument, "'mine': matmul"),
    ],
)
def test_a_missing_or_wrong_custom_operator_is_named(custom_ops, error, mention):
    with pytest.raises(error, match=mention):
        ck.load(with_custom_node(scale_factor=2.0), backend="reference", custom_ops=custom_ops)(X)


def test_the_onnx_backend_interface(backend):
    expected = np.maximum(X @ WEIGHTS, 0)
    assert issubclass(onnx_backend.Backend, onnx.backend.base.Backend)
    prepared = onnx_backend.prepare(dense_layer(), backend.upper())
    assert prepared._model.backend == backend
    for inputs in X, [X], {"x": X}:
        assert_close(prepared.run(inputs)["y"], expected)
    assert_close(onnx_backend.run_model(dense_layer(), [X], backend)[0], expected)
    [clipped] = onnx_backend.run_node(
        helper.make_node("Clip", ["x", "", "high"], ["y"]), [X, np.float32(0)], backend
    )
    assert_equal(clipped, X.clip(max=0))


def test_the_onnx_backends_devices():
    assert [onnx_backend.supports_device(name) for name in ("CPU", "WEBGPU", "CUDA")] == [True, True, False]
    assert onnx_backend.prepare(dense_layer())._model.backend == "cpu"
    with ck.use("reference"):
        assert onnx_backend.prepare(dense_layer())._model.backend == "reference"
    assert onnx_backend.is_compatible(dense_layer())
    assert not onnx_backend.is_compatible(with_custom_node())


def test_a_standard_body_that_is_written_only_for_known_sizes_runs_with_free_ones():
    def convolution(sizes):
        return parser.parse_model(f"""
            <ir_version: 14, opset_import: ["" : 29]>
            causal (float[{sizes[0]}] x, float[{sizes[1]}] w) => (float[?, ?, ?] y, float[?, ?, ?] state) {{
                y, state = CausalConvWithState (x, w)
            }}""")

    x, w = values(1, 2, 7), values(2, 1, 3)
    fixed, free = (
        ck.load(convolution(s), backend="reference") for s in [("1,2,7", "2,1,3"), ("n,c,t", "c,i,k")]
    )
    for ours, expected in zip(free(x, w), fixed(x, w), strict=True):
        assert_equal(ours, expected)
