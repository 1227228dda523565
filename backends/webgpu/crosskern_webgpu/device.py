"""One adapter: its device, its buffers and its pipelines."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from crosskern.gpu import device
from crosskern.gpu.buffers import Copy, GpuBuffer, Read, padded
from crosskern.gpu.dispatch import Kernel
from crosskern.gpu.reading import code_of
from crosskern.ir.dtypes import INT64, Array
from crosskern.ir.errors import BackendUnavailable

from . import native
from .printer import Wgsl
from .transfers import Transfers

STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
UNIFORM = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST

# What every WebGPU device offers. The kernels need no more, and no optional feature.
BASELINE = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65535,
    "min-uniform-buffer-offset-alignment": 256,
    "min-storage-buffer-offset-alignment": 256,
}

_PREFERENCE = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]
_NVIDIA = 0x10DE
_CLOCK = "timestamp-query"
_MOST_TIMED = 2048  # dispatches, whose starts and ends fill a set of queries


def find_devices() -> list["Device"]:
    # wgpu's OpenGL layer is best-effort, and mostly lists the same devices again. Merely starting it makes
    # Mesa's LLVM global, and a later import of Triton, as by torchvision, then crashes.
    with suppress(RuntimeError):  # wgpu has started already
        set_instance_extras(backends=["Primary"])
    adapters = [a for a in wgpu.gpu.enumerate_adapters_sync() if "GL" not in a.info["backend_type"]]
    if not adapters:
        raise BackendUnavailable(
            "no Vulkan, Metal or Direct3D 12 driver was found; install your GPU's driver, "
            "or on Debian and Ubuntu run `sudo apt-get install mesa-vulkan-drivers`"
        )
    # Direct3D's compiler is old and slow, so a card that also offers Vulkan comes first with that.
    on_vulkan = {_card(a): a for a in adapters if a.info["backend_type"] == "Vulkan"}

    def preference(adapter: Any) -> tuple[int, bool]:
        kind = on_vulkan.get(_card(adapter), adapter).info["adapter_type"]
        return _PREFERENCE.index(kind), adapter.info["backend_type"] == "D3D12"

    return [Device(adapter) for adapter in sorted(adapters, key=preference)]


def _card(adapter: Any) -> tuple[int, int]:
    return adapter.info["vendor_id"], adapter.info["device_id"]


class Device(device.Device):
    family = "webgpu"
    suffix = Wgsl.suffix
    errors = wgpu.GPUError
    alignment = 64  # that of a uniform's binding
    passes_bounds = True  # a grid may have a few workgroups too many

    def __init__(self, adapter: Any, limits: dict[str, int] | None = None) -> None:
        """With `limits`, it is held to them, and its shaders are compact and check their bounds."""
        info = adapter.info
        self.adapter = adapter
        self.limits: dict[str, int] = adapter.limits | (limits or {})
        most_bytes = min(self.limits["max-buffer-size"], self.limits["max-storage-buffer-binding-size"])
        super().__init__(f"{info['device']} ({info['backend_type']})", most_bytes)
        self.driver = info["description"]
        self.is_software = info["adapter_type"] == "CPU"
        self.most_threads = min(
            self.limits["max-compute-" + n] for n in ("invocations-per-workgroup", "workgroup-size-x")
        )
        self.shared_bytes = self.limits["max-compute-workgroup-storage-size"]
        self.most_bindings = self.limits["max-storage-buffers-per-shader-stage"]
        if "llvmpipe" in info["device"]:  # Mesa's software driver silently ends a thread's loops there
            self.most_rounds = 65535
        # WGSL lets pack2x16float round either way, and do anything on overflow. These follow IEEE 754.
        self._packs_exactly = not limits and (info["vendor_id"], info["backend_type"]) == (_NVIDIA, "Vulkan")
        # FXC's time grows as the length squared. Compact shaders also steer around its faults.
        self.compact = bool(limits) or info["backend_type"] == "D3D12"
        self.has_clock = not limits and _CLOCK in adapter.features
        self._checks_bounds = bool(limits)
        self.layout = lru_cache(None)(self._layout)

    def _open(self) -> None:
        self.handle = self.adapter.request_device_sync(
            required_features=[_CLOCK] * self.has_clock, required_limits=self.limits
        )
        self.transfers = Transfers(self.handle, spins=not self.is_software)

    def buffer(self, size: int, usage: int = STORAGE) -> GpuBuffer:
        return self.handle.create_buffer(size=padded(size), usage=usage)

    def write(self, buffer: GpuBuffer, flat: Array) -> None:
        self.copy(self.transfers.write([(buffer, flat)]))

    def copy(self, copies: Sequence[Copy]) -> None:
        if copies:
            native.submit(self.handle, [native.encode(self.handle, copies)])

    def fetch(self, reads: Sequence[Read]) -> list[Array]:
        self.copy(copies := self.transfers.plan_reads(reads))
        return self.transfers.read(reads, copies)

    def seconds(self, dispatches: Sequence[tuple[Any, Any, int, int]]) -> list[float]:
        """Of each, as for a `Pass`. Only a pass has timestamps, so each gets its own."""
        if len(dispatches) > _MOST_TIMED:
            return self.seconds(dispatches[:_MOST_TIMED]) + self.seconds(dispatches[_MOST_TIMED:])
        count, encoder = 2 * len(dispatches), self.handle.create_command_encoder()
        queries = self.handle.create_query_set(type="timestamp", count=count)
        for number, (pipeline, group, *grid) in enumerate(dispatches):
            ends = {"beginning_of_pass_write_index": 2 * number, "end_of_pass_write_index": 2 * number + 1}
            own = encoder.begin_compute_pass(timestamp_writes={"query_set": queries, **ends})
            own.set_pipeline(pipeline)
            own.set_bind_group(0, group)
            own.dispatch_workgroups(*grid)
            own.end()
        stamps = self.buffer(8 * count, wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC)
        encoder.resolve_query_set(queries, 0, count, stamps, 0)
        native.submit(self.handle, [encoder.finish()])
        [ticks] = self.fetch([Read(stamps, count, INT64)])
        return list((ticks[1::2] - ticks[::2]) * native.tick(self.handle))

    def _layout(self, reads: int, writes: int) -> Any:
        kinds = ["uniform", *["read-only-storage"] * reads, *["storage"] * writes]
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for number, kind in enumerate(kinds)
        ]
        return self.handle.create_bind_group_layout(entries=entries)

    def source(self, kernel: Kernel) -> str:
        code = code_of(kernel, self.compact)
        return Wgsl(kernel, code, is_compact=self.compact, packs_exactly=self._packs_exactly).source()

    def _compile(self, kernel: Kernel, source: str) -> Any:
        bindings = self.layout(kernel.bindings - kernel.outputs, kernel.outputs + kernel.faults)
        module = (
            self.handle.create_shader_module(code=source)
            if self._checks_bounds
            else native.unchecked_module(self.handle, source)
        )
        return self.handle.create_compute_pipeline(
            layout=self.handle.create_pipeline_layout(bind_group_layouts=[bindings]),
            compute={"module": module, "entry_point": "main"},
        )
