"""A kernel's numbers on `reference`, which are NumPy's scalars underneath."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ..ir.dtypes import DType
from ..language.numbers import Number

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "not_equal": operator.ne,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "negative": operator.neg,
    "minimum": lambda a, b: b if b < a or b != b else a, "maximum": lambda a, b: b if b > a or b != b else a,
    "absolute": abs, "invert": operator.invert, "isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite,
}  # fmt: skip


class Scalar(Number):
    __slots__ = ("dtype", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.dtype = value, value.dtype

    def apply(self, name: str, *others: Any) -> Scalar:
        if name in _OPERATORS:
            return Scalar(_OPERATORS[name](self.value, *[other.value for other in others]))
        if name.endswith("_shift"):
            count = int(others[0].value)
            return Scalar(getattr(np, name)(self.value, self.dtype.type(count if 0 <= count < 64 else 64)))
        if name == "power" and self.dtype.kind != "f":
            base, exponent = int(self.value), int(others[0].value)
            power = pow(base, exponent, 2**64) if exponent >= 0 or abs(base) == 1 else 0
            return Scalar(np.uint64(power).astype(self.dtype))
        if name == "power":  # NumPy's function takes a square root for 0.5, which differs at -0 and -inf
            return Scalar(np.float32(np.float64(self.value) ** np.float64(others[0].value)))
        function = getattr(np, name, None) or getattr(math, name)
        return Scalar(np.float32(function(*(np.float64(number.value) for number in (self, *others)))))

    def cast(self, dtype: DType) -> Scalar:
        if dtype == self.dtype:
            return self
        if self.dtype.kind != "f" or dtype.kind not in "iu":
            return Scalar(self.value.astype(dtype))
        low, high = _limits(dtype)
        return Scalar(
            dtype.type(0 if self.value != self.value else int(min(max(float(self.value), low), high)))
        )

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        """For a tuple, which does not count from its end at run time either."""
        if self.value < 0:
            raise IndexError(f"the index is {self.value}")
        return int(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value.item(), digits)

    def __repr__(self) -> str:
        return str(self.value)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)


@lru_cache
def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
