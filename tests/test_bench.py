"""The benchmark times only what is right, and says why it timed nothing else."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import crosskern as ck
from bench import engines, jobs, pytorch, resident, streaming
from bench.__main__ import app
from bench.arrays import TOLERANCE, cosine_error
from bench.cases import operator_cases
from bench.compare import Entry, compare
from bench.measures import Measure, summary
from bench.outcomes import Timing
from bench.timing import Pace

ONCE = Pace(rounds=1, warm_up_seconds=0, turn_seconds=0)


def statuses(row):
    return {engine: getattr(outcome, "status", "timed") for engine, outcome in row.items()}


def test_a_wrong_engine_is_not_timed_and_a_failing_one_loses_no_other():
    calls = []
    row = compare(
        {
            "wrong": lambda: Entry(2 * TOLERANCE, lambda: calls.append("wrong")),
            "fails at once": lambda: 1 / 0,
            "fails later": lambda: Entry(0, lambda: 1 / 0),
            "right": lambda: Entry(0, lambda: calls.append("right")),
        },
        ONCE,
    )
    assert list(statuses(row).values()) == ["wrong", "failed", "failed", "timed"]
    assert set(calls) == {"right"}


def test_an_engine_that_repeats_its_first_answer_is_wrong():
    case = operator_cases(1)["add"]()
    first = sum(case.feeds(0).values())
    row = compare(engines.on_cpu(replace(case, on_backend=lambda _: lambda _: first)), ONCE)
    assert statuses(row) == {"cpu": "wrong", "ORT CPU": "timed"}


def test_a_wrong_resident_operator_is_caught_and_a_missing_pytorch_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    pytorch.module.cache_clear()
    wrong = replace(streaming.operators("NHWC")["max pool 2x2/2"], function=ck.ops.average_pool)
    assert statuses(compare(resident.bandwidth(wrong, "NHWC", (3, 4, 6, 6)), ONCE)) == {
        "webgpu": "wrong",
        "webgpu copy": "timed",
        "PyTorch copy": "absent",
        "PyTorch": "absent",
    }


def test_the_cosine_is_that_of_the_worst_sample():
    expected = np.eye(2, dtype=np.float32)
    assert cosine_error(expected.astype(np.float16), expected) == 0
    assert cosine_error(expected[[0, 0]], expected) == 1


def test_ratios_are_against_the_fastest_rival():
    def row(*times):
        return {engine: Timing(ms, 0, 2, 0) for engine, ms in zip("abc", times, strict=True)}

    ratios = Measure("", "", "a", ("b", "c")).ratios({"win": row(1, 8, 9), "loss": row(2, 3, 1)})
    assert summary(ratios) == pytest.approx({"geometric mean": 2, "worst": 0.5})


def test_json_and_chart_are_written_and_the_chart_can_be_redrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "CPU_PACE", ONCE)
    saved, chart, redrawn = (tmp_path / name for name in ("results.json", "chart.svg", "redrawn.svg"))
    for arguments in (
        ["--backend", "cpu", "--only", "eager: add", "--json", saved, "--chart", chart],
        ["--from-json", saved, "--chart", redrawn],
    ):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    assert json.loads(saved.read_text())["sections"]["cpu eager"]["add"]["cpu"]["median_ms"] > 0
    assert ">add</text>" in chart.read_text()
    assert chart.read_bytes() == redrawn.read_bytes()
