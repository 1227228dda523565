"""float16, kept as its 16 bits. Without F16C, LLVM would call library functions that may not be there."""

import numpy as np

from crosskern.ir.dtypes import FLOAT16, FLOAT32, FLOAT64

from . import jit
from .code import Value

_U16, _U32 = np.dtype("uint16"), np.dtype("uint32")
_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000


def from_half(half: Value) -> Value:
    if jit.host().converts_half:
        return half.bits_as(FLOAT16).convert("fpext", FLOAT32)
    bits = half.resize(_U32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.convert("sitofp", FLOAT32) * 2.0**-24).bits_as(_U32)
    normal = (magnitude < 0x7C00).select((magnitude << 13) + _REBIAS, (magnitude << 13) | _INFINITY)
    return ((magnitude < 0x400).select(subnormal, normal) | (bits & 0x8000) << 16).bits_as(FLOAT32)


def to_half(value: Value) -> Value:
    """Rounded to the nearest, and on a tie to even."""
    if value.dtype == FLOAT64:
        value = _rounded_to_odd(value)
    if jit.host().converts_half:
        return value.convert("fptrunc", FLOAT16).bits_as(_U16)
    bits = value.bits_as(_U32)
    magnitude = bits & 0x7FFFFFFF
    # Beside 0.5, a float32's last place is that of a subnormal half, so the addition does the rounding.
    subnormal = (magnitude.bits_as(FLOAT32) + 0.5).bits_as(_U32) - 0x3F000000
    normal = ((magnitude - _REBIAS + 0xFFF + ((magnitude >> 13) & 1)) >> 13).at_most(0x7C00)
    half = (magnitude < 0x38800000).select(subnormal, normal)
    return ((magnitude > _INFINITY).select(half.like(0x7E00), half) | (bits >> 16) & 0x8000).resize(_U16)


def _rounded_to_odd(wide: Value) -> Value:
    """As a float32 that rounds to the same float16, which the nearest float32 does not always."""
    nearest = wide.convert("fptrunc", FLOAT32)
    back, bits = nearest.convert("fpext", FLOAT64), nearest.bits_as(_U32)
    truncated = bits - (back.intrinsic("fabs") > wide.intrinsic("fabs")).resize(_U32)
    return back.equals(wide).select(bits, truncated | 1).bits_as(FLOAT32)
