"""Models as ONNX Runtime's optimisers save them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import crosskern as ck
from bench import networks, peers
from bench.arrays import TOLERANCE, cosine_error, relative_error
from bench.networks import exported
from tests.variants import GPUS

# A layer takes as many steps as it did. Before the first, the mask is turned into lengths and back in four
# steps, not one, and two Casts of ids take the place of a Gather of positions.
MORE_STEPS_WHEN_FUSED = 4


def saved_at(level, source, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(folder / "saved.onnx"), 3
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return onnx.load(folder / "saved.onnx")


def fused(path, *, half=False, **options):
    from onnxruntime.transformers import optimizer  # it needs SymPy, which comes with PyTorch

    result = optimizer.optimize_model(str(path), opt_level=0, **options)
    if half:
        result.convert_float_to_float16()
    return result.model


def operators(proto):
    return {node.op_type for node in proto.graph.node}


def token_feeds(proto, batch, length):
    """The transformers optimiser makes the inputs int32."""
    feeds = networks.token_feeds(batch, length)
    types = {info.name: info.type.tensor_type.elem_type for info in proto.graph.input}
    return {name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, x in feeds.items()}


def steps(model, feeds):
    return model.explain(feeds).count("\n  runs ")


@pytest.fixture(scope="module")
def plain_steps():
    return steps(ck.load(networks.minilm(), backend="cpu"), networks.token_feeds(2, 64))


def checked_minilm(proto, backend, error=relative_error):
    model, referee = ck.load(proto, backend=backend), peers.cpu(proto)
    for feeds in token_feeds(proto, 2, 64), token_feeds(proto, 1, 9):
        assert error(model.run(feeds)["last_hidden_state"], referee(feeds)) <= TOLERANCE
    return model


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_minilm_at_each_level(level, plain_steps, tmp_path):
    proto = saved_at(level, networks.minilm(), tmp_path)
    assert ({"BiasGelu", "FusedMatMul"} <= operators(proto)) == (level != "BASIC")
    assert steps(checked_minilm(proto, "cpu"), token_feeds(proto, 2, 64)) <= plain_steps


@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
def test_minilm_from_the_transformers_optimiser(half, plain_steps, compiling_backend):
    proto = fused(networks.minilm(), half=half)
    assert {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"} <= operators(proto)
    model = checked_minilm(proto, compiling_backend, cosine_error if half else relative_error)
    if compiling_backend not in GPUS:
        assert steps(model, token_feeds(proto, 2, 64)) <= plain_steps + MORE_STEPS_WHEN_FUSED


def test_distilgpt2_from_the_transformers_optimiser():
    path = exported.distilgpt2_with_cache(trained=True)
    proto = fused(path, model_type="gpt2", num_heads=exported.HEADS, hidden_size=768)
    assert {"FastGelu", "SkipLayerNormalization"} <= operators(proto)
    model, referee = ck.load(proto, backend="cpu"), peers.cpu(proto)
    cache = exported.blank_cache(1)
    for before, tokens in (0, [464, 3290, 373]), (3, [845]):
        feeds = exported.step_feeds(np.array([tokens]), before) | cache
        results = model.run(feeds)
        assert relative_error(results["logits"], referee(feeds)) <= TOLERANCE
        cache = {past: results[name] for past, name in zip(exported.PAST, exported.PRESENT, strict=True)}


@pytest.mark.parametrize("network", [networks.resnet18, networks.mobilenet_v2])
def test_a_convolutional_network(network, tmp_path):
    source, feeds = network().SerializeToString(), networks.image_feeds(1)
    proto = saved_at("EXTENDED", source, tmp_path)
    assert "FusedConv" in operators(proto)
    model = ck.load(proto, backend="cpu")
    assert relative_error(model(feeds["input"]), peers.cpu(proto)(feeds)) <= TOLERANCE
    assert steps(model, feeds) <= steps(ck.load(source, backend="cpu"), feeds)


def test_a_network_in_a_blocked_layout_is_refused(tmp_path):
    proto = saved_at("ALL", networks.squeezenet().SerializeToString(), tmp_path)
    if not any(node.domain == "com.microsoft.nchwc" for node in proto.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout on this processor")
    with pytest.raises(ck.Unsupported, match="saved at ORT_ENABLE_EXTENDED"):
        ck.load(proto, backend="cpu")
