"""A convolutional network, as ONNX Runtime's static quantizer and then its optimiser leave it."""

import pytest

import crosskern as ck
from bench.networks.quantized import optimised
from tests.quantizers import assert_within_spread, images, operators_of, quantized_cnn

KINDS = "Conv Add Mul Sigmoid LeakyRelu Concat AveragePool GlobalAveragePool Softmax"
QLINEAR = {"QGemm", *(f"QLinear{kind}" for kind in KINDS.split())}


@pytest.mark.parametrize("level", [None, "EXTENDED", "ALL"])
@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), ("QInt8", False)])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_each_form(form, activations, per_channel, level):
    proto = quantized_cnn(form, activations, per_channel)
    assert form == "QDQ" or operators_of(proto) >= QLINEAR
    proto = optimised(proto, level) if level else proto
    assert_within_spread(ck.load(proto, backend="reference"), proto, images(16, 1))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_compiled(form):
    """`make models` has the GPUs too."""
    proto = quantized_cnn(form)
    assert_within_spread(ck.load(proto, backend="cpu"), proto, images(16, 1))
