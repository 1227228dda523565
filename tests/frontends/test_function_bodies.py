"""Operators that the standard gives by a body, in each type, at sizes 0 and 1, large means and long sums."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import crosskern as ck
from crosskern import Spec
from crosskern.definitions.operator import at_opset
from crosskern.frontends.onnx_functions import has_body
from tests.arrays import FLOATS, assert_equal, values
from tests.models import model, node, parsed
from tests.peer import assert_as_in_onnx_runtime
from tests.variants import GPUS

SIZES = 0, 1, 5
EPSILON = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-11}


@pytest.fixture(
    params=[(b, t) for b in ("reference", "cpu", *GPUS) for t in FLOATS if t != "float64" or b not in GPUS],
    ids="-".join,
)
def setting(request):
    return request.param


def loaded(op_type, arrays, backend, outputs="y", opset=29, **attributes):
    """With every dimension free."""
    specs = {f"x{n}": Spec([None] * a.ndim, a.dtype) for n, a in enumerate(arrays) if a is not None}
    names = ["" if array is None else f"x{n}" for n, array in enumerate(arrays)]
    proto = model([node(op_type, names, outputs, **attributes)], specs, outputs.split(), opset=opset)
    return ck.load(proto, backend=backend)


def holds(op_type, oracle, calls, setting, **options):
    """`oracle` gets the arrays in float64. The error may be a share of each output's largest element."""
    backend, dtype = setting
    calls = [
        [a.astype(dtype) if a is not None and a.dtype.kind == "f" else a for a in call] for call in calls
    ]
    network = loaded(op_type, calls[0], backend, **options)
    for arrays in calls:
        with np.errstate(all="ignore"):
            expected = oracle(
                *(a.astype("float64") if a is not None and a.dtype.kind == "f" else a for a in arrays)
            )
        actual = network.run(dict(zip(network.inputs, (a for a in arrays if a is not None), strict=True)))
        for found, wanted in zip(actual.values(), expected, strict=True):
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted.astype(dtype), 0, EPSILON[dtype] * largest, strict=True)


def noise(*shape, mean=0.0, deviation=1.0):
    return np.random.default_rng(shape).normal(mean, deviation, shape)


def test_each_of_them_is_tried_here():
    expanded = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and has_body(schema) and not at_opset(schema.name, schema.since_version)
    }
    tried = {"GeGLU", "SwiGLU", "GroupedMatMul", "CausalConvWithState", "LinearAttention", "Pack", "Unpack"}
    assert expanded == {*tried, "SequenceMap"}


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:Degrees of freedom")
@pytest.mark.parametrize("opset", [9, 13, 29])
def test_mean_variance_normalization(opset, setting):
    def oracle(x):
        return [(x - x.mean((0, 2, 3), keepdims=True)) / (x.std((0, 2, 3), keepdims=True) + 1e-9)]

    calls = [[noise(n, 2, h, 1)] for n in SIZES for h in SIZES]
    calls += [
        [noise(2, 3, 200, 200, mean=m, deviation=d)] for m, d in ((200, 1), (290, 0.3), (1e4, 9), (0, 999))
    ]
    holds("MeanVarianceNormalization", oracle, calls, setting, opset=opset)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("rank", [2, 3])
def test_affine_grid(rank, align_corners, setting):
    def centres(n):
        return np.linspace(1, -1, n)[::-1] if align_corners else (np.arange(n) * 2 + 1) / n - 1

    def oracle(theta, size):
        axes = np.meshgrid(*map(centres, size[2:]), indexing="ij")
        return [np.einsum("nij,...j->n...i", theta, np.stack([*axes[::-1], np.ones_like(axes[0])], -1))]

    sides = [
        (n, 1, *[h, 2, w][-rank:]) for n, h, w in ((1, 3, 4), (2, 1, 1), (0, 2, 2), (3, 0, 0), (1, 1, 3000))
    ]
    calls = [[noise(size[0], rank, rank + 1), np.array(size)] for size in sides]
    holds("AffineGrid", oracle, calls, setting, align_corners=align_corners)


