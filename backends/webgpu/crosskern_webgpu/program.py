"""A compiled graph: pipelines, their parameters and their buffers. A run is one pass and one submit."""

import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from crosskern.ir.backend import Run
from crosskern.ir.dtypes import Array
from crosskern.ir.errors import Unsupported
from crosskern.ir.graph import Graph
from crosskern.ir.sizes import Bound, Size, Table, typical

from .gpu import UNIFORM, Gpu, GpuBuffer, padded
from .shader import Dispatch, Shader

_UNIFORM_ALIGNMENT = 64  # words
_GRID_SIDE = 65535  # workgroups
_FAULT = np.dtype("uint32")


class Held:
    """A tensor's buffer, which goes back to the device's spares when the tensor dies."""

    def __init__(self, gpu: Gpu, buffer: GpuBuffer) -> None:
        self.buffer = buffer
        weakref.finalize(self, gpu.give_back, buffer).atexit = False


class Arena:
    """The buffers that runs work in. The queue runs them in turn, so all programs share one arena."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.buffers: dict[int, GpuBuffer] = {}
        # Here and not in the programs, so that a buffer that is outgrown is freed.
        self.bind_groups: weakref.WeakKeyDictionary[Program, dict[int, Any]] = weakref.WeakKeyDictionary()

    def buffer(self, number: int, size: int) -> GpuBuffer:
        old = self.buffers.get(number)
        if old is None or old.size < size:
            doubled = min(2 * old.size, self._gpu.most_bytes) if old else 0  # so that it seldom grows again
            self.buffers[number] = self._gpu.buffer(max(size, doubled))
            for program, groups in self.bind_groups.items():
                for step in program.steps_using.get(number, ()):
                    groups.pop(step, None)
        return self.buffers[number]


@dataclass(frozen=True, eq=False)
class _Shape:
    """What a program comes to at one shape."""

    parameters: Array
    launches: list[tuple[int, Any, int, int]]  # the step, its pipeline, and the grid of workgroups
    bytes: list[int]  # of the inputs, outputs and slots
    output_sizes: list[int]


class Program:
    def __init__(self, gpu: Gpu, arena: Arena, graph: Graph, dispatches: Sequence[Dispatch]) -> None:
        self._gpu, self._arena, self._graph, self._dispatches = gpu, arena, graph, dispatches
        words: list[Size] = []
        self._ranges: list[tuple[int, int]] = []  # of each step's parameters, in words
        self._shaders: list[list[Shader]] = []
        for number, dispatch in enumerate(dispatches):
            parameters = dispatch.parameters(number)
            padding = -len(parameters) % _UNIFORM_ALIGNMENT
            self._ranges.append((len(words), len(parameters) + padding))
            words += [*parameters.values(), *[0] * padding]
            self._shaders.append(dispatch.shaders(list(parameters)))
        self._parameters = Table(words)
        self._uniforms = gpu.buffer(4 * len(words), UNIFORM)
        self._fault = gpu.buffer(_FAULT.itemsize) if any(dispatch.faults for dispatch in dispatches) else None

        places = graph.places
        self._places = [[places[view.buffer] for view in dispatch.views] for dispatch in dispatches]
        self._users = {
            place: node.label for node, used in zip(graph.nodes, self._places, strict=True) for place in used
        }
        self._bytes = [view.buffer.nbytes for view in (*graph.inputs, *graph.outputs)] + graph.slot_bytes
        # By size, so that each program's large buffers are the arena's large ones.
        by_size = sorted(range(len(self._bytes)), key=lambda place: -typical(self._bytes[place]))
        self._arena_number = {place: number for number, place in enumerate(by_size)}
        self.steps_using = {
            number: [step for step, used in enumerate(self._places) if place in used]
            for place, number in self._arena_number.items()
        }
        self._constants = [
            gpu.upload(b.data, self._users[places[b]]) for b in graph.constants if b.data is not None
        ]

        self._pipelines: dict[Shader, Any] = {}
        self._loaded: _Shape | None = None  # whose parameters are in the uniforms

    def __call__(self, bound: Bound) -> Run:
        sizes = list(map(bound, self._bytes))
        for place, size in enumerate(sizes):
            self._gpu.require_room(size, self._users.get(place, "run"))
        parameters = self._parameters.at(bound)
        chosen = []
        for step, dispatch in enumerate(self._dispatches):
            choice = bound(dispatch.choice)
            launch = dispatch.launches[choice]
            if workgroups := bound(launch.workgroups):
                if bound(launch.rounds) > self._gpu.most_rounds:
                    raise self._refusal(
                        step, f"a loop is longer than this driver's {self._gpu.most_rounds:,} rounds"
                    )
                rows = -(-workgroups // _GRID_SIDE)
                chosen.append((step, self._shaders[step][choice], -(-workgroups // rows), rows))
        for word in np.flatnonzero(parameters != parameters.astype(np.int32))[:1]:
            step = sum(start <= word for start, _ in self._ranges) - 1
            raise self._refusal(step, f"a size of {parameters[word]:,} is past webgpu's 32-bit limit")

        # A second shape means that more will come: have every kernel ready that one of them could choose.
        wanted = chain(*self._shaders) if self._pipelines else (shader for _, shader, _, _ in chosen)
        self._compile([shader for shader in dict.fromkeys(wanted) if shader not in self._pipelines])
        launches = [(step, self._pipelines[shader], x, y) for step, shader, x, y in chosen]
        outputs = [bound(view.buffer.size) for view in self._graph.outputs]
        return partial(self._run, _Shape(parameters.astype(np.int32), launches, sizes, outputs))

    def _refusal(self, step: int, reason: str) -> Unsupported:
        return Unsupported(f"{self._graph.nodes[step].label}: {reason}; use smaller tensors, or cpu")

    def _compile(self, shaders: list[Shader]) -> None:
        with self._gpu.opened(), ThreadPoolExecutor() as pool:
            self._pipelines.update(zip(shaders, pool.map(self._gpu.pipeline, shaders), strict=True))

    def _run(self, shape: _Shape, inputs: Sequence[Array | Held], resident: bool) -> list[Any]:
        gpu = self._gpu
        outputs = range(len(inputs), len(inputs) + len(shape.output_sizes))
        with gpu.opened() as device:
            # Tensors are bound where they lie. All else is in the arena.
            held = {place: value for place, value in enumerate(inputs) if isinstance(value, Held)}
            held |= {place: Held(gpu, gpu.buffer(shape.bytes[place])) for place in outputs if resident}
            with gpu.lock:
                buffers = [
                    held[place].buffer
                    if place in held
                    else self._arena.buffer(self._arena_number[place], padded(size))
                    for place, size in enumerate(shape.bytes)
                ] + self._constants
                for place, value in enumerate(inputs):
                    if not isinstance(value, Held):
                        gpu.write(buffers[place], value)
                if self._loaded is not shape:
                    self._loaded = None
                    gpu.write(self._uniforms, shape.parameters)
                    self._loaded = shape
                encoder = self._encode(shape, buffers, held)
                wanted = [(self._fault, 1, _FAULT)] if self._fault else []
                if not resident:
                    dtypes = (view.dtype for view in self._graph.outputs)
                    wanted += zip(
                        (buffers[place] for place in outputs), shape.output_sizes, dtypes, strict=True
                    )
                staged = [
                    (gpu.stage(encoder, b, size * dtype.itemsize), size, dtype) for b, size, dtype in wanted
                ]
                device.queue.submit([encoder.finish()])
            results = gpu.read(staged)
        if self._fault and (fault := results.pop(0)[0]):
            raise self._graph.nodes[~fault].fault()
        return [held[place] for place in outputs] if resident else results

    def _encode(self, shape: _Shape, buffers: list[GpuBuffer], held: dict[int, Held]) -> Any:
        groups = self._arena.bind_groups.setdefault(self, {})
        passing = {step for place in held for step in self.steps_using[self._arena_number[place]]}
        encoder = self._gpu.device.create_command_encoder()
        if self._fault:
            encoder.clear_buffer(self._fault)
        commands = encoder.begin_compute_pass()
        for step, pipeline, x, y in shape.launches:
            if step in passing:
                group = self._bind_group(step, buffers)
            elif (group := groups.get(step)) is None:
                group = groups[step] = self._bind_group(step, buffers)
            commands.set_pipeline(pipeline)
            commands.set_bind_group(0, group)
            commands.dispatch_workgroups(x, y)
        commands.end()
        return encoder

    def _bind_group(self, step: int, buffers: list[GpuBuffer]) -> Any:
        shader, (start, words) = self._shaders[step][0], self._ranges[step]
        bound = [buffers[place] for place in self._places[step]] + [self._fault] * shader.faults
        resources = [{"buffer": self._uniforms, "offset": 4 * start, "size": 4 * words}, *bound]
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
        return self._gpu.device.create_bind_group(layout=self._gpu.layout(*shader.bindings), entries=entries)
