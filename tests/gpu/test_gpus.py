"""What the GPU backends have in common: tiles, limits, and how they use a device."""

import linecache
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import crosskern as ck
from crosskern.api.tensor import unwrap
from crosskern.gpu import faults, host, tiles
from crosskern.gpu.planning import products
from crosskern.runtime import selection
from crosskern.runtime.executor import Executor
from crosskern.runtime.target import Target
from tests import variants
from tests.arrays import integers


@pytest.mark.parametrize("tile", tiles.TILES)
def test_every_tile_is_right(gpu, tile, monkeypatch):
    monkeypatch.setattr(products, "tiles_within", lambda *_: (tile,))

    def both(x, w, a, b):
        return ck.ops.relu(ck.ops.conv(x, w, pads=1, strides=(1, 2), group=2)), ck.ops.matmul(a, b) + 1

    inputs = integers(2, 24, 9, 15), integers(264, 12, 3, 3), integers(2, 131, 133), integers(2, 133, 135)
    expected = ck.compile(both, backend="reference")(*inputs)
    for actual, wanted in zip(
        ck.compile(both, backend=variants.register(f"{gpu}-tuned"))(*inputs), expected, strict=True
    ):
        np.testing.assert_array_equal(actual, wanted)


def test_more_workgroups_than_one_dimension_holds(gpu):
    x = (np.arange(65535 * 256 + 1001) % 101).astype("int8")
    np.testing.assert_array_equal(ck.ops.neg(x, backend=gpu), -x)


def test_a_long_sum_is_right(gpu):
    assert ck.ops.reduce_sum(np.ones(3_000_001, "float32"), backend=gpu) == 3_000_001


def test_after_two_shapes_a_new_one_compiles_nothing(gpu):
    w = integers(64, 256)
    model = ck.compile(lambda x: ck.ops.matmul(x, w), backend=gpu)
    for rows in 2, 3, 4:  # the first is traced at its exact shape
        model(integers(rows, 64))
    device = selection.named(gpu).gpu
    compiled = device.compiled.cache_info().misses
    for rows in 1, 100, 9000:
        x = integers(rows, 64)
        np.testing.assert_array_equal(model(x), x @ w)
    assert device.compiled.cache_info().misses == compiled


