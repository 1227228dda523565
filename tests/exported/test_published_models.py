"""Trained models that their publishers exported: MiniLM in 8 and 16 bits, a Piper voice, and Kokoro."""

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


def test_kokoro(compiling_backend):
    """It reads the phases of bins that hold only rounding errors, so ONNX Runtime's own waveforms differ by
    half their size. The halves on either side of its STFT are therefore compared apart."""
    proto = onnx.load(speech.kokoro())
    [stft] = (node for node in proto.graph.node if node.op_type == "STFT")
    spectrum = stft.output[0]
    proto.graph.output.add().name = spectrum
    utterances = [speech.kokoro_feeds(seed) for seed in (1, 14)]  # on `cpu` the second has a bin of exactly 0
    session = peers.cpu_session(proto, 1, {})
    expected = [session.run(None, feeds) for feeds in utterances]

    model = ck.load(proto, backend=compiling_backend)
    for feeds, (sound, bins) in zip(utterances, expected, strict=True):
        results = model.run(feeds)
        assert relative_error(results[spectrum], bins) <= 1e-2
        assert 0.67 < results["waveform"].std() / sound.std() < 1.5

    proto.graph.input.append(onnx.helper.make_tensor_value_info(spectrum, 1, [1, "frames", 11, 2]))
    stft.output[0] = "unused"
    model = ck.load(proto, backend=compiling_backend)
    for feeds, (sound, bins) in zip(utterances, expected, strict=True):
        assert relative_error(model.run(feeds | {spectrum: bins})["waveform"], sound) <= SPEECH_TOLERANCE
