"""A blueprint on its device, where it is bound to shapes and run."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..ir.backend import Run
from ..ir.dtypes import Array
from ..ir.sizes import Bound
from . import watchdog
from .arena import Held
from .blueprint import Blueprint
from .buffers import Copy, GpuBuffer, Read, padded
from .device import Device
from .faults import FAULT, error_of, require_sound, still_pending
from .watchdog import Work

D = TypeVar("D", bound=Device)

_SAMPLES = 5  # of a timeline


@dataclass(frozen=True, eq=False)
class Schedule:
    """What a program comes to at one shape."""

    parameters: Array
    work: list[Work]
    submits: list[list[Work]]  # the same work, as it is handed to the device
    grids: bytes  # equal for schedules that launch the same kernels with the same workgroups
    bytes: list[int]  # of the inputs, outputs and slots
    output_sizes: list[int]
    repeats: int  # of the work, which is then one submit


class Job(NamedTuple):
    """One run. Its buffers are numbered by `Graph.places`."""

    schedule: Schedule
    is_repeat: bool  # of the shape that last ran
    in_arena: dict[int, GpuBuffer]
    writes: list[tuple[GpuBuffer, Array]]  # before the steps
    tensors: dict[int, Held]  # the inputs that are on the device
    resident: Collection[int]  # the outputs that stay there, in new buffers
    copies: list[Copy]  # after the steps
    reads: list[Read]  # to wait for, at the end


class GpuProgram(ABC, Generic[D]):
    def __init__(self, device: D, blueprint: Blueprint) -> None:
        self.device, self.blueprint = device, blueprint
        self.steps, self.in_place = blueprint.steps, blueprint.in_place
        self.constants: dict[int, GpuBuffer] = {}  # sent while the first kernels are compiled
        self.fault: GpuBuffer = device.buffer(FAULT.itemsize) if blueprint.culprits else None
        self._bounds_words = np.array([step.bounds_word for step in self.steps], np.intp)
        self._first_rows = np.cumsum([0, *(len(step.kernels) for step in self.steps)])[:-1]
        self._outputs = range(blueprint.inputs, blueprint.inputs + len(blueprint.outputs))
        self._new_outputs = dict.fromkeys(place for place in self._outputs if place not in self.in_place)
        self._arena_number = {place: number for number, place in enumerate(blueprint.in_arena)}

        self._compiled: dict[int, Any] = {}  # by the kernel's number
        self._first_shape: list[int] = []  # as far as it decides the choices
        self._last: Schedule | None = None  # that ran, if it left no fault
        # Of the last shape: each step's choice, workgroups and operations, and its work.
        self._planned: tuple[Array, list[Any]] = np.full((len(self.steps), 3), -1), [None] * len(self.steps)

    @abstractmethod
    def _execute(self, job: Job) -> list[Any]:
        """Called under the lock. Returns a new `Held` per `job.resident`, or else an array per read."""

    @abstractmethod
    def _timed(self, schedule: Schedule, buffers: dict[int, GpuBuffer]) -> list[float]:
        """Called under the lock. Runs the submits, and returns the seconds of each part of their work."""

    def _is_bound_in_place(self, schedule: Schedule, place: int, is_input: bool) -> bool:
        """Whether steps use a tensor's own buffer. If not, it is copied to or from one of the arena's."""
        return True

    def __call__(self, bound: Bound) -> Run:
        return partial(self._run, self.schedule(bound))

    def timeline(self, bound: Bound, inputs: Sequence[Array]) -> list[float]:
        """The seconds of each step. A run leaves its inputs in the arena, so its steps can run again."""
        schedule, arena, seconds = self.schedule(bound), self.device.arena, [0.0] * len(self.steps)
        with self.device.opened(), self.device.lock:
            self._run(schedule, inputs, False)
            buffers = {place: arena.buffer(number, 0) for place, number in self._arena_number.items()}
            samples = [self._timed(schedule, buffers | self.constants) for _ in range(_SAMPLES)]
        for work, own in zip(chain(*schedule.submits), np.median(samples, 0).tolist(), strict=True):
            seconds[work.number] += own
        return seconds

    def schedule(self, bound: Bound) -> Schedule:
        """Python goes only through the steps whose work has changed since the last shape."""
        choices, parameters = self.blueprint.choices.at(bound), self.blueprint.parameters.at(bound)
        chosen = self.blueprint.launches.at(bound).reshape(-1, 6)[self._first_rows + choices]
        workgroups, rounds, threads, strips, loading, computing = chosen.T
        operations = threads * (rounds + strips) * (loading + computing)
        for number in np.flatnonzero((rounds > (most := self.device.most_rounds)) & (workgroups > 0))[:1]:
            raise self.steps[number].refusal(f"a loop is longer than this driver's {most:,} rounds")
        if not -(2**31) <= parameters.min(initial=0) <= parameters.max(initial=0) < 2**31:
            word = np.flatnonzero(parameters != parameters.astype(np.int32))[0]
            number = sum(step.first_word <= word for step in self.steps) - 1
            limit = f"{self.device.family}'s 32-bit limit"
            raise self.steps[number].refusal(f"a size of {parameters[word]:,} is past {limit}")

        self._prepare(bound, choices, workgroups)
        work = self._work(np.array([choices, workgroups, operations]).T)
        submits = watchdog.submits(work, self.device, workgroups.astype(float) @ operations)
        parameters = parameters.astype(np.int32)
        if self.device.passes_bounds:
            parameters[self._bounds_words + 1] = workgroups
            for part in reversed([part for submit in submits for part in submit]) if len(submits) > 1 else ():
                start = self.steps[part.number].bounds_word
                parameters[start : start + 2] = part.bounds
        (*sizes, repeats), grids = self.blueprint.sizes.at(bound), choices.tobytes() + workgroups.tobytes()
        count = len(sizes) - len(self._outputs)
        return Schedule(parameters, work, submits, grids, sizes[:count], sizes[count:], repeats)

    def _prepare(self, bound: Bound, choices: Array, workgroups: Array) -> None:
        """A second shape means that more will come: have every kernel ready that one of them could choose."""
        if len(self._compiled) == len(self.blueprint.kernels):
            return
        shape = [bound.dimensions[name] for name in self.blueprint.choices.distinct.dimensions]
        self._first_shape = self._first_shape or shape
        chosen = zip(self.steps, choices.tolist(), workgroups.tolist(), strict=True)
        needed = {step.kernels[choice] for step, choice, count in chosen if count}
        wanted = needed if shape == self._first_shape else set(range(len(self.blueprint.kernels)))
        if missing := wanted - self._compiled.keys():
            self._compile(missing)

    def _work(self, amounts: Array) -> list[Work]:
        """Of the steps that have any. Each has a row: its choice, its workgroups and their operations."""
        before, work = self._planned
        changed, work = np.flatnonzero((amounts != before).any(axis=1)), work.copy()
        for number, (choice, count, operations) in zip(
            changed.tolist(), amounts[changed].tolist(), strict=True
        ):
            kernel = self.steps[number].kernels[choice]
            work[number] = Work(number, self._compiled[kernel], count, operations) if count else None
        self._planned = amounts, work
        return list(filter(None, work))

    def _compile(self, numbers: Collection[int]) -> None:
        device, sources = self.device, self.blueprint.sources

        def compiled(number: int) -> Any:
            kernel = self.blueprint.kernels[number]
            sources[number] = sources.get(number) or device.printed(kernel)
            return device.compiled(kernel, sources[number])

        with device.opened(), ThreadPoolExecutor() as pool:
            try:
                results = pool.map(compiled, numbers)
            except RuntimeError:  # a pool takes no work once the main thread has ended
                results = map(compiled, numbers)
            self.constants = {
                place: device.constant(data) for place, data in self.blueprint.constants.items()
            }
            self._compiled |= dict(zip(numbers, results, strict=True))

    def _run(self, schedule: Schedule, inputs: Sequence[Array | Held], resident: bool) -> list[Any]:
        device = self.device
        if resident and not (
            schedule.work or self.in_place or any(getattr(v, "pending_faults", 0) for v in inputs)
        ):
            with device.opened():  # as when an empty cache gets its room
                return [device.hold(schedule.bytes[place]) for place in self._outputs]
        tensors = {place: value for place, value in enumerate(inputs) if isinstance(value, Held)}
        outputs, staying = self._outputs, self._new_outputs if resident else ()
        passing = (place for place in self._arena_number if place in tensors or place in staying)
        direct = {place for place in passing if self._is_bound_in_place(schedule, place, place in tensors)}
        with device.opened(), device.lock:
            inherited = [outcome for held in tensors.values() for outcome in held.pending_faults]
            buffers = {
                place: device.arena.buffer(number, padded(schedule.bytes[place]))
                for place, number in self._arena_number.items()
                if place not in direct
            }
            writes = [(buffers[p], value) for p, value in enumerate(inputs) if not isinstance(value, Held)]
            is_repeat, self._last = self._last is schedule, None
            if self.fault and not is_repeat:
                writes.append((self.fault, np.zeros(1, FAULT)))
            job = Job(schedule, is_repeat, buffers, writes, tensors, staying, [], [])
            if resident:
                if self.fault:
                    outcome, noting = device.ledger.enter(self.fault, self.blueprint.culprits)
                    inherited.append(outcome)
                    job.copies.extend(noting)
                new = iter(self._execute(job))
                pasts = (tensors[self.in_place[p]] if p in self.in_place else None for p in outputs)
                results = [
                    Held(past.buffer, past.size, (), past.owner or past) if past else next(new)
                    for past in pasts
                ]
                if inherited:
                    carried = still_pending(inherited)
                    for held in results:
                        held.pending_faults = carried
            else:
                dtypes = self.blueprint.outputs
                job.reads.extend(map(Read, (buffers[p] for p in outputs), schedule.output_sizes, dtypes))
                job.reads.extend([Read(self.fault, 1, FAULT)] if self.fault else [])
                job.reads.extend(entries := device.ledger.reads(inherited))
                results = self._execute(job)
                if entries:
                    device.ledger.settle(results.pop())
                require_sound(inherited)
                if self.fault and (fault := results.pop()[0]):
                    raise error_of(int(fault), self.blueprint.culprits)
            self._last = schedule
        return results
