"""A run queues each step's kernel in turn. A step's parameters are its first argument, by value."""

from collections import deque
from functools import partial
from itertools import repeat
from typing import Any

import pyopencl as cl

from crosskern.gpu import program
from crosskern.gpu.buffers import GpuBuffer
from crosskern.gpu.program import Job, Schedule

from .device import Device


class OpenClProgram(program.GpuProgram[Device]):
    def _execute(self, job: Job) -> list[Any]:
        device = self.device
        outputs = {place: device.hold(job.schedule.bytes[place]) for place in job.resident}
        buffers = (
            job.in_arena | self.constants | {p: held.buffer for p, held in (job.tensors | outputs).items()}
        )
        device.transfers.write(job.writes)
        (self._queue if job.schedule.repeats == 1 else self._repeat)(job.schedule, buffers, device.queue)
        device.copy(job.copies)
        if not job.resident:
            return device.transfers.read(job.reads)
        device.transfers.settle()
        return list(outputs.values())

    def _arguments(self, number: int, schedule: Schedule, buffers: dict[int, GpuBuffer]) -> list[Any]:
        step = self.steps[number]
        parameters = schedule.parameters[step.first_word : step.end_word]
        return [parameters, *map(buffers.__getitem__, step.places), *[self.fault] * step.faults]

    def _queue(self, schedule: Schedule, buffers: dict[int, GpuBuffer], queue: Any) -> list[Any]:
        events = []
        for count, submit in enumerate(schedule.submits):
            if count:
                queue.flush()
            for number, (kernel, threads), workgroups, _, first in submit:
                sizes, offset = ((workgroups * threads,), (threads,)), (first * threads,) if first else None
                arguments = self._arguments(number, schedule, buffers)
                events.append(kernel(queue, *sizes, *arguments, global_offset=offset))
        return events

    def _timed(self, schedule: Schedule, buffers: dict[int, GpuBuffer]) -> list[float]:
        return self.device.seconds(partial(self._queue, schedule, buffers))

    def _repeat(self, schedule: Schedule, buffers: dict[int, GpuBuffer], queue: Any) -> None:
        """Each step gets a kernel of its own to hold its arguments, so that no Python runs between them."""
        launches = []
        for number, (kernel, threads), workgroups, _, _ in schedule.work:
            own = cl.Kernel(kernel.program, "run")
            for place, argument in enumerate(self._arguments(number, schedule, buffers)):
                own.set_arg(place, argument)
            launches.append((own, (workgroups * threads,), (threads,)))
        columns = (column * schedule.repeats for column in zip(*launches, strict=True))
        deque(map(cl.enqueue_nd_range_kernel, repeat(queue), *columns), 0)
