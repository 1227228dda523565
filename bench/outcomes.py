"""What can come of giving an engine a piece of work."""

from dataclasses import dataclass
from typing import Literal, Self

from bench.arrays import TOLERANCE


@dataclass(frozen=True)
class Timing:
    median_ms: float
    spread: float  # the interquartile range over the median
    calls: int
    relative_error: float


@dataclass(frozen=True)
class FirstRunCost:
    """How much longer the first run at a new length takes than a repeat."""

    median_ms: float
    worst_ms: float
    by_length_ms: dict[int, float]


@dataclass(frozen=True)
class Untimed:
    status: Literal["absent", "wrong"]
    reason: str

    @classmethod
    def failed(cls, error: Exception) -> Self:
        return cls("absent", " ".join(str(error).split()) or type(error).__name__)

    @classmethod
    def wrong(cls, relative_error: float) -> Self:
        return cls("wrong", f"relative L2 error {relative_error:.1e}, above {TOLERANCE:.0e}")
