"""Checks every engine on one case, then times those that are right."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial

from bench import peers
from bench.arrays import TOLERANCE, Runner, relative_error
from bench.cases import Case
from bench.outcomes import Timing, Untimed
from bench.timing import time_in_turns

PEERS = {"cpu": ("ORT CPU",), "webgpu": ("ORT WebGPU", "ORT captured")}  # by the backend that they rival

# An engine that records its first runs and replays them could answer one repeated input from memory.
CHECKED_INPUTS = 3

Comparison = dict[str, Timing | Untimed]  # by engine


def compare(case: Case, left_out: Mapping[str, Untimed]) -> Comparison:
    inputs = [case.feeds(seed) for seed in range(CHECKED_INPUTS)]
    referee = peers.cpu(case.model, threads=case.threads, sizes=case.sizes)
    expected = [referee(feeds) for feeds in inputs]
    engines: dict[str, Callable[[], Runner]] = {
        "cpu": lambda: case.on_backend("cpu"),
        "ORT CPU": lambda: referee,
        "webgpu": lambda: case.on_backend("webgpu"),
        "ORT WebGPU": lambda: peers.webgpu(case.model, case.sizes),
        "ORT captured": lambda: peers.webgpu_captured(case.model, case.sizes, inputs[0], expected[0]),
    }

    outcomes: Comparison = dict(left_out)
    calls, errors = {}, {}
    for name in [name for name in engines if name not in left_out]:
        try:
            run = engines[name]()
            errors[name] = max(map(relative_error, map(run, inputs), expected))
        except Exception as error:  # the peers' errors have no narrower base class
            outcomes[name] = Untimed.failed(error)
            continue
        if errors[name] <= TOLERANCE:
            calls[name] = partial(run, inputs[0])
        else:
            outcomes[name] = Untimed.wrong(errors[name])

    for name, result in time_in_turns(calls).items():
        outcomes[name] = (
            Untimed.failed(result) if isinstance(result, Exception) else _timing(result, errors[name])
        )
    return {name: outcomes[name] for name in engines}


def speed_ratio(comparison: Comparison, engine: str, rivals: tuple[str, ...]) -> float | None:
    """How many times as fast as the fastest of its rivals the engine is, if both sides were timed."""
    times = {name: outcome.median_ms for name, outcome in comparison.items() if isinstance(outcome, Timing)}
    rival_times = [times[rival] for rival in rivals if rival in times]
    return min(rival_times) / times[engine] if rival_times and engine in times else None


def _timing(samples: list[float], error: float) -> Timing:
    lower, median, upper = statistics.quantiles(samples, n=4)
    return Timing(median, (upper - lower) / median, len(samples), error)
