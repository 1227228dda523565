"""A finished plan holds no closure and no address, so another process can replay it from JSON and arrays."""

import dataclasses
import importlib
import json
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import crosskern as ck
from crosskern.ir.backend import Backend
from crosskern.runtime import selection
from crosskern.runtime.executor import Executor
from crosskern.runtime.segments import Deferred
from crosskern.runtime.support import Target

REPLAY = """
import sys, numpy as np
from crosskern_cpu import jit
from tests.runtime.test_plans_as_data import replayed
jit._compile = None
with np.load(f"{sys.argv[1]}/feeds.npz") as feeds:
    outputs = replayed(sys.argv[1]).run(list(feeds.values()))
np.savez(f"{sys.argv[1]}/outputs.npz", **outputs)
assert "onnx" not in sys.modules
"""


def named(name):
    module, _, path = name.partition(":")
    return reduce(getattr, path.split("."), importlib.import_module(module))


def name_of(thing):
    name = f"{thing.__module__}:{thing.__qualname__}"
    assert named(name) is thing
    return name


def encoded(thing, arrays):
    def each(items):
        return [encoded(item, arrays) for item in items]

    match thing:
        case None | int() | str():
            return thing
        case list():
            return each(thing)
        case dict():
            return {"dict": each(map(list, thing.items()))}
        case tuple():
            return (
                {"make": [name_of(type(thing)), each(thing)]}
                if hasattr(thing, "_fields")
                else {"tuple": each(thing)}
            )
        case np.ndarray():
            arrays.append(thing)
            return {"array": len(arrays) - 1}
        case np.dtype():
            return {"dtype": thing.name}
        case Backend():
            return {"backend": thing.name}
        case Deferred():
            return encoded(thing.finished(), arrays)
    if isinstance(thing, type) or not dataclasses.is_dataclass(thing):
        return {"name": name_of(thing)}
    fields = (getattr(thing, field.name) for field in dataclasses.fields(thing) if field.init)
    return {"make": [name_of(type(thing)), each(fields)]}


def replayed(folder):
    with np.load(Path(folder, "arrays.npz")) as file:
        arrays = list(file.values())
    makers = {"dict": dict, "tuple": tuple, "array": arrays.__getitem__, "dtype": np.dtype, "name": named}
    makers |= {"backend": selection.named, "make": lambda call: named(call[0])(*call[1])}

    def decoded(tagged):
        [(tag, content)] = tagged.items()
        return makers[tag](content)

    plan = json.loads(Path(folder, "plan.json").read_text(), object_hook=decoded)
    return Executor(None, Target(plan.last.backend), plans=[plan])  # with no trace, it can build no other


def save(model, folder):
    [plan], arrays = model._executors[0].plans, []
    (folder / "plan.json").write_text(json.dumps(encoded(plan, arrays)))
    np.savez(folder / "arrays.npz", *arrays)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A decoder, which has two segments, a read-back between them, and a cache that grows."""
    from tests.decoders import blank_cache, decoder, step_feeds  # which the replay must not import

    model, folder = ck.load(decoder("grouped"), backend="cpu"), tmp_path_factory.mktemp("plan")
    model.run(step_feeds(blank_cache(model), 5))
    save(model, folder)
    past = np.random.default_rng(0).normal(size=(1, 2, 9, 8)).astype("float32")
    return model, folder, step_feeds({"past_k0": past, "past_v0": -past}, 2)


def test_another_process_replays_a_plan_at_a_new_shape_and_compiles_nothing(saved):
    model, folder, feeds = saved
    np.savez(folder / "feeds.npz", **feeds)
    subprocess.run([sys.executable, "-c", REPLAY, folder], check=True, cwd=Path(__file__).parents[2])
    with np.load(folder / "outputs.npz") as outputs:
        np.testing.assert_equal(dict(outputs), model.run(feeds))


def test_a_replay_grows_its_cache_in_place(saved):
    model, folder, feeds = saved
    outputs = replayed(folder).run(list(feeds.values()), resident=True)
    assert outputs["present_k0"].room
    np.testing.assert_equal({name: each.download() for name, each in outputs.items()}, model.run(feeds))


def test_a_replay_keeps_its_guards_and_its_errors(saved):
    _, folder, feeds = saved
    executor = replayed(folder)
    with pytest.raises(ck.InvalidArgument, match=r"Gather.*out of range"):
        executor.run(list((feeds | {"tokens": np.array([[0, 99]])}).values()))
    with pytest.raises(TypeError, match=r"NoneType.*not callable"):  # it would have to build another plan
        executor.run(list((feeds | {"mask": 0 * feeds["mask"]}).values()))


def test_sizes_that_go_through_floats_and_random_draws_are_data_too(tmp_path):
    from tests.models import parsed

    proto = parsed("""(float[n] x) => (float[m] y, float[n] noise)
        <float[1] half = {0.5}, int64[1] zero = {0}> {
        n = Shape(x)
        real = Cast <to = 1> (n)
        scaled = Mul(real, half)
        rounded = Ceil(scaled)
        m = Cast <to = 7> (rounded)
        y = Slice(x, zero, m)
        noise = RandomUniformLike(x)
    }""")
    (model := ck.load(proto, backend="cpu"))(np.ones(8, "float32"))
    save(model, tmp_path)
    executor, x = replayed(tmp_path), np.arange(13, dtype="float32")
    first, second = executor.run([x]), executor.run([x])
    np.testing.assert_array_equal(first["y"], x[:7])
    assert not np.array_equal(first["noise"], second["noise"])
