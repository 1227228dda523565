"""Layers that the cpu backend has a way of its own for. Each test also sees that it takes that way."""

import math
import platform
import re
from unittest import mock

import numpy as np
import pytest

import crosskern as ck
from bench.networks.builder import GraphBuilder
from crosskern import ops
from crosskern_cpu import jit, planning
from crosskern_cpu.kernels import winograd
from crosskern_cpu.kernels.product import Packed
from tests import variants
from tests.arrays import assert_close, assert_equal, channels_last, floats, integers, values


@pytest.fixture(autouse=True)
def room_for_kernels(monkeypatch):
    """Earlier tests in the process may have used it up."""
    monkeypatch.setattr(planning, "MOST_KERNELS", math.inf)


def compiled(function, *inputs, math="fast", compare=assert_equal):
    """With guards around each buffer. Returns the primitives that have run."""
    model = ck.compile(function, backend=variants.register("cpu-tuned"), math=math)
    compare(model(*inputs), ck.compile(function, backend="reference")(*inputs))
    return [node.primitive for node in model._executors[0].plans[0].graph.nodes]


def names(primitives):
    return [type(primitive).__name__ for primitive in primitives]


def close(actual, expected):
    assert_close(actual, expected, scale=20)


@pytest.mark.parametrize(
    ("shape", "taps", "group", "options"),
    [
        ((2, 9, 17, 19), (3, 3), 19, {"pads": 1}),
        ((1, 5, 3, 272), (7, 7), 272, {"pads": 3}),
        ((1, 11, 23, 16), (3, 5), 16, {"pads": (0, 3, 2, 1), "strides": (3, 2), "dilations": 2}),
        ((2, 40, 17), (31,), 17, {"pads": 15}),
        ((1, 4, 5, 9, 16), (3, 2, 1), 16, {"pads": 1}),
        ((1, 7, 14, 20), (3, 3), 5, {"pads": 1, "strides": 2}),
        ((1, 6, 9, 18), (3, 3), 9, {"pads": 1}),
    ],
)
def test_narrow_groups_have_their_channels_in_the_lanes(shape, taps, group, options):
    w, b = integers(shape[-1], shape[-1] // group, *taps), integers(shape[-1])

    def layer(x):
        return ops.conv(x, w, b, group=group, layout="NHWC", **options)

    assert "Depthwise" in names(compiled(layer, integers(*shape)))
    assert "Depthwise" in names(compiled(lambda x: ops.gelu(layer(x) / 8), integers(*shape), compare=close))


def test_an_infinite_weight_meets_the_padding_as_in_any_convolution():
    w = np.ones((16, 1, 3, 3), "float32")
    w[3, 0, 0, 0] = np.inf
    compiled(lambda x: ops.conv(x, w, group=16, pads=1, layout="NHWC"), abs(integers(1, 4, 9, 16)) + 1)
    compiled(lambda x: ops.conv(x, w, group=16, pads=1), abs(integers(1, 16, 30, 40)) + 1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "taps", "options"),
    [
        ((2, 5, 70, 61), (3, 3), {"pads": (1, 0, 2, 3), "dilations": (1, 2)}),
        ((2, 5, 70, 61), (3, 3), {"strides": (2, 1)}),
        ((1, 9, 50, 41), (5, 1), {"pads": (2, 0, 2, 0)}),
        ((1, 5, 4500), (4,), {"pads": (21, 2), "dilations": 7}),
        ((2, 37, 300), (3,), {"pads": 1}),
        ((1, 3, 9, 20, 35), (2, 3, 2), {"pads": 1}),
    ],
)
def test_a_lone_depthwise_convolution_stays_in_nchw(shape, taps, options, dtype):
    channels = shape[1]
    w, b, x = (integers(*each).astype(dtype) for each in ((channels, 1, *taps), (channels,), shape))
    with mock.patch.object(planning, "planar_step", wraps=planning.planar_step) as step:
        assert names(compiled(lambda x: ops.conv(x, w, b, group=channels, **options), x)) == ["Window"]
    assert step.called


def test_past_the_most_kernels_a_lone_depthwise_convolution_takes_the_general_one(monkeypatch):
    monkeypatch.setattr(planning, "MOST_KERNELS", 0)
    w, x, counts = integers(11, 1, 3, 3), integers(1, 11, 50, 61), set()
    for dilation in 1, 2, 3:
        compiled(lambda x, d=dilation: ops.conv(x, w, group=11, pads=1, dilations=d), x)
        counts.add(jit.compiled_count())
    assert len(counts) == 1


