"""The seeded networks as one would write them for speed in PyTorch, with the ONNX models' weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench import pytorch
from bench.arrays import Array
from bench.networks.text import HEAD_WIDTH, HEADS, LAYERS, WIDTH
from bench.pytorch import Network, Placement, Tensor

Layer = Callable[..., Tensor]

MASKED = -3e4


def is_convolutional(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "Conv" for node in model.graph.node)


def network(model: onnx.ModelProto, placement: Placement) -> Network:
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    if is_convolutional(model):
        return _convolutional(_fold_batch_norms(model.graph, weights), weights, placement)
    return _minilm(list(weights.values()), placement)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _fold_batch_norms(graph: onnx.GraphProto, weights: dict[str, Array]) -> list[onnx.NodeProto]:
    """Each follows a convolution without a bias. The folded values replace theirs in `weights`."""
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type != "BatchNormalization":
            nodes.append(node)
            continue
        conv = nodes.pop()
        (x, filters), bias = conv.input, node.input[2]
        scale, shift, mean, variance = (weights[name] for name in node.input[1:])
        factor = scale / np.sqrt(variance + _attributes(node)["epsilon"])
        weights[filters] = weights[filters] * factor[:, None, None, None]
        weights[bias] = shift - mean * factor
        nodes.append(helper.make_node("Conv", [x, filters, bias], node.output, **_attributes(conv)))
    return nodes


def _convolutional(nodes: list[onnx.NodeProto], weights: dict[str, Array], placement: Placement) -> Network:
    steps = []
    for node in nodes:
        constants = [weights[name] for name in node.input if name in weights]
        operands = [name for name in node.input if name not in weights]
        steps.append((_layer(node, constants, placement), operands, node.output[0]))
    last_reader = {name: output for _, operands, output in steps for name in operands}

    def forward(inputs: dict[str, Tensor]) -> Tensor:
        values = dict(inputs)
        for layer, operands, output in steps:
            # Dead tensors are dropped, as a module's would be, so that their cached memory is reused.
            values[output] = layer(
                *(values.pop(x) if last_reader[x] == output else values[x] for x in operands)
            )
        return values[output]

    return forward


def _layer(node: onnx.NodeProto, constants: list[Array], placement: Placement) -> Layer:
    torch = pytorch.module()
    functional = torch.nn.functional
    given = _attributes(node)
    match node.op_type:
        case "Conv":
            filters, bias = map(placement.upload, constants)
            strides, pads, groups = given["strides"], given["pads"][:2], given["group"]
            return lambda x: functional.conv2d(x, filters, bias, strides, pads, groups=groups)
        case "Gemm":
            weight, bias = map(placement.upload, constants)
            return lambda x: functional.linear(x, weight, bias)
        case "MaxPool":
            window = given["kernel_shape"], given["strides"], given["pads"][:2]
            return lambda x: functional.max_pool2d(x, *window, ceil_mode=bool(given["ceil_mode"]))
        case "GlobalAveragePool":
            return lambda x: functional.adaptive_avg_pool2d(x, 1)
        case "Relu":
            return lambda x: x.relu_()
        case "Clip":
            low, high = map(float, constants)
            return lambda x: x.clamp_(low, high)
        case "Add":
            return lambda x, y: x + y
        case "Concat":
            return lambda *parts: torch.cat(parts, given["axis"])
        case "Flatten":
            return lambda x: x.flatten(1)
    raise NotImplementedError(f"{node.op_type} has no translation to PyTorch")


def _minilm(initializers: list[Array], placement: Placement) -> Network:
    """The initializers come in the order in which `seeded_minilm` makes them, after a table of positions."""
    functional = pytorch.module().nn.functional
    unread = iter(initializers[1:])

    def linear(side_by_side: int = 1) -> Layer:
        weights, biases = zip(*[(next(unread), next(unread)) for _ in range(side_by_side)], strict=True)
        weight, bias = placement.upload(np.hstack(weights).T), placement.upload(np.hstack(biases))
        return lambda x: functional.linear(x, weight, bias)

    def layer_norm() -> Layer:
        scale, bias = placement.upload(next(unread)), placement.upload(next(unread))
        return lambda x: functional.layer_norm(x, (WIDTH,), scale, bias, eps=1e-12)

    words, token_types, positions = (placement.upload(next(unread)) for _ in range(3))
    first_norm = layer_norm()
    blocks = [(linear(3), linear(), layer_norm(), linear(), linear(), layer_norm()) for _ in range(LAYERS)]

    def forward(inputs: dict[str, Tensor]) -> Tensor:
        batch, length = inputs["input_ids"].shape
        penalty = (1 - inputs["attention_mask"][:, None, None, :].to(words.dtype)) * MASKED
        x = functional.embedding(inputs["input_ids"], words)
        x = first_norm(x + functional.embedding(inputs["token_type_ids"], token_types) + positions[:length])
        for project, merge, attention_norm, widen, narrow, output_norm in blocks:
            queries, keys, values = (
                project(x).view(batch, length, 3, HEADS, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
            )
            mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=penalty)
            x = attention_norm(merge(mixed.transpose(1, 2).reshape(batch, length, WIDTH)) + x)
            x = output_norm(narrow(functional.gelu(widen(x))) + x)
        return x

    return forward
