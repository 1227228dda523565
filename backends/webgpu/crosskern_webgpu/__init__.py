"""The `webgpu` backend: WGSL kernels through wgpu, on Vulkan, Metal or Direct3D 12."""

from collections.abc import Sequence

from crosskern.ir.backend import Backend

from .backend import WebGpu
from .gpu import find_gpus


def devices() -> Sequence[Backend]:
    return [
        WebGpu(f"webgpu:{number}" if number else "webgpu", gpu.description, gpu.is_software, gpu=gpu)
        for number, gpu in enumerate(find_gpus())
    ]
