"""The time that each step of a plan takes."""

import itertools
import json
import os
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..ir.backend import Run, Storage
from ..ir.errors import InvalidArgument, printable
from ..ir.graph import Node
from ..ir.lowering import operations
from ..ir.primitives import Attention, Conv, Gather, Matmul, QuantizedMatmul
from ..ir.sizes import Bound
from ..ir.views import View
from ..reference.backend import Memory
from .observer import Observer, Part

_SAMPLES = 3
_SAMPLE_SECONDS = 0.005
_MOST_REPEATS = 64


@dataclass
class Timing:
    nodes: tuple[str, ...]
    seconds: float  # of one call, as are the next two
    bytes: int
    operations: int
    calls: int = 1

    def rate(self, amount: int) -> float:
        """In billions a second."""
        return amount / self.seconds / 1e9


@dataclass(eq=False)
class Profiler(Observer):
    timings: dict[Node, Timing] = field(default_factory=dict, init=False)

    def observe(self, part: Part, memory: Memory, bound: Bound) -> None:
        known = [self.timings[node] for node in part.steps if node in self.timings]
        for timing in known:  # a loop's first turn stands for the others
            timing.calls += 1
        if known:
            return
        inputs = [memory.flat[view.buffer] for view in part.graph.inputs]
        if timeline := self.target.backend.timeline(part.program(part.lowered), bound, inputs):
            times = _by_step(part, timeline)
        else:
            times = (
                (node, self._timed(part, node, memory, bound)) for node, _ in part.step_through(memory, bound)
            )
        for node, seconds in times:
            self.timings[node] = Timing(node.origins, seconds, _bytes(node, bound), _operations(node, bound))

    def _timed(self, part: Part, node: Node, memory: Memory, bound: Bound) -> float:
        """One program repeats the step, to amortise the overhead of a call."""
        backend, graph = self.target.backend, part.alone(node)
        inputs = [backend.upload(memory.flat[view.buffer]) for view in graph.inputs]
        once = self._fastest(part.program(graph)(bound), inputs)
        repeats = min(max(int(_SAMPLE_SECONDS / once), 1), _MOST_REPEATS)
        repeated = replace(graph, nodes=tuple(map(replace, graph.nodes * repeats)))
        return self._fastest(backend.compile(repeated, self.target.threads)(bound), inputs) / repeats

    def _fastest(self, run: Run, inputs: Sequence[Storage]) -> float:
        return min(
            timeit.repeat(lambda: self.target.backend.wait(run(inputs, True)[0]), number=1, repeat=_SAMPLES)
        )


def _by_step(part: Part, timeline: Sequence[float]) -> Iterator[tuple[Node, float]]:
    """A step's kernels end with the one that writes its output."""
    kernels = zip(part.lowered.nodes, timeline, strict=True)
    for step in part.steps:
        total = 0.0
        for node, seconds in kernels:
            total += seconds
            if node.output.buffer is step.output.buffer:
                break
        if total:
            yield step, total


def _bytes(node: Node, bound: Bound) -> int:
    def touched(view: View) -> int:
        count = view.dtype.itemsize
        for size, stride in zip(view.shape, view.strides, strict=True):
            count *= bound(size) if bound(stride) else 1
        return count

    # A Gather reads only as many elements of its table as it writes.
    read = (node.output, node.operands[1]) if isinstance(node.primitive, Gather) else node.operands
    return sum(map(touched, (*read, *node.outputs)))


def _operations(node: Node, bound: Bound) -> int:
    if isinstance(node.primitive, Attention):
        return 2 * bound((node.operands[0].size + node.output.size) * node.operands[1].shape[-1])
    return bound(operations(node)) * (2 if isinstance(node.primitive, Matmul | QuantizedMatmul | Conv) else 1)


class Profile:
    """From `Model.profile`. It prints as a table."""

    def __init__(self, backend: str, timings: Sequence[Timing]) -> None:
        self._backend, self._timings = backend, timings

    def __str__(self) -> str:
        total = sum(t.seconds * t.calls for t in self._timings)
        lines = [f"{'step':>5} {'calls':>6} {'µs each':>10} {'share':>6} {'GB/s':>8} {'GFLOP/s':>9}"]
        lines += [
            f"{number:5} {t.calls:6} {t.seconds * 1e6:10.1f} {t.seconds * t.calls / total:6.1%} "
            f"{t.rate(t.bytes):8.1f} {t.rate(t.operations):9.1f}  {printable(', '.join(t.nodes))}"
            for number, t in enumerate(self._timings, 1)
        ]
        return "\n".join([*lines, f"{total * 1e3:.3f} ms in all on {self._backend}"])

    __repr__ = __str__

    def json(self) -> str:
        return json.dumps({"backend": self._backend, "steps": list(map(asdict, self._timings))}, indent=2)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the steps end to end in Chrome's trace format, which Perfetto opens."""
        save_traces(path, [self])

    def _events(self, process: int) -> list[dict[str, object]]:
        lengths = [t.seconds * t.calls * 1e6 for t in self._timings]
        return [
            {
                "name": ", ".join(t.nodes),
                "cat": self._backend,
                "ph": "X",
                "ts": ts,
                "dur": dur,
                "pid": process,
                "tid": 1,
                "args": asdict(t),
            }
            for t, dur, ts in zip(self._timings, lengths, itertools.accumulate([0.0, *lengths]), strict=False)
        ]


def save_traces(path: str | os.PathLike[str], profiles: Sequence[Profile]) -> None:
    """Each as a process of its own."""
    events = [event for process, profile in enumerate(profiles, 1) for event in profile._events(process)]
    try:
        Path(path).write_text(json.dumps({"traceEvents": events}))
    except OSError as error:
        raise InvalidArgument(f"profile: cannot write {os.fspath(path)!r}: {error.strerror}") from None
