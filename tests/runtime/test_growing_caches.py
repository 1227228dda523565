"""A cache grows in place, and no tensor can tell."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest import mock

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.ir.primitives import Attention
from crosskern.ir.sizes import dimensions_of
from crosskern.runtime import values as runtime_values
from crosskern_cpu import program
from tests import variants
from tests.arrays import assert_equal, values
from tests.decoders import STYLES, blank_cache, cache_of, decoder, step_feeds
from tests.models import parsed

APPEND = parsed("""(float[b, 2, past, 4] k, float[b, 2, past, 4] v, float[b, 2, n, 4] x, int64[1] at)
    => (float[b, 2, ?, 4] keys, float[b, 2, ?, 4] values, float[b, 2, 1, 4] row) {
    keys = Concat <axis = 2> (k, x)
    minus = Neg(x)
    values = Concat <axis = 2> (v, minus)
    row = Gather <axis = 2> (keys, at)
}""")


@pytest.fixture
def copies(monkeypatch):
    """Counts the times that a cache is copied."""
    monkeypatch.setattr(runtime_values, "relaid", relaid := mock.Mock(wraps=runtime_values.relaid))
    return relaid


class Appender:
    def __init__(self, backend, rows=4):
        self.model, self.start = ck.load(APPEND, backend=backend), values(2, 2, rows, 4)
        empty = ck.tensor(self.start[:, :, :0], backend=backend)
        self.keys, self.values, _ = self.model(empty, empty, self.start, np.array([0]))

    def __call__(self, keys, values, number, at=-1):
        return self.model(keys, values, self.row(number), np.array([at]))

    def row(self, number):
        return np.full((2, 2, 1, 4), number, "float32")

    def expected(self, *numbers):
        return np.concatenate([self.start, *map(self.row, numbers)], axis=2)


def test_earlier_tensors_keep_their_rows_and_a_second_append_copies(compiling_backend, copies):
    append = Appender(compiling_backend)
    copies.reset_mock()
    first = append(append.keys, append.values, 1)
    longer = append(*first[:2], 2)
    assert not copies.called
    second = append(append.keys, append.values, 3)
    assert copies.call_count == 2
    second_longer = append(*second[:2], 4)
    assert copies.call_count == 2
    for outputs, rows in (first, [1]), (longer, [1, 2]), (second, [3]), (second_longer, [3, 4]):
        keys = append.expected(*rows)
        assert_equal(outputs, (keys, -keys, append.row(rows[-1])))
    assert_equal(append.keys, append.start)


def test_one_tensor_may_be_fed_twice(compiling_backend):
    append = Appender(compiling_backend)
    keys, others, _ = append(append.keys, append.keys, 1)
    assert_equal((keys, others), (append.expected(1), append.expected(-1)))
    doubled, *_ = append.model(keys, others, keys, np.array([0]))
    assert_equal(doubled, np.concatenate([append.expected(1)] * 2, axis=2))


def test_a_failed_run_leaves_the_past_usable(compiling_backend):
    append = Appender(compiling_backend)
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        append(append.keys, append.values, 1, at=5)[0].wait()
    assert_equal(append(append.keys, append.values, 2)[0], append.expected(2))
    assert_equal(append.keys, append.start)


def test_a_later_tensor_keeps_the_memory_of_one_that_has_died(compiling_backend):
    append = Appender(compiling_backend)
    keys, *_ = append(append.keys, append.values, 1)
    del append.keys, append.values
    gc.collect()
    others = [ck.tensor(np.zeros((2, 2, 8, 4), "float32"), backend=compiling_backend) for _ in range(4)]
    assert_equal(keys, append.expected(1))
    assert not any(each.numpy().any() for each in others)


def test_threads_that_race_for_one_past_each_get_their_own_rows(compiling_backend):
    append, barrier, interval = Appender(compiling_backend), Barrier(4), sys.getswitchinterval()

    def race(pasts, number):
        barrier.wait()
        return append(*pasts, number)[:2]

    pasts, rows = (append.keys, append.values), []
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for turn in range(12):
                results = list(pool.map(race, [pasts] * 4, range(4)))
                for number, (keys, _) in enumerate(results):
                    assert_equal(keys, append.expected(*rows, number))
                pasts, rows = results[turn % 4], [*rows, turn % 4]
    finally:
        sys.setswitchinterval(interval)


def test_any_other_consumer_finds_it_dense():
    append = Appender("cpu")
    keys, expected = append(append.keys, append.values, 1)[0], append.expected(1)
    assert_equal(np.from_dlpack(keys), expected)
    assert_equal(-keys, -expected)
    loop = parsed("""(float[a, b, c, d] x) => (float[a, b, c, d] y) <int64 n = {3}> {
        y = Loop <body = turn (int64 i, bool go, float[a, b, c, d] s) => (bool go, float[a, b, c, d] t) {
            t = Add(s, x)
        }> (n, , x)
    }""")
    assert_equal(ck.load(loop, backend="cpu")(keys), expected + expected + expected + expected)


def test_a_cache_is_copied_ever_more_seldom(optimising_reference, copies):
    append = Appender(optimising_reference)
    pasts = append.keys, append.values
    for number in range(600):
        pasts = append(*pasts, number)[:2]
    assert copies.call_count == 2 * len([8, 16, 32, 64, 128, 256, 512, 768])
    assert_equal(pasts[0], append.expected(*range(600)))


def test_past_the_limit_of_a_buffer_it_is_copied_as_before(gpu):
    append = Appender(variants.with_limit(gpu, 1024), rows=14)  # which is 16 rows
    pasts = append.keys, append.values
    for number in range(3):
        pasts = append(*pasts, number)[:2]
        assert (pasts[0]._value.room is None) == (number > 0)
        assert_equal(pasts[0], append.expected(*range(number + 1)))


def test_narrow_rows_grow_in_a_graph_that_is_split_for_a_large_constant(gpu):
    table, backend = values(200, 3, dtype="float16"), variants.with_limit(gpu, 1024)
    model = ck.compile(lambda past, at: ops.concat(past, ops.gather(table, at), axis=1), backend=backend)
    cache = ck.tensor(expected := table[:3, None], backend=backend)
    for row in range(190, 195):
        at = np.array([[row], [0], [row - 100]])
        cache, expected = model(cache, at), np.concatenate([expected, table[at]], axis=1)
    assert cache._value.room
    assert_equal(cache, expected)


def test_a_batch_that_runs_in_parts_grows_in_place(monkeypatch):
    monkeypatch.setattr(program.Batch, "parts", parts := mock.Mock(return_value=2))
    proto = parsed("(float[b, past] k, float[b, n] x) => (float[b, ?] y) { y = Concat <axis = 1> (k, x) }")
    model, rows = ck.load(proto, backend="cpu"), values(6, 12)
    cache = ck.tensor(rows[:, :2], backend="cpu")
    for start in range(2, 12, 2):
        cache = model(cache, rows[:, start : start + 2])
    assert parts.called and cache._value.room
    assert_equal(cache, rows)


READERS = {
    "backwards": (True, lambda past, whole: whole[::-1, ::-1, 1:] * 2),
    "one slab": (True, lambda past, whole: whole[1] * 2),
    "the past": (True, lambda past, whole: past * 2),
    "a reduction": (True, lambda past, whole: ops.reduce_max(whole, [1])),
    "across the slabs": (False, lambda past, whole: whole.reshape(-1) * 2),
    "other slabs": (False, lambda past, whole: ops.reduce_max(whole.reshape(2, -1), [1])),
}


@pytest.mark.parametrize("name", READERS)
def test_a_view_keeps_its_elements_or_else_the_cache_is_copied(optimising_reference, name):
    is_in_place, read = READERS[name]

    def step(past, rows):
        whole = ops.concat(past, rows, axis=1)
        return whole, read(past, whole)

    model, reference = (ck.compile(step, backend=each) for each in (optimising_reference, "reference"))
    cache = ck.tensor(expected := values(3, 2, 4), backend=optimising_reference)
    for count in 3, 1, 2, 0, 1, 9:
        rows = values(3, count, 4) + count
        (cache, result), (expected, meant) = model(cache, rows), reference(expected, rows)
        assert_equal((cache, result), (expected, meant))
    assert (cache._value.room is not None) == is_in_place


def test_arrays_in_and_arrays_out_compile_no_other_form():
    model = ck.load(APPEND, backend="cpu")
    assert model(*[values(1, 2, 3, 4)] * 3, np.array([0]))[0].shape == (1, 2, 6, 4)
    [plan] = model._executors[0].plans
    assert plan.last.program._finished and not plan.last.growing.program._finished


def assert_decodes(backend, style, batch, counts):
    model, reference = (ck.load(decoder(style), backend=name) for name in (backend, "reference"))
    cache, expected_cache = blank_cache(model, batch), blank_cache(reference, batch)
    for count in counts:
        outputs, expected = (
            model.run(step_feeds(cache, count)),
            reference.run(step_feeds(expected_cache, count)),
        )
        cache, expected_cache = cache_of(outputs), cache_of(expected)
        for name, tensor in outputs.items():
            np.testing.assert_allclose(tensor, expected[name], rtol=1e-4, atol=1e-5)
    assert all(tensor._value.room for tensor in cache.values())
    return model


@pytest.mark.parametrize("style", STYLES)
def test_spare_room_is_never_read(variant, style):
    """It holds NaN on these backends."""
    model = assert_decodes(variant, style, 2, [5, 1, 1, 1, 3])
    assert len(model._executors[0].plans) == 1  # the prompt's serves the decoding


@pytest.mark.parametrize("style", STYLES)
def test_only_attention_works_in_proportion_to_the_past(style):
    [plan] = assert_decodes("cpu", style, 1, [5, 1, 1])._executors[0].plans
    graph = plan.last.growing.program.compile.args[0]
    past = plan.specs[-1][0][2]

    def moves_rows(node):
        """Positions and masks, which have an element or two for a row, do not count."""
        floats = (view for view in node.views if view.dtype.kind == "f")
        return any(past in dimensions_of(*view.shape) for view in floats)

    assert [type(node.primitive) for node in graph.nodes if moves_rows(node)] == [Attention]


def test_lengths_that_shrink_steadily_are_not_expected_to_pass_zero():
    proto = parsed("""(float[past, 4] k, float[n, 4] x) => (float[?, 4] keys, float[?, 4] sums) {
        keys = Concat <axis = 0> (k, x)
        axis = Constant <value_int = 0> ()
        sums = CumSum(keys, axis)
    }""")
    model = ck.load(proto, backend="webgpu")
    for count in 21, 11, 1:
        k, x = np.ones((2, 4), "float32"), np.ones((count, 4), "float32")
        _, sums = model(ck.tensor(k, backend="webgpu"), x)
        assert_equal(sums.numpy(), np.concatenate([k, x]).cumsum(0))
