"""What a text model pays for a length that it has not seen, which in practice is almost every call."""

import statistics
import time
from collections.abc import Mapping
from functools import partial

from bench import networks, peers
from bench.arrays import TOLERANCE, Array, Feeds, Runner, relative_error
from bench.cases import load
from bench.compare import PEERS
from bench.outcomes import FirstRunCost, Untimed
from bench.timing import milliseconds, wait_until_idle

SEEN = (16, 64, 128)
UNSEEN = (37, 9, 100, 23, 150, 50, 77, 201, 113, 256)  # between, below and above those seen
REPEATS = 5

FirstRunCosts = dict[str, FirstRunCost | Untimed]  # by backend


def first_run_costs(batch: int, threads: int, left_out: Mapping[str, Untimed]) -> FirstRunCosts:
    model = networks.seeded_minilm()
    inputs = {length: networks.token_feeds(batch, length) for length in SEEN + UNSEEN}
    referee = peers.cpu(model, threads=threads)
    expected = {length: referee(inputs[length]) for length in UNSEEN}

    costs: FirstRunCosts = {}
    for backend in PEERS:
        try:
            costs[backend] = left_out.get(backend) or _cost(
                load(model, backend, threads=threads), inputs, expected
            )
        except Exception as error:
            costs[backend] = Untimed.failed(error)
    return costs


def _cost(run: Runner, inputs: Mapping[int, Feeds], expected: Mapping[int, Array]) -> FirstRunCost | Untimed:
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
    return FirstRunCost(statistics.median(extra.values()), max(extra.values()), extra)
