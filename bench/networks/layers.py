"""The layers of a convolutional network, in either layout."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from bench.networks.builder import GraphBuilder

Layout = Literal["NCHW", "NHWC"]

CLASSES = 1000
TO_NCHW = (0, 3, 1, 2)
TO_NHWC = (0, 2, 3, 1)


class Features(NamedTuple):
    name: str
    channels: int


class Layers:
    """NHWC comes out as converters from TensorFlow write it: ONNX's spatial operators are NCHW only, so
    each sits between two Transposes, and a strided convolution is padded by a node of its own.
    """

    def __init__(self, layout: Layout, seed: int) -> None:
        self._graph = GraphBuilder(seed=seed)
        self._channels_last = layout == "NHWC"

    def image(self, side: int) -> Features:
        shape = (side, side, 3) if self._channels_last else (3, side, side)
        return Features(self._graph.input("input", ("batch", *shape)), 3)

    def conv(
        self,
        x: Features,
        channels: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        pad: int = 0,
        group: int = 1,
        bias: bool = False,
        gain: float = 1.0,
    ) -> Features:
        """About doubles the mean square of its input, which the ReLU after it halves again."""
        shape = (channels, x.channels // group, kernel, kernel)
        filters = math.sqrt(2 / math.prod(shape[1:])) * self._graph.random.standard_normal(shape, np.float32)
        if group == 1:
            # Filters that sum to zero drop the offset that ReLUs build up, which would drown the input.
            filters -= filters.mean(axis=(1, 2, 3), keepdims=True)
        weights = [self._graph.initializer(gain * filters)]
        if bias:
            weights.append(self._graph.normal(channels, deviation=0.05))
        if self._channels_last and stride > 1 and pad:
            x, pad = self._apply("Pad", x, self._graph.initializer([0, pad, pad, 0] * 2, np.int64)), 0
        y = self._spatial("Conv", x, *weights, group=group, **_window(kernel, stride, pad))
        return Features(y.name, channels)

    def batch_norm(self, x: Features, gain: float = 1.0) -> Features:
        """Scales by about `gain`. No parameter is neutral, so a fold that drops one gives a wrong result."""
        graph = self._graph
        scale = graph.normal(x.channels, mean=gain, deviation=0.1 * gain)
        bias = graph.normal(x.channels, deviation=0.05)
        mean = graph.normal(x.channels, deviation=0.05)
        variance = graph.initializer(graph.random.uniform(0.8, 1.25, x.channels))
        return self._spatial("BatchNormalization", x, scale, bias, mean, variance, epsilon=1e-3)

    def max_pool(self, x: Features, *, pad: int = 0, ceil_mode: bool = False) -> Features:
        return self._spatial("MaxPool", x, ceil_mode=int(ceil_mode), **_window(3, 2, pad))

    def global_pool(self, x: Features) -> Features:
        return self._apply("Flatten", self._spatial("GlobalAveragePool", x))

    def relu(self, x: Features) -> Features:
        return self._apply("Relu", x)

    def relu6(self, x: Features) -> Features:
        return self._apply("Clip", x, self._graph.initializer(0), self._graph.initializer(6))

    def add(self, x: Features, y: Features) -> Features:
        return self._apply("Add", x, y.name)

    def concat(self, x: Features, y: Features) -> Features:
        axis = 3 if self._channels_last else 1
        return Features(self._graph.node("Concat", x.name, y.name, axis=axis), x.channels + y.channels)

    def classifier(self, x: Features) -> Features:
        weight = self._graph.normal(CLASSES, x.channels, deviation=x.channels**-0.5)
        bias = self._graph.normal(CLASSES, deviation=0.05)
        return Features(self._graph.node("Gemm", x.name, weight, bias, transB=1), CLASSES)

    def model(self, name: str) -> onnx.ModelProto:
        """The finished model, whose logits are the last layer's result."""
        return self._graph.model(name, "logits", ("batch", CLASSES))

    def _apply(self, op_type: str, x: Features, *inputs: str, **attributes: Any) -> Features:
        return Features(self._graph.node(op_type, x.name, *inputs, **attributes), x.channels)

    def _spatial(self, op_type: str, x: Features, *inputs: str, **attributes: Any) -> Features:
        if self._channels_last:
            x = self._apply("Transpose", x, perm=TO_NCHW)
        y = self._apply(op_type, x, *inputs, **attributes)
        return self._apply("Transpose", y, perm=TO_NHWC) if self._channels_last else y


def _window(kernel: int, stride: int, pad: int) -> dict[str, list[int]]:
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
