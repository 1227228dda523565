"""Backends for tests: forced to one kind of kernel, and with guards that catch stray and missing writes."""

import os
from dataclasses import dataclass, field, replace

import numpy as np

from crosskern.gpu.kernels.matrix_units import PlainUnits
from crosskern.ir.backend import Backend
from crosskern.ir.graph import Graph
from crosskern.ir.views import Buffer, View
from crosskern.runtime import selection
from crosskern_webgpu import device as webgpu
from tests.finite_math import FiniteDevice

# A backend that is unavailable fails its tests, so a machine that cannot have one must say so.
GPUS = os.environ.get("CROSSKERN_TEST_GPUS", "webgpu opencl").split()
COMPILING = ["cpu", *GPUS]
FORCED = [f"{family}-{tuning}" for family in COMPILING for tuning in ("general", "tuned")]
BASELINE = "webgpu-baseline"
FINITE = "webgpu-finite"

GUARD = 256  # elements; a multiple of every vector width, so that kernels are chosen as without it


def register(name):
    """Make the variant of that name one that `backend=` accepts."""
    if name not in selection.found:
        family, _, tuning = name.partition("-")
        device = selection.named(family)
        if name == BASELINE:
            device, tuning = replace(device, gpu=webgpu.Device(device.gpu.adapter, webgpu.BASELINE)), "tuned"
        if name == FINITE:
            device, tuning = replace(device, gpu=FiniteDevice(device.gpu.adapter)), "tuned"
        if tuning == "matrices":
            device, tuning = replace(device, gpu=_with_matrix_units(device.gpu)), "tuned"
        inner = replace(device, name=name, tuning=tuning)
        selection.found[name] = [Guarded(name, inner.device, inner=inner)]
    return name


def _with_matrix_units(gpu):
    """Its own, or else their plain form."""
    if not gpu.matrix_units:
        gpu = type(gpu)(gpu.adapter)
        gpu.matrix_units = PlainUnits
        if gpu.family == "opencl" and gpu.is_software:
            gpu.shared_bytes = gpu.adapter.local_mem_size
    return gpu


def with_limit(family, limit, tuning="auto"):
    """The name of a GPU whose buffers hold only `limit` bytes. Unguarded, it follows the memory plan."""
    name = f"{family}-{tuning}-{limit}"
    if name not in selection.found:
        device = selection.named(family)
        limits = {"max-storage-buffer-binding-size": limit} if family == "webgpu" else limit
        gpu = type(device.gpu)(device.gpu.adapter, limits)
        selection.found[name] = [replace(device, name=name, tuning=tuning, gpu=gpu)]
    return name


def poison(dtype):
    if dtype.kind == "f":
        return np.nan
    return True if dtype.kind == "b" else int.from_bytes(b"\x5b" * dtype.itemsize)


def with_guards(graph, lower):
    """The graph with each written buffer longer, poisoned before its first write, and output in full.

    An output that is written in place comes last, as it is. Its spare room was poisoned when it was made.
    """
    in_place = [graph.outputs[number] for number in graph.in_place]
    writers = {view.buffer: node for node in graph.nodes for view in node.outputs}
    buffers = dict.fromkeys([*(view.buffer for view in graph.outputs), *writers])
    for view in in_place:
        del buffers[view.buffer]
    longer = {buffer: Buffer(buffer.size + GUARD, buffer.dtype) for buffer in buffers}
    wholes = {buffer: View(new, (new.size,), (1,)) for buffer, new in longer.items()}

    def moved(view):
        return replace(view, buffer=longer.get(view.buffer, view.buffer))

    fills = [writers[buffer].fill(poison(buffer.dtype), whole) for buffer, whole in wholes.items()]
    nodes = [node.with_views(map(moved, node.views)) for node in graph.nodes]
    lowered = [node for fill in fills for node in lower(fill, False)]
    labels = [writers[buffer].label for buffer in buffers]
    return Graph(graph.inputs, (*wholes.values(), *in_place), (*lowered, *nodes)), labels


@dataclass(eq=False)
class Guarded(Backend):
    """Runs `inner`. A write past a buffer fails the run, and an element never written comes out as poison."""

    inner: Backend = field(kw_only=True)

    def compile(self, graph, threads):
        guarded, labels = with_guards(graph, self.inner.lower)
        program = self.inner.compile(guarded, threads)

        def bind(bound):
            unchecked = program(bound)

            def run(inputs, resident):
                buffers = unchecked(inputs, bool(graph.in_place))
                buffers, grown = buffers[: len(labels)], iter(buffers[len(labels) :])
                if graph.in_place:
                    pairs = zip(buffers, guarded.outputs, strict=False)
                    buffers = [self.download(held, bound(view.size), view.dtype) for held, view in pairs]
                for label, flat in zip(labels, buffers, strict=True):
                    intact = np.full(GUARD, poison(flat.dtype), flat.dtype)
                    np.testing.assert_array_equal(flat[-GUARD:], intact, f"{label} wrote past its buffer")
                flats = (flat[:-GUARD] for flat in buffers)
                new = map(self.upload, flats) if resident else flats
                return [
                    next(grown if number in graph.in_place else new) for number in range(len(graph.outputs))
                ]

            return run

        return bind

    @property
    def most_bytes(self):
        return self.inner.most_bytes

    @property
    def accumulates(self):
        return self.inner.accumulates

    @property
    def looks_up_bytes(self):
        return self.inner.looks_up_bytes

    def kernel_name(self, node, bound):
        return self.inner.kernel_name(node, bound)

    def stored(self, dtype):
        return self.inner.stored(dtype)

    def refusal(self, node):
        return self.inner.refusal(node)

    def fuses_attention(self, node):
        return self.inner.fuses_attention(node)

    def joined(self, graph):
        return self.inner.joined(graph)

    def lower(self, node, fast):
        return self.inner.lower(node, fast)

    def upload(self, flat):
        return self.inner.upload(flat)

    def download(self, storage, size, dtype):
        return self.inner.download(storage, size, dtype)

    def wait(self, storage):
        self.inner.wait(storage)
