"""The documented edge cases of numbers. Expected values follow from the specification's text."""

from functools import partial

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops, webnn
from tests.arrays import (
    INT64_MAX,
    INT64_MIN,
    SIGNED,
    TYPES,
    UNSIGNED,
    assert_close,
    assert_equal,
    floats,
    values,
)
from tests.variants import GPUS

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def on_each_backend(backend):
    with ck.use(backend):
        yield


def halves(elements):
    return np.array(elements, np.float16)


def test_nan_propagates():
    x = floats([NAN, 1])
    for y in ops.max(x, 0), ops.max(0, x), ops.min(x, 2), ops.min(2, x), ops.relu(x), ops.clip(x, 0, 2):
        assert_equal(y, x)
    rows = floats([[[NAN, 1, 2], [1, NAN, 2], [1, 2, NAN]]])
    pooled = ops.max_pool(rows, kernel_shape=3), ops.global_max_pool(rows)
    for y in *pooled, ops.reduce_max(rows, [2]), ops.reduce_sum(rows, [2]):
        assert_equal(y, floats([[[NAN]] * 3]))


def test_infinities_follow_ieee():
    assert_equal(ops.sub(floats([INF, INF, 1]), floats([INF, -INF, INF])), floats([NAN, INF, -INF]))
    assert_equal(ops.mul(floats([INF, 3e38]), floats([0, -2])), floats([NAN, -INF]))
    assert_equal(ops.div(floats([1, 1, 0, 1]), floats([0, -0.0, 0, INF])), floats([INF, -INF, NAN, 0]))


@pytest.mark.parametrize(
    ("function", "x"), [(lambda x: x * 0, INF), (lambda x: x - x, INF), (lambda x: ops.relu(x) * 0, NAN)]
)
def test_fast_math_hides_no_nan(function, x):
    assert_equal(ck.compile(function, math="fast")(floats([x, 1])), floats([NAN, 0]))


def test_a_scale_of_zero_folded_into_weights_hides_no_nan():
    model = ck.compile(lambda x: x @ floats([[1, 1], [1, 1]]) * floats([0, 2]), math="fast")
    assert_equal(model(floats([[INF, 1], [1, 1]])), floats([[NAN, INF], [0, 4]]))


def test_float16_accumulates_in_float32():
    ones = np.ones((1, 1, 4096), np.float16)  # a float16 sum of them would stop at 2048
    assert_equal(ops.reduce_sum(ones), halves([[[4096]]]))
    assert_equal(ops.matmul(ones[0], ones[0].T), halves([[4096]]))
    assert_equal(ops.conv(ones.reshape(1, -1, 1), ones.reshape(1, -1, 1)), halves([[[4096]]]))
    assert_equal(ops.global_average_pool(ones * 60000), halves([[[60000]]]))
    assert_equal(ops.average_pool(ones[..., :2] * 60000, kernel_shape=2), halves([[[60000]]]))


def test_float16_rounds_to_even_and_overflows():
    y = ops.add(halves([2048, 2048, 65504, 65504]), halves([1, 3, 15, 16]))
    assert_equal(y, halves([2048, 2052, 65504, INF]))


def test_an_explicit_cast_rounds_even_when_fused():
    model = ck.compile(lambda x: ops.cast(ops.cast(x, to="float16"), to="float32") + 1)
    assert_equal(model(floats([2049, 2051, 1e5])), floats([2049, 2053, INF]))


def test_an_explicit_cast_rounds_even_what_is_float16_already():
    model = ck.compile(lambda x: ops.cast(x + 1, to="float16") - x)
    assert_equal(model(halves([2048, 4])), halves([0, 1]))


def test_activations_do_not_overflow():
    x = floats([-3e38, -200, 200, 3e38])
    assert_close(ops.tanh(x), floats([-1, -1, 1, 1]))
    assert_close(ops.sigmoid(x), floats([0, 0, 1, 1]))
    assert_close(ops.softmax(x), floats([0, 0, 0, 1]))
    assert_close(ops.softmax(floats([-3e38, -3e38])), floats([0.5, 0.5]))


