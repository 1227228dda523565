"""A model that has been seen replays its plans from disk, and never a stale or a damaged one."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import crosskern as ck
from bench.networks import recurrent
from crosskern import onnxruntime as ort
from crosskern.frontends import cached
from crosskern.ir.tables import NotData
from crosskern.runtime import plan_cache, records, selection
from crosskern.runtime.executor import Executor
from crosskern_cpu import backend as cpu
from crosskern_cpu import jit
from tests import variants
from tests.arrays import assert_close, assert_equal, values
from tests.decoders import blank_cache, decoder, step_feeds
from tests.models import parsed

X = values(3, 256)


@pytest.fixture(autouse=True)
def plans(tmp_path, monkeypatch):
    """An empty plan cache, beside the kernels that earlier tests have compiled."""
    root = tmp_path / "plans"
    monkeypatch.setattr(plan_cache, "_home", lambda: root)
    monkeypatch.delenv(plan_cache.BOUND_VARIABLE)
    return root


@pytest.fixture
def builds(monkeypatch):
    """Grows with each plan that is built."""
    built, build = [], Executor._build
    monkeypatch.setattr(Executor, "_build", lambda *arguments: built.append(1) or build(*arguments))
    return built


def weights(seed):
    return np.random.default_rng(seed).normal(size=(256, 256)).astype("float32")


def dense(seed=0):
    proto = parsed("(float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights(seed), "w"))
    return proto


def run(source, x=X, backend="cpu", **options):
    return ck.load(source, backend=backend, **options)(x)


def files(root):
    return [path for path in root.rglob("*") if path.is_file()]


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), path := tmp_path / "model.onnx")
    return path


def test_a_path_and_its_bytes_replay_one_plan_at_any_shape(path, builds, compiling_backend):
    assert_equal(*(run(source, X, compiling_backend) for source in (path, path.read_bytes())))
    assert_close(run(path, x := values(70, 256), compiling_backend), x @ weights(0), scale=50)
    assert len(builds) == 1


@pytest.mark.parametrize("is_external", [False, True])
def test_other_weights_of_the_same_size_and_age_get_another_plan(path, is_external):
    data = path.with_suffix(".data") if is_external else path
    for seed in 0, 1, 0:
        data.unlink(missing_ok=True)
        onnx.save(dense(seed), path, save_as_external_data=is_external, location=data.name)
        os.utime(data, (0, 0))
        assert_close(run(path), X @ weights(seed), scale=50)


def test_external_data_is_replayed_and_its_loss_is_named(path, builds):
    onnx.save(dense(), path, save_as_external_data=True, location="weights")
    assert_equal(run(path), run(path))
    assert len(builds) == 1
    path.with_name("weights").unlink()
    with pytest.raises(ck.InvalidArgument, match=r"No such file.*weights"):
        run(path)


def test_each_option_device_and_installation_has_its_own_plan(path, builds, monkeypatch):
    for _ in range(2):
        for options in {}, {"math": "strict"}, {"threads": 1}, {"threads": 3}:
            run(path, **options)
    assert len(builds) == 4
    monkeypatch.setattr(cpu, "processor", lambda: "another")
    run(path)
    monkeypatch.setattr(plan_cache, "_installation", lambda *_: "another")
    run(path)
    assert len(builds) == 6


def test_a_gpu_with_other_limits_has_its_own_plan_and_a_split_one_is_not_kept(path, builds, gpu, monkeypatch):
    name, large = variants.with_limit(gpu, 2**19), values(600, 256)
    for x, count in (X, 1), (X, 1), (large, 2), (large, 3):
        assert_close(run(path, x, name), x @ weights(0), scale=50)
        assert len(builds) == count
    device = selection.named(name).gpu
    monkeypatch.setattr(device, "_speeds", device.speeds._replace(cores=3))
    run(path, X, name)
    assert len(builds) == 4


def test_auto_remembers_whether_its_gpu_has_accepted_a_model(path, builds, monkeypatch):
    monkeypatch.setattr(selection, "candidates", lambda _: list(map(selection.named, ("webgpu", "cpu"))))
    doubles = parsed("(double[n] x) => (double[n] y) { y = Sqrt(x) }").SerializeToString()
    for _ in range(2):
        for source, x, backend in (path, X, "webgpu"), (doubles, np.ones(3), "cpu"):
            (model := ck.load(source, backend="auto"))(x)
            assert model.backend == backend
        monkeypatch.setattr(cached, "_read", None)
    assert len(builds) == 2


@pytest.mark.parametrize("proto", [recurrent.layers("LSTM", 8, 1, 2), recurrent.square_roots()])
def test_a_gpu_replays_loops_and_prints_no_kernel(proto, builds, gpu, monkeypatch):
    source, x = proto.SerializeToString(), values(9, 2, 8)
    expected = run(source, x, gpu)
    monkeypatch.setattr(selection.named(gpu).gpu, "printed", None)
    assert_equal(run(source, x, gpu), expected)
    assert len(builds) == 1


def test_an_edit_or_a_new_library_is_another_installation(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    sources = [tmp_path / name for name in ("own/__init__.py", "own/deep/module.py", "library/__init__.py")]
    for source in sources:
        source.parent.mkdir(exist_ok=True)
        source.touch()
    seen = set()
    for source in sources:
        seen.add(plan_cache._installation.__wrapped__(("own",), ("library",)))
        source.write_text("# an edit")
    assert len(seen | {plan_cache._installation.__wrapped__(("own",), ("library",))}) == 4


def swapped(content):
    return content[:100] + content[108:116] + content[100:108] + content[116:]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda kept: kept[:-1], lambda kept: kept[:-9] + b"?" + kept[-8:], swapped, None],
)
def test_a_damaged_or_lost_file_is_made_again(path, plans, builds, damage):
    expected = run(path)
    for kind in "outline", "plan", "weights":
        [file] = [max(files(plans), key=os.path.getsize)] if kind == "weights" else plans.rglob(f"*_{kind}*")
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        builds.clear()
        assert_equal((run(path), run(path)), (expected, expected))
        assert len(builds) == 1


def test_a_plan_whose_kernel_is_lost_is_built_again(path, builds, monkeypatch):
    expected = run(path)
    with monkeypatch.context() as patch:
        patch.setattr(jit, "address_at", {}.__getitem__)
        model = ck.load(path, backend="cpu")
        assert model._executors[0].shelf.take() is None
    assert_equal(model(X), expected)
    assert len(builds) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_it_is_private(path, plans, builds):
    run(path)
    assert {each.stat().st_mode & 0o077 for each in plans.rglob("*")} == {0}
    for pick in min, max:
        pick(files(plans), key=os.path.getsize).chmod(0o666)
        run(path)
    assert len(builds) == 3


def test_the_entries_that_went_unused_for_longest_make_room(plans, builds, monkeypatch):
    monkeypatch.setenv(plan_cache.BOUND_VARIABLE, "2")
    for seed in range(12):
        run(dense(seed).SerializeToString())
        run(dense(0).SerializeToString())
    assert len(builds) == 12
    assert 2**20 < sum(map(os.path.getsize, files(plans))) <= 2**21


@pytest.mark.parametrize("bound", ["0", "1"])
def test_nothing_is_kept_past_the_bound(path, plans, bound, monkeypatch):
    monkeypatch.setenv(plan_cache.BOUND_VARIABLE, bound)
    assert_close(run(path), X @ weights(0), scale=50)
    assert not plans.exists()


def test_a_bound_that_is_no_number_is_named(path, monkeypatch):
    monkeypatch.setenv(plan_cache.BOUND_VARIABLE, "1 GB")
    with pytest.raises(ck.InvalidArgument, match="CROSSKERN_PLAN_CACHE_MB is '1 GB'"):
        run(path)


def test_a_cache_that_cannot_be_made_is_no_error(path, plans):
    plans.touch()
    assert_equal(run(path), run(path))


def test_custom_operators_are_not_cached(path, plans):
    run(path)
    before = files(plans)
    assert_equal(run(path, custom_ops={"::MatMul": lambda x, w: -x}), -X)
    assert files(plans) == before


def test_a_replayed_model_outlives_its_file_and_holds_its_weights_once(path):
    run(path)
    model = ck.load(path, backend="cpu")
    model(X)
    path.write_bytes(b"gone")
    copy = pickle.loads(pickle.dumps(model))
    assert_equal(copy(X), model(X))
    assert ck.check(model, {"x": X}, backends=["cpu"]).ok
    held = [each._executors[0].plans[0].last.program.constants for each in (model, copy)]
    assert max(held[0], key=len) is max(held[1], key=len)


def test_a_replay_keeps_its_guards_and_its_errors_and_grows_its_cache_in_place(builds, compiling_backend):
    source = decoder("grouped").SerializeToString()
    first = ck.load(source, backend=compiling_backend)
    feeds = step_feeds(blank_cache(first), 5)
    expected = {name: each.numpy() for name, each in first.run(feeds).items()}
    builds.clear()
    model = ck.load(source, backend=compiling_backend)
    outputs = model.run(feeds)
    assert outputs["present_k0"]._value.room
    np.testing.assert_equal({name: each.numpy() for name, each in outputs.items()}, expected)
    with pytest.raises(ck.InvalidArgument, match=r"Gather.*out of range"):
        model.run(feeds | {"tokens": feeds["tokens"] + 99})["present_k0"].wait()
    assert not builds
    on_host = {name: np.asarray(feed) for name, feed in feeds.items()}
    np.testing.assert_equal(model.run(on_host), expected)  # in the form that the first never compiled
    assert len(builds) == 1


def test_sizes_that_go_through_floats_and_random_draws_are_replayed(builds):
    source = parsed("""(float[n] x) => (float[m] y, float[n] noise)
        <float[1] half = {0.5}, int64[1] zero = {0}> {
        n = Shape(x)
        real = Cast <to = 1> (n)
        scaled = Mul(real, half)
        rounded = Ceil(scaled)
        m = Cast <to = 7> (rounded)
        y = Slice(x, zero, m)
        noise = RandomUniformLike(x)
    }""").SerializeToString()
    run(source, values(8))
    (y, noise), (_, other) = (run(source, values(13)) for _ in range(2))
    assert_equal(y, values(13)[:7])
    assert not np.array_equal(noise, other) and len(builds) == 1


def test_a_loop_that_breaks_keeps_both_its_meanings_and_its_warning():
    source = parsed("""(float x) => (float y) <int64 n = {3}> {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float t) => (bool go, float u) {
            u = Add(t, t)
            go = Less(u, t) }> }""").SerializeToString()
    x = np.array(1, "float32")
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="no cond"):
            assert run(source, x) == 8
        assert ort.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, {"x": x}) == [2]


@pytest.mark.parametrize(
    "name", ["os:system", "crosskern.runtime.records:json.loads", "crosskern.ir.pages:empty"]
)
def test_reading_calls_nothing_but_our_records(name):
    with pytest.raises(NotData):
        records.from_json(json.dumps({"record": [name, ["true"]]}).encode(), None)


def test_another_thread_may_compile_a_kernel_while_its_plan_is_written():
    sources = {0: X}
    text = records.to_json(sources, lambda _: sources.setdefault(1, "source"))
    assert json.loads(text) == {"dict": [[0, {"array": "source"}]]}


REPLAY = """
import sys, numpy as np, crosskern as ck
y = ck.load("model.onnx", backend=sys.argv[1])(np.load("x.npy"))
np.save("y.npy", y)
print(*sys.modules.keys() & {"onnx", "numba", "crosskern.passes", "crosskern.definitions"})
"""


@pytest.mark.exhaustive
def test_a_new_process_imports_neither_onnx_nor_numba_nor_an_operator(tmp_path, compiling_backend):
    onnx.save(proto := recurrent.layers("LSTM", 16, 1, 2), tmp_path / "model.onnx")
    imported = []
    for steps in 9, 14:
        np.save(tmp_path / "x.npy", x := values(steps, 2, 16))
        environment = os.environ | {"CROSSKERN_CACHE_DIR": "cache"}
        imported += [
            subprocess.check_output(
                [sys.executable, "-c", REPLAY, compiling_backend], cwd=tmp_path, env=environment
            )
        ]
        assert_close(np.load(tmp_path / "y.npy"), ck.load(proto, backend="reference")(x), scale=10)
    assert [len(names.split()) for names in imported] == [3 + (compiling_backend == "cpu"), 0]
