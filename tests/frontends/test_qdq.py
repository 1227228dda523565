"""Products of dequantized operands are taken in integers, where that gives the same."""

import numpy as np
import pytest

import crosskern as ck
from crosskern.frontends import onnx_packing
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import model, node


def qdq(op_type, x, w, *, axis, per_channel=True, outputs=("y",), constants=None, **attributes):
    """Its scales are powers of two, so that floats give the very same."""
    count = w.shape[axis]
    constants = {
        "x_scale": floats(2**-5),
        "x_zero": np.array(9, x.dtype),
        "w": w,
        "w_scale": floats(2.0 ** -(7 + np.arange(count) % 3) if per_channel else 2**-7),
        "w_zero": (np.arange(count) % 5 if per_channel else np.array(0)).astype(w.dtype),
        "y_scale": floats(2**-3),
        "y_zero": np.array(-3, "int8"),
    } | (constants or {})
    nodes = [
        node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["reals"]),
        node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["weights"], axis=axis),
        node(op_type, ["reals", "weights", *["b"] * ("b" in constants)], ["sums"], **attributes),
        node("QuantizeLinear", ["sums", "y_scale", "y_zero"], ["y"]),
    ]
    return model(nodes, {"x": x}, outputs, constants=constants)


def u8(*shape):
    return values(*shape, dtype="uint8")


def i8(*shape):
    return values(*shape, dtype="int8")


def multiplied_types(proto, x, backend, monkeypatch):
    """Checks the results against those of the nodes as they stand."""
    loaded = ck.load(proto, backend=backend)
    with monkeypatch.context() as patch:
        patch.setattr(onnx_packing, "multiply_integers", lambda *_: None)
        expected = ck.load(proto, backend="reference").run({"x": x})
    assert_close(tuple(loaded.run({"x": x}).values()), tuple(expected.values()))
    nodes = loaded._executors[0].plans[0].graph.nodes
    return {n.operands[0].dtype.kind for n in nodes if type(n.primitive).__name__ in ("Conv", "Matmul")}


BIAS = {"b": values(6)}
CONVOLUTION = "Conv", i8(2, 4, 7, 5), i8(6, 2, 3, 3)
CASES = {
    "conv": (CONVOLUTION, {"axis": 0, "group": 2, "pads": [1, 0, 2, 1], "constants": BIAS}),
    "one scale": (CONVOLUTION, {"axis": 1, "per_channel": False, "group": 2, "auto_pad": "SAME_UPPER"}),
    "floats too": (CONVOLUTION, {"axis": -4, "group": 2, "outputs": ("y", "sums")}),
    "depthwise": (
        ("Conv", u8(1, 6, 9), u8(6, 1, 3)),
        {"axis": 0, "group": 6, "pads": [1, 1], "constants": BIAS},
    ),
    "matmul": (("MatMul", u8(2, 3, 10), i8(10, 6)), {"axis": 1}),
    "vector": (("MatMul", u8(10), i8(10, 6)), {"axis": -1}),
    "gemm": (("Gemm", i8(3, 10), u8(6, 10)), {"axis": 0, "transB": 1, "constants": BIAS}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_results_are_those_of_floats(name, backend, monkeypatch):
    (op_type, x, w), options = CASES[name]
    kinds = multiplied_types(qdq(op_type, x, w, **options), x, backend, monkeypatch)
    assert backend != "reference" or kinds == ({"f"} if name == "depthwise" else {"u"})


@pytest.mark.parametrize(
    ("op_type", "x", "w", "options"),
    [
        ("MatMul", u8(3, 6), i8(6, 6), {"axis": 0}),  # a scale for each term
        ("Gemm", u8(3, 6), i8(6, 6), {"axis": 1, "transB": 1}),
        ("Conv", u8(1, 6, 4), i8(6, 6, 1), {"axis": 1}),
        ("Gemm", u8(3, 6), i8(6, 6), {"axis": 1, "alpha": 2.0}),
        ("Gemm", u8(6, 6), i8(6, 6), {"axis": 1, "transA": 1}),
        ("MatMul", u8(3, 6), i8(6, 6), {"axis": 1, "constants": {"x_scale": floats(np.inf)}}),
        ("MatMul", values(3, 6, dtype="int16") // 99, i8(6, 6), {"axis": 1}),
        (
            "MatMul",
            u8(1, 70000) | 255,
            np.full((70000, 1), -128, "int8"),
            {"axis": 1, "outputs": ["sums"]},
        ),  # past 32 bits
    ],
)
def test_what_integers_would_get_wrong_stays_in_floats(op_type, x, w, options, monkeypatch):
    assert multiplied_types(qdq(op_type, x, w, **options), x, "reference", monkeypatch) == {"f"}


def test_weights_that_the_graph_quantizes(monkeypatch):
    x = u8(3, 10)
    proto = qdq("MatMul", x, i8(10, 6), axis=1, constants={"trained": values(10, 6) / 9})
    [stored] = (tensor for tensor in proto.graph.initializer if tensor.name == "w")
    proto.graph.initializer.remove(stored)
    proto.graph.node.insert(0, node("QuantizeLinear", ["trained", "w_scale", "w_zero"], ["w"]))
    assert multiplied_types(proto, x, "reference", monkeypatch) == {"u"}


@pytest.mark.parametrize("taps", [64, 65, 300])
def test_the_largest_depthwise_sums_are_exact(taps, backend):
    x, w = np.full((1, 16, taps + 9), 255, "uint8"), np.zeros((16, 1, taps), "uint8")
    sums = ck.ops.conv_integer(x, w, None, np.array(255, "uint8"), group=16, backend=backend)
    assert_equal(sums, np.full((1, 16, 10), -255 * 255 * taps, "int32"))
