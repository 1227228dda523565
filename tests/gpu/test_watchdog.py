"""Long work is handed to a GPU in pieces, and gives the same result."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu import watchdog
from crosskern.gpu.watchdog import Work
from crosskern.runtime import selection
from crosskern.tools.samples import samples
from crosskern_webgpu import native
from examples.kernels import histogram
from tests.arrays import assert_equal, integers, values
from tests.cases.detection import detections


@pytest.fixture
def planned(monkeypatch):
    """The submits of each shape that is planned."""
    plans, submits = [], watchdog.submits
    monkeypatch.setattr(watchdog, "submits", lambda *given: plans.append(submits(*given)) or plans[-1])
    return plans


def slow(gpu, monkeypatch, budget):
    monkeypatch.setattr(watchdog, "BUDGET", budget)
    monkeypatch.setattr(selection.named(gpu).gpu, "speedup", 1)


def other_kernels(x, at):
    scattered = ops.scatter_elements(x, at, x * 2, axis=1, reduction="max")
    return scattered, ops.transpose(x) + 1, ops.range(0, 3000, 1), ops.max_pool(x[None], kernel_shape=70)


NETWORKS = samples() | {
    "others": (other_kernels, [values(70, 130), values(70, 130, dtype="uint8").astype("int64") % 130]),
    "atomics": (lambda x: histogram(x, bins=8, low=-2, high=2), [values(3000)]),
    "attention": (lambda x: ops.attention(x, x, x, is_causal=True), [values(2, 2, 70, 16)]),
    "boxes": (lambda boxes, scores: ops.non_max_suppression(boxes, scores, 50, 0.5), detections(3, 2, 300)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_workgroup_at_a_time_changes_no_bit(gpu, name, monkeypatch, planned):
    function, inputs = NETWORKS[name]
    whole = ck.compile(function, backend=gpu)(*inputs)
    slow(gpu, monkeypatch, budget=1)
    model = ck.compile(function, backend=gpu)
    for _ in range(3):  # later runs find their parameters set, and are encoded ahead
        assert_equal(model(*inputs), whole)
    assert any(part.first for plan in planned for submit in plan for part in submit)


def test_steps_that_are_split_and_whole_keep_their_order_on_the_device(gpu, monkeypatch, planned):
    def long_program(x):
        for _ in range(5):
            x = ops.max_pool(x, kernel_shape=2, pads=(0, 1)) - ops.reduce_max(x[..., :3])
        return x

    slow(gpu, monkeypatch, budget=2_000_000)
    model, reference = (ck.compile(long_program, backend=name) for name in (gpu, "reference"))
    inputs = [integers(1, 2, size) for size in (30, 30, 40000, 40000, 40000, 30, 50000, 30)]
    for x, result in [(x, model(ck.tensor(x, backend=gpu))) for x in inputs]:
        assert_equal(result, reference(x))
    assert min(map(len, planned)) == 1 and max(map(len, planned)) > 5


def device_with(speedup):
    return SimpleNamespace(speedup=speedup, opened=mock.MagicMock(), lock=mock.MagicMock())


def test_no_submit_is_over_the_budget_and_each_workgroup_runs_once():
    random = np.random.default_rng(0)
    work = [Work(n, None, *map(int, 10 ** random.uniform(0, 5.5, 2))) for n in range(300)]
    submits = watchdog.submits(work, device_with(speedup=1))
    assert max(sum(part.workgroups * part.operations for part in each) for each in submits) <= watchdog.BUDGET
    done = dict.fromkeys(range(len(work)), 0)
    for part in (part for each in submits for part in each):
        assert part.first == done[part.number]
        done[part.number] += part.workgroups
    assert list(done.values()) == [whole.workgroups for whole in work]


def test_a_product_is_a_quarter_of_a_second_at_a_time_on_a_slow_gpu_and_whole_on_a_fast_one(
    gpu, monkeypatch, planned
):
    x = np.zeros((4096, 4096), "float32")
    for speedup in 1, 300:
        monkeypatch.setattr(selection.named(gpu).gpu, "speedup", speedup)
        ck.compile(lambda x: x @ x, backend=gpu)._executors[0].prepare([x])
    on_slow, on_fast = planned
    assert len(on_slow) >= 4096**3 / watchdog.BUDGET and len(on_fast) == 1


def test_a_device_is_measured_once_and_only_for_long_work(gpu, monkeypatch):
    usual = selection.named(gpu)
    device = type(usual.gpu)(usual.gpu.adapter)
    monkeypatch.setitem(selection.found, "new", [replace(usual, gpu=device)])
    monkeypatch.setattr(watchdog, "_measured_speedup", measure := mock.Mock(wraps=watchdog._measured_speedup))
    model = ck.compile(ops.neg, backend="new")
    model(x := integers(5000))
    assert not measure.called
    monkeypatch.setattr(watchdog, "BUDGET", 1000)
    for size in 4000, 3000:
        assert_equal(model(x[:size]), -x[:size])
    assert measure.call_count == 1 and device.speedup >= 1


def test_each_piece_is_a_submit_of_its_own(monkeypatch):
    slow("webgpu", monkeypatch, budget=1)
    model, x = ck.compile(ops.neg, backend="webgpu"), integers(5 * 1024)
    model(x)
    with mock.patch.object(native, "submit", wraps=native.submit) as submit:
        model(x)
    assert submit.call_count >= 5
