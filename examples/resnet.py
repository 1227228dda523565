"""ResNet-18, written with crosskern's operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import crosskern as ck


def resnet18(weights: Mapping[str, NDArray[np.float32]], backend: str) -> ck.Model:
    """A model from images to class probabilities. `weights` has the names of timm and torchvision."""
    ops = ck.ops

    def conv_norm(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"]
        x = ops.conv(x, kernel, strides=stride, pads=kernel.shape[-1] // 2)
        scale, bias = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
        mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        return ops.batch_normalization(x, scale, bias, mean, variance, epsilon=1e-5)

    def block(x: Any, name: str, stride: int) -> Any:
        y = ops.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return ops.relu(x + y)

    def classify(images: Any) -> Any:
        x = ops.relu(conv_norm(images, "conv1", "bn1", stride=2))
        x = ops.max_pool(x, kernel_shape=3, strides=2, pads=1)
        for stage in (1, 2, 3, 4):
            x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = block(x, f"layer{stage}.1", stride=1)
        features = ops.flatten(ops.global_average_pool(x))
        return ops.softmax(ops.gemm(features, weights["fc.weight"], weights["fc.bias"], trans_b=True))

    return ck.compile(classify, backend=backend)
