"""All that one run of the benchmark found, and its form as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from bench.measures import MEASURES, Measure, summary
from bench.outcomes import Figures, Outcome, Row, Timing, Untimed

TOPICS_APART = ("more models", "decoding")  # where the backends meet, these get means of their own


@dataclass
class Results:
    setting: dict[str, str]  # the machine and the options
    sections: dict[str, dict[str, Row]] = field(default_factory=dict)  # the rows, by case

    def record(self, section: str, case: str, row: Row) -> None:
        """Once webgpu and cpu have been timed on a case, they are also set against each other."""
        self.sections.setdefault(section, {})[case] = row
        topic = section.partition(" ")[2]
        both = {
            name: self.sections.get(f"{name} {topic}", {}).get(case, {}).get(name)
            for name in ("webgpu", "cpu")
        }
        timed: Row = {name: outcome for name, outcome in both.items() if isinstance(outcome, Timing)}
        if len(timed) == len(both):
            both_backends = f"both backends, {topic}" if topic in TOPICS_APART else "both backends"
            self.sections.setdefault(both_backends, {})[case] = timed

    def measured(self) -> Iterator[tuple[Measure, dict[str, float | None]]]:
        """Each measure that applies to some case, with its ratios."""
        for measure in MEASURES:
            for section, rows in self.sections.items():
                # Such as "cpu models, 1 thread", which gets means of its own.
                topic, comma, variant = section.partition(",")
                if topic == measure.section and (ratios := measure.ratios(rows)):
                    yield replace(measure, title=measure.title + comma + variant, section=section), ratios

    def panels(self) -> Iterator[tuple[str, dict[str, float | None]]]:
        """For the chart: a heading and the ratios, of each measure that has any."""
        for measure, ratios in self.measured():
            if means := summary(ratios):
                mean = f": geometric mean {means['geometric mean']:.2f}x" if len(ratios) > 1 else ""
                yield measure.title + mean, ratios

    def untimed(self) -> Iterator[tuple[str, str, Untimed]]:
        """Each case and engine that has no time, with the reason."""
        for section, rows in self.sections.items():
            for case, row in rows.items():
                for engine, outcome in row.items():
                    if isinstance(outcome, Untimed):
                        yield f"{section}: {case}", engine, outcome

    def to_json(self) -> str:
        derived = {measure.title: ratios | summary(ratios) for measure, ratios in self.measured()}
        return json.dumps(asdict(self) | {"ratios": derived}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        saved = json.loads(text, object_hook=_outcome_or_dict)
        return cls(saved["setting"], saved["sections"])


def _outcome_or_dict(fields: dict[str, Any]) -> Outcome | dict[str, Any]:
    for telltale, kind in ("median_ms", Timing), ("figures", Figures), ("status", Untimed):
        if telltale in fields:
            return kind(**fields)
    return fields
