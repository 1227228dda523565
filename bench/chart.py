"""The ratios as bars, in an SVG file that is the same for the same results."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.measures import Measure, summary
from bench.results import Results

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "crosskern",
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans"],  # the whole list would be repeated in every label
}
AHEAD, BEHIND = "#2b6cb0", "#dd8452"
INCHES_A_BAR = 0.17
BARS_A_HEADING = 2


def draw(results: Results, path: Path) -> None:
    panels = [(measure, ratios) for measure, ratios in results.measured() if summary(ratios)]
    heights = [len(ratios) + BARS_A_HEADING for _, ratios in panels]
    with style.context(STYLE, after_reset=True):
        figure = Figure((7.5, 0.5 + INCHES_A_BAR * sum(heights)), layout="constrained")
        figure.suptitle(
            "Speed over the fastest rival's; the line is level" if panels else "Nothing to compare"
        )
        if panels:
            grid = figure.add_gridspec(len(panels), height_ratios=[len(ratios) for _, ratios in panels])
            for index, (measure, ratios) in enumerate(panels):
                _panel(figure.add_subplot(grid[index]), measure, ratios)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})


def _panel(axes: Axes, measure: Measure, ratios: Mapping[str, float | None]) -> None:
    lengths = [ratio or 0 for ratio in ratios.values()]
    bars = axes.barh(list(ratios), lengths, color=[AHEAD if length >= 1 else BEHIND for length in lengths])
    labels = [f"{length:.2f}x" if length else "not timed" for length in lengths]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, color="black", linewidth=0.5)
    mean = f": geometric mean {summary(ratios)['geometric mean']:.2f}x" if len(ratios) > 1 else ""
    axes.set_title(measure.title + mean, loc="left", fontsize=8, fontweight="bold")
    axes.set(xlim=(0, 1.12 * max(1, *lengths)), ylim=(len(ratios) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.tick_params(left=False)
