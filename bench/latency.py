"""How steady a GPU's runs are, from host to host: back to back, paced, and with several models in turn."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from bench.arrays import TOLERANCE
from bench.cases import model_cases
from bench.engines import exam_for
from bench.outcomes import Figures, Row, Untimed
from crosskern.tools.benchmark.timing import Call, milliseconds

RUNS, PACED_RUNS, PERIOD = 500, 120, 1 / 30


def steadiness(backend: str, threads: int, name: str) -> Row:
    calls: dict[str, Call] = {}
    for each, make in model_cases(1, threads).items():
        exam, run = exam_for(case := make()), case.on_backend(backend)
        if (error := exam.error(run)) > TOLERANCE:
            return {backend: Untimed.wrong(error)}
        calls[each] = partial(run, exam.inputs[0])
    own = calls.pop(name)
    ways = {
        "back to back": _samples(own, RUNS),
        "in turns": _samples(own, RUNS, list(calls.values())),
        "30 a second": _samples(own, PACED_RUNS, [lambda: time.sleep(PERIOD - time.perf_counter() % PERIOD)]),
    }
    shares = ("median", 50), ("p99", 99)
    figures = {
        f"{way}, {label}": float(np.percentile(ms, at)) for way, ms in ways.items() for label, at in shares
    }
    return {backend: Figures(figures)}


def _samples(call: Call, count: int, between: Sequence[Call] = ()) -> list[float]:
    found = []
    for _ in range(count):
        for other in between:
            other()
        found.append(milliseconds(call))
    return found
