"""The passes do their work on `cpu`, and leave the results as they were.

A backend may add copies of its own, so a graph is compared with one that lacks the work in question.
"""

import weakref

import numpy as np
import pytest

import crosskern as ck
from bench import networks
from bench.arrays import TOLERANCE, relative_error
from crosskern import Spec, ops, passes
from crosskern.ir.graph import MOST_OPERANDS
from tests.arrays import assert_close, assert_equal, values
from tests.models import model, node
from tests.plans import arithmetic

X = values(2, 6, 6, 8)  # channels last
W, POINTWISE, BIAS = values(8, 8, 3, 3) / 8, values(8, 8, 1, 1) / 2, values(8)
STATISTICS = [values(8, seed=1), values(8, seed=2), values(8, seed=3), abs(values(8)) + 1]


def conv(x, w=W, **attributes):
    return ops.conv(x, w, BIAS, layout="NHWC", **{"pads": w.shape[-1] // 2, **attributes})


def batch_norm(x):
    return ops.batch_normalization(x, *STATISTICS, layout="NHWC")


def plans(compiled):
    return compiled._executors[0].plans


def graph_of(function, x=X, **options):
    """The graph that `cpu` runs, once it has given the right answer."""
    compiled = ck.compile(function, backend="cpu", **options)
    assert_close(compiled(x), ck.compile(function, backend="reference")(x), scale=10)
    return plans(compiled)[0].graph


def steps(function, x=X):
    return len(graph_of(function, x).nodes)


@pytest.mark.parametrize(
    "layer",
    [conv, lambda x: conv(x, POINTWISE), lambda x: conv(x, W[:, :1], group=8), lambda x: x @ W[..., 0, 0]],
    ids=["dense", "pointwise", "depthwise", "matmul"],
)
def test_batch_norm_is_folded_into_weights(layer):
    graph = graph_of(lambda x: ops.relu(batch_norm(layer(x))))
    assert len(graph.nodes) == steps(layer)
    assert "sub" not in arithmetic(graph)


def test_strict_math_leaves_the_weights_alone():
    assert {"sub", "mul"} <= arithmetic(graph_of(lambda x: batch_norm(conv(x)), math="strict"))


def test_a_scale_is_not_folded_where_the_unscaled_value_is_needed():
    def function(x):
        y = conv(x)
        return ops.max(y * BIAS, y)

    assert "mul" in arithmetic(graph_of(function))


def test_zero_padding_is_folded_into_a_convolution():
    graph = graph_of(lambda x: conv(ops.pad(x, [1, 0, 2, 1], axes=[1, 2])))
    assert len(graph.nodes) == steps(lambda x: conv(x, pads=(2, 1, 3, 2)))
    assert ("pad",) not in [node.origins for node in graph.nodes]


@pytest.mark.parametrize(
    "padded",
    [
        lambda x: ops.pad(x, [1, 1], 0.5, [1]),
        lambda x: ops.pad(x, [1, 1], axes=[1], mode="edge"),
        lambda x: ops.pad(x, [1, 0], axes=[0]),
        lambda x: ops.pad(x[..., :6], [1, 1], axes=[3]),
    ],
    ids=["value", "edge", "batch", "channels"],
)
def test_other_padding_stays(padded):
    assert ("pad",) in [node.origins for node in graph_of(lambda x: conv(padded(x))).nodes]


def test_transposes_around_operators_cancel():
    def channels_first(x):
        y = ops.conv(ops.transpose(x, perm=[0, 3, 1, 2]), W, BIAS, pads=1)
        return ops.transpose(ops.max_pool(ops.relu(y), kernel_shape=2), perm=[0, 2, 3, 1])

    assert steps(channels_first) == steps(lambda x: ops.max_pool(conv(x), kernel_shape=2, layout="NHWC"))


def test_a_channels_first_network_changes_layout_only_at_its_ends():
    def layers(count):
        def function(x):
            for _ in range(count):
                x = ops.conv(x, POINTWISE, BIAS)
            return x

        return steps(function, values(2, 8, 6, 6))

    assert layers(3) == layers(1) + 2 * steps(lambda x: conv(x, POINTWISE))


@pytest.mark.parametrize(
    "producer",
    [conv, lambda x: x @ W[..., 0, 0], lambda x: ops.average_pool(x, kernel_shape=3, pads=1, layout="NHWC")],
    ids=["conv", "matmul", "pool"],
)
def test_a_residual_and_an_activation_become_an_epilogue(producer):
    graph = graph_of(lambda x: ops.hard_swish(producer(x) + x))
    assert len(graph.nodes) == steps(producer)
    assert {"add", "hard_swish"} < set(graph.nodes[-1].origins)


def test_a_chain_with_a_diamond_and_views_is_one_step():
    def function(x):
        y = ops.transpose(x[::-1] * BIAS + 1)
        return ops.sigmoid(y) * y - ops.abs(y)

    assert steps(function) == 1


def test_a_chain_is_cut_before_it_outgrows_a_gpus_bindings():
    graph = graph_of(lambda x: sum((values(5, seed=i) for i in range(1, 12)), x), values(5))
    assert len(graph.nodes) <= 3
    assert max(len(node.operands) for node in graph.nodes) <= MOST_OPERANDS


def test_producers_write_straight_into_a_concatenation():
    def branches(x):
        return ops.relu(conv(x, POINTWISE)), ops.relu(conv(x))

    assert steps(lambda x: ops.concat(*branches(x), axis=3)) == steps(branches)


def test_constant_and_unused_work_leaves_no_step():
    def function(x):
        ops.exp(x)
        return x + ops.reduce_sum(ops.matmul(W, W), [1, 2, 3], keepdims=False)

    assert [node.origins for node in graph_of(function).nodes] == [("add",)]


def test_buffers_that_are_never_alive_together_share_a_slot():
    def function(x):
        for _ in range(8):
            x = ops.softmax(x)
        return x

    graph = graph_of(function)
    assert sum(map(len, graph.slots)) >= 7
    assert graph.slot_bytes == [X.nbytes] * 2


def test_a_buffer_keeps_its_slot_until_its_last_reader():
    def function(x):
        first = y = ops.softmax(x)
        for _ in range(4):
            y = ops.softmax(y)
        return y - first

    assert len(graph_of(function).slots) == 3


def test_shape_arithmetic_is_folded():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "batch"),
        node("Mul", "batch two", "rows"),
        node("Concat", "rows rest", "target", axis=0),
        node("Reshape", "x target", "halved"),
        node("Relu", "halved", "y", name="only"),
    ]
    constants = {"first": [0], "two": [2], "rest": [-1]}
    loaded = ck.load(model(nodes, {"x": Spec(("n", 6), "float32")}, constants=constants), backend="cpu")
    for batch in 3, 1, 8:
        assert_equal(loaded(values(batch, 6)), values(batch, 6).reshape(-1, 3).clip(0))
    [plan] = plans(loaded)
    assert [step.origins for step in plan.graph.nodes] == [("Relu node 'only'",)]


