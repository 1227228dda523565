"""Neural-network operators, defined once, that run on a GPU (WebGPU, OpenCL) and on the CPU (numba).

Only the names here, the modules `ops`, `lang`, `webnn` and `onnx_backend`, and the command line are public.
"""

import typing

from . import lang, on_dask, ops  # noqa: F401 (on_dask registers itself)
from .api.inference import describe, infer
from .api.kernels import kernel
from .api.model import Model, compile
from .api.operators import operator
from .api.tensor import Tensor, tensor
from .api.window import window
from .frontends import load
from .ir.errors import BackendUnavailable, DeviceError, Error, InvalidArgument, Unsupported
from .ir.spec import Spec
from .runtime.selection import backends, use

if typing.TYPE_CHECKING:
    from .tools.benchmark import compare
    from .tools.crosscheck import check
else:  # few programs use these, so they are loaded on first use
    _TOOLS = {"check": ".tools.crosscheck", "compare": ".tools.benchmark"}

    def __getattr__(name):
        if name not in _TOOLS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_TOOLS[name], __name__), name)

    def __dir__():
        return [*globals(), *_TOOLS]


__all__ = [
    "BackendUnavailable",
    "DeviceError",
    "Error",
    "InvalidArgument",
    "Model",
    "Spec",
    "Tensor",
    "Unsupported",
    "backends",
    "check",
    "compare",
    "compile",
    "describe",
    "infer",
    "kernel",
    "lang",
    "load",
    "operator",
    "ops",
    "tensor",
    "use",
    "window",
]
