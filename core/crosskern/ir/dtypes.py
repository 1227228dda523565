"""Element types."""

import ctypes
from typing import Any, TypeAlias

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
