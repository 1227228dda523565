"""Small models of 4-bit weights and of ONNX Runtime's own operators, for the mutator to start from."""

import numpy as np
from onnx import TensorProto, helper

from crosskern.definitions.families.quantization import LEAST_PACKED
from tests.arrays import values
from tests.cases.decoding import step
from tests.cases.low_bits import weights
from tests.models import model, node

INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
SCALE, ZERO = np.float32(0.125), np.uint8(128)


def _contributed(op_type, x, *operands, outputs="y", **attributes):
    """`x` is fed, and the others are constants or None."""
    names = ["" if operand is None else f"w{number}" for number, operand in enumerate(operands)]
    call = node(f"com.microsoft::{op_type}", ["x", *names], list(outputs), **attributes)
    constants = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    return model([call], {"x": x}, outputs, constants=constants)


def _bytes(*shape, dtype="uint8"):
    return values(*shape, dtype=dtype)


def _nbits(rows, depth, *others, level=0, **form):
    operands, sizes = weights(depth, 5, **form)
    attributes = dict(K=depth, N=5, bits=sizes["bits"], block_size=sizes["block_size"], accuracy_level=level)
    return _contributed("MatMulNBits", values(rows, depth), *operands, *others, **attributes)


def _lookup():
    call = node("com.microsoft::GatherBlockQuantized", "w i s z", "y", bits=4, block_size=16, quantize_axis=1)
    constants = dict(w=_bytes(6, 16), s=values(6, 2), z=_bytes(6, 1), rows=np.array([5, 0, -2]))
    return model([node("Mul", "x rows", "i"), call], {"x": np.ones(3, "int64")}, constants=constants)


def _dequantized(depth, columns):
    codes = (_bytes(depth, columns, dtype="int8") >> 4).astype(INT4)
    constants = dict(w=codes, s=values(depth // 16, columns), z=codes[::16])
    nodes = [node("DequantizeLinear", "w s z", "f", axis=0, block_size=16), node("MatMul", "x f", "y")]
    return model(nodes, {"x": values(2, depth)}, constants=constants)


def _grouped_attention(ends, count, past, *, is_computed, **form):
    """Its lengths are constants, or else are computed from those in each run."""
    arrays, attributes = step(ends, count, past, heads=2, groups=1, **form)
    names = [name if array is not None else "" for name, array in arrays.items()]
    constants = {name: arrays[name] for name in filter(None, names)}
    feeds = {name: constants.pop(name) for name in names[:5] if name}
    nodes = [node("com.microsoft::GroupQueryAttention", names, "y k v", **attributes)]
    for name in names[5:7] if is_computed else ():
        feeds["one"], constants[f"{name}0"] = np.int32(1), constants.pop(name)
        nodes.insert(0, node("Mul", ["one", f"{name}0"], name))
    return model(nodes, feeds, "ykv", constants=constants)


def attentions():
    yield _grouped_attention([5], 1, 4, is_computed=True, packed=True, pairs=8)
    yield _grouped_attention([3, 2], 3, 0, is_computed=True, local_window_size=2, softcap=3.0)
    yield _grouped_attention([4, 2], 1, 6, is_computed=True)
    yield _grouped_attention([5], 2, 3, is_computed=False, pairs=4, rotary_interleaved=1)


def products():
    yield _nbits(1, 64, None, values(5), zero_points="packed")
    yield _nbits(3, 40, bits=8, block=16, level=4)
    yield _nbits(2, 32, np.arange(32, dtype="int32") % 2, block=16, zero_points="floats")
    yield _lookup()
    yield _dequantized(32, 3)
    yield _dequantized(64, LEAST_PACKED // 64)
    yield _contributed(
        "MatMulBnb4", values(2, 16), _bytes(24), values(3), K=16, N=3, block_size=16, quant_type=1
    )


def others():
    x, q, ids = values(1, 3, 8), _bytes(2, 4), np.ones((1, 3), "int32")
    yield _contributed("MultiHeadAttention", x, x, x, values(24), np.int32([2]), num_heads=2)
    yield _contributed("Attention", x, values(8, 24) / 4, values(24), ids, num_heads=2, unidirectional=1)
    yield _contributed("RotaryEmbedding", x, np.array([[0, 3, 1]]), values(4, 2), values(4, 2), num_heads=2)
    yield _contributed("SkipLayerNormalization", x, values(3, 8), values(8), values(8), epsilon=1e-3)
    tables = values(4, 8), values(3, 8), values(2, 8)
    yield _contributed("EmbedLayerNormalization", ids, ids, *tables, values(8), values(8), ids, outputs="ym")
    yield _contributed("FusedMatMul", x, values(2, 8), alpha=0.5, transB=1)
    yield _contributed("DynamicQuantizeMatMul", x, _bytes(8, 3), SCALE, ZERO, values(3))
    yield _contributed("MatMulIntegerToFloat", q, _bytes(4, 3), SCALE, values(3), ZERO, _bytes(3))
    yield _contributed("QGemm", q, SCALE, ZERO, _bytes(4, 3), SCALE, ZERO, np.int32([1, 2, 3]), SCALE, ZERO)
    yield _contributed("QLinearAdd", q, SCALE, ZERO, _bytes(4), SCALE, ZERO, SCALE, ZERO)
