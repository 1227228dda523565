"""What a cross-check found, for people and as JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from ...ir.errors import printable
from .comparison import Comparison

_SHOWN_STEPS = 5


@dataclass(frozen=True)
class StepResult:
    nodes: tuple[str, ...]  # the user's
    primitive: str
    dtype: str
    comparison: Comparison


@dataclass(frozen=True)
class Fault:
    kind: str  # "race", "step", "implementation", "plan", "overflow" or "pass"
    nodes: tuple[str, ...]
    text: str


@dataclass
class Findings:
    """On one backend."""

    outputs: dict[str, Comparison] = field(default_factory=dict)
    are_finite: bool = True  # the outputs
    steps: dict[object, StepResult] = field(default_factory=dict)  # in running order
    as_a_whole: Comparison | None = None  # where the plan differs from its steps run one by one
    not_finite: tuple[str, ...] = ()  # the nodes where a NaN or an infinity first appears
    overflow: tuple[str, ...] = ()  # and the first infinity in float16
    rewrite: tuple[str, StepResult] | None = None  # the first pass that changes a value
    error: str = ""  # raised by the backend, and not by `reference`
    refusal: str = ""  # why it cannot run the model
    hazard: Fault | None = None  # in a user's kernel
    implementation: Fault | None = None  # the first of a user's that differs from its definition
    depends_on_order: bool = False  # of a kernel's threads, so that no two runs need agree

    @property
    def agree(self) -> bool:
        return bool(self.outputs) and not any(comparison.wrong for comparison in self.outputs.values())

    @property
    def fault(self) -> Fault | None:
        if self.hazard:
            return self.hazard
        for number, step in enumerate(self.steps.values(), 1):
            if step.comparison.wrong:
                text = f"step {number} ({_listed(step.nodes)}) is wrong: {step.comparison}"
                return Fault("step", step.nodes, text)
        if self.implementation:
            return self.implementation
        if self.as_a_whole and not self.depends_on_order:
            return Fault(
                "plan", (), f"each step is right alone, but not the plan as a whole: {self.as_a_whole}"
            )
        if self.overflow and not (self.agree and self.are_finite):
            text = f"float16 overflows at {_listed(self.overflow)}; keep that part in float32"
            return Fault("overflow", self.overflow, text)
        if self.rewrite:
            name, step = self.rewrite
            return Fault(
                "pass", step.nodes, f"the pass {name} changes {_listed(step.nodes)}: {step.comparison}"
            )
        if self.error:
            return Fault("plan", (), f"it raises an error that the reference does not: {self.error}")
        return None

    @property
    def verdict(self) -> str:
        if self.fault:
            text = self.fault.text
        elif self.refusal:
            text = f"not checked, as it cannot run this: {self.refusal}"
        elif self.agree:
            text = f"the outputs and all {len(self.steps):,} steps are right"
        elif self.depends_on_order:
            text = (
                "every step is right as far as it can be told, but the outputs depend on the threads' order"
            )
        else:
            text = "every step and pass is right, but the model magnifies rounding, so its outputs differ"
        return (
            f"{text}. NaN or infinity first appears at {_listed(self.not_finite)}"
            if self.not_finite
            else text
        )


class Report:
    """From `crosskern.check`. It prints as a table."""

    def __init__(self, findings: dict[str, Findings]) -> None:
        self._findings = findings

    @property
    def ok(self) -> bool:
        """Whether no backend has a fault."""
        return not any(findings.fault for findings in self._findings.values())

    @property
    def _culprits(self) -> tuple[str, ...]:
        """The nodes of the first backend's fault."""
        return next((f.fault.nodes for f in self._findings.values() if f.fault), ())

    def json(self) -> str:
        """All that was found. NaN and the infinities are strings."""
        backends = {
            name: {
                "ok": not findings.fault,
                "fault": findings.fault and asdict(findings.fault),
                "verdict": findings.verdict,
                "outputs_agree": findings.agree,
                "first_not_finite": findings.not_finite,
                "outputs": {name: asdict(comparison) for name, comparison in findings.outputs.items()},
                "steps": list(map(asdict, findings.steps.values())),
            }
            for name, findings in self._findings.items()
        }
        return json.dumps(_finite({"ok": self.ok, "backends": backends}), indent=2)

    def __str__(self) -> str:
        return "\n\n".join(f"{name}: {f.verdict}\n{_table(f)}" for name, f in self._findings.items())

    __repr__ = __str__


def _listed(nodes: tuple[str, ...]) -> str:
    return printable(", ".join(nodes))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _table(findings: Findings) -> str:
    """The outputs, and the steps that use up most of their tolerance."""
    steps = sorted(enumerate(findings.steps.values(), 1), key=lambda pair: -pair[1].comparison.share)
    rows = [(f"output {name!r}", comparison) for name, comparison in findings.outputs.items()]
    rows += [(f"step {n}: {_listed(s.nodes)}", s.comparison) for n, s in sorted(steps[:_SHOWN_STEPS])]
    lines = [f"{'wrong':>11} {'worst error':>12} {'tolerance':>10}"]
    for name, c in rows:
        error = abs(c.actual - c.expected) if c.share else 0
        lines.append(f"{c.wrong:11,} {error:12.2g} {c.tolerance:10.2g}  {name}")
    return "\n".join(lines) if rows else ""
