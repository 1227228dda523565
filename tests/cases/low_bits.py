"""Products with weights of a few bits."""

import numpy as np

from tests.arrays import integers, values
from tests.calls import call


def weights(depth, columns, bits=4, block=32, zero_points=None, dtype="float32"):
    """The operands of `matmul_nbits` after the first, and its attributes."""
    blocks, random = -(-depth // block), np.random.default_rng(depth + columns)
    codes = random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = (integers(columns, blocks) / 2**bits / 8).astype(dtype)  # so that sums are exact
    zeros = {
        None: None,
        "packed": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "floats": (random.integers(0, 2 ** (bits + 1), (columns, blocks)) / 2).astype(dtype),
    }
    return (codes, scales, zeros[zero_points]), dict(k=depth, n=columns, bits=bits, block_size=block)


def product(rows, depth, columns, dtype="float32", **form):
    operands, attributes = weights(depth, columns, dtype=dtype, **form)
    return call("matmul_nbits", values(*rows, depth, dtype=dtype), *operands, **attributes)


def products():
    for rows in [1], [3], [2, 37]:
        yield product(rows, 576, 70)
        yield product(rows, 200, 9, bits=8, block=64, zero_points="packed")
        yield product(rows, 1100, 33, "float16", block=128, zero_points="floats")
        yield product(rows, 40, 5, bits=2, block=16)
    yield product([], 600, 3, block=512)
    yield product([0], 32, 4)


CASES = list(products())
