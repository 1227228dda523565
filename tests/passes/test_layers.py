"""Layers as PyTorch exports them take few steps, also where the batch is a fixed 1."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_close, values


def steps(function, backend, *inputs, scale=10):
    model = ck.compile(function, backend=backend)
    assert_close(model(*inputs), ck.compile(function, backend="reference")(*inputs), scale=scale)
    return [type(node.primitive).__name__ for node in model._executors[0].plans[0].graph.nodes]


def test_a_layer_norm_and_a_gelu_of_one_item_are_a_step_each(optimising_reference):
    w, gain = values(8, 8), values(8)

    def block(x):
        x = ops.layer_normalization(x, gain, gain) @ w + gain
        return x * (ops.erf(x / 2**0.5) + 1) * 0.5

    assert steps(block, optimising_reference, values(1, 5, 8)) == ["Reduce", "Matmul"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_products_that_differ_in_a_scale_or_a_bias_are_joined(optimising_reference, dtype):
    (q, k, v), bias = values(3, 8, 8, dtype=dtype), values(8, dtype=dtype)

    def scores(x):
        return ((x @ q + bias) * 0.25) @ ops.transpose(x @ k) @ (bias + x @ v)

    assert steps(scores, optimising_reference, values(8, 8, dtype=dtype) / 8, scale=100) == ["Matmul"] * 3


def exported_group_norm(x, groups, gain):
    ones = np.ones(groups, "float32")
    y = ops.instance_normalization(ops.reshape(x, [0, groups, -1]), ones, 0 * ones)
    return ops.relu(ops.reshape(y, x.shape) * gain + gain)


@pytest.mark.parametrize("groups", [1, 3, 6, 4])  # the last cuts through the channels
def test_a_group_norm_of_channels_last_needs_no_copy(backend, groups):
    x, gain = values(2, 4, 5, 6), values(6, 1, 1)
    parts = x.transpose(0, 3, 1, 2).reshape(2, groups, -1).astype("float64")
    normed = (parts - parts.mean(2, keepdims=True)) / np.sqrt(parts.var(2, keepdims=True) + 1e-5)
    expected = np.maximum(normed.reshape(2, 6, 4, 5) * gain + gain, 0).transpose(0, 2, 3, 1)
    model = ck.compile(
        lambda x: exported_group_norm(x.transpose(0, 3, 1, 2), groups, gain).transpose(0, 2, 3, 1),
        backend=backend,
    )
    assert_close(model(x), expected.astype("float32"), scale=10)
    if backend != "reference" and groups != 4:
        assert len(model._executors[0].plans[0].graph.nodes) == (3 if groups == 6 else 5)


def test_a_dense_block_copies_what_it_has_joined_at_once(optimising_reference):
    def block(x):
        features = [x]
        for _ in range(6):
            features.append(ops.reduce_max(ops.concat(*features, axis=1), [1]) + 1)
        return ops.concat(*features, axis=1)

    assert len(steps(block, optimising_reference, values(3, 1, 4))) <= 3 * 6 + 1
