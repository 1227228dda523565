"""Whole graphs modelled on public bug reports against other implementations.

The expected values in field_graphs.json are model-derived, and confirmed by the implementations named there.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import crosskern as ck
from tests.definitions.test_field_reports import array

GRAPHS = json.loads(Path(__file__).with_name("field_graphs.json").read_text())


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph["name"])
def test_field_graph(graph, backend):
    model = ck.load(onnx.parser.parse_model(graph["model"]), backend=backend)
    for run in graph["runs"]:
        results = model.run({name: array(tensor) for name, tensor in run["inputs"].items()})
        for name, tensor in run["outputs"].items():
            np.testing.assert_allclose(
                results[name], array(tensor), graph["rtol"], graph["atol"], strict=True
            )
