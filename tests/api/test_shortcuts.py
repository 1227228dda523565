"""A repeated call skips its checks, and only a call that is truly the same may."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_equal, values


def test_a_repeat_reads_the_new_elements_however_they_lie():
    x = values(4, 4)
    for given in x, x + 1, x.T, x[::-1], x.astype(">f4"), np.asfortranarray(x), x.astype("float16"), x:
        for _ in range(2):
            assert_equal(ops.neg(given), -np.array(given, given.dtype.newbyteorder("=")))


def test_a_repeat_with_other_static_values_is_another_call():
    x = values(6)
    for start in 1, 1, 2, 2:
        assert_equal(ops.slice(x, [start], [5]), x[start:5])
        assert_equal(ops.slice(x, np.array([start]), np.array([start + 2])), x[start : start + 2])
        assert_equal(ops.range(*(np.array(n) for n in (start, 5, 1))), np.arange(start, 5))


def test_an_equal_value_of_a_wrong_type_is_still_refused():
    x = values(1, 1, 4)
    for _ in range(2):
        ops.max_pool(x, kernel_shape=1)
    for wrong in 1.0, True:
        with pytest.raises(ck.InvalidArgument):
            ops.max_pool(x, kernel_shape=wrong)


def test_a_repeat_follows_the_choice_of_backend(monkeypatch):
    x = np.ones(3)  # float64, which tells the two apart
    for _ in range(2):
        ops.neg(x)
    with ck.use("webgpu"), pytest.raises(ck.Unsupported):
        ops.neg(x)
    monkeypatch.setenv("CROSSKERN_BACKEND", "webgpu")
    with pytest.raises(ck.Unsupported):
        ops.neg(x)
