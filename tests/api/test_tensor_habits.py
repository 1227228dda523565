"""A `Tensor` has NumPy's habits, traced or not, and NumPy's functions still give NumPy's results."""

import collections
import operator

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import NUMBERS, TYPES, assert_close, assert_equal, floats, values
from tests.plans import recorded_plans

X = values(2, 3, 4)
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge]
LOGIC = [operator.and_, operator.or_, operator.xor]


def tensor(array):
    return ck.tensor(array, backend="reference")


def assert_as_numpy(function, *arrays, backend="reference", compare=assert_equal):
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    eager = function(*(ck.tensor(array, backend=backend) for array in arrays))
    assert isinstance(eager, ck.Tensor)
    compare(eager, expected)
    named = (lambda a: function(a)) if len(arrays) == 1 else (lambda a, b: function(a, b))
    compare(ck.compile(named, backend=backend)(*arrays), expected)


def test_sizes():
    t = tensor(X)
    assert (t.ndim, t.size, len(t)) == (3, 24, 2)
    assert (t[0, 0, 0].ndim, t[0, 0, 0].size, t[:0].size, len(t[:0])) == (0, 1, 0, 0)


def test_one_element_becomes_a_python_scalar():
    found = tensor(floats([[-2.5]])).item(), float(tensor(3)), int(tensor(-2.5)), tensor(True).item()
    assert [(type(n), n) for n in found] == [(float, -2.5), (float, 3), (int, -2), (bool, True)]


@pytest.mark.parametrize("function", [float, int, ck.Tensor.item, lambda t: len(t[0, 0, 0])])
def test_the_wrong_shape_is_also_a_type_error(function):
    with pytest.raises(ck.InvalidArgument, match=r"^Tensor: ") as caught:
        function(tensor(X))
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T,
        lambda x: x[0, 0, 0].T,
        lambda x: x.transpose(),
        lambda x: x.transpose(None),
        lambda x: x.transpose(1, -1, 0),
        lambda x: x.transpose([2, 0, 1]),
        lambda x: x[0, 0].transpose(0),
        lambda x: x.reshape(6, 4),
        lambda x: x.T.reshape((4, -1)),
        lambda x: x.reshape(-1),
        lambda x: x.reshape(np.array([3, 8])),
        lambda x: x.reshape(len(x), x.size // len(x), *[1] * x.ndim),
        lambda x: x[:1, :1, :1].reshape(()),
        lambda x: x[:, :0].reshape(0, 5),
        lambda x: x.astype("float16"),
        lambda x: x.astype(int),
        lambda x: x.astype(np.bool_, copy=False),
        abs,
    ],
)
def test_shapes_and_types(function):
    assert_as_numpy(function, X)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("name", "axis"),
    [(name, axis) for name in ("sum", "mean", "max", "min") for axis in (None, 0, -1, (2, 0), ())]
    + [("argmax", axis) for axis in (None, 0, -1)],
)
def test_reductions(name, axis, keepdims):
    assert_as_numpy(lambda x: getattr(x.T, name)(axis, keepdims=keepdims), X, compare=assert_close)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["sum", "max", "min", "argmax"])
