"""OpenVINO as a peer, in true float32. It is imported on first use, as the benchmark runs without it."""

import importlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.arrays import Feeds, Runner
from bench.outcomes import Absent


@cache
def module() -> Any:
    # Importing OpenVINO reports the import, unless this package is missing: it then uses a silent stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    except ImportError:
        raise Absent("it is not installed: pip install openvino") from None


def cpu(model: onnx.ModelProto | Path, like: Feeds, *, threads: int) -> Runner:
    """Compiled for the shapes of `like`, and for one request at a time."""
    core = module().Core()
    network = core.read_model(model if isinstance(model, Path) else model.SerializeToString())
    network.reshape({name: list(array.shape) for name, array in like.items()})
    setting = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where the processor has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it would stop at one thread for each physical core
    }
    compiled = core.compile_model(network, "CPU", setting)
    if (granted := compiled.get_property("INFERENCE_NUM_THREADS")) != threads:
        raise RuntimeError(f"it takes {granted} threads, not {threads}")
    request = compiled.create_infer_request()
    return lambda feeds: np.asarray(request.infer(feeds, share_inputs=True)[0])
