"""ONNX Runtime's quantized operators, against it, on seeded attributes and shapes."""

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import passes
from crosskern.runtime import selection
from tests.arrays import assert_close, assert_equal
from tests.models import model, node
from tests.peer import assert_as_in_onnx_runtime, session_of
from tests.plans import recorded_plans

seeds = pytest.mark.parametrize("seed", range(12))


class Draw:
    """Operands and attributes. Odd seeds have signed activations."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype("int8" if seed % 2 else "uint8")

    def choice(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, operand):
        return self.choice(operand, operand, None)

    def sizes(self, count, least=1, most=7):
        return self.random.integers(least, most, count, endpoint=True).tolist()

    def reals(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def scales(self, *shape, about=0.03):
        return np.asarray(self.random.uniform(about / 2, about * 2, shape), np.float32)

    def bytes(self, *shape, dtype=None):
        dtype = dtype or self.dtype
        return np.asarray(self.random.integers(0, 256, shape)).astype(dtype)

    def weights(self, *shape, dtype):
        """Of 7 bits if signed, since ONNX Runtime's products saturate on an x86 processor without VNNI."""
        return np.asarray(self.bytes(*shape, dtype=dtype) >> (dtype == "int8"), dtype)

    def weight_type(self):
        return "int8" if self.dtype == "int8" else self.choice("int8", "uint8")

    def grid(self, about=0.03, *, optional=False):
        middle = 0 if self.dtype == "int8" else 128
        zero_point = np.array(middle + self.random.integers(-60, 60), self.dtype)
        return self.scales(about=about), self.maybe(zero_point) if optional else zero_point

    def window(self, rank):
        kernel = self.sizes(rank, 2, 4)
        padding = self.choice(
            {"pads": self.sizes(2 * rank, 0, 1)}, {}, {"auto_pad": self.choice("SAME_UPPER", "SAME_LOWER")}
        )
        return {"kernel_shape": kernel, "strides": self.sizes(rank, 1, 2), **padding}


def one_node(op_type, *operands, fed=(0,), outputs=("y",), **attributes):
    """A model and its feeds. The operands at `fed` are inputs. A dict may give them free shapes."""
    names = ["" if operand is None else f"x{number}" for number, operand in enumerate(operands)]
    constants = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    feeds = {names[number]: constants.pop(names[number]) for number in fed if names[number]}
    declared = dict(feeds)
    if isinstance(fed, dict):
        declared |= {names[n]: ck.Spec(shape, operands[n].dtype) for n, shape in fed.items() if shape}
    nodes = [node(f"com.microsoft::{op_type}", names, outputs, **attributes)]
    return model(nodes, declared, outputs, constants=constants), feeds


def assert_agrees(proto, feeds, *, ties=0.0):
    """`ties` is the share of integers that may be one off, where rounding errors decide a rounding."""
    results = ck.load(proto, backend="reference").run(feeds).values()
    for actual, expected in zip(results, session_of(proto).run(None, feeds), strict=True):
        if ties:
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            apart = abs(actual.astype(int) - expected)
            assert apart.max() <= 1
            assert apart.sum() <= 1 + ties * apart.size
        else:
            assert_close(actual, expected, scale=10)


@seeds
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(op_type, seed):
    draw = Draw(seed)
    shape = draw.sizes(3, 4, 9)
    shapes = [shape, draw.choice(shape, shape[1:], [shape[0], 1, 1], [])][:: draw.choice(1, -1)]
    a, b = ((draw.bytes(*shape), *draw.grid()) for shape in shapes)
    fed = draw.choice([0, 3], range(8))
    assert_agrees(*one_node(op_type, *a, *b, *draw.grid(0.08), fed=fed), ties=0.002)


def test_zero_points_that_are_left_out():
    """ONNX Runtime documents that they may be, but its inference of types refuses it."""
    draw, zero = Draw(1), np.int8(0)
    a, b = ((draw.bytes(5, 7), draw.scales()) for _ in range(2))
    proto, feeds = one_node("QLinearAdd", *a, None, *b, None, a[1])
    [expected] = session_of(one_node("QLinearAdd", *a, zero, *b, zero, a[1], zero)[0]).run(None, feeds)
    assert_equal(ck.load(proto, backend="reference")(a[0]), expected)


