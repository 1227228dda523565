"""The random operators: their generator, their distributions, and what a seed promises."""

import math

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.definitions.families.random import philox
from crosskern.ir.expressions import constant
from crosskern.reference.scalars import evaluate
from crosskern.runtime import selection
from tests.arrays import FLOATS, assert_close, assert_equal, floats, values
from tests.models import model, node

COUNT = 100_000


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def assert_distributed(sample, cumulative):
    """By Kolmogorov's test, which a true sample fails once in a thousand."""
    shares = cumulative(np.sort(sample.astype(np.float64), axis=None))
    assert abs(shares - (np.arange(sample.size) + 0.5) / sample.size).max() < 1.95 / math.sqrt(sample.size)


def assert_frequencies(counts, probabilities):
    """Within four standard deviations, so exactly for a probability of 0 or 1."""
    assert np.all(
        abs(counts - COUNT * probabilities) <= 4 * np.sqrt(COUNT * probabilities * (1 - probabilities))
    )


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (0xFFFFFFFF, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_the_generator_gives_the_known_answers_of_philox(word, expected):
    words = [constant(word, np.dtype("uint32"))] * 4
    assert [evaluate(result, int, []) for result in philox(words, words[:2])] == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(dtype):
    sample = ops.random_uniform(shape=[COUNT], low=-2, high=6, dtype=dtype, seed=1)
    assert sample.dtype == dtype
    assert -2 <= sample.min() < sample.max() < 6
    assert_distributed(sample, lambda x: (x + 2) / 8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(dtype):
    sample = ops.random_normal(shape=[COUNT], mean=1, scale=3, dtype=dtype, seed=2)
    assert sample.dtype == dtype
    assert_distributed(sample, np.vectorize(lambda x: math.erfc((1 - x) / 3 / math.sqrt(2)) / 2))


def test_rounding_never_reaches_the_upper_bound():
    assert set(ops.random_uniform(shape=[99], low=2**24 - 2, high=2**24, seed=0)) == {2**24 - 2, 2**24 - 1}
    assert set(ops.random_uniform(shape=[9], low=3, high=3, seed=0)) == {3}


def test_float64_has_all_its_digits():
    sample = ops.random_uniform(shape=[99], dtype="float64", seed=0)
    assert set(sample * 2**53 % 2) == {0, 1}


def test_neighbouring_elements_and_seeds_are_uncorrelated():
    first, second = (ops.random_uniform(shape=[COUNT], seed=seed) for seed in (7, 8))
    correlations = np.corrcoef([first[1:], first[:-1], second[1:]])
    assert abs(correlations - np.eye(3)).max() < 4 / math.sqrt(COUNT)


def test_bernoulli():
    probabilities = floats([0, 0.001, 0.3, 0.9, 1])
    sample = ops.bernoulli(np.broadcast_to(probabilities, (COUNT, 5)), dtype="bool", seed=3)
    assert_frequencies(sample.sum(axis=0), probabilities)
    assert ops.bernoulli(probabilities, seed=3).dtype == np.float32


def test_multinomial():
    probabilities = np.array([[0.1, 0, 0.6, 0.3], [0, 0, 0, 1], [0.25] * 4])
    with np.errstate(divide="ignore"):
        logits = floats(np.log(probabilities) + np.array([[5], [-200], [1e9]]))
    sample = ops.multinomial(logits, sample_size=COUNT, seed=4)
    assert (sample.shape, sample.dtype) == ((3, COUNT), np.int32)
    assert_frequencies(np.array([np.bincount(row, minlength=4) for row in sample]), probabilities)


def drawn_at_a_free_size(op_type, backend, **attributes):
    """A model whose numbers cannot be folded into a constant."""
    proto = model([node(op_type, "x", "y", **attributes)], {"x": ck.Spec(("n", 3), "float32")})
    return ck.load(proto, backend=backend)


def test_a_seed_gives_the_same_numbers_on_every_backend_and_run(backend):
    uniform = drawn_at_a_free_size("RandomUniformLike", backend, low=-0.3, high=1.4, seed=5.0)
    normal = drawn_at_a_free_size("RandomNormalLike", backend, seed=5.0)
    for rows in 5, 999, 999, 0:
        x = values(rows, 3)
        assert_equal(uniform(x), ops.random_uniform(shape=x.shape, low=-0.3, high=1.4, seed=5))
        assert_close(normal(x), ops.random_normal(shape=x.shape, seed=5))


def test_a_new_size_makes_no_new_plan(monkeypatch):
    sampler = drawn_at_a_free_size("Multinomial", "reference", dtype=7, seed=1.0)
    sampler(values(5, 3))
    monkeypatch.setattr(selection.named("reference"), "compile", None)
    assert (sampler(values(9, 3)).shape, sampler(values(9, 3)).dtype) == ((9, 1), np.int64)


def test_without_a_seed_each_run_and_each_node_is_fresh(backend):
    nodes = [node("RandomUniform", "", name, shape=[64]) for name in "ab"]
    pair = ck.load(model(nodes, {}, "ab"), backend=backend)
    samples = [*pair(), *pair(), *(ops.random_uniform(shape=[64], backend=backend) for _ in range(2))]
    assert len({sample.tobytes() for sample in samples}) == 6


def test_without_a_seed_nodes_on_both_sides_of_a_cut_differ():
    def both(x):
        before = ops.random_uniform_like(x)
        count = ops.cast(ops.reduce_sum(ops.ceil(ops.add(before, 1e-9))), to="int64")
        return before, ops.random_uniform_like(ops.slice(x, [0], count))

    before, after = ck.compile(both, backend="reference")(values(99))
    assert before.shape == after.shape
    assert not np.array_equal(before, after)


@pytest.mark.parametrize(("opset", "mask"), [(7, "float32"), (10, "bool"), (22, "bool")])
def test_dropout_keeps_everything(opset, mask):
    x = values(2, 3)
    dropout = node("Dropout", "x", "y mask", **({"ratio": 0.7} if opset < 12 else {"seed": 1}))
    proto = model([dropout], {"x": x}, ["y", "mask"], opset=opset)
    assert_equal(ck.load(proto, backend="reference")(x), (x, np.ones(x.shape, mask)))


def test_dropout_trains_only_with_a_ratio_of_zero():
    x = values(4)
    assert_equal(ops.dropout(x, 0.0, True), x)
    assert_equal(ops.dropout(x, 0.5, False), x)
    for ratio in None, 0.5:
        with pytest.raises(ck.Unsupported, match=r"^dropout: training_mode is true and ratio is 0\.5"):
            ops.dropout(x, ratio, True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: ops.random_uniform(shape=[2, -1]), r"shape is \[2, -1\]"),
        (lambda: ops.random_uniform(shape=[2], low=2), "low is 2.0 and high is 1.0"),
        (lambda: ops.random_uniform(shape=[2], high=1e5, dtype="float16"), "high is 100000.0.*float16"),
        (lambda: ops.random_normal_like(values(2, dtype="int32")), "dtype is int32; expected one of float32"),
        (lambda: ops.multinomial(values(3)), r"input has shape \(3,\)"),
        (lambda: ops.multinomial(values(3, 0)), r"input has shape \(3, 0\)"),
        (lambda: ops.multinomial(values(3, 2), sample_size=-1), "sample_size is -1"),
        (lambda: ops.multinomial(values(3, 2), dtype="int8"), "dtype is int8; expected one of int32, int64"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function()
