"""`cpu` runs a batch in parts only where its items never meet."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops, webnn
from crosskern_cpu import program
from tests.arrays import assert_close, values

W, MATRIX = values(4, 4, 3, 3) / 4, values(6, 6)


@pytest.fixture(autouse=True)
def always_in_parts(monkeypatch):
    monkeypatch.setattr(program, "_CACHE", 0)
    monkeypatch.setattr(program, "LEAST_SHARED", 0)


def is_separable(function, threads=2):
    compiled = ck.compile(function, backend="cpu", threads=threads)
    for batch in 2, 3, 4, 7, 1, 30:
        x = values(batch, 4, 6, 6)
        assert_close(compiled(x), ck.compile(function, backend="reference")(x), scale=10)
    return compiled._executors[0].plans[0].graph.batch is not None


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_network_runs_in_parts(threads):
    def network(x):
        y = ops.relu(ops.conv(ops.pad(x, [1, 1, 1, 1], axes=[2, 3]), W)) + x
        y = ops.concat(ops.max_pool(y, kernel_shape=3, pads=1), ops.softmax(y @ MATRIX) @ y, axis=1)
        return ops.flatten(ops.global_average_pool(ops.gather(y, [5, 0, 2], axis=1)))

    assert is_separable(network, threads)


def test_attention_runs_in_parts():
    assert is_separable(lambda x: ops.attention(x, x, x, is_causal=True))


MIXING = {
    "mean": lambda x: x - ops.reduce_mean(x, [0]),
    "softmax": lambda x: ops.softmax(x, axis=0),
    "reversal": lambda x: x[::-1] + x,
    "first": lambda x: x + x[:1],
    "roll": lambda x: ops.concat(x[1:], x[:1], axis=0),
    "size": lambda x: x * x.shape[0],
    "range": lambda x: x + ops.reshape(ops.cast(ops.range(0, x.shape[0], 1), to="float32"), [-1, 1, 1, 1]),
    "table": lambda x: x + ops.slice(values(30, 4, 6, 6), [0], [x.shape[0]]),
    "pairs": lambda x: ops.flatten(x) @ ops.transpose(ops.flatten(x)) @ ops.flatten(x),
    "shuffle": lambda x: ops.reshape(
        ops.transpose(ops.reshape(x, [4, -1, 6, 6]), perm=[1, 0, 2, 3]), x.shape
    ),
    "indices": lambda x: ops.max_pool(x, kernel_shape=2, return_indices=True)[1],
    "shift": lambda x: ops.pad(x, [1, -1], axes=[0]),
    "window": lambda x: ops.transpose(
        ops.max_pool(ops.transpose(x, perm=[2, 1, 0, 3]), kernel_shape=3, pads=1), perm=[2, 1, 0, 3]
    ),
}


@pytest.mark.parametrize("name", MIXING)
def test_items_that_meet_run_together(name):
    assert not is_separable(MIXING[name])


def test_a_fault_in_any_part_is_raised():
    model = ck.compile(lambda indices: ops.gather(MATRIX, indices), backend="cpu", threads=2)
    for batch in 2, 8:
        model(np.zeros((batch, 3), "int64"))
    for batch, item in (8, 0), (8, 7), (3, 1):
        indices = np.zeros((batch, 3), "int64")
        indices[item] = 6
        with pytest.raises(ck.InvalidArgument, match="out of range"):
            model(indices)


def test_a_webnn_network_keeps_its_batch_apart():
    builder = webnn.ML().create_context(backend="cpu").create_graph_builder()
    x, ones = builder.input("x", [8, 4, 6, 6]), builder.constant(np.ones(4))
    x = builder.batch_normalization(builder.conv2d(x, builder.constant(W)), ones, ones)
    graph = builder.build({"y": builder.reshape(builder.average_pool2d(x), [8, 4])})
    assert graph._model._executors[0].plans[0].graph.batch is not None
