"""The shape and type of a tensor, without its elements."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

from numpy.typing import DTypeLike

from .dtypes import DType, as_any_dtype
from .errors import InvalidArgument, blamed_on
from .sizes import Symbolic


@dataclass(frozen=True, init=False)
class Spec:
    """A shape and a type. A free dimension is its name, or `None`."""

    shape: tuple[int | str | None, ...]
    dtype: DType

    def __init__(self, shape: Iterable[int | str | None], dtype: DTypeLike) -> None:
        with blamed_on("Spec"):
            if isinstance(shape, str) or not isinstance(shape, Iterable):
                raise InvalidArgument(f"shape is {shape!r}; expected a sequence of dimensions")
            object.__setattr__(self, "shape", tuple(map(_dimension, shape)))
            object.__setattr__(self, "dtype", as_any_dtype(dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name!r})"


def _dimension(size: object) -> int | str | None:
    if size is None or isinstance(size, str):
        return size
    if isinstance(size, Symbolic) and size >= 0:  # in a trace it stays free
        return size  # type: ignore[return-value]
    if isinstance(size, Integral) and int(size) >= 0:
        return int(size)
    raise InvalidArgument(f"shape holds {size!r}; expected a size of 0 or more, a name or None")
