"""ONNX Runtime's Python interface for inference, on crosskern's backends.

`from crosskern import onnxruntime` serves your own code, and `install()` that of others.
"""

import sys
import warnings

from ..ir.errors import blamed_on
from ..runtime import selection
from . import capi, providers
from .binding import IOBinding
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .providers import get_all_providers, get_available_providers, get_device
from .session import InferenceSession, ModelMetadata, NodeArg
from .values import OrtValue

__version__ = "1.32.0"  # the release of ONNX Runtime whose interface this follows, since programs test it

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install(backend: str | None = None) -> None:
    """Make `import onnxruntime` give this module. With `backend`, every session runs there."""
    if backend not in (None, "auto"):
        with blamed_on("install"):
            selection.named(backend)
    if sys.modules.get("onnxruntime") not in (None, sys.modules[__name__]):
        warnings.warn(
            "ONNX Runtime has been imported already, and the modules that did so go on using it; "
            "call install() before importing them",
            stacklevel=2,
        )
    providers.settings.backend = backend
    for name, module in list(sys.modules.items()):
        if name == __name__ or name.startswith(capi.__name__):
            sys.modules[name.removeprefix("crosskern.")] = module


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"crosskern, with the interface of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    """Each later session repeats one series of random numbers, which is not ONNX Runtime's."""
    providers.settings.seed = seed


def _nothing_to_do(*arguments: object, **options: object) -> None:
    """crosskern keeps no log, sends no telemetry and needs no library of CUDA."""


set_default_logger_severity = set_default_logger_verbosity = _nothing_to_do
disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_do
