"""Gathers, scatters, selections and rearrangements, against NumPy and the specification's loops."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import INT64_MAX, INT64_MIN, assert_close, assert_equal, channels_last, floats, values
from tests.cases.indexing import indices, tuples
from tests.models import model, node
from tests.plans import recorded_plans

NAN, INF = np.nan, np.inf
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
EVERYTHING = dict(return_indices=True, return_inverse_indices=True, return_counts=True)


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def test_tile_keeps_any_memory_order():
    x = values(2, 3, 4)
    tiled = ck.compile(lambda x: ops.tile(ops.transpose(x, perm=[2, 0, 1]), [2, 1, 3]))
    assert_equal(tiled(x), np.tile(x.transpose(2, 0, 1), [2, 1, 3]))
    assert_equal(ops.tile(floats(3), []), floats(3))


def test_a_diagonal_may_lie_far_outside():
    x = values(3, 4)
    assert_equal(ops.trilu(x, INT64_MIN), x)
    assert_equal(ops.trilu(x, INT64_MAX, upper=False), x)
    assert_equal(ops.trilu(x, INT64_MAX), np.zeros_like(x))
    assert_equal(ops.eye_like(x, k=INT64_MIN), np.zeros_like(x))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_in_either_layout(mode):
    deep, given = values(2, 18, 2, 4), dict(blocksize=3, mode=mode)
    wide = ops.depth_to_space(deep, **given)
    assert_equal(ops.space_to_depth(wide, **given), deep)
    assert_equal(ops.depth_to_space(channels_last(deep), **given, layout="NHWC"), channels_last(wide))
    assert_equal(ops.space_to_depth(channels_last(wide), **given, layout="NHWC"), channels_last(deep))


@pytest.mark.parametrize(("opset", "last"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, last):
    x, constants = np.array([1, 3, -4, -1]), {"depth": floats([3.7]), "values": floats([0, 1])}
    proto = model([node("OneHot", "x depth values", "y")], {"x": x}, constants=constants, opset=opset)
    assert_equal(ck.load(proto)(x), floats([[0, 1, 0], [0, 0, 0], [0, 0, 0], last]))


@pytest.mark.parametrize("index", [np.array(2**64 - 1, "uint64"), floats(NAN), floats(-INF)])
def test_one_hot_marks_nothing_for_what_is_no_index(index):
    assert_equal(ops.one_hot(index, 2, floats([5, 1])), floats([5, 5]))


def test_gather_elements_with_fewer_indices_than_data():
    x, i = values(4, 5, 6), indices(5, 2, 9, 3)
    assert_equal(ops.gather_elements(x, i, axis=1), np.take_along_axis(x[:2, :, :3], i, 1))


def test_gather_nd_with_batches_and_slices():
    x, i = values(2, 3, 4, 5, 6), tuples([4, 5], 2, 3, 7)
    expected = [[x[a, b][i[a, b, :, 0], i[a, b, :, 1]] for b in range(3)] for a in range(2)]
    assert_equal(ops.gather_nd(x, i, batch_dims=2), np.array(expected))


def scattered(data, index, updates, reduction):
    y = data.copy()
    if reduction == "none":
        y[index] = updates
    elif reduction == "mean":
        counts = scattered(np.ones_like(y), index, np.ones_like(updates), "add")
        y = scattered(y, index, updates, "add") / counts
    else:
        UFUNCS[reduction].at(y, index, updates)
    return y


@pytest.mark.parametrize("reduction", ["none", "mean", *UFUNCS])
@pytest.mark.parametrize("count", [0, 1, 2, 33])
def test_scatters_with_repeats(reduction, count):
    data, updates, i = values(3, 2, 4), values(count, 4), tuples([3, 2], count)
    expected = scattered(data, tuple(i.T), updates, reduction)
    assert_close(ops.scatter_nd(data, i, updates, reduction=reduction), expected)

    updates, i = values(2, count, 4), indices(2, 2, count, 4)
    expected = scattered(data, (np.arange(2)[:, None, None], i, np.arange(4)), updates, reduction)
    assert_close(ops.scatter_elements(data, i, updates, axis=1, reduction=reduction), expected)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_expanded_indices_scatter_whole_slices(reduction, monkeypatch):
    plans = recorded_plans(monkeypatch)
    data, updates, i = values(6, 3, 5), values(6, 7, 5), indices(3, 7)
    scatter = ck.compile(
        lambda data, i, updates: ops.scatter_elements(
            data, ops.expand(i, [6, 7, 5]), updates, axis=1, reduction=reduction
        )
    )
    assert_equal(scatter(data, i[:, None], updates), scattered(data, (slice(None), i), updates, reduction))
    assert [n.operands[0].size for n in plans[0].nodes if type(n.primitive).__name__ == "Scatter"] == [7]


def test_empty_tuples_address_the_whole_tensor():
    data, updates, i = values(2, 3), values(4, 2, 3), np.zeros((4, 0), "int64")
    assert_equal(ops.scatter_nd(data, i, updates), updates[-1])
    assert_equal(ops.scatter_nd(data, i, updates, reduction="add"), data + updates.sum(0))


def reduced(elements, reduction):
    """The first element, updated with the others."""
    return ops.scatter_elements(
        elements[:1], np.zeros(len(elements) - 1, "int64"), elements[1:], reduction=reduction
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_an_integer_mean_is_exact_and_rounds_down(dtype):
    limits = np.iinfo(dtype)
    extremes = [np.array([end] * 3, dtype) for end in (limits.min, limits.max)]
    for elements in *extremes, *(values(count, dtype=dtype) for count in (2, 3, 4, 5, 300)):
        mean = Fraction(sum(elements.tolist()), len(elements))
        assert_equal(reduced(elements, "mean"), np.array([mean // 1], dtype))


@pytest.mark.parametrize(
    ("elements", "reduction", "expected"),
    [
        (floats([3e38] * 4), "mean", 3e38),
        (floats([-INF, 3e38, 3e38]), "mean", -INF),
        (floats([-INF, 1, INF]), "mean", NAN),
        (floats([1, NAN, 2]), "max", NAN),
        (floats([NAN, 1, 2]), "min", NAN),
        (np.array([2048, 1, 1, 1, 1], "float16"), "add", 2052),
        (np.array([False, True, True]), "add", True),
        (np.array([True, False, True]), "mul", False),
    ],
)
def test_reductions_at_their_edges(elements, reduction, expected, backend):
    with ck.use(backend):
        assert_equal(reduced(elements, reduction), np.array([expected], elements.dtype))


FAULTS = {
    "gather_elements": lambda i: ops.gather_elements(values(2, 3), np.array([[0], [i]]), axis=1),
    "gather_nd": lambda i: ops.gather_nd(values(4, 3), np.array([[1, i]])),
    "scatter_nd": lambda i: ops.scatter_nd(values(4, 3), np.array([[1, i]]), values(1)),
    "scatter_elements": lambda i: ops.scatter_elements(
        values(4, 3), np.array([[0], [i]]), values(2, 1), axis=1, reduction="add"
    ),
    "tensor_scatter": lambda i: ops.tensor_scatter(values(2, 3), values(2, 1), np.array([i, 0]), axis=1),
    "reverse_sequence": lambda i: ops.reverse_sequence(values(2, 2), np.array([1, i])),
}


@pytest.mark.parametrize("name", FAULTS)
def test_an_index_out_of_range_on_an_inner_axis(name, backend):
    """As a flat index, the first two would be in range."""
    with ck.use(backend):
        for index in 3, -4, 2**32, INT64_MAX, INT64_MIN:
            with pytest.raises(ck.InvalidArgument, match=f"{name}.*out of range"):
                FAULTS[name](index)
        FAULTS[name](2)


def test_no_index_is_in_range_of_an_empty_axis(backend):
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        ops.scatter_nd(values(0), np.array([[0]]), values(1), backend=backend)


def test_a_circular_cache_wraps_from_any_index():
    y = ops.tensor_scatter(
        np.zeros((3, 3)), np.array([[1.0, 2]] * 3), np.array([2, -1, INT64_MAX]), axis=1, mode="circular"
    )
    assert_equal(y, np.array([[2.0, 0, 1], [2, 0, 1], [0, 1, 2]]))


@pytest.mark.parametrize("shape", [(0,), (9,), (3, 0, 2), (4, 1, 5, 3)])
def test_nonzero(shape):
    x = values(*shape, dtype="int8") % 3
    assert_equal(ops.nonzero(x), np.array(np.nonzero(x)))


def test_nonzero_of_scalars_and_special_floats():
    assert [ops.nonzero(floats(x)).shape for x in (0, 5)] == [(0, 0), (0, 1)]
    assert_equal(ops.nonzero(floats([-0.0, NAN, 0, -INF])), np.array([[1, 3]]))


def test_a_condition_may_be_longer_only_by_false():
    assert_equal(ops.compress(floats([1, 2]), np.array([False, True, False])), floats([2]))
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        ops.compress(floats([1, 2]), np.array([False, True, True]))


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "int64", "uint64", "bool"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((), None), ((5, 8), None), ((40, 5), 0), ((2, 60, 3), -2), ((0, 2), 0)]
)
def test_unique(shape, axis, dtype, ascending):
    x = np.asarray(values(2, dtype=dtype)[values(*shape, dtype="uint8") % 2])
    y, firsts, numbers, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if ascending else np.argsort(firsts)
    expected = y.take(order, axis), firsts[order], np.argsort(order)[numbers.ravel()], counts[order]
    assert_equal(ops.unique(x, axis=axis, sorted=ascending, **EVERYTHING), expected)


def test_unique_has_one_nan_and_the_first_zero():
    y, counts = ops.unique(floats([NAN, -0.0, INF, 0, -NAN]), return_counts=True)
    assert_equal((y, counts), (floats([0, INF, NAN]), np.array([2, 1, 2])))
    assert np.signbit(y[0])


def test_empty_slices_are_all_equal():
    y, counts = ops.unique(values(3, 0), axis=0, return_counts=True)
    assert_equal((y, counts), (values(1, 0), np.array([3])))


def test_a_node_may_skip_outputs_of_unique():
    x = floats([3, 1, 3])
    proto = model([node("Unique", "x", ["y", "", "", "counts"])], {"x": x}, ["y", "counts"])
    assert_equal(ck.load(proto)(x), (floats([1, 3]), np.array([1, 2])))


def negated_where_nonzero(x):
    places = ops.transpose(ops.nonzero(x))
    return ops.scatter_nd(x, places, ops.neg(ops.gather_nd(x, places)))


@pytest.mark.parametrize("shape", [(3, 4), (9, 11)])
@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (negated_where_nonzero, np.negative),
        (
            lambda x: ops.unique(x, sorted=False, return_counts=True)[1],
            lambda x: np.array([*Counter(x.flat).values()]),
        ),
    ],
)
def test_new_counts_make_no_new_plan(function, oracle, shape, monkeypatch):
    compiled, plans = ck.compile(function), recorded_plans(monkeypatch)
    for number, count in enumerate([5, 7, 3, 0, 1, 12]):
        if number == 2:
            plans.clear()
        x = np.zeros(shape, "float32")
        x.flat[:count] = np.arange(1, count + 1)
        assert_equal(compiled(x), oracle(x))
    assert not plans


@pytest.mark.parametrize(
    ("function", "arguments", "attributes", "message"),
    [
        (ops.tile, [values(2, 3), [2]], {}, "repeats is"),
        (ops.tile, [values(2), [-1]], {}, "repeats is"),
        (ops.trilu, [values(2)], {}, "input has shape"),
        (ops.eye_like, [values(2, 2, 2)], {}, "input has shape"),
        (ops.depth_to_space, [values(1, 6, 2, 2)], dict(blocksize=2), "6 channels"),
        (ops.space_to_depth, [values(1, 1, 2, 3)], dict(blocksize=2), "3 columns"),
        (ops.space_to_depth, [values(1, 1, 2, 2)], dict(blocksize=0), "blocksize is 0"),
        (ops.one_hot, [indices(2, 2), -1, values(2)], {}, "depth is -1"),
        (ops.one_hot, [indices(2, 2), NAN, values(2)], {}, "depth is nan"),
        (ops.one_hot, [indices(2, 2), 2, values(3)], {}, "values has shape"),
        (ops.gather_elements, [values(2, 3), indices(2, 2, 4)], {}, "indices has shape"),
        (ops.gather_nd, [values(2, 3), indices(2, 3)], {}, "tuples of 1 to 2"),
        (ops.gather_nd, [values(2, 3), indices(2, 3, 1)], dict(batch_dims=1), "1 sizes in common"),
        (ops.reverse_sequence, [values(2, 3), indices(2, 2)], {}, "sequence_lens has shape"),
        (ops.reverse_sequence, [values(2, 2), indices(2, 2)], dict(time_axis=1), "both 1"),
        (ops.scatter_elements, [values(3), indices(3, 2), values(3)], {}, "updates has shape"),
        (ops.scatter_nd, [values(3, 2), indices(3, 2, 1), values(2)], {}, "updates has shape"),
        (ops.scatter_nd, [values(3), indices(3, 1, 2), values(1)], {}, "indices has shape"),
        (ops.scatter_nd, [np.ones(1, bool), indices(1, 1), True], dict(reduction="mean"), "bool"),
        (ops.tensor_scatter, [values(2, 3), values(2, 1)], {}, "axis is 0"),
        (ops.tensor_scatter, [values(2, 3), values(2, 4)], dict(axis=1), "update has shape"),
        (ops.compress, [values(2), np.ones((1, 2), bool)], {}, "condition has shape"),
        (ops.unique, [values(2)], dict(axis=1), "axis holds 1"),
    ],
)
def test_bad_arguments(function, arguments, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function(*arguments, **attributes)
