"""Joined products and fused attention give what their separate nodes do."""

import numpy as np
import pytest

import crosskern as ck
from bench import networks
from crosskern import ops
from crosskern.ir.primitives import Attention, Map
from tests import variants
from tests.arrays import assert_close, values
from tests.plans import arithmetic

WEIGHTS = [values(16, 16, seed=seed) / 4 for seed in range(3)]
BIASES = [values(16, seed=seed) for seed in range(3)]


def checked_graph(function, backend, *calls):
    compiled, reference = ck.compile(function, backend=backend), ck.compile(function, backend="reference")
    for inputs in calls:
        assert_close(compiled(*inputs), reference(*inputs), scale=10)
    return compiled._executors[0].plans[0].graph


def attend(queries, keys, mixed, mask):
    return ops.softmax(queries @ ops.transpose(keys, perm=[0, 1, 3, 2]) * 0.25 + mask) @ mixed


def self_attention(x, mask):
    heads = (ops.reshape(x @ w + b, [0, 0, 2, 8]) for w, b in zip(WEIGHTS, BIASES, strict=True))
    result = attend(*(ops.transpose(head, perm=[0, 2, 1, 3]) for head in heads), mask)
    return ops.reshape(ops.transpose(result, perm=[0, 2, 1, 3]), [0, 0, 16])


def test_self_attention_is_two_steps_at_any_length(variant):
    calls = [
        (values(batch, n, 16), values(batch, 1, 1, n)) for batch, n in ((2, 5), (3, 33), (1, 1), (2, 70))
    ]
    graph = checked_graph(self_attention, variant, *calls)
    assert graph.nodes[0].origins == ("matmul", "add") and graph.nodes[0].output.shape[-1] == 48
    assert (len(graph.nodes) == 2) == variant.endswith("tuned")


@pytest.mark.parametrize("name", ["cpu-tuned", variants.BASELINE])
@pytest.mark.parametrize(("depth", "width", "keys"), [(4, 64, 45), (64, 12, 45), (64, 64, 300)])
def test_masks_of_minus_infinity_and_nan(depth, width, keys, name):
    # The first tiles are empty.
    mask = np.where(np.tri(40, keys, 3, bool)[:, ::-1], 0, -np.inf).astype("float32")
    mask[7], mask[9, -1], mask[11, -2], mask[13] = -np.inf, np.nan, np.inf, np.finfo("float32").min
    mask[15] = np.arange(keys) / 8  # the maximum keeps growing
    inputs = (
        values(1, 3, 40, depth),
        values(1, 3, keys, depth, seed=1),
        values(1, 3, keys, width, seed=2),
        mask,
    )
    [node] = checked_graph(attend, variants.register(name), inputs).nodes
    assert isinstance(node.primitive, Attention)


def attend_as_exported(queries, keys, mixed, mask):
    weights = ops.softmax(queries @ ops.transpose(keys, perm=[0, 1, 3, 2]) + mask)
    return ops.where(ops.isnan(weights), 0, weights) @ mixed


@pytest.mark.parametrize("name", ["cpu-tuned", variants.BASELINE])
@pytest.mark.parametrize(("function", "zeroed"), [(attend_as_exported, "nan"), (ops.attention, "masked")])
def test_rows_without_weights_are_zero_unless_a_value_is_not_finite(function, zeroed, name):
    mask = np.zeros((40, 150), "float32")
    mask[1], mask[2, :140], mask[3], mask[4] = -np.inf, -np.inf, np.nan, np.finfo("float32").min
    mask[5, 0], mask[6, -1], mask[7, 9], mask[8, -2] = np.nan, np.nan, np.inf, np.inf
    mixed = values(1, 2, 150, 8, seed=2)
    mixed[0, 0, 3, 1], mixed[0, 0, 145, 2] = np.nan, np.inf
    inputs = values(1, 2, 40, 4), values(1, 2, 150, 4, seed=1), mixed, mask
    [node] = checked_graph(lambda q, k, v, m: function(q, k, v, m), variants.register(name), inputs).nodes
    assert node.primitive.zeroed == zeroed


@pytest.mark.parametrize(
    "guard", [lambda p: ops.where(ops.isnan(p), 1, p), lambda p: ops.where(ops.isnan(p), p, 0)]
)
def test_another_guard_is_not_taken_for_the_exported_one(guard):
    inputs = np.full((3, 4), np.nan, "float32"), values(4, 5), values(5, 2)
    graph = checked_graph(
        lambda q, k, v: guard(ops.softmax(q @ k)) @ v, variants.register("cpu-tuned"), inputs
    )
    assert not any(isinstance(node.primitive, Attention) for node in graph.nodes)


