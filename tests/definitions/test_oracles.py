"""The definitions against plain loops written from the ONNX specification, and against NumPy.

The backends share the definitions, so their agreement with each other cannot show that one is right.
"""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import strategies
from tests.arrays import assert_close, assert_equal, channels_last
from tests.strategies import examples

FEW_CHANNELS = st.integers(1, 3)


def windows_along(size, taps, stride, dilation, before, after, auto_pad, ceil_mode):
    """For each output: its (tap, cell) pairs inside the input, and its count with the padding."""
    span = (taps - 1) * dilation + 1
    if auto_pad == "NOTSET":
        count = (math.ceil if ceil_mode else math.floor)((size + before + after - span) / stride + 1)
        if ceil_mode and (count - 1) * stride >= size + before:
            count -= 1
    elif auto_pad == "VALID":
        count = math.ceil((size - span + 1) / stride)
    else:
        count = math.ceil(size / stride)
        padding = max((count - 1) * stride + span - size, 0)
        before = (math.floor if auto_pad == "SAME_UPPER" else math.ceil)(padding / 2)
        after = padding - before
    found = []
    for output in range(count):
        cells = [output * stride + tap * dilation - before for tap in range(taps)]
        real = [(tap, cell) for tap, cell in enumerate(cells) if 0 <= cell < size]
        found.append((real, sum(cell < size + after for cell in cells)))
    return found


def each_window(x, compute, *, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode=False, **_):
    """Lays out `compute(taps, cells, padded count)`, which is `[batch, channel]`, over the output's space."""
    per_axis = zip(x.shape[2:], kernel_shape, strides, dilations, pads, pads[x.ndim - 2 :], strict=False)
    axes = [windows_along(*axis, auto_pad, ceil_mode) for axis in per_axis]
    results = []
    for window in itertools.product(*axes):
        pairs = [tuple(zip(*pair, strict=True)) for pair in itertools.product(*(real for real, _ in window))]
        taps, cells = [tap for tap, _ in pairs], [cell for _, cell in pairs]
        results.append(compute(taps, cells, math.prod(count for _, count in window)))
    return np.stack(results, -1).reshape(*results[0].shape, *map(len, axes))


def pool(operator, x, *, count_include_pad=False, p=2, return_indices=False, storage_order=0, **window):
    batch, channels, *space = x.shape

    def elements(cells):
        return np.array([x[:, :, *cell] for cell in cells], float).reshape(-1, batch, channels)

    def value(_, cells, padded):
        if operator == "max_pool":
            return elements(cells).max(0, initial=-np.inf)
        if operator == "lp_pool":
            return (abs(elements(cells)) ** p).sum(0) ** (1 / p)
        return elements(cells).sum(0) / ((padded if count_include_pad else len(cells)) or np.nan)

    def index(_, cells, __):
        if not cells:
            return np.full((batch, channels), -1)
        places = np.array([np.ravel_multi_index(cell, space, order="CF"[storage_order]) for cell in cells])
        planes = np.arange(batch * channels).reshape(batch, channels) * math.prod(space)
        return planes + places[elements(cells).argmax(0)]

    y = each_window(x, value, **window).astype(x.dtype)
    return (y, each_window(x, index, **window)) if return_indices else y


def conv(x, w, b, *, group, **window):
    filters, depth = w.shape[:2]

    def value(taps, cells, _):
        y = np.tile(b.astype(float), (len(x), 1))
        for (tap, cell), f in itertools.product(zip(taps, cells, strict=True), range(filters)):
            first = f // (filters // group) * depth
            y[:, f] += x[:, first : first + depth, *cell] @ w[f, :, *tap]
        return y

    return each_window(x, value, **window).astype(x.dtype)


def assert_in_both_layouts(case, expected):
    assert_close(case.on("reference"), expected)
    moved = tuple(map(channels_last, expected)) if isinstance(expected, tuple) else channels_last(expected)
    assert_close(case.in_nhwc().on("reference"), moved)


@pytest.mark.exhaustive
@examples(300)
@given(strategies.pools(FEW_CHANNELS, ranks=(1, 2, 3, 4)))
def test_pooling(case):
    assert_in_both_layouts(case, pool(case.operator, *case.inputs, **case.attributes))


@examples(100)
@given(strategies.convolutions(FEW_CHANNELS))
def test_conv(case):
    assert_in_both_layouts(case, conv(*case.inputs, **case.attributes))


@examples(200)
@given(strategies.slices())
def test_slice(case):
    x, *bounds = case.inputs
    for start, end, axis, step in zip(*bounds, strict=True):
        size = x.shape[axis]
        start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        last = size if step > 0 else size - 1
        start, end = min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last)
        x = x.take(np.array(range(start, end, step), int), axis)
    assert_equal(case.on("reference"), x)


@examples(150)
@given(strategies.pads())
def test_pad(case):
    x, pads, value, axes = case.inputs
    mode = case.attributes["mode"]
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        x = x.take(range(max(-before, 0), x.shape[axis] - max(-after, 0)), axis)
        widths = [(0, 0)] * x.ndim
        widths[axis] = max(before, 0), max(after, 0)
        x = np.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))
    assert_equal(case.on("reference"), x)


@examples(100)
@given(strategies.matmuls() | strategies.broadcasts())
def test_matmul_and_broadcasting(case):
    assert_equal(case.on("reference"), {"matmul": np.matmul, "sub": np.subtract}[case.operator](*case.inputs))
