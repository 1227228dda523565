"""`OrtValue`: an array on the host, which its owner may change, or a `Tensor` on a device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..api.tensor import Tensor, tensor
from ..ir.dtypes import Array, DType
from ..ir.errors import Error
from . import errors, providers

_ONNX_NAMES = {"float32": "float", "float64": "double"}

# A device's memory has no address, so `data_ptr` gives a number by which a binding finds the value again.
_by_pointer: WeakValueDictionary[int, OrtValue] = WeakValueDictionary()


def notation(dtype: DType) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def dtype_from(element_type: Any) -> DType:
    """From one of NumPy's types, or the number of one of ONNX's."""
    if isinstance(element_type, int):
        from onnx import helper  # slow to import

        element_type = helper.tensor_dtype_to_np_dtype(element_type)
    dtype: DType = np.dtype(element_type)
    return dtype


class OrtValue:
    """`held` may also be a sequence's list, or None for an absent optional."""

    def __init__(self, held: Any, device_type: str = "cpu") -> None:
        # An array must be dense, since `data_ptr` tells nothing of strides.
        self._held: Any = np.asarray(held, order="C") if isinstance(held, np.ndarray) else held
        self._device_type = device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On "cpu" it shares a dense array's memory. Any other device is the default backend's."""
        if device_type == "cpu":
            return cls(np.asarray(numpy_obj))
        try:
            return cls(tensor(numpy_obj, backend=providers.backend_for([])), device_type)
        except Error as error:
            raise errors.of_run(error) from error

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(data.view(dtype_from(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_from(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._held.numpy() if isinstance(self._held, Tensor) else self._array()

    def _array(self) -> Array:
        if not isinstance(self._held, np.ndarray):
            raise errors.InvalidArgument("OrtValue: it is a sequence or is absent; expected a tensor")
        return self._held

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._held.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._held.__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """On a device it holds another `Tensor` from now on."""
        new, old = data._held if isinstance(data, OrtValue) else data, self._held
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise errors.InvalidArgument(
                f"OrtValue: it is given {new.dtype} of shape {new.shape}; expected {old.dtype} of {old.shape}"
            )
        if isinstance(old, Tensor):
            self._held = tensor(new, backend=old.backend)
        else:
            old[...] = new

    def data_ptr(self) -> int:
        if isinstance(self._held, Tensor):
            _by_pointer[id(self)] = self
            return id(self)
        return int(self._array().ctypes.data)

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(self._held.shape)

    def data_type(self) -> str:
        return notation(self._held.dtype)

    def element_type(self) -> int:
        from onnx import helper

        return int(helper.np_dtype_to_tensor_dtype(self._held.dtype))

    def tensor_size_in_bytes(self) -> int:
        return int(self._held.size * self._held.dtype.itemsize)

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, np.ndarray | Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._held, list)

    def is_sparse_tensor(self) -> bool:
        return False


def at_pointer(device_type: str, element_type: Any, shape: Sequence[int], pointer: int) -> OrtValue:
    """The caller's memory, which it must keep alive."""
    dtype, shape = dtype_from(element_type), tuple(shape)
    if not (length := math.prod(shape) * dtype.itemsize):
        return OrtValue.ortvalue_from_shape_and_type(shape, dtype, device_type)
    if device_type == "cpu":
        if not pointer:
            raise errors.InvalidArgument(f"buffer_ptr is {pointer!r}; expected the address of an array")
        return OrtValue(np.ndarray(shape, dtype, memoryview((ctypes.c_char * length).from_address(pointer))))
    value = _by_pointer.get(pointer)
    if value is None or (value._held.shape, value._held.dtype) != (shape, dtype):
        raise errors.NotImplemented(
            f"buffer_ptr on {device_type!r}: crosskern cannot reach another library's device memory; "
            f"expected the data_ptr() of an OrtValue of {dtype} and shape {shape}"
        )
    return value
