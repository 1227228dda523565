"""Indices out of range, in runs that nobody waits for.

Such a run leaves its fault flag in the device's ledger. Its outputs, and all that is computed from them,
carry its `Outcome`, and whoever reads or waits for one of them gets the error.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from ..ir.dtypes import Array
from ..ir.errors import MOST_SITES, Error
from .buffers import Copy, GpuBuffer, Read

FAULT = np.dtype("uint32")  # 0, or else the complement of the first step and site that met one
_ENTRIES = 64  # so that one run in this many waits, if nothing is read meanwhile

Culprit: TypeAlias = Mapping[int, tuple[type[Error], str]]  # a step's errors, by site


class Queue(Protocol):
    """What the ledger needs of its device."""

    def buffer(self, size: int) -> GpuBuffer: ...

    def write(self, buffer: GpuBuffer, flat: Array) -> None: ...

    def fetch(self, reads: Sequence[Read]) -> list[Array]: ...


def error_of(flag: int, culprits: Mapping[int, Culprit]) -> Error:
    step, site = divmod(flag ^ 0xFFFFFFFF, MOST_SITES)
    kind, message = culprits[step][site]
    return kind(message)


@dataclass(eq=False)
class Outcome:
    """Of one run."""

    culprits: Mapping[int, Culprit]  # the steps that may fault
    is_known: bool = False
    flag: int = 0


def still_pending(outcomes: Iterable[Outcome]) -> tuple[Outcome, ...]:
    """Those that a result must carry on: one that has failed, or else all that are not known yet."""
    distinct = dict.fromkeys(outcomes)
    failed = next((outcome for outcome in distinct if outcome.flag), None)
    return (failed,) if failed else tuple(outcome for outcome in distinct if not outcome.is_known)


def require_sound(outcomes: Iterable[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.flag:
            raise error_of(outcome.flag, outcome.culprits)


class Ledger:
    """For one thread at a time."""

    def __init__(self, device: Queue) -> None:
        self._device = device
        self._flags, self._zero = device.buffer(_ENTRIES * FAULT.itemsize), device.buffer(FAULT.itemsize)
        device.write(self._zero, np.zeros(1, FAULT))
        self._all = Read(self._flags, _ENTRIES, FAULT)
        self._unknown: list[Outcome] = []

    def enter(self, flag: GpuBuffer, culprits: Mapping[int, Culprit]) -> tuple[Outcome, list[Copy]]:
        """The copies take the flag and clear it. They must be submitted after the run."""
        if len(self._unknown) == _ENTRIES:
            self.settle(*self._device.fetch([self._all]))
        word, entry = FAULT.itemsize, len(self._unknown)
        self._unknown.append(Outcome(culprits))
        return self._unknown[-1], [
            Copy(flag, 0, self._flags, entry * word, word),
            Copy(self._zero, 0, flag, 0, word),
        ]

    def reads(self, outcomes: Iterable[Outcome]) -> list[Read]:
        """What must be read and given to `settle`, for these to be known."""
        return [self._all] if any(not outcome.is_known for outcome in outcomes) else []

    def settle(self, flags: Array) -> None:
        for outcome, flag in zip(self._unknown, flags.tolist(), strict=False):
            outcome.flag, outcome.is_known = flag, True
        self._unknown = []

    def fetch(self, reads: Sequence[Read], outcomes: Iterable[Outcome]) -> list[Array]:
        """Read buffers once the device has finished its work, and learn the outcomes on the same trip."""
        own = self.reads(outcomes)
        arrays = self._device.fetch([*reads, *own])
        if own:
            self.settle(arrays.pop())
        return arrays
