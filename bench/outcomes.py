"""What can come of giving an engine a piece of work."""

from dataclasses import dataclass
from typing import Literal, Self

from bench.arrays import TOLERANCE
from crosskern.tools.benchmark.timing import median_and_spread


class Absent(Exception):
    """This machine lacks what an engine needs."""


@dataclass(frozen=True)
class Timing:
    median_ms: float
    spread: float  # the interquartile range over the median
    samples: int
    error: float
    work: int | None = None  # the bytes that a call must move, or its floating-point operations
    with_cpu: bool = False  # a GPU engine left some nodes to the CPU

    @classmethod
    def of(cls, samples: list[float], error: float, repeats: int = 1, work: int | None = None) -> Self:
        median, spread = median_and_spread(samples)
        return cls(median / repeats, spread, len(samples), error, work)


@dataclass(frozen=True)
class Figures:
    """What was measured, where that is not the time of a repeated call."""

    figures: dict[str, float]


@dataclass(frozen=True)
class Untimed:
    status: Literal["absent", "failed", "wrong"]
    reason: str

    @classmethod
    def failed(cls, error: Exception) -> Self:
        reason = " ".join(str(error).split())
        if isinstance(error, Absent):
            return cls("absent", reason)
        return cls("failed", f"{type(error).__name__}: {reason}")

    @classmethod
    def wrong(cls, error: float, tolerance: float = TOLERANCE) -> Self:
        return cls("wrong", f"its error is {error:.1e}, above {tolerance:.0e}")


Outcome = Timing | Figures | Untimed
Row = dict[str, Outcome]  # one case, by engine
