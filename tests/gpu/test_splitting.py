"""Tensors that are larger than one binding: widely in NumPy, then on devices with tiny and real limits."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from crosskern import ops
from crosskern.gpu.splitting.splitter import Splitter, stretches
from crosskern.ir.backend import HostBackend
from crosskern.reference.primitives import compute
from crosskern.runtime import selection
from tests import variants
from tests.arrays import INT64_MAX, INT64_MIN, TYPES, assert_close, assert_equal, values
from tests.calls import call, cross_check
from tests.passes.test_random_graphs import check_graph, graphs
from tests.strategies import examples


@dataclass(eq=False)
class Splitting(HostBackend):
    """Runs split graphs in NumPy, in the memory that their plans give them, which starts as junk."""

    limit: int = 0

    def fuses_attention(self, node):
        return True

    def compile(self, graph, threads):
        splitter, splits = Splitter(graph, self.limit), []

        def run(split, bound, inputs, resident):
            places, memory = split.places, {}

            def flat(buffer):
                assert bound(buffer.nbytes) <= self.limit
                if buffer.data is not None:
                    return buffer.data
                slot = memory.setdefault(places[buffer], np.full(self.limit, 0x5B, "uint8"))
                return slot[: bound(buffer.nbytes)].view(buffer.dtype)

            def array(view):
                size = bound(view.buffer.size)
                numbers = view.over(np.arange(-size, 2 * size)[size:], bound)
                assert ((numbers >= 0) & (numbers < size)).all()
                return view.over(flat(view.buffer), bound)

            pieces = (
                x.reshape(-1)[part] for x in inputs for part in stretches(x.size, x.itemsize, self.limit)
            )
            for view, piece in zip(split.inputs, pieces, strict=True):
                flat(view.buffer)[...] = piece
            for node in split.nodes:
                assert places[node.output.buffer] not in {places[view.buffer] for view in node.operands}
                array(node.output)[...] = compute(node, list(map(array, node.operands)), bound)
            results = (flat(view.buffer) for view in split.outputs)
            parts = (stretches(bound(view.size), view.dtype.itemsize, self.limit) for view in graph.outputs)
            return [np.concatenate([next(results) for _ in pieces]) for pieces in parts]

        def bind(bound):
            if not (splits and splits[-1].holds(bound)):
                splits.append(splitter.at(bound))
            return lambda *arguments, split=splits[-1]: run(split.graph, bound, *arguments)

        return bind


def in_numpy(limit):
    name = f"splitting-{limit}"
    selection.found.setdefault(name, [Splitting(name, "NumPy", limit=limit)])
    return name


def indices(*shape, extent, dtype="int64"):
    return np.random.default_rng(0).integers(-extent, extent, shape, dtype)


def attention(q, k, v, mask):
    return ops.softmax(q @ ops.transpose(k, perm=[0, 1, 3, 2]) + mask) @ v


LIMIT = 1024
IMAGES = values(3, 4, 9, 11)

# Each takes another way through the splitting.
CALLS = [
    call("add", values(7, 9, 11), values(9, 1)),
    call("transpose", values(37, 23)),
    call("slice", values(40, 30), [38, 3], [0, 29], [0, 1], [-3, 2]),
    call("concat", values(9, 20), values(9, 31), axis=1),
    call("pad", values(20, 21), [15, 2, 15, 3], np.float32(7)),
    call("pad", values(1, 300), [0, 280, 0, 290], np.float32(7)),
    call("pad", values(3, 200), [0, 150, 0, 100], mode="reflect"),
    call("expand", values(5, 1), [3, 5, 70]),
    call("softmax", values(30, 21)),
    call("softmax", values(30, 21), axis=0),
    call("reduce_max", values(5, 12, 21), [1]),
    call("matmul", values(3, 20, 9), values(3, 9, 13)),
    call("matmul", values(5, 12), values(12, 70)),
    call("matmul", values(5, 12), values(12, 70)).with_constants(),
    call("conv", IMAGES, values(6, 4, 3, 3), values(6), pads=1),
    call("conv", IMAGES, values(20, 2, 3, 3), strides=2, dilations=(1, 2), group=2).in_nhwc(),
    call("conv", IMAGES, values(4, 1, 3, 3), values(4), pads=1, group=4),
    call("conv", values(1, 1, 900), values(2, 1, 40), pads=5),
    call("max_pool", IMAGES, kernel_shape=3, strides=2, pads=1, return_indices=True),
    call("max_pool", values(1, 1, 30, 31), kernel_shape=2, storage_order=1, return_indices=True),
    call("average_pool", values(1, 2, 28, 18), kernel_shape=3, strides=2, pads=1, ceil_mode=True),
    call(
        "average_pool",
        values(1, 1, 600),
        kernel_shape=4,
        strides=3,
        pads=2,
        ceil_mode=True,
        count_include_pad=True,
    ),
    call("gather", values(70, 12), indices(5, 9, extent=70)),
    call("gather", values(12, 70), indices(9, extent=70, dtype="int32"), axis=1),
    call("range", np.int32(-5), np.int32(600), np.int32(1)),
    call("stft", values(1, 300, 1), 3, values(8)),  # its frames overlap
    call("cumsum", values(20, 40), 1),
    call("topk", values(20, 30), 3),
    call("scatter_elements", values(600), indices(200, extent=600), values(200, seed=1)),
    call("gather", values(900), indices(300, extent=900, dtype="int32")),
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("limit", [512, 784, LIMIT])
@pytest.mark.parametrize("case", CALLS, ids=repr)
def test_calls_in_numpy(case, limit):
    cross_check(case, in_numpy(limit))


@pytest.mark.exhaustive
@examples(40)
@given(limit=st.sampled_from([304, 512, 1040]), **graphs)
def test_random_graphs_in_numpy(limit, steps, shape, kept):
    check_graph(in_numpy(limit), steps, shape, kept)


@pytest.mark.parametrize("case", CALLS, ids=repr)
def test_calls_on_a_gpu(gpu, case):
    cross_check(case, variants.with_limit(gpu, LIMIT, "tuned"))


@examples(4)
@given(**graphs)
def test_random_graphs_on_a_gpu(gpu, steps, shape, kept):
    check_graph(variants.with_limit(gpu, 512), steps, shape, kept)


@pytest.fixture
def tiny(gpu):
    return variants.with_limit(gpu, LIMIT)


def test_attention(gpu):
    inputs = *(values(2, 2, rows, 8, seed=n) for n, rows in enumerate([41, 12, 12])), values(41, 12)
    expected = ck.compile(attention, backend="reference")(*inputs)
    for backend in in_numpy(LIMIT), variants.with_limit(gpu, LIMIT, "tuned"):
        assert_close(ck.compile(attention, backend=backend)(*inputs), expected, scale=4)


@pytest.mark.parametrize("dtype", [dtype for dtype in TYPES if dtype != "float64"])
def test_resident_tensors_of_every_type(dtype, tiny):
    x = values(37, 61, dtype=dtype)
    resident = ck.tensor(x, backend=tiny)
    assert_equal(resident.numpy(), x)
    assert_equal(ops.transpose(resident).numpy(), x.T)


def test_a_language_model_at_lengths_that_fit_and_that_do_not(tiny):
    table = values(50, 8)
    model = ck.compile(lambda ids: ops.gather(table, ids) @ ops.transpose(table), backend=tiny)
    for length in 40, 41, 2, 0, 7, 3, 40:
        ids = indices(length, extent=50)
        assert_equal(model(ids), table[ids] @ table.T)
        assert_equal(model(ck.tensor(ids, backend=tiny)), table[ids] @ table.T)


def test_a_large_constant_is_split_once_for_all_lengths(tiny):
    table = values(50, 8)
    model = ck.compile(lambda ids: ops.gather(table, ids) @ ops.transpose(table), backend=tiny)
    for length in 2, 3:  # the first is traced at its exact shape
        model(indices(length, extent=50))
    with mock.patch.object(Splitter, "at", side_effect=AssertionError):
        for length in 4, 5:
            ids = indices(length, extent=50)
            assert_equal(model(ids), table[ids] @ table.T)


def test_a_plan_for_small_shapes_meets_a_large_one(tiny):
    model = ck.compile(lambda x: ops.reduce_max(ops.concat(x, -x, axis=1), [1]), backend=tiny)
    for rows in 2, 3, 20, 100, 4:
        assert_equal(model(x := values(rows, 9)), abs(x).max(1, keepdims=True))


@pytest.mark.parametrize("bad", [700, -701, 2**32, INT64_MAX, INT64_MIN])
def test_an_index_out_of_range_is_still_reported(bad, tiny):
    table = values(700)
    for backend in in_numpy(LIMIT), tiny:
        with pytest.raises(ck.InvalidArgument, match="gather: an index is out of range"):
            ops.gather(table, np.array([0, bad, 699]), backend=backend)
        good = np.array([-700, 699, 256])
        assert_equal(ops.gather(table, good, backend=backend), table[good])


@pytest.mark.parametrize("bad", [600, -1, 2**32])
def test_a_scattered_index_out_of_range_is_still_reported(bad, tiny):
    for backend in in_numpy(LIMIT), tiny:
        with pytest.raises(ck.InvalidArgument, match="max_unpool: an index is out of range"):
            ops.max_unpool(
                values(1, 1, 300),
                np.array([[[*range(299), bad]]]),
                kernel_shape=2,
                strides=2,
                backend=backend,
            )


def test_what_cannot_be_split_is_refused_with_the_limit(tiny):
    with pytest.raises(ck.Unsupported, match=r"softmax: it needs 1,200 bytes .* limit of 1,024"):
        ops.softmax(values(2, 300), backend=tiny)


def test_an_embedding_past_the_largest_buffer_of_the_least_device(baseline):
    table = np.arange(2**26 + 2**20, dtype="int32").reshape(-1, 1024)
    ids = np.array([0, 32767, 32768, 65536, -1])
    assert_equal(ops.gather(ck.tensor(table, backend=baseline), ids), table[ids])


def test_a_product_past_the_binding_of_the_least_device(gpu):
    a, b = values(700, 2), values(2, 50257)
    assert np.array_equal(ops.matmul(a, b, backend=variants.with_limit(gpu, 2**27)), a @ b)
