"""Graphs that ONNX Runtime runs, whether or not the standard allows them, give its results."""

import pickle
import warnings

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import TensorProto, helper

import crosskern as ck
from tests.arrays import INT64_MAX, INT64_MIN, assert_close, assert_equal, floats, values
from tests.models import parsed
from tests.peer import assert_as_in_onnx_runtime

IMAGE = values(2, 2, 4, 4)
UNARY = "(float[] x) => (float[] y)"
BINARY = "(float[] x, float[] w) => (float[] y)"

# By name: the opset, the graph, and its inputs.
FORMS = {
    "early layer norm": (11, BINARY + "{ y = LayerNormalization(x, w) }", IMAGE, values(4)),
    "early thresholded relu": (8, UNARY + "{ y = ThresholdedRelu(x) }", IMAGE),
    "early mvn": (8, UNARY + "{ y = MeanVarianceNormalization(x) }", IMAGE),
    "early mvn with its attributes": (
        7,
        UNARY + "{ y = MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x) }",
        IMAGE,
    ),
    "mvn of three axes": (13, UNARY + "{ y = MeanVarianceNormalization(x) }", IMAGE[0]),
    **{
        f"tf_half_pixel_for_nn at {opset}": (
            opset,
            BINARY + '{ y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, , w) }',
            values(2, 3),
            floats([1, 2]),
        )
        for opset in (13, 19)
    },
    "crop by scales": (
        19,
        BINARY + """<float[4] roi = {0, 0.25, 1, 0.75}>
        { y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, w) }""",
        values(2, 5),
        floats([1, 1.5]),
    ),
    **{
        f"{pool} with pads and {auto_pad}": (
            19,
            UNARY + f'{{ y = {pool}<kernel_shape=[3, 3], pads=[2, 0, 1, 1], auto_pad="{auto_pad}">(x) }}',
            IMAGE,
        )
        for pool in ("MaxPool", "AveragePool", "LpPool")
        for auto_pad in ("VALID", "SAME_UPPER")
    },
    "pool with empty lists": (12, UNARY + "{ y = MaxPool<kernel_shape=[2, 2], pads: ints = []>(x) }", IMAGE),
    **{
        f"{op} with empty lists": (
            13,
            BINARY + f"{{ y = {op}<pads: ints = [], strides: ints = [], dilations: ints = []>(x, w) }}",
            IMAGE,
            values(2, 2, 3, 3),
        )
        for op in ("Conv", "ConvTranspose")
    },
    "split by its outputs alone": (18, UNARY + "{ z, y = Split(x) }", values(4)),
    "vector for gemm": (13, BINARY + "{ y = Gemm(x, w) }", values(3), values(3, 2)),
    "transposed vector for gemm": (13, BINARY + "{ y = Gemm<transA=1>(x, w) }", values(3), values(1, 2)),
    "axis of a scalar": (13, UNARY + "{ y = ReduceL2<axes=[-1]>(x) }", np.array(-2, "float32")),
    "empty operand of more axes": (
        13,
        BINARY + "{ y = Concat<axis=-1>(x, w, w) }",
        values(2, 0, 4),
        values(2, 3),
    ),
    "empty squeeze": (12, UNARY + "{ y = Squeeze<axes: ints = []>(x) }", values(1, 3, 1)),
    "repeated squeeze": (12, UNARY + "{ y = Squeeze<axes=[0, 0]>(x) }", values(1, 3, 1)),
    "empty split": (13, UNARY + "<int64[0] s = {}> { y, z = Split(x, s) }", values(4)),
    "empty first operand": (13, BINARY + "{ y = Concat<axis=0>(x, w, x) }", values(0, 5), values(2, 3)),
    "only empty operands": (13, BINARY + "{ y = Concat<axis=1>(x, w) }", values(5, 0), values(3, 0)),
    "-1 beside a 0": (
        14,
        "(float[] x, int64[] w) => (float[] y) { y = Reshape<allowzero=1>(x, w) }",
        values(0, 3, 4),
        np.array([0, 2, -1]),
    ),
    "repeated axes": (11, UNARY + "{ y = ReduceMean<axes=[1, -3, 3], keepdims=0>(x) }", IMAGE),
    "batch norm by position": (
        7,
        BINARY + "{ v = Abs(w) y = BatchNormalization<spatial=0>(x, w, w, v, v) }",
        IMAGE,
        values(2, 4, 4) + 3,
    ),
    "wide slope": (16, BINARY + "{ y = PRelu(x, w) }", values(1, 3), values(2, 4, 3)),
    **{
        f"stash_type={code}": (17, BINARY + f"{{ y = LayerNormalization<stash_type={code}>(x, w) }}",
                               IMAGE, values(4))
        for code in (10, 11)
    },
    "one element for a scalar": (13, "(float x) => (float[] y) { y = Neg(x) }", values(1, 1)),
    "loop with neither bound": (
        18,
        UNARY + """{ y = Loop("", "", x) <body = b (int64 i, bool c, float[2] t) => (bool go, float[2] u)
            <float half = {0.5}>
            { u = Mul(t, half) m = ReduceMax<keepdims=0>(u) go = Greater(m, half) }> }""",
        floats([8, 4]),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FORMS)
def test_form(name, backend):
    opset, text, *arrays = FORMS[name]
    assert_as_in_onnx_runtime(parsed(text, opset), backend, dict(zip("xw", arrays, strict=False)))


def test_concat_counts_its_axis_in_the_lowest_rank():
    with pytest.raises(ck.InvalidArgument, match=r"inputs\[0\] has shape \(2, 3, 0\); expected \(2, 3\)"):
        ck.ops.concat(values(2, 3, 0), values(2, 3), axis=-1, backend="reference")


def test_stash_type_float64_takes_the_statistics_in_it():
    proto = parsed(BINARY + "{ y = LayerNormalization<stash_type=11, epsilon=0.0>(x, w) }")
    x = floats([1, 2, 4]) + 2**23
    exact = (x - x.mean(dtype="float64")) / x.std(dtype="float64")
    assert_close(ck.load(proto, backend="cpu")(x, np.ones(3, "float32")), exact.astype("float32"))


def test_one_name_for_sizes_that_are_equal_in_some_runs(backend):
    proto = parsed("(float[n, n] x, float[n] w) => (float[] y) { y = Mul(x, w) }")
    shapes = [(3, 3, 3), (2, 4, 4), (5, 5, 5), (3, 2, 1), (4, 4, 4)]
    runs = [{"x": values(rows, columns), "w": values(size)} for rows, columns, size in shapes]
    model = assert_as_in_onnx_runtime(proto, backend, *runs)
    with pytest.raises(ck.InvalidArgument, match=r"Mul node #0: .* do not broadcast"):
        model(values(2, 2), values(3))


DEFAULTS = parsed("""(float[n] x, float[1] gain, int64[1] end) => (float[m] y)
    <float[1] gain = {2}, int64[1] end = {2}, int64[1] start = {0}>
    { t = Mul(x, gain) y = Slice(t, start, end) }""")


def test_defaults_may_be_fed(backend):
    x, gain, end = {"x": values(5)}, {"gain": floats([3])}, {"end": np.array([4])}
    model = assert_as_in_onnx_runtime(DEFAULTS, backend, x, x | gain, end | x, x | gain | end, x)
    assert list(model.inputs) == ["x"]
    assert_equal(pickle.loads(pickle.dumps(model)).run(x | gain)["y"], values(5)[:2] * 3)
    assert "reads   float32[5], strides [0], in input 1" in model.explain(x | gain)
    with pytest.raises(ck.InvalidArgument, match=r"'gain' has shape \(2,\); expected \(1,\)"):
        model.run(x | {"gain": values(2)})
    with pytest.raises(ck.InvalidArgument, match="'start' is unknown"):
        model.run(x | {"start": np.array([1])})


def test_check_feeds_defaults_too():
    assert ck.check(ck.load(DEFAULTS), {"x": values(5), "gain": floats([3])}, backends=["cpu"]).ok


@pytest.mark.parametrize("code", ["STRING", "BFLOAT16", "INT4", "COMPLEX64", "FLOAT8E5M2"])
def test_an_unused_constant_may_have_any_type(code):
    unused = helper.make_tensor("unused", getattr(TensorProto, code), [1], [b"a" if code == "STRING" else 1])
    proto = parsed(UNARY + "{ y = Neg(x) }")
    proto.graph.initializer.append(unused)
    proto.graph.input.append(helper.make_tensor_value_info("unused", unused.data_type, [1]))
    proto.graph.node.append(helper.make_node("Constant", [], ["also unused"], value=unused))
    assert_equal(ck.load(proto, backend="reference")(values(2)), -values(2))


def test_an_output_that_is_listed_twice_comes_twice(backend):
    model = ck.load(parsed("(float[n] x) => (y, y, z) { y = Neg(x) z = Abs(x) }"), backend=backend)
    first, second, third = model(floats([1]))
    assert_equal((first, second, third), (floats([-1]), floats([-1]), floats([1])))
    assert not np.shares_memory(first, second)


def test_external_data_without_a_length_and_in_a_sparse_constant(tmp_path):
    def external(array, name, offset):
        tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.external_data.add(key="location", value="data")
        tensor.external_data.add(key="offset", value=str(offset))
        return tensor

    weights, present, places = values(4), floats([5, 7]), np.array([1, 3])
    (tmp_path / "data").write_bytes(weights.tobytes() + present.tobytes() + places.tobytes() + b"more")
    sparse = helper.make_sparse_tensor(external(present, "", 16), external(places, "", 24), [4])
    proto = parsed(UNARY + "{ y = Sum(x, w, s) }")
    proto.graph.initializer.append(external(weights, "w", 0))
    proto.graph.node.append(helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    assert_equal(ck.load(path, backend="reference")(floats([1])), weights + floats([1, 6, 1, 8]))
    (tmp_path / "data").write_bytes(bytes(30))
    with pytest.raises(ck.InvalidArgument, match="cut short"):
        ck.load(path)


def test_the_highest_import_binds_in_a_function_too():
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 13, "mine" : 1]>
        g (float[2, 2, 3] x) => (y) { y = mine.F(x) }
        <domain: "mine", opset_import: ["" : 11, "ai.onnx" : 13, "" : 12]>
        F (a) => (b) { b = Softmax<axis=1>(a) }""")
    x = values(2, 2, 3)
    assert_close(ck.load(proto, backend="reference")(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))


def loop_of_six(condition):
    return parsed(f"""(float[1] x) => (float[1] y) <int64 six = {{6}}, float[1] one = {{1}}> {{
        y = Loop(six, "", x) <body = b (int64 i, bool c, float[1] t) => (bool go, float[1] u)
            {{ u = Add(t, t) go = {condition} }}> }}""")


def test_a_loop_that_means_to_break_keeps_to_the_standard_and_warns(backend):
    with pytest.warns(RuntimeWarning, match="Loop node #0: it has no cond input") as caught:
        model = ck.load(loop_of_six("Less(u, one)"), backend=backend)
    assert caught[0].filename == __file__
    assert_equal(model(floats([1])), floats([64]))
    with warnings.catch_warnings(action="error"):
        ck.load(loop_of_six("Identity(c)"), backend=backend)


WRAPPING = {
    "hash": "p = Mul(k, large) q = Div(p, word) e = Mod(q, five)",
    "sum": "e = Add(k, one)",
    "negation": "p = Neg(k) e = Min(p, five)",
    "comparison": "p = Mul(k, k) c = Less(p, zero) e = Where(c, one, five)",
    "maximum": "p = Mul(k, k) b = Concat<axis=0>(p, one) e = ReduceMax(b)",
    "product": "b = Concat<axis=0>(k, k, k) p = ReduceProd(b) e = Max(p, one)",
    "shape": "n = Shape(x) p = Mul(n, large) q = Div(p, word) e = Mod(q, five)",
    "squares": "p0 = Add(k, one) "
    + "".join(f"q{n} = Mul(p{n}, p{n}) p{n + 1} = Add(q{n}, k) " for n in range(40))
    + "e = Mod(p40, five)",
}


@pytest.mark.parametrize("name", WRAPPING)
def test_shape_arithmetic_wraps(name, backend):
    """The bound of the slice is worked out with the sizes, and the same number as data by a kernel."""
    proto = parsed(f"""(int64[1] k, float[n] x) => (float[m] y, int64[1] e)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] five = {{5}}, int64[1] word = {{4294967296}},
         int64[1] large = {{6364136223846793005}}> {{ {WRAPPING[name]} y = Slice(x, zero, e) }}""")
    model, referee = ck.load(proto, backend=backend), onnx.reference.ReferenceEvaluator(proto)
    for size, k in enumerate([0, 1, 7, 3037000500, INT64_MAX, 2, INT64_MIN, -(2**40) - 1], 3):
        feeds = {"k": np.array([k]), "x": values(size)}
        with np.errstate(over="ignore"):
            [end] = referee.run(["e"], feeds)
        assert_equal(tuple(model.run(feeds).values()), (feeds["x"][: end[0]], end))


ATAN2 = """(float[n] y, float[n] x) => (float[n] angle) <float zero = {0}, float pi = {3.1415927}> {
    q = Div(y, x) a = Atan(q) left = Less(x, zero) up = Greater(y, zero) %s }"""
SPELLINGS = {
    "PyTorch": "p = Add(a, pi) m = Sub(a, pi) w = Where(up, p, m) angle = Where(left, w, a)",
    "by hand": "m = Neg(pi) s = Where(up, pi, m) t = Where(left, s, zero) angle = Add(a, t)",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_exported_atan2_has_its_value_at_the_origin(spelling, backend):
    y, x = floats([0, -0.0, 0, -0.0, 1, -1, 2, np.nan]), floats([0, 0, -0.0, -0.0, 0, -3, -1, 0])
    assert_close(ck.load(parsed(ATAN2 % SPELLINGS[spelling]), backend=backend)(y, x), np.arctan2(y, x))


@pytest.mark.parametrize("guard", ["Identity(b)", "Where(bad, zero, b)"])
@pytest.mark.parametrize("transform", ["STFT(signal, step, , length)", "DFT<axis=-2, onesided=1>(signal)"])
def test_the_phase_of_a_negative_real_bin_is_pi(transform, guard, backend):
    proto = parsed(
        f"""(float[1, 5, 1] signal) => (angle) <float zero = {{0}}, float pi = {{3.1415927}},
        int64 step = {{1}}, int64 length = {{5}}, int64 real = {{0}}, int64 imaginary = {{1}}> {{
        s = {transform} t = Squeeze(s) x = Gather<axis=1>(t, real) y = Gather<axis=1>(t, imaginary)
        q = Div(y, x) a = Atan(q) left = Less(x, zero) up = Greater(y, zero) p = Add(a, pi) m = Sub(a, pi)
        w = Where(up, p, m) b = Where(left, w, a) {"bad = IsNaN(b)" * ("bad" in guard)} angle = {guard} }}""",
        17,
    )
    signal = floats([-3, 1, -2, 4, -5])
    assert_close(
        ck.load(proto, backend=backend)(signal[None, :, None]), np.angle(np.fft.rfft(signal)), scale=10
    )


def test_any_other_atan2_keeps_the_files_value_on_the_negative_axis():
    feeds = {"y": floats([0, -0.0]), "x": floats([-1, -1])}
    assert_as_in_onnx_runtime(parsed(ATAN2 % SPELLINGS["PyTorch"]), "reference", feeds)


@pytest.mark.parametrize(
    "rest",
    [
        "angle = Where(left, zero, a)",
        "p = Add(a, pi) w = Where(left, p, a) bad = IsNaN(w) angle = Where(bad, zero, w)",
    ],
)
def test_other_arctangents_of_0_over_0_are_left_as_they_are(rest):
    assert_as_in_onnx_runtime(
        parsed(ATAN2 % rest), "reference", {"y": floats([0, 0]), "x": floats([0, -0.0])}
    )


def test_a_refusal_has_a_line_for_each_operator():
    nodes = " ".join(f"t{n + 1} = mine.{'Odd' if n % 3 else 'Even'}(t{n})" for n in range(120))
    with pytest.raises(ck.Unsupported) as caught:
        ck.load(parsed(f"(float[2] t0) => (y) {{ {nodes} y = mine.Last(t120) }}"), backend="cpu")
    _, even, odd, last = str(caught.value).splitlines()
    assert even.startswith("  40 Even nodes (#0, #3, #6, ...): it is not supported")
    assert odd.startswith("  80 Odd nodes (#1, #2, #4, ...)") and last.startswith("  Last node #120: ")


def test_a_file_in_onnx_runtimes_format_is_named_as_such(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.ort"), 4
    onnxruntime.InferenceSession(parsed(UNARY + "{ y = Neg(x) }").SerializeToString(), options)
    with pytest.raises(ck.InvalidArgument, match=r"ONNX Runtime's own \.ort format"):
        ck.load(tmp_path / "model.ort")


def test_an_input_of_strings_is_refused_by_name():
    proto = parsed("(string[2] x) => (bool[2] y) { y = Equal(x, x) }")
    with pytest.raises(ck.Unsupported, match=r"input 'x'.*string"):
        ck.load(proto, backend="reference")