@pytest.mark.parametrize("pool", [ops.max_pool, ops.average_pool])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2), (30, 1)])
def test_the_tasks_of_a_long_row_meet_without_a_seam(pool, taps, stride):
    x = values(1, 2, 9000)
    x[0, 1, 4096 * stride] = np.nan
    compiled(lambda x: pool(x, kernel_shape=taps, strides=stride, pads=2), x, compare=close)


@pytest.mark.parametrize("columns", [3, 12, 24, 58])
@pytest.mark.parametrize("space", [(1, 1), (2, 5), (7, 7), (3, 50)])
def test_a_tile_runs_over_the_ends_of_lines_and_images(space, columns):
    w, x = integers(columns, 9, 3, 2), integers(3, *space, 9)
    compiled(lambda x: ops.conv(x, w, pads=(1, 1, 2, 0), strides=(1, 2), layout="NHWC"), x)
    compiled(lambda x: ops.gelu(ops.conv(x, w / 8, pads=1, layout="NHWC")), x, compare=close)


@pytest.mark.parametrize("depth", [1, 7, 8, 4099])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "int8")])
def test_a_plan_made_for_one_row_sums_it_in_chains_and_serves_any_number(depth, dtypes):
    w, graph = integers(depth, 45).astype(dtypes[1]), GraphBuilder()
    x = graph.input("x", ("rows", depth), dtypes[0])
    product = graph.node(
        "MatMul" if "float32" in dtypes else "MatMulInteger", x, graph.initializer(w, w.dtype)
    )
    graph.node("Cast", product, to=1)
    proto = graph.model("product", "y", [None] * 2)
    model, exact = (ck.load(proto, backend=name) for name in (variants.register("cpu-tuned"), "reference"))
    for rows in 1, 2, 5, 7, 9, 25:
        x = abs(integers(rows, depth)).astype(dtypes[0])
        assert_equal(model(x), exact(x))
    [plan] = model._executors[0].plans
    assert plan.graph.nodes[-1].primitive.tile.chains > 1


def test_the_small_steps_of_a_loop_are_vectorised(monkeypatch):
    steps, loop_body = [], planning.loop_body

    def record(*arguments):
        with mock.patch.object(planning, "_linked", wraps=planning._linked) as linked:
            program = loop_body(*arguments)
        steps.extend(linked.call_args.args[1])
        return program

    monkeypatch.setattr(planning, "loop_body", record)
    w, x = values(1, 64, 16) / 8, values(100, 1, 16)
    model, exact = (ck.compile(lambda x: ops.lstm(x, w, w), backend=name) for name in ("cpu", "reference"))
    close(model(x), exact(x))
    lanes = [step.kernel.lanes for step in steps if hasattr(step.kernel, "formula")]
    assert lanes and min(lanes) > 1


def test_winograd_in_bands_serves_smaller_images_too(monkeypatch):
    monkeypatch.setattr(winograd, "usable_cores", lambda: 1)
    w, b = values(19, 19, 3, 3), values(19)
    graph = GraphBuilder()
    x = graph.input("x", ("batch", 19, "height", "width"))
    graph.node("Add", graph.node("Conv", x, graph.initializer(w), graph.initializer(b), pads=[2, 1, 0, 1]), x)
    proto = graph.model("layer", "y", [None] * 4)
    model, exact = (ck.load(proto, backend=name) for name in (variants.register("cpu-tuned"), "reference"))
    for batch, *space in (1, 83, 90), (2, 41, 13), (1, 5, 2), (1, 1, 1):
        x = values(batch, 19, *space)
        assert_close(model(x), exact(x), scale=500)
    assert len(model._executors[0].plans) == 1
    assert names(node.primitive for node in model._executors[0].plans[0].graph.nodes).count("ToTiles") > 2


def winograd_sides(primitives):
    return {step.filtering.side for step in primitives if isinstance(step, winograd.ToTiles)}


