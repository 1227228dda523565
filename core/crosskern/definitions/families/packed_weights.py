"""Quantized weights that are held packed: unpacking them, looking up rows, and multiplying by them.

`frontends/onnx_packing.py` puts the functions here that are no ONNX operators in the place of a file's nodes.
"""

from typing import Annotated

import numpy as np

from ...ir.dtypes import FLOAT32, INT64, MINIFLOATS, PACKED_BITS, SHORT_INTEGERS, UINT8, DType
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, select
from ...ir.sizes import Shape, Size, agree, ceil_div, same
from ...ir.views import View
from ..builder import current, elementwise, kept_packed, reshaped, rounded
from ..operator import operator
from ..parameters import AnyType, Indices, OneSize, Sizes, Takes, axis_of, require_broadcast, require_shape
from .conversions import converted
from .low_bits import Bits, Bytes, Reals, packed_product, require_block_size
from .positions import is_inside, nearest_inside
from .quantization import REAL, AnyScale, Quantized, as_table, by_blocks, dequantized
from .shaping import cast
from .slicing import gather

_Codes = Annotated[View, Takes((UINT8, *SHORT_INTEGERS[:2], *MINIFLOATS))]
_UNSIGNED: dict[int, DType] = {2: np.dtype("uint2"), 4: np.dtype("uint4")}


