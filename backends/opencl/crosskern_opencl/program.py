"""A run queues each step's kernel in turn. A step's parameters are its first argument, by value."""

from typing import Any

import pyopencl as cl

from crosskern.gpu import program
from crosskern.gpu.program import Job

from .device import Device


class Program(program.Program[Device]):
    def _execute(self, job: Job) -> list[Any]:
        device, queue, parameters = self.device, self.device.queue, job.shape.parameters
        outputs = {place: device.hold(job.shape.bytes[place]) for place in job.resident}
        buffers = (
            job.in_arena | self.constants | {p: held.buffer for p, held in (job.tensors | outputs).items()}
        )
        device.transfers.write(job.writes)
        for step, _, (kernel, threads), workgroups in job.shape.work:
            arguments = [buffers[place] for place in step.places] + [self.fault] * step.faults
            event = kernel(queue, (workgroups * threads,), (threads,), parameters[step.words], *arguments)
            if device.events is not None:
                device.events.append(event)
        for source, start, target, offset, size in job.copies:
            cl.enqueue_copy(queue, target, source, src_offset=start, dst_offset=offset, byte_count=size)
        if not job.resident:
            return device.transfers.read(job.reads)
        device.transfers.settle()
        return list(outputs.values())
