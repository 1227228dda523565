"""What a run takes and gives: clean host arrays, and tensors that live on a backend."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..ir.backend import Backend, Storage
from ..ir.dtypes import Array, DType, as_dtype
from ..ir.errors import Error, InvalidArgument


@dataclass(frozen=True, eq=False)
class Resident:
    """Dense elements on a backend. They never change."""

    backend: Backend
    storage: Storage
    shape: tuple[int, ...]
    dtype: DType

    @staticmethod
    def of(array: Array, backend: Backend) -> "Resident":
        flat = array.reshape(-1).astype(backend.stored(array.dtype), copy=False)
        return Resident(backend, backend.upload(flat), array.shape, array.dtype)

    def download(self) -> Array:
        flat = self.backend.download(self.storage, int(np.prod(self.shape)), self.backend.stored(self.dtype))
        return flat.astype(self.dtype, copy=False).reshape(self.shape)


# A sequence is an array of objects, each a `Value`. An absent optional is a scalar one, which holds None.
Value: TypeAlias = Array | Resident


def on_host(value: Value) -> Array:
    return value.download() if isinstance(value, Resident) else value


def reshaped(value: Value, shape: tuple[int, ...]) -> Value:
    return replace(value, shape=shape) if isinstance(value, Resident) else value.reshape(shape)


def as_array(name: str, value: Any) -> Array:
    """Anything array-like as an aligned, C-ordered array in native byte order. It may share the memory."""
    try:
        if type(value) is not np.ndarray:
            if getattr(getattr(value, "mask", None), "any", bool)():
                raise ValueError("some of its elements are masked")
            only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
            value = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        if value.dtype.kind in "OSU":
            raise ValueError(f"its elements are {value.dtype}")
        array: Array = np.asarray(value, as_dtype(value.dtype), order="C")
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgument(f"{name} is not an array of numbers on the host: {error}") from None
    return array if array.flags.aligned else array.copy()