def test_a_lone_aligned_cell_lies_where_onnx_runtime_has_it():
    proto = parsed("(float[1, 2, 3] t, int64[4] s) => (float[] y) { y = AffineGrid<align_corners=1>(t, s) }")
    assert_as_in_onnx_runtime(proto, "reference", {"t": values(1, 2, 3), "s": np.array([1, 1, 1, 2])})


@pytest.mark.exhaustive
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(op_type, is_weighted, reduction, setting):
    def oracle(x, labels, weights):
        if op_type.startswith("Softmax"):
            x = x - np.logaddexp.reduce(x, 1, keepdims=True)
        counts, classes = labels != -9, np.maximum(labels, 0)
        scale = counts * (1.0 if weights is None else weights[classes])
        losses = -np.take_along_axis(x, classes[:, None], 1)[:, 0] * scale
        return [
            np.asarray({"none": losses, "sum": losses.sum(), "mean": losses.sum() / scale.sum()}[reduction])
        ]

    calls = []
    long = [(400, 3, 300, 2)] * (reduction != "sum")  # whose sum float16 cannot hold
    for n, classes, d, mean in (0, 3, 2, 0), (1, 1, 1, 1), (2, 3, 0, 0), (5, 4, 3, 1000), *long:
        labels = np.random.default_rng(n).integers(-(n > 1), classes, (n, d))
        weights = noise(classes, mean=4) if is_weighted else None
        calls.append([noise(n, classes, d, mean=mean / 9), np.where(labels < 0, -9, labels), weights])
    holds(op_type, oracle, calls, setting, reduction=reduction, ignore_index=-9)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize(
    ("name", "weights"),
    [("Hann", (0.5, 0.5, 0)), ("Hamming", (25 / 46, 21 / 46, 0)), ("Blackman", (0.42, 0.5, 0.08))],
)
def test_windows(name, weights, periodic, setting):
    def oracle(size):
        angle = 2 * np.pi * np.arange(size) / (size - 1 + periodic)
        return [weights[0] - weights[1] * np.cos(angle) + weights[2] * np.cos(2 * angle)]

    code = helper.np_dtype_to_tensor_dtype(np.dtype(setting[1]))
    calls = [[np.array(size, "int32")] for size in (0, 7, 4096, 100_001)]
    holds(f"{name}Window", oracle, calls, setting, opset=17, periodic=periodic, output_datatype=code)


def test_log_cum_sum_exp(setting):
    calls = [[noise(2, n)] for n in SIZES] + [
        [noise(0, 3)],
        [noise(1, 100_000)],
        [noise(2, 30_000, mean=1e4)],
    ]
    calls.append([np.array([[-np.inf, -np.inf, 1, np.inf, 2, np.nan, np.inf]])])
    holds("LogCumSumExp", lambda x: [np.logaddexp.accumulate(x, 1)], calls, setting, axis=-1)


@pytest.mark.parametrize(
    ("op_type", "attributes", "gate"),
    [
        ("SwiGLU", {"alpha": 1.5}, lambda a: a / (1 + np.exp(-1.5 * a))),
        (
            "GeGLU",
            {"approximate": "tanh"},
            lambda a: a / (1 + np.exp(-np.sqrt(8 / np.pi) * (a + 0.044715 * a**3))),
        ),
    ],
)
def test_gated_units(op_type, attributes, gate, setting):
    calls = [[noise(n, 3, deviation=d), noise(3, n).T] for n in SIZES for d in (1, 1000)]
    holds(op_type, lambda a, b: [gate(a) * b], calls, setting, **attributes)


@pytest.mark.exhaustive
def test_grouped_matmul(setting):
    def oracle(x, weights, groups, bias):
        return [np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]]

    sizes = [
        (3, 4, 2, 2),
        (0, 4, 2, 2),
        (3, 0, 2, 1),
        (3, 4, 0, 1),
        (2, 4, 2, 0),
        (1, 1, 1, 1),
        (2, 30_000, 2, 1),
    ]
    calls = [
        [noise(m, k, mean=1), noise(3, k, n, mean=1), np.arange(m * s).reshape(m, s) % 3, noise(3, n)]
        for m, k, n, s in sizes
    ]
    holds("GroupedMatMul", oracle, calls, setting)