@seeds
def test_activations_of_every_byte(seed):
    draw = Draw(seed)
    x = np.arange(256).astype(draw.dtype).reshape(4, 64), *draw.grid(optional=True)
    assert_agrees(*one_node("QLinearSigmoid", *x, *draw.grid(0.006, optional=True)), ties=0.002)
    attributes = draw.choice({}, {"alpha": 0.23}, {"alpha": -1.7})
    assert_agrees(*one_node("QLinearLeakyRelu", *x, *draw.grid(optional=True), **attributes))


@seeds
def test_softmax(seed):
    draw = Draw(seed)
    x = draw.bytes(*draw.sizes(3, 3)), *draw.grid(optional=True)
    y = np.float32(draw.choice(1 / 256, 1 / 255, 0.0071)), np.array(np.iinfo(draw.dtype).min, draw.dtype)
    attributes = {"opset": draw.choice(11, 13), **draw.choice({}, {"axis": 1}, {"axis": 0}, {"axis": -2})}
    assert_agrees(*one_node("QLinearSoftmax", *x, *y, **attributes), ties=0.002)


@seeds
def test_where_and_concat(seed):
    draw = Draw(seed)
    grid, (rows, columns) = draw.grid(), draw.sizes(2, 2)
    x, y = (draw.bytes(rows, columns), *draw.grid()), (draw.bytes(columns), *draw.choice(grid, draw.grid()))
    assert_agrees(*one_node("QLinearWhere", draw.reals(rows, 1) > 0, *x, *y, *grid, fed=[0, 1, 4]))
    axis = draw.choice(0, 1, -1)
    parts = [np.moveaxis(draw.bytes(size, rows), 0, axis) for size in draw.sizes(3)]
    operands = [each for part in parts for each in (part, *draw.choice(grid, draw.grid()))]
    assert_agrees(*one_node("QLinearConcat", *grid, *operands, fed=[2, 5, 8], axis=axis))


@pytest.mark.parametrize("seed", range(24))
def test_average_pools(seed):
    draw = Draw(seed)
    rank, last = draw.choice(1, 2, 2, 3), draw.choice(0, 1)
    x, window = draw.bytes(2, *draw.sizes(rank + 1, 5, 9)), draw.window(rank)
    flags = {"ceil_mode": draw.choice(0, 1), "count_include_pad": draw.choice(0, 1), "channels_last": last}
    grids = *draw.grid(), *draw.grid()
    assert_agrees(*one_node("QLinearAveragePool", x, *grids, **window, **flags), ties=0.002)
    assert_agrees(*one_node("QLinearGlobalAveragePool", x, *draw.grid(), *draw.grid(), channels_last=last))


@seeds
def test_max_pool(seed):
    draw = Draw(seed)
    rank = draw.choice(1, 2, 3)
    window = draw.window(rank)
    if "auto_pad" not in window:
        window |= {"dilations": draw.sizes(rank, 1, 2), "ceil_mode": draw.choice(0, 1)}
    assert_agrees(*one_node("NhwcMaxPool", draw.bytes(2, *draw.sizes(rank, 7, 10), 3), **window))


@seeds
def test_convolution(seed):
    draw = Draw(seed)
    rank, last, group, dtype = draw.choice(1, 2), draw.choice(0, 1, 1), draw.choice(1, 2), draw.weight_type()
    window, depth = draw.window(rank), draw.choice(1, 5)
    x = np.moveaxis(draw.bytes(2, group * depth, *draw.sizes(rank, 5, 8)), 1, -1 if last else 1)
    w = draw.weights(6, depth, *window["kernel_shape"], dtype=dtype)
    w_grid = draw.scales(*draw.choice([], [6]), about=0.002), draw.weights(dtype=dtype)
    bias = draw.maybe(draw.random.integers(-9999, 9999, 6, np.int32))
    operands = x, *draw.grid(), w, *w_grid, *draw.grid(), bias
    assert_agrees(*one_node("QLinearConv", *operands, group=group, channels_last=last, **window))


@pytest.mark.parametrize("seed", range(16))
def test_gemm(seed):
    draw = Draw(seed)
    (rows, depth, columns), dtype = draw.sizes(3, 2, 20), draw.weight_type()
    trans_a, trans_b, each = draw.choice(0, 1), draw.choice(0, 1), draw.choice([], [columns])
    a, b = draw.bytes(rows, depth), draw.weights(depth, columns, dtype=dtype)
    b_grid = draw.scales(*each, about=0.002), draw.weights(*each, dtype=dtype)
    c = draw.random.integers(-9999, 9999, draw.choice([columns], [rows, 1], [rows, columns], []), np.int32)
    operands = a.T if trans_a else a, *draw.grid(), b.T if trans_b else b, *b_grid, draw.maybe(c)
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": draw.choice(1.0, 0.7)}
    assert_agrees(*one_node("QGemm", *operands, *draw.choice((), draw.grid()), **attributes))


