"""Every node test of the onnx package passes, is listed as refused, or is shown to be at fault itself."""

import copy

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import crosskern as ck
from tests.conformance.lists import listed
from tests.conformance.onnx_nodes import (
    COUNTS_THE_OVERHANG,
    TESTS,
    assert_meets,
    data,
    has_containers,
    kind,
    run,
)
from tests.variants import GPUS

REFUSED = listed("onnx_refused.txt")
AT_FAULT = listed("onnx_at_fault.txt")


def of_kind(*kinds):
    return [name for name, test in TESTS.items() if kind(test) in kinds and name not in AT_FAULT]


@pytest.mark.parametrize(("is_among", "count"), [(bool, 2008), (has_containers, 34)])  # in onnx 1.24
def test_the_share_that_passes(is_among, count):
    counting = [name for name, test in TESTS.items() if kind(test) == "counts" and is_among(test)]
    assert len(counting) == count
    assert sum(not (name in AT_FAULT or name in REFUSED) for name in counting) >= 0.95 * count
    assert all(kind(TESTS[name]) == "counts" for name in REFUSED)


@pytest.mark.parametrize("name", of_kind("counts", "float64"))
def test_node(name, backend):
    test = TESTS[name]
    inputs, expected = data(test)
    if name in REFUSED or (kind(test) == "float64" and backend in GPUS):
        with pytest.raises(ck.Unsupported):
            run(test.model, inputs, backend)
    else:
        assert_meets(test, run(test.model, inputs, backend), expected)


@pytest.mark.parametrize("name", of_kind("beyond"))
def test_one_beyond_our_scope_is_refused_or_right(name, backend):
    """What `reference` runs, every backend must."""
    test = TESTS[name]
    inputs, expected = data(test)
    try:
        run(test.model, inputs, "reference")
    except ck.Unsupported:
        with pytest.raises(ck.Unsupported):
            run(test.model, inputs, backend)
    else:
        assert_meets(test, run(test.model, inputs, backend), expected)


@pytest.mark.parametrize("name", of_kind("random"))
def test_a_random_one_has_the_right_shape(name):
    inputs, expected = data(TESTS[name])
    specs = [
        [(a.shape, a.dtype) for a in arrays] for arrays in (run(TESTS[name].model, inputs, "cpu"), expected)
    ]
    assert specs[0] == specs[1]


def retyped(model, code):
    """With its float inputs of another type, and its outputs of whichever follows."""
    model = copy.deepcopy(model)
    for info in model.graph.input:
        if onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type).kind == "f":
            info.type.tensor_type.elem_type = code
    for info in model.graph.output:
        info.ClearField("type")
    return model


def cast(arrays, dtype):
    return [array.astype(dtype) if array.dtype.kind == "f" else array for array in map(np.asarray, arrays)]


@pytest.mark.parametrize("name", [name for name in of_kind("float64") if name.startswith("test_einsum")])
def test_einsum_in_float32(name, backend):
    test = TESTS[name]
    inputs, expected = (cast(arrays, "float32") for arrays in data(test))
    assert_meets(test, run(retyped(test.model, onnx.TensorProto.FLOAT), inputs, backend), expected)


def test_an_average_does_not_count_the_overhang_as_one_node_test_does(backend):
    test = TESTS[COUNTS_THE_OVERHANG]
    [x], [theirs] = data(test)
    # Along each axis, one of the last window's five taps overhangs.
    factor = np.array([1] * 8 + [5 / 4], np.float32)
    assert_meets(
        test, run(test.model, [x], backend), [theirs * factor * factor[:, None] * factor[:, None, None]]
    )


def at_fault(reason):
    return [name for name, words in AT_FAULT.items() if words == [reason]]


@pytest.mark.parametrize("name", at_fault("values"))
def test_one_whose_values_float64_contradicts(name, backend):
    """They are further from the exact result than ours."""
    test = TESTS[name]
    inputs, [expected, *_] = data(test)
    model = retyped(TESTS[name.removesuffix("_expanded")].model, onnx.TensorProto.DOUBLE)
    feeds = dict(zip((info.name for info in model.graph.input), cast(inputs, "float64"), strict=True))
    exact = ReferenceEvaluator(model).run(None, feeds)[0]
    assert exact.dtype == "float64"
    [found] = run(test.model, inputs, backend)
    misses = ~np.isclose(found, expected, test.rtol, test.atol)
    assert (np.abs(found - exact) < np.abs(expected - exact))[misses].all()
    assert np.abs(found - exact).max() <= 2 * np.finfo(expected.dtype).eps * np.abs(exact).max()


@pytest.mark.parametrize("name", at_fault("graph"))
def test_one_whose_graph_cannot_give_its_values(name, backend):
    """It wants log(1 + tiny) from a Log of a sum, and that sum is 1 in the tensor's type."""
    test = TESTS[name]
    [x], [expected] = data(test)
    if x.dtype == "float64" and backend in GPUS:
        return test_node(name, backend)
    tiny = -expected.max()
    assert tiny > 0 and x.dtype.type(1 + np.float64(tiny)) == 1
    [found] = run(test.model, [x], backend)
    # Fused float16 steps keep float32, and then do give the test's values.
    assert_meets(test, [np.where(found == 0, -tiny, found)], [expected])
