"""What a run takes and gives: clean host arrays, and tensors that live on a backend."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..ir.backend import Backend, Storage
from ..ir.dtypes import Array, DType, as_any_dtype, as_plain, plain
from ..ir.errors import Error, InvalidArgument
from .rooms import Layout, Room, relaid


@dataclass(eq=False, slots=True)
class Resident:
    """Elements on a backend. They never change, though a later tensor may grow in the same storage."""

    backend: Backend
    storage: Storage
    shape: tuple[int, ...]
    dtype: DType
    room: Room | None = None  # if the storage is not dense

    @staticmethod
    def of(array: Array, backend: Backend) -> "Resident":
        flat = as_plain(array).reshape(-1).astype(backend.stored(plain(array.dtype)), copy=False)
        return Resident(backend, backend.upload(flat), array.shape, array.dtype)

    def dense(self) -> Storage:
        if (room := self.room) is None:
            return self.storage
        if room.dense is None:
            room.dense = relaid(
                self.backend, self.storage, self.dtype, room.layout, room.layout.used, room.threads
            )
        return room.dense

    def download(self) -> Array:
        dtype = plain(self.dtype)
        flat = self.backend.download(self.dense(), math.prod(self.shape), self.backend.stored(dtype))
        return flat.astype(dtype, copy=False).view(self.dtype).reshape(self.shape)


# A sequence is an array of objects, each a `Value`. An absent optional is a scalar one, which holds None.
Value: TypeAlias = Array | Resident


def on_host(value: Value) -> Array:
    return value.download() if isinstance(value, Resident) else value


def with_room(value: Value, layout: Layout, backend: Backend, threads: int | None) -> Storage:
    """Its elements in this layout, with room that is the caller's alone: its own storage, or else a copy."""
    if type(value) is Resident and (room := value.room):
        if room.layout == layout and room.claim():
            return value.storage
        if room.layout[:2] == layout[:2]:
            return relaid(backend, value.storage, value.dtype, room.layout, layout.pitch, threads)
    elements = value.dense() if isinstance(value, Resident) else value
    return relaid(backend, elements, value.dtype, layout._replace(pitch=layout.used), layout.pitch, threads)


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
        array: Array = np.asarray(value, as_any_dtype(value.dtype), order="C")
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgument(f"{name} is not an array of numbers on the host: {error}") from None
    return array if array.flags.aligned else array.copy()
