"""The size of a resized axis, and where its cells lie in the original.

Positions are ratios of integers, so that a tie falls the same way on every backend, however it divides.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...ir.errors import InvalidArgument, Unsupported
from ...ir.rules import position_bound, scaled_size
from ...ir.sizes import Size, derived, is_fixed, larger, present, same
from ..builder import current

_FINEST_CROP = 2**24  # parts of an axis: as many as float32 tells apart


class Stretch(NamedTuple):
    """An axis of `size` cells becomes one of `outputs`, by the scale `up / down`."""

    size: Size
    outputs: Size
    up: Size
    down: Size


class Line(NamedTuple):
    """Output `o` lies at `(o * slope + start) / unit`."""

    slope: Size
    start: Size
    unit: Size

    def rounded(self, nearest_mode: str) -> "Line":
        """The line whose floor is this one's, rounded in that way."""
        slope, start, unit = self
        if nearest_mode in ("floor", "ceil"):
            return self if nearest_mode == "floor" else Line(slope, start + unit - 1, unit)
        return Line(2 * slope, 2 * start + unit - (nearest_mode == "round_prefer_floor"), 2 * unit)

    def bound(self, outputs: Size) -> Size:
        """No integer is larger, on the way to the positions of so many outputs."""
        bound = derived(position_bound, *self, outputs)
        if bound >= 2**63:
            raise Unsupported(f"the positions of {outputs} cells at this scale or roi do not fit 64 bits")
        return bound


def _intended(number: float) -> Fraction:
    """The simple ratio that a float32 stands for, such as 3/5 for 0.60000002."""
    exact = Fraction(number)
    simple = (exact.limit_denominator(2**bits) for bits in range(32))
    with np.errstate(over="ignore"):
        return next((ratio for ratio in simple if np.float32(float(ratio)) == np.float32(number)), exact)


def by_scale(size: Size, scale: float) -> Stretch:
    up, down = _intended(scale).as_integer_ratio()
    is_exact = down.bit_count() == 1 and down <= 256
    return Stretch(size, size * up // down if is_exact else derived(scaled_size, size, up, down), up, down)


def to_size(size: Size, outputs: Size) -> Stretch:
    """A whole factor has faster ways, so it is worth a guard where it is likely to last."""
    factor = max(present(outputs) // max(present(size), 1), 1)
    may_last = current().speculate and (factor == 1 or not (is_fixed(size) or is_fixed(outputs)))
    excess = outputs - size * factor
    if same(excess, 0) or (may_last and present(excess) == 0 and excess == 0):
        return Stretch(size, size * factor, factor, 1)
    return Stretch(size, outputs, outputs, size)


def _common_scale(is_largest: int, part: int, *pairs: int) -> int:
    """The numerator or the denominator of the most extreme of `pairs[0] / pairs[1]` and so on."""
    ratios = [Fraction(up, down) for up, down in zip(pairs[::2], pairs[1::2], strict=True)]
    return (max if is_largest else min)(ratios).as_integer_ratio()[part]


def in_proportion(space: Sequence[Size], sizes: Sequence[Size], policy: str) -> list[Stretch]:
    if 0 in space:
        raise InvalidArgument(f"the axes to resize have sizes {list(space)}; expected none to be empty")
    pairs = [size for pair in zip(sizes, space, strict=True) for size in pair]
    up, down = (derived(_common_scale, policy == "not_smaller", part, *pairs) for part in (0, 1))
    return [Stretch(size, (2 * size * up + down) // (2 * down), up, down) for size in space]


def line_of(stretch: Stretch, transformation: str, crop: tuple[float, float]) -> Line:
    size, outputs, up, down = stretch
    match transformation:
        case "asymmetric":
            return Line(down, 0, up)
        case "align_corners":
            return Line(size - 1, 0, larger(outputs - 1, 1))
        case "half_pixel_symmetric":
            return Line(2 * down, down * (1 - outputs) + up * (size - 1), 2 * up)
        case "tf_half_pixel_for_nn":
            return Line(2 * down, down, 2 * up)
        case "pytorch_half_pixel" if outputs == 1:
            return Line(0, 0, 1)
        case "tf_crop_and_resize":
            ends = list(map(_intended, crop))
            parts = min(math.lcm(*(end.denominator for end in ends)), _FINEST_CROP)
            first, last = (round(end * parts) * (size - 1) for end in ends)
            if outputs == 1:
                return Line(0, first + last, 2 * parts)
            return Line(last - first, first * (outputs - 1), parts * (outputs - 1))
    return Line(2 * down, down - up, 2 * up)
