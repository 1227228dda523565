"""Whole networks agree with ONNX Runtime's CPU provider."""

from collections import Counter

import onnx
import pytest

import crosskern as ck
from bench import networks, peers
from bench.arrays import TOLERANCE, relative_error
from tests.variants import COMPILING

pytestmark = pytest.mark.exhaustive

each_backend = pytest.mark.parametrize("backend", COMPILING)
each_layout = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
each_mobile_network = pytest.mark.parametrize("network", [networks.mobilenet_v2, networks.squeezenet])


def assert_agrees(source, backend, *inputs):
    """One loaded model takes all the inputs, so each shape meets what the earlier ones left behind."""
    model, referee = ck.load(source, backend=backend), peers.cpu(source)
    for feeds in inputs:
        (output,) = model.run(feeds).values()
        shapes = {name: array.shape for name, array in feeds.items()}
        assert relative_error(output, referee(feeds)) <= TOLERANCE, shapes


@each_backend
@each_layout
@each_mobile_network
def test_mobile_network(network, layout, backend):
    assert_agrees(network(layout), backend, networks.image_feeds(1, layout))


@each_backend
def test_squeezenet_at_a_size_where_ceil_mode_matters(backend):
    assert_agrees(networks.squeezenet("NHWC", side=98), backend, networks.image_feeds(2, "NHWC", side=98))


@each_backend
def test_resnet18_at_two_batch_sizes(backend):
    assert_agrees(networks.resnet18(), backend, networks.image_feeds(1), networks.image_feeds(2, seed=1))


@each_backend
def test_trained_minilm_at_several_batch_sizes_and_lengths(backend):
    shapes = [(1, 8), (2, 13), (3, 5), (1, 1), (1, 40), (2, 13)]
    inputs = [networks.token_feeds(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_agrees(networks.minilm(), backend, *inputs)


# The tests above and the benchmark prove only as much as the seeded networks are what they claim to be.


@pytest.mark.parametrize("network", [networks.resnet18, networks.mobilenet_v2, networks.squeezenet])
def test_seeded_logits_depend_on_the_input(network):
    first, second = peers.cpu(network())(networks.image_feeds(2))
    assert relative_error(first, second) > 0.1


@each_mobile_network
def test_both_layouts_are_one_function(network):
    nchw, nhwc = (peers.cpu(network(layout))(networks.image_feeds(1, layout)) for layout in ("NCHW", "NHWC"))
    assert relative_error(nhwc, nchw) <= TOLERANCE


def test_seeded_minilm_has_the_operators_of_the_trained_one():
    seeded, trained = networks.seeded_minilm().graph, onnx.load(networks.minilm()).graph
    assert Counter(node.op_type for node in seeded.node) == Counter(node.op_type for node in trained.node)
