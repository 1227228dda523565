"""Hypothesis strategies for valid calls of operators.

Set CROSSKERN_EXAMPLES to a factor, such as 20, to draw that many times more examples.
"""

import os

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.arrays import INT64_MAX, INT64_MIN, values
from tests.calls import call

AROUND_TILES = st.sampled_from([3, 1, 2, 4, 5, 8, 15, 16, 17, 33, 64, 65])


def examples(count):
    return settings(max_examples=count * int(os.environ.get("CROSSKERN_EXAMPLES", 1)))


def integers(low, high, count):
    return st.tuples(*[st.integers(low, high)] * count)


def in_either_layout(calls):
    return st.builds(lambda case, last: case.in_nhwc() if last else case, calls, st.booleans())


@st.composite
def windows(draw, ranks):
    """The sizes of the spatial axes, and the attributes of a window that fits them."""
    rank = draw(st.sampled_from(ranks))
    taps, strides, dilations = (draw(integers(1, high, rank)) for high in (3, 3, 2))
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    pads = draw(integers(0, 2 if auto_pad == "NOTSET" else 0, 2 * rank))
    space = []
    for axis in range(rank):
        unpadded_span = (taps[axis] - 1) * dilations[axis] + 1 - pads[axis] - pads[rank + axis]
        least = 1 if auto_pad.startswith("SAME") else max(unpadded_span, 1)
        space.append(least + draw(st.integers(0, 12 // rank)))
    return space, dict(kernel_shape=taps, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)


@st.composite
def pools(draw, channels=AROUND_TILES, ranks=(2, 1, 3)):
    space, window = draw(windows(ranks))
    x = values(draw(st.integers(1, 2)), draw(channels), *space)
    window["ceil_mode"] = draw(st.booleans())
    return draw(
        st.sampled_from(
            [
                call("max_pool", x, **window),
                call("average_pool", x, **window),
                call("average_pool", x, **window, count_include_pad=True),
                call("max_pool", x.round(), **window, return_indices=True, storage_order=0),
                call("max_pool", x.round(), **window, return_indices=True, storage_order=1),
                call("lp_pool", x, **window, p=draw(st.integers(1, 3))),
            ]
        )
    )


@st.composite
def convolutions(draw, channels=AROUND_TILES, ranks=(2, 1, 3)):
    space, window = draw(windows(ranks))
    grouped = st.tuples(st.integers(1, 3), st.sampled_from([3, 1, 4, 8]), channels)
    group, depth, columns = draw(grouped | st.tuples(channels, st.just(1), st.just(1)))
    x = values(draw(st.integers(1, 2)), group * depth, *space)
    w = values(group * columns, depth, *window["kernel_shape"], seed=1)
    return call("conv", x, w, values(group * columns), **window, group=group)


@st.composite
def matmuls(draw):
    rows, depth, columns = (draw(AROUND_TILES) for _ in range(3))
    batches = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3)).input_shapes
    a = draw(st.sampled_from([(*batches[0], rows, depth)] * 4 + [(depth,)]))
    b = draw(st.sampled_from([(*batches[1], depth, columns)] * 4 + [(depth,)]))
    return call("matmul", values(*a), values(*b, seed=1))


@st.composite
def broadcasts(draw):
    a, b = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=9)).input_shapes
    return call("sub", values(*a), values(*b, seed=1))


@st.composite
def _tensor_and_axes(draw):
    """A tensor, and some of its axes in any order, counted from either end."""
    rank = draw(st.integers(1, 4))
    axes = draw(st.lists(st.integers(0, rank - 1), min_size=1, unique=True))
    return values(*draw(integers(1, 9, rank))), [axis - rank * draw(st.booleans()) for axis in axes]


@st.composite
def slices(draw):
    x, axes = draw(_tensor_and_axes())
    steps = [draw(st.sampled_from([1, -1, 2, -2, 3, -5, INT64_MAX, INT64_MIN])) for _ in axes]
    low, high = (
        st.integers(0, 3) | st.sampled_from([-11, INT64_MIN]),
        st.integers(-3, 11) | st.just(INT64_MAX),
    )
    # Mostly in the direction of the step, since results would otherwise nearly all be empty.
    bounds = [(draw(low), draw(high))[:: 1 if step > 0 else -1] for step in steps]
    starts, ends = zip(*bounds, strict=True)
    return call("slice", x, starts, ends, axes, steps)


@st.composite
def pads(draw):
    x, axes = draw(_tensor_and_axes())
    amounts = [draw(st.integers(-((x.shape[axis] - 1) // 2), 5)) for axis in axes * 2]
    mode = draw(st.sampled_from(["constant", "reflect", "edge", "wrap"]))
    return call("pad", x, amounts, 7.5, axes, mode=mode)
