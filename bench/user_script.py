"""What a user's script does with a model. It imports one engine and none of the benchmark."""

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np


def peak_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def load(engine: str, path: str, threads: int) -> Callable[[dict[str, Any]], Any]:
    backend = os.environ["CROSSKERN_BACKEND"]
    if engine == "crosskern":
        import crosskern as ck

        model = ck.load(path, backend=backend, threads=threads)
        return lambda feeds: next(iter(model.run(feeds).values()))

    onnxruntime = import_module(engine)
    options = onnxruntime.SessionOptions()  # all optimisations are on by default
    options.intra_op_num_threads = threads
    if backend == "webgpu":
        plugin = import_module("onnxruntime_ep_webgpu")
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.add_provider_for_devices(devices[:1], {"validationMode": "disabled"})
    session = onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"] if backend == "cpu" else None
    )
    return lambda feeds: session.run(None, feeds)[0]


def main(folder: str, engine: str, threads: str, repeats: str, path: str = "") -> None:
    feeds = dict(np.load(f"{folder}/feeds.npz"))
    run = load(engine, path or f"{folder}/model.onnx", int(threads))
    result_times = []  # by the wall clock, which the parent process shares
    for _ in range(1 + int(repeats)):
        output = run(feeds)
        result_times.append(time.time())
    np.savez(f"{folder}/result.npz", output=output, result_times=result_times, peak_bytes=peak_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
