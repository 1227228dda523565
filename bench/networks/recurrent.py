"""Recurrent layers and loops, with seeded weights."""

import numpy as np
import onnx

from bench.arrays import Feeds

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _model(graph: str, weights: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        array = random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def layers(kind: str, units: int, count: int, directions: int) -> onnx.ModelProto:
    direction, gates = "bidirectional" if directions == 2 else "forward", _GATES[kind] * units
    reset = ", linear_before_reset = 1" * (kind == "GRU")  # as PyTorch exports it
    weights: dict[str, tuple[int, ...]] = {}
    nodes = ""
    for n in range(count):
        weights[f"w{n}"] = directions, gates, units * (directions if n else 1)
        weights[f"r{n}"], weights[f"b{n}"] = (directions, gates, units), (directions, 2 * gates)
        nodes += f"""
            y{n} = {kind} <hidden_size = {units}, direction = "{direction}"{reset}> (x{n}, w{n}, r{n}, b{n})
            t{n} = Transpose <perm = [0, 2, 1, 3]> (y{n})
            x{n + 1} = Reshape(t{n}, joined)"""
    ends = f"(float[steps, batch, {units}] x0) => (float[steps, batch, {units * directions}] x{count})"
    return _model(f"layers {ends} <int64[3] joined = {{0, 0, -1}}> {{ {nodes} }}", weights)


def scan(units: int) -> onnx.ModelProto:
    """A simple recurrent layer, spelled out."""
    graph = f"""scan (float[steps, batch, {units}] x0) => (float[steps, batch, {units}] y)
        <int64[1] zero = {{0}}> {{
        first = ReduceMean <keepdims = 0> (x0, zero)
        last, y = Scan <num_scan_inputs = 1, body = step (float[] h, float[] x) => (float[] new, float[] z) {{
            product = MatMul(h, r)
            sum = Add(product, x)
            new = Tanh(sum)
            z = Identity(new)
        }}> (first, x0)
    }}"""
    return _model(graph, {"r": (units, units)})


def square_roots() -> onnx.ModelProto:
    """Roots of the magnitudes by a damped iteration, which goes on until it has settled."""
    graph = """roots (float[steps, batch, units] x0) => (float[steps, batch, units] y)
        <int64 most = {10000}, bool yes = {1}, float rate = {0.02}, float least = {0.001}, float one = {1}> {
        magnitude = Abs(x0)
        square = Add(magnitude, one)
        y = Loop <body = turn (int64 i, bool c, float[] root) => (bool again, float[] better) {
            quotient = Div(square, root)
            gap = Sub(quotient, root)
            step = Mul(gap, rate)
            better = Add(root, step)
            size = Abs(gap)
            largest = ReduceMax <keepdims = 0> (size)
            again = Greater(largest, least)
        }> (most, yes, square)
    }"""
    return _model(graph, {})


def sequence_feeds(steps: int, batch: int, units: int, seed: int) -> Feeds:
    return {"x0": np.random.default_rng(seed).standard_normal((steps, batch, units), np.float32)}
