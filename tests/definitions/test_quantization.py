"""Quantization against NumPy and ONNX Runtime."""

import platform
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from llvmlite import binding, ir
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import crosskern as ck
from bench import networks
from crosskern import ops
from crosskern.definitions.families.packed_formats import FORMATS
from crosskern.ir.spec import Spec
from crosskern_cpu import jit, threads
from crosskern_cpu.machine import Host
from tests.arrays import assert_equal, channels_last, floats, values
from tests.backends.test_cpu import python
from tests.cases.quantization import i8, near_ties, scales, u8
from tests.models import model, node
from tests.variants import COMPILING

REFERENCE = {"backend": "reference"}


def quantized(quotient, zero_point):
    limits = np.iinfo(zero_point.dtype)
    return np.clip(np.rint(quotient) + zero_point, limits.min, limits.max).astype(zero_point.dtype)


def session(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def test_values_beside_a_tie_round_as_they_do_in_numpy(backend):
    zero_point = np.array(-5, "int16")
    for scale in floats([0.0371, 1, 1 / 3, -1.9999999, 7e-20, 3e20]):
        x = near_ties(scale, 33000)
        assert_equal(
            ops.quantize_linear(x, scale, zero_point, backend=backend), quantized(x / scale, zero_point)
        )


def test_what_is_out_of_range_saturates_and_nan_gives_zero():
    x = floats([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-40])
    found = ops.quantize_linear(x, 0.5, np.array(3, "int8"), **REFERENCE)
    assert_equal(found, np.array([0, 127, -128, 127, -128, 3], "int8"))
    assert_equal(ops.quantize_linear(floats([5e-41]), 1e-41, **REFERENCE), np.array([5], "uint8"))


def test_the_type_of_the_scale_is_the_precision_unless_one_is_given():
    x, scale = floats([2049, 2051]), np.float16(1)
    assert ops.quantize_linear(x, scale, output_dtype="int16", **REFERENCE).tolist() == [2048, 2052]
    found = ops.quantize_linear(x, scale, output_dtype="int16", precision="float32", **REFERENCE)
    assert found.tolist() == [2049, 2051]


@pytest.mark.parametrize(("block_size", "blocks"), [(1, 7), (3, 3), (7, 1), (2**40, 1)])
def test_the_last_block_may_be_short(block_size, blocks):
    x, scale, zero_point = values(2, 7), scales(2, blocks) * 9, i8(2, blocks)
    each_scale, each_zero_point = (p[:, np.arange(7) // block_size] for p in (scale, zero_point))
    y = ops.quantize_linear(x, scale, zero_point, block_size=block_size, **REFERENCE)
    assert_equal(y, quantized(x / each_scale, each_zero_point))
    back = ops.dequantize_linear(y, scale, zero_point, block_size=block_size, **REFERENCE)
    assert_equal(back, (y.astype("float32") - each_zero_point) * each_scale)


@pytest.mark.parametrize("size", [1, 4097, 8200, 300_001])
def test_the_range_is_that_of_every_element(size):
    proto = model([node("DynamicQuantizeLinear", "x", "y s z")], {"x": Spec(("n",), "float32")}, "ysz")
    ours, theirs = ck.load(proto, **REFERENCE), session(proto)
    for ends in (9, -3), (-9, 3), (0, 0):
        x = values(size) * any(ends)
        x[[0, -1]] = ends
        assert_equal(tuple(ours.run({"x": x}).values()), tuple(theirs.run(None, {"x": x})))


@pytest.mark.parametrize(("left", "right"), [(u8, u8), (u8, i8), (i8, u8), (i8, i8)])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 5), (5, 3), (3,), (3,)],
        [(2, 3, 5), (4, 1, 5, 6), (2, 3, 1), (4, 1, 1, 6)],
        [(2, 3, 5), (5, 6), (1,), (1, 6)],
        [(5,), (2, 5, 6), (), (6,)],
        [(2, 3, 5), (5,), (3,), ()],
        [(5,), (5,), (), ()],
    ],
)
def test_zero_points_belong_to_rows_and_columns(left, right, shapes):
    a, b, p, q = (make(*shape) for make, shape in zip([left, right] * 2, shapes, strict=True))
    expected = (a.astype("int32") - (p[:, None] if p.ndim == 1 else p)) @ (b.astype("int32") - q)
    assert_equal(ops.matmul_integer(a, b, p, q, **REFERENCE), np.asarray(expected))


def test_scales_belong_to_rows_and_columns():
    a, b, rows, columns = (u8(4, 9), u8(4)), (i8(9, 4), i8(4)), scales(4), scales(4)[::-1]
    sums = ops.matmul_integer(a[0], b[0], a[1], b[1], **REFERENCE).astype("float32")
    found = ops.qlinear_matmul(a[0], rows, a[1], b[0], columns, b[1], 0.01, i8(), **REFERENCE)
    assert_equal(found, quantized(sums * (rows[:, None] * columns / floats(0.01)), i8()))


