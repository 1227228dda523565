"""A value that a loop keeps or zeroes. Direct3D's FXC takes it never to change, if it knows the first one."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import lang, ops
from tests import variants
from tests.arrays import assert_equal

ROWS = 1 - np.eye(6, 5, dtype="int32")  # only the last has no 0
TYPES = [np.bool_, np.int8, np.int32, np.uint32, np.int64, np.float16, np.float32]


@pytest.fixture(params=[*variants.COMPILING, variants.BASELINE])
def target(request):
    """The baseline device gets the shaders that FXC does."""
    return variants.register(request.param) if request.param == variants.BASELINE else request.param


@ck.kernel
def selected(x, y, *, kind: lang.Const):
    (i,) = lang.index()
    kept = kind(1)
    for k in range(x.shape[1]):
        is_set = x[i, k] > 0
        kept = kept if is_set else kind(0)
    y[i] = kept


@ck.kernel
def masked(x, y, *, kind: lang.Const):
    (i,) = lang.index()
    kept, k = kind(1), 0
    while k < x.shape[1]:
        kept &= kind(x[i, k] > 0)
        k += 1
    y[i] = kept


@ck.kernel
def in_an_array(x, y, *, kind: lang.Const):
    (i,) = lang.index()
    kept = lang.array(2, kind)
    kept[0] = kind(1)
    for k in range(x.shape[1]):
        kept[0] &= kind(x[i, k] > 0)
    y[i] = kept[0]


@ck.kernel
def known_from_a_test(x, y, *, kind: lang.Const):
    (i,) = lang.index()
    kept = kind(x[i, 0] > 0)
    if kept:
        for k in range(x.shape[1]):
            kept &= kind(x[i, k] > 0)
    y[i] = kept


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        *((selected, kind) for kind in TYPES),
        *(
            (kernel, kind)
            for kernel in (masked, in_an_array, known_from_a_test)
            for kind in (np.bool_, np.int32)
        ),
    ],
    ids=lambda value: value.__name__,
)
def test_in_a_kernel(kernel, kind, target):
    assert_equal(kernel(ROWS, out=ck.Spec((6,), kind), kind=kind, backend=target), ROWS.all(1).astype(kind))


def test_a_bad_index_in_a_round_before_the_last(target):
    @ck.kernel
    def total(x, y):
        found = 0.0
        for k in range(x.shape[0]):
            found += x[k - 1]
        y[0] = found

    with pytest.raises(ck.InvalidArgument, match="an index is out of range"):
        total(np.ones(5, "f4"), out=ck.Spec((1,), "f4"), backend=target)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("size", [5, 3000])
def test_the_least_of_bools(axis, size, target):
    x = 1 - np.eye(*((size, 8), (8, size))[axis], dtype="int32")
    everywhere = ck.compile(lambda x: ops.reduce_min(x > 0, [axis], keepdims=False), backend=target)
    assert_equal(everywhere(x), x.all(axis))
