"""A compiled graph: its kernels, their parameters and their buffers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..ir.backend import Run
from ..ir.dtypes import Array
from ..ir.errors import Unsupported
from ..ir.graph import Graph
from ..ir.sizes import Bound, Size, typical
from ..ir.tables import Formulas, Table
from . import watchdog
from .arena import Held
from .buffers import Copy, GpuBuffer, Read, padded
from .device import Device
from .dispatch import Dispatch, Kernel
from .faults import FAULT, error_of, require_sound, still_pending
from .watchdog import Work

D = TypeVar("D", bound=Device)


class GpuStep(NamedTuple):
    places: list[int]  # of its bindings
    words: slice  # of the parameters
    kernels: list[Kernel]  # by choice
    faults: bool
    strip_operations: int

    @property
    def bounds_word(self) -> int:
        return int(self.words.start) + len(self.kernels[0].parameters)


@dataclass(frozen=True, eq=False)
class Schedule:
    """What a program comes to at one shape."""

    parameters: Array
    work: list[Work]
    submits: list[list[Work]]  # the same work, as it is handed to the device
    grids: bytes  # equal for schedules that launch the same kernels with the same workgroups
    bytes: list[int]  # of the inputs, outputs and slots
    output_sizes: list[int]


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
    alignment = 1  # of each step's parameters, in words
    passes_bounds = False  # whether two words follow them: the first workgroup that runs, and the end

    def __init__(self, device: D, graph: Graph, dispatches: Sequence[Dispatch]) -> None:
        self.device, self._graph, self._dispatches = device, graph, dispatches
        # What is written in place goes by the place of its input.
        places = graph.places | {view.buffer: place for place, view in enumerate(graph.inputs)}
        self.constants = {places[b]: device.constant(b.data) for b in graph.constants if b.data is not None}
        words: list[Size] = []
        self.steps: list[GpuStep] = []
        for number, dispatch in enumerate(dispatches):
            parameters, kernels = dispatch.kernels(number, device.most_parameters)
            if len(parameters) > device.most_parameters:
                raise self._refusal(number, f"it has more than {device.most_parameters} sizes that are free")
            start = len(words)
            words += [*parameters, *[0, 0] * self.passes_bounds]
            words += [0] * (-len(words) % self.alignment)
            if kernels[0].bindings + dispatch.faults > device.most_bindings:
                most = device.most_bindings - dispatch.faults
                raise Unsupported(f"{graph.nodes[number].label}: it takes more than {most} buffers; use cpu")
            bound = {
                access.binding: view for access, view in zip(kernels[0].views, dispatch.views, strict=True)
            }
            own = [places[view.buffer] for view in bound.values()]
            operations = watchdog.strip_operations(graph.nodes[number], dispatch)
            self.steps.append(GpuStep(own, slice(start, len(words)), kernels, dispatch.faults, operations))
        self._parameters = Table.of(words)
        self._bounds_words = np.array([step.bounds_word for step in self.steps], np.intp)
        self._choices = Table.of([dispatch.choice for dispatch in dispatches])
        # Each launch has a row, and each step chooses among its own rows.
        self._first_rows = np.cumsum([0, *(len(dispatch.launches) for dispatch in dispatches)])[:-1]
        rows = (
            (each.workgroups, each.rounds, each.threads, each.strips, step.strip_operations, each.operations)
            for step, dispatch in zip(self.steps, dispatches, strict=True)
            for each in dispatch.launches
        )
        self._launches = Table.of([size for row in rows for size in row])
        # Without their operands, so that a tensor that may yet raise an error holds no weights.
        self._culprits = {
            n: replace(graph.nodes[n], operands=()) for n, s in enumerate(self.steps) if s.faults
        }
        self.fault: GpuBuffer = device.buffer(FAULT.itemsize) if self._culprits else None

        sizes = [view.buffer.nbytes for view in (*graph.inputs, *graph.outputs)] + graph.slot_bytes
        self._sizes = Formulas.of([*sizes, *(view.buffer.size for view in graph.outputs)])
        # By place: the outputs that are written in place, and their inputs.
        self.in_place = {len(graph.inputs) + output: source for output, source in graph.in_place.items()}
        self._outputs = range(len(graph.inputs), len(graph.inputs) + len(graph.outputs))
        self._new_outputs = dict.fromkeys(place for place in self._outputs if place not in self.in_place)
        # By size, so that each program's large buffers are the arena's large ones.
        others = set(range(len(sizes))) - {*self.in_place, *self.in_place.values()}
        by_size = sorted(others, key=lambda place: (-typical(sizes[place]), place))
        self._arena_number = {place: number for number, place in enumerate(by_size)}

        self._compiled: dict[tuple[int, int], Any] = {}  # by step and choice
        self._has_all = False
        self._last: Schedule | None = None  # that ran, if it left no fault
        # Of the last shape: each step's choice, workgroups and operations, and its work.
        self._planned: tuple[Array, list[Any]] = np.full((len(dispatches), 3), -1), [None] * len(dispatches)

    @abstractmethod
    def _execute(self, job: Job) -> list[Any]:
        """Called under the lock. Returns a new `Held` per `job.resident`, or else an array per read."""

    def _is_bound_in_place(self, schedule: Schedule, place: int, is_input: bool) -> bool:
        """Whether steps use a tensor's own buffer. If not, it is copied to or from one of the arena's."""
        return True

    def __call__(self, bound: Bound) -> Run:
        """Python goes only through the steps whose work has changed since the last shape."""
        choices, parameters = self._choices.at(bound), self._parameters.at(bound)
        chosen = self._launches.at(bound).reshape(-1, 6)[self._first_rows + choices]
        workgroups, rounds, threads, strips, loading, computing = chosen.T
        operations = threads * (rounds + strips) * (loading + computing)
        for number in np.flatnonzero((rounds > (most := self.device.most_rounds)) & (workgroups > 0))[:1]:
            raise self._refusal(number, f"a loop is longer than this driver's {most:,} rounds")
        if not -(2**31) <= parameters.min(initial=0) <= parameters.max(initial=0) < 2**31:
            word = np.flatnonzero(parameters != parameters.astype(np.int32))[0]
            number = sum(step.words.start <= word for step in self.steps) - 1
            limit = f"{self.device.family}'s 32-bit limit"
            raise self._refusal(number, f"a size of {parameters[word]:,} is past {limit}")

        work = self._work(np.array([choices, workgroups, operations]).T)
        submits = watchdog.submits(work, self.device, workgroups.astype(float) @ operations)
        parameters = parameters.astype(np.int32)
        if self.passes_bounds:
            parameters[self._bounds_words + 1] = workgroups
            for part in reversed([part for submit in submits for part in submit]) if len(submits) > 1 else ():
                start = self.steps[part.number].bounds_word
                parameters[start : start + 2] = part.bounds
        sizes, grids = self._sizes.at(bound), choices.tobytes() + workgroups.tobytes()
        count = len(sizes) - len(self._outputs)
        return partial(self._run, Schedule(parameters, work, submits, grids, sizes[:count], sizes[count:]))

    def _work(self, amounts: Array) -> list[Work]:
        """Of the steps that have any. Each has a row: its choice, its workgroups and their operations."""
        # A second shape means that more will come: have every kernel ready that one of them could choose.
        if not self._compiled:
            self._compile([(n, choice) for n, (choice, count, _) in enumerate(amounts.tolist()) if count])
        elif not self._has_all:
            self._compile([(n, c) for n, step in enumerate(self.steps) for c in range(len(step.kernels))])
            self._has_all = True
        before, work = self._planned
        changed, work = np.flatnonzero((amounts != before).any(axis=1)), work.copy()
        for number, (choice, count, operations) in zip(
            changed.tolist(), amounts[changed].tolist(), strict=True
        ):
            work[number] = Work(number, self._compiled[number, choice], count, operations) if count else None
        self._planned = amounts, work
        return list(filter(None, work))

    def _refusal(self, number: int, reason: str) -> Unsupported:
        return Unsupported(f"{self._graph.nodes[number].label}: {reason}; use smaller tensors, or cpu")

    def _compile(self, choices: list[tuple[int, int]]) -> None:
        kernels = [self.steps[number].kernels[choice] for number, choice in choices]
        distinct = list(dict.fromkeys(kernels))
        with self.device.opened(), ThreadPoolExecutor() as pool:
            try:
                results = pool.map(self.device.compiled, distinct)
            except RuntimeError:  # a pool takes no work once the main thread has ended
                results = map(self.device.compiled, distinct)
            compiled = dict(zip(distinct, results, strict=True))
        self._compiled.update(zip(choices, map(compiled.get, kernels), strict=True))

    def _run(self, schedule: Schedule, inputs: Sequence[Array | Held], resident: bool) -> list[Any]:
        device = self.device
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
                    outcome, noting = device.ledger.enter(self.fault, self._culprits)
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
                dtypes = (view.dtype for view in self._graph.outputs)
                job.reads.extend(map(Read, (buffers[p] for p in outputs), schedule.output_sizes, dtypes))
                job.reads.extend([Read(self.fault, 1, FAULT)] if self.fault else [])
                job.reads.extend(entries := device.ledger.reads(inherited))
                results = self._execute(job)
                if entries:
                    device.ledger.settle(results.pop())
                require_sound(inherited)
                if self.fault and (fault := results.pop()[0]):
                    raise error_of(int(fault), self._culprits)
            self._last = schedule
        return results
