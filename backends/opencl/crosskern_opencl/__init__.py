"""The `opencl` backend: OpenCL C 1.2 kernels through pyopencl."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from crosskern.ir.backend import Backend
from crosskern.ir.errors import BackendUnavailable


def devices() -> Sequence[Backend]:
    if not find_spec("pyopencl"):
        raise BackendUnavailable("pyopencl is not installed; run `pip install 'crosskern[opencl]'`")
    # Drivers cache kernels themselves, and pyopencl's own cache fails where it is corrupt or read-only.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    try:
        import_module("pyopencl")
    except ImportError as error:  # as on Windows, where the loader's library comes with a driver
        raise BackendUnavailable(f"pyopencl does not load ({error}); install your GPU's driver") from error

    from crosskern.gpu.backend import backends

    from .device import find_devices
    from .program import OpenClProgram

    return backends(find_devices(), OpenClProgram)
