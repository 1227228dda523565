"""The numbers that the bits of the coded types stand for, and back.

The formats of one kind differ only in the constants of these expressions, so they share their kernels. Floats
are taken apart as integers, which no device flushes to zero.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from .dtypes import BFLOAT16, CODED, FLOAT8E8M0, FLOAT32, INT8, INT32, SHORT_INTEGERS, UINT32, DType, plain
from .expressions import Expr, maximum, minimum, select

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_MAGNITUDE, _INFINITY, _NAN = 0x7FFFFFFF, 0x7F800000, 0x7FC00000  # of a float32
_FRACTION, _BIAS = 23, 127
_LEAST_POWER, _MOST_POWER = 1 << 22, 254 << 23  # the bits of 2^-127 and 2^127
_NONE = 256  # a code that no byte has


@dataclass(frozen=True)
class _Minifloat:
    """Its codes are given without their sign. The one after `largest` is infinity, or else NaN."""

    fraction: int  # bits
    bias: int
    largest: int
    nan: int
    infinity: int = _NONE
    sign: int = 7  # its place

    @property
    def least_signed(self) -> int:
        """Where NaN has the code of -0, zero has no sign."""
        return int(self.nan == 1 << self.sign)


_MINIFLOATS = {
    np.dtype(ml_dtypes.float8_e4m3fn): _Minifloat(3, 7, 0x7E, 0x7F),
    np.dtype(ml_dtypes.float8_e4m3fnuz): _Minifloat(3, 8, 0x7F, 0x80),
    np.dtype(ml_dtypes.float8_e5m2): _Minifloat(2, 15, 0x7B, 0x7E, infinity=0x7C),
    np.dtype(ml_dtypes.float8_e5m2fnuz): _Minifloat(2, 16, 0x7F, 0x80),
    np.dtype(ml_dtypes.float4_e2m1fn): _Minifloat(1, 1, 7, _NONE, sign=3),
}


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    found = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(found.min), int(found.max)


def decoded(element: Expr) -> Expr:
    """Its value, exactly: in int8 or float32 if its type is coded."""
    if (dtype := element.dtype) not in CODED:
        return element
    code = element.bits_as(plain(dtype)).cast(INT32)
    if dtype in SHORT_INTEGERS:
        low, high = limits(dtype)
        return (((code - low) & high - low) + low).cast(INT8)
    if dtype == BFLOAT16:
        return (code.cast(UINT32) << 16).bits_as(FLOAT32)
    if dtype == FLOAT8E8M0:
        return select(code < 255, maximum(code << _FRACTION, _LEAST_POWER), _NAN).bits_as(FLOAT32)
    return _from_minifloat(code, _MINIFLOATS[dtype])


def _from_minifloat(code: Expr, form: _Minifloat) -> Expr:
    size = code & (1 << form.sign) - 1
    subnormal = (size.cast(FLOAT32) * 2.0 ** (1 - form.bias - form.fraction)).bits_as(INT32)
    normal = (size << _FRACTION - form.fraction) + (_BIAS - form.bias << _FRACTION)
    finite = select(size < 1 << form.fraction, subnormal, normal)
    beyond = select(size.equals(form.infinity), size.like(_INFINITY), _NAN)
    bits = select((size < form.largest + 1) & ~code.equals(form.nan), finite, beyond)
    return (bits.cast(UINT32) | code.cast(UINT32) >> form.sign << 31).bits_as(FLOAT32)


def encoded(value: Expr, dtype: DType, saturate: bool = True, round_mode: RoundMode = "up") -> Expr:
    """A number of a plain type as a coded one, by the rules of ONNX's Cast."""
    if dtype in SHORT_INTEGERS:
        low, high = limits(dtype)
        code = (value.apply("round") if value.dtype.kind == "f" else value).cast(INT32) & high - low
    elif dtype == BFLOAT16:
        code = _to_bfloat16(_float32_bits(value))
    elif dtype == FLOAT8E8M0:
        code = _to_power(_float32_bits(value), saturate, round_mode)
    else:
        code = _to_minifloat(_float32_bits(value), _MINIFLOATS[dtype], saturate)
    return code.cast(plain(dtype)).bits_as(dtype)


def nearest_in(value: Expr, dtype: DType) -> Expr:
    """`value` rounded to a float type. For bfloat16, that is a float32."""
    if dtype == BFLOAT16:
        return (_to_bfloat16(_float32_bits(value)) << 16).bits_as(FLOAT32)
    return value.cast(dtype)


def _float32_bits(value: Expr) -> Expr:
    """What float32 cannot hold goes to the odd neighbour, which rounds on as the value itself would."""
    bits = (single := value.cast(FLOAT32)).bits_as(UINT32)
    if value.dtype == FLOAT32 or value.dtype.itemsize < 4:
        return bits
    back = single.cast(value.dtype)
    overshoots = select(value < 0, back < value, value < back)
    return (bits - overshoots.cast(UINT32)) | (~back.equals(value)).cast(UINT32)


def _shifted_to_even(bits: Expr, count: int) -> Expr:
    """`bits >> count`, rounded."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _is_nan(bits: Expr) -> Expr:
    return bits.like(_INFINITY) < bits & _MAGNITUDE


def _to_bfloat16(bits: Expr) -> Expr:
    return select(_is_nan(bits), (bits | _NAN) >> 16, _shifted_to_even(bits, 16))


def _to_minifloat(bits: Expr, form: _Minifloat, saturate: bool) -> Expr:
    size, rebias = bits & _MAGNITUDE, _BIAS - form.bias << _FRACTION
    steps = (size.bits_as(FLOAT32) * 2.0 ** (form.bias + form.fraction - 1)).apply("round")
    subnormal = (steps + 2.0**_FRACTION).bits_as(UINT32) & 0xFF
    normal = _shifted_to_even(size - rebias, _FRACTION - form.fraction)
    has_nan = form.nan != _NONE
    code = select(size < rebias + (1 << _FRACTION), subnormal, normal)
    code = minimum(code, form.largest + (has_nan and not saturate))
    code = select(_is_nan(bits), code.like(form.nan if has_nan else form.largest), code)
    return select(code < form.least_signed, code, code | bits >> 31 << form.sign)


def _to_power(bits: Expr, saturate: bool, round_mode: RoundMode) -> Expr:
    """A negative number counts as too small."""
    signed = bits.bits_as(INT32)
    inside = minimum(maximum(signed, _LEAST_POWER), _MOST_POWER)
    # The least power is a subnormal float32, so the step from it is half as wide.
    step = select(inside < 1 << _FRACTION, inside.like(_LEAST_POWER), 1 << _FRACTION)
    added = {"up": step - 1, "nearest": step >> 1, "down": step.like(0)}[round_mode]
    is_nan = _is_nan(bits) if saturate else ~inside.equals(signed)
    return select(is_nan, inside.like(255), (inside + added) >> _FRACTION)