def unpack(packed: Bytes, *, dtype: AnyType, width: OneSize, shape: Sizes, flipped: int = 0) -> View:
    """The first `width` codes along the last axis, as a tensor of `shape` that has the same first axis.

    It is made in each run that needs all of it. The bits of `flipped` have been inverted in each code.
    """
    bits = PACKED_BITS[dtype]
    shifts = View.constant(np.arange(0, 8, bits, dtype=UINT8))

    def code(byte: Expr, shift: Expr) -> Expr:
        return (byte >> shift & (1 << bits) - 1 ^ flipped).bits_as(dtype)

    def unpacked(rows: View, shape: Shape) -> View:
        codes = elementwise(code, rows.insert(rows.rank), shifts)
        codes = reshaped(codes, [*rows.shape[:-1], rows.shape[-1] * 8 // bits])
        return reshaped(codes.narrow(-1, 0, width), shape)

    whole = unpacked(kept_packed(packed), shape)
    if packed.rank > 1:
        current().lookups[whole.identity] = lambda at: unpacked(gather(packed, at), (*at.shape, *shape[1:]))
    return whole


def _gathered(view: View, indices: View, axis: int) -> View:
    """`gather`, which unpacks only the rows that it takes."""
    lookup = current().lookups.get(view.identity)
    return lookup(indices) if lookup and axis == 0 else gather(view, indices, axis=axis)


def _dequantized_at(
    indices: View, axis: int, operands: list[View], blocked: int, block_size: int, dtype: DType
) -> View:
    """Of codes, scales and zero points in one rank. The last two have blocks along the axis `blocked`."""
    codes, *tables = operands
    size, rows = codes.shape[blocked], indices
    if axis == blocked and block_size > 1:
        end = constant(size, INT64)
        rows = elementwise(lambda at: select(at < 0, at + end, at) / block_size, converted(indices, INT64))

    def beside(table: View) -> View:
        is_shared = same(table.shape[axis], 1)
        table = table.split(axis, [1] * indices.rank) if is_shared else _gathered(table, rows, axis)
        if axis == blocked or block_size <= 1:
            return table
        return by_blocks(table, blocked + (indices.rank - 1) * (axis < blocked), block_size, size)

    scales, zero_points = map(beside, tables)
    return dequantized(_gathered(codes, indices, axis), scales, zero_points, dtype)


def gather_dequantized(
    indices: Indices,
    x: Quantized,
    x_scale: AnyScale,
    x_zero_point: Quantized | None = None,
    *,
    gather_axis: int = 0,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: AnyType | None = None,
) -> View:
    """`gather` of `dequantize_linear`, which it does only for what is gathered."""
    given = {"x_scale": x_scale, "x_zero_point": x_zero_point or rounded(0, x.dtype)}
    tables = [as_table(name, view, x, axis, block_size) for name, view in given.items()]
    dtype = x_scale.dtype if output_dtype is None else output_dtype
    return _dequantized_at(
        indices, axis_of(gather_axis, x.rank), [x, *tables], axis % x.rank, block_size, dtype
    )


def _as_codes(packed: View, bits: int, width: Size) -> View:
    if bits == 8:
        return packed
    return unpack(packed, dtype=_UNSIGNED[bits], width=width, shape=(*packed.shape[:-1], width))


@operator("com.microsoft::GatherBlockQuantized", public=False)
def gather_block_quantized(
    data: _Codes,
    indices: Indices,
    scales: Annotated[View, Takes(REAL, "apart")],
    zero_points: _Codes | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> View:
    """Slices of a table that is quantized in blocks. An index out of range gives zeros.

    uint8 holds codes of `bits` bits along its last axis, whose zero point is by default `2 ** (bits - 1)`.
    Floats have no zero points, may share scales along any axis, and with a `block_size` of 0 are one block.
    """
    axis, blocked = (
        axis_of(gather_axis, data.rank, "gather_axis"),
        axis_of(quantize_axis, data.rank, "quantize_axis"),
    )
    is_float, is_packed = data.dtype in MINIFLOATS, data.dtype == UINT8
    if is_packed and (data.rank < 2 or (axis, blocked) != (0, data.rank - 1)):
        raise InvalidArgument(
            f"gather_axis and quantize_axis are {axis, blocked}; "
            "expected the first and the last of two axes or more, since data is uint8"
        )
    if is_float and zero_points:
        raise InvalidArgument(f"zero_points is given; expected none, since data is {data.dtype}")
    if block_size or not is_float:
        require_block_size(block_size)
    because = f"for data of shape {data.shape}"
    codes = _as_codes(data, bits, data.shape[-1] * 8 // bits) if is_packed else data
    shape = list(codes.shape)
    shape[blocked] = ceil_div(shape[blocked], block_size) if block_size else 1
    if is_float and scales.rank == data.rank:
        shape = [1 if a != blocked and scales.shape[a] == 1 else size for a, size in enumerate(shape)]
    require_shape("scales", scales, shape, because)
    if zero_points is None:
        zero_points = rounded(2 ** (bits - 1) * is_packed, codes.dtype).broadcast([1] * data.rank)
    elif is_packed:
        require_shape("zero_points", zero_points, [*shape[:-1], ceil_div(shape[-1] * bits, 8)], because)
        zero_points = _as_codes(zero_points, bits, shape[-1])
    else:
        require_shape("zero_points", zero_points, shape, because)

    count = data.shape[axis]
    indices = elementwise(
        lambda at: select(at < 0, at + constant(count, INT64), at), converted(indices, INT64)
    )
    nearest = elementwise(lambda at: nearest_inside(at, count), indices)
    y = _dequantized_at(nearest, axis, [codes, scales, zero_points], blocked, block_size, FLOAT32)
    indices = reshaped(indices, [*indices.shape, *[1] * (data.rank - 1 - axis)])
    return cast(elementwise(lambda y, at: select(is_inside(at, count), y, 0), y, indices), to=scales.dtype)


def multiply_packed(
    a: Reals,
    b: Reals,
    codes: Bytes,
    zero_points: Bytes,
    c: Reals | None = None,
    *,
    bits: Bits,
    block_size: int,
    depth: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    as_row: bool = False,
) -> View:
    """`gemm` by packed weights, whose scales are `b`. With `as_row`, a vector is a matrix of one row."""
    columns, blocks = codes.shape[0], ceil_div(depth, block_size)
    x = a.insert(0) if as_row and a.rank == 1 else a
    x = x.move(-1, -2) if trans_a and x.rank > 1 else x
    if not (x.rank and agree(x.shape[-1], depth)):
        raise InvalidArgument(
            f"a has shape {a.shape}; expected the size that is summed over to be {depth}, as in b"
        )
    scales, zero_points = (view.broadcast([columns, blocks]) for view in (b, zero_points))
    y = packed_product(x, codes.split(1, [blocks, block_size * bits // 8]), scales, zero_points, bits)
    if c is not None:
        require_broadcast("c", c, y.shape)
    if alpha != 1:
        y = elementwise(lambda y: y * alpha, y)
    if c is None or beta == 0:
        return y
    return elementwise(lambda y, c: y + (c if beta == 1 else c * beta), y, c)
