"""`Tensor`: an array that stays on its backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..ir.backend import Backend, HostBackend
from ..ir.dtypes import Array, DType, is_coded, plain
from ..ir.errors import InvalidArgument, Unsupported, blamed_on
from ..runtime import selection
from ..runtime.values import Resident, Value, as_array, on_host
from .numpy_functions import call_on_host, hidden_from_masked_arrays

if TYPE_CHECKING:
    from ..ir.views import View

Axes: TypeAlias = int | Sequence[int] | None


class _WrongShape(InvalidArgument, TypeError):
    """Code that probes a value with `len` or `float` expects a TypeError."""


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


_VALUES = Resident, Traced

tracer_at_work: ContextVar[Any] = ContextVar("tracer", default=None)

# The functions behind `Tensor`'s methods, by name. They make tensors, so `calls` is above and fills this in.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def _call(name: str, *args: Any, **attributes: Any) -> Tensor:
    if name not in OPERATIONS:
        import_module(".calls", __package__)
    result: Tensor = OPERATIONS[name](*args, **attributes)
    return result


def _as_one(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` means `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


class Tensor:
    """An immutable array on a backend. `crosskern.tensor` makes one, and operators on it give others."""

    __slots__ = ("_value",)
    __array_ufunc__ = None  # so that `array + tensor` runs here, instead of reading the tensor back
    _takes_free_sizes = True  # and `size + tensor`, instead of fixing the size

    def __init__(self, value: Resident | Traced) -> None:
        if not isinstance(value, _VALUES):
            raise InvalidArgument("Tensor: expected no direct call; make one with crosskern.tensor(array)")
        self._value = value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        if isinstance(self._value, Resident):
            return len(self.shape)
        rank = self._value.view.rank
        _call("assume_rank", self, rank=rank)  # not `shape`, after which a trace holds for no other sizes
        return rank

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def backend(self) -> str:
        return self._value.backend.name

    def numpy(self) -> Array:
        """A new array of its elements."""
        return self._value.download()

    def item(self) -> Any:
        """Its only element, as a Python scalar."""
        if self.size != 1:
            raise _WrongShape(f"Tensor: it has shape {self.shape}; expected one element to make a scalar of")
        return self.numpy().item()

    def wait(self) -> Tensor:
        """Return it once it has been computed."""
        if isinstance(self._value, Resident):
            self._value.backend.wait(self._value.storage)
        return self

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """Converted as by `ops.cast`. A tensor never changes, so `copy` makes no difference."""
        return _call("cast", self, to=dtype)

    @hidden_from_masked_arrays
    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape, one of whose sizes may be -1."""
        return _call("reshape", self, _as_one(shape), allowzero=True)

    @hidden_from_masked_arrays
    def transpose(self, *axes: Axes) -> Tensor:
        """With its axes in this order, by default reversed."""
        return _call("transpose", self, perm=_as_one(axes) if axes else None)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, by default all. Integers and bools are added in 64 bits."""
        return _call("tensor_sum", self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, by default all. That of integers and bools is float32."""
        return _call("tensor_mean", self, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The maximum over `axis`, by default all. NaN wins."""
        return _call("tensor_max", self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The minimum over `axis`, by default all. NaN wins."""
        return _call("tensor_min", self, axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The int64 index of the first maximum along `axis`, by default among the flattened elements."""
        return _call("tensor_argmax", self, axis=axis, keepdims=keepdims)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        return call_on_host(function, types, args, kwargs, Tensor)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgument("Tensor: copy is False, but an array of a tensor is always a copy")
        return np.asarray(self.numpy(), dtype)

    def _on_host(self) -> Array:
        if not isinstance(self._value, Resident) or not isinstance(self._value.backend, HostBackend):
            raise Unsupported(
                f"Tensor: only one on cpu exports DLPack, and this is on {self.backend}; use numpy()"
            )
        if is_coded(self.dtype):
            raise Unsupported(f"Tensor: it is {self.dtype}, which is not exported by DLPack; use numpy()")
        array: Array = self._value.dense().reshape(self.shape)
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return self._on_host().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._on_host().__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, backend={self.backend!r})"

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise _WrongShape("Tensor: it is a scalar; expected an axis to take the length of")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(tensor, backend=self.backend), (self.numpy(),)

    # Left to Python, these would compare identities and quietly give one bool.
    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else _call("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else _call("equal", self == other, False)

    __hash__ = object.__hash__

    def __lt__(self, other: ArrayLike) -> Tensor:
        return _call("less", self, other)

    def __le__(self, other: ArrayLike) -> Tensor:
        return _call("less_or_equal", self, other)

    def __gt__(self, other: ArrayLike) -> Tensor:
        return _call("greater", self, other)

    def __ge__(self, other: ArrayLike) -> Tensor:
        return _call("greater_or_equal", self, other)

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

    def __floordiv__(self, other: ArrayLike) -> Tensor:
        return _call("floor_divide", self, other)

    def __rfloordiv__(self, other: ArrayLike) -> Tensor:
        return _call("floor_divide", other, self)

    def __mod__(self, other: ArrayLike) -> Tensor:
        return _call("mod", self, other)

    def __rmod__(self, other: ArrayLike) -> Tensor:
        return _call("mod", other, self)

    def __pow__(self, other: ArrayLike) -> Tensor:
        return _call("power", self, other)

    def __rpow__(self, other: ArrayLike) -> Tensor:
        return _call("power", other, self)

    def __and__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("and"), self, other)

    def __rand__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("and"), other, self)

    def __or__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("or"), self, other)

    def __ror__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("or"), other, self)

    def __xor__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("xor"), self, other)

    def __rxor__(self, other: ArrayLike) -> Tensor:
        return _call(self._logic("xor"), other, self)

    def __invert__(self) -> Tensor:
        return _call(self._logic("not"), self)

    def __abs__(self) -> Tensor:
        return _call("abs", self)

    def __neg__(self) -> Tensor:
        return _call("neg", self)

    def _logic(self, name: str) -> str:
        return f"logical_{name}" if self.dtype.kind == "b" else f"bitwise_{name}"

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
        target = next((choice for choice in choices if plain(value.dtype) in choice.dtypes), None)
        if target is None:
            raise Unsupported(f"{choices[0].name} has no {value.dtype}; use cpu, or cast to float32")
        return Tensor(Resident.of(on_host(value), target))
