"""The hardware and the versions, without which a time means nothing."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import crosskern as ck
from crosskern.runtime import selection
from crosskern.tools.benchmark.timing import cores

PEERS = ("onnxruntime", "onnxruntime-ep-webgpu", "openvino", "torch")
PACKAGES = ("crosskern", "numpy", "numba", "wgpu", "pyopencl", "onnx", *PEERS)


def gpu() -> Any:
    """The webgpu backend's adapter and device, which are internal to crosskern."""
    backend: Any = selection.named("webgpu")
    return backend.gpu


def describe() -> dict[str, str]:
    devices = {found.name: found.device for found in ck.backends()}
    return {
        "processor": f"{_processor()}, {cores()} cores",
        "WebGPU adapter": devices["webgpu"] or "none",
        "OpenCL device": devices["opencl"] or "none",
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "versions": ", ".join(_versions()),
    }


def _processor() -> str:
    with suppress(OSError):  # platform.processor() is empty or vague on Linux
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.processor() or platform.machine()


def _versions() -> list[str]:
    versions = []
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return versions
