"""What ONNX Runtime's optimiser writes, but for attention, against ONNX Runtime on seeded cases."""

import random

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec
from tests.arrays import assert_close, values
from tests.models import model, node, single_node
from tests.peer import assert_as_in_onnx_runtime, session_of

TYPES = "float32", "float16"


def seeded(seed):
    """A way to choose, and one to make distinct floats, of one type for each seed."""
    chance = random.Random(seed)
    return chance.choice, lambda *shape: values(*shape, dtype=TYPES[seed % 2], seed=chance.randrange(99))


def assert_agrees(name, inputs, outputs="y", *, backend="reference", opset=22, **attributes):
    proto, feeds = single_node(name, inputs, outputs, opset=opset, **attributes)
    assert_as_in_onnx_runtime(proto, backend, feeds)


def computed(name, inputs, outputs="y", **attributes):
    proto, feeds = single_node(name, inputs, outputs, **attributes)
    return ck.load(proto, backend="reference").run(feeds)["y"]


@pytest.mark.parametrize("seed", range(12))
def test_simplified_layer_normalization(seed):
    pick, floats = seeded(seed)
    x, axis = floats(2, 3, pick([1, 8])), pick([-1, 1, 0])
    attributes = pick([{}, dict(epsilon=0.25)]) | dict(axis=axis, opset=pick([11, 22]))
    assert_agrees("SimplifiedLayerNormalization", [x, floats(*x.shape[axis:])], "y gain", **attributes)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_skip_layer_normalization(kind, seed):
    pick, floats = seeded(seed)
    size = pick([4, 17])
    shape, skipped = pick([[(2, 3), (2, 3)], [(2, 3), (1, 3)], [(2, 3), (3,)], [(5,), (5,)]])
    vectors = [floats(size), *(pick([None, floats(size)]) for _ in range(1 if kind else 2))]
    outputs = pick(["y", "y mean gain sum", ["y", "", "", "sum"]])
    inputs = [floats(*shape, size), floats(*skipped, size), *vectors]
    assert_agrees(
        f"com.microsoft::Skip{kind}LayerNormalization", inputs, outputs, **pick([{}, dict(epsilon=0.5)])
    )


@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_a_sum_beyond_float16_is_still_normalised(kind):
    x = np.float16([[[60000, -60000, 100, 0]]])
    assert_agrees(f"com.microsoft::Skip{kind}LayerNormalization", [x, x, np.ones(4, "float16")])


@pytest.mark.parametrize("dtype", TYPES)
def test_a_skip_norm_is_one_step_after_a_product(dtype, optimising_reference):
    norm = "com.microsoft::SkipSimplifiedLayerNormalization"
    nodes = [
        node("MatMul", "x w", "p"),
        node(norm, "x p gamma", ["normal", "", "", "sum"]),
        node("MatMul", "normal w", "q"),
        node(norm, "sum q gamma", "y"),
    ]
    constants = {"w": values(8, 8, dtype=dtype), "gamma": values(8, dtype=dtype)}
    proto = model(nodes, {"x": Spec(("batch", "length", 8), dtype)}, constants=constants)
    loaded = ck.load(proto, backend=optimising_reference)
    assert loaded.explain({"x": values(2, 3, 8, dtype=dtype)}).count("\n  runs ") == 4


def embedding_inputs(pick, floats):
    batch, length, size = pick([1, 3]), pick([1, 5]), pick([4, 9])

    def ids(rows, count):
        return np.int32([[pick(range(count)) for _ in range(length)] for _ in range(rows)])

    segments = pick([(None, None), (ids(batch, 2), floats(2, size))])
    tables = floats(11, size), floats(6, size), segments[1]
    mask, positions = pick([None, ids(batch, 3)]), pick([None, ids(1, 6), ids(batch, 6)])
    return [ids(batch, 11), segments[0], *tables, floats(size), floats(size), mask, positions]


@pytest.mark.parametrize("seed", range(16))
def test_embed_layer_normalization(seed):
    pick, floats = seeded(seed)
    inputs, attributes = embedding_inputs(pick, floats), pick([{}, dict(epsilon=0.5, mask_index_type=1)])
    assert_agrees("com.microsoft::EmbedLayerNormalization", inputs, "y lengths sum", **attributes)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
def test_gelus(name, seed):
    pick, floats = seeded(seed)
    x, bias = floats(*pick([[], [3], [2, 3]]), 7), floats(7)
    inputs = {"BiasGelu": [x, bias], "FastGelu": [x, pick([None, bias])]}.get(name, [x])
    attributes = pick([{}, dict(alpha=0.5)]) if name == "QuickGelu" else {}
    assert_agrees(f"com.microsoft::{name}", inputs, **attributes)


