"""Quantized weights in a file give ONNX Runtime's results, and stay packed."""

import pickle
import random

import numpy as np
import onnx
import pytest

import crosskern as ck
from crosskern.ir.dtypes import MINIFLOATS
from tests.arrays import assert_close, floats, values
from tests.models import model, node
from tests.peer import assert_as_in_onnx_runtime


def codes(*shape, dtype, seed=0):
    if np.dtype(dtype) in MINIFLOATS:
        return values(*shape, seed=seed).astype(dtype)
    return values(*shape, dtype="int8", seed=seed).astype(dtype)


def weights(shape, dtype, axis=None, block=0, has_zeros=True, real="float32"):
    """A DequantizeLinear that makes `w`, and its constants. Powers of two keep products exact."""
    table = () if axis is None else shape[axis:][:1]
    if block:
        table = [-(-size // block) if a == axis % len(shape) else size for a, size in enumerate(shape)]
    constants = {
        "q": codes(*shape, dtype=dtype),
        "s": np.asarray(2.0 ** -(values(*table, dtype="uint8") % 3 + 4.0), real),
    }
    if has_zeros and np.dtype(dtype) not in MINIFLOATS:
        constants["z"] = codes(*table, dtype=dtype, seed=1)
    return node("DequantizeLinear", list(constants), "w", axis=axis or 0, block_size=block), constants


def product(depth, *arguments, **options):
    dequantize, constants = weights((depth, 40), *arguments, **options)
    x = values(3, depth, dtype=constants["s"].dtype)
    inputs = {"x": ck.Spec(["rows", depth], x.dtype)}
    return model([dequantize, node("MatMul", "x w", "y")], inputs, constants=constants, opset=25), {"x": x}


def graph_of(loaded):
    return loaded._executors[0].plans[0].graph


def steps(loaded):
    return [type(step.primitive).__name__ for step in graph_of(loaded).nodes]


def held_bytes(loaded):
    """By the model and its plan."""
    arrays = [
        *loaded._source._body.constants.values(),
        *(buffer.data for buffer in graph_of(loaded).constants),
    ]
    return sum({array.ctypes.data: array.nbytes for array in arrays}.values())


def largest_result(loaded):
    return max(int(step.output.size) for step in graph_of(loaded).nodes)


@pytest.mark.parametrize("seed", range(40))
def test_a_product_reads_the_codes(seed):
    pick = random.Random(seed).choice
    depth, columns, summed = pick([33, 64, 100, 600]), pick([32, 41]), pick([0, 1])
    axis, block = pick(
        [(None, 0), (1 - summed, 0), (-1 - summed, 0), *((summed, b) for b in (16, 32, 48, 512))]
    )
    shape = (columns, depth) if summed else (depth, columns)
    dtype = pick(["int4", "uint4", "int8", "uint8", "int2", "uint2"])
    dequantize, constants = weights(shape, dtype, axis, block, pick([True, False]))
    x, transpose = values(pick([1, 5]), depth), [node("Transpose", "w", "t")]
    if pick([True, False]):
        x = pick([x, x[0], values(2, 3, depth)])
        nodes = [*transpose, node("MatMul", "x t", "y")] if summed else [node("MatMul", "x w", "y")]
    else:
        trans_a, trans_b, constants["c"] = pick([0, 1]), pick([0, 1]), values(columns)
        options = dict(transA=trans_a, transB=trans_b, alpha=pick([1.0, 0.5]), beta=pick([0.0, 1.0, 2.0]))
        x, b = x.T if trans_a else x, "w" if trans_b == summed else "t"
        nodes = [*transpose * (b == "t"), node("Gemm", ["x", b, "c"], "y", **options)]
    proto = model([dequantize, *nodes], {"x": x}, constants=constants, opset=25)
    loaded = assert_as_in_onnx_runtime(proto, "reference", {"x": x})
    assert "QuantizedMatmul" in steps(loaded) and largest_result(loaded) < depth * columns


def test_on_each_backend(compiling_backend):
    for proto, feeds in product(96, "int4", 0, 32), product(70, "int8", 1, has_zeros=False):
        assert_as_in_onnx_runtime(proto, compiling_backend, feeds)


def test_in_float16():
    proto, feeds = product(64, "uint4", 0, 32, real="float16")
    assert "QuantizedMatmul" in steps(assert_as_in_onnx_runtime(proto, "reference", feeds))


@pytest.mark.parametrize("form", ["bytes", "file", "external", "unmeasured", "pickle"])
def test_a_weight_takes_four_bits(form, tmp_path):
    proto, feeds = product(4096, "int4", 0, 128)
    expected, path = assert_as_in_onnx_runtime(proto, "reference", feeds).run(feeds)["y"], tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=form in ("external", "unmeasured"), size_threshold=0)
    if form == "unmeasured":
        for tensor in proto.graph.initializer:
            tensor.external_data.remove(
                next(entry for entry in tensor.external_data if entry.key == "length")
            )
        path.write_bytes(proto.SerializeToString())
    loaded = ck.load(path.read_bytes() if form == "bytes" else path, backend="reference")
    loaded = pickle.loads(pickle.dumps(loaded)) if form == "pickle" else loaded
    assert_close(loaded.run(feeds)["y"], expected)
    assert held_bytes(loaded) == 4096 * 40 // 2 + 32 * 40 * (4 + 1)


@pytest.mark.parametrize(
    ("dtype", "axis", "block"),
    [("int4", 1, 8), ("uint4", 0, 24), ("int4", 0, 0), ("float8_e4m3fn", 0, 32), ("float8_e5m2", None, 0)],
)
def test_any_other_form_is_dequantized_in_each_run(dtype, axis, block):
    loaded = assert_as_in_onnx_runtime(
        *(found := product(256, dtype, axis, block))[:1], "reference", found[1]
    )
    assert "QuantizedMatmul" not in steps(loaded) and held_bytes(loaded) < 1.3 * 256 * 40


def test_a_convolution_by_packed_filters(backend):
    (dequantize, constants), x = weights((45, 3, 3, 3), "int4", 0), values(1, 3, 5, 5)
    proto = model([dequantize, node("Conv", "x w", "y")], {"x": x}, constants=constants)
    assert held_bytes(assert_as_in_onnx_runtime(proto, backend, {"x": x})) < 45 * 27


def test_weights_are_dequantized_one_at_a_time():
    nodes, constants = [], {"s": floats(1 / 64)}
    for n in range(3):
        constants[f"q{n}"] = codes(64, 64, dtype="float8_e4m3fn", seed=n)
        nodes.insert(0, node("DequantizeLinear", f"q{n} s", f"w{n}"))
        nodes.append(node("MatMul", f"x{n} w{n}", f"x{n + 1}"))
    feeds = {"x0": values(2, 64)}
    loaded = assert_as_in_onnx_runtime(model(nodes, feeds, ["x3"], constants=constants), "reference", feeds)
    assert steps(loaded) == ["Map", "Matmul"] * 3


@pytest.mark.parametrize(("dtype", "step"), [("int8", "Matmul"), ("int4", "QuantizedMatmul")])
def test_quantized_activations_keep_8_bit_weights_on_floats(dtype, step):
    (dequantize, constants), x = weights((64, 40), dtype, 1), values(2, 64, dtype="uint8")
    nodes = [node("DequantizeLinear", "x one", "d"), node("Flatten", "d", "a"), node("MatMul", "a w", "y")]
    proto = model([dequantize, *nodes], {"x": x}, constants=constants | {"one": floats(1)})
    assert steps(assert_as_in_onnx_runtime(proto, "reference", {"x": x})) == ["Map", step]


def test_a_default_can_still_be_replaced():
    proto, feeds = product(64, "int8", 1)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("q", onnx.TensorProto.INT8, [64, 40]))
    assert_as_in_onnx_runtime(proto, "reference", feeds, feeds | {"q": codes(64, 40, dtype="int8", seed=5)})


