"""The work that is timed: single operators and whole models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import crosskern as ck
from bench import networks, torch_networks
from bench.arrays import Array, Feeds, Runner
from bench.networks import wider
from bench.networks.builder import GraphBuilder
from bench.networks.layers import TO_NCHW, TO_NHWC
from bench.networks.text import FREE_DIMENSIONS
from bench.pytorch import Network, Placement

TOKENS = 128


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: Callable[[int], Feeds]  # by seed
    on_backend: Callable[[str], Runner]  # crosskern's way to do the same work
    threads: int
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the model's free dimensions
    in_pytorch: Callable[[Placement], Network] | None = None


# Cases are built one at a time, as a model's weights take up to 100 MB.
Cases = dict[str, Callable[[], Case]]


def operator_cases(threads: int) -> Cases:
    """Eager calls. The peer gets weights as constants, which it packs once; crosskern gets them each call."""
    ops = ck.ops
    case = partial(operator_case, threads=threads)
    nchw, nhwc, small = (1, 64, 112, 112), (1, 112, 112, 64), (1, 64, 56, 56)
    window: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    strided = {**window, "strides": [2, 2]}
    bounds = [np.array(values, np.int64) for values in ([8, 1], [56, 111], [1, 3], [1, 2])]
    pads = np.array([0, 0, 1, 1] * 2, np.int64)
    random = np.random.default_rng(0)
    dense, depthwise, bias = (
        random.standard_normal(shape, np.float32) for shape in ((64, 64, 3, 3), (64, 1, 3, 3), (64,))
    )

    return {
        "max pool 3x3/2 NCHW": lambda: case(ops.max_pool, "MaxPool", [nchw], **strided),
        "max pool 3x3/2 NHWC": lambda: case(ops.max_pool, "MaxPool", [nhwc], layout="NHWC", **strided),
        "average pool 3x3 NCHW": lambda: case(ops.average_pool, "AveragePool", [nchw], **window),
        "average pool 3x3 NHWC": lambda: case(
            ops.average_pool, "AveragePool", [nhwc], layout="NHWC", **window
        ),
        "slice with a step": lambda: case(ops.slice, "Slice", [nchw], bounds),
        "pad": lambda: case(ops.pad, "Pad", [nchw], [pads]),
        "concat": lambda: case(ops.concat, "Concat", [nchw, nchw], axis=1),
        "add": lambda: case(ops.add, "Add", [nchw, nchw]),
        "softmax 12x256x256": lambda: case(ops.softmax, "Softmax", [(12, 256, 256)], axis=-1),
        "conv 3x3 64x56x56": lambda: case(ops.conv, "Conv", [small], [dense, bias], **window),
        "depthwise conv 3x3": lambda: case(ops.conv, "Conv", [nchw], [depthwise, bias], group=64, **window),
        "linear resize": lambda: case(
            ops.resize, "Resize", [small], [np.zeros(0, "f"), np.array([1, 1, 2, 2], "f")], mode="linear"
        ),
        "matmul 1024 cubed": lambda: case(ops.matmul, "MatMul", [(1024, 1024), (1024, 1024)]),
    }


def model_cases(batch: int, threads: int) -> Cases:
    def vision(network: Callable[[], onnx.ModelProto]) -> Case:
        return _model_case(
            _built(network), lambda seed: networks.image_feeds(batch, seed=seed), {"batch": batch}, threads
        )

    def text() -> Case:
        sizes = dict(zip(FREE_DIMENSIONS, (batch, TOKENS), strict=True))
        return _model_case(
            _built(networks.seeded_minilm),
            lambda seed: networks.token_feeds(batch, TOKENS, seed=seed),
            sizes,
            threads,
        )

    return {
        "ResNet-50": lambda: vision(networks.resnet50),
        "MobileNetV2": lambda: vision(networks.mobilenet_v2),
        "SqueezeNet 1.1": lambda: vision(networks.squeezenet),
        f"MiniLM ({TOKENS} tokens)": text,
    }


def wider_case(name: str, threads: int) -> Case:
    network = wider.NETWORKS[name]
    case = _model_case(onnx.load(wider.onnx_file(name)), network.feeds, {}, threads)
    return replace(case, in_pytorch=lambda placement: placement.network(network.module()))


def load(model: onnx.ModelProto | Path, backend: str, *, threads: int) -> Runner:
    return runner(ck.load(model, backend=backend, threads=threads))


def runner(model: ck.Model) -> Runner:
    output = next(iter(model.outputs))
    return lambda feeds: model.run(feeds)[output]


@lru_cache(maxsize=1)  # a network's batch sizes follow each other
def _built(network: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    return network()


def _model_case(
    model: onnx.ModelProto, feeds: Callable[[int], Feeds], sizes: Mapping[str, int], threads: int
) -> Case:
    return Case(
        model,
        feeds,
        partial(load, model, threads=threads),
        threads,
        sizes,
        partial(torch_networks.network, model),
    )


def operator_case(
    function: Callable[..., Any],
    op_type: str,
    shapes: Sequence[tuple[int, ...]],
    constants: Sequence[Array] = (),
    *,
    threads: int,
    **attributes: Any,
) -> Case:
    inputs = {f"x{index}": shape for index, shape in enumerate(shapes)}

    def feeds(seed: int) -> Feeds:
        random = np.random.default_rng(seed)
        return {name: random.standard_normal(shape, np.float32) for name, shape in inputs.items()}

    def on_backend(backend: str) -> Runner:
        return lambda feeds: function(*feeds.values(), *constants, backend=backend, **attributes)

    return Case(operator_model(op_type, inputs, constants, **attributes), feeds, on_backend, threads)


def operator_model(
    op_type: str,
    inputs: Mapping[str, tuple[int, ...]],
    constants: Sequence[Array],
    layout: str = "NCHW",
    **attributes: Any,
) -> onnx.ModelProto:
    """One node; in NHWC, which ONNX can't express otherwise, between two Transposes."""
    graph = GraphBuilder()
    operands = [graph.input(name, shape) for name, shape in inputs.items()]
    operands += [graph.initializer(constant, constant.dtype) for constant in constants]
    if layout == "NHWC":
        operands[0] = graph.node("Transpose", operands[0], perm=TO_NCHW)
    y = graph.node(op_type, *operands, **attributes)
    if layout == "NHWC":
        graph.node("Transpose", y, perm=TO_NHWC)
    return onnx.shape_inference.infer_shapes(graph.model(op_type, "y", [None] * len(inputs["x0"])))
