"""Moves arrays between the host and a device, through staging buffers that are kept."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import wgpu

from crosskern.ir.dtypes import Array, DType

from . import native
from .native import Copy

_SHARE = 2 << 20  # bytes: the least that repays waking a thread to copy it
_MOST_THREADS = min(8, os.cpu_count() or 1)


class Read(NamedTuple):
    buffer: Any
    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def padded(size: int) -> int:
    """A buffer holds whole vectors, and at least one: a binding of size 0 would abort the process."""
    return max(-(-size // 16) * 16, 16)


class Transfers:
    """For one thread at a time. The nth array of a run goes through the nth staging buffer."""

    def __init__(self, device: Any, spin_seconds: float) -> None:
        self._device = device
        self._mapper = native.Mapper(device, spin_seconds)
        self._copiers = ThreadPoolExecutor(_MOST_THREADS, "crosskern")
        self._staging: dict[tuple[int, int], Any] = {}

    def wait(self) -> None:
        self._mapper.wait()

    def write(self, targets: Sequence[tuple[Any, Array]]) -> list[Copy]:
        """Send flat arrays to the start of buffers. The copies that it returns must be submitted next."""
        copies: list[Copy] = []
        for buffer, flat in targets:
            data = flat.reshape(-1).view(np.uint8)
            if data.size >= 2 * _SHARE:
                staging = self._stage(
                    wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC, len(copies), data.size
                )
                with self._mapped([staging]) as [memory]:
                    self._copy(memory[: data.size], data)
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
        arrays = [np.empty(read.size, read.dtype) for read in reads]
        if reads:
            with self._mapped([copy.target for copy in copies]) as memories:
                for array, memory in zip(arrays, memories, strict=True):
                    self._copy(array.view(np.uint8), memory[: array.nbytes])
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
        self._mapper.map(buffers)
        yield [native.mapped_bytes(buffer) for buffer in buffers]
        for buffer in buffers:
            native.unmap(buffer)
        self._staging = kept

    def _copy(self, target: Array, source: Array) -> None:
        """One thread cannot fill the bus, nor take the page faults of a new array fast enough."""
        threads = min(source.size // _SHARE, _MOST_THREADS)
        if threads < 2:
            target[...] = source
            return
        first, *rest = zip(np.array_split(target, threads), np.array_split(source, threads), strict=True)
        others = [self._copiers.submit(np.copyto, *part) for part in rest]
        try:
            np.copyto(*first)
        finally:
            wait(others)
