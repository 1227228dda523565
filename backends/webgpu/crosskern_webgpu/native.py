"""Calls to the C library beneath wgpu's Python classes. Only this module knows their private handles.

The classes cost several times what the library does, wait through a second thread, and cannot drop a shader's
run-time checks. pyproject.toml pins the versions that this is known to work with.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._api import GPUBindGroup, GPUCommandBuffer, GPUShaderModule, ffi, lib
from wgpu.backends.wgpu_native._api import libf as checked  # raises the errors that `lib` only logs

from crosskern.gpu import host
from crosskern.gpu.buffers import Copy
from crosskern.ir.dtypes import Array

_LEAST_HANDED_OVER = 128  # dispatches: fewer are finished while the device runs, and a handover costs 60 µs

_finisher = ThreadPoolExecutor(1, "crosskern")


class Pass:
    """Dispatches, each a pipeline, its bind group, and the grid's columns and rows."""

    def __init__(self, dispatches: Sequence[tuple[Any, Any, int, int]], repeats: int) -> None:
        self.dispatches = dispatches  # which own the handles
        self._pipelines = [pipeline._internal for pipeline, _, _, _ in dispatches] * repeats
        self._groups = [group._internal for _, group, _, _ in dispatches] * repeats
        self._columns, self._rows = ([each[part] for each in dispatches] * repeats for part in (2, 3))

    def record(self, encoder: Any) -> None:
        """`zip` makes the calls in turn, and no Python runs between them."""
        commands = lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
        into, zero = repeat(commands), repeat(0)
        calls = zip(
            map(lib.wgpuComputePassEncoderSetPipeline, into, self._pipelines),
            map(lib.wgpuComputePassEncoderSetBindGroup, into, zero, self._groups, zero, repeat(ffi.NULL)),
            map(lib.wgpuComputePassEncoderDispatchWorkgroups, into, self._columns, self._rows, repeat(1)),
            strict=True,
        )
        deque(calls, 0)
        lib.wgpuComputePassEncoderEnd(commands)
        lib.wgpuComputePassEncoderRelease(commands)


def unchecked_module(device: Any, code: str) -> Any:
    """A shader with no bounds checks and no counters on its loops."""
    text = ffi.new("char[]", code.encode())
    chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
    source = ffi.new(
        "WGPUShaderSourceWGSL *", {"chain": chain, "code": {"data": text, "length": len(text) - 1}}
    )
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(source, "chain")})
    return GPUShaderModule(
        "", checked.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, 0), device
    )


def bind_group(device: Any, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
    """Each range is a buffer, an offset and a size."""
    entries = ffi.new(
        "WGPUBindGroupEntry[]",
        [
            (ffi.NULL, number, buffer._internal, offset, size)
            for number, (buffer, offset, size) in enumerate(ranges)
        ],
    )
    fields = {"layout": layout._internal, "entryCount": len(ranges), "entries": entries}
    descriptor = ffi.new("WGPUBindGroupDescriptor *", fields)
    return GPUBindGroup("", checked.wgpuDeviceCreateBindGroup(device._internal, descriptor), device)


def encode(
    device: Any, before: Iterable[Copy] = (), work: Pass | None = None, after: Iterable[Copy] = ()
) -> Any:
    """A command buffer, to be submitted once at most: copies, one compute pass, and copies."""
    return _finished(device, _recorded(device, before, work, after))


def encode_ahead(device: Any, work: Pass, after: Iterable[Copy]) -> Callable[[], Any]:
    """Finishing many commands takes twice as long as recording them. Another thread makes that call."""
    encoder = _recorded(device, (), work, after)
    if len(work.dispatches) >= _LEAST_HANDED_OVER:
        with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            return _finisher.submit(_finished, device, encoder).result
    commands = _finished(device, encoder)
    return lambda: commands


def _recorded(device: Any, before: Iterable[Copy], work: Pass | None, after: Iterable[Copy]) -> Any:
    handle = checked.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
    encoder = ffi.gc(handle, lib.wgpuCommandEncoderRelease)

    def copy(copies: Iterable[Copy]) -> None:
        for source, start, target, offset, size in copies:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source._internal, start, target._internal, offset, size
            )

    copy(before)
    if work and work.dispatches:
        work.record(encoder)
    copy(after)
    return encoder


