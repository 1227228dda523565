"""The host's share of a run: filling and emptying staging memory, and waiting."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np

from ..ir.dtypes import Array

_SHARE = 2 << 20  # bytes: the least that repays waking a thread to copy it
LEAST_STAGED = 2 * _SHARE  # a smaller array is left to the driver
_MOST_THREADS = min(8, os.cpu_count() or 1)
_SPIN_SECONDS = 0.02  # of polling before a wait goes to sleep, from which it is slow to wake

_copiers = ThreadPoolExecutor(_MOST_THREADS, "crosskern")


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def copy(target: Array, source: Array) -> None:
    """Of bytes. One thread cannot fill the bus, nor take the page faults of a new array fast enough."""
    threads = min(source.size // _SHARE, _MOST_THREADS)
    if threads < 2:
        target[...] = source
        return
    parts = list(zip(np.array_split(target, threads), np.array_split(source, threads), strict=True))
    others = []
    try:
        with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            for part in parts[:-1]:
                others.append(_copiers.submit(np.copyto, *part))
        for part in parts[len(others) :]:
            np.copyto(*part)
        wait(others)
    except BaseException:  # such as Ctrl-C: the next run must not find them writing to its staging memory
        wait(others)
        raise


def wait_until(is_done: Callable[[], bool], *, spins: bool) -> None:
    """By polling, since Ctrl-C cannot end a driver's own wait. It `spins` at first, if told to."""
    start = time.perf_counter()
    while not is_done():
        waited = time.perf_counter() - start
        if not spins or waited > _SPIN_SECONDS:
            time.sleep(min(waited / 100, 0.05))
