"""A compiled random graph gives what its operators give one by one on `reference`, at any batch size."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from tests.arrays import assert_close, values
from tests.graph_steps import STEPS
from tests.strategies import examples
from tests.variants import COMPILING

pytestmark = pytest.mark.exhaustive

graphs = dict(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 999)), min_size=3, max_size=6),
    shape=st.sampled_from([(3, 5, 5), (4, 4, 8), (8, 3, 1), (1, 6, 2)]),
    kept=st.integers(1, 6),
)


def check_graph(backend, steps, shape, kept):
    def network(x):
        tensors = [x]
        for step, seed in steps:
            tensors.append(step(tensors[-1], Random(seed)))
        return tensors[-1], tensors[min(kept, len(steps))]  # an output in the middle must survive fusion

    model = ck.compile(network, backend=backend)
    for batch in (2, 5, 1):  # fixed, then free, then served by the free plan unless a guard fails
        x = values(batch, *shape)
        expected = tuple(y.numpy() for y in network(ck.tensor(x, backend="reference")))
        assert_close(model(x), expected, scale=max(1, *(abs(y).max() for y in expected)))


@examples(100)
@given(**graphs)
def test_free_sizes_on_reference(steps, shape, kept):
    check_graph("reference", steps, shape, kept)


@examples(200)
@given(**graphs)
def test_passes_on_reference(optimising_reference, steps, shape, kept):
    check_graph(optimising_reference, steps, shape, kept)


@examples(8)
@given(**graphs)
def test_kernels_and_memory_plan(compiling_backend, steps, shape, kept):
    check_graph(compiling_backend, steps, shape, kept)


@pytest.mark.parametrize("variant", [f"{name}-tuned" for name in COMPILING], indirect=True)
@examples(5)
@given(**graphs)
def test_guarded_kernels(variant, steps, shape, kept):
    check_graph(variant, steps, shape, kept)
