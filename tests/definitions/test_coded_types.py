"""bfloat16, the small floats and the short integers, beside ml_dtypes and ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import crosskern as ck
from crosskern import ops
from crosskern.definitions.families import OPERATORS
from crosskern.definitions.parameters import Takes
from crosskern.ir.dtypes import BFLOAT16, CODED, FLOAT8E8M0, MINIFLOATS, PACKED_BITS, SHORT_INTEGERS, as_plain
from tests.arrays import assert_equal, floats, values
from tests.models import model, node, parsed
from tests.peer import assert_as_in_onnx_runtime

INT4, E5M2 = np.dtype("int4"), np.dtype("float8_e5m2")
code_of = helper.np_dtype_to_tensor_dtype


def every(dtype):
    count = 2 ** PACKED_BITS.get(dtype, 8 * dtype.itemsize)
    return np.arange(count).astype(f"u{dtype.itemsize}").view(dtype)


def around_ties(dtype):
    """Each value of the type, each point between two, the floats beside those, and what is out of range."""
    with np.errstate(all="ignore"):
        points = every(dtype).astype("float64")
        points = np.unique(points[np.isfinite(points)])
        points = np.concatenate(
            [points, [1.5 * points[-1] - 0.5 * points[-2]], (points[1:] + points[:-1]) / 2]
        )
        near = [np.nextafter(floats(points), np.float32(side)) for side in (-np.inf, np.inf)]
    found = np.concatenate([floats(points), *near, floats([0, 1e-42, 3.4e38, np.inf, np.nan])])
    return np.concatenate([found, -found])


def assert_same(actual, expected):
    """Also in the sign of a zero."""
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype("float32"), expected.astype("float32")
    assert_equal((actual, np.signbit(actual[actual == 0])), (expected, np.signbit(expected[expected == 0])))


def assert_converts(dtype, backend):
    x = around_ties(dtype)
    with np.errstate(all="ignore"):
        assert_same(ops.cast(every(dtype), to="float32", backend=backend), every(dtype).astype("float32"))
        if dtype in PACKED_BITS:  # which has no NaN
            x = x[~np.isnan(x)]
        assert_same(ops.cast(x, to=dtype, saturate=False, backend=backend), x.astype(dtype))
        if dtype != BFLOAT16:
            largest = float(ml_dtypes.finfo(dtype).max)
            assert_same(ops.cast(x, to=dtype, backend=backend), x.clip(-largest, largest).astype(dtype))


@pytest.mark.parametrize("dtype", [BFLOAT16, *MINIFLOATS], ids=str)
def test_every_float_and_every_tie(dtype):
    assert_converts(dtype, "reference")


def test_each_backend_converts_alike(compiling_backend):
    for dtype in BFLOAT16, *MINIFLOATS:
        assert_converts(dtype, compiling_backend)


@pytest.mark.parametrize("dtype", SHORT_INTEGERS, ids=str)
def test_a_short_integer_rounds_to_even_and_wraps(dtype):
    x = np.arange(-40, 40, 0.25, "float32")
    with ck.use("reference"):
        assert_same(ops.cast(x, to=dtype), np.rint(x).astype("int8").astype(dtype))
        assert_same(ops.cast(wide := values(99, dtype="int64"), to=dtype), wide.astype("int8").astype(dtype))
        stray_bits = np.arange(256, dtype="uint8").view(dtype)
        assert_equal(ops.cast(stray_bits, to="int32"), stray_bits.astype("int32"))


def test_a_wide_number_is_rounded_once():
    tie, above = 2**40 + 2**32, 2**40 + 2**33
    for dtype in "float64", "int64":
        x = np.array([tie - 1, tie, tie + 1, -tie - 1], dtype)
        assert ops.cast(x, to=BFLOAT16, backend="reference").tolist() == [2**40, 2**40, above, -above]


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_powers_of_two(saturate, round_mode):
    x = around_ties(FLOAT8E8M0)
    there = node("Cast", "x", "q", to=TensorProto.FLOAT8E8M0, saturate=saturate, round_mode=round_mode)
    proto = model([there, node("Cast", "q", "y", to=TensorProto.FLOAT)], {"x": x}, opset=24)
    with np.errstate(all="ignore"):
        y = assert_as_in_onnx_runtime(proto, "reference", {"x": x})(
            floats([2.0**-127, 2.0**127]).repeat(x.size // 2)
        )
    assert set(y.tolist()) == {2.0**-127, 2.0**127}


@pytest.mark.parametrize("dtype", [*SHORT_INTEGERS, *MINIFLOATS[:4]], ids=str)
@pytest.mark.parametrize("form", ["tensor", "axis", "blocks"])
def test_quantizing_there_and_back(dtype, form):
    shape, options = {
        "tensor": ((), {}),
        "axis": ((5,), {"axis": 0}),
        "blocks": ((5, 3, 2), {"axis": 1, "block_size": 4}),
    }[form]
    x, random = values(5, 11, 2) * 3, np.random.default_rng(0)
    zeros = random.choice(every(dtype), shape) if dtype in SHORT_INTEGERS else np.zeros(shape, dtype)
    constants = {"s": floats(random.uniform(0.01, 1, shape)), "z": np.asarray(zeros, dtype)}
    nodes = [
        node("QuantizeLinear", "x s z", "q", **options),
        node("DequantizeLinear", "q s z", "y", **options),
    ]
    assert_as_in_onnx_runtime(model(nodes, {"x": x}, constants=constants, opset=25), "reference", {"x": x})


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint16", "int16"])
@pytest.mark.parametrize("shape", [(), (7,)])
def test_onnx_runtimes_own_quantizers(dtype, shape):
    x = values(3, 7) * 9
    constants = {"s": abs(values(*shape)) + np.float32(0.1), "z": values(*shape, dtype="int8").astype(dtype)}
    names = "com.microsoft::QuantizeLinear", "com.microsoft::DequantizeLinear"
    nodes = [node(names[0], "x s z", "q"), node(names[1], "q s z", "y")]
    assert_as_in_onnx_runtime(model(nodes, {"x": x}, constants=constants), "reference", {"x": x})


def test_scales_of_coded_types():
    x, scale = (values(99) * 50).astype(BFLOAT16), np.array(0.3, BFLOAT16)
    with ck.use("reference"):
        codes = ops.quantize_linear(x, scale, output_dtype="int16")
        assert_equal(codes, np.rint((x / scale).astype("float32")).astype("int16"))
        assert_same(ops.dequantize_linear(codes, scale), (floats(codes) * floats(scale)).astype(BFLOAT16))
        fours, powers = every(MINIFLOATS[-1]), floats([0.25, 64]).astype(FLOAT8E8M0)
        y = ops.dequantize_linear(fours, powers, axis=0, block_size=8, output_dtype="float32")
        assert_equal(y, floats(fours) * floats(powers).repeat(8))
        assert_equal(
            floats(ops.quantize_linear(y, powers, axis=0, block_size=8, output_dtype=fours.dtype)),
            floats(fours),
        )


def moved(x):
    x = ops.transpose(ops.concat(ops.reshape(x, [4, -1]), ops.expand(x[:1], [1, 4]), axis=0))
    x = ops.gather(ops.tile(x, [2, 1]), np.array([7, 0]))
    return ops.gather_nd(ops.gather_elements(x, np.array([[1, 4], [3, 0]]), axis=1), np.array([[1], [0]]))


@pytest.mark.parametrize("dtype", CODED, ids=str)
def test_moving_keeps_the_bits(dtype):
    x = np.resize(every(dtype)[::-1], 16)
    expected = ck.compile(moved, backend="reference")(as_plain(x))
    for y in (
        ck.compile(moved, backend="reference")(x),
        ck.compile(lambda _: moved(x), backend="reference")(x),
    ):
        assert y.dtype == dtype
        assert_equal(as_plain(y), expected)


def test_a_tensor_stays_on_its_backend(backend):
    x = every(E5M2)[100:120]
    y = ck.tensor(x, backend=backend)[::-1]
    assert y.dtype == E5M2
    assert_same(y.numpy(), x[::-1])
    with pytest.raises(ck.Unsupported, match="DLPack"):
        np.from_dlpack(y)


def test_weights_and_constants():
    weights, nibbles = values(3, 4).astype(BFLOAT16), np.array([-8, 7, -1, 0], INT4)
    nodes = [
        node("Cast", "w", "wide", to=TensorProto.FLOAT),
        node("Constant", "", "c", value=numpy_helper.from_array(nibbles)),
        node("CastLike", "c x", "bias"),
        node("Gemm", "x wide bias", "y"),
    ]
    loaded = ck.load(
        model(nodes, {"x": values(2, 3)}, ["y", "c"], constants={"w": weights}), backend="reference"
    )
    y, c = loaded(x := values(2, 3))
    assert_equal(y, x @ floats(weights) + floats(nibbles))
    assert_same(c, nibbles)


def test_through_a_loop_and_a_branch():
    proto = parsed("""(bfloat16[n] x, bool c) => (y, all) {
        count = Constant <value = int64 {3}> ()
        last, all = Loop(count, "", x) <body = body (int64 i, bool on, bfloat16[n] a) => (on, b, a) {
            wide = Cast <to = 1> (a)  twice = Add(wide, wide)  b = Cast <to = 16> (twice)
        }>
        y = If(c) <then_branch = t () => (p) { p = Identity(last) },
                   else_branch = e () => (q) { q = Identity(x) }>
    }""")
    x = values(5).astype(BFLOAT16)
    y, stacked = ck.load(proto, backend="reference")(x, np.array(True))
    assert_same(y, x * BFLOAT16.type(8))
    assert_same(stacked, np.outer([1, 2, 4], floats(x)).astype(BFLOAT16))


def test_the_operators_that_take_them():
    """Any other refuses them by its signature. A new one here must never read their bits as numbers."""
    taking = {
        operator.name
        for operator in OPERATORS.values()
        for parameter in operator.parameters.values()
        if isinstance(parameter.kind, Takes) and set(parameter.kind.dtypes) & set(CODED)
    }
    assert " ".join(sorted(taking)) == (
        "cast cast_like concat dequantize_linear expand flatten gather gather_elements gather_nd identity "
        "quantize_linear reshape shape size slice split squeeze tile transpose unsqueeze"
    )


@pytest.mark.parametrize(
    "refused",
    [
        ops.relu,
        lambda x: ops.add(x, 0.1),
        lambda x: ops.equal(x, x),
        lambda x: ops.bitcast(x, to="uint8"),
        lambda x: ck.compile(lambda shape: ops.reshape(values(4), shape))(x),
        lambda x: ops.eye_like(values(2, 2), dtype=x.dtype),
        lambda x: ck.tensor(x).sum(),
    ],
)
@pytest.mark.parametrize("dtype", [INT4, E5M2], ids=str)
def test_anything_else_refuses_them(refused, dtype):
    with ck.use("reference"), pytest.raises(ck.Unsupported, match=dtype.name):
        refused(np.array([2, 2], dtype))


def test_a_model_is_refused_at_load_and_an_input_never_converted():
    with pytest.raises(ck.Unsupported, match="Neg node #0: x is bfloat16; expected one of float32"):
        ck.load(parsed("(bfloat16[n] x) => (y) { y = Neg(x) }"))
    loaded = ck.load(parsed("(float8e5m2[n] x) => (y) { y = Identity(x) }"), backend="reference")
    assert loaded.inputs == {"x": ck.Spec(["n"], E5M2)}
    for dtype in "float32", "uint8":
        with pytest.raises(ck.InvalidArgument, match=f"'x' is {dtype}; expected float8_e5m2"):
            loaded(np.ones(2, dtype))


def test_check_compares_them():
    assert ck.check(lambda x: ops.cast(x, to=INT4), [values(9).astype(BFLOAT16)], backends=["cpu"]).ok
