"""`Tensor`: an array that stays on its backend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..ir.backend import Backend, HostBackend
from ..ir.dtypes import Array, DType
from ..ir.errors import InvalidArgument, Unsupported, blamed_on
from ..ir.views import View
from ..runtime import selection
from ..runtime.values import Resident, Value, as_array, on_host


@dataclass(frozen=True, eq=False)
class Traced:
    """Stands for a tensor while `compile` traces a function."""

    backend: Backend
    view: View
    tracer: Any
    number: int

    @property
    def shape(self) -> tuple[Any, ...]:
        self.tracer.saw_shapes = True
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    def download(self) -> Array:
        if (data := self.view.data) is None:
            raise InvalidArgument(
                "compile: a traced tensor has no values yet; compute on it with crosskern.ops alone"
            )
        self.tracer.saw_shapes = True  # it may have been folded from them
        return data.copy()


# The functions behind `Tensor`'s methods, by name. They make tensors, so `calls` is above and fills this in.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def _call(name: str, *args: Any, **attributes: Any) -> Tensor:
    result: Tensor = OPERATIONS[name](*args, **attributes)
    return result


class Tensor:
    """An immutable array on a backend. `crosskern.tensor` makes one, and operators on it give others."""

    __slots__ = ("_value",)
    __array_ufunc__ = None  # so that `array + tensor` runs here, instead of reading the tensor back
    _takes_free_sizes = True  # and `size + tensor`, instead of fixing the size

    def __init__(self, value: Resident | Traced) -> None:
        if not isinstance(value, Resident | Traced):
            raise InvalidArgument("Tensor: expected no direct call; make one with crosskern.tensor(array)")
        self._value = value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def backend(self) -> str:
        return self._value.backend.name

    def numpy(self) -> Array:
        """A new array of its elements."""
        return self._value.download()

    def wait(self) -> Tensor:
        """Return it once it has been computed."""
        if isinstance(self._value, Resident):
            self._value.backend.wait(self._value.storage)
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgument("Tensor: copy is False, but an array of a tensor is always a copy")
        return np.asarray(self.numpy(), dtype)

    def _on_host(self) -> Array:
        if not isinstance(self._value, Resident) or not isinstance(self._value.backend, HostBackend):
            raise Unsupported(
                f"Tensor: only one on cpu exports DLPack, and this is on {self.backend}; use numpy()"
            )
        array: Array = self._value.storage.reshape(self.shape)
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return self._on_host().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._on_host().__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, backend={self.backend!r})"

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(tensor, backend=self.backend), (self.numpy(),)

    # Left to Python, these would compare identities and quietly give one bool.
    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else _call("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else _call("equal", self == other, False)

    __hash__ = object.__hash__

    def __iter__(self) -> Any:
        if not self.shape:
            raise InvalidArgument("Tensor: it is a scalar; expected an axis to iterate over")
        return (self[index] for index in range(self.shape[0]))

    def __getitem__(self, index: Any) -> Tensor:
        return _call("subscript", self, index=index if isinstance(index, tuple) else (index,))

    def __add__(self, other: ArrayLike) -> Tensor:
        return _call("add", self, other)

    def __radd__(self, other: ArrayLike) -> Tensor:
        return _call("add", other, self)

    def __sub__(self, other: ArrayLike) -> Tensor:
        return _call("sub", self, other)

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return _call("sub", other, self)

    def __mul__(self, other: ArrayLike) -> Tensor:
        return _call("mul", self, other)

    def __rmul__(self, other: ArrayLike) -> Tensor:
        return _call("mul", other, self)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return _call("matmul", self, other)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return _call("matmul", other, self)

    def __truediv__(self, other: ArrayLike) -> Tensor:
        return _call("div", self._as_float(), other)

    def __rtruediv__(self, other: ArrayLike) -> Tensor:
        return _call("div", other, self._as_float())

    def __neg__(self) -> Tensor:
        return _call("neg", self)

    def _as_float(self) -> Tensor:
        if self.dtype.kind != "f":
            raise InvalidArgument(
                f"Tensor: `/` got {self.dtype}; expected floats. ops.div truncates integers"
            )
        return self


def unwrap(name: str, value: Any) -> Value | Traced:
    """A user's tensor or array, as the runtime takes it."""
    if isinstance(value, Tensor):
        return value._value
    return as_array(name, value)


def runnable(name: str, value: Any, backend: Backend | None = None) -> Value:
    """`unwrap`, for a call that computes now."""
    return require_runnable(name, unwrap(name, value), backend)


def require_runnable(name: str, found: Value | Traced, backend: Backend | None) -> Value:
    if isinstance(found, Traced):
        raise InvalidArgument(
            f"{name} is a traced tensor, which only crosskern.ops take, and only during its trace"
        )
    if backend and isinstance(found, Resident) and found.backend is not backend:
        raise InvalidArgument(
            f"{name} is on {found.backend.name} but the call runs on {backend.name}; "
            f"move it with crosskern.tensor({name}, backend={backend.name!r})"
        )
    return found


def wrap(value: Value) -> Array | Tensor:
    return Tensor(value) if isinstance(value, Resident) else value


def tensor(data: ArrayLike, *, backend: str | None = None) -> Tensor:
    """A copy of `data` that lives on `backend`. It also moves a `Tensor` from one backend to another."""
    with blamed_on("tensor"):
        value = runnable("data", data)
        homes = [value.backend] if isinstance(value, Resident) else []
        choices = selection.candidates(selection.requested(backend, homes))
        if isinstance(value, Resident) and value.backend is choices[0]:
            return Tensor(value)
        target = next((choice for choice in choices if value.dtype in choice.dtypes), None)
        if target is None:
            raise Unsupported(f"{choices[0].name} has no {value.dtype}; use cpu, or cast to float32")
        return Tensor(Resident.of(on_host(value), target))
