"""Runs trials in other processes, so that a crash or a hang costs only one of them."""

import faulthandler
import multiprocessing
import queue
import traceback
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

MOST_SECONDS = 60  # for each turn of a trial, which may compile all its kernels while every core is busy
TRIALS_PER_WORKER = 200
FAULT = "fault: "


def next_turn():
    """Restarts a worker's clock, so that the time allowed does not shrink with the number of backends."""
    if multiprocessing.parent_process():
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)  # which ends native code too


def _attempt(trial, seed):
    next_turn()
    try:
        return trial(seed)
    except Exception:
        return FAULT + traceback.format_exc(limit=-4)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _new_process():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, faulthandler.enable, max_tasks_per_child=TRIALS_PER_WORKER)


def outcomes(trial, seeds, workers=1):
    """Each seed in order, with what `trial(seed)` returns, or with a text that begins with `FAULT`."""
    idle = queue.SimpleQueue()  # a pool for each process, since a crash breaks a whole pool
    for _ in range(workers):
        idle.put(_new_process())

    def outcome(seed):
        process = idle.get()
        try:
            return seed, process.submit(_attempt, trial, seed).result()
        except BrokenProcessPool:
            process = _new_process()
            return seed, f"{FAULT}it crashed, or ran for over {MOST_SECONDS} s"
        finally:
            idle.put(process)

    try:
        with ThreadPoolExecutor(workers) as threads:
            yield from threads.map(outcome, seeds)
    finally:
        while not idle.empty():
            idle.get().shutdown()
