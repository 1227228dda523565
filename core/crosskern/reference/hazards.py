"""Watches a kernel's threads for what would make its result depend on the device."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ..ir.code import Line

Kind: TypeAlias = Literal["reads", "writes", "updates"]  # the last by an atomic

_CONFLICTS: dict[Kind, tuple[Kind, ...]] = {
    "reads": ("writes", "updates"),
    "writes": ("writes", "updates", "reads"),
    "updates": ("writes", "reads"),
}


class Access(NamedTuple):
    thread: tuple[int, ...]
    group: object
    phase: int  # the barriers that its workgroup has passed
    line: Line


@dataclass
class Hazards:
    """Threads must run in order: each workgroup to its end, and in it each thread up to the next barrier."""

    race: str = ""
    unwritten: str = ""
    # Of the floats that are added atomically to each element of an output: their count and their sizes' sum.
    sums: defaultdict[tuple[int, tuple[int, ...]], list[float]] = field(
        default_factory=lambda: defaultdict(lambda: [0, 0.0])
    )
    # For an element and a kind of access: the first of all, and the first since the last barrier.
    _seen: dict[object, tuple[Access, Access]] = field(default_factory=dict)

    def note(self, array: object, name: str, index: tuple[int, ...], kind: Kind, access: Access) -> None:
        for other_kind in () if self.race else _CONFLICTS[kind]:
            for other in self._seen.get((array, index, other_kind), ()):
                is_ordered = other.group == access.group and other.phase < access.phase
                if other.thread != access.thread and not is_ordered and not self.race:
                    self.race = (
                        f"a data race on {name}{list(index)}: "
                        f"thread {access.thread} {kind} it in {access.line}, "
                        f"and thread {other.thread} {other_kind} it in {other.line}"
                    )
        first, latest = self._seen.get((array, index, kind), (access, access))
        self._seen[array, index, kind] = first, latest if latest[1:3] == access[1:3] else access

    def note_unwritten(self, name: str, index: tuple[int, ...], access: Access) -> None:
        text = f"thread {access.thread} reads {name}{list(index)} before it is written, in {access.line}"
        self.unwritten = self.unwritten or text
