"""`check`: whether each backend runs a model rightly, and if not, where it first goes wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...api.model import Model
from ...api.operators import Audit
from ...ir.backend import Backend
from ...ir.dtypes import Array
from ...ir.errors import InvalidArgument, Unsupported, blamed_on
from ...runtime import selection
from ...runtime.values import Value
from ..subjects import backend_names, model_on
from ..terminal import progress
from .comparison import compare_roughly
from .inspector import CannotGoOn, Inspector
from .kernels import first_departure
from .report import Findings, Report


def check(
    model: Model | Callable[..., Any],
    inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike],
    *,
    backends: Sequence[str] | None = None,
) -> Report:
    """Compare a model, an operator or a function on each backend with `reference`, step by step.

    `inputs` are by name, or a list in order. By default it checks every backend that can run it.
    The report has `ok` and `json()`, and prints as a table.
    """
    with blamed_on("check"):
        if not callable(model):
            raise InvalidArgument(
                f"model is a {type(model).__name__}; expected what `load` returns, or a function"
            )
        model = model if isinstance(model, Model) else model_on("reference", model, inputs)
        chosen = _chosen(backends)
        if isinstance(inputs, list | tuple):
            if len(inputs) != len(model.inputs):
                raise InvalidArgument(f"got {len(inputs)} inputs; expected {list(model.inputs)}")
            inputs = dict(zip(model.inputs, inputs, strict=True))
        model = model._for(inputs)  # type: ignore[arg-type]
        values = model._admitted(inputs, None)  # type: ignore[arg-type]
    reference = selection.named("reference")
    with progress("running the reference"):
        expected = model._run_once(values, reference, reference)
    found = {}
    for backend in chosen:
        try:
            found[backend.name] = _examine(model, values, backend, expected)
        except Unsupported as error:
            found[backend.name] = Findings(refusal=str(error))
            # One that nobody asked for is passed over, as long as some backend is checked.
            if backends is not None or sum(bool(f.refusal) for f in found.values()) == len(chosen):
                raise
    return Report(found)


def _chosen(names: Sequence[str] | None) -> list[Backend]:
    if not (names := backend_names(names)) or "reference" in names:
        raise InvalidArgument(f"backends is {names!r}; expected some names, other than 'reference'")
    return [selection.candidates(name)[0] for name in names]


def _examine(model: Model, values: Sequence[Value], backend: Backend, expected: dict[str, Array]) -> Findings:
    findings = Findings()

    def run(runner: Backend) -> dict[str, Array] | None:
        try:
            return model._run_once(values, backend, runner)
        except InvalidArgument as error:  # not the user's fault, since `reference` took these inputs
            findings.error = str(error)
        except CannotGoOn:
            pass
        return None

    with progress(f"checking {backend.name}", "steps") as on_step:
        inspector = model._observer(Inspector, backend, findings=findings, on_step=on_step)
        with Audit(compares=False).activated() as audit:
            stepwise = run(inspector)
        if stepwise and audit.is_needed:
            with Audit(compares=True).activated() as audit:
                run(selection.named("reference"))
            findings.implementation = first_departure(audit)
        if stepwise and (outputs := run(backend)):
            findings.outputs = {name: compare_roughly(outputs[name], expected[name]) for name in expected}
            findings.are_finite = all(np.isfinite(output).all() for output in outputs.values())
            apart = (compare_roughly(outputs[name], stepwise[name]) for name in expected)
            findings.as_a_whole = next((comparison for comparison in apart if comparison.wrong), None)
        if not findings.agree and (findings.error or not findings.fault):
            run(replace(inspector, audits_passes=True))
    return findings