def _finished(device: Any, encoder: Any) -> Any:
    """An error in any command surfaces here."""
    return GPUCommandBuffer("", checked.wgpuCommandEncoderFinish(encoder, ffi.NULL), device)


def write(device: Any, buffer: Any, offset: int, data: Array) -> None:
    """It takes effect just before the next submit."""
    checked.wgpuQueueWriteBuffer(
        device.queue._internal, buffer._internal, offset, ffi.from_buffer(data), data.size
    )


def submit(device: Any, commands: Sequence[Any]) -> None:
    checked.wgpuQueueSubmit(device.queue._internal, len(commands), [c._internal for c in commands])


def tick(device: Any) -> float:
    """The seconds in a unit of its timestamps."""
    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) / 1e9


class Waiter:
    """Waits on the calling thread. One thread at a time may use it, or submit.

    Only a callback shows that work is done: a poll that does not block answers true while it is under way.
    """

    def __init__(self, device: Any, spins: bool) -> None:
        self._device, self._spins = device, spins
        self._failures: list[BaseException] = []
        self._round = self._unanswered = 0
        self._kept: list[Any] = []  # for the C library, which has only their addresses
        self._on_mapped = self._request("BufferMap", lib.WGPUMapAsyncStatus_Success)
        self._on_done = self._request("QueueWorkDone", lib.WGPUQueueWorkDoneStatus_Success)

    def _request(self, kind: str, success: int) -> Any:
        def answered(status: int, message: Any, round_: Any, _: Any) -> None:
            # An earlier round's request was given up, when its wait was interrupted.
            if int(ffi.cast("size_t", round_)) == self._round:
                self._unanswered -= 1
                if status != success:
                    raise wgpu.GPUError(f"{kind} ended with status {status}")

        # An exception cannot cross the C library. That goes for Ctrl-C during the wait too, which lands here.
        callback = ffi.callback(
            f"WGPU{kind}Callback", answered, onerror=lambda _, error, __: self._failures.append(error)
        )
        self._kept.append(callback)
        fields = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": callback}
        return ffi.new(f"WGPU{kind}CallbackInfo *", fields)

    def wait(self, mapping: Sequence[Any]) -> None:
        """Until those buffers are mapped, or if there are none, until all that was submitted is done."""
        self._round += 1
        self._unanswered = len(mapping) or 1
        request = self._on_mapped if mapping else self._on_done
        request.userdata1 = ffi.cast("void *", self._round)
        try:
            for buffer in mapping:
                mode = wgpu.MapMode.READ if buffer.usage & wgpu.BufferUsage.MAP_READ else wgpu.MapMode.WRITE
                checked.wgpuBufferMapAsync(buffer._internal, mode, 0, buffer.size, request[0])
            if not mapping:
                checked.wgpuQueueOnSubmittedWorkDone(self._device.queue._internal, request[0])
            host.wait_until(self._poll, spins=self._spins)
        finally:
            self._round += 1
        if self._failures:
            failure, self._failures = self._failures[0], []
            raise failure

    def _poll(self) -> bool:
        lib.wgpuDevicePoll(self._device._internal, False, ffi.NULL)
        return not self._unanswered or bool(self._failures)


def mapped_bytes(buffer: Any) -> Array:
    """A mapped buffer's memory, which must not be touched after `unmap`."""
    address = checked.wgpuBufferGetMappedRange(buffer._internal, 0, buffer.size)
    return np.frombuffer(ffi.buffer(address, buffer.size), np.uint8)


def unmap(buffer: Any) -> None:
    checked.wgpuBufferUnmap(buffer._internal)
