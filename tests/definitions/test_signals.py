"""Fourier transforms and determinants, against NumPy in float64 and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import model, node
from tests.plans import recorded_plans


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def joined(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def parted(z, dtype):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


def assert_spectrum(actual, expected, dtype):
    """Rounding errors are in proportion to the whole spectrum, not to each bin."""
    assert_close(actual, parted(expected, dtype), scale=np.abs(expected).max())


KINDS = [
    (np.fft.fft, 1, {}),
    (np.fft.fft, 2, {}),
    (np.fft.ifft, 2, dict(inverse=True)),
    (np.fft.rfft, 1, dict(onesided=True)),
    (np.fft.irfft, 2, dict(inverse=True, onesided=True)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("oracle", "parts", "attributes"), KINDS)
@pytest.mark.parametrize(
    ("samples", "length"),
    [(9, None), (9, 1), (9, 4), (9, 7), (4, 12), (4, 13), (1000, None), (300, 521), (2000, 2 * 523)],
)
def test_dft(samples, length, oracle, parts, attributes, dtype):
    x = values(2, samples, 3, parts, dtype=dtype)
    assert_spectrum(ops.dft(x, length, 1, **attributes), oracle(joined(x), length, 1), dtype)


@pytest.mark.parametrize("length", [2**19, 100_003])
def test_a_long_dft_needs_no_square_basis(length):
    x = values(length, 1)
    assert_spectrum(ops.dft(x), np.fft.fft(joined(x)), "float32")


def test_quarter_turns_are_exact():
    assert_equal(ops.dft(floats([[0], [1], [0], [0]])), floats([[1, 0], [0, -1], [-1, 0], [0, 1]]))


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
def test_the_default_axis_depends_on_the_opset(opset, axis):
    x = values(2, 3, 4, 1)
    y = ck.load(model([node("DFT", "x", "y")], {"x": x}, opset=opset))(x)
    assert_spectrum(y, np.fft.fft(joined(x), axis=axis), "float32")


def test_free_lengths_share_a_plan(monkeypatch):
    plans = recorded_plans(monkeypatch)
    transform = ck.compile(lambda x: ops.dft(x, onesided=True))
    transform(values(2, 3, 1))  # the first shape gets a plan of its own
    for lengths in (5, 9, 400), (600, 777, 1021), (2048,):
        plans.clear()
        for length in lengths:
            x = values(2, length, 1)
            assert_spectrum(transform(x), np.fft.rfft(joined(x)), "float32")
        assert len(plans) == 1


def test_stft_of_signals_of_any_length(monkeypatch):
    plans = recorded_plans(monkeypatch)
    window = values(12)
    transform = ck.compile(lambda x: ops.stft(x, 5, window))
    for samples in 40, 12, 16, 17, 101:
        x = values(2, samples, 1)
        frames = np.lib.stride_tricks.sliding_window_view(joined(x), 12, 1)[:, ::5]
        assert_spectrum(transform(x), np.fft.rfft(frames * window), "float32")
    assert len(plans) == 2  # for the first shape, and for all others


def test_stft_takes_the_whole_signal_for_a_frame_by_default():
    x = values(2, 9, 2)
    assert_spectrum(ops.stft(x, 2**62, onesided=False), np.fft.fft(joined(x))[:, None], "float32")


@pytest.mark.parametrize(
    "arguments", [(80, 400, 16000, 0, 8000), (40, 1024, 22050, 125, 7600), (3, 9, 8000, 0, 3000)]
)
def test_mel_weight_matrix(arguments):
    inputs = dict(zip("abcde", [*map(np.int64, arguments[:3]), *map(np.float32, arguments[3:])], strict=True))
    proto = model([node("MelWeightMatrix", list(inputs), "y")], {}, constants=inputs)
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {})
    assert_close(ops.mel_weight_matrix(*arguments), expected)


@pytest.mark.parametrize("side", [0, 1, 2, 3, 7, 30])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_det(side, dtype):
    x = values(2, 3, side, side, dtype=dtype) / 4
    assert_close(ops.det(x), np.linalg.det(x.astype(np.float64)).astype(dtype))


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[0, 1, 0], [0, 0, 1], [1, 0, 0]], 1),
        ([[0, 1], [1, 0]], -1),
        ([[1e-30, 1, 1], [1, 1, 2], [1, 2, 1]], 2),
        ([[0, 1, 2], [0, 3, 4], [0, 5, 6]], 0),
        ([[1, 2], [2, 4]], 0),
        ([[0, np.nan], [0, 1]], np.nan),
        ([[0, 1], [np.nan, 1]], np.nan),
    ],
)
def test_det_pivots(matrix, expected):
    assert_equal(ops.det(floats(matrix)), floats(expected))


@pytest.mark.parametrize(
    ("function", "arguments", "attributes", "message"),
    [
        (ops.dft, [values(4, 3)], {}, "input has shape"),
        (ops.dft, [values(4, 2), None, -1], {}, "axis is 1"),
        (ops.dft, [values(4, 2), 0], {}, "dft_length is 0"),
        (ops.dft, [values(4, 2), [1, 2]], {}, "dft_length is"),
        (ops.dft, [values(4, 2)], dict(onesided=True), "real numbers"),
        (ops.dft, [values(4, 1)], dict(onesided=True, inverse=True), "complex numbers"),
        (ops.stft, [values(1, 8, 2), 1], {}, "onesided"),
        (ops.stft, [values(1, 8, 1), 0], {}, "frame_step is 0"),
        (ops.stft, [values(1, 8, 1), 1, values(3), 4], {}, "window has shape"),
        (ops.stft, [values(1, 8, 1), 1, None, 9], {}, "8 samples"),
        (ops.mel_weight_matrix, [4, 16, 8000, 0, 5000], {}, "half the sample rate"),
        (ops.mel_weight_matrix, [0, 16, 8000, 0, 4000], {}, "num_mel_bins is 0"),
        (ops.det, [values(2, 3)], {}, "square"),
    ],
)
def test_bad_arguments(function, arguments, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function(*arguments, **attributes)


def test_det_of_a_free_side_is_inferred():
    assert ck.infer(ops.det, ck.Spec(("batch", "n", "n"), "float32")) == ck.Spec(("batch",), "float32")


def test_limits_are_stated():
    with pytest.raises(ck.Unsupported, match="limit for a side is 256"):
        ops.det(values(257, 257))
    with pytest.raises(ck.Unsupported, match="limit is 4,194,304"):
        ops.dft(values(4, 1), 2**22 + 1)
