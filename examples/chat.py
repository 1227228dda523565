"""Streams a language model's reply: `python examples/chat.py FOLDER ["question"]`.

ONNX Runtime's model builder makes the folder, here of SmolLM2 with 4-bit weights:

    pip install onnxruntime-genai onnx-ir torch transformers
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER \\
        -p int4 -e cpu --extra_options hf_token=false

This script needs jinja2 and tokenizers. CROSSKERN_BACKEND chooses the backend.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2.sandbox import SandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import crosskern as ck

QUESTION = "Why is the sky blue?"
MOST_TOKENS = 200


def prompt_for(folder: Path, question: str) -> str:
    """In the model's own format for a chat. A model that has none goes on from the question."""
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    # Older releases of transformers save the template among the settings, and a token as a record.
    path = folder / "chat_template.jinja"
    template = path.read_text("utf-8") if path.exists() else settings.get("chat_template")
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }
    if not template:
        return str(tokens.get("bos_token", "")) + question
    # Templates count on these additions to Jinja. A generation block only marks text for training.
    template = re.sub(r"({%-?\s*(?:end)?)generation\b", r"\1with", template)
    return (
        SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        .from_string(template, tokens | {"strftime_now": time.strftime})
        .render(messages=[{"role": "user", "content": question}], add_generation_prompt=True)
    )


def greedy(model: ck.Model, decoder: dict[str, Any], tokens: list[int]) -> Iterator[int]:
    """The likeliest token, again and again. The cache stays on the device, where it grows in place."""
    shape = 1, decoder["num_key_value_heads"], 0, decoder["head_size"]
    cache = {
        name: ck.tensor(np.zeros(shape, spec.dtype), backend=model.backend)
        for name, spec in model.inputs.items()
        if spec and name.startswith("past_key_values")
    }
    length = 0
    while True:
        length += len(tokens)
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, length), np.int64)}
        if "position_ids" in model.inputs:
            feeds["position_ids"] = np.arange(length - len(tokens), length)[None]
        outputs = model.run({**feeds, **cache})
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        tokens = [int(outputs["logits"].numpy()[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, question = Path(sys.argv[1]), " ".join(sys.argv[2:]) or QUESTION
    config = json.loads((folder / "genai_config.json").read_text("utf-8"))["model"]
    model = ck.load(folder / config["decoder"]["filename"])
    tokenizer, stream = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        DecodeStream(skip_special_tokens=True),
    )
    prompt = tokenizer.encode(prompt_for(folder, question), add_special_tokens=False).ids

    times, most = [], min(MOST_TOKENS, config["context_length"] - len(prompt))
    for token in greedy(model, config["decoder"], prompt):
        times.append(time.perf_counter())
        if token in np.ravel(config["eos_token_id"]) or len(times) > most:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 1:
        print(f"{1 / np.diff(times).mean():.1f} tokens a second on {model.backend}", file=sys.stderr)


if __name__ == "__main__":
    main()
