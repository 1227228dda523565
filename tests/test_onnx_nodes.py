"""The node tests of the onnx package: all those that are made of our operators.

Generating them takes seconds, so they are grouped by operator and not made until one is run.
"""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import crosskern as ck
from crosskern.definitions import OPERATORS
from tests.arrays import TYPES

NAMES = [*OPERATORS, "Constant"]
TYPE_CODES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in TYPES}
COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@functools.cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):  # its casts overflow on purpose
        every = collect_testcases(None)
    return {test.name: test for test in every if all(n.op_type in NAMES for n in test.model.graph.node)}


def kind(test):
    """What must come of a test, judged from its model alone."""
    graph = test.model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}  # 0 if no tensor
    types |= {attribute.i for attribute in attributes if attribute.name == "to"}
    if types - TYPE_CODES or any(a.name == "training_mode" and a.i for a in attributes):
        return "unsupported"
    if test.name == COUNTS_THE_OVERHANG:
        return "differs"
    return "float64" if onnx.TensorProto.DOUBLE in types else "supported"


def arrays(tensors):
    return [onnx.numpy_helper.to_array(t) if isinstance(t, onnx.TensorProto) else t for t in tensors]


def check(test, backend):
    if kind(test) == "unsupported" or (kind(test), backend) == ("float64", "webgpu"):
        with pytest.raises(ck.Unsupported):
            ck.load(test.model, backend=backend)
        return
    model = ck.load(test.model, backend=backend)
    for inputs, outputs in test.data_sets:
        results = model.run(dict(zip(model.inputs, arrays(inputs), strict=True)))
        for actual, expected in zip(results.values(), arrays(outputs), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, test.rtol, test.atol, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_selection_is_whole():
    """The counts for onnx 1.24. They grow with each new operator."""
    counts = Counter(map(kind, node_tests().values()))
    assert counts == {"supported": 461, "float64": 15, "unsupported": 111, "differs": 1}


@pytest.mark.parametrize("operator", NAMES)
def test_node(operator, backend):
    """Each test goes with the operator of its last node."""
    tests = [test for test in node_tests().values() if test.model.graph.node[-1].op_type == operator]
    assert tests
    failures = []
    for test in tests:
        try:
            if kind(test) != "differs":
                check(test, backend)
        except (Exception, pytest.fail.Exception) as failure:
            failures.append(f"{test.name}: {failure!r}")
    assert not failures, "\n".join(failures)


def test_an_average_does_not_count_the_overhang_as_one_node_test_does(backend):
    test = node_tests()[COUNTS_THE_OVERHANG]
    [([x], [theirs])] = test.data_sets
    # Along each axis, one of the last window's five taps overhangs.
    factor = np.array([1] * 8 + [5 / 4], np.float32)
    expected = theirs * factor * factor[:, None] * factor[:, None, None]
    np.testing.assert_allclose(ck.load(test.model, backend=backend)(x), expected, test.rtol, test.atol)
