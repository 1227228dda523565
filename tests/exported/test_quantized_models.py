"""Models that have been through ONNX Runtime's quantizers. Each agrees with it as it does with itself."""

from itertools import product

import numpy as np
import onnx
import pytest

import crosskern as ck
from bench import networks, peers
from bench.networks import quantized, speech, text
from tests import quantizers
from tests.peer import session_of
from tests.quantizers import assert_within_spread, images, operators_of
from tests.variants import GPUS


def plain():
    return onnx.load(networks.minilm())


def fused_and_dynamic():
    from onnxruntime.transformers.optimizer import optimize_model

    proto = optimize_model(plain(), num_heads=text.HEADS, hidden_size=text.WIDTH, opt_level=0).model
    if "com.microsoft" not in (entry.domain for entry in proto.opset_import):
        proto.opset_import.add(domain="com.microsoft", version=1)
    # Its inference of types does not see through the fused operators.
    return quantized.dynamic(proto, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def static(form):
    """The layer norms and the mask stay in floats, since 8 bits hold neither an epsilon nor its penalty.

    So does GELU's 1 + erf, which would often be a tie. Any rounding error would then change the whole output.
    """
    proto, samples = plain(), [networks.token_feeds(2, 12, seed=seed) for seed in range(2)]
    scores = {node.input[0] for node in proto.graph.node if node.op_type == "Softmax"}
    sums = [node for node in proto.graph.node if node.output[0] in scores]
    masked = {name for node in sums for name in (node.input[1], *node.output)}
    kept = [
        n.name
        for n in proto.graph.node
        if "LayerNorm" in n.name or n.name.endswith("act_fn/Add") or masked & {*n.input, *n.output}
    ]
    return quantized.static(proto, samples, form, nodes_to_exclude=kept)


def in_blocks(bits, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    return _processed(MatMulNBitsQuantizer(plain(), bits=bits, **options))


def in_bnb4(quant_type):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    return _processed(MatMulBnb4Quantizer(plain(), quant_type, block_size=64))


def _processed(quantizer):
    quantizer.process()
    return quantizer.model.model


# How each file is made, and operators that it must then have.
MINILMS = {
    "dynamic": (lambda: quantized.dynamic(plain()), "DynamicQuantizeLinear MatMulInteger"),
    "dynamic_extended": (
        lambda: quantized.optimised(quantized.dynamic(plain(), per_channel=True), "EXTENDED"),
        "DynamicQuantizeMatMul MatMulIntegerToFloat",
    ),
    "fused_dynamic": (fused_and_dynamic, "QAttention QEmbedLayerNormalization"),
    "qdq": (lambda: static("QDQ"), "QuantizeLinear DequantizeLinear"),
    "qoperator": (lambda: static("QOperator"), "QLinearMatMul QLinearAdd QLinearMul"),
    "4_bits": (lambda: in_blocks(4, block_size=32), "MatMulNBits"),
    "8_bits": (lambda: in_blocks(8, is_symmetric=True), "MatMulNBits"),
    "fp4": (lambda: in_bnb4(0), "MatMulBnb4"),
    "nf4": (lambda: in_bnb4(1), "MatMulBnb4"),
}


def assert_right(proto, backend, feeds):
    model = ck.load(proto, backend=backend)
    assert_within_spread(model, proto, feeds)
    report = ck.check(model, feeds, backends=[backend])
    assert report.ok, report


@pytest.mark.parametrize(
    ("name", "target"), [*product(MINILMS, ["cpu"]), *product(["fused_dynamic", "nf4"], GPUS)]
)
def test_minilm(name, target):
    make, operators = MINILMS[name]
    proto = make()
    assert operators_of(proto) >= set(operators.split())
    assert_right(proto, target, networks.token_feeds(2, 9))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_cnn(form, compiling_backend):
    assert_right(quantizers.quantized_cnn(form), compiling_backend, images(16, 1))


def in_stages(proto, feeds, names):
    """A model that outputs these tensors, and is fed ONNX Runtime's values for them, so no error spreads."""
    staged = onnx.ModelProto.FromString(proto.SerializeToString())
    staged.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    given = dict(zip((f"{name}_given" for name in names), session_of(staged).run(names, feeds), strict=True))
    for name, array in given.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        staged.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, array.shape))
    for node in staged.graph.node:
        node.input[:] = [f"{name}_given" if name in names else name for name in node.input]
    return staged, feeds | given


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_minilm_node_by_node(form):
    """As a whole it magnifies rounding so much that a fault could hide."""
    proto = static(form)
    names = [node.output[0] for node in proto.graph.node if node.op_type.startswith(("QLinear", "Quantize"))]
    proto, feeds = in_stages(proto, networks.token_feeds(2, 9), names)
    results, expected = ck.load(proto, backend="cpu").run(feeds), session_of(proto).run(names, feeds)
    apart = np.concatenate(
        [(results[n] - e.astype(int)).ravel() for n, e in zip(names, expected, strict=True)]
    )
    assert abs(apart).max() <= 1
    assert abs(apart).mean() <= 1e-4


def test_kokoro_in_stages():
    """Its durations are rounded, and it reads the phases of bins that hold only rounding errors."""
    proto = onnx.load(speech.kokoro(quantized=True))
    rounding, stft = (next(n for n in proto.graph.node if n.op_type == name) for name in ("Round", "STFT"))
    proto, feeds = in_stages(proto, speech.kokoro_feeds(11), [rounding.output[0], stft.output[0]])
    durations, pitch = proto.graph.output[-2:]
    durations.name, pitch.name = rounding.input[0], "/encoder/F0_proj/Conv_output_0"
    assert_within_spread(ck.load(proto, backend="cpu"), proto, feeds)


def test_kokoro_as_a_whole():
    path, feeds = speech.kokoro(quantized=True), speech.kokoro_feeds(11)
    model, expected = ck.load(path, backend="cpu"), peers.cpu(path)(feeds)
    sound = model.run(feeds)["waveform"]
    assert 0.8 < sound.size / expected.size < 1.25
    assert 0.67 < sound.std() / expected.std() < 1.5
    report = ck.check(model, feeds, backends=["cpu"])
    assert report.ok, report
