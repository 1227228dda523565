"""Transposed convolution, resizing, sampling and pooling over regions, against outside answers."""

import itertools

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import Spec, ops
from crosskern.definitions.families import regions
from crosskern.ir.primitives import Conv, Map
from tests.arrays import assert_close, assert_equal, channels_last, floats, values
from tests.cases.basics import INF, NAN, spiked
from tests.models import model, node
from tests.plans import recorded_plans

IMAGE = values(2, 4, 7, 9)
ROIS = floats([[0, 0, 8, 6], [2.3, 1.1, 4.9, 3.7], [-3.2, 4.4, 13.1, 12], [4, 4, 4, 4], [20, 20, 23, 25]])
NUMBERS = np.array([1, 0, 1, 0, 1])


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def single(op_type, x, *constants, opset=19, **attributes):
    """A model of one node, whose later inputs are constants or None."""
    names = [f"c{number}" if value is not None else "" for number, value in enumerate(constants)]
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    return model([node(op_type, ["x", *names], "y", **attributes)], {"x": x}, constants=given, opset=opset)


def agrees_with_onnx_runtime(op_type, x, *constants, **attributes):
    proto = single(op_type, x, *constants, **attributes)
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    assert_close(ck.load(proto)(x), expected, scale=10)


def scattered(x, w, strides, dilations):
    """A transposed convolution of one group, tap by tap and uncropped."""
    reach = [(n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True)]
    space = np.add(reach, np.multiply(np.subtract(w.shape[2:], 1), dilations))
    y = np.zeros((len(x), w.shape[1], *space), x.dtype)
    for tap in np.ndindex(w.shape[2:]):
        at = (slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilations, reach, strides, strict=True))
        with np.errstate(invalid="ignore"):
            y[:, :, *at] += np.einsum("nc...,cm->nm...", x, w[:, :, *tap])
    return y


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [*itertools.product((1, 3, 8), (1, 4, 6), (1, 2, 3))]
)
def test_an_infinity_reaches_only_the_cells_that_its_taps_land_on(taps, stride, dilation):
    x, w = values(1, 2, 9), values(2, 3, taps)
    x[0, 0, 4] = INF
    whole = scattered(x, w, [stride], [dilation])
    for before, after in (0, 0), (1, 2), (7, 0), (0, 7):
        y = ops.conv_transpose(x, w, strides=stride, dilations=dilation, pads=(before, after))
        assert_equal(y, whole[..., before : whole.shape[-1] - after])


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 3), dict(strides=(2, 2), pads=(1, 1, 1, 1), output_padding=(1, 1))),
        ((4, 5), dict(strides=(2, 3), auto_pad="SAME_LOWER")),
        ((3, 2), dict(strides=(2, 3), dilations=(3, 2), auto_pad="SAME_UPPER")),
        ((3, 4), dict(strides=(2, 1), output_shape=(12, 11))),
        ((1, 2), dict(strides=(3, 4), auto_pad="VALID")),
    ],
)
def test_conv_transpose_in_groups(kernel, attributes):
    agrees_with_onnx_runtime("ConvTranspose", IMAGE, values(4, 3, *kernel), values(6), group=2, **attributes)


@pytest.mark.parametrize(
    ("opset", "auto_pad", "start"),
    [(11, "NOTSET", 1), (11, "SAME_UPPER", 0), (10, "NOTSET", 0), (10, "SAME_UPPER", 1)],
)
def test_which_end_output_shape_crops(opset, auto_pad, start):
    x, w = values(1, 2, 4), values(2, 1, 3)
    proto = single("ConvTranspose", x, w, opset=opset, strides=[2], output_shape=[8], auto_pad=auto_pad)
    assert_equal(ck.load(proto)(x), scattered(x, w, [2], [1])[..., start : start + 8])


def test_same_padding_extends_the_end_for_a_short_kernel():
    y = ops.conv_transpose(floats([[[1, 2]]]), floats([[[3]]]), floats([1]), strides=3, auto_pad="SAME_LOWER")
    assert_equal(y, floats([[[4, 1, 1, 7, 1, 1]]]))


def test_conv_transpose_in_other_layouts():
    w = values(4, 3, 3, 4)
    y = ops.conv_transpose(
        channels_last(IMAGE), w.transpose(2, 3, 1, 0), strides=2, layout="NHWC", weight_layout="HWOI"
    )
    assert_equal(y, channels_last(scattered(IMAGE, w, (2, 2), (1, 1))))


