"""Weights of 2, 4 or 8 bits in blocks, which stay packed."""

from typing import Annotated, Literal

import numpy as np

from ...ir.dtypes import FLOAT16, FLOAT32, INT32, UINT8
from ...ir.errors import InvalidArgument
from ...ir.expressions import select, total
from ...ir.primitives import Matmul, QuantizedMatmul
from ...ir.sizes import Size, agree, ceil_div, product
from ...ir.views import View
from ..builder import copied, elementwise, emit, kept_packed, reshaped, rounded
from ..operator import operator
from ..parameters import Takes, require_at_least, require_shape, require_type
from .slicing import gather

Bits = Literal[2, 4, 8]
Reals = Annotated[View, Takes((FLOAT32, FLOAT16))]
Bytes = Annotated[View, Takes((UINT8,), "apart")]

_LARGEST_BLOCK = 256  # of the primitive


def unpacked(packed: View, bits: int) -> View:
    """The codes in the bytes along the last axis, each as a byte of its own."""
    if bits == 8:
        return packed
    shifts = View.constant(np.arange(0, 8, bits, dtype=UINT8))
    codes = elementwise(lambda byte, shift: byte >> shift & 2**bits - 1, packed.insert(packed.rank), shifts)
    return reshaped(codes, [*packed.shape[:-1], packed.shape[-1] * 8 // bits])


def packed_product(
    x: View, codes: View, scales: View, zero_points: View, bits: Bits, may_round: bool = False
) -> View:
    """`x` times weights that are as `QuantizedMatmul` has them, but in blocks of any power of two from 16."""
    columns, blocks, size = codes.shape
    codes = codes if codes.is_dense else copied(codes)
    if (parts := int(size) * 8 // bits // _LARGEST_BLOCK) > 1:
        needed = ceil_div(x.shape[-1], _LARGEST_BLOCK)
        codes = reshaped(codes, [columns, blocks * parts, size // parts]).narrow(1, 0, needed)
        scales, zero_points = (
            reshaped(view.insert(2, parts), [columns, blocks * parts]).narrow(1, 0, needed)
            for view in (scales, zero_points)
        )
        return packed_product(x, codes, scales, zero_points, bits, may_round)
    rows = reshaped(x, [product(x.shape[:-1]), x.shape[-1]])
    primitive = QuantizedMatmul(total(x.dtype), bits, may_round)
    y = emit(primitive, [rows, codes, scales, zero_points], View.new([rows.shape[0], columns], x.dtype))
    return reshaped(y, [*x.shape[:-1], columns])


def require_block_size(block_size: int) -> None:
    if block_size < 16 or block_size & block_size - 1:
        raise InvalidArgument(f"block_size is {block_size}; expected a power of two, from 16")


def _as_table(name: str, view: View, shape: list[Size], because: str) -> View:
    """Older files have these flat."""
    if view.rank != 1 or not agree(view.size, product(shape)):
        require_shape(name, view, shape, because)
    return reshaped(view, shape)


@operator("com.microsoft::MatMulNBits")
def matmul_nbits(
    a: Reals,
    b: Bytes,
    scales: Reals,
    zero_points: Annotated[View, Takes((UINT8, FLOAT32, FLOAT16), "apart")] | None = None,
    g_idx: Annotated[View, Takes((INT32,), "apart")] | None = None,
    bias: Reals | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> View:
    """`a @ ((codes - zero_points) * scales).T + bias`, where `a` is `[..., k]` and the codes `[n, k]`.

    `b` is `[n, blocks, bytes]`, with the first code in a byte's low end, and `scales` is `[n, blocks]`. Zero
    points are floats like the scales or are packed like the codes, and are `2 ** (bits - 1)` by default.
    `g_idx` names each position's block. At `accuracy_level` 4, `cpu` rounds each block of `a` to int8.
    """
    require_at_least("k", [k], 0)
    require_at_least("n", [n], 0)
    require_block_size(block_size)
    blocks, because = ceil_div(k, block_size), f"for k={k}, n={n}, bits={bits} and block_size={block_size}"
    require_shape("a", a, [*a.shape[:-1], k], f"for k={k}")
    require_shape("b", b, [n, blocks, block_size * bits // 8], because)
    scales = _as_table("scales", scales, [n, blocks], because)
    if zero_points is None:
        zero_points = rounded(2 ** (bits - 1), UINT8).broadcast([n, blocks])
    elif zero_points.dtype == UINT8:
        packed = _as_table("zero_points", zero_points, [n, ceil_div(blocks * bits, 8)], because)
        zero_points = unpacked(packed, bits).narrow(1, 0, blocks)
    else:
        require_type("zero_points", zero_points.dtype, (UINT8, a.dtype))
        zero_points = _as_table("zero_points", zero_points, [n, blocks], because)
    if g_idx is not None:
        require_shape("g_idx", g_idx, [blocks * block_size if g_idx.size > k else k], because)
    if g_idx is None or (
        g_idx.data is not None and np.array_equal(g_idx.data[:k], np.arange(k) // block_size)
    ):
        y = packed_product(a, b, scales, zero_points, bits, accuracy_level == 4)
    else:
        y = _in_any_order(a, b, scales, zero_points, g_idx.narrow(0, 0, k), bits)
    if bias is None:
        return y
    require_shape("bias", bias, [n], because)
    return elementwise(lambda y, bias: y + bias, y, bias)


def _in_any_order(x: View, codes: View, scales: View, zero_points: View, block_of: View, bits: int) -> View:
    """The weights are unpacked for each run, one matrix at a time."""
    (columns, blocks, size), depth = codes.shape, x.shape[-1]
    # A Gather would take a negative index from the end.
    block_of = elementwise(lambda block: select(block < 0, block.like(2**31 - 1), block), block_of)
    weights = elementwise(
        lambda code, scale, zero: (code.cast(FLOAT32) - zero.cast(FLOAT32)) * scale.cast(FLOAT32),
        unpacked(reshaped(kept_packed(codes), [columns, blocks * size]), bits).narrow(1, 0, depth),
        gather(kept_packed(scales), block_of, axis=1),
        gather(kept_packed(zero_points), block_of, axis=1),
    )
    rows = elementwise(lambda x: x.cast(FLOAT32), reshaped(x, [product(x.shape[:-1]), depth]))
    y = View.new([rows.shape[0], columns], x.dtype)
    emit(Matmul(total(FLOAT32).cast(x.dtype)), [rows, weights.transpose([1, 0])], y)
    return reshaped(y, [*x.shape[:-1], columns])
