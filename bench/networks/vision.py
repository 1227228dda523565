"""Image classifiers with seeded weights: "input" with a free batch axis in, "logits" out."""

import numpy as np
import onnx

from bench.arrays import Feeds
from bench.networks.layers import CLASSES, TO_NHWC, Features, Layers, Layout

SIDE = 224

# Gains that keep the activations near 1 through the whole depth.
LINEAR = 0.7  # no ReLU follows to halve the mean square
RESIDUAL = 0.25  # the branch is added to its own input
UNNORMALISED = 1.15  # makes up for what zero-sum filters drop, in a network without shortcuts

# (expansion, channels, blocks, stride of the first block)
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# The squeezed width of each fire module; a pool comes before each group.
SQUEEZENET_STAGES = ((16, 16), (32, 32), (48, 48, 64, 64))


def image_feeds(batch: int, layout: Layout = "NCHW", *, side: int = SIDE, seed: int = 0) -> Feeds:
    """Noise with a tint and a contrast per image: plain noise all looks the same after a global pool."""
    random = np.random.default_rng(seed)
    tint = random.uniform(-1, 1, (batch, 3, 1, 1))
    contrast = random.uniform(0.3, 1, (batch, 3, 1, 1))
    images = tint + contrast * random.standard_normal((batch, 3, side, side))
    if layout == "NHWC":
        images = images.transpose(TO_NHWC)
    return {"input": np.ascontiguousarray(images, np.float32)}


def resnet18(*, seed: int = 0) -> onnx.ModelProto:
    return _resnet("resnet18", (2, 2, 2, 2), bottleneck=False, seed=seed)


def resnet50(*, seed: int = 0) -> onnx.ModelProto:
    return _resnet("resnet50", (3, 4, 6, 3), bottleneck=True, seed=seed)


def _resnet(name: str, depths: tuple[int, ...], *, bottleneck: bool, seed: int) -> onnx.ModelProto:
    net = Layers("NCHW", seed)

    def conv_norm(x: Features, channels: int, kernel: int, stride: int = 1, gain: float = 1.0) -> Features:
        return net.batch_norm(net.conv(x, channels, kernel, stride=stride, pad=kernel // 2), gain)

    def block(x: Features, width: int, stride: int) -> Features:
        if bottleneck:
            y = net.relu(conv_norm(x, width, 1))
            y = net.relu(conv_norm(y, width, 3, stride))
            y = conv_norm(y, 4 * width, 1, gain=RESIDUAL)
        else:
            y = net.relu(conv_norm(x, width, 3, stride))
            y = conv_norm(y, width, 3, gain=RESIDUAL)
        if stride > 1 or x.channels != y.channels:
            x = conv_norm(x, y.channels, 1, stride, gain=0.9)
        return net.relu(net.add(y, x))

    x = net.max_pool(net.relu(conv_norm(net.image(SIDE), 64, 7, stride=2)), pad=1)
    for stage, depth in enumerate(depths):
        for index in range(depth):
            x = block(x, 64 * 2**stage, stride=2 if stage > 0 and index == 0 else 1)
    net.classifier(net.global_pool(x))
    return net.model(name)


def mobilenet_v2(layout: Layout = "NCHW", *, seed: int = 0) -> onnx.ModelProto:
    net = Layers(layout, seed)

    def conv_norm_relu6(x: Features, channels: int, kernel: int, stride: int = 1, group: int = 1) -> Features:
        y = net.conv(x, channels, kernel, stride=stride, pad=kernel // 2, group=group)
        return net.relu6(net.batch_norm(y))

    def block(x: Features, expansion: int, channels: int, stride: int) -> Features:
        y = conv_norm_relu6(x, expansion * x.channels, 1) if expansion > 1 else x
        y = net.conv(conv_norm_relu6(y, y.channels, 3, stride, group=y.channels), channels)
        if stride == 1 and x.channels == channels:
            return net.add(x, net.batch_norm(y, RESIDUAL))
        return net.batch_norm(y, LINEAR)

    x = conv_norm_relu6(net.image(SIDE), 32, 3, stride=2)
    for expansion, channels, blocks, stride in MOBILENET_STAGES:
        for index in range(blocks):
            x = block(x, expansion, channels, stride if index == 0 else 1)
    net.classifier(net.global_pool(conv_norm_relu6(x, 1280, 1)))
    return net.model("mobilenet_v2")


def squeezenet(layout: Layout = "NCHW", *, side: int = SIDE, seed: int = 0) -> onnx.ModelProto:
    """Version 1.1. At a side of 224 every pool fits exactly; at 98, `ceil_mode` adds a row to each."""
    net = Layers(layout, seed)

    def conv_relu(x: Features, channels: int, kernel: int, stride: int = 1, pad: int = 0) -> Features:
        return net.relu(net.conv(x, channels, kernel, stride=stride, pad=pad, bias=True, gain=UNNORMALISED))

    x = conv_relu(net.image(side), 64, 3, stride=2)
    for widths in SQUEEZENET_STAGES:
        x = net.max_pool(x, ceil_mode=True)
        for width in widths:
            x = conv_relu(x, width, 1)
            x = net.concat(conv_relu(x, 4 * width, 1), conv_relu(x, 4 * width, 3, pad=1))
    net.global_pool(conv_relu(x, CLASSES, 1))
    return net.model("squeezenet1_1")