def test_after_three_lengths_a_new_one_needs_no_new_plan(compiling_backend):
    source = networks.seeded_minilm()
    loaded, referee = ck.load(source, backend=compiling_backend), ck.load(source, backend="reference")
    for length in 8, 13, 21:
        loaded.run(networks.token_feeds(2, length))
    before = list(plans(loaded))
    for batch, length in (2, 5), (2, 1), (2, 2), (3, 3), (1, 34):
        feeds = networks.token_feeds(batch, length)
        [actual], [expected] = loaded.run(feeds).values(), referee.run(feeds).values()
        assert relative_error(actual, expected) <= TOLERANCE
    assert plans(loaded) == before


def layer_norm(x, axis=-1):
    centred = x - ops.reduce_mean(x, [axis])
    return centred / ops.sqrt(ops.reduce_mean(centred * centred, [axis]) + 1e-5) * BIAS + 1


def test_a_spelled_out_layer_norm_is_one_step(variant):
    assert steps(layer_norm) == 1
    compiled = ck.compile(layer_norm, backend=variant)
    for x in X, X[:1], X[:, :3]:
        assert_close(compiled(x), ck.compile(layer_norm, backend="reference")(x), scale=10)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layer_norm(x, axis=1),
        lambda x: layer_norm(x[:, :4, :4, :]) + ops.reduce_max(x[:, 2:, 2:, :], [-1]),
        lambda x: x[..., :6] - ops.transpose(ops.reduce_sum(x[..., :6], [-1]), perm=[0, 2, 1, 3]),
        lambda x: x[..., :6] - ops.reduce_sum(x[..., :6], [-1], keepdims=False)[:, :, None],
        lambda x: x[..., :4] - ops.reduce_sum(x, [-1]),
        lambda x: (lambda mean: ops.concat(x - mean, mean, axis=-1))(ops.reduce_mean(x, [-1])),
    ],
)
def test_reductions_fuse_only_along_their_own_rows(function):
    assert graph_of(function).nodes


def test_a_scale_that_would_make_weights_vanish_is_not_folded():
    tiny = np.full((1, 1), 1e-25, "float32")
    result = ck.compile(lambda x: x @ tiny * 1e-25, backend="cpu")(np.full((1, 1), 1e30, "float32"))
    np.testing.assert_allclose(result, [[1e-20]], rtol=1e-6)


def test_a_convolution_of_nothing_but_padding(compiling_backend):
    def function(x):
        return ops.conv(ops.pad(x, [0, 2], 3, [1]), np.ones((2, 2, 2), "float32"))

    result = ck.compile(function, backend=compiling_backend)(np.zeros((1, 0, 3), "float32"))
    assert_equal(result, np.full((1, 2, 2), 12, "float32"))


def test_shape_arithmetic_through_floats_keeps_sizes_free():
    def padded_to_even(x):
        size = ops.cast(ops.shape(x), to="float32")
        missing = ops.cast(ops.ceil(size / 2) * 2 - size, to="int64")
        return ops.pad(x, ops.concat(np.zeros(1, "int64"), missing, axis=0))

    compiled = ck.compile(padded_to_even, backend="cpu")
    assert [compiled(values(size)).size for size in (3, 5, 8, 11, 12)] == [4, 6, 8, 12, 12]
    assert len(plans(compiled)) == 2


def test_a_long_chain_of_pools_over_free_sizes_stays_small():
    def chain(x):
        for _ in range(40):
            x = ops.max_pool(x, kernel_shape=2, pads=(0, 1), ceil_mode=True)
        return x

    compiled = ck.compile(chain, backend="reference")
    assert [compiled(values(1, 1, size)).shape[-1] for size in (3, 5, 9)] == [3, 5, 9]


def test_the_graph_before_lowering_is_freed_before_weights_are_packed(monkeypatch):
    graphs, alive = [], []
    last_rewrite, prepack = passes.relax_quotients, passes.prepack

    def remembered(graph):
        graphs.append(weakref.ref(graph := last_rewrite(graph)))
        return graph

    def watched(graph):
        alive.append(graphs[-1]() is not None)
        return prepack(graph)

    monkeypatch.setattr(passes, "relax_quotients", remembered)
    monkeypatch.setattr(passes, "prepack", watched)
    graph_of(lambda x: batch_norm(conv(x)))
    assert alive == [False]
