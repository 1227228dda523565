"""The node tests of the onnx package, and which of them count."""

import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import crosskern as ck
from crosskern.frontends.onnx_file import nested
from crosskern.ir.dtypes import CODED
from tests.arrays import TYPES

with warnings.catch_warnings(action="ignore"):  # its casts overflow on purpose
    TESTS = {test.name: test for test in collect_testcases(None)}

COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

_TYPE_CODES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in TYPES}
_CONVERSIONS = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"}
_CODED_CODES = set(map(onnx.helper.np_dtype_to_tensor_dtype, CODED))


def _element_type(declared):
    """Of a tensor, or of those in a sequence or an optional; else 0."""
    if (form := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        return _element_type(getattr(declared, form).elem_type)
    return declared.tensor_type.elem_type


def has_containers(test):
    """Whether a sequence or an optional is made or read."""
    graph = test.model.graph
    is_made = any(re.search("^Sequence|^Optional|(To|From)Sequence", n.op_type) for n in nested(graph.node))
    return is_made or not all(info.type.HasField("tensor_type") for info in graph.input)


def kind(test):
    """Judged from its model alone: "counts", "float64", "random", "differs" or "beyond"."""
    graph = test.model.graph
    nodes = list(nested(graph.node))
    operators = {node.op_type for node in nodes}
    types = {_element_type(info.type) for info in (*graph.input, *graph.output)}
    is_foreign = "ImageDecoder" in operators or any(node.domain for node in nodes)
    known = _TYPE_CODES | _CODED_CODES if operators <= _CONVERSIONS else _TYPE_CODES
    if types - known or is_foreign or "training" in test.name:
        return "beyond"
    if any(name.startswith(("Random", "Bernoulli", "Multinomial")) for name in operators):
        return "random"
    if test.name == COUNTS_THE_OVERHANG:
        return "differs"
    return "float64" if onnx.TensorProto.DOUBLE in types else "counts"


def data(test):
    """Its inputs and its outputs."""
    [data_set] = test.data_sets
    return [
        [onnx.numpy_helper.to_array(t) if isinstance(t, onnx.TensorProto) else t for t in tensors]
        for tensors in data_set
    ]


def run(model, inputs, backend):
    loaded = ck.load(model, backend=backend)
    return list(loaded.run(dict(zip(loaded.inputs, inputs, strict=True))).values())


def assert_meets(test, actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, list):
            assert isinstance(found, list)
            assert_meets(test, found, wanted)
        elif wanted is None:
            assert found is None
        elif np.asarray(wanted).dtype in CODED:
            assert found.dtype == wanted.dtype
            np.testing.assert_array_equal(found.astype("float32"), wanted.astype("float32"), strict=True)
        elif np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, test.rtol, test.atol, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)
