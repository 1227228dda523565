"""Fourier transforms, as matrix products. A complex tensor has a last axis of its two parts.

Every angle is a whole number of steps around the circle, which is reduced exactly before it becomes a float.
"""

import math
from typing import Literal, TypeAlias

import numpy as np

from ...ir.dtypes import FLOAT32, INT64, DType, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, select
from ...ir.sizes import Size, is_fixed, product, smaller
from ...ir.views import View
from ..builder import elementwise, iota, note, reshaped
from ..operator import operator
from ..parameters import Floats, OneSize, Type, axis_of, exceeds, require_shape
from .conversions import converted
from .linear import matmul
from .slicing import pad

LONGEST_PRODUCT = 512  # a longer transform is made of shorter ones, since a basis grows as the square
LONGEST_TRANSFORM = 2**22

Sign: TypeAlias = Literal[-1, 1]  # of the exponent


def _rotations(steps: View, period: Size, sign: Sign, dtype: DType) -> View:
    """`[..., 2, 2]`: the matrices that multiply a complex number by `exp(sign * 2 pi i * steps / period)`."""

    def entry(step: Expr, part_in: Expr, part_out: Expr) -> Expr:
        quarter = constant(period, INT64)
        angle = step * (4 * sign) + (part_in - part_out) * quarter
        angle = abs(angle - angle / (quarter * 4) * (quarter * 4))
        # Its cosine, as a sine within a quarter turn of 0, which makes the zeros exact.
        complement = abs(angle - quarter * 2) - quarter
        return (complement.cast(dtype) / quarter.cast(dtype) * (math.pi / 2)).apply("sin")

    return elementwise(entry, steps.insert(steps.rank).insert(steps.rank), iota(2).insert(1), iota(2))


def _products(rows: Size, columns: Size) -> View:
    return elementwise(Expr.__mul__, iota(rows).insert(1), iota(columns))


def _rotated(x: View, rotations: View) -> View:
    """Real or complex numbers, each times its own matrix."""
    parts = [(x.narrow(-1, part, 1), rotations.select(-2, part)) for part in range(x.shape[-1])]
    if len(parts) == 1:
        return elementwise(Expr.__mul__, *parts[0])
    return elementwise(lambda real, a, imaginary, b: real * a + imaginary * b, *parts[0], *parts[1])


def _padded(x: View, length: Size) -> View:
    return pad(x, (0, length - x.shape[-2]), axes=(-2,))


