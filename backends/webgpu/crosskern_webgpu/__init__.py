"""The `webgpu` backend: WGSL kernels through wgpu, on Vulkan, Metal or Direct3D 12."""

from collections.abc import Sequence

from crosskern.gpu.backend import backends
from crosskern.ir.backend import Backend

from . import loading  # noqa: F401  # before anything else imports wgpu
from .device import find_devices
from .program import WebGpuProgram


def devices() -> Sequence[Backend]:
    return backends(find_devices(), WebGpuProgram)
