"""The command line."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import crosskern as ck
from crosskern.tools import benchmark
from crosskern.tools.benchmark.timing import Pace
from crosskern.tools.cli import app
from tests.arrays import assert_equal, values
from tests.models import WEIGHTS, dense_layer, model, node, parsed
from tests.variants import GPUS

X = values(2, 3)
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, no_default_backend):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CROSSKERN_BACKEND", "reference")
    onnx.save(dense_layer(), "dense.onnx")
    onnx.save(model([node("Det", "x", "y")], {"x": X}), "unsupported.onnx")
    np.save("x.npy", X)
    np.save("transposed.npy", X.T)
    np.savez("x.npz", x=X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")


def crosskern(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def output_of(command):
    result = crosskern(command)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_version():
    assert output_of("--version") == f"crosskern {ck.__version__}\n"


def test_devices(backend):
    assert backend in output_of("devices")
    listed = {info["name"]: info["device"] for info in json.loads(output_of("devices --json"))}
    assert listed == {info.name: info.device for info in ck.backends()}


def test_devices_does_not_say_that_auto_passes_over_opencl_for_its_speed():
    [row] = re.findall(
        r"^\W*opencl .*?(?=^\W*(?:webgpu|reference))", output_of("devices"), re.MULTILINE | re.DOTALL
    ) or [""]
    assert "slow" not in row and ("never picks" in " ".join(row.split())) == ("opencl" in GPUS)


def test_a_second_backend_is_not_dropped():
    both = "dense.onnx x.npy --backend cpu --backend reference"
    for command in "profile", "explain":
        assert [each["backend"] for each in json.loads(output_of(f"{command} {both} --json"))] == [
            "cpu",
            "reference",
        ]
    output_of(f"profile {both} --trace trace.json")
    assert len({event["pid"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}) == 2
    refused = crosskern(f"run {both}")
    assert refused.exit_code == 2 and "--backend is given 2 times" in refused.output


def test_run_names_the_tensors_of_a_sequence():
    onnx.save(parsed("(float[2, 3] x) => (seq(float[]) s) { s = SplitToSequence(x) }"), "list.onnx")
    output_of("run list.onnx x.npy -o list.npz")
    assert_equal(tuple(np.load("list.npz")[name] for name in ("s[0]", "s[1]")), (X[:1], X[1:]))


def test_run_summarises_the_outputs(backend):
    report = json.loads(output_of(f"run dense.onnx x.npy --backend {backend} --json"))
    summary = dict(shape=[2, 4], dtype="float32", min=Y.min(), max=Y.max(), mean=Y.mean(), not_finite=0)
    assert (report["backend"], report["outputs"]) == (backend, {"y": summary})


def test_run_prints_a_table():
    assert "y [2, 4] float32" in " ".join(output_of("run dense.onnx x.npy").split())


@pytest.mark.parametrize("given", ["x.npy", "x.npz", "x.pb", "x=x.npy"])
def test_run_reads_and_writes_files(given):
    output_of(f"run dense.onnx {given} --output y.npz")
    with np.load("y.npz") as saved:
        assert_equal(saved["y"], Y)


def test_random_inputs_are_seeded_and_sized():
    first, again, other = (
        json.loads(output_of(f"run dense.onnx --dim batch=8 --seed {seed} --json"))["outputs"]["y"]
        for seed in (1, 1, 2)
    )
    assert first["shape"] == [8, 4]
    assert first == again != other


def test_json_stays_valid_when_outputs_are_not_finite():
    np.save("nan.npy", X * np.nan)
    report = json.loads(output_of("run dense.onnx nan.npy --json"), parse_constant=pytest.fail)
    assert report["outputs"]["y"]["not_finite"] == 8


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("absent.onnx", "absent.onnx"),
        ("x.npy", "not an ONNX model"),
        ("unsupported.onnx", "Det"),
        ("dense.onnx absent.npy", "absent.npy"),
        ("dense.onnx dense.onnx", ".npy"),
        ("dense.onnx transposed.npy", "(3, 2)"),
        ("dense.onnx x.npy x.npy", "2 inputs"),
        ("dense.onnx --dim length=3", "batch"),
        ("dense.onnx --dim batch=-1", "batch=-1"),
        ("dense.onnx --backend cuda", "cuda"),
        ("dense.onnx --threads 0", "threads"),
        ("dense.onnx --output absent/y.npz", "cannot write"),
    ],
)
def test_bad_input_exits_with_status_2(arguments, mention):
    result = crosskern(f"run {arguments}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert mention in result.stderr


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(benchmark, "PACE", Pace(rounds=1, warm_up_seconds=0, turn_seconds=0))


def test_compare_times_the_backends_and_onnx_runtime(hurried):
    command = "compare dense.onnx x.npy --backend cpu --backend reference --peer onnxruntime --threads 1"
    rows = json.loads(output_of(f"{command} --json --chart speed.svg"))["rows"]
    assert list(rows) == ["cpu", "reference", "onnxruntime"]
    assert all(row["seconds"] > 0 and row["error"] == 0 for row in rows.values())
    assert all(f">{name}: " in Path("speed.svg").read_text("utf-8") for name in rows)
    assert [line.split()[0] for line in output_of(f"{command} --chart speed.png").splitlines()[1:]] == [*rows]
    assert Path("speed.png").read_bytes().startswith(b"\x89PNG")


def test_compare_feeds_onnx_runtime_by_name_and_reports_its_refusal(hurried):
    onnx.save(parsed("(float[2, 3] a, float[2, 3] b) => (y) { y = Sub(a, b) }"), "sub.onnx")
    onnx.save(parsed("(int16[2] x) => (y) { y = Relu(x) }"), "rare.onnx")
    np.save("y.npy", X + 1)
    fed, refused = (
        json.loads(output_of(f"compare {arguments} --backend reference --peer onnxruntime --json"))["rows"]
        for arguments in ("sub.onnx b=x.npy a=y.npy", "rare.onnx")
    )
    assert fed["onnxruntime"]["error"] == 0
    assert refused["onnxruntime"]["seconds"] is None and "Relu" in refused["onnxruntime"]["note"]


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("--peer tensorrt", "expected onnxruntime"),
        ("--peer onnxruntime", "pip install onnxruntime"),
        ("--chart speed.svg", "pip install matplotlib"),
        ("--chart speed.txt", "speed.txt"),
        ("--chart absent/speed.svg", "a folder that exists"),
        ("--backend cuda", "cuda"),
        ("transposed.npy", "(3, 2)"),
    ],
)
def test_compare_refuses_bad_input_and_names_a_missing_package(arguments, mention, monkeypatch):
    for module, package in ("ort", "onnxruntime"), ("chart", "matplotlib"):
        monkeypatch.delitem(sys.modules, f"{benchmark.__name__}.{module}", raising=False)
        monkeypatch.delattr(benchmark, module, raising=False)
        monkeypatch.setitem(sys.modules, package, None)
    result = crosskern(f"compare dense.onnx {arguments}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert mention in result.stderr


def test_the_module_is_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "crosskern", "run", "dense.onnx", "--json"])
    assert json.loads(printed)["outputs"]["y"]["shape"] == [1, 4]


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("command", "doing"),
    [("run", "compiling"), ("explain", "compiling"), ("profile", "timing"), ("check", "checking cpu")],
)
def test_progress_shows_on_a_terminal_and_leaves_stdout_clean(command, doing):
    screen, terminal = os.openpty()
    line = [sys.executable, "-m", "crosskern", command, "dense.onnx", "--backend", "cpu", "--json"]
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends it with an error
            while piece := file.read(4096):
                shown += piece
        assert json.load(process.stdout)
    assert b"loading" in shown and doing.encode() in shown


def test_progress_stays_out_of_a_log(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert crosskern("run dense.onnx").stderr == ""
