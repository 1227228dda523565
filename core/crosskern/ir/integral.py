"""A stand-in for an int, which gives that int's answer to every operator, conversion and format."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dtypes import Array


class Integral:
    """All that it does goes through `__index__`, so a subclass learns when its value is needed."""

    __slots__ = ()

    def __index__(self) -> int:
        raise NotImplementedError

    def answer(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        """`function(self, other)`. A tensor's own operator is left to do it, since that needs no value."""
        return NotImplemented if hasattr(other, "_takes_free_sizes") else function(int(self), other)

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        return self.answer(lambda base, exponent: pow(base, exponent, _plain(modulus)), _plain(other))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(int(self), dtype)

    # To NumPy an int has the other operand's type, while an array of it would be int64.
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return _call(getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, inputs: Any, keywords: dict[str, Any]) -> Any:
        return _call(function._implementation, inputs, keywords)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return int(value) if isinstance(value, Integral) else value


def _call(function: Callable[..., Any], inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return function(*map(_plain, inputs), **{name: _plain(value) for name, value in keywords.items()})


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(Integral, f"__{name}__", lambda self, *others: function(int(self), *others))


def _forward_binary(name: str, function: Callable[[Any, Any], Any]) -> None:
    if f"__{name}__" not in vars(Integral):
        setattr(Integral, f"__{name}__", lambda self, other: self.answer(function, other))
    setattr(Integral, f"__r{name}__", lambda self, other: function(other, int(self)))


def _forward_attribute(name: str) -> None:
    setattr(Integral, name, property(lambda self: getattr(int(self), name)))


for _function in float, complex, hash, round, math.floor, math.ceil, math.trunc, operator.invert:
    _forward(_function.__name__, _function)
for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor":
    _forward_binary(_name, getattr(operator, f"__{_name}__"))
_forward_binary("divmod", divmod)
for _name in dir(int):
    if not _name.startswith("_"):
        _forward_attribute(_name)
numbers.Integral.register(Integral)
