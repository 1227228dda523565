"""What to compile for."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from ..ir.backend import Backend
from ..ir.dtypes import FLOAT64


@dataclass(frozen=True)
class Target:
    backend: Backend
    threads: int | None = None
    fast: bool = False
    rounds_float64: bool = False  # to float32, if the backend lacks it and there is no exact way
    is_eager: bool = False  # for one call's shapes, which may never come again
    is_nested: bool = False  # in another plan, so that its inputs and outputs are not the user's
    random_bytes: Callable[[int], bytes] = os.urandom  # for the random operators that have no seed

    @property
    def lacks_float64(self) -> bool:
        return self.backend.stored(FLOAT64) != FLOAT64
