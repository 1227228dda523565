"""The time from loading a model to its first result, in a fresh process whose driver has no shader cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import crosskern as ck
from bench import peers
from bench.arrays import TOLERANCE, relative_error
from bench.cases import Case
from bench.outcomes import Figures, Outcome, Untimed

NO_SHADER_CACHE = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
LIMIT_SECONDS = 120


def cold_start(case: Case) -> Outcome:
    feeds = case.feeds(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        np.savez(folder / "feeds.npz", allow_pickle=False, **feeds)
        child = subprocess.run(
            [sys.executable, "-m", "bench.cold_start", name],
            cwd=Path(__file__).parents[1],
            env=os.environ | NO_SHADER_CACHE,
            capture_output=True,
            text=True,
            timeout=LIMIT_SECONDS,
        )
        if child.returncode:
            raise RuntimeError(f"its process ended with {child.returncode}: {child.stderr[-300:]}")
        with np.load(folder / "result.npz") as result:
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
