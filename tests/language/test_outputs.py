"""A kernel's several outputs, among the other steps of a graph."""

import numpy as np

import crosskern as ck
from crosskern import lang
from tests.arrays import assert_equal, values


@ck.kernel
def halves_and_doubles(x, halves, doubles):
    (i,) = lang.index()
    halves[i], doubles[i] = x[i] / 2, x[i] * 2


def test_an_operator_may_follow_the_second_output(backend):
    net = ck.compile(
        lambda x: halves_and_doubles(x, out=[ck.Spec(x.shape, x.dtype)] * 2)[1] + 1, backend=backend
    )
    assert_equal(net(x := values(8)), x * 2 + 1)


@ck.kernel
def totals_in_scratch(x, totals, scratch):
    (i,) = lang.index()
    for k in range(x.shape[0]):
        scratch[i, 0] += x[k]
    totals[i] = scratch[i, 0]


def test_an_output_that_nothing_reads_starts_as_zeros_too(backend):
    def function(x):
        return totals_in_scratch(x, out=(ck.Spec((4,), "f4"), ck.Spec((4, 1), "f4")))[0]

    net = ck.compile(function, backend=backend)
    for _ in range(3):
        assert net(np.float32([1, 2, 3])).tolist() == [6] * 4