@pytest.mark.parametrize(("image", "filters"), [(u8, u8), (i8, i8)])
@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize("padding", [{}, {"pads": (2, 0, 1, 3)}, {"auto_pad": "SAME_UPPER", "strides": 2}])
def test_padding_counts_as_the_zero_point(image, filters, group, padding):
    x, w, p, q = image(2, 6, 7, 8), filters(12, 6 // group, 3, 2), image(), filters(12)
    options = {"group": group, "dilations": (1, 2), **padding, **REFERENCE}
    centred = x.astype(float) - p, w.astype(float) - q[:, None, None, None]
    expected = ops.conv(*centred, **options).astype("int32")
    assert_equal(ops.conv_integer(x, w, p, q, **options), expected)

    bias, scale = values(12, dtype="int32") >> 18, scales(12)
    arguments = 0.5, p, w.transpose(2, 3, 1, 0), scale, q, 2.0, p, bias
    found = ops.qlinear_conv(channels_last(x), *arguments, layout="NHWC", weight_layout="HWIO", **options)
    assert_equal(found, quantized((channels_last(expected) + bias).astype("float32") * (scale / 4), p))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rows", [0, 300])
def test_packed_formats(name, rows):
    x, shape = u8(rows * 2 * FORMATS[name].size), (rows, 2 * FORMATS[name].elements)
    proto = model([node("DequantizePacked", "x", "y", format=name, shape=shape)], {"x": x}, opset=29)
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(proto).run(None, {"x": x})
    assert_equal(ops.dequantize_packed(x, format=name, shape=shape, **REFERENCE), expected)


def test_the_formats_with_large_codebooks_are_refused():
    with pytest.raises(ck.Unsupported, match="iq2_xxs"):
        ops.dequantize_packed(u8(66), format="gguf:iq2_xxs", shape=[256], **REFERENCE)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("quantize_linear", (values(2, 3), scales(2)), {}, r"y_scale has shape \(2,\); expected .* \(3,\)"),
        ("quantize_linear", (values(2, 6), scales(2, 2)), {"block_size": 2}, r"expected .* \(2, 3\)"),
        ("quantize_linear", (values(2, 3), scales(3)), {"axis": 2}, "axis holds 2"),
        ("quantize_linear", (values(3), 1.0), {"block_size": -1}, "block_size"),
        ("quantize_linear", (values(3), 1.0), {"output_dtype": "float32"}, "output_dtype is float32"),
        ("quantize_linear", (values(3), 1.0, i8()), {"output_dtype": "uint8"}, "type of y_zero_point"),
        ("quantize_linear", (values(3), 1.0), {"precision": "int8"}, "precision is int8"),
        ("dequantize_linear", (u8(3), 1.0, i8()), {}, "x_zero_point is int8"),
        ("dequantize_packed", (u8(18),), {"format": "q4_0", "shape": [32]}, "format is 'q4_0'"),
        ("dequantize_packed", (u8(18),), {"format": "gguf:q4_0", "shape": [2, 16]}, "multiple of 32"),
        ("dequantize_packed", (u8(19),), {"format": "gguf:q4_0", "shape": [32]}, r"expected \(18,\)"),
        ("matmul_integer", (u8(2, 3), i8(3, 4), u8(3)), {}, "a_zero_point .* each row"),
        ("matmul_integer", (u8(2, 3), i8(3, 4), None, i8(3, 4)), {}, "b_zero_point .* each column"),
        ("matmul_integer", (u8(2, 3), i8(3, 4), None, u8()), {}, "b_zero_point is uint8"),
        ("conv_integer", (u8(1, 2, 3), i8(4, 2, 1), u8(2)), {}, "x_zero_point has shape"),
        ("conv_integer", (u8(1, 2, 3), i8(4, 2, 1), None, i8(2)), {}, "one per output channel"),
        ("conv_integer", (u8(1, 2, 3), i8(4, 2), u8()), {}, "w has shape"),
    ],
)
def test_errors(operator, inputs, attributes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        getattr(ops, operator)(*inputs, **attributes, **REFERENCE)


def test_a_dynamically_quantized_layer_has_one_plan_and_a_fused_product(compiling_backend):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("Mul", "s w_scale", "scale"),
        node("MatMulInteger", "q w z w_zero_point", "sums"),
        node("Cast", "sums", "real", to=TensorProto.FLOAT),
        node("Mul", "real scale", "scaled"),
        node("Add", "scaled bias", "biased"),
        node("Add", "biased x", "y"),
    ]
    constants = {"w": i8(64, 64) // 2, "w_scale": scales(64), "w_zero_point": i8(64) * 0, "bias": values(64)}
    proto = model(nodes, {"x": Spec(("batch", "length", 64), "float32")}, constants=constants)
    ours, theirs = ck.load(proto, backend=compiling_backend), session(proto)
    for shape in (2, 5), (1, 1), (3, 77):
        feeds = {"x": values(*shape, 64)}
        np.testing.assert_allclose(ours.run(feeds)["y"], theirs.run(None, feeds)[0], 1e-6, 1e-6)
    [plan] = ours._executors[0].plans
    assert type(plan.graph.nodes[-1].primitive).__name__ in ("Packed", "Matmul")


def test_an_integer_product_may_feed_a_softmax(compiling_backend):
    def attend(queries, keys, v):
        return ops.softmax(ops.dequantize_linear(ops.matmul_integer(queries, keys), 1e-4)) @ v

    inputs = u8(2, 32, 16), i8(2, 32, 16).transpose(0, 2, 1), values(2, 32, 16)
    found, expected = (ck.compile(attend, backend=name)(*inputs) for name in (compiling_backend, "reference"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("form", "device"), [("QDQ", "cpu"), *(("QOperator", name) for name in COMPILING)])
def test_a_statically_quantized_network(form, device, tmp_path):
    feeds = networks.image_feeds(1)

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        networks.squeezenet(),
        path := tmp_path / "quantized.onnx",
        Calibration(),
        quantization.QuantFormat[form],
        ["Conv", "Relu", "MaxPool"],  # as operators, the others lie outside the default domain
        per_channel=True,
        reduce_range=True,  # or ONNX Runtime's products saturate without VNNI
        activation_type=quantization.QuantType.QUInt8,
    )
    # A float sum in another order tips a few values over to the next step, and those tip ever more. So each
    # layer starts from ONNX Runtime's integers.
    proto = onnx.load(path)
    graph = proto.graph
    names = [n.output[0] for n in graph.node if n.op_type in ("QuantizeLinear", "QLinearConv")]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    expected = dict(zip(["logits", *names], session(proto).run(None, feeds), strict=True))
    for reader in graph.node:
        reader.input[:] = [f"given {name}" if name in names else name for name in reader.input]
    for name in names:
        feeds[f"given {name}"] = given = expected[name]
        graph.input.append(helper.make_tensor_value_info(f"given {name}", TensorProto.UINT8, given.shape))
    found = ck.load(proto, backend=device).run(feeds)
    np.testing.assert_allclose(found["logits"], expected["logits"], atol=1e-5)
    assert len(names) > 26
    for name in names:
        steps = abs(found[name].astype(int) - expected[name])
        assert steps.max() <= (form == "QDQ") and steps.mean() < 1e-3, name


@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the instructions are x86's")
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2,+fma,+f16c")])
def test_the_products_are_exact_without_vnni(name, features):
    cases = "cpu-tuned and (matmul_integer or conv_integer)"
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/backends/test_cases.py", "-k", cases
    python(*arguments, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


@pytest.mark.parametrize(
    ("triple", "features", "host", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "+neon", Host("NEON", 16, 32, True, "none"), r"mla\s+v\d+\.4s"),
        ("aarch64-unknown-linux-gnu", "+dotprod", Host("NEON", 16, 32, True, "udot"), r"udot\s+v\d+\.4s"),
        ("aarch64-unknown-linux-gnu", "+i8mm", Host("NEON", 16, 32, True, "usdot"), r"usdot\s+v\d+\.4s"),
        ("x86_64-unknown-linux-gnu", "+avx2", Host("AVX2", 32, 16, False, "pmaddwd"), r"vpmaddwd.*ymm"),
        ("x86_64-unknown-linux-gnu", "+avxvnni", Host("AVX2", 32, 16, False, "vpdpbusd"), r"vpdpbusd.*ymm"),
        (
            "x86_64-unknown-linux-gnu",
            "+avx512bw,+amx-int8",
            Host("AMX", 64, 32, True, "vpdpbusd", True),
            "tdpbusd",
        ),
    ],
)
def test_the_product_compiles_for_other_processors(triple, features, host, instruction, monkeypatch):
    if host.has_amx and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("LLVM reads inline assembly only for its own architecture")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    listings = []

    def assemble(identity, emit, *_):
        emit(module := ir.Module(), "kernel")
        listings.append(machine.emit_assembly(binding.parse_assembly(str(module))))
        return stand_in

    stand_in = threads.runtime_key()
    monkeypatch.setattr(jit, "host", lambda: host)
    monkeypatch.setattr(jit, "key_of", assemble)
    x = u8(32, 64)
    proto = model([node("MatMulInteger", "x w", "y")], {"x": x}, constants={"w": i8(64, 64)})
    ck.load(proto, backend="cpu")._executors[0].prepare([x])
    assert re.search(instruction, listings[-1])


def test_a_python_zero_point_takes_the_type_of_its_own_operand():
    a, b = u8(2, 3), i8(3, 4)
    expected = (a.astype("int32") - 200) @ (b.astype("int32") + 5)
    assert_equal(ops.matmul_integer(a, b, 200, -5, **REFERENCE), expected)
    y = ops.conv_integer(a[..., None], b.T[..., None], 200, -5, **REFERENCE)
    assert_equal(y, expected[..., None])


def test_one_scale_of_a_free_length_needs_no_axis():
    specs = {"x": Spec((None,), "int8"), "scale": Spec((None,), "float32")}
    loaded = ck.load(model([node("DequantizeLinear", "x scale", "y")], specs), **REFERENCE)
    assert_equal(loaded(np.array([3, -4], "int8"), floats([0.5])), floats([1.5, -2]))
