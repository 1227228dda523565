"""A model's names never reach generated code, and stay text wherever they are shown."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import crosskern as ck
from crosskern.tools.cli import app
from tests.arrays import assert_equal, values
from tests.models import WEIGHTS, model, node

ODD = "zq\"'\\{0}{{7*7}}{%if%}*/[bold][/x]:smile:\n\r\x1b[31m\x9b\u202eé名"
SHOWN = "{0}{{7*7}}{%if%}*/[bold][/x]:smile:\\n\\r\\x1b[31m\\x9b\\u202eé名"
X = values(2, 3)
FEEDS = {f"x{ODD}": X}


def odd_model(op_type="Relu", **attributes):
    nodes = [
        node("MatMul", [f"x{ODD}", f"w{ODD}"], [ODD], name=f"first{ODD}"),
        node(op_type, [ODD], [f"y{ODD}"], name=f"second{ODD}", **attributes),
    ]
    inputs = {f"x{ODD}": ck.Spec((ODD, 3), "float32")}
    return model(nodes, inputs, [f"y{ODD}"], constants={f"w{ODD}": WEIGHTS})


def assert_shown_as_text(text):
    assert SHOWN in text
    assert text.replace("\n", "").isprintable()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    onnx.save(odd_model(), "odd.onnx")


def test_the_model_runs(backend):
    [(name, y)] = ck.load(odd_model(), backend=backend).run(FEEDS).items()
    assert name == f"y{ODD}"
    assert_equal(y, np.maximum(X @ WEIGHTS, 0))


SPY = """
import sys, llvmlite.ir, numpy as np, crosskern as ck
from crosskern_opencl.printer import OpenClC
from crosskern_webgpu.printer import Wgsl
def printing(generate):
    return lambda *args, **kwargs: print(ascii(code := generate(*args, **kwargs))) or code
llvmlite.ir.Module.__repr__ = printing(llvmlite.ir.Module.__repr__)
Wgsl.source, OpenClC.source = printing(Wgsl.source), printing(OpenClC.source)
ck.load("odd.onnx", backend=sys.argv[1])(np.ones((2, 3), "float32"))
"""


def test_no_name_is_in_generated_code(compiling_backend, saved):
    environment = os.environ | {"CROSSKERN_CACHE_DIR": "kernels"}  # so that all of it is generated
    code = subprocess.check_output([sys.executable, "-c", SPY, compiling_backend], env=environment, text=True)
    assert len(code) > 1000 and "zq" not in code


def test_explain_profile_and_check_print_names_as_text(compiling_backend):
    loaded = ck.load(odd_model(), backend=compiling_backend)
    report = ck.check(loaded, FEEDS, backends=[compiling_backend])
    for shown in loaded, loaded.explain(FEEDS), loaded.profile(FEEDS), report:
        assert_shown_as_text(str(shown))


def test_json_and_the_trace_hold_names_exactly(tmp_path):
    loaded, label = ck.load(odd_model(), backend="cpu"), f"Relu node 'second{ODD}'"
    checked = json.loads(ck.check(loaded, FEEDS, backends=["cpu"]).json())["backends"]["cpu"]
    assert list(checked["outputs"]) == [f"y{ODD}"]
    (profile := loaded.profile(FEEDS)).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for step in checked["steps"][-1], json.loads(profile.json())["steps"][-1], events[-1]["args"]:
        assert label in step["nodes"]


def _gather_out_of_range():
    proto = model([node("Gather", "x at", "y", name=ODD)], {"x": X, "at": np.array([9])})
    ck.load(proto, backend="cpu")(X, np.array([9]))


def _another_rank():
    spec = ck.Spec([ODD], "float32")
    ck.load(model([node("Neg", "a", "y")], {"a": spec}), backend="cpu")(X)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ck.load(odd_model(ODD)),
        lambda: ck.load(odd_model(domain=ODD)),
        lambda: ck.load(odd_model(**{ODD: 1})),
        lambda: ck.load(odd_model("Gelu", approximate=ODD), backend="cpu")(X),
        lambda: ck.load(odd_model(), backend="cpu").run({}),
        lambda: ck.load(odd_model(), backend="cpu")(X.T),
        lambda: ck.load(odd_model(), backend="cpu")("text"),
        _gather_out_of_range,
        _another_rank,
    ],
)
def test_errors_quote_names_as_text(mistake):
    with pytest.raises(ck.Error) as caught:
        mistake()
    assert_shown_as_text(str(caught.value))


@pytest.mark.parametrize("command", ["run", "explain", "profile", "check", "run --dim absent=1"])
def test_the_command_line_prints_names_as_text(command, saved):
    result = CliRunner().invoke(app, [*command.split(), "odd.onnx", "--backend", "cpu"], color=True)
    assert_shown_as_text(result.output)


def test_the_command_line_keeps_names_in_json_and_npz(saved):
    result = CliRunner().invoke(app, ["run", "odd.onnx", "--backend", "cpu", "--json", "-o", "y.npz"])
    with np.load("y.npz") as arrays:
        assert list(json.loads(result.stdout)["outputs"]) == list(arrays) == [f"y{ODD}"]


@pytest.mark.parametrize("command", ["run", "explain"])
def test_the_command_line_escapes_what_its_output_cannot_encode(command, saved):
    line = [sys.executable, "-m", "crosskern", command, "odd.onnx", "--backend", "reference"]
    assert b"\xe9\\u540d" in subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
