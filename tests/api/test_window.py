"""`ck.window` gives the geometry that the built-in pools use."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_equal, channels_last, values
from tests.plans import recorded_plans
from tests.strategies import examples


@st.composite
def pools(draw):
    rank = draw(st.integers(1, 3))

    def per_axis(low, high, count=rank):
        return draw(st.integers(low, high) | st.tuples(*[st.integers(low, high)] * count))

    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    shape = draw(st.tuples(*[st.integers(1, 7)] * (rank + 2)))
    return shape, {
        "kernel_shape": per_axis(1, 3),
        "strides": per_axis(1, 3),
        "dilations": per_axis(1, 2),
        "pads": per_axis(0, 2, 2 * rank) if auto_pad == "NOTSET" else 0,
        "auto_pad": auto_pad,
        "ceil_mode": draw(st.booleans()),
        "layout": draw(st.sampled_from(["NCHW", "NHWC"])),
    }


def max_pool_by(w, x, layout):
    """From nothing but the window's fields."""
    is_last = layout == "NHWC"
    x = np.moveaxis(x, -1, 1) if is_last else x
    space = w.output_shape[1:-1] if is_last else w.output_shape[2:]
    y = np.full((*x.shape[:2], *space), -np.inf, x.dtype)
    for output, tap in itertools.product(np.ndindex(space), np.ndindex(w.kernel_shape)):
        at = np.multiply(output, w.strides) + np.multiply(tap, w.dilations) - w.pads[: len(space)]
        if (at >= 0).all() and (at < x.shape[2:]).all():
            y[..., *output] = np.maximum(y[..., *output], x[..., *at])
    return channels_last(y) if is_last else y


@examples(150)
@given(pools())
def test_a_pool_written_from_a_window_is_the_built_in_one(pool):
    shape, attributes = pool
    x = values(*shape)
    try:
        expected = ops.max_pool(x, **attributes, backend="reference")
    except ck.InvalidArgument as error:
        with pytest.raises(ck.InvalidArgument) as caught:
            ck.window(shape, **attributes)
        assert str(caught.value) == str(error).replace("max_pool", "window")
        return
    w = ck.window(shape, **attributes)
    assert w.output_shape == expected.shape
    assert_equal(max_pool_by(w, x, attributes["layout"]), expected)


def test_every_field_is_explicit():
    w = ck.window([1, 5, 6, 3], kernel_shape=[2, 3], strides=2, auto_pad="SAME_LOWER", layout="NHWC")
    assert (w.kernel_shape, w.strides, w.dilations) == ((2, 3), (2, 2), (1, 1))
    assert (w.pads, w.output_shape) == ((1, 1, 0, 0), (1, 3, 3, 3))


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ((4, 4), {}, r"shape \(4, 4\); expected a batch"),
        ((1, 1, -4), {}, "shape is .*expected values of 0 or more"),
        ((1, 1, 4.0), {}, "shape is .*expected a sequence of integers"),
        ((1, 1, 4), {"strides": 0}, r"strides is \[0\]"),
        ((1, 1, 4), {"pads": [1, 1, 1]}, "pads is .*expected 2 values"),
        ((1, 1, 4), {"pads": 1, "auto_pad": "VALID"}, "only one of them"),
        ((1, 1, 4), {"auto_pad": "SAME"}, "auto_pad is 'SAME'.*'SAME_UPPER'"),
        ((1, 1, 4), {"layout": "NWC"}, "layout is 'NWC'.*'NHWC'"),
    ],
)
def test_bad_arguments_are_named(shape, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=f"^window: .*{message}"):
        ck.window(shape, kernel_shape=2, **attributes)


@pytest.mark.parametrize("attributes", [{"auto_pad": "SAME_UPPER"}, {"ceil_mode": True, "pads": 1}], ids=str)
def test_free_sizes_stay_free(monkeypatch, attributes):
    def geometry(shape):
        w = ck.window(shape, kernel_shape=3, strides=2, **attributes)
        return [*w.pads, *w.output_shape]

    def traced(x):
        return ops.concat(*(np.zeros(1, "int64") + ops.add(0, size) for size in geometry(x.shape)), axis=0)

    plans, compiled = recorded_plans(monkeypatch), ck.compile(traced, backend="reference")
    for shape in (2, 3, 7), (3, 3, 8), (5, 3, 11), (4, 3, 20):
        assert compiled(values(*shape)).tolist() == geometry(shape)
    assert len(plans) == 2
