"""A run is one pass and one submit, unless it takes long. While many steps run, their next run is encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crosskern.gpu import program
from crosskern.gpu.arena import Attachments, Held
from crosskern.gpu.buffers import Copy, GpuBuffer
from crosskern.gpu.dispatch import Dispatch
from crosskern.gpu.program import GpuStep, Job, Schedule
from crosskern.gpu.watchdog import Work
from crosskern.ir.graph import Graph

from . import native
from .device import UNIFORM, Device

_GRID_SIDE = 65535  # workgroups
_LONG_PROGRAM = 8  # steps, from which on it pays to encode a run while the one before is under way
_MOST_COPIED = 4 << 20  # bytes of an output: a copy of more takes longer than binding its tensor does
_MOST_QUEUED = 64  # submits of one run, since Metal has only so many command buffers


@dataclass(frozen=True)
class _Encoded:
    """One run's commands, and what they write to."""

    schedule: Schedule
    earlier: list[list[native.Work]]  # the passes of all submits but the last, which are encoded in turn
    commands: Any  # of the last
    tensors: dict[int, Held]  # by place: the outputs, if they stay on the device
    copies: list[Copy]  # to the staging buffers


class WebGpuProgram(program.GpuProgram[Device]):
    alignment = 64  # that of a uniform's binding
    passes_bounds = True  # a grid may have a few workgroups too many

    def __init__(self, device: Device, graph: Graph, dispatches: Sequence[Dispatch]) -> None:
        super().__init__(device, graph, dispatches)
        self._uniforms = device.buffer(4 * max((step.words.stop for step in self.steps), default=0), UNIFORM)

    def _is_bound_in_place(self, schedule: Schedule, place: int, is_input: bool) -> bool:
        """A long program has its tensors copied in and out, so that its bind groups do not depend on them."""
        return len(schedule.work) < _LONG_PROGRAM or (not is_input and schedule.bytes[place] > _MOST_COPIED)

    def _execute(self, job: Job) -> list[Any]:
        device, transfers = self.device.handle, self.device.transfers
        are_set = job.is_repeat and len(job.schedule.submits) == 1
        parameters = [] if are_set else [(self._uniforms, job.schedule.parameters)]
        arriving = transfers.write(job.writes + parameters) + [
            Copy(held.buffer, 0, job.in_arena[place], 0, held.size)
            for place, held in job.tensors.items()
            if place in job.in_arena
        ]
        leaving = transfers.plan_reads(job.reads)
        attached = self.device.arena.attachments.setdefault(self, Attachments())
        run, attached.ahead = attached.ahead, None
        if run is None or (run.schedule, bool(run.tensors), run.copies) != (
            job.schedule,
            bool(job.resident),
            leaving,
        ):
            run = self._encode(attached, job, leaving)
        before, after = (
            [native.encode(device, copies)] if copies else [] for copies in (arriving, job.copies)
        )
        for number, passes in enumerate(run.earlier):
            native.submit(device, [*before, native.encode(device, (), passes)])
            before = []
            if number % _MOST_QUEUED == _MOST_QUEUED - 1:
                self.device.fetch([])
            self._aim(job.schedule.submits[number + 1][0])
        native.submit(device, [*before, run.commands, *after])
        if job.is_repeat and len(job.schedule.work) >= _LONG_PROGRAM:
            attached.ahead = self._encode(attached, job, leaving)
        return list(run.tensors.values()) if job.resident else transfers.read(job.reads, leaving)

    def _aim(self, part: Work) -> None:
        """Tell a step's kernel where its part in the next submit begins and ends."""
        word = self.steps[part.number].bounds_word
        native.write(self.device.handle, self._uniforms, 4 * word, np.array(part.bounds, "u4").view("u1"))

    def _encode(self, attached: Attachments, job: Job, leaving: list[Copy]) -> _Encoded:
        in_arena = job.in_arena
        outputs = {place: self.device.hold(job.schedule.bytes[place]) for place in job.resident}
        passing = {p: held.buffer for p, held in (job.tensors | outputs).items() if p not in in_arena}
        out = [
            Copy(in_arena[p], 0, held.buffer, 0, held.size) for p, held in outputs.items() if p in in_arena
        ]
        buffers = in_arena | passing | self.constants

        def dispatch(work: Work) -> native.Work:
            step = self.steps[work.number]
            lasts = passing.keys().isdisjoint(step.places)
            if not (kept := lasts and attached.bindings.get(work.number)):
                bound = [buffers[place] for place in step.places]
                kept = bound, self._bind_group(step, bound)
                if lasts:
                    attached.bindings[work.number] = kept
            rows = -(-work.workgroups // _GRID_SIDE)
            return work.compiled, kept[1], -(-work.workgroups // rows), rows

        *earlier, last = (list(map(dispatch, submit)) for submit in job.schedule.submits)
        commands = native.encode(self.device.handle, (), last, out + leaving)
        return _Encoded(job.schedule, earlier, commands, outputs, leaving)

    def _bind_group(self, step: GpuStep, buffers: list[GpuBuffer]) -> Any:
        uniform = self._uniforms, 4 * step.words.start, 4 * (step.words.stop - step.words.start)
        storage = [(buffer, 0, buffer.size) for buffer in (*buffers, *[self.fault] * step.faults)]
        outputs = step.kernels[0].outputs
        layout = self.device.layout(len(buffers) - outputs, outputs + step.faults)
        return native.bind_group(self.device.handle, layout, [uniform, *storage])
