"""The docs' examples run, and their table of operators is current."""

import re
import sys
from pathlib import Path

import dask.array as da
import onnx
import pytest

import crosskern as ck
from bench import networks
from bench.networks import llama
from crosskern.definitions import operator
from crosskern.definitions.families import OPERATORS
from crosskern.tools import support
from tests.arrays import assert_equal
from tests.clusters import local_cluster

ROOT = Path(__file__).parents[2]


def examples_of(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    return examples


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/kernels.md",
        "docs/onnx.md",
        "docs/onnxruntime.md",
        "docs/language-models.md",
        "docs/webnn.md",
        "docs/divergence.md",
        "docs/architecture.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = examples_of(page)
    monkeypatch.chdir(tmp_path)
    # Some examples define an operator.
    monkeypatch.setattr(operator, "_FOR_NODES", dict(operator._FOR_NODES))
    monkeypatch.setattr(operator, "OPERATORS", dict(OPERATORS))
    replaced = [name for name in sys.modules if name.startswith("onnxruntime")]
    for name in replaced if "onnxruntime" in page else ():
        monkeypatch.delitem(sys.modules, name)
    onnx.save(networks.squeezenet(), "model.onnx")
    onnx.save(llama.onnx_model(llama.Llama(1, 64, 32, 4, 2, 50)), "decoder.onnx")
    names = {}
    for number, example in enumerate(examples):
        Path(file := f"example_{number}.py").write_text(example)  # a kernel is read from its source
        exec(compile(example, tmp_path / file, "exec"), names)


@pytest.mark.exhaustive
def test_the_example_for_a_scheduler_runs(tmp_path, monkeypatch):
    example, _ = examples_of("docs/dask.md")
    [address] = re.findall(r"tcp://[\w:]+", example)
    monkeypatch.chdir(tmp_path)
    onnx.save(networks.squeezenet(), "model.onnx")
    names = {}
    with local_cluster() as cluster:
        exec(example.replace(address, cluster.scheduler_address), names)
    assert names["labels"].shape == (20,)


@pytest.mark.exhaustive
def test_the_example_for_a_refused_model_runs():
    _, example = examples_of("docs/dask.md")
    model = ck.load(networks.seeded_quantized_minilm(), backend="reference")
    feeds = networks.token_feeds(3, 4).values()
    ids, mask, types = (da.from_array(array, chunks=(2, -1)) for array in feeds)
    names = {"da": da, "model": model, "ids": ids, "mask": mask, "types": types}
    exec(example, names)
    assert names["states"].shape == (3, 4, 384)
    assert_equal(names["states"][2:].compute(), model(*(array[2:] for array in feeds)))


def test_the_table_of_operators_is_current():
    assert (ROOT / "docs/operators.md").read_text() == support.table(), "run `make stub`"
