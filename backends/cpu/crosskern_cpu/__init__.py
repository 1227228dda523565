"""The `cpu` backend: explicit SIMD kernels, compiled through numba, on all cores."""

from collections.abc import Sequence

from crosskern.ir.backend import Backend

from .backend import Cpu
from .jit import host


def devices() -> Sequence[Backend]:
    return [Cpu("cpu", host().description)]
