"""A run queues each step's kernel in turn. A step's parameters are its first argument, by value."""

from collections import deque
from collections.abc import Set
from functools import partial
from itertools import starmap
from typing import Any

import pyopencl as cl

from crosskern.gpu import program
from crosskern.gpu.arena import Attachments
from crosskern.gpu.buffers import GpuBuffer
from crosskern.gpu.program import Job, Schedule

from .device import MAKING_KERNELS, Device


class OpenClProgram(program.GpuProgram[Device]):
    def _execute(self, job: Job) -> list[Any]:
        device = self.device
        outputs = {place: device.hold(job.schedule.bytes[place]) for place in job.resident}
        buffers = (
            job.in_arena | self.constants | {p: held.buffer for p, held in (job.tensors | outputs).items()}
        )
        device.transfers.write(job.writes)
        schedule = job.schedule
        if len(schedule.submits) == 1 and (job.is_repeat or self.in_place):
            passing = (job.tensors | outputs).keys() - set(self.in_place.values())
            self._queue_again(schedule, buffers, passing)
        else:
            self._queue(schedule, buffers, device.queue)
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

    def _queue_again(self, schedule: Schedule, buffers: dict[int, GpuBuffer], passing: Set[int]) -> None:
        """Setting a kernel's arguments costs as much as queueing it, so each step has one that keeps them."""
        attached = self.device.arena.attachments.setdefault(self, Attachments())
        queue, words, launches = self.device.queue, schedule.parameters.tobytes(), {}
        for number, (shared, threads), workgroups, _, _ in schedule.work:
            step = self.steps[number]
            bound = [*map(buffers.__getitem__, step.places)]
            parameters = words[4 * step.first_word : 4 * step.end_word]
            old, (origin, kernel, their_parameters) = attached.bindings.pop(number, ([], (None, None, None)))
            if origin is not shared:
                with MAKING_KERNELS:
                    old, kernel, their_parameters = [], cl.Kernel(shared.program, "run"), None
            if parameters != their_parameters:
                kernel.set_arg(0, parameters)
            if old != bound:
                for place, buffer in enumerate([*bound, *[self.fault] * step.faults], 1):
                    kernel.set_arg(place, buffer)
            # A tensor's buffer is not noted, as that would keep its memory.
            attached.bindings[number] = (
                bound if passing.isdisjoint(step.places) else [],
                (shared, kernel, parameters),
            )
            launches[number] = queue, kernel, (workgroups * threads,), (threads,)
            cl.enqueue_nd_range_kernel(*launches[number])
        # A loop's other turns, with no Python between them.
        deque(starmap(cl.enqueue_nd_range_kernel, [*launches.values()] * (schedule.repeats - 1)), 0)
