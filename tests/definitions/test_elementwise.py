"""Element-wise operators against NumPy, Python's integers and ONNX Runtime, beyond the node tests."""

import math
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.ir.expressions import operand
from crosskern.ir.formulas import Constants
from crosskern.passes.fusion import LONGEST_EXPRESSION
from crosskern.runtime import selection
from tests.arrays import FLOATS, SIGNED, UNSIGNED, assert_close, assert_equal, floats, values
from tests.cases.basics import edge_pairs, edges
from tests.models import model, node


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def assert_same_bits(actual, expected):
    """Which tells the zeros apart. A NaN's bits are free."""
    assert_equal(actual, expected)
    assert_equal(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED])
def test_integer_remainders(dtype):
    a, b = edge_pairs(dtype)
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    assert ops.mod(a, b).tolist() == [y and x % y for x, y in pairs]
    assert ops.mod(a, b, fmod=True).tolist() == [
        y and abs(x) % abs(y) * (-1 if x < 0 else 1) for x, y in pairs
    ]


def test_float_remainders_are_exact_at_any_ratio(backend):
    a, b = (values(3000, dtype="uint32", seed=seed).view(np.float32) for seed in (0, 1))
    usable = (abs(a) > 1e-30) & (abs(b) > 1e-30)  # so that no remainder is subnormal
    a, b = (np.concatenate([x[usable], edge]) for x, edge in zip((a, b), edge_pairs("float32"), strict=True))
    with np.errstate(invalid="ignore"):
        assert_same_bits(ops.mod(a, b, fmod=True, backend=backend), np.fmod(a, b))
        assert_same_bits(ops.mod(a, b, backend=backend), np.mod(a, b))


def test_a_remainder_of_free_sizes_makes_no_new_plan(monkeypatch):
    def whole_fours(x):
        size = ops.shape(x)
        return ops.slice(x, [0], ops.sub(size, ops.mod(size, 4)))

    function = ck.compile(whole_fours, backend="reference")
    function(values(9)), function(values(14))
    monkeypatch.setattr(selection.named("reference"), "compile", None)
    for size in 7, 16, 23:
        assert_equal(function(values(size)), values(size)[: size // 4 * 4])


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED])
def test_shifts_by_any_count(dtype):
    x, counts = edge_pairs(dtype)
    pairs = [(a, by if 0 <= by < 64 else 64) for a, by in zip(x.tolist(), counts.tolist(), strict=True)]
    assert_equal(ops.bit_shift(x, counts, direction="LEFT"), wrapped((a << by for a, by in pairs), dtype))
    assert_equal(ops.bit_shift(x, counts, direction="RIGHT"), wrapped((a >> by for a, by in pairs), dtype))


def test_every_float16_but_nan_keeps_its_bits(backend):
    bits = np.arange(2**16).astype(np.uint16)
    halves = bits.view(np.float16)
    assert_same_bits(ops.bitcast(bits, to="float16", backend=backend), halves)
    is_number = ~np.isnan(halves)
    assert_equal(ops.bitcast(halves, to="uint16", backend=backend)[is_number], bits[is_number])


def test_every_float32_keeps_its_bits(backend):
    bits = np.array([1, 0x80000000, 0x7F800001, 0xFFC12345, 0x3F800000], np.uint32)
    assert_equal(ops.bitcast(bits, to="float32", backend=backend).view(np.uint32), bits)
    assert_equal(ops.bitcast(bits.view(np.float32), to="uint32", backend=backend), bits)


def test_a_bool_is_a_byte():
    assert_equal(ops.bitcast(np.array([0, 1, -2], np.int8), to="bool"), [False, True, True])
    assert_equal(ops.bitcast(np.array([False, True]), to="uint8"), np.array([0, 1], np.uint8))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("less", np.less),
        ("greater", np.greater),
        ("less_or_equal", np.less_equal),
        ("greater_or_equal", np.greater_equal),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float64", "int64", "uint64"])
