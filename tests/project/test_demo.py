"""The demo, run as `make demo` runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.variants import COMPILING

pytestmark = pytest.mark.exhaustive

DEMO = Path(__file__).parents[2] / "examples" / "classify.py"


def run_demo(**environment):
    done = subprocess.run(
        [sys.executable, DEMO], env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    for backend in COMPILING:
        assert re.search(rf"{backend} +identical", done.stdout), done.stdout
    return done.stdout


def test_every_backend_sees_an_egyptian_cat():
    output = run_demo()
    top = re.search(r"^ +class +(.+)\n +285 Egyptian cat +(.+)$", output, re.MULTILINE)
    assert top, output
    probabilities = dict(zip(top[1].split(), map(float, top[2].split()), strict=True))
    assert all(probabilities[backend] == pytest.approx(0.966, abs=0.002) for backend in COMPILING)
    assert "Largest difference" in output


def test_without_a_network_it_pools_and_says_what_is_missing(tmp_path):
    output = run_demo(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert "could not download timm/resnet18.a1_in1k" in output
    assert "needs a network connection" in output
