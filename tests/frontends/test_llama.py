"""A small seeded decoder of the form that ONNX Runtime's model builder writes."""

import importlib.util
import itertools
import json
import time
from pathlib import Path

import numpy as np
import pytest

import crosskern as ck
from bench.networks import llama
from tests.arrays import assert_close
from tests.peer import session_of

SHAPE = llama.Llama(layers=2, width=128, inner=96, heads=4, key_heads=2, words=50)


def example(name):
    spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[2] / "examples" / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def greedy_in_onnx_runtime(session, tokens, key_heads, head_size):
    """Each token, with the feeds that gave it."""
    pasts = [info.name for info in session.get_inputs() if info.name.startswith("past")]
    cache, length = dict.fromkeys(pasts, np.zeros((1, key_heads, 0, head_size), "float32")), 0
    while True:
        length += len(tokens)
        feeds = dict(input_ids=np.array([tokens]), attention_mask=np.ones((1, length), "int64"), **cache)
        logits, *presents = session.run(
            ["logits", *(n.replace("past_key_values", "present") for n in pasts)], feeds
        )
        cache, tokens = dict(zip(pasts, presents, strict=True)), [int(logits[0, -1].argmax())]
        yield tokens[0], feeds


def test_the_chat_example_decodes_as_onnx_runtime_does(backend):
    proto, prompt = llama.onnx_model(SHAPE, accuracy_level=0), list(range(11))
    model, session = ck.load(proto, backend=backend), session_of(proto)
    ours = example("chat").greedy(model, dict(num_key_value_heads=2, head_size=32), prompt)
    for token, (expected, feeds) in itertools.islice(
        zip(ours, greedy_in_onnx_runtime(session, prompt, 2, 32), strict=True), 6
    ):
        assert token == expected
        assert_close(model.run(feeds)["logits"], session.run(["logits"], feeds)[0], scale=10)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (None, "<s>Hi"),
        ("{{ bos_token }}[{{ messages[0].content }}]{{ pad_token }}", "<s>[Hi]"),
        ("{% for m in messages * 2 %}{{ m.role }}{% break %}{% endfor %}", "user"),
        ("a {%- generation %}b{% endgeneration %}{{ add_generation_prompt }}", "abTrue"),
        ("{{ strftime_now('%C') }}", time.strftime("%C")),
    ],
)
def test_the_chat_example_reads_templates_as_transformers_does(template, expected, tmp_path):
    settings = dict(chat_template=template, bos_token={"content": "<s>"}, pad_token=None)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert example("chat").prompt_for(tmp_path, "Hi") == expected


def test_the_lengths_are_read_back_once_for_all_layers():
    proto = llama.onnx_model(SHAPE._replace(layers=5))
    _, feeds = next(greedy_in_onnx_runtime(session_of(proto), [1, 2], 2, 32))
    model = ck.load(proto, backend="reference")
    model.run(feeds)
    assert len(model._executors[0].plans[0].stages) == 2  # one computes them, and one reads them