def test_reductions_have_the_types_of_numpy(name, dtype):
    for x in values(3, 5, dtype=dtype), values(dtype=dtype):
        assert_as_numpy(operator.methodcaller(name), x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_integers_are_summed_wide_and_averaged_in_float32(backend, dtype):
    x = values(3, 300, dtype=dtype)
    t = ck.tensor(x, backend=backend)
    assert_equal(t.sum(1), x.sum(1))
    assert_close(t.mean(1), x.mean(1).astype("float32"))


def test_reductions_of_no_elements():
    assert_as_numpy(lambda x: x.sum(0), values(0, 3))
    assert_as_numpy(lambda x: x.max(1), values(0, 3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t.sum(3), "axis holds 3"),
        (lambda t: t.mean((0, -3)), "repeats an axis"),
        (lambda t: t.argmax((0, 1)), r"axis is \(0, 1\)"),
        (lambda t: t[:0].max(), "expected elements"),
        (lambda t: t[:0].min(0), "expected elements"),
        (lambda t: t.reshape(0, 12), "24 elements"),
        (lambda t: t.transpose(0, 1), "3 values"),
        (lambda t: t & t, "float32"),
        (lambda t: t.astype(int) ** t, "expected a float base"),
        (lambda t: t.astype(int) // 0.5, "cannot hold"),
    ],
)
def test_bad_arguments_are_named(function, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function(tensor(X))


@pytest.mark.parametrize(
    ("sign", "dtype"),
    [(sign, "float32") for sign in (*COMPARISONS, operator.floordiv, operator.mod, operator.pow)]
    + [(sign, "int16") for sign in (*COMPARISONS, *LOGIC, operator.floordiv, operator.mod, operator.pow)]
    + [(sign, "bool") for sign in LOGIC],
)
def test_signs_take_tensors_arrays_and_scalars_on_either_side(sign, dtype):
    a, b = np.array([[1], [2], [7]], dtype), np.array([0, 2, 3], dtype)
    scalar = b[-1].item()
    assert_as_numpy(sign, a, b, compare=assert_close)
    for other in a, scalar, b[-1]:
        assert_as_numpy(lambda x, other=other: sign(x, other), b, compare=assert_close)
        assert_as_numpy(lambda x, other=other: sign(other, x), b, compare=assert_close)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32"])
def test_inversion(dtype):
    assert_as_numpy(operator.invert, values(5, dtype=dtype))


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 0.1, -0.1, 1, -1, 3, -3, 6, -7.5, 1000, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array(
        [n for n in (limits.min, -7, -2, -1, 0, 1, 2, 6, 7, limits.max) if n >= limits.min], dtype
    )


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("sign", [operator.floordiv, operator.mod])
def test_quotients_and_remainders_floor(sign, dtype):
    assert_as_numpy(sign, edges(dtype)[:, None], edges(dtype))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_quotients_floor_on_every_backend(compiling_backend, dtype):
    assert_as_numpy(operator.floordiv, edges(dtype)[:, None], edges(dtype), backend=compiling_backend)


def test_a_square_is_a_product(backend):
    assert_as_numpy(lambda x: x**2, values(200) / np.float32(3), backend=backend)


@pytest.mark.parametrize("sign", [*COMPARISONS, *LOGIC, operator.floordiv, operator.mod, operator.pow])
def test_a_free_size_stays_free_as_an_operand(monkeypatch, sign):
    def function(x):
        return sign(x, x.shape[0]), sign(x.size, x.reshape(x.shape[0], 1))

    plans, compiled = recorded_plans(monkeypatch), ck.compile(function, backend="reference")
    for size in 2, 3, 5, 6:
        x = np.arange(1, size + 1, dtype="int32")
        assert_equal(compiled(x), function(x))
    assert len(plans) == 2


def test_reading_ndim_runs_the_function_again_only_for_another_rank():
    ranks = []

    def function(x):
        ranks.append(x.ndim)
        return x.sum(ranks[-1] - 1)

    compiled = ck.compile(function, backend="reference")
    for shape in (2, 3), (4, 3), (4, 5), (2, 3, 4), (3, 2, 5):
        assert_equal(compiled(values(*shape)), values(*shape).sum(-1))
    assert ranks == [2, 3]


def test_a_rank_that_depends_on_sizes_is_read_again():
    compiled = ck.compile(lambda x: x * ops.squeeze(x).ndim, backend="reference")
    for x in values(2, 3), values(1, 3), values(4, 3):
        assert_equal(compiled(x), x * x.squeeze().ndim)


@pytest.mark.parametrize(
    "function",
    [
        *(np.mean, np.sum, np.max, np.min, np.argmax, np.std, np.transpose, np.flip, np.squeeze),
        *(np.size, np.ndim, np.shape, np.result_type, np.asarray, np.zeros_like),
        lambda x: np.mean(a=x, axis=0, dtype="float64", keepdims=True),
        lambda x: np.reshape(x, (4, 6), order="F"),
        lambda x: np.moveaxis(x, 0, -1),
        lambda x: np.split(x, 2)[1],
        lambda x: np.gradient(X, x[0, 0, 0], axis=0),
        lambda x: np.array([x, x]),
        lambda x: np.stack([x, X]),
        lambda x: np.concatenate(collections.deque([x, x])),
        lambda x: ops.neg([x, x], backend="reference") if isinstance(x, ck.Tensor) else -np.array([x, x]),
    ],
)
def test_numpy_functions_give_numpy_results(function):
    found, expected = function(tensor(X)), function(X)
    assert type(found) is type(expected)
    assert_equal(np.array([found]), np.array([expected]))


@pytest.mark.parametrize("function", [np.ma.transpose, lambda x: np.ma.reshape(x, (4, 6), order="F")])
def test_the_functions_for_masked_arrays_give_those(function):
    found = function(tensor(X))
    assert type(found) is np.ma.MaskedArray
    assert_equal(found.data, function(X))


def test_numpy_reads_the_shape_and_type_of_a_traced_tensor():
    def function(x):
        return x + np.ones(np.shape(x), np.result_type(x))

    assert_equal(ck.compile(function, backend="reference")(X), X + 1)


def test_numpy_refuses_to_write_to_a_tensor():
    with pytest.raises(TypeError):
        np.copyto(tensor(X), 0)
