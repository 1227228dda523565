"""A run queues each step's kernel in turn. A step's parameters are its first argument, by value."""

from typing import Any

from crosskern.gpu import program
from crosskern.gpu.program import Job

from .device import Device


class OpenClProgram(program.GpuProgram[Device]):
    def _execute(self, job: Job) -> list[Any]:
        device, queue, parameters = self.device, self.device.queue, job.schedule.parameters
        outputs = {place: device.hold(job.schedule.bytes[place]) for place in job.resident}
        buffers = (
            job.in_arena | self.constants | {p: held.buffer for p, held in (job.tensors | outputs).items()}
        )
        device.transfers.write(job.writes)
        for count, submit in enumerate(job.schedule.submits):
            if count:
                queue.flush()
            for number, (kernel, threads), workgroups, _, first in submit:
                step = self.steps[number]
                arguments = [buffers[place] for place in step.places] + [self.fault] * step.faults
                sizes, offset = ((workgroups * threads,), (threads,)), (first * threads,) if first else None
                event = kernel(queue, *sizes, parameters[step.words], *arguments, global_offset=offset)
                if device.events is not None:
                    device.events.append(event)
        device.copy(job.copies)
        if not job.resident:
            return device.transfers.read(job.reads)
        device.transfers.settle()
        return list(outputs.values())
