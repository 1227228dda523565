"""The documented edge cases of windows and slices. Expected values follow from the specification's text."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import INT64_MAX, INT64_MIN, assert_close, assert_equal, channels_last, floats, values
from tests.models import model, node

NAN, INF = np.nan, np.inf
MAX, MEAN, LP = ops.max_pool, ops.average_pool, ops.lp_pool

LINES = {
    "ceil_mode keeps a window that starts inside": (MAX, dict(strides=2, ceil_mode=True), [2, 4, 5]),
    "ceil_mode drops one that starts in the padding": (
        MAX,
        dict(strides=2, pads=1, ceil_mode=True),
        [1, 3, 5],
    ),
    "pads count and the overhang does not": (
        MEAN,
        dict(kernel_shape=3, strides=2, pads=(1, 0), ceil_mode=True, count_include_pad=True),
        [1, 3, 4.5],
    ),
    "end pads count under an overhang": (
        MEAN,
        dict(kernel_shape=4, strides=3, pads=(0, 1), ceil_mode=True, count_include_pad=True),
        [2.5, 3],
    ),
    "VALID ignores ceil_mode": (MAX, dict(strides=2, auto_pad="VALID", ceil_mode=True), [2, 4]),
    "SAME counts the dilated span": (MEAN, dict(dilations=2, auto_pad="SAME_UPPER"), [2, 2, 3, 4, 4]),
    "SAME_UPPER never pads negatively": (MAX, dict(kernel_shape=1, strides=5, auto_pad="SAME_UPPER"), [1]),
    "SAME_LOWER never pads negatively": (MAX, dict(kernel_shape=1, strides=3, auto_pad="SAME_LOWER"), [1, 4]),
    "SAME_UPPER pads the end": (MAX, dict(strides=2, auto_pad="SAME_UPPER"), [2, 4, 5]),
    "SAME_LOWER pads the beginning": (MAX, dict(strides=2, auto_pad="SAME_LOWER"), [1, 3, 5]),
    "an empty maximum": (MAX, dict(strides=3, pads=(2, 0)), [-INF, 3]),
    "an empty mean": (MEAN, dict(strides=3, pads=(2, 0)), [NAN, 2.5]),
    "an empty mean with its padding": (MEAN, dict(strides=3, pads=(2, 0), count_include_pad=True), [0, 2.5]),
}


@pytest.mark.parametrize(("pool", "attributes", "expected"), LINES.values(), ids=LINES)
def test_pooling_one_to_five(backend, pool, attributes, expected):
    y = pool(floats([[[1, 2, 3, 4, 5]]]), **{"kernel_shape": 2, **attributes}, backend=backend)
    assert_close(y, floats([[expected]]))


@pytest.mark.parametrize("opset", [10, 12, 22])
def test_ceil_mode_drops_the_last_window_at_every_opset(backend, opset):
    x = floats([[[1, 2, 3, 4, 5]]])
    pool = node("MaxPool", "x", "y", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    assert_equal(ck.load(model([pool], {"x": x}, opset=opset), backend=backend)(x), floats([[[1, 3, 5]]]))


def test_a_maximum_of_very_negative_values_is_exact(backend):
    x = floats([[[-INF, -INF, -3e38, -1e6]]])
    expected = floats([[[-INF, -INF, -3e38, -1e6, -1e6]]])
    assert_equal(MAX(x, kernel_shape=2, pads=1, backend=backend), expected)


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -INF), ("int8", -128), ("uint8", 0)])
def test_only_an_empty_window_has_the_index_minus_one(backend, dtype, lowest):
    x = np.full((1, 2, 1), lowest, dtype)
    y = MAX(x, kernel_shape=2, pads=(2, 0), return_indices=True, backend=backend)
    assert_equal(y, (np.full((1, 2, 2), lowest, dtype), [[[-1, 0], [-1, 1]]]))


@pytest.mark.parametrize("attributes", [dict(kernel_shape=6), dict(kernel_shape=3, dilations=3, pads=(1, 0))])
def test_a_window_must_fit_the_padded_input(backend, attributes):
    with pytest.raises(ck.InvalidArgument, match=r"^max_pool: .*kernel_shape"):
        MAX(values(1, 1, 5), **attributes, backend=backend)


@pytest.mark.parametrize(("storage_order", "in_plane"), [(0, [1, 1]), (1, [2, 2])])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_indices_are_flat_channels_first_and_ties_go_by_rows(backend, layout, storage_order, in_plane):
    laid_out = channels_last if layout == "NHWC" else np.asarray
    x = np.broadcast_to(floats([[0, 7, 7], [7, 1, 2]]), (2, 2, 2, 3))
    attributes = dict(kernel_shape=2, return_indices=True, storage_order=storage_order, layout=layout)
    _, indices = MAX(laid_out(x), **attributes, backend=backend)
    assert_equal(indices, laid_out(np.array([0, 6, 12, 18]).reshape(2, 2, 1, 1) + in_plane))


def test_indices_pick_the_first_nan(backend):
    y = MAX(floats([[[INF, NAN, NAN, 1]]]), kernel_shape=4, return_indices=True, backend=backend)
    assert_equal(y, (floats([[[NAN]]]), [[[1]]]))


@pytest.mark.parametrize(("p", "expected"), [(1, 12), (2, 50**0.5), (3, 6)])
def test_lp_pooling_takes_absolute_values(backend, p, expected):
    x = floats([[[-3, 4, -5]]])
    assert_close(LP(x, kernel_shape=3, p=p, backend=backend), floats([[[expected]]]))
    assert_close(ops.global_lp_pool(x, p=p, backend=backend), floats([[[expected]]]))


def test_pads_are_top_left_bottom_right(backend):
    one, pads = floats([[[[1]]]]), (1, 0, 2, 3)
    expected = floats([[[[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]]])
    assert_equal(ops.conv(one, one, pads=pads, backend=backend), expected)
    assert_equal(MEAN(one, kernel_shape=1, pads=pads, count_include_pad=True, backend=backend), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_unpooling_puts_the_maxima_back(backend, layout):
    laid_out = channels_last if layout == "NHWC" else np.asarray
    x = laid_out(floats([[[1, 5, 7, 2, 9], [4, 3, 6, 8, 9]]]))
    window = dict(kernel_shape=2, strides=2, layout=layout, backend=backend)
    y = ops.max_unpool(*MAX(x, return_indices=True, **window), x.shape, **window)
    assert_equal(y, laid_out(floats([[[0, 5, 7, 0, 0], [4, 0, 0, 8, 0]]])))


@pytest.mark.parametrize(("weight_layout", "axes"), [("HWIO", "2310"), ("OHWI", "0231"), ("IHWO", "1230")])
def test_weight_layouts(backend, weight_layout, axes):
    x, w = values(1, 4, 6, 7), values(6, 2, 3, 5)
    y = ops.conv(x, w.transpose(*map(int, axes)), group=2, weight_layout=weight_layout, backend=backend)
    assert_close(y, ops.conv(x, w, group=2, backend="reference"))


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (INT64_MIN, INT64_MAX, 1, [0, 1, 2, 3, 4]),
        (INT64_MAX, INT64_MIN, -1, [4, 3, 2, 1, 0]),
        (-1, INT64_MAX, -1, []),
        (-9, -9, -1, [0]),
        (INT64_MIN, INT64_MIN, -2, [0]),
        (4, -1, -1, []),
        (3, 1, 1, []),
        (1, 99, INT64_MAX, [1]),
        (3, -99, INT64_MIN, [3]),
    ],
)
def test_slice_bounds_clamp(backend, start, end, step, expected):
    assert_equal(ops.slice(floats(range(5)), [start], [end], [0], [step], backend=backend), floats(expected))


def test_slice_axes_may_be_few_negative_and_unordered(backend):
    x = values(3, 4, 5)
    assert_equal(ops.slice(x, [1, 2], [4, 3], [-1, 0], backend=backend), x[2:3, :, 1:4])
    assert_equal(ops.slice(x, [1], [2], backend=backend), x[1:2])


def test_center_crop_pad_leaves_the_odd_cell_at_the_end(backend):
    x = floats([[1, 2, 3, 4], [5, 6, 7, 8]])
    assert_equal(
        ops.center_crop_pad(x, [1, 5], axes=[-1, -2], backend=backend), floats([[0], [2], [6], [0], [0]])
    )
    assert_equal(ops.center_crop_pad(x, [1], backend=backend), x[:1])


def test_a_large_window_is_summed_accurately(compiling_backend):
    x = np.full((1, 1, 200, 200), 0.1, "float32")
    mean = ops.average_pool(x, kernel_shape=200, backend=compiling_backend)
    np.testing.assert_allclose(mean, 0.1, rtol=2e-5)
