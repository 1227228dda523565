"""`Tensor`."""

import contextlib
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

import crosskern as ck
from crosskern import ops
from tests.arrays import TYPES, assert_close, assert_equal, floats, values
from tests.strategies import examples
from tests.variants import GPUS


@pytest.mark.parametrize("dtype", TYPES)
def test_a_tensor_is_a_copy_on_its_backend(backend, dtype):
    x = values(3, 5, dtype=dtype)
    if backend in GPUS and dtype == "float64":
        with pytest.raises(ck.Unsupported, match=r"^tensor: .*float64"):
            ck.tensor(x, backend=backend)
        return
    t = ck.tensor(x, backend=backend)
    x[...] = t.numpy()[...] = 0
    assert (t.shape, t.dtype, t.backend) == ((3, 5), dtype, backend)
    assert_equal(t.wait().numpy(), values(3, 5, dtype=dtype))


def test_any_tensor_in_gives_tensors_out(backend):
    x = values(4)
    t = ck.tensor(x, backend=backend)
    results = ops.sub(x * 2, t), *ops.split(t, [1, 3])
    assert [(type(y), y.backend) for y in results] == [(ck.Tensor, backend)] * 3
    assert_equal(results, (x, x[:1], x[1:]))


def test_a_tensor_serves_as_a_static_input(backend):
    assert_equal(
        ops.reshape(values(6), ck.tensor([2, 3], backend=backend), backend=backend), values(6).reshape(2, 3)
    )


@pytest.mark.parametrize(
    "sign", [operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul]
)
def test_python_operators(backend, sign):
    a, b = floats([[1, 2], [3, 4]]), floats([[5, -6], [7, 8]])
    s, t = ck.tensor(a, backend=backend), ck.tensor(b, backend=backend)
    for y in sign(s, t), sign(s, b), sign(a, t):
        assert isinstance(y, ck.Tensor)
        assert_close(y, sign(a, b))


def test_python_scalars_on_either_side(backend):
    assert_close(1 - 6 / ck.tensor(floats([2, 3]), backend=backend) * 0.5, floats([-0.5, 0]))


def test_the_division_sign_is_for_floats():
    with pytest.raises(ck.InvalidArgument, match=r"ops\.div"):
        ck.tensor([7], backend="reference") / 2


@pytest.mark.parametrize(("sign", "expected"), [(operator.eq, [9, 2]), (operator.ne, [0, 9])])
def test_a_comparison_is_refused_or_of_elements_but_never_of_identity(sign, expected):
    t = ck.tensor(floats([0, 2]), backend="reference")
    with contextlib.suppress(TypeError, ck.Error):
        assert_equal(ops.where(sign(t, 0), 9, t), floats(expected))


@pytest.mark.exhaustive
@examples(200)
@given(basic_indices((4, 1, 5), allow_newaxis=True))
def test_slicing_is_that_of_numpy(index):
    x = values(4, 1, 5)
    assert_equal(ck.tensor(x, backend="reference")[index], x[index])


@pytest.mark.parametrize(
    "index", [np.s_[-9::-1], np.s_[9:-9:-2], np.s_[:99], np.s_[:-1:-1], np.s_[..., None, -1]]
)
def test_slicing_out_of_bounds_is_that_of_numpy(backend, index):
    assert_equal(ck.tensor(values(4, 5), backend=backend)[index], values(4, 5)[index])


@pytest.mark.parametrize("index", [4, -5, (0, 0, 0), [0, 1], True, 0.5, np.s_[::0], (..., ...)], ids=str)
def test_other_indices_are_refused(index):
    with pytest.raises(ck.InvalidArgument):
        ck.tensor(values(4, 5), backend="reference")[index]


def test_a_result_outlives_later_calls(backend):
    t = ck.tensor(floats([0]), backend=backend)
    results = [t + number for number in range(20)][::2]
    results += [t + number for number in range(20, 40, 2)]  # in the memory that the others gave back
    assert_equal(np.concatenate(results), floats(range(0, 40, 2)))


def test_dlpack_export_on_cpu():
    assert_equal(np.from_dlpack(-ck.tensor(values(2, 3), backend="cpu")), -values(2, 3))


def test_no_dlpack_export_on_a_gpu(gpu):
    with pytest.raises(ck.Unsupported, match="DLPack"):
        np.from_dlpack(ck.tensor(values(2), backend=gpu))
