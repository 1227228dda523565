"""The time from loading a model to its first result, in a fresh process whose driver has no shader cache."""

import sys
import time
from pathlib import Path

import numpy as np

import crosskern as ck
from bench import peers
from bench.arrays import TOLERANCE, relative_error
from bench.cases import Case
from bench.outcomes import Figures, Outcome, Untimed
from bench.processes import run_module, staged

NO_SHADER_CACHE = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


def cold_start(case: Case) -> Outcome:
    feeds = case.feeds(0)
    with staged(case.model, feeds) as folder:
        result = run_module("bench.cold_start", folder, env=NO_SHADER_CACHE)
    output, load_seconds, seconds = result["output"], result["load_seconds"], result["seconds"]

    error = relative_error(output, peers.cpu(case.model, threads=case.threads)(feeds))
    if error > TOLERANCE:
        return Untimed.wrong(error)
    return Figures({"seconds to the first result": float(seconds), "of which in load": float(load_seconds)})


def _first_result(folder: Path) -> None:
    feeds = dict(np.load(folder / "feeds.npz"))
    start = time.perf_counter()
    model = ck.load(folder / "model.onnx", backend="webgpu")
    loaded = time.perf_counter()
    [output] = model.run(feeds).values()
    end = time.perf_counter()
    np.savez(folder / "result.npz", output=output, load_seconds=loaded - start, seconds=end - start)


if __name__ == "__main__":
    _first_result(Path(sys.argv[1]))
