"""Weights in the two 4-bit floats of bitsandbytes. They are unpacked in each run, a matrix at a time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...ir.dtypes import FLOAT32, INT32
from ...ir.expressions import Expr, constant, select
from ...ir.sizes import ceil_div
from ...ir.views import View
from ..builder import elementwise, kept_packed, reshaped
from ..operator import operator
from ..parameters import require_at_least, require_shape
from .linear import matmul
from .low_bits import Bytes, Reals, require_block_size
from .slicing import pad

# What each code stands for, as a share of the largest magnitude in its block.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


def _looked_up(table: Sequence[float], code: Expr) -> Expr:
    """By a tree of choices on the code's low bits, which needs no tensor of indices."""
    choices, bit = [constant(value, FLOAT32) for value in table], 1
    while len(choices) > 1:
        is_clear = (code & bit).equals(0)
        choices = [select(is_clear, *pair) for pair in zip(choices[::2], choices[1::2], strict=True)]
        bit *= 2
    return choices[0]


@operator("com.microsoft::MatMulBnb4", public=False)
def matmul_bnb4(
    a: Reals,
    b: Bytes,
    absmax: Reals,
    *,
    k: int,
    n: int,
    block_size: int,
    quant_type: Literal[0, 1],
    trans_b: bool = True,
    training_mode: bool = False,
) -> View:
    """`a` times the transpose of an `[n, k]` matrix in FP4 (`quant_type` 0) or NF4.

    The matrix is flat, so a block may span rows. A byte has the first of its codes in its high end.
    """
    require_at_least("k", [k], 0)
    require_at_least("n", [n], 0)
    require_block_size(block_size)
    size, blocks = ceil_div(n * k, 2), ceil_div(n * k, block_size)
    because = f"for k={k}, n={n} and block_size={block_size}"
    b, absmax = reshaped(b, [b.size]), reshaped(absmax, [absmax.size])
    require_shape("b", b, [size], because)
    require_shape("absmax", absmax, [blocks], because)
    require_shape("a", a, [*a.shape[:-1], k if trans_b else n], because)
    width = min(block_size // 2, size)  # of a block, in bytes
    b = pad(b, (0, blocks * width - size)) if blocks * width > size else b

    def weight(byte: Expr, shift: Expr, largest: Expr) -> Expr:
        share = _looked_up(_NF4 if quant_type else _FP4, byte.cast(INT32) >> shift)
        return (share * largest.cast(FLOAT32)).cast(a.dtype)

    shifts = View.constant(np.array([4, 0], INT32))
    weights = elementwise(
        weight, kept_packed(b).split(0, [blocks, width]).insert(2), shifts, absmax.insert(1).insert(1)
    )
    matrix = reshaped(weights, [weights.size]).narrow(0, 0, n * k).split(0, [n, k])
    return matmul(a, matrix.move(0, 1) if trans_b else matrix)
