"""What is particular to the webgpu backend: its drivers, and the calls that would abort wgpu."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import wgpu

import crosskern as ck
from bench import networks
from crosskern.gpu import host
from crosskern.runtime import selection
from crosskern_webgpu import device, native
from tests import variants
from tests.arrays import integers


def test_a_loop_that_the_driver_would_cut_short_is_refused(monkeypatch):
    monkeypatch.setattr(selection.named("webgpu").gpu, "most_rounds", 65535)
    with pytest.raises(ck.Unsupported, match=r"max_pool: .*65,535 rounds"):
        ck.ops.max_pool(np.ones((1, 1, 70000), "float32"), kernel_shape=70000, backend="webgpu")


@pytest.mark.exhaustive
def test_a_steady_run_is_one_submit_and_allocates_nothing():
    model, feeds = ck.load(networks.squeezenet(side=35), backend="webgpu"), {"input": integers(1, 3, 35, 35)}
    for _ in range(3):
        model.run(feeds)
    handle = selection.named("webgpu").gpu.handle
    with (
        mock.patch.object(native, "submit", wraps=native.submit) as submit,
        mock.patch.object(handle, "create_buffer", wraps=handle.create_buffer) as create_buffer,
    ):
        model.run(feeds)
    assert (submit.call_count, create_buffer.call_count) == (1, 0)


def test_without_a_driver_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(selection, "found", {})
    monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", list)
    with pytest.raises(ck.BackendUnavailable, match="mesa-vulkan-drivers"):
        ck.tensor([1], backend="webgpu")
    assert ck.tensor([1]).backend == "cpu"


def test_the_largest_stride(baseline):
    x = integers(1, 2, 5, 5)
    result = ck.ops.max_pool(x, kernel_shape=2, strides=2**30, backend=baseline)
    np.testing.assert_array_equal(result, x[..., :2, :2].max((2, 3), keepdims=True))


def test_no_binding_is_empty(baseline):
    model = ck.compile(
        lambda x, none: ck.ops.concat(x, none @ x, axis=0) + ck.ops.reduce_sum(none), backend=baseline
    )
    x, none = integers(3, 4), ck.tensor(integers(0, 3), backend=baseline)
    np.testing.assert_array_equal(model(x, none), x)


def test_a_run_that_was_encoded_ahead_outlives_the_buffers_that_another_outgrows():
    def long_program(x):
        for _ in range(10):
            x = ck.ops.max_pool(x, kernel_shape=2, pads=(0, 1))
        return x

    name, x = variants.with_limit("webgpu", 2**22 + 16), integers(1, 2, 30)
    model, other = (ck.compile(long_program, backend=name) for _ in range(2))
    first = model(x)
    for size in 100, 1000, 10000:
        model(x), model(x), other(integers(1, 2, size))
        np.testing.assert_array_equal(model(x), first)


def adapter(name, kind, api):
    info = {
        "device": name,
        "description": "a driver",
        "adapter_type": kind,
        "backend_type": api,
        "vendor_id": 1,
        "device_id": hash(name),
    }
    return SimpleNamespace(info=info, limits=device.BASELINE, features=set())


def test_a_card_comes_first_with_vulkan_and_the_best_card_comes_first(monkeypatch):
    adapters = [
        adapter("WARP", "CPU", "D3D12"),
        adapter("Iris", "IntegratedGPU", "D3D12"),
        adapter("Iris", "IntegratedGPU", "Vulkan"),
        adapter("Radeon", "DiscreteGPU", "D3D12"),
        adapter("Radeon", "Unknown", "OpenGL"),
    ]
    monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: adapters)
    assert [(found.description, found.compact) for found in device.find_devices()] == [
        ("Radeon (D3D12)", True),
        ("Iris (Vulkan)", False),
        ("Iris (D3D12)", True),
        ("WARP (D3D12)", True),
    ]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "touch", ["logger.setLevel(logging.ERROR)", "logger.addHandler(logging.NullHandler())"]
)
def test_a_program_that_has_touched_the_logger_keeps_it_and_gets_webgpu(touch):
    program = f"""
import logging, crosskern as ck
logger = logging.getLogger("wgpu")
{touch}
level, handlers = logger.level, list(logger.handlers)
assert ck.ops.neg([1], backend="webgpu") == -1
assert logging.getLogger("wgpu") is logger and logger.level == (level or logging.WARNING)
assert set(handlers) <= set(logger.handlers)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "program",
    [
        "ck.ops.neg([1], backend='webgpu'); assert 'OpenGL' not in apis()",
        "before = apis(); ck.ops.neg([1], backend='webgpu'); assert apis() == before",
    ],
)
def test_opengl_is_started_only_by_the_users_own_call(program):
    """Once Mesa's OpenGL has started, importing Triton crashes."""
    start = """
import crosskern as ck, wgpu
apis = lambda: {adapter.info["backend_type"] for adapter in wgpu.gpu.enumerate_adapters_sync()}
"""
    subprocess.run([sys.executable, "-c", start + program], check=True, timeout=300)


@pytest.mark.exhaustive
@pytest.mark.parametrize("ask", [ck.Tensor.wait, ck.Tensor.numpy])
def test_a_wait_comes_back_to_python_while_work_is_under_way(ask, monkeypatch):
    """That is where Ctrl-C is noticed. A wait inside wgpu would find the work done at its first look."""

    def interrupted(is_done, **_):
        if not is_done():
            raise KeyboardInterrupt

    side = 1024 if selection.named("webgpu").is_software else 4096
    y = x = ck.tensor(np.eye(side, dtype="float32"), backend="webgpu")
    (x @ x).wait()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(host, "wait_until", interrupted)
        # Mesa's software driver holds one submission at a time, so a short copy may be done by chance.
        for _ in range(10):
            ask(y := y @ x @ x)
    np.testing.assert_array_equal(y.numpy(), np.eye(side))
