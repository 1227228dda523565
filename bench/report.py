"""The results, as tables for people and as JSON for programs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.compare import PEERS, Comparison, speed_ratio
from bench.lengths import SEEN, UNSEEN, FirstRunCosts
from bench.outcomes import FirstRunCost, Timing, Untimed

NEW_LENGTHS = "MiniLM, new lengths"
LEGEND = (
    "Times are median milliseconds, host to host, ± half the interquartile range. Above 1x, crosskern is "
    "the faster. ORT is ONNX Runtime; captured is its WebGPU provider with graph capture and I/O binding. "
    "All weights are seeded."
)


@dataclass
class Report:
    machine: dict[str, str]
    batch: int
    operator_threads: int
    model_threads: int
    operators: dict[str, Comparison] = field(default_factory=dict)
    models: dict[str, Comparison] = field(default_factory=dict)
    new_lengths: FirstRunCosts = field(default_factory=dict)

    def untimed(self) -> Iterator[tuple[str, str, Untimed]]:
        """Each case and engine that has no time, with the reason."""
        rows: dict[str, Mapping[str, object]] = {
            **self.operators,
            **self.models,
            NEW_LENGTHS: self.new_lengths,
        }
        for case, outcomes in rows.items():
            for engine, outcome in outcomes.items():
                if isinstance(outcome, Untimed):
                    yield case, engine, outcome

    def to_json(self) -> str:
        speed_over_best_peer = {
            case: {backend: speed_ratio(comparison, backend, peers) for backend, peers in PEERS.items()}
            for case, comparison in (self.operators | self.models).items()
        }
        return json.dumps(asdict(self) | {"speed_over_best_peer": speed_over_best_peer}, indent=2) + "\n"


def show(report: Report, console: Console) -> None:
    console.print(_machine_table(report.machine), "")
    sections = {
        f"Operators (threads: {report.operator_threads})": report.operators,
        f"Models (batch: {report.batch}, threads: {report.model_threads})": report.models,
    }
    for title, comparisons in sections.items():
        for backend, peers in PEERS.items():
            outcomes = [row[engine] for row in comparisons.values() for engine in (backend, *peers)]
            if any(isinstance(outcome, Timing) for outcome in outcomes):
                console.print(_comparison_table(f"{title} on {backend}", comparisons, backend))
    if report.new_lengths:
        console.print(_new_lengths_table(report.new_lengths))
    console.print(LEGEND, style="dim", highlight=False)
    for note in _notes(report):
        console.print(note)


def _machine_table(machine: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, value in machine.items():
        table.add_row(Text(name, "bold"), Text(value))
    return table


def _comparison_table(title: str, comparisons: dict[str, Comparison], backend: str) -> Table:
    engines = (backend, *PEERS[backend])
    rivals = {"vs best ORT": PEERS[backend]}
    if backend != "cpu":
        rivals["vs cpu"] = ("cpu",)
    table = _table(title, "case", *engines, *rivals)
    for case, comparison in comparisons.items():
        ratios = [speed_ratio(comparison, backend, names) for names in rivals.values()]
        table.add_row(
            case,
            *(_time(comparison[engine]) for engine in engines),
            *("-" if ratio is None else f"{ratio:.2f}x" for ratio in ratios),
        )
    return table


def _new_lengths_table(costs: FirstRunCosts) -> Table:
    title = f"MiniLM, first run at {len(UNSEEN)} new lengths after {len(SEEN)} others"
    table = _table(title, "backend", "median ms over a repeat", "worst ms over a repeat")
    for backend, cost in costs.items():
        if isinstance(cost, FirstRunCost):
            table.add_row(backend, f"{cost.median_ms:+.2f}", f"{cost.worst_ms:+.2f}")
        else:
            table.add_row(backend, _time(cost), _time(cost))
    return table


def _table(title: str, label: str, *columns: str) -> Table:
    table = Table(label, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, justify="right", no_wrap=True)
    return table


def _time(outcome: Timing | Untimed) -> Text:
    if isinstance(outcome, Untimed):
        return Text(outcome.status, _style(outcome))
    decimals = 3 if outcome.median_ms < 1 else 2 if outcome.median_ms < 100 else 0
    return Text.assemble(f"{outcome.median_ms:.{decimals}f} ", (f"±{outcome.spread / 2:.0%}".rjust(4), "dim"))


def _notes(report: Report) -> Iterator[Text]:
    """One line for each reason, which names its cases unless it holds for all."""
    cases: defaultdict[tuple[str, Untimed], list[str]] = defaultdict(list)
    for case, engine, outcome in report.untimed():
        cases[engine, outcome].append(case)
    compared = report.operators.keys() | report.models.keys()
    for (engine, outcome), names in cases.items():
        where = "" if compared <= set(names) else f" on {'; '.join(names)}"
        yield Text(f"{engine} is {outcome.status}{where}: {outcome.reason}", _style(outcome))


def _style(outcome: Untimed) -> str:
    return "bold red" if outcome.status == "wrong" else "yellow"
