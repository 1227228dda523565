"""Checks every engine on one case, then times those that are right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from bench.arrays import TOLERANCE
from bench.outcomes import Row, Timing, Untimed
from crosskern.tools.benchmark.timing import Call, Pace, time_in_turns


@dataclass(frozen=True)
class Entry:
    """An engine that is ready to be timed, and how far off its answer was."""

    error: float
    call: Call
    repeats: int = 1  # how many times a call does the work
    work: int | None = None
    tolerance: float = TOLERANCE
    with_cpu: bool = False


Engines = Mapping[str, Callable[[], Entry]]


def compare(engines: Engines, pace: Pace) -> Row:
    row: Row = {}
    entries = {}
    for name, prepare in engines.items():
        try:
            entry = prepare()
        except Exception as error:  # the peers' errors have no narrower base class
            row[name] = Untimed.failed(error)
            continue
        if entry.error <= entry.tolerance:
            entries[name] = entry
        else:
            row[name] = Untimed.wrong(entry.error, entry.tolerance)

    for name, result in time_in_turns({name: entry.call for name, entry in entries.items()}, pace).items():
        row[name] = (
            Untimed.failed(result) if isinstance(result, Exception) else _timing(result, entries[name])
        )
    return {name: row[name] for name in engines}


def _timing(samples: list[float], entry: Entry) -> Timing:
    return replace(Timing.of(samples, entry.error, entry.repeats, entry.work), with_cpu=entry.with_cpu)
