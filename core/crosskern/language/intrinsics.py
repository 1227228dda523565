"""The functions of `crosskern.lang`, for the compiler and the interpreter alike."""

import operator
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias, TypeVar

from ..ir.code import Fold, Space
from ..ir.dtypes import as_dtype
from ..ir.errors import InvalidArgument
from .numbers import Array, Number, cast, machine, widened

T = TypeVar("T")

Const: TypeAlias = Annotated[Any, "Const"]
"""Marks a keyword-only parameter whose value is fixed at compile time."""


def index() -> tuple[Any, ...]:
    """This thread's point of the grid."""
    return machine().indices("grid")


def local_index() -> tuple[Any, ...]:
    """This thread's place in its workgroup."""
    return machine().indices("local")


def group_index() -> tuple[Any, ...]:
    """Its workgroup's place among the others."""
    return machine().indices("group")


def shared(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array for the whole workgroup, whose elements must be written before they are read."""
    return _allocated("shared", shape, dtype)


def array(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array of zeros for this thread alone."""
    return _allocated("private", shape, dtype)


def barrier() -> None:
    """Wait for the workgroup's other threads, and see what they have written."""
    machine().barrier()


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add to an element in one step that no other thread can split. Returns its old value."""
    return _atomic("add", array, index, value)


def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """As `atomic_add`, but it keeps the smaller."""
    return _atomic("min", array, index, value)


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """As `atomic_add`, but it keeps the larger."""
    return _atomic("max", array, index, value)


def unroll(iterable: Iterable[T]) -> tuple[T, ...]:
    """A `for` over this repeats its body for each item, which is then a compile-time value."""
    return tuple(iterable)


def _allocated(space: Space, shape: Any, dtype: Any) -> Array:
    sizes = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
    if any(size < 1 for size in sizes):
        raise InvalidArgument(f"shape is {sizes}; expected sizes of 1 or more")
    dtype = as_dtype({int: "int32", float: "float32"}.get(dtype, dtype))
    widened(dtype)
    return machine().allocate(space, sizes, dtype)


def _atomic(fold: Fold, array: Any, index: Any, value: Any) -> Number:
    machine()
    if not isinstance(array, Array) or array.space not in ("output", "shared"):
        raise InvalidArgument(f"atomic_{fold} gets {array!r}; expected an output or a shared array")
    if array.dtype.itemsize != 4:
        raise InvalidArgument(f"{array.name} is {array.dtype}; atomic_{fold} takes int32, uint32 or float32")
    return array.atomic(fold, array.index(index), cast(value, array.dtype))