@pytest.mark.parametrize(
    ("shape", "side"),
    [((2, 7, 9, 16), 2), ((1, 13, 18, 38), 4), ((1, 90, 83, 18), 4), ((1, 13, 13, 17), None)],
)
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("int8", 5)])
def test_winograd_on_bytes_is_exact(shape, side, dtype, zero):
    random, scale, zero = np.random.default_rng(0), floats(0.01), np.array(zero, dtype)
    x = random.integers(0, 256, shape, "uint8").view(dtype)
    w = random.integers(-128, 128, (19, shape[-1], 3, 3), "int8")
    options = {"pads": (2, 1, 0, 1), "layout": "NHWC"}
    steps = compiled(lambda x: ops.conv_integer(x, w, zero, **options), x, math="strict")
    assert winograd_sides(steps) == ({side} if side and jit.host().byte_dot == "pmaddwd" else set())
    quantized = scale, zero, w, scale, np.array(0, "int8"), scale * 30, zero, values(19, dtype="int32") % 999
    compiled(lambda x: ops.qlinear_conv(x, *quantized, **options), x)


@pytest.mark.parametrize(("channels", "side"), [(114, 4), (116, 2), (1826, 2), (1828, None)])
def test_winograd_on_bytes_gives_way_before_it_overflows(channels, side):
    """The filters and images are the extremes of the sums, and of each transform."""
    x = np.full((3, 12, 12, channels), 255, "uint8")
    x[1, ::2, ::2] = x[1, 1::2, 1::2] = x[2, 2::4] = x[2, :, 2::4] = 0
    w = np.full((16, channels, 3, 3), -128, "int8")
    w[1], w[2, :, 1], w[3, :, 1, ::2], w[3, :, ::2, 1] = 127, 127, 127, 127
    steps = compiled(lambda x: ops.conv_integer(x, w, pads=1, layout="NHWC"), x)
    assert winograd_sides(steps) == ({side} if side and jit.host().byte_dot == "pmaddwd" else set())


@pytest.mark.parametrize("largest", [64, 65, 127])
def test_pairs_of_bytes_never_saturate(largest):
    w = np.full((40, 24), largest, "int8") * np.int8([1, -1] * 12)
    [*_, product] = compiled(lambda x: ops.matmul_integer(x, w), np.full((9, 40), 255, "uint8"))
    has_the_choice = jit.host().byte_dot == "pmaddwd" and jit.host().vector_bytes > 16
    assert (product.dot.instruction == "pmaddubsw") == (has_the_choice and largest == 64)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 7, 9, 64), (40, 64, 3, 3), {"pads": 1}),
        ((1, 9, 9, 256), (70, 128, 1, 1), {"strides": 2, "group": 2}),
        ((1, 1, 33, 192), (100, 192, 1, 1), {}),
    ],
)
def test_deep_products_of_bytes_use_amx_where_there_is_any(shape, filters, options):
    x, w = values(*shape, dtype="uint8"), values(*filters, dtype="int8")
    steps = compiled(lambda x: ops.conv_integer(x, w, layout="NHWC", **options), x)
    assert {step.tile.on_units for step in steps if isinstance(step, Packed)} == {jit.host().has_amx}
    scale, zero = floats(0.01), np.array(3, "uint8")
    quantized = scale, zero, w, scale, np.array(0, "int8"), scale * 30, zero
    compiled(lambda x: ops.qlinear_conv(x, *quantized, layout="NHWC", **options), x)


@pytest.mark.parametrize(
    "activation",
    [ops.gelu, ops.sigmoid, ops.swish, lambda x: ops.tanh(x) + 1, lambda x: 1 + ops.erf(x / math.sqrt(2))],
)
def test_quick_activations_are_good_to_3e_7_and_keep_what_is_not_finite(activation):
    x = floats([*np.linspace(-12, 12, 200001), -80, 80, -90, 90, -3e38, 3e38, -np.inf, np.inf, np.nan])
    quick, strict = (ck.compile(activation, backend="cpu", math=math)(x) for math in ("fast", "strict"))
    with np.errstate(all="ignore"):
        exact = ck.compile(activation, backend="reference")(x.astype("float64"))
    is_finite = np.isfinite(exact)
    assert_equal(quick[~is_finite], floats(exact[~is_finite]))
    assert np.all(abs(quick[is_finite] - exact[is_finite]) <= 3e-7 * np.maximum(abs(exact), 1)[is_finite])
    assert np.any(quick[is_finite] != strict[is_finite])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_activation_is_a_table(dtype):
    scale, zero = floats(0.05), np.array(7, dtype)

    def again(x, scale):
        return ops.dequantize_linear(ops.quantize_linear(x, scale, zero), scale, zero)

    def swish(x):
        x = ops.dequantize_linear(x.transpose(1, 0), scale, zero)
        return ops.quantize_linear(x * again(ops.sigmoid(x), scale / 9), scale, zero).transpose(1, 0)

    assert names(compiled(swish, values(37, 91, dtype=dtype))) == ["Gather"]


