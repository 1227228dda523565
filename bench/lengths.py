"""What a text model pays for a length that it has not seen, which in practice is almost every call."""

import statistics
import time
from functools import partial

import numpy as np

from bench import networks, peers
from bench.arrays import TOLERANCE, Array, relative_error
from bench.cases import load
from bench.outcomes import Figures, Outcome, Untimed
from crosskern.tools.benchmark.timing import milliseconds, wait_until_idle

SEEN = (16, 64, 128)
UNSEEN = (37, 9, 100, 23, 150, 50, 77, 201, 113, 256)  # between, below and above those seen
REPEATS = 5

RANDOM_INPUTS = 200
SHORTEST, LONGEST = 8, 256
INPUTS_A_TURN = 20


def first_run_cost(backend: str, threads: int) -> Outcome:
    """How much longer the first run at a new length takes than a repeat."""
    model = networks.seeded_minilm()
    inputs = {length: networks.token_feeds(1, length) for length in SEEN + UNSEEN}
    referee = peers.cpu(model, threads=threads)
    expected = {length: referee(inputs[length]) for length in UNSEEN}

    run = load(model, backend, threads=threads)
    wait_until_idle()
    for length in SEEN:
        run(inputs[length])

    outputs, extra = {}, {}
    for length in UNSEEN:
        call = partial(run, inputs[length])
        start = time.perf_counter()
        outputs[length] = call()
        first = 1e3 * (time.perf_counter() - start)
        extra[length] = first - statistics.median(milliseconds(call) for _ in range(REPEATS))

    # Checked afterwards, as a check beforehand would itself be the first run.
    error = max(relative_error(outputs[length], expected[length]) for length in UNSEEN)
    if error > TOLERANCE:
        return Untimed.wrong(error)
    return Figures(
        {"median ms over a repeat": statistics.median(extra.values()), "worst ms": max(extra.values())}
    )


def random_lengths(threads: int, count: int = RANDOM_INPUTS) -> Outcome:
    """The total time on the CPU for inputs that each run once, when only the lengths `SEEN` have run."""
    model = networks.seeded_minilm()
    lengths = np.random.default_rng(0).integers(SHORTEST, LONGEST, count, endpoint=True).tolist()
    inputs = [networks.token_feeds(1, length, seed=seed) for seed, length in enumerate(lengths)]
    engines = {
        "cpu": load(model, "cpu", threads=threads),
        "ORT CPU": peers.cpu(model, threads=threads),
        "ORT fused": peers.cpu(peers.upgraded(model), threads=threads),
    }
    for run in engines.values():
        for length in SEEN:
            run(networks.token_feeds(1, length))

    seconds = dict.fromkeys(engines, 0.0)
    for first in range(0, count, INPUTS_A_TURN):
        outputs: dict[str, list[Array]] = {}
        for name, run in engines.items():
            wait_until_idle()
            start = time.perf_counter()
            outputs[name] = [run(feeds) for feeds in inputs[first : first + INPUTS_A_TURN]]
            seconds[name] += time.perf_counter() - start
        expected = outputs.pop("ORT CPU")
        error = max(max(map(relative_error, answers, expected)) for answers in outputs.values())
        if error > TOLERANCE:
            return Untimed.wrong(error)
    ours, *theirs = seconds.values()
    totals = {f"{name}, seconds": total for name, total in seconds.items()}
    return Figures(totals | {"ratio": min(theirs) / ours})
