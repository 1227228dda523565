"""Applications run unchanged after `install()`, with ONNX Runtime absent, and give the same answers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from bench.arrays import relative_error
from bench.networks import speech

EXPECTED = {
    "magika": lambda labels: labels == ["python", "json"],
    "rapidocr": lambda lines: "20417" in lines[0] and "318.50" in lines[1],
    "ddddocr": lambda texts: [text.lower() for text in texts] == ["3k7m"] * 2,
    "silero_vad": lambda spans: len(spans) == 1 and 12000 < spans[0][0] < 20000,
    "piper": lambda texts: len(texts[0]) > 14 and len(texts[1]) > 18,  # with their vowels
}


def answers(name, engine):
    settings = hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{speech.piper().name}.json")
    command = sys.executable, "-m", "tests.exported.applications", name, engine, speech.piper(), settings
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]).splitlines()[-1])


@pytest.mark.parametrize("name", EXPECTED)
def test_an_application(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSKERN_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CROSSKERN_PLAN_CACHE_MB")
    _, exact, close = answers(name, "onnxruntime")
    assert EXPECTED[name](exact), exact
    cold, warm = answers(name, "crosskern"), answers(name, "crosskern")
    assert cold[:2] == ["crosskern.onnxruntime", exact]
    assert len(cold[2]) == len(close)
    assert not close or relative_error(np.array(cold[2]), np.array(close)) < 1e-3
    assert warm == cold
