"""The docs' examples run, and their list of operators is complete."""

import re
from pathlib import Path

import onnx
import pytest

import crosskern as ck
from bench import networks
from crosskern.definitions import OPERATORS

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/architecture.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("crosskern.definitions.operator.OPERATORS", {})  # one example defines an operator
    onnx.save(networks.squeezenet(), "model.onnx")
    names = {}
    for example in examples:
        exec(example, names)


def test_the_guide_lists_every_operator():
    listing = (ROOT / "docs/guide.md").read_text().partition("| family | functions |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", listing)) == ck.ops.__all__
    assert len(ck.ops.__all__) == len(OPERATORS)
