"""`ck.compile`, and the `Model` that it gives."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec, ops
from tests.arrays import INT64_MAX, assert_close, assert_equal, floats, values

WEIGHTS = values(8, 8)


def two_layers(x):
    return ops.relu(x @ WEIGHTS) @ WEIGHTS


def in_numpy(x):
    return np.maximum(x @ WEIGHTS, 0) @ WEIGHTS


def test_inputs_take_the_names_of_parameters(backend):
    model = ck.compile(lambda a, *, b, scale=2: {"gap": a - b, "more": a * scale}, backend=backend)
    results = model.run({"b": floats([1]), "a": floats([5])})
    assert {name: y.tolist() for name, y in results.items()} == {"gap": [4], "more": [10]}
    assert_equal(model(floats([5]), floats([1])), (floats([4]), floats([10])))
    spec = Spec((1,), "float32")
    assert (model.inputs, model.outputs) == ({"a": spec, "b": spec}, {"gap": spec, "more": spec})


def test_each_output_is_an_array_of_its_own(backend):
    def function(x):
        y = -x
        return x, y, y, ops.reshape(y, [-1]), ops.neg(floats([1, 2]))

    model, x = ck.compile(function, backend=backend), floats([1, 2])
    for _ in range(2):
        for y, expected in zip(model(x), [[1, 2], *[[-1, -2]] * 4], strict=True):
            assert_equal(y, floats(expected))
            y[...] = 0


@pytest.mark.parametrize("place", ["host", "device"])
def test_a_later_run_never_changes_an_earlier_result(backend, place):
    model, inputs = ck.compile(two_layers, backend=backend), [values(3, 8, seed=seed) for seed in range(4)]
    results = [model(x if place == "host" else ck.tensor(x, backend=backend)) for x in inputs]
    assert {type(y) for y in results} == {np.ndarray if place == "host" else ck.Tensor}
    assert_equal(tuple(results), tuple(map(in_numpy, inputs)))


USES_OF_AN_ARRAY = {
    "whole": lambda w: w,
    "T": lambda w: w.T,
    "part": lambda w: w[:1],
    "scaled": lambda w: w * 2,
}


@pytest.mark.parametrize("used", USES_OF_AN_ARRAY.values(), ids=USES_OF_AN_ARRAY)
def test_closed_over_arrays_are_copied_at_the_first_trace(backend, used):
    w = WEIGHTS.copy()
    model = ck.compile(lambda x: x - used(w), backend=backend)
    for batch in 1, 1, 2:
        assert_equal(
            model(np.zeros((batch, 8, 8), "float32")), np.zeros((batch, 8, 8), "float32") - used(WEIGHTS)
        )
        w[...] = 0


def test_closed_over_static_inputs_are_copied_at_the_first_trace():
    starts = np.array([1])
    model = ck.compile(lambda x: ops.slice(x, starts, [INT64_MAX]), backend="reference")
    for size in 4, 4, 5:
        assert_equal(model(values(size)), values(size)[1:])
        starts[0] = 2


def test_an_array_refilled_during_the_trace_counts_as_it_was_at_each_use():
    def function(x):
        step = np.empty(2, np.float32)
        for value in 1, 10:
            step[:] = value
            x = x + step
        return x

    assert_equal(ck.compile(function, backend="reference")(floats([0, 0])), floats([11, 11]))


def test_a_closed_over_tensor_is_a_constant(backend):
    w = ck.tensor(floats([1, 2]), backend=backend)
    assert_equal(ck.compile(lambda x: x - w, backend=backend)(floats([5, 5])), floats([4, 3]))


def test_an_axis_that_changes_becomes_free(backend):
    traces = []
    model = ck.compile(lambda x: traces.append(x) or two_layers(x), backend=backend)
    for batch in 2, 3, 8, 1, 70, 2:
        assert_equal(model(values(batch, 8)), in_numpy(values(batch, 8)))
    assert (len(traces), len(model._executors[0].plans)) == (1, 2)
    assert_equal(model(values(0, 8)), values(0, 8))


def test_ranks_types_and_broadcasts_may_change_between_calls(backend):
    model = ck.compile(lambda a, b: a - b, backend=backend)
    for a, b in [
        ((2,), (2,)),
        ((3,), (3,)),
        ((4,), (1,)),
        ((1,), (5,)),
        ((1,), (1,)),
        ((6,), (6,)),
        ((2, 3), ()),
    ]:
        assert_equal(model(values(*a), values(*b, seed=1)), values(*a) - values(*b, seed=1))
    assert_equal(model(np.int32(5), np.int32(7)), np.int32(-2))
    with pytest.raises(ck.InvalidArgument, match="broadcast"):
        model(values(2), values(3))


USES_OF_A_SIZE = {
    "operand": lambda x, n: x * n - (n - 1) // 2,
    "branch": lambda x, n: x if n % 2 else -x,
    "loop": lambda x, n: sum(x[i] for i in range(n)),
    "bound": lambda x, n: x[n // 2 :],
    "attribute": lambda x, n: ops.leaky_relu(x, alpha=1 / n),
    "math.sqrt": lambda x, n: x / math.sqrt(n),
    "power": lambda x, n: x * n**-0.5,
    "divmod": lambda x, n: x * divmod(n, 3)[1],
    "round": lambda x, n: x * round(n),
    "shift": lambda x, n: x * (n >> 1),
    "np.sqrt": lambda x, n: x / float(np.sqrt(n)),
    "np.arange": lambda x, n: x + np.arange(n, dtype=np.float32),
    "np.ones": lambda x, n: x @ np.ones((n, n), np.float32),
    "np.array": lambda x, n: ops.gather(x, np.array([0, n - 1])),
    "lookup": lambda x, n: x * {4: 2, 6: 3}.get(n, 5),
    "range": lambda x, n: ops.range(0, ops.reduce_sum(ops.shape(x), keepdims=False), 2),
    "pad": lambda x, n: ops.pad(x, [n % 3, 4], mode="reflect"),
    "pool": lambda x, n: ops.average_pool(x[None, None], kernel_shape=2, strides=3, pads=1, ceil_mode=True),
    "crop": lambda x, n: ops.center_crop_pad(x, [5]),
    "split": lambda x, n: ops.split(x, num_outputs=2)[1],
}


@pytest.mark.parametrize("use", USES_OF_A_SIZE.values(), ids=USES_OF_A_SIZE)
def test_a_free_size_behaves_as_the_integer_that_it_stands_for(use):
    with ck.use("reference"):
        model = ck.compile(lambda x: use(x, x.shape[0]))
        for size in 3, 4, 6, 7, 1, 2, 8, 5:
            assert_close(model(values(size)), use(ck.tensor(values(size)), size))


def test_a_free_size_that_the_type_cannot_hold_is_refused():
    model = ck.compile(lambda x: x + x.shape[0] * 2**29, backend="reference")
    for size in 1, 2:
        assert_equal(model(np.zeros(size, "int32")), np.full(size, size * 2**29, "int32"))
    with pytest.raises(ck.InvalidArgument, match="int32 cannot hold"):
        model(np.zeros(4, "int32"))


def test_a_static_input_may_be_fed(backend):
    model, x = ck.compile(lambda x, starts: ops.slice(x, starts, [6]), backend=backend), values(6)
    for start in 1, 4, 1:
        assert_equal(model(x, np.array([start])), x[start:])


def test_threads_share_a_model(backend):
    model = ck.compile(two_layers, backend=backend)
    inputs = [values(1 + seed % 5 * 20, 8, seed=seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert_equal(tuple(pool.map(model, inputs)), tuple(map(in_numpy, inputs)))


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads_on_cpu(threads):
    assert_equal(
        ck.compile(two_layers, backend="cpu", threads=threads)(values(999, 8)), in_numpy(values(999, 8))
    )


def test_a_model_pickles_before_and_after_its_first_run(backend):
    model, x = ck.compile(two_layers, backend=backend), values(3, 8)
    for _ in range(2):
        copy = pickle.loads(pickle.dumps(model))
        assert copy.backend == backend
        assert_equal((copy(x), model(x)), (in_numpy(x),) * 2)


def test_a_pickle_of_auto_ignores_the_default_where_it_is_read(monkeypatch):
    model = ck.compile(two_layers, backend="auto")
    monkeypatch.setenv("CROSSKERN_BACKEND", "reference")
    assert pickle.loads(pickle.dumps(model)).backend == model.backend != "reference"


@pytest.mark.parametrize(
    ("function", "options", "mention"),
    [
        (two_layers, dict(math="exact"), "math"),
        (two_layers, dict(threads=0), "threads"),
        (two_layers, dict(threads=1.5), "threads"),
        ("relu", {}, "function"),
        (lambda *inputs: inputs, {}, "named parameter"),
        (lambda x: None, {}, "returned None"),
        (lambda x: np.asarray(x), {}, "no values"),
        (lambda x: x if x[0] else -x, {}, "no values"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, options, mention):
    with pytest.raises(ck.InvalidArgument, match=f"^compile: .*{mention}"):
        ck.compile(function, backend="reference", **options)(values(8))


def test_a_traced_tensor_is_of_no_use_after_its_trace():
    kept = []
    ck.compile(lambda x: kept.append(x) or x, backend="reference")(values(2))
    with pytest.raises(ck.InvalidArgument, match="trace"):
        ops.neg(kept[0], backend="reference")
    with pytest.raises(ck.InvalidArgument, match="trace"):
        ck.compile(lambda x: x + kept[0], backend="reference")(values(2))


def test_a_view_of_a_constant_keeps_the_first_contents_at_a_new_shape():
    table = np.ones(8, "float32")
    model = ck.compile(lambda x: x + table[: x.shape[0]], backend="cpu")
    model(np.zeros(2, "float32"))
    table[:] = 5
    assert_equal(model(np.zeros(3, "float32")), floats([1, 1, 1]))


def test_an_array_that_the_function_fills_from_a_size_is_read_afresh():
    factor = np.zeros(1, "float32")

    def scaled(x):
        factor[0] = x.shape[0]
        return x * factor

    model = ck.compile(scaled, backend="cpu")
    model(np.ones(2, "float32"))
    factor[0] = 7
    assert_equal(model(np.ones(3, "float32")), floats([3, 3, 3]))


def test_a_constant_with_permuted_strides_keeps_its_first_contents():
    w = values(3, 4, 2).transpose(2, 0, 1).astype("float16")
    model = ck.compile(lambda x: ops.reshape(x, [x.shape[0], 1, 1, 1]) * w, backend="cpu")
    first = model(np.ones(2, "float16"))
    w[...] = 7
    assert_equal(model(np.ones(3, "float16"))[:2], first)
