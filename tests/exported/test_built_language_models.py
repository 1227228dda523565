"""SmolLM2, as ONNX Runtime's model builder writes it."""

import itertools
import shutil
import subprocess
import sys

import onnx
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import crosskern as ck
from bench import peers
from bench.networks.store import folder, version
from tests.frontends.test_llama import example, greedy_in_onnx_runtime

chat = example("chat")


def built(precision):
    """Its products are exact, at accuracy level 0."""
    home = folder() / f"smollm2-{precision}-{version('onnxruntime-genai')}"
    if not (home / "exact.onnx").exists():
        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
        )
        options = "-p", precision, "-e", "cpu", "-c", home / "cache", "--extra_options", "hf_token=false"
        builder = sys.executable, "-m", "onnxruntime_genai.models.builder"
        subprocess.run([*builder, "-i", source, "-o", home, *options], check=True, capture_output=True)
        shutil.rmtree(home / "cache", ignore_errors=True)
        proto = onnx.load(home / "model.onnx", load_external_data=False)
        for attribute in (
            a for node in proto.graph.node for a in node.attribute if a.name == "accuracy_level"
        ):
            attribute.i = 0
        onnx.save(proto, home / "exact.onnx")
    return home


def prompt_in(home):
    text = chat.prompt_for(home, "Tell me about the sea.")
    return Tokenizer.from_file(str(home / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("precision", ["int4", "fp32"])
def test_the_greedy_text_is_that_of_onnx_runtime(precision, backend):
    home = built(precision)
    model, session = (
        ck.load(home / "exact.onnx", backend=backend),
        peers.cpu_session(home / "exact.onnx", 1, {}),
    )
    ours = chat.greedy(model, dict(num_key_value_heads=3, head_size=64), prompt_in(home))
    theirs = (token for token, _ in greedy_in_onnx_runtime(session, prompt_in(home), 3, 64))
    assert list(itertools.islice(ours, 32)) == list(itertools.islice(theirs, 32))


@pytest.mark.parametrize("precision", ["int4", "fp32"])
def test_check_passes_a_decoding_step(precision, compiling_backend):
    path = built(precision) / "model.onnx"
    steps = greedy_in_onnx_runtime(peers.cpu_session(path, 1, {}), prompt_in(path.parent), 3, 64)
    [(_, feeds)] = itertools.islice(steps, 1, 2)
    report = ck.check(ck.load(path, backend="cpu"), feeds, backends=[compiling_backend])
    assert report.ok, report


def test_the_example_streams_a_reply(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["chat.py", str(built("int4")), "What is the capital of France?"])
    chat.main()
    assert "Paris" in capsys.readouterr().out
