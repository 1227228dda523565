"""Keeps each submit short. Windows resets a GPU whose work runs for 2 s, and other systems do so later.

Work is counted in operations, of which the slowest integrated GPUs do over 10^10 a second. A submit gets a
quarter of such a second. A device that copies memory n times as fast as they do gets n times the work: no GPU
has less arithmetic for its bandwidth than they have.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..ir.approximations import APPROXIMATIONS
from ..ir.expressions import Expr
from ..ir.graph import Node
from .buffers import Copy
from .device import Device
from .dispatch import Dispatch

BUDGET = 2_500_000_000  # operations in a submit, on the slowest device
_SLOWEST_BANDWIDTH = 8e9  # bytes a second
_ACCESS = 20  # operations that it is worth to load or store an element
_DEAR = {"div", "exact_div", "mod", "pow", *APPROXIMATIONS}
_PROBE_BYTES = 32 << 20  # twice, which is more than a slow device's cache holds


class Work(NamedTuple):
    """A step's dispatch, or the part of it that begins at workgroup `first`."""

    number: int  # of the step
    compiled: Any
    workgroups: int
    operations: int  # in each workgroup
    first: int = 0

    @property
    def bounds(self) -> tuple[int, int]:
        return self.first, self.first + self.workgroups


def _operations_of(expr: Expr) -> int:
    if expr.op not in _DEAR:
        return 2
    return 2048 if expr.dtype.itemsize == 8 else 64  # 64-bit integers are divided bit by bit


def strip_operations(node: Node, dispatch: Dispatch) -> int:
    """What it takes a thread to load one strip of every view, and to compute all expressions on it."""
    computing = sum(_operations_of(expr) for root in node.primitive.expressions for expr in root.walk())
    return dispatch.lanes * (_ACCESS * len(dispatch.views) + computing)


def operations(work: Sequence[Work]) -> int:
    return sum(each.workgroups * each.operations for each in work)


def budget(device: Device, wanted: float) -> float:
    """The operations in a submit. The device is measured only if the slowest could not do the `wanted`."""
    if wanted > BUDGET and not device.speedup:
        with device.opened(), device.lock:
            device.speedup = device.speedup or _measured_speedup(device)
    return BUDGET * (device.speedup or 1)


def submits(work: list[Work], device: Device, total: float | None = None) -> list[list[Work]]:
    """The work, of `total` operations, in order. Each part of a dispatch that is split starts a submit."""
    total = operations(work) if total is None else total
    if total <= (most := budget(device, total)):
        return [work]
    room = 0.0
    found: list[list[Work]] = []
    for whole in work:
        parts = list(_parts(whole, most, least=math.ceil(most / BUDGET)))
        for part in parts:
            if len(parts) > 1 or part.workgroups * part.operations > room:
                found.append([])
                room = most
            found[-1].append(part)
            room -= part.workgroups * part.operations
    return found


def _parts(whole: Work, most: float, least: int) -> Iterator[Work]:
    """Of about one size. Fewer workgroups than `least` run side by side, and would take no less time."""
    count = math.ceil(whole.workgroups / max(most // whole.operations, least))
    size = math.ceil(whole.workgroups / count)
    for first in range(0, whole.workgroups, size):
        yield whole._replace(first=first, workgroups=min(size, whole.workgroups - first))


def _measured_speedup(device: Device) -> float:
    """Over the slowest device. The first try also waits for earlier work, and for the allocations."""
    size = min(_PROBE_BYTES, device.most_bytes)
    here, there = device.buffer(size), device.buffer(size)
    copies = [Copy(here, 0, there, 0, size), Copy(there, 0, here, 0, size)] * 2
    seconds = min(_seconds(device, copies) for _ in range(3))
    return max(2 * size * len(copies) / seconds / _SLOWEST_BANDWIDTH, 1)


def _seconds(device: Device, copies: Sequence[Copy]) -> float:
    start = time.perf_counter()
    device.copy(copies)
    device.fetch([])
    return time.perf_counter() - start