def test_work_after_attention_does_not_keep_it_from_fusing():
    inputs = values(1, 2, 3, 4), values(1, 2, 5, 4), values(1, 2, 5, 4, seed=1), values(3, 5)
    graph = checked_graph(
        lambda q, k, v, m: (attend(q, k, v, m) + 1) * q, variants.register("cpu-tuned"), inputs
    )
    assert [type(node.primitive) for node in graph.nodes] == [Attention, Map]


def test_attention_in_float16(variant):
    inputs = [values(1, 2, n, 8, seed=seed).astype("float16") for seed, n in enumerate((33, 9, 9))]
    graph = checked_graph(attend, variant, [*inputs, values(9).astype("float16")])
    assert isinstance(graph.nodes[-1].primitive, Attention) == variant.endswith("tuned")


def test_attention_over_no_keys_is_zero(compiling_backend):
    calls = [(values(1, 2, 3, 8), values(1, 2, n, 8), values(1, 2, n, 8), values(1)) for n in (2, 3, 0)]
    assert checked_graph(attend, compiling_backend, *calls).nodes


@pytest.mark.parametrize(
    "use",
    [
        lambda a, b: a[:, 3:9] * b[:, :6],
        lambda a, b: a[1:] * b[:-1],
        lambda a, b: a[:, ::-1] * b[::-1],
        lambda a, b: ops.reshape(a, [8, 12]) * ops.reshape(b, [8, 12]),
        lambda a, b: ops.transpose(a) @ b,
    ],
)
def test_siblings_are_read_rightly_through_any_view(use, optimising_reference):
    def function(x):
        a, b = x @ WEIGHTS[0] + BIASES[0], x @ WEIGHTS[1] + BIASES[1]
        return ops.softmax(use(a, b)) + ops.reduce_max(a, [1])[0] + ops.reduce_max(b, [1])[0]

    assert checked_graph(function, optimising_reference, [values(6, 16)]).nodes


def test_the_attention_of_an_exported_encoder_is_fused(compiling_backend):
    model = ck.load(networks.seeded_minilm(), backend=compiling_backend)
    model.run(networks.token_feeds(1, 4))
    nodes = model._executors[0].plans[0].graph.nodes
    assert sum(isinstance(node.primitive, Attention) for node in nodes) == 6


def quotients(graph):
    return arithmetic(graph) & {"div", "exact_div"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * (ops.erf(x / 1.4142135) + 2), {"div"}),  # with 1, cpu has a form without any division
        (lambda x: ops.tanh(x / 30) * 30, {"div"}),
        (lambda x: ops.tanh(ops.floor(x / 3)), {"exact_div"}),
        (lambda x: ops.erf(y := x / 3) + ops.floor(y), {"div", "exact_div"}),
    ],
)
def test_only_a_quotient_that_is_approximated_next_loses_its_rounding(function, expected, compiling_backend):
    multiples = np.arange(-64, 64, dtype="float32") * 3
    assert quotients(checked_graph(function, compiling_backend, [multiples])) == expected


def test_strict_math_rounds_every_quotient_correctly():
    compiled = ck.compile(lambda x: ops.erf(x / 3), backend="cpu", math="strict")
    compiled(values(5))
    assert quotients(compiled._executors[0].plans[0].graph) == {"exact_div"}


@pytest.mark.parametrize("name", ["cpu-tuned", variants.BASELINE])
@pytest.mark.parametrize(
    ("adjust", "expected"),
    [
        (lambda scores: scores, "div"),
        (lambda scores: ops.where(np.tri(9, dtype=bool), scores, -1e9), "div"),
        (ops.floor, "exact_div"),
        (lambda scores: ops.cast(ops.cast(scores, to="int32"), to="float32"), "exact_div"),
        (lambda scores: ops.where(ops.less(scores, 1), -9, scores), "exact_div"),
    ],
)
def test_scores_that_are_rounded_or_compared_keep_their_exact_quotient(adjust, expected, name):
    def function(queries, keys, mixed):
        return ops.softmax(adjust(queries @ ops.transpose(keys, perm=[0, 2, 1]) / 3)) @ mixed

    whole_numbers = [np.round(values(2, 9, 8, seed=seed)) for seed in range(3)]
    graph = checked_graph(function, variants.register(name), whole_numbers)
    assert isinstance(graph.nodes[-1].primitive, Attention) and quotients(graph) == {expected}
