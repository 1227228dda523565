"""What is particular to the opencl backend: its drivers, its clock and its arguments."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pyopencl
import pytest

import crosskern as ck
from crosskern.gpu import host
from crosskern.runtime import selection
from crosskern_opencl.device import find_devices
from tests.arrays import assert_close, integers, values


@pytest.fixture
def device():
    ck.tensor([1], backend="opencl")
    return selection.named("opencl").gpu


def devices(prelude="", **environment):
    script = f"import sys; {prelude}\nfrom crosskern.tools.cli import app; app(['devices', '--json'])"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
    return {found["name"]: found for found in json.loads(output)}


@pytest.mark.exhaustive
def test_without_pyopencl_it_says_what_to_install():
    found = devices("sys.modules['pyopencl'] = None")
    assert "pip install 'crosskern[opencl]'" in found["opencl"]["reason"] and found["cpu"]["available"]


@pytest.mark.exhaustive
def test_without_a_driver_it_says_what_to_install():
    found = devices("import pyopencl; pyopencl.get_platforms = list")
    assert "pocl-opencl-icd" in found["opencl"]["reason"] and found["cpu"]["available"]


@pytest.mark.exhaustive
def test_pocl_without_a_cache_folder_says_how_to_give_it_one(tmp_path):
    (blocked := tmp_path / "a file").touch()
    found = devices(POCL_CACHE_DIR=str(blocked / "cache"))["opencl"]
    assert (
        "POCL_CACHE_DIR" in found["reason"] if not found["available"] else "Portable" not in found["device"]
    )


@pytest.mark.exhaustive
def test_a_pyopencl_that_does_not_load_is_only_unavailable():
    found = devices("sys.modules['pyopencl._cl'] = None")
    assert "pyopencl does not load" in found["opencl"]["reason"] and found["cpu"]["available"]


def test_a_broken_or_old_driver_hides_no_other(device, monkeypatch):
    broken = mock.Mock(get_devices=lambda: pyopencl.Buffer(device.queue.context, 0, 0))
    clover = mock.Mock(version="OpenCL 1.1 Mesa 22.3.6", profile="FULL_PROFILE", max_work_group_size=256)
    platforms = [
        broken,
        mock.Mock(get_devices=lambda: [clover]),
        mock.Mock(get_devices=lambda: [device.adapter]),
    ]
    monkeypatch.setattr(pyopencl, "get_platforms", lambda: platforms)
    assert [found.adapter for found in find_devices()] == [device.adapter]


@contextmanager
def stalled(device):
    """Holds up the device's queue, and fails if a call waits for it where Ctrl-C could not end that."""
    gate = pyopencl.UserEvent(device.queue.context)
    release = partial(gate.set_status, pyopencl.command_execution_status.COMPLETE)
    (rescue := threading.Timer(60, release)).start()
    try:
        yield lambda: pyopencl.enqueue_barrier(device.queue, wait_for=[gate])
    finally:
        rescue.cancel()
        assert gate.command_execution_status > 0, "it waited in the driver"
        release()


def test_ctrl_c_ends_a_wait_that_needs_new_pinned_memory(device, monkeypatch):
    tensor = ck.tensor(x := integers(9), backend="opencl")
    device.transfers._pinned.clear()
    with stalled(device) as stall, monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stall()
        patch.setattr(host, "wait_until", mock.Mock(side_effect=KeyboardInterrupt))
        tensor.numpy()
    np.testing.assert_array_equal(tensor.numpy(), x)


def test_ctrl_c_ends_a_profile_and_later_work_still_follows_it(device):
    gate = pyopencl.UserEvent(device.queue.context)

    def launch(queue):
        pyopencl.enqueue_barrier(queue, wait_for=[gate])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        device.seconds(launch)
    later = pyopencl.enqueue_marker(device.queue)
    device.queue.flush()
    time.sleep(0.05)
    has_overtaken = later.command_execution_status == pyopencl.command_execution_status.COMPLETE
    gate.set_status(pyopencl.command_execution_status.COMPLETE)
    later.wait()
    assert not has_overtaken


def test_it_needs_no_cache_of_pyopencls(tmp_path):
    (blocked := tmp_path / "a file").touch()
    script = "import crosskern as ck; assert ck.ops.neg([1], backend='opencl') == -1"
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENCL_NO_CACHE"}
    environment |= {"XDG_CACHE_HOME": str(blocked), "POCL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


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


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("release", "optimises"), [("3.1+debian", True), ("5.0+debian", False), ("6.0", False), ("7.1", True)]
)
def test_a_pocl_that_miscompiles_does_not_optimise(device, monkeypatch, release, optimises):
    monkeypatch.setattr(pyopencl.Platform, "version", f"OpenCL 3.0 PoCL {release}  Linux, LLVM 15.0.7")
    x, w = integers(2, 32, 29, 27), integers(40, 32, 3, 3)
    model, reference = (
        ck.compile(lambda x: ck.ops.conv(x, w, pads=1), backend=b) for b in ("opencl", "reference")
    )
    monkeypatch.setattr(device, "compiled", device._compile)  # past the cache
    with mock.patch.object(
        pyopencl.Program, "build", autospec=True, side_effect=pyopencl.Program.build
    ) as build:
        found = model(x)
    assert {"-cl-opt-disable" not in call.args[1] for call in build.call_args_list} == {optimises}
    if not optimises:  # the real driver may be one of those
        np.testing.assert_array_equal(found, reference(x))
