"""Element-wise work with shared intermediates becomes one step."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import crosskern as ck
from crosskern import ops
from crosskern.ir.graph import MOST_OPERANDS
from crosskern.passes import regions
from tests.arrays import assert_close, assert_equal, values

IMAGE = values(2, 9, 12)
MEDIAN_OF_NINE = [
    (1, 2), (4, 5), (7, 8), (0, 1), (3, 4), (6, 7), (1, 2), (4, 5), (7, 8), (0, 3),
    (5, 8), (4, 7), (3, 6), (1, 4), (2, 5), (4, 7), (4, 2), (6, 4), (4, 2),
]  # fmt: skip


def bubble_sort(count):
    return [(i, i + 1) for end in range(count - 1, 0, -1) for i in range(end)]


def merge_exchange(count):
    """Batcher's network."""
    powers = [1 << bit for bit in range(count.bit_length())]
    return [
        (i, i + gap)
        for run in powers
        for gap in reversed(powers[: run.bit_length()])
        for start in range(gap % run, count - gap, 2 * gap)
        for i in range(start, min(start + gap, count - gap))
        if i // (2 * run) == (i + gap) // (2 * run)
    ]


def exchanged(wires, network):
    wires = list(wires)
    for low, high in network:
        wires[low], wires[high] = ops.min(wires[low], wires[high]), ops.max(wires[low], wires[high])
    return wires


def neighbours(x, side):
    padded = ops.pad(x, [side // 2] * 4, axes=[1, 2])
    return [padded[:, i : i + x.shape[1], j : j + x.shape[2]] for i, j in np.ndindex(side, side)]


def median_filter(side, network):
    return lambda x: exchanged(neighbours(x, side), network)[side * side // 2]


def median_in_numpy(x, side):
    padded = np.pad(x, [(0, 0), *[(side // 2, side // 2)] * 2])
    return np.median(sliding_window_view(padded, (side, side), (1, 2)), (-2, -1))


def steps_after_pad(compiled):
    return [node for node in compiled._executors[0].plans[-1].graph.nodes if node.origins != ("pad",)]


def checked_steps(function, backend):
    compiled = ck.compile(function, backend=backend)
    assert_close(compiled(IMAGE), ck.compile(function, backend="reference")(IMAGE))
    steps = steps_after_pad(compiled)
    assert max(len({view.buffer for view in node.operands}) for node in steps) <= MOST_OPERANDS
    assert max(len(node.operands) for node in steps) <= regions.MOST_VIEWS
    return steps


def count(op, steps):
    return sum(e.op == op for node in steps for root in node.primitive.expressions for e in root.walk())


def test_nine_views_of_one_buffer_fit_the_least_devices_bindings(baseline):
    assert_equal(
        ck.compile(median_filter(3, MEDIAN_OF_NINE), backend=baseline)(IMAGE), median_in_numpy(IMAGE, 3)
    )


def test_a_median_filter_is_one_step(compiling_backend):
    compiled = ck.compile(median_filter(3, MEDIAN_OF_NINE), backend=compiling_backend)
    assert_equal(compiled(IMAGE), median_in_numpy(IMAGE, 3))
    [step] = steps_after_pad(compiled)
    assert count("min", [step]) + count("max", [step]) == 30  # of 38, the others do not reach the middle


@pytest.mark.parametrize(
    ("side", "network", "math"),
    [(3, bubble_sort, "fast"), (3, merge_exchange, "strict"), (5, merge_exchange, "fast")],
)
def test_a_whole_sorting_network_is_one_step_at_free_sizes(optimising_reference, side, network, math):
    compiled = ck.compile(median_filter(side, network(side * side)), backend=optimising_reference, math=math)
    for x in IMAGE, values(2, 7, 10):
        assert_equal(compiled(x), median_in_numpy(x, side))
        assert len(steps_after_pad(compiled)) == 1


def test_a_network_that_is_too_long_is_cut(optimising_reference):
    assert len(checked_steps(median_filter(3, bubble_sort(9) * 4), optimising_reference)) > 1


def test_the_views_of_a_step_are_limited(optimising_reference):
    assert len(checked_steps(lambda x: ops.max(*neighbours(x, 7)), optimising_reference)) == 2


def test_a_side_branch_does_not_keep_a_network_apart(optimising_reference):
    def function(x):
        side = sum((values(12, seed=seed) for seed in range(5)), x)
        return ops.softmax(x) * side + median_filter(3, MEDIAN_OF_NINE)(x)

    assert sum("min" in node.origins for node in checked_steps(function, optimising_reference)) == 1


def test_work_that_is_read_at_several_places_is_done_once(optimising_reference):
    def function(x):
        dear = ops.exp(x)
        wires = exchanged([dear[:, i : i + 3] for i in range(7)], bubble_sort(7))
        return wires[3]

    steps = checked_steps(function, optimising_reference)
    assert (len(steps), count("exp", steps)) == (2, 1)


def test_a_wire_that_is_also_needed_elsewhere_is_kept(optimising_reference):
    def function(x):
        wires = exchanged(neighbours(x, 3), MEDIAN_OF_NINE[:9])
        return exchanged(wires, MEDIAN_OF_NINE[9:])[4], ops.softmax(wires[4])

    steps = checked_steps(function, optimising_reference)
    assert count("min", steps) + count("max", steps) == 30
