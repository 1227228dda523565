"""Indices out of range, in runs that nobody waits for.

Such a run leaves its fault flag in the device's ledger. Its outputs, and all that is computed from them,
carry its `Outcome`, and whoever reads or waits for one of them gets the error.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument
from .buffers import Copy, GpuBuffer, Read

if TYPE_CHECKING:
    from .device import Device

FAULT = np.dtype("uint32")  # 0, or else the complement of the first step that met one
_ENTRIES = 64  # so that one run in this many waits, if nothing is read meanwhile


@dataclass(eq=False)
class Outcome:
    """Of one run."""

    messages: Mapping[int, str]  # by fault flag
    is_known: bool = False
    error: str | None = None


def doubts(outcomes: Iterable[Outcome]) -> tuple[Outcome, ...]:
    """Those that a result must carry on: one that has failed, or else all that are not known yet."""
    distinct = dict.fromkeys(outcomes)
    failed = next((outcome for outcome in distinct if outcome.error), None)
    return (failed,) if failed else tuple(outcome for outcome in distinct if not outcome.is_known)


def require_sound(outcomes: Iterable[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.error:
            raise InvalidArgument(outcome.error)


class Ledger:
    """For one thread at a time."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self._flags, self._zero = device.buffer(_ENTRIES * FAULT.itemsize), device.buffer(FAULT.itemsize)
        device.write(self._zero, np.zeros(1, FAULT))
        self._all = Read(self._flags, _ENTRIES, FAULT)
        self._unknown: list[Outcome] = []

    def enter(self, flag: GpuBuffer, messages: Mapping[int, str]) -> tuple[Outcome, list[Copy]]:
        """The copies take the flag and clear it. They must be submitted after the run."""
        if len(self._unknown) == _ENTRIES:
            self.settle(*self._device.fetch([self._all]))
        word, entry = FAULT.itemsize, len(self._unknown)
        self._unknown.append(Outcome(messages))
        return self._unknown[-1], [
            Copy(flag, 0, self._flags, entry * word, word),
            Copy(self._zero, 0, flag, 0, word),
        ]

    def reads(self, outcomes: Iterable[Outcome]) -> list[Read]:
        """What must be read and given to `settle`, for these to be known."""
        return [self._all] if any(not outcome.is_known for outcome in outcomes) else []

    def settle(self, flags: Array) -> None:
        for outcome, flag in zip(self._unknown, flags.tolist(), strict=False):
            outcome.error, outcome.is_known = outcome.messages.get(flag), True
        self._unknown = []

    def fetch(self, reads: Sequence[Read], outcomes: Iterable[Outcome]) -> list[Array]:
        """Read buffers once the device has finished its work, and learn the outcomes on the same trip."""
        own = self.reads(outcomes)
        arrays = self._device.fetch([*reads, *own])
        if own:
            self.settle(arrays.pop())
        return arrays
