"""`explain` and `profile`."""

import json

import numpy as np
import onnx
import pytest
from onnx import parser
from typer.testing import CliRunner

import crosskern as ck
from crosskern import ops
from crosskern.gpu import watchdog
from crosskern.runtime import profile, selection
from crosskern.tools.cli import app
from tests.arrays import values
from tests.models import dense_layer

FEEDS = {"x": values(5, 3)}


def test_explain_shows_the_fused_step(compiling_backend):
    kernel = {"cpu": "Product", "webgpu": "product.wgsl", "opencl": "product.cl"}[compiling_backend]
    text = ck.load(dense_layer(), backend=compiling_backend).explain(FEEDS)
    assert "step 1: MatMul node 'dense', Relu node" in text
    assert "step 2" not in text
    assert kernel in text
    assert "float32[5, 4], strides [4, 1], in output 0" in text


def test_explain_shows_slots_and_breaks(compiling_backend):
    model = ck.compile(lambda x: ops.nonzero(ops.softmax(ops.softmax(x), axis=0)), backend=compiling_backend)
    text = model.explain({"x": values(20, 30)})
    assert "in slot 0" in text
    assert "the graph breaks here" in text


def test_profile_counts_bytes_and_operations(compiling_backend, tmp_path):
    profile = ck.load(dense_layer(), backend=compiling_backend).profile(FEEDS)
    [step] = json.loads(profile.json())["steps"]
    assert (step["bytes"], step["operations"], step["calls"]) == (4 * (15 + 12 + 20), 2 * 5 * 3 * 4, 1)
    assert "MatMul node 'dense'" in str(profile)
    profile.save_trace(path := tmp_path / "trace.json")
    [event] = json.loads(path.read_text())["traceEvents"]
    assert (event["ph"], event["ts"], event["dur"]) == ("X", 0, pytest.approx(step["seconds"] * 1e6))
    with pytest.raises(ck.InvalidArgument, match="cannot write"):
        profile.save_trace(tmp_path / "missing" / "trace.json")


@pytest.mark.parametrize("budget", [2**50, 2**20])
def test_a_gpu_times_each_step_within_the_run_by_its_own_clock(gpu, budget, monkeypatch):
    monkeypatch.setattr(profile, "timeit", None)
    monkeypatch.setattr(watchdog, "BUDGET", budget)
    monkeypatch.setattr(selection.named(gpu).gpu, "speedup", 1)
    model, x = ck.compile(lambda x: ops.cumsum(x.T @ x.T, 0).sum(axis=1), backend=gpu), values(130, 130)
    expected = model(x)
    steps = json.loads(model.profile({"x": x}).json())["steps"]
    assert [step["nodes"][-1].split()[0] for step in steps] == ["matmul", "cumsum", "tensor_sum"]
    assert all(0 < step["seconds"] < 10 for step in steps)
    np.testing.assert_array_equal(model(x), expected)


def test_a_loop_is_counted_and_checked_at_each_turn(backend):
    model = ck.load(
        parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 20]>
            loop (int64 n, float[100] x) => (float[100] y) {
                y = Loop (n, "", x) <body = body (int64 i, bool go, float[100] s) => (bool on, float[100] t) {
                    on = Identity (go)
                    t = Tanh (s)
                }>
            }"""),
        backend=backend,
    )
    feeds = {"n": np.array(70), "x": values(100)}
    steps = json.loads(model.profile(feeds).json())["steps"]
    assert sum(step["calls"] for step in steps if "Tanh" in step["nodes"][0]) == 70
    assert ck.check(model, feeds).ok


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_layer(), "dense.onnx")

    def output(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "float32[7, 4]" in output("explain dense.onnx --dim batch=7 --backend cpu")
    assert json.loads(output("profile dense.onnx --backend cpu --json --trace t.json"))["backend"] == "cpu"
    assert (tmp_path / "t.json").exists()
