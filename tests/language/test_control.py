"""Names and control flow in the kernel language, against Python's own running of the same function."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import lang

INPUTS = np.arange(-3, 18, dtype="int32")


def swaps_in_a_loop(n):
    a, b, pair = 0, 1, (n, 2)
    for _ in range(n):
        a, b = b, a + b
        pair = pair[1], pair[0] + a
    return a + 3 * b + 5 * pair[0] + 7 * pair[1]


def items_outlast_their_variables(n):
    a, b = n, n + 1
    for _ in range(2):
        for item in (a, b, a + b):
            a, b = a + item, b * 2
    return a + b


def a_range_outlasts_its_bounds(n):
    total = 0
    for _ in range(2):
        rounds = range(n)
        n += 2
        for k in rounds:
            total += k
    return total


def an_inner_loop_takes_the_counter(n):
    total = 0
    for k in range(2):
        for _ in range(2):
            total = total * 3 + k
            for k in range(n % 3 + 5):
                total += k
    return total


def a_counter_outlasts_its_loop(n):
    k = -5
    for k in range(n, 2, -3):
        if k % 4 == 0:
            break
    return k


def jumps_from_inner_loops(n):
    for i in range(n):
        for j in (2, 3, 5):
            if i % j == 1:
                continue
            if i * j > 20:
                return 100 * i + j
            if i == j:
                break
            n += j
    return n


def a_type_comes_late(n):
    total, last = 0, 0
    for k in range(3):
        shifted = total + k
        if k == 1:
            shifted = n / 4
        last = shifted
        total += n / 2
    return last + total


def a_type_comes_late_beside_a_bool(n):
    count, copy = 0, 0
    for k in range(3):
        copy = count + (k < n)
        count = np.uint32(n + 3)
    return copy + count


FUNCTIONS = (
    swaps_in_a_loop,
    items_outlast_their_variables,
    a_range_outlasts_its_bounds,
    an_inner_loop_takes_the_counter,
    a_counter_outlasts_its_loop,
    jumps_from_inner_loops,
    a_type_comes_late,
    a_type_comes_late_beside_a_bool,
)


@ck.kernel
def apply(x, y, *, function: lang.Const):
    (i,) = lang.index()
    y[i] = function(x[i])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_means_what_it_does_in_python(function, backend):
    found = apply(INPUTS, out=ck.Spec(INPUTS.shape, "float32"), function=function, backend=backend)
    assert np.asarray(found).tolist() == list(map(function, INPUTS.tolist()))


@ck.kernel
def returns_around_a_barrier(y):
    (i,), (local,), (group,) = lang.index(), lang.local_index(), lang.group_index()
    for other in lang.unroll(range(1, 20, 2)):
        if group == other:
            return
    shared = lang.shared(4, "int32")
    shared[local] = i
    lang.barrier()
    if local == 0:
        return
    y[i] = shared[local - 1]


def test_a_return_after_the_last_barrier_may_differ_between_threads(backend):
    found = returns_around_a_barrier(out=ck.Spec((12,), "int32"), workgroup=4, backend=backend)
    assert np.asarray(found).tolist() == [0, 0, 1, 2, 0, 0, 0, 0, 0, 8, 9, 10]


@ck.kernel
def passes_values_on(y, *, rounds):
    (i,), (local,), (group,) = lang.index(), lang.local_index(), lang.group_index()
    shared, value = lang.shared(4, "int32"), i
    for turn in range(rounds):
        lang.barrier()
        shared[local] = value
        lang.barrier()
        if local != 0:
            y[i] += shared[local - 1]
        if turn == group:
            break
        if local == turn:
            continue
        value += 10
    if local != 1:
        y[i] += 1000


def test_threads_part_ways_between_the_barriers_of_a_loop(backend):
    found = passes_values_on(out=ck.Spec((16,), "int32"), workgroup=4, rounds=3, backend=backend)
    expected, values = np.tile([1000, 0, 1000, 1000], (4, 1)), np.arange(16).reshape(4, 4)
    for turn in range(3):
        expected[turn:, 1:] += values[turn:, :-1]
        values += 10 * (np.arange(4) != turn)
    np.testing.assert_array_equal(found, expected.ravel())


@ck.kernel
def bitonic_sort(x, y):
    row, i = lang.index()
    shared, run = lang.shared(8, x.dtype), 2
    shared[i] = x[row, i]
    while run <= 8:
        gap = run // 2
        while gap:
            lang.barrier()
            if i ^ gap > i and (shared[i] > shared[i ^ gap]) == (i & run == 0):
                shared[i], shared[i ^ gap] = shared[i ^ gap], shared[i]
            gap //= 2
        run *= 2
    lang.barrier()
    y[row, i] = shared[i]


def test_threads_part_ways_after_the_last_barrier_of_a_round(backend):
    x = np.random.default_rng(0).permutation(16).astype("int32").reshape(2, 8)
    found = bitonic_sort(x, out=ck.Spec(x.shape, x.dtype), workgroup=(1, 8), backend=backend)
    np.testing.assert_array_equal(found, np.sort(x))
