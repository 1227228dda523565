"""Element types."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgument, Unsupported

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(bool)
INT8: DType = np.dtype("int8")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
OBJECT: DType = np.dtype(object)  # of a sequence or an absent optional, which no backend sees

FLOATS = (FLOAT32, FLOAT16, FLOAT64)
SIGNED = tuple(np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UNSIGNED = tuple(np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
NUMBERS = (*FLOATS, *SIGNED, *UNSIGNED)
ALL = (*NUMBERS, BOOL)

# The coded types are only moved and converted (see codings.py). A backend holds each as an unsigned integer.
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT8E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)  # the powers of two
FLOAT4: DType = np.dtype(ml_dtypes.float4_e2m1fn)
MINIFLOATS = (*(np.dtype(f"float8_{form}") for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")), FLOAT4)
SHORT_INTEGERS = tuple(map(np.dtype, ("int4", "uint4", "int2", "uint2")))
CODED = (BFLOAT16, *MINIFLOATS, FLOAT8E8M0, *SHORT_INTEGERS)
WITH_CODED = (*ALL, *CODED)
PACKED_BITS = dict(zip((FLOAT4, *SHORT_INTEGERS), (4, 4, 4, 2, 2), strict=True))  # an array gives each a byte
_PLAIN: dict[DType, DType] = {dtype: np.dtype(f"u{dtype.itemsize}") for dtype in CODED}

# NumPy has aliases (`long long`, the other byte order) that must all lead to one object.
_CANONICAL = {(dtype.kind, dtype.itemsize): dtype for dtype in ALL}


def as_dtype(name: Any) -> DType:
    """The supported type that `name` stands for."""
    try:
        if name is None:  # which NumPy would read as float64
            raise TypeError
        if (dtype := np.dtype(name)).hasobject:
            raise TypeError
    except (TypeError, ValueError, SyntaxError):
        raise InvalidArgument(f"{name!r} is not a type; expected one of {listed(ALL)}") from None
    # Extension types such as float8_e5m2 call themselves floats too, and are told apart by their size.
    if (canonical := _CANONICAL.get((dtype.kind, dtype.itemsize))) is None:
        raise Unsupported(f"the type {dtype} is not supported; expected one of {listed(ALL)}")
    return canonical


def as_any_dtype(name: Any) -> DType:
    """`as_dtype`, but it may be a coded one."""
    try:
        return as_dtype(name)
    except Unsupported:
        dtype: DType = np.dtype(name)
        if not is_coded(dtype):
            raise
        return dtype


def is_coded(dtype: DType) -> bool:
    return dtype in _PLAIN


def plain(dtype: DType) -> DType:
    """The type of the bits of a coded one. Any other is itself."""
    return _PLAIN.get(dtype, dtype)


def as_plain(array: Array) -> Array:
    return array.view(_PLAIN[array.dtype]) if array.dtype in _PLAIN else array


def as_numbers(array: Array) -> Array:
    """In a type that NumPy computes with."""
    return (
        array.astype(INT8 if array.dtype in SHORT_INTEGERS else FLOAT32) if is_coded(array.dtype) else array
    )


def listed(dtypes: tuple[DType, ...]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def working(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def aligned_empty(size: int, dtype: DType) -> Array:
    """A flat array that starts on a cache line, so that no vector of it straddles two."""
    raw = np.empty(size * dtype.itemsize + 64, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # `raw.ctypes` takes twice as long
    return np.ndarray(size, dtype, raw, -address % 64)


def lowest(dtype: DType) -> float | int:
    """The value that loses every maximum."""
    if dtype.kind == "f":
        return -np.inf
    return 0 if dtype == BOOL else int(np.iinfo(dtype).min)


def as_objects(items: Sequence[object]) -> Array:
    """A sequence as a run holds it."""
    return np.fromiter(items, object, len(items))


def absent() -> Array:
    """An absent optional as a run holds it."""
    return np.array(None)