def test_comparisons(name, expected, dtype):
    assert_equal(getattr(ops, name)(*edge_pairs(dtype)), expected(*edge_pairs(dtype)))


def test_isinf_may_detect_nothing():
    x = edges("float32")
    assert_equal(ops.isinf(x, detect_negative=False, detect_positive=False), np.zeros(x.shape, bool))


def test_isinf_sees_float16_overflow_in_a_fused_chain(backend):
    function = ck.compile(lambda x: ops.isinf(ops.add(x, x)), backend=backend)
    assert_equal(function(np.array([1, 40000], np.float16)), [False, True])


def test_many_operands_broadcast_together():
    data = [values(*shape, seed=seed) for seed, shape in enumerate([(3, 1), (), (2, 1, 1), (4,)] * 2)]
    stacked = np.stack(np.broadcast_arrays(*data))
    for name in "max", "min", "sum", "mean":
        assert_equal(getattr(ops, name)(*data), getattr(stacked, name)(axis=0))


def test_a_float16_sum_is_rounded_once():
    large = np.array([60000], np.float16)
    assert_equal(ops.mean(large, large), large)
    assert_equal(ops.sum(large, large, -large), large)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_take_the_largest_numbers(dtype):
    top = np.finfo(dtype).max
    x = np.array([-top, top], dtype)
    for y in ops.gelu(x), ops.gelu(x, approximate="tanh"), ops.softplus(x), ops.mish(x), ops.swish(x):
        assert_equal(y, np.array([0, top], dtype))
    assert_equal(ops.softsign(x), np.array([-1, 1], dtype))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Elu", {"alpha": -0.5}),
        ("Selu", {}),
        ("Celu", {"alpha": 0.3}),
        ("Celu", {"alpha": -2.0}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("Mish", {}),
        ("Shrink", {"bias": -1.0, "lambd": 1.25}),
        ("Shrink", {"bias": 0.5, "lambd": -1.0}),
        ("ThresholdedRelu", {"alpha": -1.25}),
    ],
)
def test_activations_agree_with_onnx_runtime(op_type, attributes):
    x = np.linspace(-8, 8, 257, dtype=np.float32)
    proto = model([node(op_type, "x", "y", **attributes)], {"x": x}, opset=20)
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    assert_close(ck.load(proto, backend="reference")(x), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize(("bias", "lambd"), [(0, 0.5), (1.5, 1.5), (2, 2), (0.25, 1), (1, 300), (0, -300)])
def test_integers_shrink_exactly(dtype, bias, lambd):
    x, step = edges(dtype), Fraction(bias)
    exact = [math.trunc(a + step if a < -lambd else a - step if a > lambd else 0) for a in x.tolist()]
    assert_equal(ops.shrink(x, bias=bias, lambd=lambd), wrapped(exact, dtype))


def test_a_long_chain_of_approximations_is_not_too_deep():
    sine = operand(0, np.dtype("float32"))
    for _ in range(LONGEST_EXPRESSION):
        sine = sine.apply("sin")
    assert "sin" not in {instruction.op for instruction in Constants().formula(sine)}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: ops.prelu(values(3, 2), values(4)), r"^prelu: .*\(3, 2\).*\(4,\)"),
        (lambda: ops.celu(values(3), alpha=0), "^celu: alpha is 0"),
        (lambda: ops.gelu(values(3), approximate="fast"), "^gelu: approximate is 'fast'.*'tanh'"),
        (lambda: ops.shrink(edges("int8"), lambd=np.nan), "^shrink: .*lambd is nan"),
        (lambda: ops.bitcast(floats([1]), to="int16"), "^bitcast: to is int16.*32 bits"),
        (lambda: ops.bit_shift(1, 1, direction="left"), "^bit_shift: direction is 'left'.*'LEFT'"),
        (lambda: ops.less(edges("bool"), True), "^less: a is bool"),
        (lambda: ops.sum(values(2), values(), values(3)), "^sum: shapes .* do not broadcast"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function()
