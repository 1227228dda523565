"""Neural-network operators, defined once, that run on a GPU (WebGPU, OpenCL) and on the CPU (numba).

Only the names here, the modules `ops`, `lang`, `webnn`, `onnx_backend` and `onnxruntime`, and the command
line are public.
"""

import typing

from . import on_dask  # noqa: F401 (it registers itself)
from .api.model import Model, compile
from .api.tensor import Tensor, tensor
from .frontends import load
from .ir.errors import BackendUnavailable, DeviceError, Error, InvalidArgument, Unsupported
from .ir.spec import Spec
from .runtime.selection import backends, use

__version__ = "0.1.0"

if typing.TYPE_CHECKING:
    from . import lang, ops
    from .api.inference import describe, infer
    from .api.kernels import kernel
    from .api.operators import operator
    from .api.window import window
    from .tools.benchmark import compare
    from .tools.crosscheck import check
else:  # a cached model needs none of these, so they are loaded on first use
    _HOMES = {
        "check": ".tools.crosscheck",
        "compare": ".tools.benchmark",
        "describe": ".api.inference",
        "infer": ".api.inference",
        "kernel": ".api.kernels",
        "lang": ".lang",
        "operator": ".api.operators",
        "ops": ".ops",
        "window": ".api.window",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module = import_module(_HOMES[name], __name__)
        return globals().setdefault(name, getattr(module, name, module))

    def __dir__():
        return sorted({*globals(), *_HOMES})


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
