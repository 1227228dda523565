"""Times rivals in turns, so that whatever else the machine does falls on all of them alike."""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

CALLS_PER_TURN = 2  # at least

Call = Callable[[], object]


@dataclass(frozen=True)
class Pace:
    rounds: int
    warm_up_seconds: float
    turn_seconds: float
    shares_cores: bool = False
    enough_seconds: float = math.inf  # after which no further round begins


def time_in_turns(calls: Mapping[str, Call], pace: Pace) -> dict[str, list[float] | Exception]:
    """The milliseconds that each call took, or the error with which it dropped out."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    errors: dict[str, Exception] = {}
    deadline = time.perf_counter() + pace.enough_seconds
    for _ in range(pace.rounds):
        for name in [name for name in calls if name not in errors]:
            try:
                samples[name] += _turn(calls[name], pace)
            except Exception as error:
                errors[name] = error
        if time.perf_counter() >= deadline:
            break
    return {**samples, **errors}


def median_and_spread(samples: Sequence[float]) -> tuple[float, float]:
    """The spread is the interquartile range over the median."""
    lower, median, upper = statistics.quantiles(samples, n=4)
    return median, (upper - lower) / median


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def milliseconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def wait_until_idle(limit_seconds: float = 1.0) -> None:
    """Thread pools spin for a while after their work, on the cores that the next engine needs."""
    nap = 0.03  # longer than a tick of the coarsest process clocks
    for _ in range(round(limit_seconds / nap)):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 5:
            return


def _turn(call: Call, pace: Pace) -> list[float]:
    if pace.shares_cores:
        wait_until_idle()
    _repeat(call, pace.warm_up_seconds, at_least=1)  # wakes its threads, fills its caches, raises the clocks
    return _repeat(call, pace.turn_seconds, at_least=CALLS_PER_TURN)


def _repeat(call: Call, seconds: float, at_least: int) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < at_least or time.perf_counter() < deadline:
        samples.append(milliseconds(call))
    return samples
