"""Which backend a call runs on. Copies of `reference` pose as devices, so that any machine has them all."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.ir.dtypes import FLOAT32
from crosskern.runtime import selection
from tests.arrays import assert_equal, floats
from tests.models import model, node

X = floats([1, -2])


def posing_as(name, **changes):
    return replace(selection.named("reference"), name=name, **changes)


@pytest.fixture
def machine(monkeypatch):
    """A CPU and two GPUs that know only float32."""
    gpus = [posing_as("webgpu"), posing_as("webgpu:1")]
    for gpu in gpus:
        gpu.dtypes = (FLOAT32,)
    monkeypatch.setitem(selection.found, "cpu", [posing_as("cpu")])
    monkeypatch.setitem(selection.found, "webgpu", gpus)
    return selection.found


def default():
    return ck.compile(lambda x: x).backend


def test_each_backend_is_listed_with_its_device(backend):
    [info] = [info for info in ck.backends() if info.name == backend]
    assert info.available and info.device, info.reason


def test_the_order_of_precedence(machine, monkeypatch):
    assert default() == "webgpu"
    monkeypatch.setenv("CROSSKERN_BACKEND", "cpu")
    assert default() == "cpu"
    with ck.use("reference"):
        assert default() == "reference"
        assert ops.neg(ck.tensor(X, backend="webgpu:1")).backend == "webgpu:1"
        assert ck.compile(lambda x: x, backend="webgpu").backend == "webgpu"
        assert ck.compile(lambda x: x, backend="auto").backend == "webgpu"


def test_use_nests_and_ends_with_its_block(machine):
    with ck.use("cpu"):
        with pytest.raises(KeyError), ck.use("reference"):
            raise KeyError
        assert default() == "cpu"
    assert default() == "webgpu"


def test_use_is_per_thread(machine):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(default).result()
        with ck.use("cpu"):
            assert pool.submit(default).result() == "webgpu"


def test_use_is_per_task(machine):
    async def default_within(name):
        with ck.use(name):
            await asyncio.sleep(0)
            return default()

    async def both():
        return await asyncio.gather(default_within("cpu"), default_within("reference"))

    assert asyncio.run(both()) == ["cpu", "reference"]


def test_a_model_keeps_the_backend_that_it_was_made_for(machine):
    with ck.use("cpu"):
        compiled = ck.compile(lambda x: -x)
    with ck.use("reference"):
        assert compiled(ck.tensor(X, backend="cpu")).backend == compiled.backend == "cpu"


def test_auto_runs_one_operator_on_host_arrays_on_the_cpu(machine):
    machine["webgpu"][0].compile = None
    assert_equal(ops.neg(X), -X)


def test_a_software_adapter_is_used_only_by_name(machine):
    machine["webgpu"] = [posing_as("webgpu", is_software=True)]
    assert (default(), ck.tensor(X).backend) == ("cpu", "cpu")
    assert ck.tensor(X, backend="webgpu").backend == "webgpu"


def test_auto_passes_over_a_gpu_that_cannot_run_the_graph(machine):
    x = np.ones(2)
    for each in ck.load(model([node("Neg", "x", "y")], {"x": x})), ck.compile(lambda x: -x):
        assert_equal(each(x), -x)
        assert each.backend == "cpu"


def test_a_backend_asked_for_by_name_is_never_replaced(machine):
    with pytest.raises(ck.Unsupported, match="float64"):
        ck.compile(lambda x: -x, backend="webgpu")(np.ones(2))


def test_an_unavailable_backend_gives_its_reason(machine):
    machine["webgpu"] = "no adapter; install a driver"
    assert [(info.name, info.reason) for info in ck.backends() if not info.available] == [
        ("webgpu", "no adapter; install a driver")
    ]
    with pytest.raises(ck.BackendUnavailable, match=r"^neg: .*install a driver"):
        ops.neg(X, backend="webgpu")
    assert default() == "cpu"


def test_a_device_that_is_not_there_is_unavailable(machine):
    with pytest.raises(ck.BackendUnavailable, match="webgpu:2"):
        ck.tensor(X, backend="webgpu:2")


@pytest.mark.parametrize("name", ["cuda", "", "CPU", "cpu:x", "cpu:-1", 0])
def test_an_unknown_name_is_refused(machine, name):
    with pytest.raises(ck.InvalidArgument, match="expected one of auto, cpu"):
        ops.neg(X, backend=name)
    with pytest.raises(ck.InvalidArgument, match=r"^use: "), ck.use(name):
        pass


def test_a_tensor_moves_only_when_asked(machine):
    here, there = ck.tensor(X, backend="cpu"), ck.tensor(X, backend="webgpu")
    for mixed in (
        lambda: here + there,
        lambda: ops.neg(here, backend="webgpu"),
        lambda: ck.compile(lambda x: x)(here),
    ):
        with pytest.raises(ck.InvalidArgument, match=r"move it with crosskern\.tensor"):
            mixed()
    assert_equal(ck.tensor(here, backend="webgpu") + there, 2 * X)


@pytest.mark.parametrize("error", [ImportError("no DLL"), OSError("no DLL"), SystemExit("no DLL")], ids=repr)
def test_a_plug_in_that_fails_is_unavailable_with_the_cause(error, monkeypatch):
    monkeypatch.setattr(selection, "found", {})
    monkeypatch.setattr("crosskern_webgpu.devices", mock.Mock(side_effect=error))
    [info] = [info for info in ck.backends() if info.name == "webgpu"]
    assert not info.available and "no DLL" in info.reason
    with pytest.raises(ck.BackendUnavailable, match="no DLL"):
        ops.neg(X, backend="webgpu")
    assert default() == ck.tensor(X).backend == "cpu"


def test_auto_runs_where_wgpu_cannot_be_imported(tmp_path):
    (tmp_path / "wgpu.py").write_text("raise RuntimeError('the library is for another processor')")
    program = """