def test_a_function_of_two_tensors_of_bytes_is_no_table():
    def gate(x):
        x = ops.dequantize_linear(x, floats(2**-5))
        return ops.quantize_linear(ops.sin(x).astype("int32").astype("float32") + x.T, floats(0.25))

    assert "Gather" not in names(compiled(gate, values(50, 50, dtype="uint8")))


@pytest.mark.parametrize("shape", [(3, 70, 131), (1, 9, 2000), (2, 2001, 8)])
def test_large_transpositions(shape):
    x = values(*shape)
    compiled(lambda x, y: x.transpose(0, 2, 1) * 2 + y, x, values(*x.transpose(0, 2, 1).shape, seed=1))
    compiled(lambda x: x.transpose(0, 2, 1), values(*shape, dtype="int32"))


def test_a_long_formula_covers_rows_of_every_width():
    graph = GraphBuilder(opset=20)
    x, y = graph.input("x", ("rows", "columns")), graph.input("y", ("rows", 1))
    graph.node("Gelu", graph.node("Add", x, y))
    proto = graph.model("layer", "z", [None] * 2)
    model, exact = (ck.load(proto, backend=name) for name in (variants.register("cpu-tuned"), "reference"))
    for shape in (64, 300), *((3, columns) for columns in range(1, 130)):
        inputs = values(*shape), values(shape[0], 1)
        close(model(*inputs), exact(*inputs))
    assert len(model._executors[0].plans) == 1


def test_a_small_operand_does_not_keep_the_rows_short():
    steps = compiled(lambda x, means: x - means, values(2, 300, 6, 4), values(2, 1, 6, 1))
    assert names(steps) == ["Map", "Map"]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(70, 301), (500, 41)])
def test_large_reductions(shape, axis):
    x = values(*shape)
    x[3, 5], x[7], x[7, 9], x[11, 2] = np.nan, -np.inf, np.nan, np.inf
    compiled(lambda x: (ops.reduce_sum(x, [axis]), ops.reduce_max(x, [axis])), x)
    compiled(lambda x: ops.softmax(x, axis=axis), x, compare=close)


def test_a_channel_shuffle_keeps_the_channels_last():
    def shuffled(x):
        halves = x.transpose(0, 3, 1, 2).reshape(2, 2, 9, 5, 7)
        return halves.transpose(0, 2, 1, 3, 4).reshape(2, 18, 5, 7).transpose(0, 2, 3, 1)

    assert names(compiled(shuffled, values(2, 5, 7, 18))) == ["Map"]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_gathers_its_rows_as_it_blends_them(mode):
    x = channels_last(values(2, 20, 9, 11)).copy()
    steps = compiled(
        lambda x: ops.resize(x, sizes=[2, 20, 14, 7], mode=mode, layout="NHWC"), x, compare=close
    )
    assert names(steps).count("Blend") >= 2
    assert mode == "cubic" or len(steps) == 2


@pytest.mark.parametrize("width", [1, 37])
@pytest.mark.parametrize(("reduction", "dtype"), [("add", "float16"), ("mul", "int8"), ("min", "float32")])
def test_a_scatter_reduces_without_sorting(reduction, dtype, width):
    data, updates = values(9, width, dtype=dtype), values(300, width, dtype=dtype)
    indices, expected = (
        values(300, 1, dtype="int64") % 15 - 7,
        data.astype("float64" if "f" in dtype else dtype),
    )
    {"add": np.add, "mul": np.multiply, "min": np.minimum}[reduction].at(expected, indices[:, 0], updates)
    model = ck.compile(lambda x, at, by: ops.scatter_nd(x, at, by, reduction=reduction), backend="cpu")
    assert_equal(model(data, indices, updates), expected.astype(dtype))
    assert len(model._executors[0].plans[0].graph.nodes) <= 3
    indices[200] = 9
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        model(data, indices, updates)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_each_index_of_a_strip_is_checked(dtype):
    data, indices = values(50), (values(29, dtype="uint8") % 50).astype(dtype)
    indices[11] = -50
    compiled(ops.gather, data, indices)
    for place, index in (2, 50), (19, -51), (28, np.iinfo(dtype).min), (0, np.iinfo(dtype).max):
        with pytest.raises(ck.InvalidArgument, match="out of range"):
            ops.gather(data, np.where(np.arange(29) == place, index, indices), backend="cpu-tuned")


