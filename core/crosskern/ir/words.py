"""A size is an integer, so a float that depends on a free dimension travels as its bits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import INT64, DType
from .sizes import is_fixed


def encoded(value: Any, dtype: DType) -> Any:
    return int(np.float64(value).view(INT64)) if dtype.kind == "f" and is_fixed(value) else value


def decoded(word: int, dtype: DType) -> Any:
    return np.int64(word).view(np.float64).item() if dtype.kind == "f" else word


@dataclass(frozen=True)
class Decoding:
    """`function`, for arguments that are `encoded`."""

    function: Callable[..., int]
    dtypes: tuple[DType, ...]

    def __call__(self, *words: int) -> int:
        return self.function(*map(decoded, words, self.dtypes))
