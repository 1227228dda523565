"""What is particular to the opencl backend: its drivers, its clock and its arguments."""

import json
import os
import subprocess
import sys

import numpy as np
import pyopencl
import pytest

import crosskern as ck
from crosskern.runtime import selection
from tests.arrays import assert_close, integers, values


@pytest.fixture
def device():
    ck.tensor([1], backend="opencl")
    return selection.named("opencl").gpu


def devices(prelude="", **environment):
    script = f"import sys; {prelude}\nfrom crosskern.tools.cli import app; app(['devices', '--json'])"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
    return {found["name"]: found for found in json.loads(output)}


def test_without_pyopencl_it_says_what_to_install():
    found = devices("sys.modules['pyopencl'] = None")
    assert "pip install 'crosskern[opencl]'" in found["opencl"]["reason"] and found["cpu"]["available"]


def test_without_a_driver_it_says_what_to_install():
    found = devices("import pyopencl; pyopencl.get_platforms = list")
    assert "pocl-opencl-icd" in found["opencl"]["reason"] and found["cpu"]["available"]


def test_it_needs_no_cache_of_pyopencls(tmp_path):
    (blocked := tmp_path / "a file").touch()
    script = "import crosskern as ck; assert ck.ops.neg([1], backend='opencl') == -1"
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENCL_NO_CACHE"}
    environment |= {"XDG_CACHE_HOME": str(blocked), "POCL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_profile_reads_the_clock_of_the_device(device, monkeypatch):
    model, x = ck.compile(lambda x: x @ x, backend="opencl"), integers(64, 64)
    monkeypatch.setattr("crosskern.ir.backend.time", None)
    [step] = json.loads(model.profile({"x": x}).json())["steps"]
    assert step["seconds"] > 0 and device.events is None
    np.testing.assert_array_equal(model(x), x @ x)


def waves(x):
    for _ in range(5):
        x = ck.ops.sin(x) + 0.5
    return x


def test_more_constants_than_a_kernel_takes_arguments(device, monkeypatch):
    monkeypatch.setattr(device, "most_parameters", 20)
    model = ck.compile(waves, backend="opencl")
    for size in 5, 6, 7:
        assert_close(model(values(size)), ck.compile(waves, backend="reference")(values(size)))


def test_more_free_sizes_than_that_are_refused(device, monkeypatch):
    monkeypatch.setattr(device, "most_parameters", 2)
    model = ck.compile(waves, backend="opencl")
    with pytest.raises(ck.Unsupported, match=r"sin.*more than 2 sizes"):
        model(values(5)), model(values(6))


@pytest.mark.parametrize("resident", [False, True])
def test_work_that_the_driver_reports_as_failed_is_an_error(device, monkeypatch, resident):
    model, x = ck.compile(lambda x: x @ x, backend="opencl"), integers(8, 8)
    given = ck.tensor(x, backend="opencl") if resident else x
    with monkeypatch.context() as patch, pytest.raises(ck.DeviceError, match=r"opencl: .* failed"):
        # As a lost device would. PoCL cannot be made to fail an event, so the error is from another call.
        patch.setattr("pyopencl.wait_for_events", lambda events: pyopencl.Buffer(device.queue.context, 0, 0))
        np.asarray(model(given))
    np.testing.assert_array_equal(np.asarray(model(given)), x @ x)
