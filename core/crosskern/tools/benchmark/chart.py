"""Ratios of speed as bars. An SVG file is the same for the same ratios."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...ir.errors import printable
from .table import Table, duration

Ratios: TypeAlias = Mapping[str, float | None]  # by label; None for what was not timed

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "crosskern",
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans"],  # the whole list would be repeated in every label
    "text.parse_math": False,
    "savefig.dpi": 200,
}
_AHEAD, _BEHIND = "#2b6cb0", "#dd8452"
_INCHES_A_BAR = 0.17
_BARS_A_HEADING = 2


def draw_table(path: Path, subject: str, table: Table, peers: Collection[str]) -> None:
    """Against the fastest peer, or with none, against the fastest backend."""
    times = {name: row.seconds for name, row in table.rows.items() if row.seconds}
    rival = min([name for name in times if name in peers] or times, key=times.__getitem__, default="")
    ratios: dict[str, float | None] = {}
    for name, row in table.rows.items():
        label = f"{name}: {duration(row.seconds)}, error {row.error:.2g}" if row.seconds else name
        ratios[label] = row.seconds and times[rival] / row.seconds
    panels = [(printable(subject), ratios)] if times else []
    draw(path, f"Speed over that of {rival}; the line is level", panels, path.suffix[1:].lower())


def draw(path: Path, title: str, panels: Sequence[tuple[str, Ratios]], kind: str = "svg") -> None:
    """Each panel has a heading, and a bar for each ratio."""
    counts = [len(ratios) for _, ratios in panels]
    height = 0.5 + _INCHES_A_BAR * (sum(counts) + _BARS_A_HEADING * len(panels))
    with style.context(_STYLE, after_reset=True):
        figure = Figure((7.5, height), layout="constrained")
        figure.suptitle(title if panels else "Nothing to compare")
        if panels:
            grid = figure.add_gridspec(len(panels), height_ratios=counts)
            for index, (heading, ratios) in enumerate(panels):
                _panel(figure.add_subplot(grid[index]), heading, ratios)
        figure.savefig(path, format=kind, metadata={"Date": None, "Creator": None})


def _panel(axes: Axes, heading: str, ratios: Ratios) -> None:
    lengths = [ratio or 0 for ratio in ratios.values()]
    bars = axes.barh(list(ratios), lengths, color=[_AHEAD if length >= 1 else _BEHIND for length in lengths])
    labels = [f"{length:.2f}x" if length else "not timed" for length in lengths]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, color="black", linewidth=0.5)
    axes.set_title(heading, loc="left", fontsize=8, fontweight="bold")
    axes.set(xlim=(0, 1.12 * max(1, *lengths)), ylim=(len(ratios) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.tick_params(left=False)