@pytest.fixture(params=[(b, t) for b in ("reference", "cpu", *GPUS) for t in FLOATS[:2]], ids="-".join)
def narrow_setting(request):
    return request.param


@pytest.mark.parametrize("opset", [27, 29])
@pytest.mark.parametrize("has_past", [False, True])
def test_causal_conv_with_state(has_past, opset, narrow_setting):
    def oracle(x, weights, bias, past):
        length, taps = x.shape[2], weights.shape[2]
        whole = np.concatenate([np.zeros((*x.shape[:2], taps - 1)) if past is None else past, x], 2)
        y = sum(whole[..., tap : tap + length] * weights[:, :, tap] for tap in range(taps)) + bias[:, None]
        return [y / (1 + np.exp(-y)), whole[..., length:]]

    calls = [
        [
            noise(n, c, length, mean=mean),
            noise(c, 1, taps),
            noise(c),
            noise(n, c, taps - 1) if has_past else None,
        ]
        for n, c, length, taps, mean in [
            (2, 3, 5, 4, 0),
            (1, 1, 1, 1, 0),
            (2, 3, 0, 3, 0),
            (0, 3, 2, 2, 0),
            (1, 2, 1, 4, 999),
        ]
    ]
    holds(
        "CausalConvWithState",
        oracle,
        calls,
        narrow_setting,
        outputs="y state",
        opset=opset,
        activation="silu",
    )


@pytest.mark.parametrize("opset", [27, 29])
def test_linear_attention(opset, narrow_setting):
    def oracle(query, key, value, state, decay, beta):
        outputs = np.zeros_like(value)
        for t in range(query.shape[1]):
            state = state * np.exp(decay[:, t, None, None])
            update = beta[:, t] * (value[:, t] - np.einsum("bhkv,bk->bv", state, key[:, t]))
            state = state + key[:, None, t, :, None] * update[:, None, None]
            outputs[:, t] = np.einsum("bhkv,bk->bv", state, query[:, t]) / np.sqrt(key.shape[2])
        return [outputs, state]

    calls = [
        [
            noise(n, t, k),
            noise(n, t, k, deviation=0.4),
            noise(n, t, v, mean=m),
            noise(n, 1, k, v),
            -(noise(n, t, 1) ** 2) / 99,
            noise(n, t, 1) ** 2 / 9,
        ]
        for n, t, k, v, m in [
            (2, 3, 4, 2, 0),
            (1, 1, 1, 1, 0),
            (2, 0, 2, 2, 0),
            (0, 2, 2, 2, 0),
            (1, 300, 2, 3, 99),
        ]
    ]
    holds(
        "LinearAttention",
        oracle,
        calls,
        narrow_setting,
        outputs="y state",
        opset=opset,
        q_num_heads=1,
        kv_num_heads=1,
    )


@pytest.mark.parametrize("storage", ["uint8", "uint32"])
@pytest.mark.parametrize(
    "coding", [{"bits": 1}, {"bits": 3}, {"bits": 8}, {"radix": 3, "group_size": 39}], ids=str
)
def test_pack_and_unpack(coding, storage, backend):
    levels, code = (
        coding.get("radix") or 2 ** coding["bits"],
        helper.np_dtype_to_tensor_dtype(np.dtype(storage)),
    )
    nodes = [
        node("Pack", "x", "words", output_type=code, **coding),
        node("Unpack", "words count", "y", **coding),
    ]
    inputs = {"x": Spec((None, None), "uint8"), "count": Spec((), "int64")}
    proto = model(nodes, inputs, ["words", "y"], opset=29)
    network, referee = ck.load(proto, backend=backend), ReferenceEvaluator(proto)
    for shape in (2, 100), (1, 1), (0, 5), (3, 0):
        feeds = {
            "x": np.random.default_rng(0).integers(0, levels, shape, "uint8"),
            "count": np.array(shape[1]),
        }
        assert_equal(tuple(network.run(feeds).values()), (referee.run(["words"], feeds)[0], feeds["x"]))
