"""What the body of a `crosskern.kernel` can call, besides Python's own functions."""

from .language.intrinsics import (
    Const,
    array,
    atomic_add,
    atomic_max,
    atomic_min,
    barrier,
    group_index,
    index,
    local_index,
    shared,
    unroll,
)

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
