"""Operations on views pick the elements that NumPy's pick."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from crosskern.ir.views import View, as_loops, transfer
from tests.arrays import assert_equal
from tests.strategies import examples

SHAPES = st.lists(st.sampled_from([2, 3, 1, 4]), min_size=1, max_size=4)


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


@st.composite
def views(draw, shapes=SHAPES):
    """A view after a few operations, and an array after the same ones. Each element is its own address."""
    array = numbered(draw(shapes))
    view = View.constant(array)
    for kind in draw(st.lists(st.sampled_from(["move", "narrow", "insert", "select"]), max_size=4)):
        axis, other = (draw(st.integers(0, array.ndim - 1)) for _ in range(2))
        start = draw(st.integers(0, array.shape[axis] - 1))
        if kind == "move":
            view, array = view.move(axis, other), np.moveaxis(array, axis, other)
        elif kind == "narrow":
            step = draw(st.sampled_from([1, -1, 2, -2]))
            array = array[(slice(None),) * axis + (slice(start, None, step),)]
            view = view.narrow(axis, start, array.shape[axis], step)
        elif kind == "insert":
            view, array = view.insert(axis, 2), np.stack([array, array], axis)
        elif array.ndim > 1:
            view, array = view.select(axis, start), array.take(start, axis)
    return view, array


@st.composite
def shapes_of(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return [*shape, size]


@examples(200)
@given(views())
def test_a_view_holds_the_elements_of_the_array(pair):
    view, array = pair
    assert_equal(view.data, array)
    assert_equal(view.broadcast([2, *view.shape]).data, np.stack([array, array]))
    every = list(range(view.buffer.size))
    assert view.is_dense == (array.ravel().tolist() == every)
    assert not view.is_whole or sorted(array.flat) == every


@examples(300)
@given(views(), st.data())
def test_a_reshape_copies_only_where_numpy_does(pair, data):
    view, array = pair
    shape = data.draw(shapes_of(array.size))
    reshaped = view.reshape(shape)
    assert (reshaped is not None) == np.shares_memory(view.data.reshape(shape), view.buffer.data)
    if reshaped is not None:
        assert_equal(reshaped.data, array.reshape(shape))


@examples(150)
@given(views())
def test_loops_keep_elements_paired(pair):
    view, array = pair
    positions, elements = as_loops([View.constant(numbered(array.shape)), view], at_least=2)
    assert positions.rank >= 2 and positions.is_dense
    assert_equal(elements.data, array.ravel()[positions.data])


@examples(150)
@given(SHAPES, st.data())
def test_a_transfer_keeps_elements_paired(shape, data):
    def shuffled(view):
        return view.transpose(data.draw(st.permutations(range(view.rank))))

    whole = View.constant(numbered(shape))
    source, target = shuffled(whole), shuffled(whole.reshape(data.draw(shapes_of(whole.size))))
    assert_equal(transfer(source, source, target).data, target.data)
    twin = View.constant(source.data.copy())  # the same elements, laid out otherwise
    if moved := transfer(twin, source, target):
        assert_equal(moved.data, target.data)
