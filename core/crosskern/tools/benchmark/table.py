"""What a comparison found, for people and as JSON."""

import json
import math
from dataclasses import asdict, dataclass

from ...ir.errors import printable


@dataclass(frozen=True)
class Row:
    seconds: float | None = None  # the median of a call
    error: float | None = None  # the worst output's relative L2 error against `reference`
    spread: float | None = None  # the times' interquartile range, over their median
    note: str = ""

    @staticmethod
    def failed(error: Exception) -> "Row":
        return Row(note=f"{type(error).__name__}: {' '.join(str(error).split())}")


@dataclass(frozen=True, repr=False)
class Table:
    """From `crosskern.compare`: a row for each backend and each peer, by name."""

    rows: dict[str, Row]

    def json(self) -> str:
        """An infinite error is the string "inf"."""
        rows = {
            name: asdict(row) | ({"error": "inf"} if row.error == math.inf else {})
            for name, row in self.rows.items()
        }
        return json.dumps({"rows": rows}, indent=2)

    def __repr__(self) -> str:
        fastest = min((row.seconds for row in self.rows.values() if row.seconds), default=0)
        width = max(len(printable(name)) for name in self.rows)

        def line(name: str, time: str, spread: str, ratio: str, error: str, note: str) -> str:
            cells = f"{time:>9} {spread:>5} {ratio:>11} {error:>8}"
            return f"{printable(name):{width}} {cells}  {printable(note)}".rstrip()

        lines = [line("", "time", "", "vs fastest", "error", "")]
        for name, row in self.rows.items():
            cells = "not run", "", "", ""
            if row.seconds and row.spread is not None:
                ratio = f"{row.seconds / fastest:.2f}x"
                cells = duration(row.seconds), f"±{row.spread / 2:.0%}", ratio, f"{row.error:.2g}"
            lines.append(line(name, *cells, row.note))
        return "\n".join(lines)


def duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.{1 if seconds / size >= 10 else 2}f} {unit}"
