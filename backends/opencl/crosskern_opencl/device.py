"""One OpenCL device: its queue, its buffers and its kernels."""

import atexit
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from crosskern.gpu import device
from crosskern.gpu.buffers import Copy, GpuBuffer, Read, padded
from crosskern.gpu.dispatch import THREADS, Kernel
from crosskern.gpu.kernels.matrix_units import Units
from crosskern.gpu.reading import code_of
from crosskern.ir.dtypes import Array
from crosskern.ir.errors import BackendUnavailable

from .barriers import with_plain_barriers
from .printer import ALIGNMENT, OpenClC
from .transfers import Transfers

_MOST_BINDINGS = 16  # each takes 8 bytes of a kernel's arguments
MAKING_KERNELS = threading.Lock()  # pyopencl writes Python for each, and warns if two threads do at once
_MOST_SHARED_BYTES = 48 << 10  # only tiles for matrix units need more
_MATRIX_SHARED_BYTES = 96 << 10

# NVIDIA's compiler has a remark on every kernel.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def _adapters() -> list[Any]:
    found = []
    with suppress(cl.Error):  # which is how the loader says that it has no platform
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a broken driver must not hide the others
                found += platform.get_devices()
    return list(dict.fromkeys(found))  # a driver may be registered twice


def _can_run_kernels(adapter: Any) -> bool:
    is_able = adapter.available and adapter.compiler_available and adapter.endian_little
    is_old = adapter.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))  # as Mesa's Clover is
    return bool(
        is_able
        and not is_old
        and adapter.profile == "FULL_PROFILE"
        and adapter.max_work_group_size >= THREADS
    )


def _build_options(platform_version: str) -> list[str]:
    """PoCL 5 and 6 miscompile the tiled convolution when they optimise. 3 and 7 do not; 4 is untried."""
    return ["-w", "-cl-opt-disable"] if re.search(r"PoCL [456]\.", platform_version) else ["-w"]


def find_devices() -> list["Device"]:
    devices = [Device(adapter) for adapter in _adapters() if _can_run_kernels(adapter)]
    if not devices:
        raise BackendUnavailable(
            f"no OpenCL 1.2 driver was found whose device has a compiler and workgroups of {THREADS}; "
            "install your GPU's driver, or on Debian and Ubuntu run `sudo apt-get install pocl-opencl-icd` "
            "(if it is installed, set POCL_CACHE_DIR to a folder that it may write to)"
        )
    return sorted(devices, key=lambda found: (found.is_software, bool(found.adapter.host_unified_memory)))


class Device(device.Device):
    family = "opencl"
    suffix = OpenClC.suffix
    errors = cl.Error

    def __init__(self, adapter: Any, most_bytes: int | None = None) -> None:
        self.adapter = adapter
        description = f"{adapter.name.strip()} ({adapter.platform.name.strip()})"
        super().__init__(description, most_bytes or adapter.max_mem_alloc_size)
        self.driver = adapter.driver_version
        self.is_software = bool(adapter.type & cl.device_type.CPU)
        self.most_threads = min(adapter.max_work_group_size, adapter.max_work_item_sizes[0])
        self.shared_bytes = min(adapter.local_mem_size, _MOST_SHARED_BYTES)
        if "cl_nv_device_attribute_query" in adapter.extensions and adapter.compute_capability_major_nv >= 8:
            self.matrix_units = Units
            self.shared_bytes -= ALIGNMENT  # which the driver puts after a variable of its own
        self.most_bindings = _MOST_BINDINGS
        self.most_parameters = (adapter.max_parameter_size - 8 * _MOST_BINDINGS) // 4 - 1

    def _open(self) -> None:
        self._context = cl.Context([self.adapter])
        self.transfers = Transfers(cl.CommandQueue(self._context), spins=not self.is_software)
        # Events cost every launch some time, so they have a queue of their own.
        self._timed = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        atexit.register(self._close)
        if self.matrix_units is Units and self._takes(_MATRIX_SHARED_BYTES):
            self.shared_bytes = _MATRIX_SHARED_BYTES

    def _takes(self, shared_bytes: int) -> bool:
        """NVIDIA's drivers report 48 KiB. The newer ones let a kernel have all that the card has."""
        source = f"kernel void run() {{ volatile local char a[{shared_bytes}]; a[get_local_id(0)] = 0; }}"
        with suppress(cl.Error):
            cl.Program(self._context, source).build().run(self.queue, (1,), (1,)).wait()
            return True
        return False

    @property
    def queue(self) -> Any:
        return self.transfers.queue

    def _close(self) -> None:
        """Keeps daemon threads out for good: one that Python ends inside pyopencl aborts the process."""
        if os.getpid() == self.process:
            self.lock.acquire()
            with suppress(cl.Error):
                self.queue.finish()

    def buffer(self, size: int) -> GpuBuffer:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, padded(size))

    def write(self, buffer: GpuBuffer, flat: Array) -> None:
        self.transfers.write([(buffer, flat)])
        self.transfers.settle()

    def copy(self, copies: Sequence[Copy]) -> None:
        for source, start, target, offset, size in copies:
            cl.enqueue_copy(self.queue, target, source, src_offset=start, dst_offset=offset, byte_count=size)

    def fetch(self, reads: Sequence[Read]) -> list[Array]:
        return self.transfers.read(reads)

    def seconds(self, launch: Callable[[Any], list[Any]]) -> list[float]:
        """Of the kernels that `launch` puts in a queue, whose events it returns."""
        try:
            events = launch(self._timed)
        finally:  # after Ctrl-C too, no later run may overtake them
            cl.enqueue_barrier(self.queue, wait_for=[cl.enqueue_marker(self._timed)])
            self._timed.flush()
        self.fetch([])
        return [(event.profile.end - event.profile.start) / 1e9 for event in events]

    def source(self, kernel: Kernel) -> str:
        code = code_of(kernel, self.compact)
        if self.is_software:
            code.body = with_plain_barriers(code.body)
        # On a CPU, unrolled loops only slow the compiler.
        return OpenClC(kernel, code, unrolls=not self.is_software).source()

    def _compile(self, kernel: Kernel, source: str) -> tuple[Any, int]:
        options = _build_options(self.adapter.platform.version)
        program = cl.Program(self._context, source).build(options)
        buffers = [None] * (kernel.bindings + kernel.faults)
        with MAKING_KERNELS:
            compiled = cl.Kernel(program, "run")
            # Without their types, pyopencl takes 10 µs to find out what the parameters are.
            compiled.set_scalar_arg_dtypes([np.dtype(("V", 4 * len(kernel.parameters))), *buffers])
        return compiled, kernel.threads