@pytest.mark.parametrize("seed", range(2))
def test_fusions_that_onnx_runtime_has_only_on_a_gpu(seed):
    _, floats = seeded(seed)
    x, skip, bias, w = floats(2, 3, 8), floats(2, 3, 8), floats(8), floats(8, 8).round()

    def by_peer(name, *inputs):
        proto, feeds = single_node(f"com.microsoft::{name}", inputs)
        return session_of(proto).run(None, feeds)[0]

    assert_close(computed("com.microsoft::BiasAdd", [x, bias, skip]), x + bias + skip)
    left, right = np.split(x + bias, 2, -1)
    assert_close(computed("com.microsoft::BiasSplitGelu", [x, bias]), left * by_peer("Gelu", right), scale=10)
    assert_close(computed("com.microsoft::GemmFastGelu", [x, w, bias]), by_peer("FastGelu", x @ w, bias))


@pytest.mark.parametrize("seed", range(30))
def test_fused_matmul(seed):
    pick, floats = seeded(seed)
    name, batch = pick(["FusedMatMul"] * 3 + ["TransposeMatMul"]), pick([[], [2], [2, 6]])
    attributes, shapes = dict(alpha=pick([1.0, -0.375])), []
    moves = name == "FusedMatMul" and batch and pick([0, 1])
    for side, matrix in ("A", [3, 4]), ("B", [4, 5]):
        attributes[f"trans{side}"] = swaps = pick([0, 1])
        first, last = matrix[::-1] if swaps else matrix
        if moves:
            attributes[f"transBatch{side}"] = pick([0, 1])
            shapes.append([first, *batch, last] if attributes[f"transBatch{side}"] else [*batch, first, last])
        else:
            forms = [[*batch, first, last], [*batch, first, last], [first, last]]
            # ONNX Runtime multiplies a transposed matrix by a vector wrongly.
            shapes.append(pick(forms if side == "B" and attributes["transA"] else [*forms, [4]]))
    assert_agrees(f"com.microsoft::{name}", [floats(*shape) for shape in shapes], **attributes)


def test_a_transposed_matrix_times_a_vector():
    a, b = values(4, 3), values(4)
    assert_close(computed("com.microsoft::FusedMatMul", [a, b], transA=1), a.T @ b)


PLAIN = dict.fromkeys(["Relu", "Sigmoid", "Tanh"], ())
OF_GEMM = PLAIN | {
    **dict.fromkeys(["Softplus", "Softsign"], ()),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}