@seeds
def test_products_to_floats(seed):
    draw = Draw(seed)
    (rows, depth, columns), dtype = draw.sizes(3, 2, 20), draw.weight_type()
    stack = draw.choice([], [], [3])
    each = draw.choice([], [1], [*stack, 1, columns] if stack else [columns])
    b, b_scale = draw.weights(*stack, depth, columns, dtype=dtype), draw.scales(*each)
    b_zero_point, bias = draw.maybe(draw.weights(*each, dtype=dtype)), draw.maybe(draw.reals(columns))
    shape = draw.choice([rows, depth], [3, rows, depth], [depth] if not stack else [1, depth])
    a = draw.reals(*shape) + draw.choice(0, 4, -4)
    assert_agrees(*one_node("DynamicQuantizeMatMul", a, b, b_scale, b_zero_point, bias))
    a_scale, a_zero_point = draw.grid(optional=True)
    scales = [a_scale, b_scale][:: draw.choice(1, -1)]
    operands = draw.bytes(*shape), b, *scales, a_zero_point, b_zero_point, bias
    assert_agrees(*one_node("MatMulIntegerToFloat", *operands, fed=draw.choice([0], range(7))))


def test_a_scale_for_each_row():
    draw = Draw(0)
    operands = draw.bytes(2, 5, 9), draw.weights(9, 4, dtype="int8"), draw.scales(2, 5, 1), draw.scales(4)
    assert_agrees(*one_node("MatMulIntegerToFloat", *operands))


def lstm(seed, steps, batch, *, is_free=False):
    draw = Draw(seed)
    direction, dtype = draw.choice("forward", "reverse", "bidirectional"), draw.choice("int8", "uint8")
    count, (inputs, units) = 1 + (direction == "bidirectional"), draw.sizes(2, 3, 9)
    each = draw.choice([count], [count, 4 * units])
    w, r = (draw.weights(count, depth, 4 * units, dtype=dtype) for depth in (inputs, units))
    zero_points = np.full(each, 120 if dtype == "uint8" else 7 * (len(each) == 1), dtype)
    lengths = draw.maybe(np.int32(draw.sizes(batch, 1, steps)))
    states = [draw.maybe(draw.reals(count, batch, units)) for _ in range(2)]
    b, p = (draw.maybe(draw.reals(count, gates * units) / 2) for gates in (8, 3))
    grids = [part for _ in range(2) for part in (draw.scales(*each, about=0.004), zero_points)]
    attributes = draw.choice(
        {}, {"clip": 0.8}, {"input_forget": 1}, {"activations": ["HardSigmoid", "Softsign", "Tanh"] * count,
        "activation_alpha": [0.3] * count, "activation_beta": [0.4] * count},
    )  # fmt: skip
    fed = {0: ("steps", "batch", inputs) if is_free else None, 4: None, 5: None, 6: None}
    return one_node(
        "DynamicQuantizeLSTM", draw.reals(steps, batch, inputs), w, r, b, lengths, *states, p, *grids,
        fed=fed, outputs=["y", "h", "c"], direction=direction, hidden_size=units, **attributes,
    )  # fmt: skip


