"""What the body of a `crosskern.kernel` can call, besides Python's own functions."""

import operator as _operator
import typing as _typing
from collections.abc import Iterable as _Iterable

from .ir import code as _code
from .ir import dtypes as _dtypes
from .ir.errors import InvalidArgument as _InvalidArgument
from .language import numbers as _numbers

__all__ = [
    "Const",
    "array",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "barrier",
    "group_index",
    "index",
    "local_index",
    "shared",
    "unroll",
]

_Any = _typing.Any
_T = _typing.TypeVar("_T")

Const: _typing.TypeAlias = _typing.Annotated[_typing.Any, "Const"]
"""Marks a keyword-only parameter whose value is fixed at compile time."""


def index() -> tuple[_Any, ...]:
    """This thread's point of the grid."""
    return _numbers.machine().indices("grid")


def local_index() -> tuple[_Any, ...]:
    """This thread's place in its workgroup."""
    return _numbers.machine().indices("local")


def group_index() -> tuple[_Any, ...]:
    """Its workgroup's place among the others."""
    return _numbers.machine().indices("group")


def shared(shape: int | tuple[int, ...], dtype: _Any) -> _Any:
    """An array for the whole workgroup, whose elements must be written before they are read."""
    return _allocated("shared", shape, dtype)


def array(shape: int | tuple[int, ...], dtype: _Any) -> _Any:
    """An array of zeros for this thread alone."""
    return _allocated("private", shape, dtype)


def barrier() -> None:
    """Wait for the workgroup's other threads, and see what they have written."""
    _numbers.machine().barrier()


def atomic_add(array: _Any, index: _Any, value: _Any) -> _Any:
    """Add to an element in one step that no other thread can split. Returns its old value."""
    return _atomic("add", array, index, value)


def atomic_min(array: _Any, index: _Any, value: _Any) -> _Any:
    """As `atomic_add`, but it keeps the smaller."""
    return _atomic("min", array, index, value)


def atomic_max(array: _Any, index: _Any, value: _Any) -> _Any:
    """As `atomic_add`, but it keeps the larger."""
    return _atomic("max", array, index, value)


def unroll(iterable: _Iterable[_T]) -> tuple[_T, ...]:
    """A `for` over this repeats its body for each item, which is then a compile-time value."""
    return tuple(iterable)


def _allocated(space: _code.Space, shape: _Any, dtype: _Any) -> _numbers.Array:
    sizes = tuple(map(_operator.index, shape if isinstance(shape, tuple) else (shape,)))
    if any(size < 1 for size in sizes):
        raise _InvalidArgument(f"shape is {sizes}; expected sizes of 1 or more")
    dtype = _dtypes.as_dtype({int: "int32", float: "float32"}.get(dtype, dtype))
    _numbers.widened(dtype)
    return _numbers.machine().allocate(space, sizes, dtype)


def _atomic(fold: _code.Fold, array: _Any, index: _Any, value: _Any) -> _numbers.Number:
    _numbers.machine()
    if not isinstance(array, _numbers.Array) or array.space not in ("output", "shared"):
        raise _InvalidArgument(f"atomic_{fold} gets {array!r}; expected an output or a shared array")
    if array.dtype.itemsize != 4:
        raise _InvalidArgument(f"{array.name} is {array.dtype}; atomic_{fold} takes int32, uint32 or float32")
    return array.atomic(fold, array.index(index), _numbers.cast(value, array.dtype))
