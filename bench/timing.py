"""Times rivals in turns, so that whatever else the machine does falls on all of them alike."""

import time
from collections.abc import Callable, Mapping

ROUNDS = 7
WARM_UP_SECONDS = 0.03
TURN_SECONDS = 0.15
CALLS_PER_TURN = 3  # at least

Call = Callable[[], object]


def time_in_turns(calls: Mapping[str, Call]) -> dict[str, list[float] | Exception]:
    """The milliseconds that each call took, or the error with which it dropped out."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    errors: dict[str, Exception] = {}
    for _ in range(ROUNDS):
        for name in [name for name in calls if name not in errors]:
            try:
                samples[name] += _turn(calls[name])
            except Exception as error:
                errors[name] = error
    return {**samples, **errors}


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


def _turn(call: Call) -> list[float]:
    wait_until_idle()
    _repeat(call, WARM_UP_SECONDS, at_least=1)  # wakes its threads, refills its caches, raises the clocks
    return _repeat(call, TURN_SECONDS, at_least=CALLS_PER_TURN)


def _repeat(call: Call, seconds: float, at_least: int) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < at_least or time.perf_counter() < deadline:
        samples.append(milliseconds(call))
    return samples
