"""A run is one pass and one submit, unless it is long or new. While it runs, its next run is encoded."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crosskern.gpu import program
from crosskern.gpu.arena import Attachments, Held
from crosskern.gpu.blueprint import Blueprint, GpuStep
from crosskern.gpu.buffers import Copy, GpuBuffer
from crosskern.gpu.program import Job, Schedule
from crosskern.gpu.watchdog import Work

from . import native
from .device import UNIFORM, Device

_GRID_SIDE = 65535  # workgroups
_LONG_PROGRAM = 8  # steps, from which on it pays to encode a run while the one before is under way
_MOST_COPIED = 4 << 20  # bytes of an output: a copy of more takes longer than binding its tensor does
_PART = 48  # dispatches, beside whose encoding a submit costs little
_MOST_QUEUED = 64  # submits of one run, since Metal has only so many command buffers


@dataclass(frozen=True)
class _Passes:
    """A run's dispatches. They serve any shape with the same grids, since its sizes are in the uniforms."""

    grids: object
    buffers: dict[int, GpuBuffer]  # by place, but for the constants
    submits: list[native.Pass]


@dataclass(frozen=True)
class _Encoded:
    """One run's commands, and what they write to."""

    premises: tuple[object, ...]  # it serves any run that has the same
    head: list[native.Pass]  # of a run that is due: the device starts on each while the next is encoded
    earlier: list[native.Pass]  # of all submits but the last, which are encoded in turn
    commands: Callable[[], Any]  # of the last, once they are ready
    tensors: dict[int, Held]  # by place: the outputs, if they stay on the device


def _grids(schedule: Schedule) -> object:
    return (schedule.grids, schedule.repeats) if len(schedule.submits) == 1 else schedule


class WebGpuProgram(program.GpuProgram[Device]):
    def __init__(self, device: Device, blueprint: Blueprint) -> None:
        super().__init__(device, blueprint)
        self._uniforms = device.buffer(4 * max((step.end_word for step in self.steps), default=0), UNIFORM)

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
        given = job.in_arena | {p: held.buffer for p, held in job.tensors.items() if p not in job.in_arena}
        premises = _grids(job.schedule), given, [job.schedule.bytes[p] for p in job.resident], leaving
        before, after = (
            [native.encode(device, copies)] if copies else [] for copies in (arriving, job.copies)
        )
        if run is None or run.premises != premises:
            run = self._encode(attached, job, given, leaving, premises, is_due=True)
        for part in run.head:
            native.submit(device, [*before, native.encode(device, (), part)])
            before = []
        for number, passes in enumerate(run.earlier):
            native.submit(device, [*before, native.encode(device, (), passes)])
            before = []
            if number % _MOST_QUEUED == _MOST_QUEUED - 1:
                self.device.fetch([])
            self._aim(job.schedule.submits[number + 1][0])
        native.submit(device, [*before, run.commands(), *after])
        # A decoder's next token has another shape, and mostly the same premises.
        if (
            (job.is_repeat or self.in_place)
            and job.schedule.repeats == 1
            and len(job.schedule.work) >= _LONG_PROGRAM
        ):
            attached.ahead = self._encode(attached, job, given, leaving, premises)
        return list(run.tensors.values()) if job.resident else transfers.read(job.reads, leaving)

    def _timed(self, schedule: Schedule, buffers: dict[int, GpuBuffer]) -> list[float]:
        seconds = []
        passes = self._passes(Attachments(), schedule, buffers, ())
        for submit, own in zip(schedule.submits, passes.submits, strict=True):
            if submit:
                self._aim(submit[0])
                seconds += self.device.seconds(own.dispatches)
        return seconds

    def _aim(self, part: Work) -> None:
        """Tell a step's kernel where its part in the next submit begins and ends."""
        word = self.steps[part.number].bounds_word
        native.write(self.device.handle, self._uniforms, 4 * word, np.array(part.bounds, "u4").view("u1"))

    def _encode(
        self,
        attached: Attachments,
        job: Job,
        given: dict[int, GpuBuffer],
        leaving: list[Copy],
        premises: tuple[object, ...],
        is_due: bool = False,
    ) -> _Encoded:
        in_arena = job.in_arena
        outputs = {place: self.device.hold(job.schedule.bytes[place]) for place in job.resident}
        out = [
            Copy(in_arena[p], 0, held.buffer, 0, held.size) for p, held in outputs.items() if p in in_arena
        ]
        buffers = given | {place: held.buffer for place, held in outputs.items() if place not in in_arena}
        passes = attached.passes
        if passes is None or (passes.grids, passes.buffers) != (_grids(job.schedule), buffers):
            passing = buffers.keys() - in_arena.keys() - set(self.in_place.values())
            passes = self._passes(attached, job.schedule, buffers, passing)
        *earlier, last = passes.submits
        head: list[native.Pass] = []
        if (
            is_due
            and not earlier
            and job.schedule.repeats == 1
            and _PART < len(last.dispatches) <= _PART * _MOST_QUEUED
        ):
            starts = range(0, len(last.dispatches), _PART)
            *head, last = [native.Pass(last.dispatches[start : start + _PART], 1) for start in starts]
        commands = (
            native.encode_ahead(self.device.handle, last, out + leaving)
            if not is_due
            else partial(native.encode, self.device.handle, (), last, out + leaving)
        )
        return _Encoded(premises, head, earlier, commands, outputs)

    def _passes(
        self, attached: Attachments, schedule: Schedule, own: dict[int, GpuBuffer], passing: Collection[int]
    ) -> _Passes:
        """The bind groups of a tensor that is only `passing` are not kept, as they would keep its memory."""
        buffers = own | self.constants

        def dispatch(work: Work) -> tuple[Any, Any, int, int]:
            step = self.steps[work.number]
            bound, kept = [buffers[place] for place in step.places], attached.bindings.get(work.number)
            if not kept or kept[0] != bound:
                kept = bound, self._bind_group(step, bound)
                if not any(place in passing for place in step.places):
                    attached.bindings[work.number] = kept
            rows = -(-work.workgroups // _GRID_SIDE)
            return work.compiled, kept[1], -(-work.workgroups // rows), rows

        submits = [native.Pass(list(map(dispatch, submit)), schedule.repeats) for submit in schedule.submits]
        passes = _Passes(_grids(schedule), own, submits)
        attached.passes = None if passing else passes
        return passes

    def _bind_group(self, step: GpuStep, buffers: list[GpuBuffer]) -> Any:
        uniform = self._uniforms, 4 * step.first_word, 4 * (step.end_word - step.first_word)
        storage = [(buffer, 0, buffer.size) for buffer in (*buffers, *[self.fault] * step.faults)]
        layout = self.device.layout(len(buffers) - step.outputs, step.outputs + step.faults)
        return native.bind_group(self.device.handle, layout, [uniform, *storage])
