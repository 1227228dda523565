"""A random graph for each seed, which `ck.check` holds against `reference` on a variant of each backend."""

import json
import math
from random import Random

import numpy as np

import crosskern as ck
from tests import variants
from tests.arrays import values
from tests.fuzz.workers import FAULT
from tests.graph_steps import ROUGH_STEPS, STEPS

SIZES = 1, 2, 3, 5, 8, 13, 16, 17, 33
SPECIAL = np.nan, np.inf, -np.inf, 0.0, -0.0, 1e4, -1e4
MOST_ELEMENTS = 30_000  # of one item of a batch, past which the graph ends


def fault_in(report):
    for name, found in json.loads(report.json())["backends"].items():
        if found["fault"] and found["fault"]["kind"] != "overflow":  # which is the graph's own doing
            return f"{name}: {found['verdict']}"
    return None


def _variant(backend, random):
    if ":" in backend:  # only a backend's first device has variants
        return backend
    forced = [f"{backend}-general", f"{backend}-tuned", *[variants.BASELINE] * (backend == "webgpu")]
    name = random.choice([backend, *forced])
    return variants.register(name) if name in forced else name


def trial(seed, backends):
    """Returns "ran", or what is wrong."""
    random = Random(seed)
    steps = [(random.choice(STEPS + ROUGH_STEPS * 2), random.random()) for _ in range(random.randint(2, 6))]
    x = values(random.randint(1, 3), *random.choices(SIZES, k=3), seed=seed)
    if random.random() < 0.3:
        x.flat[random.choices(range(x.size), k=3)] = random.choices(SPECIAL, k=3)

    def network(x):
        tensors = [x]
        for step, choices in steps:
            if math.prod(tensors[-1].shape[1:]) <= MOST_ELEMENTS:
                tensors.append(step(tensors[-1], Random(choices)))
        return tensors[-1], tensors[len(tensors) // 2]  # an output in the middle must survive fusion

    model = ck.compile(network, backend="reference", math=random.choice(["fast", "fast", "strict"]))
    if random.random() < 0.4:
        model(values(4, *x.shape[1:]))  # which leaves the batch free
    if fault := fault_in(ck.check(model, [x], backends=[_variant(name, random) for name in backends])):
        return f"{FAULT}{x.shape} through {[step.__name__ for step, _ in steps]} on {fault}"
    return "ran"
