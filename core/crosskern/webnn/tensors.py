"""`MLTensor`, and the part of a context that makes, writes and reads tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..api.admission import admitted
from ..api.model import Math
from ..api.tensor import Tensor, tensor
from ..definitions.parameters import as_sizes
from ..ir.dtypes import Array
from ..ir.errors import DeviceError, InvalidArgument, blamed_on
from ..ir.spec import Spec
from ..runtime import selection
from ..runtime.values import as_array
from .operand import contents, descriptor


class MLTensor:
    """Memory on a context's device, from `create_tensor`. It starts as zeros."""

    def __init__(
        self, context: BaseContext, value: Tensor, readable: bool, writable: bool, constant: bool
    ) -> None:
        self._context, self._spec = context, Spec(value.shape, value.dtype)
        self._value: Tensor | None = value  # which never changes, so a write replaces it
        self.shape: tuple[int, ...] = value.shape
        self.data_type = value.dtype.name
        self.readable, self.writable, self.constant = readable, writable, constant

    def destroy(self) -> None:
        """Free its memory now."""
        self._value = None

    def __repr__(self) -> str:
        return f"MLTensor(shape={self.shape}, data_type={self.data_type!r})"


class BaseContext:
    """All of an `MLContext` that knows nothing of graphs, and so all that a graph or its builder needs."""

    def __init__(self, backend: str, threads: int | None, math: Math) -> None:
        self._backend, self._options = selection.named(backend), (threads, math)
        self._is_destroyed = False

    @property
    def backend(self) -> str:
        return self._backend.name

    def create_tensor(
        self,
        shape: Sequence[int],
        data_type: DTypeLike = "float32",
        *,
        readable: bool = True,
        writable: bool = True,
    ) -> MLTensor:
        """Zeros on the device. `readable` allows `read_tensor`, and `writable` allows `write_tensor`."""
        with blamed_on("create_tensor"):
            spec = descriptor(shape, data_type)
            try:
                zeros = np.zeros(tuple(map(int, as_sizes(spec.shape))), spec.dtype)
            except (MemoryError, ValueError) as error:
                raise DeviceError.out_of_memory(self.backend, MemoryError(error)) from None
            return MLTensor(self, self._uploaded(zeros), readable, writable, constant=False)

    def create_constant_tensor(
        self, value: ArrayLike, shape: Sequence[int] | None = None, data_type: DTypeLike | None = None
    ) -> MLTensor:
        """A tensor that never changes, for `MLGraphBuilder.constant`."""
        with blamed_on("create_constant_tensor"):
            return MLTensor(
                self, self._uploaded(contents(value, shape, data_type)), False, False, constant=True
            )

    def write_tensor(self, tensor: MLTensor, data: ArrayLike) -> None:
        """Copy an array of the tensor's shape into it, or a flat one of its size."""
        with blamed_on("write_tensor"):
            self._own(tensor)
            if not tensor.writable:
                raise InvalidArgument("tensor is not writable; expected one made with writable=True")
            array = as_array("data", data)
            array = array.reshape(tensor.shape) if array.shape == (np.prod(tensor.shape),) else array
            [value] = admitted({"data": tensor._spec}, {"data": tensor._spec.dtype}, [array])
            tensor._value = self._uploaded(value)

    def read_tensor(self, tensor: MLTensor) -> Array:
        """A new array of its elements, once the work that writes it is done."""
        with blamed_on("read_tensor"):
            value = self._own(tensor)
            if not tensor.readable:
                raise InvalidArgument("tensor is not readable; expected one made with readable=True")
            return value.numpy()

    def destroy(self) -> None:
        """Refuse all further work."""
        self._is_destroyed = True

    def _uploaded(self, array: Any) -> Tensor:
        self._require_alive()
        return tensor(array, backend=self.backend)

    def _require_alive(self) -> None:
        if self._is_destroyed:
            raise InvalidArgument("the context has been destroyed; expected one that has not")

    def _own(self, value: object, name: str = "tensor") -> Tensor:
        self._require_alive()
        if not isinstance(value, MLTensor) or value._context is not self or value._value is None:
            raise InvalidArgument(f"{name} is {value!r}; expected a tensor of this context, not destroyed")
        return value._value
