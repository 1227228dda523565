"""A compiled random graph gives what its operators give one by one on `reference`, at any batch size.

Each step takes and gives a tensor of rank 4. Its choices depend on its seed, and never on the first axis.
"""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_close, values
from tests.strategies import examples


def weights(random, *shape):
    return values(*shape, seed=random.randrange(100))


def transpose(x, random):
    return ops.transpose(x, perm=[0, *random.sample([1, 2, 3], 3)])


def reshape(x, random):
    _, c, h, w = x.shape
    return ops.reshape(x, random.choice([(-1, w, c, h), (-1, c, h * w, 1), (-1, 1, c * h, w), (-1, 1, h, w)]))


def cut(x, random):
    axis, part = random.randrange(4), random.choice([np.s_[::-1], np.s_[::2], np.s_[-2:], np.s_[:3]])
    return x[(slice(None),) * axis + (part,)]


def concat(x, random):
    parts = [ops.relu(x), x, random.choice([x, -x])]
    return ops.concat(*random.sample(parts, 2), axis=random.randrange(4))


def pad(x, random):
    axes = random.choice([[2, 3], [2, 3], [1, 2], [0, 3]])
    mode, value = random.choice([("constant", 0), ("constant", 0), ("constant", 1), ("reflect", 0)])
    return ops.pad(x, random.choices(range(3), k=4), value, axes, mode=mode)


def chain(x, random):
    return ops.clip(x * weights(random, x.shape[1], 1, 1) + weights(random, x.shape[3]), -3, 3)


def diamond(x, random):
    return ops.relu(x) - ops.abs(x) * 0.5


def mirror(x, random):
    """Reads one tensor in two arrangements."""
    return x - (ops.transpose(x, perm=[0, 1, 3, 2]) if x.shape[2] == x.shape[3] else x[:, ::-1] * 0.5)


def conv(x, random):
    layout = random.choice(["NCHW", "NHWC"])
    channels, taps = x.shape[1 if layout == "NCHW" else 3], random.choice([1, 3])
    group, filters = random.choice([(1, 3), (1, 8), (channels, channels)])
    w = weights(random, filters, channels // group, taps, taps) / (taps * (channels // group) ** 0.5)
    window = dict(pads=taps // 2, strides=random.choice([1, 1, 2]), group=group, layout=layout)
    return ops.conv(x, w, weights(random, filters), **window)


def batch_norm(x, random):
    layout = random.choice(["NCHW", "NHWC"])
    scale, shift, mean, spread = weights(random, 4, x.shape[1 if layout == "NCHW" else 3])
    return ops.batch_normalization(x, scale, shift, mean, abs(spread) + 1, layout=layout)


def matmul(x, random):
    depth = x.shape[3]
    other = random.choice([weights(random, depth, 5), ops.transpose(ops.clip(x, -1, 1), perm=[0, 1, 3, 2])])
    return x @ other / depth


def pool(x, random):
    function = random.choice([ops.max_pool, ops.average_pool])
    return function(x, kernel_shape=2, auto_pad="SAME_UPPER", layout=random.choice(["NCHW", "NHWC"]))


def centre(x, random):
    return x - ops.reduce_mean(x, [random.randrange(4)])


STEPS = [conv, transpose, reshape, cut, concat, pad, chain, diamond, mirror, batch_norm, matmul, pool, centre]

graphs = dict(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 999)), min_size=3, max_size=6),
    shape=st.sampled_from([(3, 5, 5), (4, 4, 8), (8, 3, 1), (1, 6, 2)]),
    kept=st.integers(1, 6),
)


def check_graph(backend, steps, shape, kept):
    def network(x):
        tensors = [x]
        for step, seed in steps:
            tensors.append(step(tensors[-1], Random(seed)))
        return tensors[-1], tensors[min(kept, len(steps))]  # an output in the middle must survive fusion

    model = ck.compile(network, backend=backend)
    for batch in (2, 5, 1):  # fixed, then free, then served by the free plan unless a guard fails
        x = values(batch, *shape)
        expected = tuple(y.numpy() for y in network(ck.tensor(x, backend="reference")))
        assert_close(model(x), expected, scale=max(1, *(abs(y).max() for y in expected)))


@examples(100)
@given(**graphs)
def test_free_sizes_on_reference(steps, shape, kept):
    check_graph("reference", steps, shape, kept)


@examples(200)
@given(**graphs)
def test_passes_on_reference(optimising_reference, steps, shape, kept):
    check_graph(optimising_reference, steps, shape, kept)


@examples(8)
@given(**graphs)
def test_kernels_and_memory_plan(compiling_backend, steps, shape, kept):
    check_graph(compiling_backend, steps, shape, kept)


@pytest.mark.parametrize("variant", ["cpu-tuned", "webgpu-tuned"], indirect=True)
@examples(5)
@given(**graphs)
def test_guarded_kernels(variant, steps, shape, kept):
    check_graph(variant, steps, shape, kept)