def test_a_vocoder_layer_is_one_conv_of_two_taps(monkeypatch):
    plans, w = recorded_plans(monkeypatch), values(4, 3, 16)
    ck.compile(lambda x: ops.conv_transpose(x, w, strides=8, pads=4))(values(1, 4, 10))
    product, crop = (step.primitive for step in plans[0].nodes)
    assert (type(product), product.slides[0].taps, type(crop)) == (Conv, 2, Map)


@pytest.mark.parametrize(
    "target", [(floats([1, 1, 2, 3]),), (floats([1, 1, 0.8, 1.3]),), (None, [2, 4, 3, 14])]
)
@pytest.mark.parametrize(
    "transformation",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize_in_each_mode(target, transformation):
    for method in [
        dict(nearest_mode="round_prefer_floor"),
        dict(nearest_mode="round_prefer_ceil"),
        dict(mode="linear"),
        dict(mode="linear", antialias=1),
        dict(mode="cubic"),
        dict(mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5),
    ]:
        agrees_with_onnx_runtime(
            "Resize", IMAGE, None, *target, coordinate_transformation_mode=transformation, **method
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_resizes(mode):
    agrees_with_onnx_runtime("Resize", IMAGE, floats([1, 1, 0.6, 2.5]), opset=10, mode=mode)
    agrees_with_onnx_runtime("Upsample", IMAGE, floats([1, 1, 2, 1.5]), opset=9, mode=mode)
    agrees_with_onnx_runtime("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 3.0, 2.0], mode=mode)
    agrees_with_onnx_runtime("Resize", IMAGE, floats([]), floats([]), [2, 4, 5, 12], opset=11, mode=mode)


def test_tensorflows_nearest_of_opset_11():
    attributes = dict(opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor")
    agrees_with_onnx_runtime("Resize", IMAGE, floats([]), floats([1, 1, 2, 0.5]), **attributes)


def test_position_embeddings_as_dinov2_resizes_them():
    scales = floats([1, 1, 16.1 / 37, 23.1 / 37])
    agrees_with_onnx_runtime("Resize", values(1, 3, 37, 37), None, scales, mode="cubic")


@pytest.mark.parametrize("nearest_mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_ties_are_exact_at_free_sizes(backend, nearest_mode):
    attributes = dict(nearest_mode=nearest_mode, coordinate_transformation_mode="asymmetric")
    proto = single("Resize", Spec(("n",), "float32"), None, None, [98], **attributes)
    resized = ck.load(proto, backend=backend)
    excess = {"floor": 0, "ceil": 97, "round_prefer_floor": 48, "round_prefer_ceil": 49}[nearest_mode]
    for size in 7, 21, 49, 343:
        expected = np.minimum((np.arange(98) * size + excess) // 98, size - 1)
        assert_equal(resized(floats(range(size))), floats(expected))


def test_a_scale_stands_for_the_simplest_ratio():
    attributes = dict(nearest_mode="floor", coordinate_transformation_mode="asymmetric")
    assert_equal(ops.resize(np.arange(10), scales=floats([0.6]), **attributes), np.array([0, 1, 3, 5, 6, 8]))
    assert ops.resize(np.arange(10), scales=floats([0.7])).shape == (7,)


def test_a_crop_does_not_shorten_a_scaled_axis():
    attributes = dict(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")
    assert_equal(
        ops.resize(floats(range(5)), (0.5, 1), (1.8125,), **attributes), np.linspace(2, 4, 9, dtype="f4")
    )


def test_interpolated_integers_round_and_saturate():
    assert_equal(ops.resize(np.uint8([0, 9]), scales=[2], mode="linear"), np.uint8([0, 2, 7, 9]))
    assert_equal(ops.resize(np.uint8([0, 255]), scales=[2], mode="cubic"), np.uint8([0, 58, 197, 255]))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_cell_of_no_weight_is_not_read(mode):
    x = floats([1, INF, 2, NAN, 3])
    assert_equal(ops.resize(x, scales=[3], mode=mode)[1::3], x)
    assert_equal(
        ops.grid_sample(x[None, None], floats([[[-1], [0], [1]]]), mode=mode, align_corners=1)[0, 0], x[::2]
    )


def test_nearest_by_a_whole_factor_is_one_copy_that_keeps_channels_last(monkeypatch):
    plans, w = recorded_plans(monkeypatch), values(4, 4, 1, 1)
    ck.compile(lambda x: ops.conv(ops.resize(ops.conv(x, w), scales=(1, 1, 2, 2)), w))(IMAGE)
    steps = plans[0].nodes
    assert [type(step.primitive) for step in steps[:3]] == [Conv, Map, Conv]
    assert steps[1].operands[0].strides[-1] == steps[2].operands[0].strides[-1] == 1


@pytest.mark.exhaustive
def test_resizing_to_the_size_of_another_image(backend):
    nodes = [node("Shape", "like", "sizes"), node("Resize", ["x", "", "", "sizes"], "y", mode="linear")]
    inputs = {"x": Spec(("n", 2, "h", "w"), "float32"), "like": Spec(("n", 2, "rows", "columns"), "float32")}
    resized = ck.load(model(nodes, inputs), backend=backend)
    for space, target in ((3, 4), (6, 8)), ((3, 5), (5, 9)), ((1, 4), (2, 8)), ((6, 1), (4, 1)):
        x, like = values(2, 2, *space), values(2, 2, *target)
        assert_close(resized(x, like), ops.resize(x, sizes=like.shape, mode="linear"))


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample(padding_mode, align_corners):
    attributes = dict(padding_mode=padding_mode, align_corners=align_corners)
    for mode in "bilinear", "nearest", "bicubic":
        agrees_with_onnx_runtime(
            "GridSample", IMAGE, values(2, 5, 6, 2) * 2, opset=16, mode=mode, **attributes
        )
    agrees_with_onnx_runtime(
        "GridSample", values(1, 2, 3, 4, 5), values(1, 2, 3, 4, 3), opset=20, **attributes
    )


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(("padding_mode", "ends"), [("zeros", [0, 0]), ("border", [3, 1])])
def test_wild_coordinates(mode, padding_mode, ends):
    grid = floats([NAN, INF, -INF, 1e30, -1e30]).reshape(1, 5, 1)
    y = ops.grid_sample(floats([[[1, 2, 3]]]), grid, mode=mode, padding_mode=padding_mode)
    assert_equal(y, floats([[[NAN, *ends, *ends]]]))


def test_cubic_sampling_of_a_volume_is_that_of_its_slices():
    volume, grid = values(1, 2, 3, 4, 5), values(1, 1, 3, 3, 3)
    grid[..., 2] = 0
    flat = ops.grid_sample(volume[:, :, 1], grid[:, 0, ..., :2], mode="cubic")
    assert_close(ops.grid_sample(volume, grid, mode="cubic")[:, :, 0], flat)


def test_nearest_samples_of_integers_are_exact():
    x = np.array([[[2**62 + 1, -5]]])
    assert_equal(ops.grid_sample(x, floats([[[-0.5], [3]]]), mode="nearest"), np.array([[[2**62 + 1, 0]]]))


def test_deform_conv():
    w, offset, b, mask = values(6, 2, 3, 2), values(2, 24, 4, 8), values(6), values(2, 12, 4, 8)
    attributes = dict(group=2, offset_group=2, strides=(2, 1), dilations=(1, 2), pads=(1, 0, 1, 1))
    agrees_with_onnx_runtime("DeformConv", IMAGE, w, offset, b, mask, **attributes)
    x_last, offset_last, mask_last = map(channels_last, (IMAGE, offset, mask))
    assert_close(
        ops.deform_conv(x_last, w, offset_last, b, mask_last, layout="NHWC", **attributes),
        channels_last(ops.deform_conv(IMAGE, w, offset, b, mask, **attributes)),
    )


def test_whole_offsets_shift_a_convolution_of_volumes():
    x, w, offset = values(1, 2, 4, 5, 4), values(3, 2, 2, 2, 2), np.zeros((1, 24, 3, 4, 3), "float32")
    offset[:, 1::3] = 1
    assert_equal(ops.deform_conv(x, w, offset), ops.conv(x[:, :, :, 1:], w, pads=(0, 0, 0, 0, 1, 0)))


@pytest.mark.parametrize(("strides", "dilations"), [((1, 1), (1, 1)), ((2, 5), (1, 1)), ((2, 3), (2, 2))])
def test_col2im_is_a_transposed_convolution_with_unit_filters(strides, dilations):
    x, units = values(1, 20, 3, 4), np.eye(20, dtype="float32").reshape(20, 1, 5, 4)
    expected = scattered(x, units, strides, dilations)[..., 1:, :-2]
    y = ops.col2im(
        x.reshape(1, 20, 12),
        expected.shape[2:],
        (5, 4),
        strides=strides,
        dilations=dilations,
        pads=(1, 0, 0, 2),
    )
    assert_equal(y, expected)


def test_col2im_of_bools_is_their_union():
    assert_equal(ops.col2im(np.bool_([[[1, 1, 0], [1, 0, 0]]]), [4], [2]), np.bool_([[[1, 1, 0, 0]]]))


@pytest.mark.parametrize("sampling_ratio", [0, 1, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset, mode, sampling_ratio):
    attributes = dict(opset=opset, mode=mode, sampling_ratio=sampling_ratio, output_height=2, output_width=3)
    agrees_with_onnx_runtime("RoiAlign", IMAGE, ROIS * 2, NUMBERS, spatial_scale=0.5, **attributes)


def test_max_roi_pool():
    rois = np.column_stack([floats(NUMBERS), ROIS * 2 + 1])
    agrees_with_onnx_runtime("MaxRoiPool", IMAGE, rois, pooled_shape=(2, 3), spatial_scale=0.5)


def test_many_regions_are_pooled_a_few_at_a_time(monkeypatch):
    def pooled(x):
        return ops.roi_align(x, ROIS, NUMBERS, output_height=2, output_width=2)

    x, plans = spiked(values(2, 64, 7, 9)), recorded_plans(monkeypatch)
    at_once = ck.compile(pooled)(x)
    monkeypatch.setattr(regions, "_MOST_GATHERED", 1)
    assert_equal(ck.compile(pooled)(x), at_once)
    whole, part = (max(step.output.size for step in plan.nodes) for plan in plans)
    assert part * len(ROIS) == whole


@pytest.mark.parametrize("number", [-1, 2, 2**32])
def test_a_region_of_no_image_is_refused(backend, number):
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        ops.roi_align(IMAGE, ROIS[:1], np.array([number]), sampling_ratio=1, backend=backend)


def test_wild_regions():
    assert_equal(
        ops.roi_align(IMAGE, floats([[NAN, 0, 3, 3]]), NUMBERS[:1]), np.zeros((1, 4, 1, 1), "float32")
    )
    everything = ops.max_roi_pool(IMAGE, floats([[1, -INF, -1e30, INF, 1e30]]), pooled_shape=1)
    assert_equal(everything, IMAGE[1:].max((2, 3), keepdims=True))
    with pytest.raises(ck.Unsupported, match="samples"):
        ops.roi_align(IMAGE, floats([[0, 0, INF, 3]]), NUMBERS[:1])


def test_the_shape_of_pooled_regions_needs_no_values():
    inputs = IMAGE, Spec(("n", 4), "float32"), Spec(("n",), "int64")
    assert ck.infer(ops.roi_align, *inputs, output_width=3) == Spec(("n", 4, 1, 3), "float32")


def test_other_regions_make_no_new_plan(monkeypatch):
    inputs = {"x": IMAGE, "rois": Spec(("n", 4), "float32"), "numbers": Spec(("n",), "int64")}
    pool = ck.load(model([node("RoiAlign", "x rois numbers", "y")], inputs))
    calls = [(IMAGE, ROIS[:count] * scale, NUMBERS[:count]) for count, scale in [(5, 1), (3, 2), (2, 0.3)]]
    expected = [ops.roi_align(*arguments) for arguments in calls]
    pool(*calls[0])
    plans = recorded_plans(monkeypatch)
    assert_close(tuple(pool(*arguments) for arguments in calls), tuple(expected))
    assert not plans


@pytest.mark.parametrize(
    ("op_type", "constants", "attributes"),
    [
        ("ConvTranspose", [values(2, 3, 4, 3)], dict(strides=(2, 2), pads=(1, 1, 1, 1))),
        ("ConvTranspose", [values(2, 3, 3, 2)], dict(strides=(2, 3), output_shape=(20, 21))),
        ("Resize", [None, floats([1, 1, 2, 2])], {}),
        ("Resize", [None, floats([1, 1, 2, 0.7])], dict(mode="linear")),
        ("Resize", [None, None, [1, 2, 6, 10]], dict(mode="cubic", antialias=1)),
        ("Resize", [None, None, [9, 9]], dict(axes=(2, 3), keep_aspect_ratio_policy="not_larger")),
        ("GridSample", [values(1, 3, 4, 2)], dict(padding_mode="reflection")),
        ("RoiAlign", [ROIS, NUMBERS * 0], {}),
    ],
)
def test_free_image_sizes_make_no_new_plan(monkeypatch, op_type, constants, attributes):
    images = [values(1, 2, *space) for space in [(5, 7), (12, 4), (3, 5), (6, 31)]]
    expected = tuple(ck.load(single(op_type, x, *constants, **attributes))(x) for x in images)
    plans = recorded_plans(monkeypatch)
    free = ck.load(single(op_type, Spec((1, 2, "h", "w"), "float32"), *constants, **attributes))
    assert_close(tuple(map(free, images)), expected)
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("function", "inputs", "attributes", "message"),
    [
        (ops.conv_transpose, [values(3, 2, 2, 2)], {}, "4 channels in NCHW; expected 3"),
        (ops.conv_transpose, [values(4, 2, 2, 2)], dict(group=3), "group is 3"),
        (ops.conv_transpose, [values(4, 2, 2, 2), values(2)], dict(group=2), r"b has shape .*\(4,\)"),
        (ops.conv_transpose, [values(4, 2, 2, 2)], dict(pads=5), "pads is"),
        (ops.conv_transpose, [values(4, 2, 2, 2)], dict(output_padding=1), "output_padding is"),
        (ops.conv_transpose, [values(4, 2, 2, 2)], dict(output_shape=[8]), "output_shape is"),
        (ops.resize, [], {}, "exactly one"),
        (ops.resize, [], dict(scales=[2, 2]), "expected 4 values"),
        (ops.resize, [], dict(scales=[1, 1, 0, 2]), "above 0"),
        (ops.resize, [], dict(scales=[1, 1, NAN, 2]), "finite"),
        (ops.resize, [], dict(sizes=[-1], axes=[2]), "sizes is"),
        (
            ops.resize,
            [[0, 1]],
            dict(sizes=[2] * 4, coordinate_transformation_mode="tf_crop_and_resize"),
            "roi",
        ),
        (ops.grid_sample, [values(2, 3, 3, 3)], {}, "grid has shape"),
        (ops.deform_conv, [values(1, 4, 2, 2), values(2, 8, 6, 7)], {}, r"expected \(2, 8, 6, 8\)"),
        (ops.roi_align, [ROIS[:, :3], NUMBERS], {}, "rois has shape"),
        (ops.roi_align, [ROIS, NUMBERS[1:]], {}, "batch_indices has shape"),
        (ops.roi_align, [ROIS, NUMBERS], dict(output_width=0), "output_width is 0"),
        (ops.col2im, [(4, 4), (2, 2)], {}, "expected 3 axes"),
    ],
)
def test_bad_arguments_are_named(function, inputs, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        function(IMAGE, *inputs, **attributes)


def test_a_sampling_ratio_past_32_bits_is_refused():
    with pytest.raises(ck.Unsupported, match="the limit is 4096"):
        ops.roi_align(IMAGE, ROIS[:1], np.array([0]), sampling_ratio=2**31, backend="reference")


@pytest.mark.parametrize("size", [{"scales": [1, 1, 2, 1.5]}, {"sizes": [7, 3], "axes": [3, 2]}])
def test_resize_in_nhwc_takes_its_attributes_channels_first(size):
    x = values(2, 3, 5, 4)
    last = ops.resize(channels_last(x), **size, mode="linear", layout="NHWC", backend="reference")
    assert_equal(last, channels_last(ops.resize(x, **size, mode="linear", backend="reference")))


def test_resize_in_nhwc_refuses_scales_that_have_the_channels_last():
    with pytest.raises(ck.InvalidArgument, match=r"make 6 channels of 3; expected .* channels first"):
        ops.resize(values(1, 5, 4, 3), scales=[1, 2, 2, 1], layout="NHWC", backend="reference")