def assert_lstm_agrees(proto, feeds, backend):
    """ONNX Runtime quantizes together the states that one thread has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = feeds["x0"].shape[1]
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    assert_close(tuple(ck.load(proto, backend=backend).run(feeds).values()), tuple(expected), scale=10)


@seeds
def test_lstm(seed):
    assert_lstm_agrees(*lstm(seed, 5, 1 + seed % 3), "reference")


def test_lstm_in_a_loop(backend):
    assert_lstm_agrees(*lstm(0, 11, 2, is_free=True), backend)


def bnb4(draw, k, n, block_size):
    codes = draw.bytes(-(-n * k // 2), dtype="uint8")
    return codes, draw.scales(-(-n * k // block_size), about=1)


@seeds
def test_bnb4(seed):
    draw = Draw(seed)
    (k, n), block_size = draw.sizes(2, 1, 40), draw.choice(16, 32, 64, 256)
    a, weights = draw.reals(*draw.choice([], [3], [2, 3]), k), bnb4(draw, k, n, block_size)
    attributes = {"K": k, "N": n, "block_size": block_size, "quant_type": seed % 2}
    assert_agrees(*one_node("MatMulBnb4", a, *weights, **attributes))

    # Its CPU kernel does not do as its document says of transB=0, so it only unpacks the matrix.
    proto, feeds = one_node("MatMulBnb4", np.eye(k, dtype=np.float32), *weights, **attributes)
    [transposed], a = session_of(proto).run(None, feeds), draw.reals(3, n)
    proto, _ = one_node("MatMulBnb4", a, *weights, transB=0, **attributes)
    assert_close(ck.load(proto, backend="reference")(a), a @ transposed.T, scale=10)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bnb4_has_the_same_sixteen_values(quant_type, backend):
    codes = np.arange(16, dtype=np.uint8)
    operands = np.ones((1, 1), np.float32), codes[::2] << 4 | codes[1::2], np.ones(1, np.float32)
    proto, feeds = one_node("MatMulBnb4", *operands, K=1, N=16, block_size=16, quant_type=quant_type)
    assert_equal(ck.load(proto, backend=backend)(feeds["x0"]), session_of(proto).run(None, feeds)[0])


@pytest.mark.parametrize("name", ["cpu", "webgpu"])
def test_bnb4_matrices_stay_packed_and_take_turns_in_memory(name, monkeypatch):
    size, layers, draw, constants, nodes = 256, 6, Draw(0), {}, []
    for n in range(layers):
        constants[f"b{n}"], constants[f"absmax{n}"] = bnb4(draw, size, size, 64)
        attributes = {"K": size, "N": size, "block_size": 64, "quant_type": 1}
        nodes.append(node("com.microsoft::MatMulBnb4", f"x{n} b{n} absmax{n}", f"x{n + 1}", **attributes))
    x, graphs = draw.reals(2, size), recorded_plans(monkeypatch)
    ck.load(model(nodes, {"x0": x}, [f"x{layers}"], constants=constants), backend="reference")(x)

    graph = passes.prepare(graphs[-1], selection.named(name), fast=True)
    assert sum(buffer.nbytes for buffer in graph.constants) < 0.6 * layers * size**2
    # The matrix as it is unpacked, and as a kernel may want it laid out.
    assert sum(max(buffer.nbytes for buffer in slot) for slot in graph.slots) < 2.2 * 4 * size**2


@seeds
def test_attention(seed):
    draw = Draw(2 * seed)  # its kernel takes no signed input
    (batch, length, size, heads, depth), dtype = draw.sizes(5, 2, 5), draw.weight_type()
    columns, before = 3 * heads * depth, draw.choice(0, 3)
    each, (scale, zero_point) = draw.choice([], [columns]), draw.grid(optional=True)
    flags = np.int32((draw.reals(batch, before + length) > -1) | (np.arange(before + length) == 0))
    mask = draw.choice(None, flags, np.int32(draw.sizes(batch, 1, length)))
    operands = (
        draw.bytes(batch, length, size), draw.weights(size, columns, dtype=dtype), draw.reals(columns),
        scale / 4, draw.scales(*each, about=0.004), mask, zero_point,
        draw.maybe(draw.weights(*each, dtype=dtype)),
        draw.reals(2, batch, heads, before, depth) if before else None,
    )  # fmt: skip
    attributes = draw.choice({}, {"scale": 0.2}, {"mask_filter_value": -3.0})
    attributes |= {"num_heads": heads, "unidirectional": draw.choice(0, 1)}
    outputs = ["y", "present"] if before else ["y"]
    assert_agrees(*one_node("QAttention", *operands, fed=[0, 5, 8], outputs=outputs, **attributes))


def embedding(seed):
    draw = Draw(seed)
    (batch, length), size = draw.sizes(2), draw.choice(5, 16)
    ids = [draw.random.integers(0, most, (batch, length), np.int32) for most in (30, 2, 2)]
    tables = [draw.bytes(*rows, size) for rows in ([30], [9], [2], [], [])]
    scales, zero_points = map(list, zip(*(draw.grid() for _ in tables), strict=True))
    if seed % 3 == 2:
        ids[1] = tables[2] = scales[2] = zero_points[2] = None
    return [*ids[:2], *tables, draw.maybe(ids[2]), *scales, *zero_points], draw.choice({}, {"epsilon": 0.5})


@seeds
def test_embedding(seed):
    operands, attributes = embedding(seed)
    outputs = ["y", "lengths"]
    assert_agrees(
        *one_node("QEmbedLayerNormalization", *operands, fed=[0, 1, 7], outputs=outputs, **attributes)
    )


def test_a_token_past_the_table():
    (ids, *operands), _ = embedding(0)
    proto, feeds = one_node("QEmbedLayerNormalization", ids * 0 + 30, *operands)
    with pytest.raises(ck.InvalidArgument, match="out of range"):
        ck.load(proto, backend="reference").run(feeds)


def test_free_sizes_need_one_plan(monkeypatch):
    draw = Draw(0)
    grid, weights = draw.grid(), (draw.weights(6, 12, dtype="int8"), draw.scales(12), np.zeros(12, np.int8))
    calls = [
        ("QLinearGlobalAveragePool", draw.bytes, [*grid, *grid], {}),
        ("QLinearAveragePool", draw.bytes, [*grid, *draw.grid()], {"kernel_shape": [3]}),
        ("QLinearSoftmax", draw.bytes, [*grid, np.float32(1 / 256), np.uint8(0)], {"opset": 11, "axis": 1}),
        ("DynamicQuantizeMatMul", draw.reals, weights, {}),
        ("MatMulBnb4", draw.reals, bnb4(draw, 6, 5, 16), {"K": 6, "N": 5, "block_size": 16, "quant_type": 0}),
        ("QAttention", draw.bytes, [weights[0], draw.reals(12), grid[0] / 99, weights[1]], {"num_heads": 2}),
    ]
    graphs = recorded_plans(monkeypatch)
    for number, (op_type, make, operands, attributes) in enumerate(calls, 1):
        proto, _ = one_node(op_type, make(2, 3, 6), *operands, fed={0: ("batch", "rows", 6)}, **attributes)
        assert_as_in_onnx_runtime(proto, "reference", {"x0": make(2, 3, 6)}, {"x0": make(5, 4, 6)})
        assert len(graphs) == number, op_type


def refusals():
    draw = Draw(0)
    x, grid, b = draw.bytes(2, 4), draw.grid(), draw.weights(4, 3, dtype="int8")
    a, b_grid, b4 = draw.reals(2, 4), (draw.scales(), np.int8(0)), bnb4(draw, 4, 9, 16)
    four_bits = {"K": 4, "N": 9, "block_size": 16, "quant_type": 1}
    yield "b is left out", one_node("QLinearAdd", x, *grid, None, *grid, *grid)
    yield r"a_scale has shape \(4,\)", one_node("QLinearMul", x, draw.scales(4), grid[1], x, *grid, *grid)
    yield "y_zero_point is int8", one_node("QLinearSigmoid", x, *grid, *b_grid)
    yield "it has 4 inputs", one_node("QLinearConcat", *grid, x, grid[0], axis=0)
    yield "x0_scale is uint8", one_node("QLinearConcat", *grid, x, grid[1], grid[1], axis=0)
    yield "only one of y_scale", one_node("QGemm", x, *grid, b, *b_grid, None, grid[0])
    yield r"c has shape \(4,\)", one_node("QGemm", x, *grid, b, *b_grid, np.zeros(4, np.int32))
    yield r"b_scale has shape \(4,\)", one_node("DynamicQuantizeMatMul", a, b, draw.scales(4))
    yield r"bias has shape \(2,\)", one_node("DynamicQuantizeMatMul", a, b, *b_grid, draw.reals(2))
    yield r"b has shape \(17,\)", one_node("MatMulBnb4", a, b4[0][1:], b4[1], **four_bits)
    yield r"absmax has shape \(2,\)", one_node("MatMulBnb4", a, b4[0], b4[1][1:], **four_bits)
    yield "quant_type is 2", one_node("MatMulBnb4", a, *b4, **four_bits | {"quant_type": 2})
    w, r = draw.weights(1, 4, 8, dtype="int8"), draw.weights(1, 2, 8, dtype="int8")
    grids = [draw.scales(1), np.zeros(1, np.int8), draw.scales(1, 7), np.zeros(1, np.int8)]
    yield r"r_scale has shape \(1, 7\)", one_node("DynamicQuantizeLSTM", a[None], w, r, *[None] * 5, *grids)


def test_malformed_nodes_are_refused():
    for message, (proto, feeds) in refusals():
        with pytest.raises(ck.InvalidArgument, match=message):
            ck.load(proto, backend="reference").run(feeds)
