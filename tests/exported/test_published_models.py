"""Trained models that their publishers exported: MiniLM in 8 and 16 bits, and a Piper voice."""

import numpy as np
import onnx
import pytest

import crosskern as ck
from bench import networks, peers
from bench.arrays import QUANTIZED_TOLERANCE, SPEECH_TOLERANCE, TOLERANCE, cosine_error, relative_error
from bench.networks import speech
from tests.variants import COMPILING


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        pytest.param(lambda: networks.minilm(quantized=True), QUANTIZED_TOLERANCE, id="quantized"),
        pytest.param(lambda: networks.half_model(onnx.load(networks.minilm())), TOLERANCE, id="float16"),
    ],
)
def test_minilm(make, tolerance, compiling_backend):
    source = make()
    model, referee = ck.load(source, backend=compiling_backend), peers.cpu(source)
    for feeds in networks.token_feeds(1, 9), networks.token_feeds(2, 16):
        actual, expected = model.run(feeds)["last_hidden_state"], referee(feeds)
        assert actual.dtype == expected.dtype
        assert cosine_error(actual, expected) <= tolerance, actual.shape


@pytest.fixture(scope="module", params=COMPILING)
def voice(request):
    model = ck.load(speech.piper(), backend=request.param)
    return lambda text, scales: model.run(speech.phoneme_feeds(text, scales))["output"]


def test_piper_without_noise(voice):
    referee = peers.cpu(speech.piper())
    for text in "Hello.", "Good morning.":
        expected = referee(speech.phoneme_feeds(text))
        assert relative_error(voice(text, speech.REPEATABLE), expected) <= SPEECH_TOLERANCE, text


def test_piper_with_noise_says_it_differently_each_time(voice):
    plain = peers.cpu(speech.piper())(speech.phoneme_feeds("Hello."))
    first, second = (voice("Hello.", speech.NOISY) for _ in range(2))
    assert not np.array_equal(first, second)
    for sound in first, second:
        assert np.abs(sound).max() <= 1  # which a NaN is not
        assert 0.5 < sound.size / plain.size < 2
        assert 0.3 < sound.std() / plain.std() < 3
        # Speech changes little from one sample to the next, unlike noise.
        assert np.diff(sound.ravel()).std() < 0.7 * sound.std()