import crosskern as ck
ck.runtime.selection._GPU_FILES = ['null']  # or it would not even ask wgpu here
model = ck.compile(lambda x: x + 1)
assert model([1]) == 2 and model.backend == "cpu"
assert any(info.name == "webgpu" and "another processor" in info.reason for info in ck.backends())
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300, cwd=tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such files")
def test_auto_imports_no_gpu_library_where_no_driver_has_a_file():
    program = """
import sys, crosskern as ck
ck.runtime.selection._GPU_FILES = ["no such driver"]
assert ck.compile(lambda x: x + 1).backend == "cpu" and "wgpu" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@pytest.fixture
def cards(monkeypatch):
    """Two WebGPU devices that are not open yet, and that `auto` takes for real ones."""
    usual = selection.named("webgpu")
    names = "webgpu", "webgpu:1"
    found = [replace(usual, name=n, is_software=False, gpu=type(usual.gpu)(usual.gpu.adapter)) for n in names]
    monkeypatch.setitem(selection.found, "webgpu", found)
    return [backend.gpu for backend in found]


def test_auto_passes_over_a_device_that_cannot_be_opened(cards):
    cards[0]._open = mock.Mock(side_effect=RuntimeError("the driver is too old"))
    assert default() == "webgpu:1"
    cards[1]._open, cards[1]._is_open = cards[0]._open, False
    assert default() == ck.tensor(X).backend == "cpu"
    infos = [info for info in ck.backends() if info.name.startswith("webgpu")]
    assert [(info.available, "too old" in info.reason) for info in infos] == [(False, True)] * 2
    with pytest.raises(ck.BackendUnavailable, match="too old"):
        ops.neg(X, backend="webgpu")


def test_auto_warns_and_goes_on_with_the_cpu_when_the_gpu_fails(cards):
    cards[0].printed = lambda kernel: "what no compiler takes"
    with pytest.raises(ck.DeviceError):
        ck.compile(lambda x: -x, backend="webgpu")(X)
    model = ck.compile(lambda x: -x)
    with pytest.raises(ck.DeviceError):
        model(ck.tensor(X))
    with pytest.warns(RuntimeWarning, match="runs on cpu.*failed"):
        assert_equal(model(X), -X)
    assert model.backend == "cpu"


def test_auto_goes_on_with_the_cpu_when_the_gpu_cannot_be_measured(cards):
    cards[0].calibrate = mock.Mock(side_effect=ck.DeviceError("it failed"))
    with pytest.warns(RuntimeWarning, match="runs on cpu.*failed"):
        assert_equal(ck.compile(lambda x: x @ x)(np.eye(40, dtype="float32")), np.eye(40, dtype="float32"))
