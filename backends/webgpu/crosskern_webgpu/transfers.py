"""Moves arrays between the host and a device, through staging buffers that are kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import wgpu

from crosskern.gpu import host
from crosskern.gpu.buffers import Copy, Read, padded
from crosskern.ir.dtypes import Array

from . import native


class Transfers:
    """For one thread at a time. The nth array of a run goes through the nth staging buffer."""

    def __init__(self, device: Any, *, spins: bool) -> None:
        self._device = device
        self._waiter = native.Waiter(device, spins)
        self._staging: dict[tuple[int, int], Any] = {}

    def write(self, targets: Sequence[tuple[Any, Array]]) -> list[Copy]:
        """Send flat arrays to the start of buffers. The copies that it returns must be submitted next."""
        copies: list[Copy] = []
        for buffer, flat in targets:
            data = host.as_bytes(flat)
            if data.size >= host.LEAST_STAGED:
                staging = self._stage(
                    wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC, len(copies), data.size
                )
                with self._mapped([staging]) as [memory]:
                    host.copy(memory[: data.size], data)
                copies.append(Copy(staging, 0, buffer, 0, padded(data.size)))
                continue
            whole = data.size // 4 * 4  # the queue moves whole words
            if whole:
                native.write(self._device, buffer, 0, data[:whole])
            if whole < data.size:
                native.write(self._device, buffer, whole, np.pad(data[whole:], (0, whole + 4 - data.size)))
        return copies

    def plan_reads(self, reads: Sequence[Read]) -> list[Copy]:
        """The copies that must be submitted before `read`."""
        usage = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
        return [
            Copy(read.buffer, 0, self._stage(usage, number, read.nbytes), 0, padded(read.nbytes))
            for number, read in enumerate(reads)
        ]

    def read(self, reads: Sequence[Read], copies: Sequence[Copy]) -> list[Array]:
        """Waits for all that was submitted."""
        arrays = [np.empty(read.size, read.dtype) for read in reads]
        with self._mapped([copy.target for copy in copies]) as memories:
            for array, memory in zip(arrays, memories, strict=True):
                host.copy(host.as_bytes(array), memory[: array.nbytes])
        return arrays

    def _stage(self, usage: int, number: int, size: int) -> Any:
        kept = self._staging.get((usage, number))
        if kept is None or kept.size < size:
            kept = self._staging[usage, number] = self._device.create_buffer(size=padded(size), usage=usage)
        return kept

    @contextmanager
    def _mapped(self, buffers: Sequence[Any]) -> Iterator[list[Array]]:
        # Until they are unmapped again they are not kept: to submit a mapped buffer aborts the process.
        kept, self._staging = self._staging, {}
        self._waiter.wait(buffers)
        yield [native.mapped_bytes(buffer) for buffer in buffers]
        for buffer in buffers:
            native.unmap(buffer)
        self._staging = kept
