"""What is particular to the webgpu backend: its drivers, and the calls that would abort wgpu."""

from unittest import mock

import numpy as np
import pytest
import wgpu

import crosskern as ck
from bench import networks
from crosskern.runtime import selection
from crosskern_webgpu import native
from tests import variants
from tests.arrays import integers


def test_a_loop_that_the_driver_would_cut_short_is_refused(monkeypatch):
    monkeypatch.setattr(selection.named("webgpu").gpu, "most_rounds", 65535)
    with pytest.raises(ck.Unsupported, match=r"max_pool: .*65,535 rounds"):
        ck.ops.max_pool(np.ones((1, 1, 70000), "float32"), kernel_shape=70000, backend="webgpu")


def test_a_steady_run_is_one_submit_and_allocates_nothing():
    model, feeds = ck.load(networks.squeezenet(side=35), backend="webgpu"), {"input": integers(1, 3, 35, 35)}
    for _ in range(3):
        model.run(feeds)
    device = selection.named("webgpu").gpu.handle
    with (
        mock.patch.object(native, "submit", wraps=native.submit) as submit,
        mock.patch.object(device, "create_buffer", wraps=device.create_buffer) as create_buffer,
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
