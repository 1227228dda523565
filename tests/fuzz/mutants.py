"""Small ONNX models, and seeded ways to damage them and their external data."""

import random
from functools import cache

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from crosskern.frontends.onnx_file import nested, subgraphs
from crosskern.frontends.onnx_nodes import contributed
from tests.arrays import values
from tests.fuzz import quantized
from tests.models import dense_layer, model, node

INTEGERS = -(2**63), -(2**31), -3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 7, 8, 16, 2**31 - 1, 2**50, 2**63 - 1
FLOATS = 0.0, -1.0, 0.5, 2.0, 1e38, float("inf"), float("nan")
TEXTS = "", "x", "y", "w", "SAME_UPPER", "linear", "reflect", "a b\0{}", "ij,jk->ik"
DATA = "weights.bin"
LOCATIONS = "", ".", "..", "model.onnx", "missing", f"./{DATA}", f"{DATA}/", f"../{DATA}", "a\0b", "a" * 5000


def _single(op_type, *operands, shape=(1, 2, 4, 4), opset=22, **attributes):
    constants = {f"w{number}": operand for number, operand in enumerate(operands)}
    call = node(op_type, ["x", *constants], "y", **attributes)
    return model([call], {"x": values(*shape)}, constants=constants, opset=opset)


def _structured():
    x, true = values(2, 3), np.array(True)
    branch = model([node("Neg", "x", "r")], {}, "r").graph
    yield model([node("If", "c", "y", then_branch=branch, else_branch=branch)], {"x": x, "c": true})
    turn = [node("Identity", "go", "again"), node("Add", "s x", "t"), node("Neg", "t", "u")]
    body = model(turn, {"i": np.array(0), "go": true, "s": x}, ["again", "t", "u"]).graph
    yield model([node("Loop", "n c x", "y z", body=body)], {"x": x}, "yz", constants={"n": 5, "c": true})
    body = model(turn[1:], {"s": x[0], "x": x[0]}, "tu").graph
    yield model([node("Scan", "s x", "y z", body=body, num_scan_inputs=1)], {"s": x[0], "x": x}, "yz")

    calling = model([node("Leak", "x", "y", domain="local", slope=0.5)], {"x": x})
    inner = node("LeakyRelu", "a", "b")
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    calling.functions.append(helper.make_function("local", "Leak", "a", "b", [inner], calling.opset_import))
    yield calling

    sparse = model([node("Add", "x w", "y")], {"x": x})
    parts = map(numpy_helper.from_array, (values(2), np.array([1, 5])), ("w", "where"))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    yield sparse

    shaping = [
        node("Constant", "", "k", value=numpy_helper.from_array(np.array([-1]))),
        node("Shape", "x", "s", end=1),
        node("Concat", "k s", "t", axis=0),
        node("Reshape", "x t", "r"),
        node("Split", "r", "y z", axis=1, num_outputs=2),
    ]
    yield model(shaping, {"x": x}, "yz")
    yield model([node("TopK", "x k", "y z", axis=1)], {"x": x}, "yz", constants={"k": [2]})


def _low_bits():
    codes = values(32, 32, dtype="int8").astype("int4")
    weights = {"q": codes, "s": values(32, 2), "z": codes[:, :2]}
    nodes = [
        node("DequantizeLinear", "q s z", "w", axis=1, block_size=16),
        node("Gather", "w x", "rows", axis=0),
        node("Transpose", "w", "t", perm=[1, 0]),
        node("Gemm", "rows t", "y", transB=0),
    ]
    yield model(nodes, {"x": np.arange(3)}, constants=weights)
    lookup = node("com.microsoft::GatherBlockQuantized", "q x s z", "y", block_size=16, quantize_axis=1)
    yield model([lookup], {"x": np.arange(3)}, constants=weights)