def test_pow_takes_a_negative_base_with_a_whole_exponent():
    assert_close(ops.pow(floats([-2] * 5), floats([3, 2, -1, 0, 0.5])), floats([-8, 4, -0.5, 1, NAN]))
    assert_close(ops.pow(floats([-1, -1]), np.array([2**24 + 1, 2**24], np.int32)), floats([-1, 1]))


def test_an_integer_root_truncates():
    squares = np.array([1000**2, 1000**2 - 1, 1001**2 - 1], "int32")
    assert_equal(ops.pow(squares, floats(0.5)), np.array([1000, 999, 1000], "int32"))


def test_int64_is_never_narrowed():
    x = np.array([2**53 + 1, -(2**32), 2**32 - 1])
    assert_equal(ops.add(x, 1), [2**53 + 2, 1 - 2**32, 2**32])
    assert_equal(ops.equal(x, np.array([2**53, 0, 2**32 - 1])), [False, False, True])
    assert_equal(ops.cast(x, to="bool"), [True, True, True])


def test_float64_is_exact_or_refused(backend):
    widened = ck.compile(
        lambda x: ops.cast(ops.cast(x, to="float64") + 1e-10 - 1, to="float32"), math="strict"
    )
    if backend in GPUS:
        with pytest.raises(ck.Unsupported, match="float64"):
            widened(floats([1]))
    else:
        assert_equal(widened(floats([1])), floats([1 + 1e-10 - 1]))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int8", [0, 127, -128, 127, -128, 1, -1]),
        ("uint8", [0, 255, 0, 255, 0, 1, 0]),
        ("int32", [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 1, -1]),
        ("uint32", [0, 2**32 - 1, 0, 2**32 - 1, 0, 1, 0]),
        ("int64", [0, INT64_MAX, INT64_MIN, 2**32, -(2**32), 1, -1]),
    ],
)
def test_a_cast_to_integers_saturates(dtype, expected):
    x = floats([NAN, INF, -INF, 2**32, -(2**32), 1.9, -1.9])
    assert_equal(ops.cast(x, to=dtype), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", SIGNED)
def test_integer_division_truncates_and_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([7, -7, 7, -7, 5, lowest], dtype), np.array([2, 2, -2, -2, 0, -1], dtype)
    assert_equal(ops.div(a, b), np.array([3, -3, -3, 3, 0, lowest], dtype))


def test_a_lone_batch_norm_subtracts_the_mean_first():
    statistics = [floats([value]) for value in (0.1, 0, 1e7, 1)]
    model = ck.compile(lambda x: ops.batch_normalization(x, *statistics, epsilon=0.0))
    assert_close(model(floats([[1e7 + 1], [1e7 - 3]])), floats([[0.1], [-0.3]]))


def test_the_last_of_repeated_indices_wins():
    x, indices = floats([[range(1, 301)]]), np.arange(300).reshape(1, 1, -1) % 2 * 3
    assert_equal(ops.max_unpool(x, indices, [1, 1, 4], kernel_shape=1), floats([[[299, 0, 0, 300]]]))


@pytest.mark.parametrize("index", [3, -4, 2**32, INT64_MIN])
@pytest.mark.parametrize("place", [np.asarray, ck.tensor])
def test_an_index_out_of_range_raises_and_leaves_the_model_usable(place, index):
    model = ck.compile(lambda indices: ops.gather(floats([5, 6, 7]), indices))
    with pytest.raises(ck.InvalidArgument, match=r"^gather: .*out of range"):
        np.asarray(model(place([0, index])))
    assert_equal(model(place([-3, 2])), floats([5, 7]))


@pytest.mark.parametrize("index", [2, 2**32])
def test_unpooling_out_of_range_raises(index):
    with pytest.raises(ck.InvalidArgument, match=r"^max_unpool: .*out of range"):
        ops.max_unpool(floats([[[1]]]), np.array([[[index]]]), kernel_shape=2)


def test_a_repeated_run_gives_the_same_bits():
    x, w = values(64, 3000) / 7, values(3000, 64) / 7
    model = ck.compile(lambda x: (x @ w, ops.reduce_sum(x)))
    first = model(x)
    for _ in range(5):
        assert_equal(model(x), first)


def test_every_float16_and_every_tie_between_two_converts_exactly():
    every = np.arange(2**16, dtype="uint16").view("float16")
    finite = np.sort(every[np.isfinite(every)]).astype("float32")
    ties = (finite[1:] + finite[:-1]) / 2
    around = np.concatenate(
        [ties, np.nextafter(ties, INF), np.nextafter(ties, -INF), floats([65520, -7e4, NAN])]
    )
    with np.errstate(over="ignore"):
        assert_equal(ops.cast(around, to="float16"), around.astype("float16"))
    assert_equal(ops.cast(every, to="float32"), every.astype("float32"))


@pytest.mark.parametrize(
    "nothing", [lambda x: x - x, lambda x: -x + x, lambda x: ops.abs(x) - ops.abs(x), lambda x: -x - -x]
)
def test_a_value_less_itself_is_nan_unless_it_is_finite(backend, nothing):
    x = floats([1, np.inf, -np.inf, np.nan, -3e38])
    assert_equal(ck.compile(nothing, backend=backend)(x), floats([0, np.nan, np.nan, np.nan, 0]))


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "max", "min", "l1", "l2", "sum_square", "log_sum_exp"]
)
@pytest.mark.parametrize("length", [3, 5003])
def test_nan_propagates_through_every_reduction_from_any_place(name, length):
    x = np.ones((4, length), "float32")
    x[[0, 1, 2], [0, length // 2, -1]] = NAN
    reduce = getattr(ops, f"reduce_{name}")
    for y in reduce(x, [1]), reduce(x.T.copy(), [0]):
        assert np.isnan(y).ravel().tolist() == [True, True, True, False]


@pytest.mark.parametrize("special", [NAN, INF, -INF])
@pytest.mark.parametrize("side", [8, 24])  # each size of Winograd's tile
def test_a_fast_convolution_hides_nothing(special, side):
    x, w = values(1, 32, side, side), values(32, 32, 3, 3)
    x[0, 5, 3, 4] = special
    y = ck.compile(lambda x: ops.conv(x, w, pads=1), math="fast")(x)
    assert not np.isfinite(y[0, :, 2:5, 3:6]).any()


def test_fast_attention_hides_no_nan():
    model = ck.compile(lambda q, k, v: ops.softmax(q @ k * 0.125) @ v, math="fast")
    for spoiled, reached in enumerate([np.s_[:, 3], np.s_[:], np.s_[..., 5]]):
        operands, expected = values(3, 2, 32, 32), np.zeros((2, 32, 32), bool)
        operands[spoiled, :, 3, 5], expected[reached] = NAN, True
        assert_equal(np.isnan(model(*operands)), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gelu_and_softplus_take_the_largest_numbers(dtype):
    top = np.finfo(dtype).max
    x = np.array([-top, -200, 200, top], dtype)
    for y in ops.gelu(x), ops.gelu(x, approximate="tanh"), ops.softplus(x):
        assert_close(y, np.maximum(x, 0))


def test_sin_and_cos_are_accurate_far_out():
    x = floats([1e3, -12345.678, 1e7, 1e20, -3e38])
    assert_close(ops.sin(x), floats(np.sin(x.astype("float64"))))
    assert_close(ops.cos(x), floats(np.cos(x.astype("float64"))))


@pytest.mark.parametrize("dtype", [name for name in TYPES if name != "float64"])
def test_every_type_is_stored_and_moved(dtype):
    x = values(3, 5, dtype=dtype)
    assert_equal(ops.transpose(ck.tensor(x)), x.T)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_arithmetic_on_64_bits_is_exact(dtype):
    a, b = np.array([2**40 + 1, 2**62 + 3], dtype), np.array([2**20 + 1, 1], dtype)
    assert_equal((ops.mul(a, b), ops.div(a, b), ops.mod(a, b), ops.max(a, b)), (a * b, a // b, a % b, a))
    assert_equal((ops.reduce_sum(a), ops.matmul(a, b)), (a.sum(keepdims=True), a @ b))


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED])
@pytest.mark.parametrize("source", ["float32", "float16"])
def test_a_cast_saturates_for_every_pair_of_types(source, dtype):
    limits, top = np.iinfo(dtype), int(np.finfo(source).max)
    expected = [0, limits.max, limits.min, min(top, limits.max), max(-top, limits.min), 0]
    assert ops.cast(np.array([NAN, INF, -INF, top, -top, -0.9], source), to=dtype).tolist() == expected


@pytest.mark.parametrize("length", [5, 5003])
def test_argmax_picks_the_first_nan_and_topk_sorts_it_as_largest(length):
    x = np.zeros(length, "float32")
    x[[0, 1, 2, -1]] = INF, -INF, -NAN, NAN
    assert ops.argmax(x).item() == 2
    assert ops.topk(x, 3)[1].tolist() == [2, length - 1, 0]
    assert ops.topk(x, length, largest=False)[1][[0, -3, -2, -1]].tolist() == [1, 0, 2, length - 1]


def test_the_last_of_repeated_scatter_indices_wins():
    x, updates, indices = floats([0, 0, 0]), floats(range(5000)), np.arange(5000) % 2 * 2
    assert_equal(ops.scatter_elements(x, indices, updates), floats([4998, 0, 4999]))
    assert_equal(ops.scatter_nd(x, indices[:, None], updates), floats([4998, 0, 4999]))


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED])
def test_a_division_or_a_remainder_by_zero_is_zero(dtype):
    limits = np.iinfo(dtype)
    x, zeros = np.array([limits.min, 5, limits.max], dtype), np.zeros(3, dtype)
    for function in ops.div, ops.mod, partial(ops.mod, fmod=True):
        assert_equal(function(x, zeros), zeros)
        assert_equal(ck.compile(lambda x, function=function: function(x, x - x))(x), zeros)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("fmod", [False, True])
def test_the_lowest_value_over_minus_one_leaves_nothing(dtype, fmod):
    assert ops.mod(np.array([np.iinfo(dtype).min], dtype), np.array([-1], dtype), fmod=fmod).item() == 0


def test_one_hot_gives_its_off_value_out_of_range():
    y = ops.one_hot(np.array([2, -3, 2**32, INT64_MIN, -1]), 2, floats([5, 1]))
    assert_equal(y, floats([[5, 5]] * 4 + [[5, 1]]))


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(NAN, 1, [-9, 1]), (0, NAN, [0, 9]), (NAN, NAN, [-9, 9])]
)
def test_webnn_reads_a_nan_bound_as_none(backend, low, high, expected):
    context = webnn.ML().create_context(backend=backend)
    builder = context.create_graph_builder()
    y = builder.clamp(builder.input("x", [2], "float32"), min_value=low, max_value=high)
    assert_equal(context.compute(builder.build({"y": y}), {"x": floats([-9, 9])})["y"], floats(expected))


def test_a_scatter_that_adds_gives_the_same_bits_each_run():
    indices, updates = np.arange(20_000) % 3, values(20_000) / 7
    first, *others = (
        ops.scatter_elements(floats([0] * 3), indices, updates, reduction="add") for _ in range(5)
    )
    assert {other.tobytes() for other in others} == {first.tobytes()}
