"""Prints the memory that a model takes at each stage of its life, as a share of its weights' size."""

import ctypes
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np
import psutil

import crosskern as ck

SIDE = 512


def held():
    if sys.platform != "darwin":
        return psutil.Process().memory_info().rss
    usage = (ctypes.c_uint64 * 12)()  # macOS keeps a file's pages resident until it needs them
    ctypes.CDLL(None).proc_pid_rusage(os.getpid(), 0, usage)
    return usage[9]  # the footprint


def peak():
    """Since the last call. Only Linux can start it again, so elsewhere it is what is held now."""
    if sys.platform != "linux":
        return held()
    most = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    Path("/proc/self/clear_refs").write_text("5")
    return most


def life(path, backend):
    """Yields the name of each stage once it is over."""
    model = ck.load(path, backend=backend)
    yield "loaded"
    model(np.ones((2, SIDE), "float32"))
    yield "run"
    model(np.ones((1, 2, SIDE), "float32"))
    assert len(model._executors[0].plans) == 2
    yield "planned again"
    del model
    yield "dropped"


def weigh(path, backend, size):
    """The first life is a small model's of the same kernels, so that compiling them does not count."""
    list(life(Path(path, "small.onnx"), backend))
    gc.collect()
    base, _ = held(), peak()
    stages = life(Path(path, "large.onnx"), backend)
    return {stage: [(held() - base) / size, (peak() - base) / size] for stage in stages}


if __name__ == "__main__":
    print(json.dumps({path: weigh(path, sys.argv[1], int(sys.argv[2])) for path in sys.argv[3:]}))
