"""Inputs modelled on public bug reports against other implementations.

The expected values in field_reports.json are model-derived from the ONNX specification.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import crosskern as ck
from tests.models import model, node

REPORTS = json.loads(Path(__file__).with_name("field_reports.json").read_text())


def array(tensor):
    elements = [float(element) if isinstance(element, str) else element for element in tensor["data"]]
    return np.array(elements, tensor["dtype"]).reshape(tensor["shape"])


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["name"])
def test_field_report(report, backend):
    inputs = [f"x{number}" if tensor else "" for number, tensor in enumerate(report["inputs"])]
    feeds = {name: array(tensor) for name, tensor in zip(inputs, report["inputs"], strict=True) if name}
    outputs = {f"y{number}": array(tensor) for number, tensor in enumerate(report["outputs"])}
    nodes = [node(report["op"], inputs, list(outputs), **report["attributes"])]
    results = ck.load(model(nodes, feeds, outputs, opset=report["opset"]), backend=backend).run(feeds)
    for name, expected in outputs.items():
        tolerance = report.get("tolerance", {"rtol": 1e-5, "atol": 1e-6})
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(results[name], expected, **tolerance, strict=True)
        else:
            np.testing.assert_array_equal(results[name], expected, strict=True)
