"""Tensors that are larger than one buffer. On the device, each is a tuple of pieces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..ir.backend import Program, Run, never_compiled
from ..ir.dtypes import Array, DType
from ..ir.graph import Graph, Node
from ..ir.sizes import Bound
from ..ir.tables import Formulas, Mismatch, NotData
from .arena import Held
from .blueprint import Blueprint
from .buffers import Read
from .device import Device
from .dispatch import Dispatch
from .faults import require_sound
from .planning.bundles import bundled
from .program import GpuProgram
from .splitting.splitter import Split, Splitter, stretches

Stored: TypeAlias = Held | tuple[Held, ...]
ProgramKind: TypeAlias = Callable[[Any, Blueprint], GpuProgram[Any]]  # takes the device first


def _pieces(device: Device, value: Array | Stored) -> Sequence[Array | Held]:
    if isinstance(value, Held | tuple):
        return value if isinstance(value, tuple) else [value]
    flat = value.reshape(-1)
    return [flat[part.start : part.stop] for part in stretches(flat.size, flat.itemsize, device.most_bytes)]


def _joined(pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    return tuple(pieces) if isinstance(pieces[0], Held) else np.concatenate(pieces)


def upload(device: Device, flat: Array) -> Stored:
    pieces = []
    with device.opened(), device.lock:
        for part in stretches(flat.size, flat.itemsize, device.most_bytes):
            pieces.append(held := device.hold(len(part) * flat.itemsize))
            device.write(held.buffer, flat[part.start : part.stop])
    return pieces[0] if len(pieces) == 1 else tuple(pieces)


def _fetch(device: Device, pieces: Sequence[Held], reads: Sequence[Read]) -> list[Array]:
    outcomes = pieces[0].pending_faults  # one run has made them all
    with device.opened(), device.lock:
        arrays = device.ledger.fetch(reads, outcomes)
    require_sound(outcomes)
    return arrays


def download(device: Device, stored: Stored, size: int, dtype: DType) -> Array:
    pieces = stored if isinstance(stored, tuple) else [stored]
    parts = stretches(size, dtype.itemsize, device.most_bytes)
    reads = [Read(held.buffer, len(part), dtype) for held, part in zip(pieces, parts, strict=True)]
    flat: Array = _joined(_fetch(device, pieces, reads))
    return flat


def wait(device: Device, stored: Stored) -> None:
    _fetch(device, stored if isinstance(stored, tuple) else [stored], [])


class Host(Protocol):
    """The backend of a program. A stored plan knows it by its name."""

    @property
    def gpu(self) -> Device: ...

    @property
    def program(self) -> ProgramKind: ...


@dataclass(eq=False)
class Linked:
    """A blueprint, which goes to the device at its first use."""

    host: Host
    blueprint: Blueprint

    def __post_init__(self) -> None:
        self._program: GpuProgram[Any] | None = None

    @property
    def program(self) -> GpuProgram[Any]:
        if self._program is None:
            with self.host.gpu.opened(), self.host.gpu.lock:
                self._program = self._program or self.host.program(self.host.gpu, self.blueprint)
        return self._program


@dataclass(frozen=True)
class Unsplit:
    """What is stored of a `SplittingProgram`."""

    whole: Linked
    bytes: Formulas  # of its buffers

    def __call__(self, bound: Bound) -> Run:
        if max(self.bytes.at(bound), default=0) > self.whole.host.gpu.most_bytes:
            raise Mismatch
        return self.whole.program(bound)


class SplittingProgram:
    """A graph's own program, or a split graph's at the shapes where a tensor is too large."""

    def __init__(self, host: Host, graph: Graph, dispatch: Callable[[Node], Dispatch]) -> None:
        self._host, self._device, self._graph, self._dispatch = host, host.gpu, graph, dispatch
        self._dispatches = {node: dispatch(node) for node in graph.nodes}
        self._splitter = Splitter(graph, host.gpu.most_bytes)
        self._whole: GpuProgram[Any] | None = None
        self._latest: tuple[Split, GpuProgram[Any]] | None = None

    @property
    def so_far(self) -> Program:
        if self._whole:
            return Unsplit(Linked(self._host, self._whole.blueprint), self._splitter.bytes)
        if self._latest:
            raise NotData("a split graph")
        return never_compiled

    def _program(self, graph: Graph) -> GpuProgram[Any]:
        # The sizes of parts differ from shape to shape, so their kernels are not made for them.
        dispatches = [
            self._dispatches.get(node) or replace(self._dispatch(node), specialised=False)
            for node in graph.nodes
        ]
        return self._host.program(self._device, Blueprint.of(self._device, graph, dispatches))

    def whole(self, bound: Bound) -> GpuProgram[Any] | None:
        if self._splitter.is_needed(bound):
            return None
        if self._whole is None:
            with self._device.opened(), self._device.lock:
                # Bundles are kernels of their own, which only a decoder's many small runs repay.
                graph = bundled(self._graph) if self._graph.in_place else self._graph
                self._whole = self._whole or self._program(graph)
        return self._whole

    def __call__(self, bound: Bound) -> Run:
        if whole := self.whole(bound):
            return whole(bound)
        with self._device.opened(), self._device.lock:
            if self._latest is None or not self._latest[0].holds(bound):
                split = self._splitter.at(bound)
                self._latest = split, self._program(split.graph)
            program = self._latest[1]
        counts = [
            len(stretches(bound(view.buffer.size), view.dtype.itemsize, self._device.most_bytes))
            for view in self._graph.outputs
        ]
        return partial(self._run, program(bound), counts)

    def _run(self, run: Run, counts: list[int], inputs: Sequence[Any], resident: bool) -> list[Any]:
        outputs = iter(run([piece for value in inputs for piece in _pieces(self._device, value)], resident))
        return [_joined(list(islice(outputs, count))) for count in counts]
