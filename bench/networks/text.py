"""The sentence encoder MiniLM-L6: the trained model, a seeded twin of it, and inputs for both."""

import math
from pathlib import Path

import numpy as np
import onnx

from bench.arrays import Feeds
from bench.networks import quantized
from bench.networks.builder import GraphBuilder

VOCABULARY = 30522
POSITIONS = 512
TOKEN_TYPES = 2
LAYERS = 6
HEADS = 12
WIDTH = 384
HEAD_WIDTH = WIDTH // HEADS
FREE_DIMENSIONS = ("batch_size", "sequence_length")


def minilm(*, quantized: bool = False) -> Path:
    """The trained model's file, downloaded on first use."""
    from huggingface_hub import hf_hub_download  # the benchmark runs without this package

    file = "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx"
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))


def token_feeds(batch: int, length: int, *, seed: int = 0) -> Feeds:
    """Random tokens, padded as a tokenizer would: each row masks a tail of up to half its length."""
    random = np.random.default_rng(seed)
    kept = random.integers(length // 2, length, (batch, 1)).clip(min=1)
    mask = (np.arange(length) < kept).astype(np.int64)
    return {
        "input_ids": mask * random.integers(1, VOCABULARY, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": mask * random.integers(0, TOKEN_TYPES, (batch, length)),
    }


def seeded_minilm(*, seed: int = 0) -> onnx.ModelProto:
    """The trained model's inputs, sizes and nodes, with seeded weights.

    Like it, this is opset 11: it computes its shapes in the graph and spells out layer norm and GELU.
    """
    graph = GraphBuilder(opset=11, seed=seed)
    tokens = graph.input("input_ids", FREE_DIMENSIONS, np.int64)
    mask = graph.input("attention_mask", FREE_DIMENSIONS, np.int64)
    token_types = graph.input("token_type_ids", FREE_DIMENSIONS, np.int64)

    penalty = _mask_penalty(graph, mask)
    x = _layer_norm(graph, _embed(graph, tokens, token_types))
    for _ in range(LAYERS):
        x = _layer_norm(graph, graph.node("Add", _attention(graph, x, penalty), x))
        hidden = _gelu(graph, _linear(graph, x, WIDTH, 4 * WIDTH))
        x = _layer_norm(graph, graph.node("Add", _linear(graph, hidden, 4 * WIDTH, WIDTH), x))
    return graph.model("minilm", "last_hidden_state", (*FREE_DIMENSIONS, WIDTH))


def seeded_quantized_minilm() -> onnx.ModelProto:
    """With 8-bit weights, and activations that are quantized as it runs, like the trained one."""
    return quantized.dynamic(seeded_minilm(), per_channel=True)


def _mask_penalty(graph: GraphBuilder, mask: str) -> str:
    mask = graph.node("Unsqueeze", graph.node("Unsqueeze", mask, axes=[1]), axes=[2])
    masked = graph.node("Sub", graph.constant(1), graph.node("Cast", mask, to=onnx.TensorProto.FLOAT))
    return graph.node("Mul", masked, graph.constant(np.finfo(np.float32).min))


def _embed(graph: GraphBuilder, tokens: str, token_types: str) -> str:
    end = _size(graph, tokens, axis=1)
    start, axis, step = (graph.constant([value], np.int64) for value in (0, 1, 1))
    every_position = graph.initializer(np.arange(POSITIONS)[None], np.int64)
    positions = graph.node("Slice", every_position, start, end, axis, step)
    words = graph.node("Gather", graph.normal(VOCABULARY, WIDTH), tokens)
    x = graph.node("Add", words, graph.node("Gather", graph.normal(TOKEN_TYPES, WIDTH), token_types))
    return graph.node("Add", x, graph.node("Gather", graph.normal(POSITIONS, WIDTH), positions))


def _attention(graph: GraphBuilder, x: str, penalty: str) -> str:
    def heads(perm: list[int]) -> str:
        split = _reshape_tokens(graph, _linear(graph, x, WIDTH, WIDTH), HEADS, HEAD_WIDTH)
        return graph.node("Transpose", split, perm=perm)

    queries, keys, values = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    scores = graph.node("Div", graph.node("MatMul", queries, keys), graph.constant(math.sqrt(HEAD_WIDTH)))
    weights = graph.node("Softmax", graph.node("Add", scores, penalty), axis=3)
    mixed = graph.node("Transpose", graph.node("MatMul", weights, values), perm=[0, 2, 1, 3])
    return _linear(graph, _reshape_tokens(graph, mixed, WIDTH), WIDTH, WIDTH)


def _linear(graph: GraphBuilder, x: str, inputs: int, outputs: int) -> str:
    product = graph.node("MatMul", x, graph.normal(inputs, outputs, deviation=inputs**-0.5))
    return graph.node("Add", graph.normal(outputs, deviation=0.05), product)


def _layer_norm(graph: GraphBuilder, x: str) -> str:
    centred = graph.node("Sub", x, graph.node("ReduceMean", x, axes=[-1]))
    variance = graph.node("ReduceMean", graph.node("Pow", centred, graph.constant(2)), axes=[-1])
    deviation = graph.node("Sqrt", graph.node("Add", variance, graph.constant(1e-12)))
    normalised = graph.node("Div", centred, deviation)
    scaled = graph.node("Mul", normalised, graph.normal(WIDTH, mean=1, deviation=0.1))
    return graph.node("Add", scaled, graph.normal(WIDTH, deviation=0.05))


def _gelu(graph: GraphBuilder, x: str) -> str:
    erf = graph.node("Erf", graph.node("Div", x, graph.constant(math.sqrt(2))))
    doubled = graph.node("Mul", x, graph.node("Add", erf, graph.constant(1)))
    return graph.node("Mul", doubled, graph.constant(0.5))


def _reshape_tokens(graph: GraphBuilder, x: str, *token_shape: int) -> str:
    sizes = [_size(graph, x, axis=0), _size(graph, x, axis=1)]
    sizes += [graph.constant([size], np.int64) for size in token_shape]
    return graph.node("Reshape", x, graph.node("Concat", *sizes, axis=0))


def _size(graph: GraphBuilder, x: str, axis: int) -> str:
    size = graph.node("Gather", graph.node("Shape", x), graph.constant(axis, np.int64), axis=0)
    return graph.node("Unsqueeze", size, axes=[0])
