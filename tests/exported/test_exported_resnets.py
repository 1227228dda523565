"""Trained ResNets, as both of PyTorch's exporters write them. `make models` runs these."""

import numpy as np
import pytest

import crosskern as ck
from bench import networks, peers
from bench.arrays import TOLERANCE, relative_error
from examples.imagenet import chelsea
from tests.exported.torch_resnet import export
from tests.variants import COMPILING

EGYPTIAN_CAT = 285
CAT_PROBABILITY = {"resnet18": 0.966, "resnet50": 0.796}

# The older exporter is deprecated, and both use deprecated parts of PyTorch.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module", params=list(CAT_PROBABILITY))
def network(request):
    return request.param


@pytest.fixture(scope="module", params=["dynamo", "torchscript"])
def path(request, network, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / f"{network}.onnx"
    export(network, path, dynamo=request.param == "dynamo")
    return path


@pytest.mark.parametrize("backend", COMPILING)
def test_agrees_with_onnx_runtime_and_sees_the_cat(network, path, backend):
    model, referee = ck.load(path, backend=backend), peers.cpu(path)
    cat = chelsea()
    for images in (cat, np.concatenate([cat, networks.image_feeds(2)["input"]])):
        logits = model(images)
        assert relative_error(logits, referee({"input": images})) <= TOLERANCE, images.shape

        odds = np.exp(logits[0] - logits[0].max())
        assert odds.argmax() == EGYPTIAN_CAT
        assert odds[EGYPTIAN_CAT] / odds.sum() == pytest.approx(CAT_PROBABILITY[network], abs=0.002)
