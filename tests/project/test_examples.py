"""The sentence-embedding example, run as a user runs it. test_demo.py has the other."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive

EMBED = Path(__file__).parents[2] / "examples" / "embed.py"


def test_sentences_are_ranked_by_meaning():
    done = subprocess.run([sys.executable, EMBED], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    question, *lines = done.stdout.splitlines()
    cosines, sentences = zip(*(line.split(maxsplit=1) for line in lines), strict=True)
    assert question == "What do cats like to eat?"
    assert sentences[:2] == ("Most kittens are fond of fish.", "Dogs need a walk every day.")
    # As the same program prints them with ONNX Runtime in place of crosskern.
    assert list(map(float, cosines)) == pytest.approx([0.541, 0.227, 0.061, 0.023], abs=0.002)