def test_a_model_survives_an_interrupted_wait(gpu):
    model, x = ck.compile(ck.ops.neg, backend=gpu), integers(5)
    model(x)
    with (
        mock.patch.object(host, "wait_until", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model(x)
    np.testing.assert_array_equal(model(x), -x)


@pytest.mark.parametrize("resident", [False, True])
def test_runs_that_are_encoded_ahead_see_their_own_inputs(gpu, resident):
    def long_program(x):
        for _ in range(10):
            x = ck.ops.max_pool(x, kernel_shape=2, pads=(0, 1)) - 1
        return x

    model, reference = (ck.compile(long_program, backend=name) for name in (gpu, "reference"))
    inputs = [integers(1, 2, size) for size in (30, 30, 30, 30, 4000, 4000, 4000, 30, 30, 30)]
    results = [model(ck.tensor(x, backend=gpu) if resident else x) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(np.asarray(result), reference(x))


def test_large_arrays_cross_the_bus_whole(gpu):
    x = np.random.default_rng(0).integers(0, 255, 9_000_003, "uint8")  # several shares, and no whole words
    np.testing.assert_array_equal(ck.tensor(x, backend=gpu).numpy(), x)


def test_an_interrupted_copy_leaves_no_thread_writing(monkeypatch):
    go, wait = threading.Event(), host.wait

    def interrupted(futures):
        monkeypatch.setattr(host, "wait", lambda futures: (go.set(), wait(futures)))
        raise KeyboardInterrupt

    source, target = np.ones(host.LEAST_STAGED, "uint8"), np.zeros(host.LEAST_STAGED, "uint8")
    with ThreadPoolExecutor(1) as busy:
        busy.submit(go.wait)
        monkeypatch.setattr(host, "_copiers", busy)
        monkeypatch.setattr(host, "_MOST_THREADS", 2)
        monkeypatch.setattr(host, "wait", interrupted)
        with pytest.raises(KeyboardInterrupt):
            host.copy(target, source)
        is_whole = target.all()
        go.set()
    assert is_whole


@pytest.fixture
def on_device(gpu):
    return lambda elements: ck.tensor(elements, backend=gpu)


def test_a_gather_that_stays_on_the_device_is_not_waited_for(on_device):
    table, chosen = on_device([2, 0, 1]), on_device([0, 1])
    ck.ops.gather(table, chosen).wait()
    with mock.patch.object(host, "wait_until", side_effect=AssertionError):
        for _ in range(10):
            chosen = ck.ops.gather(table, chosen)
    np.testing.assert_array_equal(chosen.numpy(), [2, 0])


@pytest.mark.parametrize("steps", [0, 1, 150])  # more than the ledger holds
@pytest.mark.parametrize("ask", [ck.Tensor.numpy, ck.Tensor.wait])
def test_a_fault_reaches_what_is_computed_from_it_and_nothing_else(on_device, ask, steps):
    table = on_device([2, 0, 1])
    good, bad, later = (ck.ops.gather(table, on_device([0, index])) for index in (1, 3, 2))
    for _ in range(steps):
        good, bad = (ck.ops.gather(table, ck.ops.clip(x, 0, 2)) for x in (good, bad))
    for _ in range(2):
        ask(good)
        for spoiled in bad, good + bad:
            with pytest.raises(ck.InvalidArgument, match=r"^gather: an index is out of range"):
                ask(spoiled)
    np.testing.assert_array_equal(later.numpy(), [2, 1])


def is_interrupted_somewhere_new(work, tried):
    """Does the work, but raises Ctrl-C at the first line of GPU code that is not among those `tried`."""

    def trace(frame, event, _):
        path, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not module.startswith(("crosskern.gpu", "crosskern_")) or frame.f_code.co_name == "give_back":
            return None  # Python ignores what a finaliser raises
        place = path, frame.f_lasti, frame.f_lineno, frame.f_back.f_lineno
        # Tracing can also raise between a block and its lock's release, where no signal is handled.
        if event == "line" and place not in tried and "with " not in linecache.getline(path, frame.f_lineno):
            tried.add(place)
            raise KeyboardInterrupt
        return trace

    usual = sys.gettrace()
    try:
        sys.settrace(trace)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(usual)
    return False


@pytest.mark.exhaustive
def test_ctrl_c_at_any_line_leaves_results_and_faults_right(gpu, monkeypatch):
    monkeypatch.setattr(faults, "_ENTRIES", 4)
    name, table, random = variants.with_limit(gpu, 2**20 + 32), integers(10), np.random.default_rng(0)
    model = ck.compile(lambda at: ck.ops.gather(table, at) * 2, backend=name)

    def work():
        selection.named(name).gpu.arena.clear()
        for size in 2, 2, 50:  # the arena grows
            at = random.integers(10, size=size)
            np.testing.assert_array_equal(model(at), 2 * table[at])
        *good, bad = (model(ck.tensor(given, backend=name)) for given in [at] * 4 + [at + 10])
        with pytest.raises(ck.InvalidArgument, match="out of range"):
            bad.wait()
        np.testing.assert_array_equal(good[-1].numpy(), 2 * table[at])

    work()
    tried = set()
    while is_interrupted_somewhere_new(work, tried):
        at = random.integers(10, size=50)
        np.testing.assert_array_equal(model(at), 2 * table[at])
        work()
    assert len(tried) > 100


def test_a_fault_before_a_cut_reaches_a_result_on_the_host(gpu):
    def function(indices):
        return ck.ops.expand(np.float32(1), ck.ops.gather(np.int64([1, 2]), indices))

    model = ck.compile(function, backend=gpu)
    for _ in range(2):
        with pytest.raises(ck.InvalidArgument, match="out of range"):
            model(np.array([2]))
        np.testing.assert_array_equal(model(np.array([1])), [1, 1])


def test_a_run_for_the_host_raises_the_fault_behind_its_input(gpu, on_device):
    backend = selection.named(gpu)
    executor = Executor(lambda views: {"y": views[0]}, Target(backend))
    good, bad = (unwrap("x", ck.ops.gather(on_device([1, 2]), on_device([index]))) for index in (1, 2))
    binding, _ = executor.prepare([good])
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        binding([bad], False)
    np.testing.assert_array_equal(binding([good], False)["y"], [2])


def test_a_tensor_that_grows_step_by_step_seldom_needs_a_new_buffer(gpu, monkeypatch):
    def appended(cache, row):
        for _ in range(8):  # a long program
            row = ck.ops.softmax(row)
        return ck.ops.concat(cache, row, axis=0)

    model, row = ck.compile(appended, backend=gpu), np.ones((1, 64), "float32")
    cache, device = (
        ck.tensor(np.zeros((256, 64), "float32"), backend=gpu),
        selection.named(gpu).gpu,
    )
    earlier = cache = model(model(cache, row), row)
    monkeypatch.setattr(device, "buffer", create := mock.Mock(wraps=device.buffer))
    for _ in range(100):
        cache = model(cache, row)
    assert create.call_count < 15
    assert (earlier.numpy().sum(), cache.numpy().sum()) == (2, 102)


def test_exhausted_memory_is_an_error_and_leaves_the_model_usable(gpu, monkeypatch):
    model, x = ck.compile(lambda x: x @ x @ x, backend=gpu), integers(40, 40)
    device = selection.named(gpu).gpu
    allocate = device.buffer
    model(x)
    with monkeypatch.context() as patch:
        patch.setattr(device, "buffer", lambda size, *usage: allocate(2**50, *usage))
        patch.setattr(device.arena, "_allocate", device.buffer)
        for use in (
            lambda: model(np.eye(1000, dtype="float32")),
            lambda: ck.tensor(np.ones(10**7, "f"), backend=gpu),
        ):
            device.arena.clear()
            with pytest.raises(ck.DeviceError, match=gpu):
                use()
    np.testing.assert_array_equal(model(x), x @ x @ x)


def test_a_device_keeps_only_so_many_kernels(gpu, monkeypatch):
    monkeypatch.setattr("crosskern.gpu.device.MOST_KERNELS", 2)
    name, x = variants.with_limit(gpu, 2**20 + 16), integers(5)
    models = [ck.compile(op, backend=name) for op in (ck.ops.neg, ck.ops.abs, ck.ops.relu)]
    for _ in range(2):  # a model keeps its own
        np.testing.assert_array_equal([model(x) for model in models], [-x, abs(x), x.clip(0)])
    info = selection.named(name).gpu.compiled.cache_info()
    assert (info.misses, info.currsize) == (3, 2)