@cache
def originals():
    return [
        dense_layer(),
        *_structured(),
        *_low_bits(),
        _single("Conv", values(2, 2, 3, 3), values(2), pads=[1] * 4, strides=[2, 1], group=1),
        _single("ConvTranspose", values(2, 1, 2, 2), strides=[2, 2]),
        _single("MaxPool", kernel_shape=[2, 2], dilations=[1, 1]),
        _single("Gemm", values(4, 3), values(4), shape=(2, 3), transB=1, alpha=2.0),
        _single("LayerNormalization", values(4), values(4), axis=-1, epsilon=1e-5),
        _single("Resize", values(0), np.array([1, 1, 2, 2], "float32"), mode="linear"),
        _single("Slice", [1], [3], [2], [1]),
        _single("Pad", [0, 0, 1, 1] * 2, mode="reflect"),
        _single("Gather", [1, 0], axis=1),
        _single("ReduceMean", axes=[1], keepdims=0, opset=13),
        _single("Transpose", perm=[0, 2, 3, 1]),
        _single("Cast", to=onnx.TensorProto.INT32),
        _single("Einsum", values(3, 2), shape=(2, 3), equation="ij,jk->ik"),
        _single("QuantizeLinear", np.float32(0.5), np.uint8(3)),
        _single("GRU", values(1, 6, 3), values(1, 6, 2), shape=(2, 1, 3), hidden_size=2),
        _single("SoftmaxCrossEntropyLoss", [0, 1], shape=(2, 3), reduction="mean"),
        _single("MatMul", values(4, 2**12), shape=(1, 4)),  # so large that it bypasses protobuf
        *[*quantized.attentions(), *quantized.products()] * 2,
        *quantized.others(),
    ]


def _nodes(proto):
    return list(nested([*proto.graph.node, *(each for f in proto.functions for each in f.node)]))


def _graphs(proto):
    return [proto.graph, *(graph for each in _nodes(proto) for graph in subgraphs(each))]


def _any_value(rng):
    integers, floats = (rng.choices(pool, k=rng.randint(1, 4)) for pool in (INTEGERS, FLOATS))
    text, tensor = rng.choice(TEXTS), numpy_helper.from_array(np.array(integers))
    return rng.choice([integers[0], integers, floats[0], floats, text, [text], tensor, dense_layer().graph])


def _places(message):
    """Every field that is set, at any depth."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _places(inner)


def _change_a_field(proto, rng):
    """Dimensions, types, names, attributes' values: a field is changed, dropped, shortened or lengthened."""
    message, field = rng.choice(list(_places(proto)))
    old = getattr(message, field.name)
    pool = {
        field.CPPTYPE_INT32: range(-1, 28),
        field.CPPTYPE_INT64: INTEGERS,
        field.CPPTYPE_FLOAT: FLOATS,
        field.CPPTYPE_ENUM: field.enum_type and list(field.enum_type.values_by_number),
        field.CPPTYPE_STRING: [t.encode() for t in TEXTS],
    }.get(field.cpp_type)
    if hasattr(old, "append"):
        position, way = rng.randrange(len(old)), rng.random()
        if pool and way < 0.6:
            old[position] = rng.choice(pool)
        elif way < 0.8:
            del old[position]
        else:
            old.append(old[position])
    elif pool and rng.random() < 0.8:
        setattr(message, field.name, rng.choice(pool))
    else:
        message.ClearField(field.name)


def _set_an_attribute(proto, rng):
    for target in rng.sample(_nodes(proto), min(1, len(_nodes(proto)))):
        known = onnx.defs.get_schema(target.op_type).attributes if onnx.defs.has(target.op_type) else ()
        value = _any_value(rng)
        if operator := contributed(target.domain, target.op_type, 22):  # whose attributes are mostly integers
            known = [name for name, at in operator.signature.parameters.items() if at.kind is at.KEYWORD_ONLY]
            value = rng.choice([value, rng.choice(INTEGERS), rng.randrange(5)])
        name = rng.choice(sorted(known) or ["slope"])
        for old in [each for each in target.attribute if each.name == name]:
            target.attribute.remove(old)
        target.attribute.append(helper.make_attribute(name, value))


