"""A file's quantized constants on the host: packing their codes, and arranging them for a packed product."""

import math
from typing import NamedTuple

import numpy as np

from ..definitions.operator import Arguments
from ..ir import pages
from ..ir.codings import limits
from ..ir.dtypes import BFLOAT16, FLOAT8E8M0, FLOAT16, FLOAT32, PACKED_BITS, UINT8, Array, DType

_LEAST_BLOCK, _USUAL_BLOCK, _LARGEST_BLOCK = 16, 32, 256  # of a packed product
_HOLDS = {FLOAT32: (FLOAT32, FLOAT16, BFLOAT16, FLOAT8E8M0), FLOAT16: (FLOAT16,)}  # these scales, exactly


def _packed_rows(codes: Array, bits: int, multiple: int) -> Array:
    """The last axis as bytes, with the first code in the low end, after zeros fill it up to a `multiple`."""
    if spare := -codes.shape[-1] % multiple:
        codes = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, spare)])
    count = 8 // bits
    rows = codes[..., ::count]
    for place in range(1, count):
        rows = rows | codes[..., place::count] * (1 << place * bits)
    return rows


class Packed(NamedTuple):
    """A tensor of 2 or 4 bits. Each slice along its first axis starts on a byte, unless it is a vector."""

    rows: Array
    dtype: DType
    shape: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> "Packed":
        bits = PACKED_BITS[array.dtype]
        codes = array.view(UINT8).reshape(_as_rows(array.shape)) & 2**bits - 1
        return Packed(np.ascontiguousarray(_packed_rows(codes, bits, 8 // bits)), array.dtype, array.shape)

    @staticmethod
    def of_bytes(raw: Array, dtype: DType, shape: tuple[int, ...]) -> "Packed":
        """As ONNX stores it, with no gaps."""
        bits, (*outer, width) = PACKED_BITS[dtype], _as_rows(shape)
        if raw.size != (expected := -(-math.prod(shape) * bits // 8)):
            raise ValueError(f"it has {raw.size} bytes; expected {expected}")
        if outer and width * bits % 8:
            return Packed.of(Packed(raw, dtype, (math.prod(shape),)).unpacked().reshape(shape))
        return Packed(raw.reshape(*outer, -(-width * bits // 8)), dtype, shape)

    @property
    def width(self) -> int:
        """The codes in a row."""
        return _as_rows(self.shape)[-1]

    def unpacked(self) -> Array:
        bits = PACKED_BITS[self.dtype]
        count = 8 // bits
        codes = np.empty([*self.rows.shape[:-1], self.rows.shape[-1] * count], UINT8)
        for place in range(count):
            codes[..., place::count] = self.rows >> place * bits & 2**bits - 1
        return codes[..., : self.width].reshape(self.shape).view(self.dtype)


def _as_rows(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (math.prod(shape),)


def whole(constant: Array | Packed) -> Array:
    return constant.unpacked() if isinstance(constant, Packed) else constant


def sign_bit(dtype: DType) -> int:
    """Of an integer type, or 0 if it has none."""
    return -limits(dtype)[0]


def _unsigned(codes: Array) -> Array:
    """Integers of up to 8 bits, counted from the least of their type."""
    return np.asarray(codes.view(UINT8) & 2 ** PACKED_BITS.get(codes.dtype, 8) - 1 ^ sign_bit(codes.dtype))


def product_codes(matrix: Array | Packed, summed: int, block_size: int) -> Array:
    """As a packed product reads them: a row of whole blocks for each column of its result."""
    bits, depth, columns = PACKED_BITS.get(matrix.dtype, 8), matrix.shape[summed], matrix.shape[1 - summed]
    codes = pages.empty([columns, (depth + -depth % block_size) * bits // 8], UINT8)
    # A few of its rows at a time, which stay in the cache while they are transposed.
    for start in range(0, matrix.shape[0], _LARGEST_BLOCK):
        if isinstance(matrix, Packed):
            rows = matrix.rows[start : start + _LARGEST_BLOCK]
            part = Packed(rows, matrix.dtype, (len(rows), matrix.width)).unpacked()
        else:
            part = matrix[start : start + _LARGEST_BLOCK]
        part = _packed_rows(np.moveaxis(_unsigned(part), summed, 1), bits, block_size)
        if summed:
            codes[start : start + len(part)] = part
        else:
            codes[:, start * bits // 8 :][:, : part.shape[1]] = part
    return codes


class Blocks(NamedTuple):
    """How a packed product's weights are quantized. The tables broadcast to `[columns, blocks]`."""

    scales: Array
    zero_points: Array
    size: int


def blocks_of(
    shape: tuple[int, ...], summed: int, scales: Array, zero_points: Array, attributes: Arguments
) -> Blocks | None:
    """From DequantizeLinear's, for a matrix that is summed over one axis.

    None if a packed product cannot take them, or if they are malformed, which that node is left to say.
    """
    others = dict(attributes)
    axis, given = others.pop("axis", 1), others.pop("block_size", 0)
    dtype = others.pop("output_dtype", scales.dtype)
    are_sound = not others and isinstance(axis, int) and isinstance(given, int) and given >= 0
    if not (are_sound and scales.dtype in _HOLDS.get(dtype, ())):
        return None
    depth, columns = shape[summed], shape[1 - summed]
    count = -(-depth // given) if given else 1
    # A single block may be cut anywhere, and others into equal parts.
    size = (
        math.gcd(given, _LARGEST_BLOCK) if count > 1 else max(math.gcd(depth, _LARGEST_BLOCK), _USUAL_BLOCK)
    )

    def arranged(table: Array) -> Array | None:
        if table.ndim <= 1 and table.size == 1:
            return table.reshape(1, 1)
        if not given:
            return table[:, None] if axis in (1 - summed, -1 - summed) and table.shape == (columns,) else None
        table = table if summed else table.T
        if axis not in (summed, summed - 2) or table.shape != (columns, count):
            return None
        is_cut = count > 1 and given > size
        return table.repeat(given // size, axis=1)[:, : -(-depth // size)] if is_cut else table

    if size < _LEAST_BLOCK or (gains := arranged(scales)) is None or (zeros := arranged(zero_points)) is None:
        return None
    return Blocks(np.ascontiguousarray(gains, dtype), np.ascontiguousarray(_unsigned(zeros)), size)
