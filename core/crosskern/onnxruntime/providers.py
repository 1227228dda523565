"""Which backend stands for an execution provider, and which provider for a backend."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..runtime import selection

CPU = "CPUExecutionProvider"
_OURS = {"webgpu": "WebGpuExecutionProvider", "opencl": "OpenCLExecutionProvider"}
_ON_CPU = [f"{name}ExecutionProvider" for name in ("Dnnl", "Xnnpack", "ACL", "ArmNN", "CPU")]
_ACCELERATED = [
    f"{name}ExecutionProvider"
    for name in (
        *("NvTensorRTRTX", "Tensorrt", "CUDA", "MIGraphX", "ROCM", "OpenVINO", "VitisAI", "QNN", "Nnapi"),
        *("VSINPU", "Js", "CoreML", "Dml", "Rknpu", "WebNN", "WebGpu", "OpenCL", "CANN"),
    )
]
_REMOTE = "AzureExecutionProvider"  # which programs list first, as ONNX Runtime does, and which runs no node
_ALL = [*_ACCELERATED, _REMOTE, *_ON_CPU]


@dataclass
class Settings:
    """Of the whole process."""

    backend: str | None = None  # from `install`
    seed: int | None = None


settings = Settings()


def names_in(providers: Sequence[str | tuple[str, Any]] | str | None) -> list[str]:
    listed = [providers] if isinstance(providers, str) else providers or ()
    names = [provider if isinstance(provider, str) else provider[0] for provider in listed]
    for name in names:
        if name not in _ALL:
            warnings.warn(f"the provider {name!r} is unknown, and is passed over", stacklevel=3)
    return names


def backend_for(names: Sequence[str]) -> str:
    first = next((name for name in names if name in _ACCELERATED or name in _ON_CPU), CPU if names else None)
    return settings.backend or selection.default_name("cpu" if first in _ON_CPU else "auto")


def providers_of(backend: str) -> list[str]:
    family = backend.partition(":")[0]
    return [_OURS[family], CPU] if family in _OURS else [CPU]


def get_available_providers() -> list[str]:
    """Those of the backend that a session without providers would try first."""
    return providers_of(selection.candidates(backend_for([]))[0].name)


def get_all_providers() -> list[str]:
    return list(_ALL)


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"
