"""Each of the kernels for Attention, and the shapes that get it. `tests/platforms` has more forms of them."""

import numpy as np

import crosskern as ck
from crosskern import Spec, ops
from crosskern.ir.primitives import Attention
from tests import variants
from tests.arrays import assert_close, values
from tests.models import model, node


def problem(heads, queries, keys, depth, width, dtype="float32"):
    shapes = {"q": (heads, queries, depth), "k": (2, keys, depth), "v": (2, keys, width)}
    feeds = {name: values(1, *shape, dtype=dtype, seed=ord(name)) / 4 for name, shape in shapes.items()}
    return feeds | {"mask": values(heads, queries, keys, dtype=dtype)}


def loaded(backend, heads, depth, width, dtype="float32"):
    shapes = {"q": (1, heads, "n", depth), "k": (1, 2, "keys", depth), "v": (1, 2, "keys", width)}
    specs = {name: Spec(shape, dtype) for name, shape in (shapes | {"mask": (heads, "n", "keys")}).items()}
    return ck.load(
        model([node("Attention", "q k v mask", "y", scale=0.25)], specs, opset=23), backend=backend
    )


def assert_one_plan_serves_every_length(backend, heads, *form):
    actual, expected = (loaded(name, heads, *form) for name in (backend, "reference"))
    for queries, keys in (37, 70), (1, 5), (1, 300), (11, 131), (1, 2300), (2, 600), (1, 0):
        feeds = problem(heads, queries, keys, *form)
        assert_close(actual.run(feeds)["y"], expected.run(feeds)["y"], scale=10)
    assert len(actual._executors[0].plans) == 1


def test_one_plan_serves_prompts_and_short_and_long_caches():
    backend = variants.register(f"{variants.GPUS[-1]}-tuned")
    assert_one_plan_serves_every_length(backend, 6, 128, 128, "float16")


def test_the_size_of_a_head_may_be_free():
    actual, expected = (loaded(name, 6, "depth", "width") for name in ("webgpu", "reference"))
    for kernel, *shape in [
        ("tiled", 33, 70, 5, 7),
        ("decoding", 5, 140, 130, 67),
        ("joined", 1, 700, 3, 70),
        ("tiled", 9, 9, 0, 3),
    ]:
        feeds = problem(6, *shape)
        assert_close(actual.run(feeds)["y"], expected.run(feeds)["y"], scale=10)
        assert f"{kernel}_attention" in actual.explain(feeds)
    assert len(actual._executors[0].plans) == 1


def without_nan(q, k, v, mask):
    weights = ops.softmax(q @ ops.transpose(k) + mask)
    return ops.where(ops.isnan(weights), 0, weights) @ v


def assert_right_where_scores_are_not_finite(backend, function, keys):
    mask = np.zeros((7, keys), "float32")
    mask[0], mask[1, :-2], mask[2, 3:] = -np.inf, -np.inf, -np.inf
    mask[3, -1], mask[4, 1], mask[5] = np.nan, np.inf, np.arange(keys) / 8
    inputs = values(7, 68), values(keys, 68, seed=1) / 8, values(keys, 8, seed=2), mask
    inputs[2][-1, 0] = np.nan
    actual = ck.compile(function, backend=backend)
    assert_close(actual(*inputs), ck.compile(function, backend="reference")(*inputs), scale=10)
    assert isinstance(actual._executors[0].plans[0].graph.nodes[-1].primitive, Attention)


def test_parts_whose_scores_are_not_finite():
    assert_right_where_scores_are_not_finite(variants.register(variants.FINITE), without_nan, 600)