def _transform(x: View, length: Size, bins: Size, sign: Sign, parts: int = 2) -> View:
    """The first `bins` of the unscaled transform of `[..., samples, 1 or 2]`, taken as padded to `length`."""
    if not exceeds(length, LONGEST_PRODUCT):
        return _by_product(x, length, bins, sign, parts)
    if not is_fixed(length) and length == _power_of_two(length):
        length = int(length)
    # A free length has no known factors.
    factor = max(f for f in range(1, math.isqrt(length) + 1) if length % f == 0) if is_fixed(length) else 1
    if factor > 1:
        y = _by_factors(_padded(x, length), factor, int(length) // factor, sign)
    else:
        y = _by_convolution(x, length, sign)
    return y.narrow(-2, 0, bins).narrow(-1, 0, parts)


def _power_of_two(least: Size) -> int:
    """The first that is as large. It guards only the range that leads to it."""
    power = 1
    while power < least:
        power *= 2
    return power


def _by_product(x: View, length: Size, bins: Size, sign: Sign, parts: int) -> View:
    *batch, samples, given = x.shape
    basis = _rotations(_products(samples, bins), length, sign, x.dtype)
    basis = basis.narrow(2, 0, given).narrow(3, 0, parts).transpose([0, 2, 1, 3])
    rows = reshaped(x, [product(batch), samples * given])
    y = matmul(rows, reshaped(basis, [samples * given, bins * parts]))
    return y.split(1, [bins, parts]).split(0, batch)


def _by_factors(x: View, rows: int, columns: int, sign: Sign) -> View:
    """Cooley and Tukey's step: with the samples as a matrix, transform its columns, and then its rows."""
    down = _transform(x.split(-2, [rows, columns]).move(-2, -3), rows, rows, sign)
    turned = _rotated(down, _rotations(_products(columns, rows), rows * columns, sign, x.dtype))
    across = _transform(turned.move(-2, -3), columns, columns, sign)
    return reshaped(across.move(-2, -3), [*x.shape[:-1], 2])


def _by_convolution(x: View, length: Size, sign: Sign) -> View:
    """Bluestein's way, for any length: since `2jk = j² + k² - (k - j)²`, it is a convolution with a chirp."""
    size = _power_of_two(2 * length - 1)

    def chirp(count: Size, sign: Sign) -> View:
        distances = elementwise(lambda i: select(i < size // 2, i, i - size), iota(count))
        return _rotations(elementwise(lambda d: d * d, distances), 2 * length, sign, x.dtype)

    signal = _transform(_rotated(x, chirp(x.shape[-2], sign)), size, size, -1)
    # Each row of the chirp's matrices is a complex signal, so their transforms are the matrices of its own.
    kernel = _transform(chirp(size, 1 if sign < 0 else -1).move(0, 1), size, size, -1).move(0, 1)
    convolved = _transform(_rotated(signal, elementwise(lambda k: k / size, kernel)), size, length, 1)
    return _rotated(convolved, chirp(length, sign))


def _require_parts(name: str, x: View) -> None:
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise InvalidArgument(
            f"{name} has shape {x.shape}; expected a signal, then a last axis of 1 if real or 2 if complex"
        )


def _require_positive(name: str, value: Size) -> None:
    if exceeds(1, value):
        raise InvalidArgument(f"{name} is {value}; expected 1 or more")


@operator("DFT")
def dft(
    input: Floats,
    dft_length: OneSize | None = None,
    axis: OneSize | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> View:
    """The discrete Fourier transform along `axis`, by default -2, cut or padded to `dft_length` first.

    The last axis holds a real number, or the two parts of a complex one. `onesided` leaves out the half of a
    real signal's spectrum that mirrors the other, and with `inverse` takes such a half to the real signal.
    """
    _require_parts("input", input)
    axis = axis_of(-2 if axis is None else axis, input.rank)
    if axis == input.rank - 1:
        raise InvalidArgument(f"axis is {axis}, which holds the parts of a number; expected an earlier one")
    if onesided and input.shape[-1] != 1 + inverse:
        expected = "complex numbers for an inverse" if inverse else "real numbers for a forward"
        raise InvalidArgument(
            f"input has shape {input.shape}; expected {expected} transform that is onesided"
        )
    samples, from_half = input.shape[axis], inverse and onesided
    length = dft_length if dft_length is not None else 2 * (samples - 1) if from_half else samples
    _require_positive("dft_length", length)
    if exceeds(length, LONGEST_TRANSFORM):
        raise Unsupported(f"dft_length is {length}; the limit is {LONGEST_TRANSFORM:,}")
    note(axis=axis, dft_length=length)
    half, wide = length // 2 + 1, working(input.dtype)
    x = converted(input.move(axis, -2).narrow(-2, 0, smaller(samples, half if from_half else length)), wide)
    if not inverse:
        return converted(_transform(x, length, half if onesided else length, -1), input.dtype).move(-2, axis)
    if from_half:

        def with_mirror(element: Expr, position: Expr, part: Expr) -> Expr:
            is_own_mirror = position.equals(0) | (position * 2).equals(constant(length, INT64))
            return select(is_own_mirror, select(part.equals(0), element, 0), element * 2)

        x = elementwise(with_mirror, x, iota(x.shape[-2]).insert(1), iota(2))
    y = _transform(x, length, length, 1, 1 if from_half else 2)
    return elementwise(lambda y: (y / constant(length, wide)).cast(input.dtype), y).move(-2, axis)


@operator("DFT", before=20)
def _dft_by_attribute(
    input: Floats,
    dft_length: OneSize | None = None,
    *,
    axis: int = 1,
    inverse: bool = False,
    onesided: bool = False,
) -> View:
    return dft(input, dft_length, axis, inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    signal: Floats,
    frame_step: OneSize,
    window: Floats | None = None,
    frame_length: OneSize | None = None,
    *,
    onesided: bool = True,
) -> View:
    """`[batch, frame, bin, 2]`: the `dft` of each frame of `[batch, sample, 1 or 2]`, times `window`.

    A frame has `frame_length` samples, by default as many as `window`, or else as the signal.
    """
    if signal.rank == 2:  # as PyTorch exports a real one
        signal = signal.insert(2)
    _require_parts("signal", signal)
    if signal.rank != 3:
        raise InvalidArgument(f"signal has shape {signal.shape}; expected (batch, samples, 1 or 2)")
    if onesided and signal.shape[2] != 1:
        raise InvalidArgument(f"signal has shape {signal.shape}; expected a real one, or onesided=False")
    batch, samples, parts = signal.shape
    length = frame_length if frame_length is not None else samples if window is None else window.size
    if window is not None:
        require_shape("window", window, [length], "that of a frame")
    _require_positive("frame_step", frame_step)
    _require_positive("frame_length", length)
    if exceeds(length, samples):
        raise InvalidArgument(f"signal has {samples} samples; expected at least a frame of {length}")
    note(frame_length=length)
    between, step, within = signal.strides
    shape = batch, (samples - length) // frame_step + 1, length, parts
    frames = View(
        signal.buffer, shape, (between, step * smaller(frame_step, samples), step, within), signal.offset
    )
    wide = working(signal.dtype)
    if window is not None:
        frames = elementwise(lambda x, weight: x.cast(wide) * weight.cast(wide), frames, window.insert(1))
    return converted(dft(frames, onesided=onesided), signal.dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: OneSize,
    dft_length: OneSize,
    sample_rate: OneSize,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    output_datatype: Type = FLOAT32,
) -> View:
    """`[dft_length // 2 + 1, num_mel_bins]`: triangles of height 1, evenly spaced on the mel scale.

    Each corner is rounded down to a bin of the spectrum.
    """
    bands, length, rate = int(num_mel_bins), int(dft_length), int(sample_rate)
    for name, value in ("num_mel_bins", bands), ("dft_length", length), ("sample_rate", rate):
        _require_positive(name, value)
    bins = length // 2 + 1
    if not 0 <= lower_edge_hertz <= upper_edge_hertz < bins * rate / (length + 1):
        raise InvalidArgument(
            f"lower_edge_hertz is {lower_edge_hertz} and upper_edge_hertz is {upper_edge_hertz}; "
            f"expected them in that order, between 0 and half the sample rate, {rate / 2}"
        )
    # Even steps in mel are even ratios in 700 + hertz. As ONNX's own tests have it, the last corner lies one
    # step short of the upper edge.
    ratio = (700 + upper_edge_hertz) / (700 + lower_edge_hertz)
    hertz = (700 + lower_edge_hertz) * ratio ** (np.arange(bands + 2) / (bands + 2)) - 700
    corners = View.constant(np.floor(hertz * (length + 1) / rate).astype(INT64))
    wide = working(output_datatype) if output_datatype.kind == "f" else FLOAT32

    def weight(position: Expr, left: Expr, peak: Expr, right: Expr) -> Expr:
        foot = select(position < peak, left, right)
        slope = (position - foot).cast(wide) / (peak - foot).cast(wide)
        inside = select((left < position) & (position < right), slope, 0)
        return select(position.equals(peak), slope.like(1), inside).cast(output_datatype)

    return elementwise(weight, iota(bins).insert(1), *(corners.narrow(0, at, bands) for at in range(3)))
