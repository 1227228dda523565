"""Look for faults. `--files 1 --seed S`, with 0 of the other kinds, repeats the file reported as S."""

import argparse
import os
import sys
from collections import Counter
from functools import partial

import crosskern as ck

from . import files, graphs, programs, shapes
from .workers import FAULT, outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--files", type=int, default=5000, metavar="N", help="how many mutated model files")
    parser.add_argument("--graphs", type=int, default=3000, metavar="N", help="how many random graphs")
    parser.add_argument("--shapes", type=int, default=2000, metavar="N", help="how many of shape arithmetic")
    parser.add_argument("--programs", type=int, default=2000, metavar="N", help="how many random kernels")
    parser.add_argument("--seed", type=int, default=0, help="the first trial's; the others count up from it")
    parser.add_argument("--workers", type=int, default=cores(), metavar="N", help="by default, one a core")
    devices = {info.name: info.device for info in ck.backends() if info.available}
    del devices["reference"]
    parser.add_argument("--backend", action="append", choices=devices, help="may be repeated; by default all")
    options = parser.parse_args()
    backends = options.backend or list(devices)
    print(*(f"{name}: {devices[name]}" for name in backends), sep="\n", flush=True)
    failures = [
        search(
            name, partial(trial, backends=backends), range(options.seed, options.seed + n), options.workers
        )
        for name, trial, n in [
            ("files", files.trial, options.files),
            ("graphs", graphs.trial, options.graphs),
            ("shapes", shapes.trial, options.shapes),
            ("programs", programs.trial, options.programs),
        ]
    ]
    return any(failures)


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def search(name, trial, seeds, workers):
    """Whether it failed."""
    counts = Counter()
    for seed, outcome in outcomes(trial, seeds, workers):
        counts[outcome.partition(":")[0]] += 1
        if outcome.startswith(FAULT):
            print(f"seed {seed}: {outcome}", flush=True)
    print(f"{name}: {counts['ran']} ran, {counts['refused']} refused, {counts['fault']} faults", flush=True)
    return bool(counts["fault"] or (len(seeds) >= 100 and not counts["ran"]))  # which would prove nothing


if __name__ == "__main__":
    sys.exit(main())
