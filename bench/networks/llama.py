"""Llama-shaped models with seeded 4-bit weights, as ONNX Runtime's model builder and llama.cpp write them."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.arrays import Array
from bench.networks.store import stored, version

BLOCK, POSITIONS, EPSILON, ROTARY_BASE = 32, 4608, 1e-5, 10000.0


class Llama(NamedTuple):
    layers: int
    width: int
    inner: int  # of the feed-forward part
    heads: int
    key_heads: int
    words: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def pasts(self) -> list[str]:
        return [f"past_key_values.{n}.{part}" for n in range(self.layers) for part in ("key", "value")]

    @property
    def presents(self) -> list[str]:
        return [name.replace("past_key_values", "present") for name in self.pasts]

    def matrices(self) -> Iterator[tuple[str, int, int]]:
        """Those of a layer: llama.cpp's name, the columns and the depth."""
        keys = self.key_heads * self.head_size
        yield from (("attn_q", self.width, self.width), ("attn_k", keys, self.width))
        yield from (("attn_v", keys, self.width), ("attn_output", self.width, self.width))
        yield from (("ffn_gate", self.inner, self.width), ("ffn_up", self.inner, self.width))
        yield "ffn_down", self.width, self.inner


def _weights(name: str, columns: int, depth: int) -> tuple[Array, Array]:
    """Codes, two to a byte, and float16 scales. These have either sign, or the mean code would add up."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    codes = np.frombuffer(random.bytes(columns * depth // 2), np.uint8).reshape(columns, -1, BLOCK // 2)
    scales = random.uniform(0.1, 0.3, codes.shape[:2]) * random.choice([-1, 1], codes.shape[:2]) / depth**0.5
    return codes, scales.astype(np.float16)


def onnx_model(shape: Llama, dtype: str = "float32", accuracy_level: int = 4) -> onnx.ModelProto:
    """The last product shares the table of words, and is taken only for the last token, as llama.cpp does."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(array: Array) -> str:
        constants.append(numpy_helper.from_array(array, f"constant_{len(constants)}"))
        return constants[-1].name

    def node(op_type: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        domain = "" if onnx.defs.has(op_type) or op_type.startswith("Simplified") else "com.microsoft"
        name = f"{op_type}_{len(nodes)}"
        nodes.append(
            helper.make_node(op_type, inputs, [name, *(outputs or [])], name, domain=domain, **attributes)
        )
        return name

    def matrix(*parts: tuple[Array, Array]) -> tuple[str, str, int, int]:
        codes, scales = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return constant(codes), constant(scales.astype(dtype)), len(codes), codes.shape[1] * BLOCK

    def product(x: str, codes: str, scales: str, columns: int, depth: int) -> str:
        form = {"bits": 4, "block_size": BLOCK, "accuracy_level": accuracy_level}
        return node("MatMulNBits", x, codes, scales, outputs=None, K=depth, N=columns, **form)

    def added(residual: str, y: str) -> tuple[str, str]:
        total = f"sum_{len(nodes)}"
        normed = node(
            "SkipSimplifiedLayerNormalization", residual, y, ones, outputs=["", "", total], epsilon=EPSILON
        )
        return normed, total

    ones, one = constant(np.ones(shape.width, dtype)), constant(np.array([1], np.int64))
    angles = np.outer(np.arange(POSITIONS), ROTARY_BASE ** -np.arange(0, 1, 2 / shape.head_size))
    rotary = [constant(table(angles).astype(dtype)) for table in (np.cos, np.sin)]
    last = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
    count = node("Gather", node("Shape", "attention_mask"), constant(np.array(1)))
    lengths = [node("Cast", value, to=onnx.TensorProto.INT32) for value in (last, count)]
    words = matrix(_weights("token_embd", shape.words, shape.width))
    table = node("Reshape", words[0], constant(np.array([shape.words, -1], np.int64)))
    residual = node("GatherBlockQuantized", table, "input_ids", words[1], bits=4, block_size=BLOCK)
    x = node("SimplifiedLayerNormalization", residual, ones, epsilon=EPSILON, axis=-1)
    for layer in range(shape.layers):
        q, k, v, out, gate, up, down = (
            _weights(f"blk.{layer}.{n}", *sizes) for n, *sizes in shape.matrices()
        )
        cache = slice(2 * layer, 2 * layer + 2)
        inputs = product(x, *matrix(q, k, v)), "", "", *shape.pasts[cache], *lengths, *rotary
        heads = {"num_heads": shape.heads, "kv_num_heads": shape.key_heads}
        x = node("GroupQueryAttention", *inputs, outputs=shape.presents[cache], do_rotary=1, **heads)
        x, residual = added(residual, product(x, *matrix(out)))
        gates = product(x, *matrix(gate))
        x = node("Mul", node("Mul", gates, node("Sigmoid", gates)), product(x, *matrix(up)))
        x, residual = added(residual, product(x, *matrix(down)))
    product(node("Gather", x, constant(np.array([-1], np.int64)), axis=1), *words)
    nodes[-1].output[0] = "logits"

    def declared(name: str, kind: str, *sizes: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), sizes)

    graph = helper.make_graph(
        nodes,
        "llama",
        [
            declared("input_ids", "int64", "batch", "new"),
            declared("attention_mask", "int64", "batch", "all"),
            *(
                declared(name, dtype, "batch", shape.key_heads, "past", shape.head_size)
                for name in shape.pasts
            ),
        ],
        [
            declared("logits", dtype, "batch", 1, shape.words),
            *(
                declared(name, dtype, "batch", shape.key_heads, "all", shape.head_size)
                for name in shape.presents
            ),
        ],
        constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def onnx_file(shape: Llama, dtype: str) -> Path:
    def write(path: Path) -> None:
        onnx.save(onnx_model(shape, dtype), path, save_as_external_data=True, location="weights")

    return stored("llama", write, repr(shape), dtype)


def taking_lengths(path: Path) -> Path:
    """The same model, fed the last position and the count of tokens, as a mask's shape cannot be captured."""
    model = onnx.load(path, load_external_data=False)
    graph, names = model.graph, iter(["last", "count"])
    del graph.input[1]
    for node in [node for node in graph.node if node.op_type == "Cast"]:
        graph.input.append(helper.make_tensor_value_info(name := next(names), onnx.TensorProto.INT32, [1]))
        for reader in graph.node:
            reader.input[:] = [name if each == node.output[0] else each for each in reader.input]
    del graph.node[:6]  # all that worked on the mask
    onnx.save(model, path := path.with_stem("taking_lengths"))
    return path


def gguf_file(shape: Llama) -> Path:
    """The same weights in Q4_0."""

    def write(path: Path) -> None:
        import gguf

        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(shape.words)
        writer.add_context_length(POSITIONS)
        writer.add_block_count(shape.layers)
        writer.add_embedding_length(shape.width)
        writer.add_feed_forward_length(shape.inner)
        writer.add_head_count(shape.heads)
        writer.add_head_count_kv(shape.key_heads)
        writer.add_layer_norm_rms_eps(EPSILON)
        writer.add_rope_freq_base(ROTARY_BASE)
        layers = [f"blk.{layer}." for layer in range(shape.layers)]
        for name in ["output", *(layer + part for layer in layers for part in ("attn", "ffn"))]:
            writer.add_tensor(f"{name}_norm.weight", np.ones(shape.width, np.float32))
        matrices = [
            (layer + name, columns, depth) for layer in layers for name, columns, depth in shape.matrices()
        ]
        for name, columns, depth in [("token_embd", shape.words, shape.width), *matrices]:
            rows = _in_q4_0(*_weights(name, columns, depth))
            if name.endswith(("attn_q", "attn_k")):  # it rotates neighbours, and not a head's two halves
                rows = (
                    rows.reshape(-1, 2, shape.head_size // 2, rows.shape[1])
                    .swapaxes(1, 2)
                    .reshape(rows.shape)
                )
            writer.add_tensor(f"{name}.weight", rows, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return stored("llama", write, repr(shape), version("gguf"), suffix="gguf")


def _in_q4_0(codes: Array, scales: Array) -> Array:
    """A block is its scale, and then bytes that each hold a code of its first half and one of its second."""
    apart = np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, 2, BLOCK // 2)
    paired = apart[:, :, 0] | apart[:, :, 1] << 4
    return np.concatenate([scales[..., None].view(np.uint8), paired], -1).reshape(len(codes), -1)
