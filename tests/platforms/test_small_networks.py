"""Whole networks, with the kernels that users get."""

import pytest

import crosskern as ck
from bench import networks
from bench.arrays import TOLERANCE, relative_error
from crosskern.tools.samples import samples


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.always] * (name in ("convolutions", "transformer")))
        for name in samples()
    ],
)
def test_a_sample_of_crosskern_check(name, compiling_backend):
    report = ck.check(*samples()[name], backends=[compiling_backend])
    assert report.ok, report


@pytest.mark.parametrize(
    ("network", "feeds"),
    [
        (lambda: networks.squeezenet(side=67), networks.image_feeds(1, side=67)),
        (networks.seeded_minilm, networks.token_feeds(2, 13)),
    ],
    ids=["squeezenet", "minilm"],
)
def test_an_onnx_model(network, feeds, compiling_backend):
    source = network()
    found, expected = (ck.load(source, backend=b)(*feeds.values()) for b in (compiling_backend, "reference"))
    assert relative_error(found, expected) <= TOLERANCE
