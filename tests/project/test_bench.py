"""The benchmark times only what is right, and says why it timed nothing else."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import crosskern as ck
from bench import (
    decoding,
    eager,
    engines,
    jobs,
    lengths,
    more_models,
    openvino,
    pytorch,
    report,
    resident,
    streaming,
    whole_process,
)
from bench.__main__ import app
from bench.arrays import TOLERANCE, cosine_error
from bench.cases import operator_cases
from bench.compare import Entry, compare
from bench.decoders import Decoder
from bench.measures import Measure, summary
from bench.networks import exported, speech, store
from bench.outcomes import Absent, Timing
from bench.results import Results
from crosskern.tools.benchmark.timing import Pace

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


def test_each_thread_count_and_each_peer_has_its_own_ratios(monkeypatch):
    monkeypatch.setattr(jobs, "cores", lambda: 4)
    sections = dict.fromkeys(job.section for job in jobs.cpu_jobs([1], [4, 1]) if "cpu models" in job.section)
    rivals = {"ORT CPU": Timing(4, 0, 2, 0), "OpenVINO": Timing(3, 0, 2, 0)}
    rows = [{"net": {"cpu": Timing(ms, 0, 2, 0), **rivals}} for ms in (1, 2)]
    results = Results({}, dict(zip(sections, rows, strict=True)))
    assert {measure.title: ratios["net"] for measure, ratios in results.measured()} == {
        "Models on cpu against ONNX Runtime": 4,
        "Models on cpu against ONNX Runtime, 1 thread": 2,
        "Models on cpu against the faster of ONNX Runtime and OpenVINO": 3,
        "Models on cpu against the faster of ONNX Runtime and OpenVINO, 1 thread": 1.5,
    }


def test_a_missing_openvino_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    openvino.module.cache_clear()
    row = statuses(compare(engines.model_on_cpu(operator_cases(1)["add"]()), ONCE))
    assert (row["cpu"], row["OpenVINO"]) == ("timed", "absent")


def test_openvino_is_imported_without_its_telemetry(tmp_path):
    # Stand-ins, so that a failure of this test sends nothing either.
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    (tmp_path / "openvino.py").write_text("try: import openvino_telemetry\nexcept ImportError: pass")
    script = "import sys; sys.path.insert(0, sys.argv[1]); from bench import openvino; openvino.module()"
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], check=True)


def test_a_view_does_not_count_as_moved_data():
    lazy = replace(streaming.operators("NCHW")["transpose"], function=lambda x, perm, **_: x.transpose(perm))
    row = compare(eager.beside_numpy(lazy, "NCHW", (2, 3, 4, 5)), ONCE)
    assert statuses(row) == {"cpu": "wrong", "NumPy": "timed"}


def test_a_wrong_answer_at_a_random_length_is_caught(monkeypatch):
    def zeros(feeds):
        return np.zeros((*feeds["input_ids"].shape, 384), np.float32)

    monkeypatch.setattr(lengths, "load", lambda *_, **__: zeros)
    assert lengths.random_lengths(1, count=1).status == "wrong"


@pytest.mark.exhaustive
def test_the_peak_memory_of_a_process_is_not_its_parents():
    ballast = np.ones(500_000_000, np.uint8)
    figures = whole_process.peak_memory(operator_cases(1)["add"]()).figures
    assert 10 < figures["ORT CPU, MB"] < ballast.nbytes / 1e6


def test_more_models_leave_the_means_of_the_others_alone():
    results = Results({})
    for topic, ms in ("models", 1), ("more models", 4):
        results.record(f"cpu {topic}", topic, {"cpu": Timing(ms, 0, 2, 0), "ORT CPU": Timing(2, 0, 2, 0)})
        results.record(f"webgpu {topic}", topic, {"webgpu": Timing(1, 0, 2, 0)})
    assert sorted([*ratios.values()] for _, ratios in results.measured()) == [[0.5], [1], [2], [2], [4]]


def test_a_model_is_held_to_its_own_tolerance():
    case = operator_cases(1)["add"]()
    model = more_models.Model(lambda: case.model, case.feeds, distance=lambda *_: 10 * TOLERANCE)
    for tolerance, status in (TOLERANCE, "wrong"), (20 * TOLERANCE, "timed"):
        row = compare(more_models.on_cpu(replace(model, tolerance=tolerance), 1), ONCE)
        assert statuses(row) == {"cpu": status, "ORT CPU": status}


def test_a_peer_that_leaves_nodes_to_the_cpu_is_marked():
    row = compare({"ORT WebGPU": lambda: Entry(0, lambda: None, with_cpu=True)}, ONCE)
    restored = Results.from_json(Results({}, {"section": {"case": row}}).to_json())
    assert "+CPU" in report.one_line(restored.sections["section"]["case"])


def test_a_model_that_cannot_be_made_is_listed_as_absent_and_is_no_failure(monkeypatch):
    monkeypatch.setattr(exported, "version", lambda _: store.version("no-such-package"))
    result = CliRunner().invoke(app, ["--backend", "cpu", "--only", "DINOv2", "--only", "cpu decoding"])
    assert result.exit_code == 0, result.output
    assert re.search(r"DINOv2-small +absent", result.stdout)
    assert "pip install no-such-package" in " ".join(result.stdout.split())


def test_the_voice_can_be_given_as_a_file(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.delenv(speech.PATH_VARIABLE, raising=False)
    with pytest.raises(Absent, match=speech.PATH_VARIABLE):
        speech.piper()
    monkeypatch.setenv(speech.PATH_VARIABLE, str(tmp_path / "voice.onnx"))
    assert speech.piper() == tmp_path / "voice.onnx"


def test_a_model_file_is_made_once_for_each_recipe_and_never_by_halves(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "folder", lambda: tmp_path)
    contents = ["half", "first", "second"]

    def write(path):
        path.write_text(contents.pop(0))
        if path.read_text() == "half":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.stored("net", write, "1.0")
    made = [store.stored("net", write, version).read_text() for version in ("1.0", "1.0", "2.0")]
    assert made == ["first", "first", "second"]


def test_decoding_counts_a_single_slow_step_and_catches_a_single_wrong_one(monkeypatch):
    monkeypatch.setattr(decoding, "wait_until_idle", lambda: None)

    def decoder(at_length=None, mishap=None):
        def start():
            text = []

            def step(tokens):
                text.extend(tokens[0])
                return mishap() if len(text) == at_length else np.ones(3, "float32")

            return step

        return lambda: Decoder(start)

    def plan():
        time.sleep(decoding.STEPS / 1e3)
        return np.ones(3, "float32")

    row = decoding.race(
        {
            "plans": decoder(100, plan),
            "wrong in the trial": decoder(decoding.TRIAL_PROMPT + 1, lambda: np.zeros(3)),
            "wrong later": decoder(100, lambda: np.zeros(3)),
            "fails later": decoder(100, lambda: 1 / 0),
        },
        referee=decoder()(),
        trial=decoding._text(decoding.TRIAL_PROMPT, decoding.TRIAL_STEPS),
        text=decoding._text(decoding.PROMPT, decoding.STEPS),
    )
    assert list(statuses(row).values()) == ["timed", "wrong", "wrong", "failed"]
    assert row["plans"].median_ms >= 1
