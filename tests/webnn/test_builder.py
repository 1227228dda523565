"""`crosskern.webnn`, beyond the conformance cases: its interface, its errors, and where it is not ONNX."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import crosskern as ck
from bench import builder_models, networks
from bench.networks.webnn import weights_of
from crosskern import webnn
from crosskern.webnn.translations import TRANSLATIONS
from tests.arrays import assert_close, assert_equal, floats, values

NAN, INF = np.nan, np.inf


@pytest.fixture
def context(backend):
    return webnn.ML().create_context(backend=backend)


def one(name, *arguments, backend="reference", **options):
    """The result of one operator, whose arrays are inputs."""
    context = webnn.ML().create_context(backend=backend)
    builder, feeds = context.create_graph_builder(), {}

    def operand(value):
        if not isinstance(value, np.ndarray):
            return value
        feeds[key := str(len(feeds))] = value
        return builder.input(key, value.shape, value.dtype)

    result = getattr(builder, name)(*map(operand, arguments), **{n: operand(v) for n, v in options.items()})
    results = result if isinstance(result, list) else [result]
    found = tuple(context.compute(builder.build({str(n): r for n, r in enumerate(results)}), feeds).values())
    assert [(r.shape, r.data_type) for r in results] == [(array.shape, array.dtype) for array in found]
    return found if isinstance(result, list) else found[0]


def test_it_has_the_95_operators_and_squeeze():
    assert len(TRANSLATIONS) == 96
    for name in TRANSLATIONS:
        method = getattr(webnn.MLGraphBuilder, name)
        assert method.__doc__ and "label" in inspect.signature(method).parameters


def test_compute(context):
    builder, weights = webnn.MLGraphBuilder(context), values(3)
    x, idle = builder.input("x", [2, 3], "float32"), builder.input("idle", [1], "int32")
    y = builder.add(x, builder.constant(weights))
    expected, weights[:] = values(2, 3) + weights, 0
    graph = builder.build({"y": y, "x": x, "again": y})
    for feeds in {"x": values(2, 3)}, {"x": values(2, 3).astype("float64"), "idle": None}:
        assert_equal(tuple(context.compute(graph, feeds).values()), (expected, values(2, 3), expected))
    assert context.compute(builder.build({"n": builder.neg(idle)}), {"idle": [4]})["n"].tolist() == [-4]
    for feeds, mention in ({}, "'x' is missing"), ({"x": values(3, 2)}, r"'x' has shape \(3, 2\)"):
        with pytest.raises(ck.InvalidArgument, match=f"^compute: .*{mention}"):
            context.compute(graph, feeds)


def test_tensors_stay_on_the_device_between_dispatches(context, monkeypatch):
    builder = context.create_graph_builder()
    step = builder.constant(context.create_constant_tensor([1.0, 2.0]))
    graph = builder.build({"y": builder.add(builder.input("x", [2, 2]), step)})
    a, b = context.create_tensor([2, 2], "float32"), context.create_tensor([2, 2], "float32")
    assert_equal(context.read_tensor(b), np.zeros((2, 2), "float32"))
    context.write_tensor(a, data := floats([1, 2, 3, 4]))
    data[:] = 0
    with monkeypatch.context() as patched:
        patched.setattr(context._backend, "download", None)
        for source, target in (a, b), (b, a), (a, b):
            context.dispatch(graph, {"x": source}, {"y": target})
    assert_equal(
        (context.read_tensor(a), context.read_tensor(b)),
        (floats([[3, 6], [5, 8]]), floats([[4, 8], [6, 10]])),
    )


def test_a_graph_of_constants_can_be_dispatched(context):
    builder, result = context.create_graph_builder(), context.create_tensor([], "int8")
    context.dispatch(
        builder.build({"y": builder.neg(builder.constant(3, data_type="int8"))}), {}, {"y": result}
    )
    assert context.read_tensor(result) == -3


def test_misuse_of_a_context_is_named():
    context, other = (webnn.ML().create_context(device_type="cpu") for _ in range(2))
    builder = context.create_graph_builder()
    x = builder.input("x", [2])
    graph = builder.build({"y": builder.neg(x), "z": builder.abs(x)})
    a, b, c, gone = (context.create_tensor([2]) for _ in range(4))
    sealed = context.create_tensor([2], readable=False, writable=False)
    gone.destroy()
    for misuse, mention in (
        (lambda: context.read_tensor(sealed), "read_tensor: .*not readable"),
        (lambda: context.write_tensor(sealed, floats([1, 2])), "not writable"),
        (lambda: context.write_tensor(a, floats([1, 2, 3])), r"has shape \(3,\)"),
        (lambda: context.write_tensor(a, np.array([1, 2])), "is int64"),
        (lambda: context.read_tensor(gone), "not destroyed"),
        (lambda: other.read_tensor(a), "of this context"),
        (lambda: other.compute(graph, {"x": floats([1, 2])}), "for this context"),
        (lambda: context.dispatch(graph, {"x": a}, {"y": b}), r"outputs \['y', 'z'\]"),
        (lambda: context.dispatch(graph, {"x": a}, {"y": b, "z": b}), "same tensor"),
        (lambda: context.dispatch(graph, {"x": a}, {"y": b, "z": context.create_tensor([3])}), "'z' is"),
        (lambda: context.dispatch(graph, {"x": floats([1, 2])}, {"y": b, "z": c}), "the input 'x'"),
        (lambda: other.create_graph_builder().neg(x), "another builder"),
        (lambda: builder.neg(x, label=values(2)), "^neg: label"),
        (lambda: builder.add(x, 1.0), "such as a constant"),
        (lambda: builder.input("x", [2]), "no other input"),
        (lambda: builder.input("w", [-1]), "0 or more"),
        (lambda: builder.input("w", ["n"]), "sequence of integers"),
        (lambda: builder.input("w", [1], "float64"), "the type is float64"),
        (lambda: builder.constant([1.5], data_type="int32"), "int32 cannot"),
        (lambda: builder.constant([1, 2], [3]), "2 elements"),
        (lambda: builder.build({}), "^build: outputs"),
        (lambda: webnn.ML().create_context(device_type="npu"), "'cpu' or 'gpu'"),
        (lambda: webnn.ML().create_context(threads=0), "threads is 0"),
        (lambda: (graph.destroy(), context.compute(graph, {})), "graph has been destroyed"),
        (lambda: (context.destroy(), context.create_tensor([1])), "context has been destroyed"),
    ):
        with pytest.raises(ck.InvalidArgument, match=mention):
            misuse()


IMAGE, FILTER, MATRIX = values(1, 2, 5, 5), values(2, 2, 3, 3), values(2, 3)
GRU = [values(2, 1, 3), values(1, 6, 3), values(1, 6, 2), 2, 2]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "mention"),
    [
        ("reduce_sum", [MATRIX], {"axes": [1, 1]}, "repeats an axis"),
        ("reduce_max", [MATRIX[0, :1].reshape(())], {"axes": [0]}, "a scalar has no axes"),
        ("add", [MATRIX, values(4)], {}, "do not broadcast"),
        ("add", [MATRIX, values(3, dtype="int32")], {}, "b is int32"),
        ("relu", [MATRIX], {"alpha": 1}, "unexpected keyword"),
        ("conv2d", [MATRIX, FILTER], {}, "rank of 4"),
        ("conv2d", [IMAGE, FILTER], {"padding": [1, 1]}, "top, bottom, left and right"),
        ("conv2d", [IMAGE, FILTER], {"filter_layout": "OIHW"}, "filter_layout"),
        ("conv_transpose2d", [IMAGE, FILTER], {"output_sizes": [9, 9]}, "output_sizes"),
        (
            "max_pool2d",
            [IMAGE],
            {"window_dimensions": [2, 2], "output_sizes": [9, 9]},
            r"one of \[\(4, 4\)\]",
        ),
        ("max_pool2d", [IMAGE], {"strides": [0, 1]}, "strides"),
        ("matmul", [values(3), values(3, 2)], {}, "rank of 2 or more"),
        ("reshape", [MATRIX, [-1]], {}, "new_shape"),
        ("expand", [MATRIX, [1, 3]], {}, "broadcasts to"),
        ("slice", [MATRIX, [1, 1], [1, 3]], {}, "within"),
        ("split", [MATRIX, 2], {"axis": 1}, "a divisor"),
        ("pad", [MATRIX, [1], [1]], {}, "one per axis"),
        ("clamp", [MATRIX], {"min_value": 2, "max_value": 1}, "no more than"),
        ("softmax", [MATRIX, 2], {}, "axis"),
        ("arg_max", [MATRIX, 0], {"output_data_type": "uint8"}, "int32 or int64"),
        ("logical_not", [MATRIX], {}, "uint8"),
        ("gather_nd", [MATRIX, np.zeros(3, "int32")], {}, "at most 2"),
        ("quantize_linear", [MATRIX, values(2), np.zeros(2, "int8")], {}, "divide"),
        ("layer_normalization", [MATRIX], {"scale": values(2)}, r"expected \(3,\)"),
        ("clamp", [MATRIX], {"max_value": 10**400}, "max_value"),
        ("resample2d", [IMAGE], {"axes": {3, 2}}, "axes"),
        ("gather", [values(0), np.zeros(1, "int32")], {}, "axis is empty"),
        ("scatter_nd", [values(0), np.zeros((1, 1), "int32"), values(1)], {}, "axis is empty"),
        ("gru", GRU, {"activations": []}, "expected 2 names"),
        ("gru", GRU, {"activations": ["relu"]}, r"activations is \['relu'\]"),
        ("conv2d", [IMAGE, FILTER], {"groups": 2}, "input has shape .* filter has shape .* groups is 2"),
        ("conv2d", [IMAGE, FILTER], {"bias": values(1)}, "bias has shape"),
        ("max_pool2d", [IMAGE], {"window_dimensions": [9, 9]}, "a smaller window_dimensions"),
        ("batch_normalization", [MATRIX, values(3), values(2)], {}, "variance has shape"),
        ("transpose", [MATRIX], {"permutation": [0, 0]}, "permutation is"),
        ("tile", [MATRIX, [1]], {}, "repetitions is"),
        ("gru", GRU, {"initial_hidden_state": values(1, 1, 3)}, "initial_hidden_state has shape"),
        ("gru", [values(2, 1, 3), values(1, 6, 3), values(1, 6, 2), 3, 2], {}, "steps is 3"),
        ("gru", [values(2, 1, 3), values(1, 6, 3), values(1, 6, 2), 2, 3], {}, "hidden_size"),
    ],
)
def test_a_bad_call_raises_at_once_with_its_label(name, arguments, options, mention, monkeypatch):
    monkeypatch.setattr(webnn.MLGraphBuilder, "build", None)
    with pytest.raises(ck.InvalidArgument, match=f"^{name} 'layer 7': .*{mention}"):
        one(name, *arguments, **options, label="layer 7")


@pytest.mark.parametrize(("name", "first"), [("max_pool2d", -1), ("average_pool2d", -1), ("l2_pool2d", 1)])
def test_a_window_that_starts_in_the_end_padding_is_kept_and_gives_zero(name, first, backend):
    x = -np.ones((1, 1, 1, 3), "float32")
    window = {"window_dimensions": [1, 2], "strides": [1, 2], "padding": [0, 0, 1, 1]}
    found = one(name, x, **window, output_shape_rounding="ceil", backend=backend)
    assert (found.shape, found[0, 0, 0, 0], found[0, 0, 0, 2]) == ((1, 1, 1, 3), first, 0)


def test_constants_are_exact():
    context = webnn.ML().create_context(backend="reference")
    builder = context.create_graph_builder()
    for arguments, expected in (
        (([2**63 + 1, 2**64 - 1, 1], None, "uint64"), np.array([2**63 + 1, 2**64 - 1, 1], "uint64")),
        (([2**53 + 1, 2.0], None, "int64"), np.array([2**53 + 1, 2])),
        (("float16", 0.5), np.array(0.5, "float16")),
        (("uint8", 300), np.array(255, "uint8")),
        (("int64", 2**62 + 1), np.array(2**62 + 1)),
    ):
        assert_equal(context.compute(builder.build({"y": builder.constant(*arguments)}), {})["y"], expected)
    for arguments in ([NAN], None, "int8"), ([300.0], None, "int8"), ("int8", [1]), ("int8",), (1, [1] * 70):
        with pytest.raises(ck.Error, match=r"^constant: "):
            builder.constant(*arguments)


def test_output_sizes_that_only_rounding_up_can_reach():
    x = floats([[[[1, 2]]]])
    pooled = one("max_pool2d", x, window_dimensions=[1, 3], strides=[1, 2], output_sizes=[1, 1])
    assert_equal(pooled, x[..., 1:])
    options = {"padding": [0, 0, 1, 1], "strides": [1, 2], "output_sizes": [1, 1]}
    assert_equal(one("conv_transpose2d", x[..., :1], x, **options), x[..., 1:])


def test_indices_are_clamped(backend):
    x, far = values(3, 2), np.array([2**32 - 1, 1], "uint32")
    assert_equal(one("gather", x, far, backend=backend), x[[2, 1]])
    assert_equal(one("gather_nd", x, np.array([[-9, 2**40], [-1, -1]]), backend=backend), x[[0, 2], [1, 1]])
    scattered = one("scatter_nd", x, far[:1, None], floats([[7, 8]]), backend=backend)
    assert_equal(scattered, np.r_[x[:2], floats([[7, 8]])])
    scattered = one("scatter_elements", x, np.array([[-9, 9]], "int32"), floats([[7, 8]]), backend=backend)
    assert (scattered[0, 0], scattered[2, 1]) == (7, 8)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "expected"),
    [
        ("round_even", [floats([0.5, 1.5, -2.5])], {}, floats([0, 2, -2])),
        ("is_nan", [floats([NAN, INF, 1])], {}, np.uint8([1, 0, 0])),
        ("is_infinite", [floats([NAN, -INF, 1])], {}, np.uint8([0, 1, 0])),
        ("squeeze", [MATRIX[None, :, None]], {"axes": [2]}, MATRIX[None]),
        ("clamp", [np.int8([-128, 5, 127])], {"min_value": 3.9, "max_value": 1e9}, np.int8([3, 5, 127])),
        ("pad", [np.uint64([1]), [1], [0]], {"value": 2**64 - 1}, np.uint64([2**64 - 1, 1])),
        ("pow", [np.uint8([3, 2]), np.uint8([4, 8])], {}, np.uint8([81, 0])),
        ("max_pool2d", [np.int64([[[[-(2**40), -5]]]])], {}, np.int64([[[[-5]]]])),
        ("prelu", [np.int8([-2, 3]), np.int8([[1], [4]])], {}, np.int8([[-2, 3], [-8, 3]])),
        ("reduce_sum_square", [MATRIX], {"axes": []}, MATRIX**2),
        (
            "quantize_linear",
            [floats([3e9, -7, 5e9]), floats([1]), np.uint32([5])],
            {},
            np.uint32([3e9 + 5, 0, 2**32 - 1]),
        ),
        (
            "dequantize_linear",
            [np.uint32([2**32 - 1, 0]), floats([1]), np.uint32([2])],
            {},
            floats([2**32, -2]),
        ),
    ],
)
def test_what_the_conformance_cases_lack(name, arguments, options, expected, backend):
    assert_equal(one(name, *arguments, **options, backend=backend), expected)


def test_an_lstms_output_gate_peeps_at_the_cell_before_the_step():
    x, w, r, h, c, p = (
        values(*shape, seed=n) for n, shape in enumerate([(1, 3), (8, 3), (8, 2), (1, 2), (1, 2), (6,)])
    )
    i, o, f, g = np.split(x @ w.T + h @ r.T, 4, axis=1)
    i, o, f = (
        1 / (1 + np.exp(-(gate + peep * c))) for gate, peep in zip((i, o, f), np.split(p, 3), strict=True)
    )
    cell = f * c + i * np.tanh(g)
    assert_close(one("lstm_cell", x, w, r, h, c, 2, peephole_weight=p), (o * np.tanh(cell), cell), scale=10)


def test_a_long_recurrent_layer(backend):
    x, w, r = values(50, 2, 3), values(2, 12, 3, seed=1), values(2, 12, 4, seed=2) / 2
    options = {
        "direction": "bidirectional",
        "linear_before_reset": True,
        "return_y_h": True,
        "backend": "reference",
    }
    found = one("gru", x, w, r, 50, 4, direction="both", return_sequence=True, backend=backend)
    assert_close(found, ck.ops.gru(x, w, r, **options)[::-1], scale=100)


def test_the_support_limits_say_what_the_builder_does(context):
    limits = context.op_support_limits()
    assert limits["conv2d"]["filter"] == {
        "data_types": ["float32", "float16"],
        "rank_range": {"min": 4, "max": 4},
    }
    assert limits["lesser"]["output"]["data_types"] == ["uint8"] and set(TRANSLATIONS) < set(limits)
    builder = context.create_graph_builder()
    for name, translation in TRANSLATIONS.items():
        required = [n for n, p in translation.parameters.items() if p.is_input]
        if set(required) <= {"input", "a", "b"}:
            operand = limits[name][required[0]]
            for dtype in limits["input"]["data_types"]:
                x = builder.input(f"{name} {dtype}", [2] * max(operand["rank_range"]["min"], 2), dtype)
                if dtype in operand["data_types"]:
                    assert (
                        getattr(builder, name)(*[x] * len(required)).data_type
                        in limits[name]["output"]["data_types"]
                    )
                else:
                    with pytest.raises(ck.InvalidArgument, match=dtype):
                        getattr(builder, name)(*[x] * len(required))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", builder_models.NETWORKS)
def test_a_network_matches_its_onnx_twin(name, layout, compiling_backend):
    twin, feeds = builder_models.NETWORKS[name][0](layout), networks.image_feeds(2, layout)
    run = builder_models.built(name, twin, layout, feeds["input"].shape, compiling_backend, 2)
    assert_close(run(feeds), ck.load(twin, backend=compiling_backend)(feeds["input"]), scale=10)


def test_the_example(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["example", "cpu"])
    example = runpy.run_path(
        str(Path(__file__).parents[2] / "examples/webnn_squeezenet.py"), run_name="__main__"
    )
    assert capsys.readouterr().out.startswith("class ")
    twin, image = networks.squeezenet("NHWC"), networks.image_feeds(1, "NHWC")["input"]
    weights = weights_of(twin)
    found = example["classify"](image, lambda shape: next(weights).reshape(shape), "cpu")
    assert_close(found, ck.load(twin, backend="cpu")(image), scale=10)


def test_a_tensors_shape_is_read_once():
    context = webnn.ML().create_context(backend="reference")
    assert context.create_tensor(iter([2, 3])).shape == (2, 3)
    assert context.create_tensor(3).shape == (3,)
