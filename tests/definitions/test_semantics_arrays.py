"""What counts as an array, however it lies in memory."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_equal, floats, values
from tests.models import dense_layer


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class WithArray:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return self.x


class WithDlpack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


X = np.tile(values(3), (4, 1))  # with equal rows, so that a broadcast can stand for it
DISGUISES = {
    "strided": lambda x: x.repeat(2, 1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "Fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "__array__": WithArray,
    "DLPack": WithDlpack,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_any_array_is_as_good_as_a_clean_copy(backend, disguise):
    x = disguise(X)
    with ck.use(backend):
        assert_equal(ops.neg(x), -X)
        assert_equal(ck.tensor(x), X)
        assert_equal(ck.compile(lambda zero: zero - x)(np.zeros_like(X)), -X)
        model = ck.load(dense_layer())
        assert_equal(model(x), model(X))


@pytest.mark.parametrize("function", [ops.neg, ops.identity, ops.max, lambda x: ops.reshape(x, [-1])])
def test_a_result_is_a_new_array_and_the_input_is_untouched(backend, function):
    x = X.copy()
    with ck.use(backend):
        y = function(x)
    assert type(y) is np.ndarray
    y[...] = 9
    assert_equal(x, X)


def test_scalars_work(backend):
    with ck.use(backend):
        assert_equal(ops.sub(floats(5), np.float32(3)), floats(2))
        assert_equal(ops.reduce_sum(floats(5)), floats(5))
        assert_equal(ops.pad(floats(5), []), floats(5))
        assert_equal(ck.compile(lambda x: x * x)(ck.tensor(floats(3))), floats(9))


def test_zero_dimensions_work(backend):
    with ck.use(backend):
        assert_equal(ops.matmul(values(2, 0), values(0, 3)), np.zeros((2, 3), "float32"))
        assert_equal(ops.reduce_max(values(2, 0), [1]), floats([[-np.inf]] * 2))
        assert_equal(ops.pad(values(0), [1, 1], 7), floats([7, 7]))
        assert_equal(ops.conv(values(0, 3, 5), values(4, 3, 2)), values(0, 4, 4))
        assert_equal(-ck.tensor(values(0, 3)), values(0, 3))
        assert_equal(ck.load(dense_layer())(values(0, 3)), values(0, 4))


@pytest.mark.parametrize("dtype", ["float16", "int16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_any_type_may_be_disguised_after_a_clean_call(backend, disguise, dtype):
    """A repeated call takes a shortcut, which must look at the array too."""
    x, model = (
        np.tile(values(3, dtype=dtype), (4, 1)),
        ck.compile(lambda x: ops.transpose(x), backend=backend),
    )
    for given in x, x, disguise(x):
        assert_equal((ops.transpose(given, backend=backend), model(given)), (x.T, x.T))


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_indices_may_be_disguised(backend, disguise):
    indices = np.tile([2, 0, 1], (4, 1))
    assert_equal(ops.gather(X[0], disguise(indices), backend=backend), X[0][indices])


@pytest.mark.parametrize("place", [np.array, ck.tensor])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.relu(x * 2 + 1),
        lambda x: ops.scatter_nd(x, np.array([[1]]), floats([[7, 8, 9]])),
        lambda x: ops.tensor_scatter(x, floats([[7]] * 4), axis=1),
        lambda x: ops.cumsum(x, 1),
        lambda x: ops.topk(x, 3)[0],
    ],
)
def test_what_could_work_in_place_leaves_its_input_alone(backend, place, function):
    with ck.use(backend):
        x = place(X)
        ck.compile(function)(x)
    assert_equal(x, X)