@pytest.mark.parametrize("seed", range(24))
def test_only_the_rows_that_are_gathered_are_dequantized(seed):
    pick = random.Random(seed).choice
    shape, dtype = pick([(50, 33), (50, 4, 8)]), pick(["int4", "uint4", "int8", "float8_e4m3fn"])
    dequantize, constants = weights(shape, dtype, *pick([(None, 0), (0, 0), (1, 0), (0, 8), (-1, 5)]))
    at, axis = np.array(pick([[[3, -1], [0, -4]], [2], 1]), pick(["int32", "int64"])), pick([0, 0, 1, -1])
    proto = model([dequantize, node("Gather", "w at", "y", axis=axis)], {"at": at}, constants=constants)
    loaded = assert_as_in_onnx_runtime(proto, "reference", {"at": at})
    assert axis or largest_result(loaded) < 200
    with pytest.raises(ck.InvalidArgument, match="Gather node"):
        loaded(np.full_like(at, 50))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_tied_embeddings_are_held_once(backend):
    (dequantize, constants), at = weights((300, 48), "int4", 1, 32, has_zeros=False), np.array([299, 7])
    nodes = [node("Gather", "w at", "x"), node("Transpose", "w", "t"), node("MatMul", "x t", "y")]
    proto = model([dequantize, *nodes], {"at": at}, constants=constants)
    assert held_bytes(assert_as_in_onnx_runtime(proto, backend, {"at": at})) < 300 * (64 // 2 + 2 * 8) + 64


@pytest.mark.parametrize("seed", range(32))
def test_gather_block_quantized(seed):
    pick = random.Random(seed).choice
    dtype, shape = pick(["int4", "uint4"] * 2 + [*MINIFLOATS]), pick([(40, 70), (36, 3, 17), (5, 20)])
    is_float, axis, gathered = dtype in MINIFLOATS, pick([0, 1, -1]), pick([0, 0, 1])
    block = pick([16, 32, 0] if is_float else [16, 32])
    _, constants = weights(shape, dtype, axis, block or 99, pick([True, False]), pick(["float32", "float16"]))
    if is_float and axis and pick([True, False]):
        constants["s"] = constants["s"][:1]
    at = np.array(pick([[[2, -1], [0, -3]], [1, 99, -99]]), pick(["int32", "int64"]))
    options = dict(block_size=block, gather_axis=gathered, quantize_axis=axis)
    only = node("com.microsoft::GatherBlockQuantized", ["q", "at", *list(constants)[1:]], "y", **options)
    loaded = assert_as_in_onnx_runtime(
        model([only], {"at": at}, constants=constants), "reference", {"at": at}
    )
    assert gathered or largest_result(loaded) <= 4 * 96


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("s", values(3, 40), r"x_scale has shape \(3, 40\); expected a scalar or \(2, 40\)"),
        ("z", codes(2, 41, dtype="int4"), r"x_zero_point has shape \(2, 41\)"),
        ("z", codes(2, 40, dtype="uint4"), "x_zero_point is uint4 but x is int4"),
        ("s", values(2, 40, dtype="float16"), "b is float16 but a is float32"),
        ("q", codes(63, 40, dtype="int4"), "summed over to be 63"),
    ],
)
def test_a_malformed_weight(name, array, message):
    proto, feeds = product(64, "int4", 0, 32)
    next(t for t in proto.graph.initializer if t.name == name).CopyFrom(
        onnx.numpy_helper.from_array(array, name)
    )
    with pytest.raises(ck.InvalidArgument, match=message):
        ck.load(proto, backend="reference").run(feeds)


def test_a_weight_that_is_cut_short():
    proto, _ = product(64, "int4", 0, 32)
    proto.graph.initializer[0].raw_data = proto.graph.initializer[0].raw_data[:-1]
    with pytest.raises(ck.InvalidArgument, match="has 1279 bytes; expected 1280"):
        ck.load(proto)
