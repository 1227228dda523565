"""What a whole process costs on the CPU: the time to its first result, and its peak memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench import peers
from bench.arrays import TOLERANCE, relative_error
from bench.cases import Case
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


def start_up(case: Case) -> Row:
    with _launcher(case, repeats=0) as launch:
        rounds = [_side_by_side(launch, kernels=f"kernels {turn}") for turn in range(STARTS)]

    def outcome(processes: list[Process]) -> Outcome:
        error = max(process.error for process in processes)
        times = [process.ms_to_first_result for process in processes]
        return Timing.of(times, error) if error <= TOLERANCE else Untimed.wrong(error)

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


def _side_by_side(launch: Callable[[str, str], Process], kernels: str) -> dict[str, Process]:
    return {
        "cpu empty cache": launch("crosskern", kernels),
        "cpu warm cache": launch("crosskern", kernels),  # which the process above has filled
        "ORT CPU": launch("onnxruntime", kernels),
    }


@contextmanager
def _launcher(case: Case, repeats: int) -> Iterator[Callable[[str, str], Process]]:
    """Starts a process, given an engine and the name of a kernel cache, which is empty at its first use."""
    feeds = case.feeds(0)
    expected = peers.cpu(case.model, threads=case.threads)(feeds)

    def launch(folder: Path, engine: str, kernels: str) -> Process:
        env = {"CROSSKERN_CACHE_DIR": str(folder / kernels)}
        wait_until_idle()
        start = time.time()
        result = run_module("bench.user_script", folder, engine, case.threads, repeats, env=env)
        first, *later = (1e3 * np.diff(result["result_times"], prepend=start)).tolist()
        error = relative_error(result["output"], expected)
        return Process(first, later, int(result["peak_bytes"]) / 1e6, error)

    with staged(case.model, feeds) as folder:
        yield partial(launch, folder)