OF_CONV = PLAIN | {
    "": (),
    "HardSwish": (),
    "LeakyRelu": [0.25],
    "Clip": [-1.0, 2.5],
    "HardSigmoid": [0.3, 0.4],
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("activation", OF_GEMM)
def test_fused_gemm(activation, seed):
    (pick, _), (_, floats) = seeded(2 * len(activation) + seed), seeded(seed)
    attributes = dict(
        transA=pick([0, 1]), transB=pick([0, 1]), alpha=pick([1.0, 0.5]), beta=pick([1.0, -2.0])
    )
    attributes |= {f"activation_{name}": 0.3 * len(name) ** 2 / 16 for name in OF_GEMM[activation]}
    a, b = floats(3, 4).round(), floats(4, 5)
    inputs = [a.T if attributes["transA"] else a, b.T if attributes["transB"] else b]
    inputs.append(pick([None, floats(5), floats(3, 1)]))
    assert_agrees("com.microsoft::FusedGemm", inputs, activation=activation, **attributes)


def convolution(pick, floats, activation):
    axes, group = pick([1, 2]), pick([1, 2])
    attributes = dict(group=group, strides=[pick([1, 2])] * axes)
    attributes |= pick([dict(auto_pad="SAME_LOWER"), dict(pads=[1] * 2 * axes, kernel_shape=[3] * axes)])
    inputs = [floats(2, 4, *[5] * axes).round(), floats(6, 4 // group, *[3] * axes), pick([None, floats(6)])]
    inputs.append(pick([None, floats(2, 6, *[5 if attributes["strides"][0] == 1 else 3] * axes)]))
    named = dict(activation=activation or None, activation_params=OF_CONV[activation] or None)
    return inputs, attributes | named


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("activation", OF_CONV)
def test_fused_conv(activation, seed):
    inputs, attributes = convolution(*seeded(4 * len(activation) + seed), activation)
    assert_agrees("com.microsoft::FusedConv", inputs, **attributes)


IMAGES = values(2, 3, 6, 7)


@pytest.mark.parametrize(
    ("name", "others", "attributes"),
    [
        ("Affine", [], dict(alpha=1.5, beta=-2.0)),
        ("Affine", [], {}),
        ("Scale", [], dict(scale=0.3)),
        ("ScaledTanh", [], dict(alpha=1.5, beta=-0.5)),
        ("ParametricSoftplus", [], dict(alpha=1.5, beta=-70.0)),
        ("ImageScaler", [], dict(scale=0.3, bias=[1.0, -2.0, 0.5])),
        ("Crop", [], dict(border=[1, 2, 3, 0])),
        ("Crop", [], dict(border=[1, 2, 0, 0], scale=[3, 4])),
        ("DynamicSlice", [np.int32([0, -2]), np.int32([1, 99])], {}),
        ("DynamicSlice", [np.int64([1, 2]), np.int64([-1, 4]), np.int64([3, 2])], {}),
    ],
)
def test_early_experiments(name, others, attributes):
    assert_agrees(name, [IMAGES, *others], opset=9, **attributes)


X, ROW, IDS, TABLE = values(2, 3, 4), values(4), np.zeros((2, 3), "int32"), values(3, 4)
FILTERS = values(2, 3, 1, 1)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("SkipLayerNormalization", [X, values(2, 1, 4), ROW], {}, r"skip has shape \(2, 1, 4\)"),
        ("SkipLayerNormalization", [X, values(3, 3, 4), ROW], {}, r"skip has shape \(3, 3, 4\)"),
        ("SkipLayerNormalization", [ROW, ROW, ROW], {}, r"input has shape \(4,\)"),
        (
            "SkipSimplifiedLayerNormalization",
            [X, X, values(1)],
            {},
            r"gamma has shape \(1,\); expected \(4,\)",
        ),
        ("EmbedLayerNormalization", [IDS + 3, None, TABLE, TABLE, None, ROW, ROW], {}, "out of range"),
        ("EmbedLayerNormalization", [IDS - 1, None, TABLE, TABLE, None, ROW, ROW], {}, "out of range"),
        ("EmbedLayerNormalization", [IDS, None, TABLE, TABLE[:2], None, ROW, ROW], {}, "than the 2 rows"),
        ("EmbedLayerNormalization", [IDS, IDS, TABLE, TABLE, None, ROW, ROW], {}, "only one of segment_ids"),
        (
            "EmbedLayerNormalization",
            [IDS, None, TABLE, X, None, ROW, ROW],
            {},
            "position_embedding has shape",
        ),
        ("EmbedLayerNormalization", [IDS, None, TABLE, TABLE], {}, "is missing"),
        ("BiasGelu", [X, values(3)], {}, r"bias has shape \(3,\); expected \(4,\)"),
        ("BiasSplitGelu", [values(2, 3), values(3)], {}, "even length"),
        ("FusedMatMul", [TABLE, TABLE.T], dict(transBatchA=1), "one rank of 3 or more"),
        ("FusedGemm", [TABLE, TABLE.T], dict(activation="Cube"), "activation is 'Cube'; expected one of"),
        ("FusedGemm", [TABLE, TABLE.T], dict(activation="Elu"), "expected its parameter alpha"),
        ("FusedConv", [IMAGES, FILTERS], dict(activation="Clip"), "expected min and max"),
        ("FusedConv", [IMAGES, FILTERS, None, IMAGES], {}, r"z has shape \(2, 3, 6, 7\)"),
    ],
)
def test_bad_arguments(name, inputs, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        computed(f"com.microsoft::{name}", inputs, **attributes)


@pytest.mark.parametrize("attributes", [dict(border=[4, 0, 4, 0]), dict(border=[0, 4, 0, 0], scale=[3, 1])])
def test_a_crop_must_fit(attributes):
    with pytest.raises(ck.InvalidArgument, match="expected them to fit"):
        computed("Crop", [IMAGES], **attributes)


def test_a_blocked_layout_is_refused_with_its_cause():
    proto, _ = single_node("com.microsoft.nchwc::ReorderInput", [IMAGES])
    with pytest.raises(ck.Unsupported, match=r"ORT_ENABLE_ALL wrote it.*saved at ORT_ENABLE_EXTENDED"):
        ck.load(proto, backend="reference").run({"x0": IMAGES})
