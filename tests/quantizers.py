"""A network for ONNX Runtime's quantizers, and how far that engine differs from itself."""

import functools

import numpy as np
import onnx
from onnx import numpy_helper

from bench.arrays import relative_error
from bench.networks.builder import GraphBuilder
from bench.networks.quantized import static
from tests.peer import session_of

NUDGE = 1e-6  # some eight units in the last place


def operators_of(proto):
    return {node.op_type for node in proto.graph.node}


def nudged(proto, seed):
    """With its scales, biases and small weights changed by rounding errors. Round numbers stay."""
    copy, random = onnx.ModelProto.FromString(proto.SerializeToString()), np.random.default_rng(seed)
    shaping = {name for node in copy.graph.node if node.op_type == "Resize" for name in node.input}
    for tensor in (tensor for tensor in copy.graph.initializer if tensor.name not in shaping):
        size = np.prod(tensor.dims)
        if tensor.data_type == onnx.TensorProto.FLOAT and (1 < size < 4096 or "scale" in tensor.name):
            old = numpy_helper.to_array(tensor)
            moves = old.view(np.uint32) & 0xFF != 0
            new = old * (1 + moves * random.uniform(-NUDGE, NUDGE, old.shape))
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(new, np.float32), tensor.name))
    return copy


def assert_within_spread(model, proto, feeds):
    """Each output is about as near to ONNX Runtime's as its own are when the model is `nudged`.

    A rounding error can move an integer to its neighbour, which moves others in turn.
    """
    expected = session_of(proto).run(None, feeds)
    others = [session_of(nudged(proto, seed)).run(None, feeds) for seed in range(3)]
    for (name, actual), own, *alike in zip(model.run(feeds).items(), expected, *others, strict=True):
        spread = max(relative_error(other, own) for other in alike)
        assert relative_error(actual, own) <= 1.5 * spread < 1, name  # the spread is only a sample


def images(count, seed):
    return {"x": np.random.default_rng(seed).standard_normal((count, 4, 12, 12), np.float32)}


def _cnn():
    """A residual block, two branches, a gate for each channel, and the class of each pixel."""
    graph = GraphBuilder()

    def conv(x, inputs, outputs, size):
        weights = graph.normal(outputs, inputs, size, size, deviation=1.5 * inputs**-0.5 / size)
        return graph.node("Conv", x, weights, graph.normal(outputs, deviation=0.2), pads=[size // 2] * 4)

    x = graph.node("Relu", conv(graph.input("x", ("batch", 4, 12, 12)), 4, 8, 3))
    x = graph.node("LeakyRelu", graph.node("Add", conv(x, 8, 8, 3), x), alpha=0.1)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    x = graph.node("Concat", *(graph.node(pool, x, **window) for pool in ("MaxPool", "AveragePool")), axis=1)
    means = graph.node("Flatten", graph.node("GlobalAveragePool", x))
    gates = graph.node("Gemm", means, graph.normal(16, 16, deviation=0.2), graph.normal(16), transB=1)
    gates = graph.node("Reshape", graph.node("Sigmoid", gates), graph.initializer([-1, 16, 1, 1], np.int64))
    graph.node("Softmax", conv(graph.node("Mul", x, gates), 16, 8, 1), axis=1)
    return graph.model("network", "y", ("batch", 8, 6, 6))


@functools.cache
def quantized_cnn(form, activations="QUInt8", per_channel=True):
    return static(_cnn(), [images(8, 0)], form, activations, per_channel=per_channel)