def test_attention_copies_keys_that_lie_apart():
    def attend(x):
        q, k, v = (x[:, :, part].transpose(0, 2, 1, 3) for part in range(3))
        return ops.attention(q, k, v)

    steps = compiled(attend, values(1, 203, 3, 2, 20), compare=close)
    assert names(steps) == ["Map", "Map", "Attention"]


@pytest.mark.parametrize("group", [1, 16])
def test_only_fast_math_takes_subnormal_weights_as_zero(group):
    w, x = np.full((16, 16 // group, 1, 2), 2.0**-130, "float32"), np.ones((1, 30, 31, 16), "float32")

    def layer(x):
        return ops.conv(x, w, group=group, layout="NHWC")

    fast, strict = (ck.compile(layer, backend="cpu", math=math)(x) for math in ("fast", "strict"))
    assert_equal(strict, np.full((1, 30, 30, 16), w[0].sum()))
    may_flush = platform.machine() in ("x86_64", "AMD64") and jit.host().converts_half
    assert_equal(fast, strict * (not may_flush))
    assert ops.mul(strict, floats(1), backend="cpu").all() and (w * 1).all()  # each thread has its mode back


def test_a_quick_sigmoid_keeps_its_digits_in_the_tail():
    x = np.linspace(-85, 20, 400001, dtype="float32")
    exact = 1 / (1 + np.exp(-x.astype("float64")))
    units = abs(ck.compile(ops.sigmoid, backend="cpu")(x) - exact) / np.spacing(floats(exact))
    assert np.all(units <= 3 + abs(x) / 4), (units - abs(x) / 4).max()


@pytest.mark.parametrize("width", [41, 121, 224])
def test_a_mean_of_equal_numbers_is_that_number(width):
    x = np.arange(256, dtype="float32")[:, None, None].repeat(width, 2)
    compiled(lambda x: (ops.reduce_mean(x, [2]), ops.average_pool(x, kernel_shape=width)), x)
    compiled(lambda x: ops.layer_normalization(x, np.ones(width, "float32"), epsilon=1e-12), x)


def dead_filter(group):
    w = np.random.default_rng(0).standard_normal((16, 16 // group, 1, 2), "float32")
    w[3] *= np.float32(1e-39)
    return lambda x: ops.conv(x * 100, w, group=group, layout="NHWC")


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (dead_filter(1), "Product"),
        (dead_filter(16), "Depthwise"),
        (lambda x: ops.conv(x, values(40, 1, 3, 3), group=40, pads=1), "Planar"),
        (lambda x: ops.resize(x, sizes=[1, 16, 51, 43], mode="linear", layout="NHWC"), "Gather"),
        (lambda x: ops.scatter_nd(x[0], np.array([[2]] * 40), x[0], reduction="add"), "Accumulate"),
    ],
)
def test_check_and_explain_see_what_really_runs(function, kernel):
    x = np.random.default_rng(0).standard_normal((1, 40, 31, 16), "float32")
    model = ck.compile(function, backend="cpu")
    assert ck.check(model, [x], backends=["cpu"]).ok
    explanation = str(model.explain({"x": x}))
    assert kernel in explanation
    assert not re.search(
        "writes.*constants|Depthwise" if "Map" in kernel else "writes.*constants", explanation
    )


@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "int8")])
def test_plans_for_one_row_and_for_many_share_their_weights(dtypes):
    w, multiply = values(512, 512, dtype=dtypes[1]), ops.matmul if "float32" in dtypes else ops.matmul_integer
    one, many = (compiled(lambda x: multiply(x, w), values(rows, 512, dtype=dtypes[0])) for rows in (1, 40))
    assert one[-1].tile.columns == many[-1].tile.columns


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_keeps_its_subnormal_weights(axis):
    scores = np.linspace(-110, -80, 1 << 14, dtype="float32")
    x = np.stack([scores, np.zeros_like(scores)], axis)
    weights = ops.softmax(x, axis=axis, backend="cpu").take(0, axis)
    np.testing.assert_array_max_ulp(weights, np.exp(scores.astype("float64")).astype("float32"), 2)
