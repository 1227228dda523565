"""What a whole process costs: the time to its first result, and its peak memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import peers
from bench.arrays import TOLERANCE, Feeds, relative_error
from bench.cases import Case
from bench.more_models import Model
from bench.outcomes import Figures, Outcome, Row, Timing, Untimed
from bench.processes import run_module, staged
from crosskern.tools.benchmark.timing import wait_until_idle

STARTS = 3
REPEATS = 2  # after the first run, as an arena may grow in the second


@dataclass(frozen=True)
class Process:
    ms_to_first_result: float
    repeat_ms: list[float]
    peak_mb: float
    error: float


# Takes an engine, and the name of a cache that is empty at its first use.
Launch = Callable[[str, str], Process]


def start_up(case: Case, backend: str = "cpu") -> Row:
    """A GPU's driver keeps its own cache of shaders, for both engines."""
    return _starts(_launching(case.model, case.feeds(0), case.threads, 0, backend), TOLERANCE, backend)


def switched(model: Model, threads: int) -> Row:
    """An application's model, through `crosskern.onnxruntime`."""
    launcher = _launching(model.make(), model.feeds(0), threads, 0, ours="crosskern.onnxruntime")
    return _starts(launcher, model.tolerance)


def _starts(launcher: AbstractContextManager[Launch], tolerance: float, backend: str = "cpu") -> Row:
    with launcher as launch:
        rounds = [_side_by_side(launch, f"kernels {turn}", backend) for turn in range(STARTS)]

    def outcome(processes: list[Process]) -> Outcome:
        error = max(process.error for process in processes)
        times = [process.ms_to_first_result for process in processes]
        return Timing.of(times, error) if error <= tolerance else Untimed.wrong(error, tolerance)

    return {engine: outcome([processes[engine] for processes in rounds]) for engine in rounds[0]}


def peak_memory(case: Case) -> Outcome:
    with _launcher(case, REPEATS) as launch:
        processes = _side_by_side(launch, "kernels")
    error = max(process.error for process in processes.values())
    if error > TOLERANCE:
        return Untimed.wrong(error)
    peaks = {f"{engine}, MB": process.peak_mb for engine, process in processes.items()}
    *ours, theirs = peaks.values()
    return Figures(peaks | {"most MB over ORT": max(ours) - theirs})


def growth(small: Case, large: Case) -> Outcome:
    def process(case: Case) -> Process:
        with _launcher(case, REPEATS) as launch:
            return launch("crosskern", "kernels")

    before, after = process(small), process(large)
    error = max(before.error, after.error)
    if error > TOLERANCE:
        return Untimed.wrong(error)
    ms_before, ms_after = (float(np.median(process.repeat_ms)) for process in (before, after))
    return Figures(
        {
            "ms a run": ms_after,
            "times as long": ms_after / ms_before,
            "peak MB": after.peak_mb,
            "times as much": after.peak_mb / before.peak_mb,
        }
    )


def _side_by_side(launch: Launch, kernels: str, backend: str = "cpu") -> dict[str, Process]:
    return {
        f"{backend} empty cache": launch("crosskern", kernels),
        f"{backend} warm cache": launch("crosskern", kernels),  # which the process above has filled
        "ORT CPU" if backend == "cpu" else "ORT WebGPU": launch("onnxruntime", kernels),
    }


def _launcher(case: Case, repeats: int) -> AbstractContextManager[Launch]:
    return _launching(case.model, case.feeds(0), case.threads, repeats)


@contextmanager
def _launching(
    source: peers.Source,
    feeds: Feeds,
    threads: int,
    repeats: int,
    backend: str = "cpu",
    ours: str = "crosskern",
) -> Iterator[Launch]:
    expected = peers.cpu(source, threads=threads)(feeds)

    def launch(folder: Path, engine: str, kernels: str) -> Process:
        env = {"CROSSKERN_CACHE_DIR": str(folder / kernels), "CROSSKERN_BACKEND": backend}
        wait_until_idle()
        start = time.time()
        result = run_module(
            "bench.user_script", folder, ours if engine == "crosskern" else engine, threads, repeats, env=env
        )
        first, *later = (1e3 * np.diff(result["result_times"], prepend=start)).tolist()
        error = relative_error(result["output"], expected)
        return Process(first, later, int(result["peak_bytes"]) / 1e6, error)

    with staged(source, feeds) as folder:
        yield partial(launch, folder)