@cache
def _operators():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def _swap_an_operator(proto, rng):
    for target in rng.sample(_nodes(proto), min(1, len(_nodes(proto)))):
        target.op_type = rng.choice(_operators())
        target.ClearField("attribute")


def _replace_a_weight(proto, rng):
    weights = [tensor for graph in _graphs(proto) for tensor in graph.initializer]
    for tensor in rng.sample(weights, min(1, len(weights))):
        shape = [size % 9 for size in tensor.dims] if rng.random() < 0.7 else [rng.randrange(3)]
        pool = FLOATS if tensor.data_type == tensor.FLOAT else INTEGERS
        array = np.resize(np.array(rng.choices(pool, k=8), "float32" if pool is FLOATS else "int64"), shape)
        if tensor.data_type in (tensor.UINT8, tensor.INT32, tensor.INT4):
            array = array.astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_an_integer(proto, rng):
    """Lengths, positions and indices: one is a little off, or far."""
    kinds = onnx.TensorProto.INT32, onnx.TensorProto.INT64
    found = [
        t for t in proto.graph.initializer if t.data_type in kinds and len(t.raw_data) in range(4, 999, 4)
    ]
    for tensor in rng.sample(found, min(1, len(found))):
        array = np.frombuffer(tensor.raw_data, "int32").copy()
        if tensor.data_type == tensor.INT64 and array.size % 2 == 0:
            array = array.view("int64")
        at = rng.randrange(array.size)
        near = array[at : at + 1] + np.int8(rng.choice([-3, -2, -1, 1, 2, 3]))
        array[at : at + 1] = (
            near if rng.random() < 0.6 else np.array(rng.choice(INTEGERS)).astype(array.dtype)
        )
        tensor.raw_data = array.tobytes()
    if not found:
        _change_a_field(proto, rng)


def _change_the_opset(proto, rng):
    for entry in proto.opset_import:
        entry.version = rng.choice([*range(32), *INTEGERS])


def _damaged(data, rng):
    start = rng.randrange(len(data))
    flipped = bytes([data[start] ^ 1 << rng.randrange(8)])
    middle, length = rng.choice([(flipped, 1)] * 5 + [(rng.randbytes(2), 2), (b"", 1), (b"", len(data))])
    return data[:start] + middle + data[start + length :]


_CHANGES = (
    *[_change_a_field] * 4,
    *[_change_an_integer] * 2,
    *[_set_an_attribute] * 2,
    _swap_an_operator,
    _replace_a_weight,
    _change_the_opset,
)


def _moved_out(proto):
    """Returns the weights' bytes, which the model now expects in a file beside it."""
    data = b""
    for tensor in (tensor for graph in _graphs(proto) for tensor in graph.initializer):
        external_data_helper.set_external_data(tensor, DATA, len(data), len(tensor.raw_data))
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return data


def _change_a_reference(proto, rng):
    entries = [e for graph in _graphs(proto) for tensor in graph.initializer for e in tensor.external_data]
    for entry in rng.sample(entries, min(1, len(entries))):
        if rng.random() < 0.2:
            entry.key = rng.choice(["location", "offset", "length", "checksum", "basepath", "__class__"])
        else:
            entry.value = str(rng.choice(LOCATIONS if entry.key == "location" else INTEGERS + FLOATS + TEXTS))


def write_mutant(seed, folder):
    """Returns its path."""
    rng, proto = random.Random(seed), onnx.ModelProto()
    proto.CopyFrom(rng.choice(originals()))
    data = _moved_out(proto) if rng.random() < 0.3 else b""
    files = {"model.onnx": proto.SerializeToString()} | ({DATA: data} if data else {})
    if rng.random() < 0.3:
        name = rng.choice(list(files))
        files[name] = _damaged(files[name], rng)
    else:
        changes = _CHANGES + (_change_a_reference,) * (len(_CHANGES) if data else 0)
        for change in rng.choices(changes, k=rng.choice([1, 1, 2])):
            change(proto, rng)
        files["model.onnx"] = proto.SerializeToString()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / "model.onnx"
