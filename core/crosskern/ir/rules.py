"""Functions of sizes that plans call by name. They stand apart, so that a replay imports no operator."""

import math

import numpy as np

from .dtypes import INT32

_LEAST_GROWTH = 256  # rows, once there are that many


def capacity(rows: int) -> int:
    """More than `rows`: the next power of two at first, and in the end at most a quarter more."""
    step = min(1 << rows.bit_length(), max(_LEAST_GROWTH, (1 << rows.bit_length()) // 8))
    return (rows // step + 1) * step


def steps_between(first: float, last: float, step: float) -> int:
    """-1 if there is no such number."""
    is_finite = step != 0 and all(map(math.isfinite, (first, last, step, (last - first) / step)))
    return max(math.ceil((last - first) / step), 0) if is_finite else -1


def position_bound(slope: int, start: int, unit: int, outputs: int) -> int:
    return abs(slope) * (outputs + 1) + abs(start) + 2 * unit


def scaled_size(size: int, up: int, down: int) -> int:
    """In float32, in which 10 times 0.7 is 7, as exporters and ONNX Runtime have it."""
    return math.floor(np.float32(size) * np.float32(up / down))


def nth(index: int, *row: int) -> int:
    return row[index]


def float32_bits(number: float) -> int:
    return int(np.float32(number).view(INT32))
