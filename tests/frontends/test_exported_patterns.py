"""What exporters write for real models, cut down to a few nodes."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec
from tests.arrays import assert_equal, values
from tests.models import model, node
from tests.plans import recorded_plans


def length_from_a_table(table):
    """`x[:table[i]]`, as Mask R-CNN's loop cuts each mask to the box that its turn picks."""
    nodes = [
        node("Gather", "table i", "entry"),
        node("Cast", "entry", "end", to=7),
        node("Slice", "x zero end", "y"),
    ]
    inputs = {"x": Spec(("n",), "float32"), "i": Spec((1,), "int64")}
    proto = model(nodes, inputs, constants={"table": table, "zero": [0]})
    return ck.load(proto, backend="reference")


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32"])
@pytest.mark.parametrize("entries", [12, 100])
def test_a_size_that_is_looked_up_makes_no_plan_for_each_index(monkeypatch, entries, dtype):
    table, x = np.arange(entries, 0, -1).astype(dtype), values(200)
    loaded = length_from_a_table(table)
    loaded(x, np.array([0]))
    graphs = recorded_plans(monkeypatch)
    for i in range(-12, 12):
        assert_equal(loaded(x, np.array([i])), x[: int(table[i])])
    assert not graphs


@pytest.mark.parametrize("i", [-13, 12])
def test_a_size_that_is_looked_up_out_of_range_is_an_error(i):
    loaded = length_from_a_table(np.arange(12))
    loaded(values(20), np.array([3]))
    with pytest.raises(ck.InvalidArgument, match="Gather"):
        loaded(values(20), np.array([i]))


def test_a_shape_kept_in_int32_costs_nothing():
    """As converters from TensorFlow write a reshape. Unless its sizes are known for `x`'s own, it copies."""
    nodes = [
        node("Transpose", "x", "turned"),
        node("Shape", "turned", "shape"),
        node("Cast", "shape", "narrow", to=6),
        node("Add", "narrow narrow", "doubled"),
        node("Sub", "doubled narrow", "again"),
        node("Cast", "again", "wide", to=7),
        node("Reshape", "turned wide", "reshaped"),
        node("Add", "reshaped turned", "y"),
    ]
    loaded = ck.load(model(nodes, {"x": Spec(("rows", "columns"), "float32")}), backend="reference")
    for x in values(3, 4), values(5, 2), values(1, 1):
        assert_equal(loaded(x), 2 * x.T)
    [plan] = loaded._executors[0].plans
    assert not any("Reshape" in origin for step in plan.graph.nodes for origin in step.origins)


@pytest.mark.parametrize("sizes", [(3, 2**16, 2**31, 2**32 + 5, 4), (2**32 + 5, 2**31, 2**16, 3)])
def test_a_shape_kept_in_int32_still_wraps(sizes):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "narrow", to=6),
        node("Mul", "narrow narrow", "square"),
        node("Cast", "square", "y", to=7),
    ]
    loaded = ck.load(model(nodes, {"x": Spec(("n", "m"), "uint8")}), backend="reference")
    for size in sizes:
        expected = np.square(np.array([size, 0]).astype("int32")).astype("int64")
        assert_equal(loaded(np.empty((size, 0), "uint8")), expected)


@pytest.mark.parametrize("samples", [2, 40])
def test_a_real_signal_needs_no_last_axis(samples):
    x, window = values(3, samples), values(2)
    with ck.use("reference"):
        assert_equal(ck.ops.stft(x, 1, window), ck.ops.stft(x[..., None], 1, window))


def test_a_pyramid_of_any_size_settles_on_a_few_plans():
    """Each of a U-Net's levels is an exact half of the one above, or not, along each axis."""
    nodes = []
    for level in range(3):
        nodes += [
            node("MaxPool", f"x{level}", f"x{level + 1}", kernel_shape=[2, 2], strides=[2, 2]),
            node("Shape", f"x{level}", f"shape{level}"),
            node("Resize", [f"x{level + 1}", "", "", f"shape{level}"], f"y{level}", mode="linear"),
        ]
    proto = model(nodes, {"x0": Spec((1, 1, "height", "width"), "float32")}, ["y0", "y1", "y2"])
    loaded = ck.load(proto, backend="reference")
    for size in range(16, 24):
        loaded(values(1, 1, size, 16))
        loaded(values(1, 1, 16, size))
    assert len(loaded._executors[0].plans) <= 3
