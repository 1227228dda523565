"""The device memory that runs work in."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .buffers import GpuBuffer
from .faults import Outcome


@dataclass(eq=False)
class Held:
    """A tensor's buffer, and how many of its bytes count."""

    buffer: GpuBuffer
    size: int
    pending_faults: tuple[Outcome, ...] = ()  # the runs behind it that may have met a fault
    owner: "Held | None" = None  # if it has grown in the buffer of another, which must outlive it


@dataclass
class Attachments:
    """What one program has made that refers to the arena's buffers."""

    bindings: dict[int, tuple[list[GpuBuffer], Any]] = field(default_factory=dict)  # by step
    passes: Any = None  # of its last run, before they were encoded
    ahead: Any = None  # its next run, as far as that can be prepared


class Arena:
    """The queue takes runs in turn, so all programs share one arena.

    Attachments go before their buffer does: Ctrl-C in between must not leave a step bound to an old one.
    """

    def __init__(self, allocate: Callable[[int], GpuBuffer], most_bytes: int) -> None:
        self._allocate, self._most_bytes = allocate, most_bytes
        self._buffers: dict[int, GpuBuffer] = {}
        # Here and not in the programs, so that nothing keeps a buffer that is outgrown.
        self.attachments: weakref.WeakKeyDictionary[object, Attachments] = weakref.WeakKeyDictionary()

    def buffer(self, number: int, size: int) -> GpuBuffer:
        old = self._buffers.get(number)
        if old is None or old.size < size:
            doubled = min(2 * old.size, self._most_bytes) if old else 0  # so that it seldom grows again
            for attached in self.attachments.values() if old else ():
                attached.bindings = {s: kept for s, kept in attached.bindings.items() if old not in kept[0]}
                attached.passes = attached.ahead = None
            self._buffers[number] = self._allocate(max(size, doubled))
        return self._buffers[number]

    def clear(self) -> None:
        self.attachments.clear()
        self._buffers.clear()
