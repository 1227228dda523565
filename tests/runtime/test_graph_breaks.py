"""Graphs whose shapes depend on values: fed ones cause no cut, computed ones one, and neither a new plan."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec, ops
from crosskern.runtime.segments import Segment
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import model, node

WEIGHTS = values(100, 100) / 10


def plans(compiled):
    return compiled._executors[0].plans


def segments(compiled):
    plan = plans(compiled)[0]
    return [stage for stage in (*plan.stages, plan.last) if isinstance(stage, Segment)]


def test_a_bound_that_is_fed_causes_no_cut_and_no_new_plan(backend):
    inputs = {"x": Spec((9,), "float32"), "start": Spec((1,), "int32"), "end": Spec((1,), "int32")}
    loaded, x = ck.load(model([node("Slice", "x start end", "y")], inputs), backend=backend), values(9)
    for start, end in (1, 4), (2, 8), (5, 5):
        assert_equal(loaded(x, np.array([start], "int32"), np.array([end], "int32")), x[start:end])
    assert len(plans(loaded)) == len(segments(loaded)) == 1
    assert_equal(loaded(x, np.array([-2], "int32"), np.array([99], "int32")), x[-2:])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_computed_length_causes_one_cut_and_no_new_plan(dtype, backend):
    def function(x):
        return ops.range(np.array(0, dtype), ops.cast(ops.reduce_sum(x, keepdims=False), to=dtype), 1) * 2

    compiled = ck.compile(function, backend=backend)
    for total in 7, 300, 1, 0:
        x = np.zeros(100, "float32")
        x[17] = total
        assert_equal(compiled(x), np.arange(total, dtype=dtype) * 2)
    assert (len(plans(compiled)), len(segments(compiled))) == (1, 2)


def test_a_bad_computed_value_is_an_error_and_the_model_goes_on(backend):
    compiled = ck.compile(lambda x: ops.reshape(x, ops.cast(x[:2], to="int64")), backend=backend)

    def beginning_with(*shape):
        return np.concatenate([floats(shape), values(98)])

    assert compiled(beginning_with(4, 25)).shape == (4, 25)
    with pytest.raises(ck.InvalidArgument, match=r"^reshape: shape is \[4, 26\]"):
        compiled(beginning_with(4, 26))
    assert compiled(beginning_with(50, 2)).shape == (50, 2)


def test_an_error_before_a_cut_names_its_own_node_from_the_first_run_on(backend):
    nodes = [node("Gather", "x at", "some", name="pick"), node("NonZero", "some", "y")]
    loaded = ck.load(model(nodes, {"x": values(5), "at": np.array([0, 1])}), backend=backend)
    for _ in range(2):
        with pytest.raises(ck.InvalidArgument, match=r"^Gather node 'pick': an index is out of range"):
            loaded(values(5), np.array([0, 5]))
        assert_equal(loaded(floats([0, 0, 3, 0, 0]), np.array([0, 2])), np.array([[1]]))


def test_fed_sizes_may_change_the_number_of_a_splits_parts():
    compiled, x = ck.compile(lambda x, sizes: -ops.split(x, sizes)[-1], backend="reference"), values(6)
    for sizes in [2, 4], [1, 2, 3], [6]:
        assert_equal(compiled(x, np.array(sizes)), -x[-sizes[-1] :])


def test_a_fed_size_past_the_limit_is_refused_by_a_plan_that_was_made_for_a_small_one():
    loaded = ck.load(model([node("ConstantOfShape", "s", "y")], {"s": Spec((2,), "int64")}), backend="cpu")
    assert loaded(np.array([2, 3])).shape == (2, 3)
    with pytest.raises(ck.Unsupported, match="the limits are"):
        loaded(np.array([2**40, 2**40]))


def positive_part(x):
    hidden = ops.relu(x @ WEIGHTS)
    return ops.compress(hidden, ops.greater(hidden[0], 0.1), axis=1) + ops.reduce_sum(hidden)


def expected_positive_part(x):
    hidden = np.maximum(x @ WEIGHTS, 0)
    return hidden[:, hidden[0] > 0.1] + hidden.sum()


def test_what_comes_before_a_cut_is_not_computed_again_after_it(backend):
    compiled = ck.compile(positive_part, backend=backend)
    for rows in 2, 3, 4:  # the first plan is traced, and the second replayed
        assert_close(compiled(values(rows, 100)), expected_positive_part(values(rows, 100)), scale=10)
        assert len(segments(compiled)) == 2
        assert not any("matmul" in step.origins for step in segments(compiled)[1].graph.nodes)


def test_a_loaded_model_keeps_what_it_needs_across_a_cut(backend):
    nodes = [
        node("MatMul", "x w", "hidden", name="dear"),
        node("Cast", "hidden", "whole", to=7),
        node("NonZero", "whole", "y"),
        node("Neg", "hidden", "z"),
    ]
    loaded = ck.load(model(nodes, {"x": values(2, 100)}, "yz", constants={"w": WEIGHTS}), backend=backend)
    found, negated = pickle.loads(pickle.dumps(loaded))(values(2, 100))
    assert_equal(found, np.array(np.nonzero(negated.astype("int64"))))
    loaded(values(2, 100))
    assert not any("dear" in step.label for step in segments(loaded)[1].graph.nodes)


def test_tensors_stay_on_the_device_across_a_cut(compiling_backend):
    x = values(2, 100)
    result = ck.compile(positive_part, backend=compiling_backend)(ck.tensor(x, backend=compiling_backend))
    assert result.backend == compiling_backend
    assert_close(result.numpy(), expected_positive_part(x), scale=10)


def test_threads_share_a_model_with_cuts(compiling_backend):
    compiled = ck.compile(ops.nonzero, backend=compiling_backend)
    masks = [values(200, seed=seed) > seed / 10 - 1 for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for mask, found in zip(masks, pool.map(compiled, masks), strict=True):
            assert_equal(found, np.array(np.nonzero(mask)))


def test_an_eager_call_with_a_cut_answers_for_its_own_data(backend):
    for mask in [1, 0, 1], [0, 0, 1], [0, 0, 0]:
        assert_equal(ops.nonzero(np.array(mask), backend=backend), np.array(np.nonzero(mask)))


def test_shape_arithmetic_stays_free_through_reductions_and_float64(backend):
    nodes = [
        node("Shape", "x", "shape"),
        node("ReduceProd", "shape", "size"),
        node("Reshape", "x size", "flat"),
        node("Cast", "size", "wide", to=11),
        node("Sqrt", "wide", "root"),
        node("Cast", "root", "scale", to=1),
        node("Div", "flat scale", "y"),
    ]
    loaded = ck.load(model(nodes, {"x": Spec(("a", "b"), "float32")}), backend=backend)
    for shape in (2, 3), (5, 7):
        assert_close(loaded(values(*shape)), values(*shape).ravel() / np.sqrt(np.float32(np.prod(shape))))
    assert len(plans(loaded)) == len(segments(loaded)) == 1


def test_plans_share_their_weights(compiling_backend):
    compiled = ck.compile(lambda x: x @ WEIGHTS, backend=compiling_backend)
    for rows in 2, 3:
        compiled(values(rows, 100))
    [new], [old] = (plan.graph.constants for plan in plans(compiled))
    assert new.data is old.data


def test_a_value_that_was_read_as_a_size_still_wraps_as_int64(backend):
    n = np.array([2, 2**63 - 1])
    counted, product = ck.compile(
        lambda n: (ops.range(np.array(0), n[0], 1), n * (n[1] + 1)), backend=backend
    )(n)
    assert_equal(counted, np.arange(2))
    assert_equal(product, n * (n[1:] + 1))
