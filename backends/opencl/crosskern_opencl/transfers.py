"""Moves arrays between the host and a device. Large ones go through pinned memory, which is kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from crosskern.gpu import host
from crosskern.gpu.buffers import GpuBuffer, Read
from crosskern.ir.dtypes import Array


class Transfers:
    """For one thread at a time."""

    def __init__(self, queue: Any, *, spins: bool) -> None:
        self.queue, self._spins = queue, spins
        # To map on, since Ctrl-C could not end a wait behind the kernels.
        self._idle = cl.CommandQueue(queue.context)
        self._pinned: dict[tuple[str, int], Array] = {}
        # pyopencl waits for such an event when it is dropped, which Ctrl-C could not end.
        self._under_way: list[Any] = []

    def write(self, targets: Sequence[tuple[GpuBuffer, Array]]) -> None:
        """Send arrays to the start of buffers. They must not change before `settle` or `read`."""
        self.settle()  # in case the last wait was interrupted
        for number, (buffer, array) in enumerate(targets):
            data = host.as_bytes(array)
            if data.size >= host.LEAST_STAGED:
                host.copy(staged := self._stage(("up", number), data.size), data)
                data = staged
            self._send(buffer, data)

    def read(self, reads: Sequence[Read]) -> list[Array]:
        """Waits for all that was queued."""
        stages = [self._stage(("down", number), read.nbytes) for number, read in enumerate(reads)]
        for read, staged in zip(reads, stages, strict=True):
            self._send(staged, read.buffer)
        if not any(read.size for read in reads):
            self._under_way.append(cl.enqueue_marker(self.queue))
        self.settle()
        arrays = [np.empty(read.size, read.dtype) for read in reads]
        for array, staged in zip(arrays, stages, strict=True):
            host.copy(host.as_bytes(array), staged)
        return arrays

    def settle(self) -> None:
        """Start what is queued, and wait until no transfer touches the host's memory any more."""
        self.queue.flush()
        if self._under_way:
            last = self._under_way[-1]
            host.wait_until(lambda: last.command_execution_status <= 0, spins=self._spins)
            events, self._under_way = self._under_way, []
            cl.wait_for_events(events)  # which raises if one has failed

    def _send(self, target: Any, source: Any) -> None:
        if target.size and source.size:
            self._under_way.append(cl.enqueue_copy(self.queue, target, source, is_blocking=False))

    def _stage(self, key: tuple[str, int], size: int) -> Array:
        if key not in self._pinned or self._pinned[key].size < size:
            room = max(size, 16)
            buffer = cl.Buffer(self.queue.context, cl.mem_flags.ALLOC_HOST_PTR, room)
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned[key], _ = cl.enqueue_map_buffer(self._idle, buffer, flags, 0, room, np.uint8)
            self._idle.flush()  # which has the outgrown one to unmap
        return self._pinned[key][:size]
