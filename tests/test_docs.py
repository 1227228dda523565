"""The docs' examples run, and their table of operators is current."""

import re
from pathlib import Path

import onnx
import pytest

from bench import networks
from crosskern.definitions import OPERATORS
from crosskern.tools import support
from tests.clusters import local_cluster

ROOT = Path(__file__).parent.parent


def examples_of(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    return examples


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/onnx.md",
        "docs/webnn.md",
        "docs/divergence.md",
        "docs/architecture.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = examples_of(page)
    monkeypatch.chdir(tmp_path)
    # One example defines an operator.
    monkeypatch.setattr("crosskern.definitions.operator.OPERATORS", dict(OPERATORS))
    onnx.save(networks.squeezenet(), "model.onnx")
    names = {}
    for example in examples:
        exec(example, names)


def test_the_example_for_a_scheduler_runs(tmp_path, monkeypatch):
    [example] = examples_of("docs/dask.md")
    [address] = re.findall(r"tcp://[\w:]+", example)
    monkeypatch.chdir(tmp_path)
    onnx.save(networks.squeezenet(), "model.onnx")
    names = {}
    with local_cluster() as cluster:
        exec(example.replace(address, cluster.scheduler_address), names)
    assert names["labels"].shape == (20,)


def test_the_table_of_operators_is_current():
    assert (ROOT / "docs/operators.md").read_text() == support.table(), "run `make stub`"
