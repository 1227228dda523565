"""The block formats of GGUF. Each block holds small integer codes, and the scales that they share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, UINT8, Array
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr
from ...ir.sizes import product
from ...ir.views import View
from ..builder import elementwise, reshaped
from ..operator import operator
from ..parameters import Sizes, Takes, Type, one_of, require_at_least, require_shape, require_type
from .conversions import converted
from .slicing import concat, gather

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


def _minifloats(exponent_bits: int, fraction_bits: int) -> Array:
    """The value of each code of an unsigned float that has no infinity."""
    exponents, fractions = np.divmod(np.arange(2 ** (exponent_bits + fraction_bits)), 2**fraction_bits)
    powers = np.maximum(exponents, 1) - (2 ** (exponent_bits - 1) - 1)
    return np.asarray(np.ldexp((exponents > 0) + fractions / 2**fraction_bits, powers))


# The 4-bit floats are doubled and their scales halved, so that the largest scale is finite.
_E2M1 = 2 * np.concatenate([_minifloats(2, 1), 0 - _minifloats(2, 1)])
_E8M0 = np.ldexp(0.5, np.arange(256) - 127)
_E4M3 = np.where(np.arange(256) == 127, 0, np.tile(_minifloats(4, 3), 2) / 2)


@dataclass(frozen=True)
class _Blocks:
    """Reads fields, each as a matrix with a row for each block."""

    data: View

    def _bytes(self, start: int, count: int) -> View:
        return self.data.narrow(1, start, count)

    def _planes(self, start: int, count: int, run: int, keys: Array, read: Callable[..., Expr]) -> View:
        """Each `run` of bytes gives a run of codes for each key."""
        runs = self._bytes(start, count).split(1, [count // run, 1, run])
        codes = View.constant(keys.astype(INT32)[:, None])
        found = elementwise(lambda byte, key: read(byte.cast(INT32), key), runs, codes)
        return reshaped(found, [runs.shape[0], count * keys.size])

    def bits(self, start: int, count: int, width: int, run: int = 1) -> View:
        shifts = np.arange(0, 8, width)
        return self._planes(start, count, run, shifts, lambda byte, shift: (byte >> shift) & (2**width - 1))

    def trits(self, start: int, count: int, digits: int) -> View:
        """The leading digits in base 3 of each byte, taken as a fraction of 256."""
        powers = 3 ** np.arange(digits)
        return self._planes(start, count, count, powers, lambda byte, power: (byte * power & 255) * 3 >> 8)

    def signed(self, start: int, count: int) -> View:
        return elementwise(lambda byte: byte.cast(INT8).cast(INT32), self._bytes(start, count))

    def real(self, start: int, size: int = 2) -> View:
        """A little-endian float of `size` bytes."""

        def assembled(*parts: Expr) -> Expr:
            word, *rest = (part.cast(np.dtype(f"u{size}")) << 8 * at for at, part in enumerate(parts))
            return sum(rest, word).bits_as(FLOAT16 if size == 2 else FLOAT32).cast(FLOAT32)

        return elementwise(assembled, *(self._bytes(start + at, 1) for at in range(size)))


def _joined(low: View, high: View, width: int) -> View:
    """Codes whose bits from `width` on are stored apart."""
    return elementwise(lambda low, high: low | high << width, low, high)


def _looked_up(table: Array, codes: View) -> View:
    return gather(View.constant(table.astype(FLOAT32)), codes)


def _by_groups(function: Callable[[Expr, Expr], Expr], codes: View, shared: View) -> View:
    """Each element of `shared` goes with an equal part of its block's codes."""
    groups = [shared.shape[1], codes.shape[1] // shared.shape[1]]
    return reshaped(elementwise(function, codes.split(1, groups), shared.insert(2)), codes.shape)


def _scaled(codes: View, scales: View, zero: int = 0) -> View:
    return _by_groups(lambda code, scale: (code.cast(FLOAT32) - zero) * scale, codes, scales)


def _raised(codes: View, blocks: _Blocks) -> View:
    """By the scale and the least value that begin a block."""
    return _by_groups(Expr.__add__, _scaled(codes, blocks.real(0)), blocks.real(2))


def _lowered(codes: View, scales: View, drops: View, blocks: _Blocks, start: int) -> View:
    """Groups have their own scales and offsets, which are codes too, scaled by the two floats at `start`."""
    values = _scaled(codes, _scaled(scales, blocks.real(start)))
    return _by_groups(Expr.__sub__, values, _scaled(drops, blocks.real(start + 2)))


def _five_bits(blocks: _Blocks, start: int) -> View:
    return _joined(blocks.bits(start + 4, 16, 4, 16), blocks.bits(start, 4, 1), 4)


def _q2_k(blocks: _Blocks) -> View:
    nibbles = blocks.bits(0, 16, 4, 16)
    return _lowered(
        blocks.bits(16, 64, 2, 32), nibbles.narrow(1, 0, 16), nibbles.narrow(1, 16, 16), blocks, 80
    )


def _q3_k(blocks: _Blocks) -> View:
    scales = _joined(blocks.bits(96, 8, 4, 8), blocks.bits(104, 4, 2, 4), 4)
    codes = _joined(blocks.bits(32, 64, 2, 32), blocks.bits(0, 32, 1, 32), 2)
    return _scaled(codes, _scaled(scales, blocks.real(108), 32), 4)


def _in_eight_groups(blocks: _Blocks, codes: View) -> View:
    """Four 6-bit scales have a byte each. The spare bits of those top off the nibbles of the other four."""

    def six_bits(side: int) -> View:
        own, nibbles = blocks.bits(4 + 4 * side, 4, 8), blocks.bits(12, 4, 4, 4).narrow(1, 4 * side, 4)
        spare = elementwise(lambda byte: byte >> 6, own)
        return concat(elementwise(lambda byte: byte & 63, own), _joined(nibbles, spare, 4), axis=1)

    return _lowered(codes, six_bits(0), six_bits(1), blocks, 0)


def _q5_k(blocks: _Blocks) -> View:
    return _in_eight_groups(blocks, _joined(blocks.bits(48, 128, 4, 32), blocks.bits(16, 32, 1, 32), 4))


def _q6_k(blocks: _Blocks) -> View:
    codes = _joined(blocks.bits(0, 128, 4, 64), blocks.bits(128, 64, 2, 32), 4)
    return _scaled(codes, _scaled(blocks.signed(192, 16), blocks.real(208)), 32)


def _iq4_xs(blocks: _Blocks) -> View:
    scales = _scaled(_joined(blocks.bits(4, 4, 4), blocks.bits(2, 2, 2), 4), blocks.real(0), 32)
    return _scaled(_looked_up(_NONLINEAR, blocks.bits(8, 128, 4, 16)), scales)


def _tq1_0(blocks: _Blocks) -> View:
    codes = concat(blocks.trits(0, 32, 5), blocks.trits(32, 16, 5), blocks.trits(48, 4, 4), axis=1)
    return _scaled(codes, blocks.real(52), 1)


def _four_bit_floats(blocks: _Blocks, groups: int, run: int, scales: Array) -> View:
    values = _looked_up(_E2M1, blocks.bits(groups, groups * run, 4, run))
    return _scaled(values, _looked_up(scales, blocks.bits(0, groups, 8)))


class _Format(NamedTuple):
    elements: int
    size: int  # in bytes
    decode: Callable[[_Blocks], View]


FORMATS = {
    "gguf:q1_0": _Format(
        128, 18, lambda b: _scaled(_looked_up(np.array([-1, 1]), b.bits(2, 16, 1)), b.real(0))
    ),
    "gguf:q2_0": _Format(64, 18, lambda b: _scaled(b.bits(2, 16, 2), b.real(0), 1)),
    "gguf:q4_0": _Format(32, 18, lambda b: _scaled(b.bits(2, 16, 4, 16), b.real(0), 8)),
    "gguf:q4_1": _Format(32, 20, lambda b: _raised(b.bits(4, 16, 4, 16), b)),
    "gguf:q5_0": _Format(32, 22, lambda b: _scaled(_five_bits(b, 2), b.real(0), 16)),
    "gguf:q5_1": _Format(32, 24, lambda b: _raised(_five_bits(b, 4), b)),
    "gguf:q8_0": _Format(32, 34, lambda b: _scaled(b.signed(2, 32), b.real(0))),
    "gguf:q8_1": _Format(32, 36, lambda b: _scaled(b.signed(4, 32), b.real(0))),
    "gguf:q2_k": _Format(256, 84, _q2_k),
    "gguf:q3_k": _Format(256, 110, _q3_k),
    "gguf:q4_k": _Format(256, 144, lambda b: _in_eight_groups(b, b.bits(16, 128, 4, 32))),
    "gguf:q5_k": _Format(256, 176, _q5_k),
    "gguf:q6_k": _Format(256, 210, _q6_k),
    "gguf:q8_k": _Format(256, 292, lambda b: _scaled(b.signed(4, 256), b.real(0, 4))),
    "gguf:iq4_nl": _Format(
        32, 18, lambda b: _scaled(_looked_up(_NONLINEAR, b.bits(2, 16, 4, 16)), b.real(0))
    ),
    "gguf:iq4_xs": _Format(256, 136, _iq4_xs),
    "gguf:tq1_0": _Format(256, 54, _tq1_0),
    "gguf:tq2_0": _Format(256, 66, lambda b: _scaled(b.bits(0, 64, 2, 32), b.real(64), 1)),
    "gguf:mxfp4": _Format(32, 17, lambda b: _four_bit_floats(b, 1, 16, _E8M0)),
    "gguf:nvfp4": _Format(64, 36, lambda b: _four_bit_floats(b, 4, 8, _E4M3)),
}
_WITH_CODEBOOKS = [f"gguf:iq{name}" for name in ("1_s", "1_m", "2_xxs", "2_xs", "2_s", "3_xxs", "3_s")]
_FormatName = Annotated[str, replace(one_of((*FORMATS, *_WITH_CODEBOOKS)), public="str")]


@operator("DequantizePacked")
def dequantize_packed(
    x: Annotated[View, Takes((UINT8,))], *, format: _FormatName, shape: Sizes, output_dtype: Type = FLOAT32
) -> View:
    """The tensor of `shape` that the bytes `x` hold in a GGUF `format`, such as "gguf:q4_k"."""
    if format not in FORMATS:
        raise Unsupported(f"the format {format!r} is not supported, nor any other with a large codebook")
    elements, size, decode = FORMATS[format]
    require_type("output_dtype", output_dtype, FLOATS)
    require_at_least("shape", shape, 0)
    if not shape or shape[-1] % elements:
        raise InvalidArgument(f"shape is {list(shape)}; expected it to end in a multiple of {elements}")
    count = product(shape) // elements
    require_shape("x", x, [count * size], f"for {count} blocks")
    values = decode(_Blocks(x.split(0, [count, size])))
    return reshaped(converted(values, output_dtype), shape)
