"""A bad call raises one error on every backend, which names what is wrong, before any kernel is made."""

import numpy as np
import pytest

import crosskern as ck
from crosskern.runtime import selection
from tests.arrays import values
from tests.calls import call

IMAGE, FILTERS, MATRIX = values(1, 4, 5, 5), values(6, 4, 3, 3), values(2, 3)

# Each call, and what its message must mention.
INVALID = [
    (call("add", MATRIX, values(2)), ["(2, 3)", "(2,)"]),
    (call("add", MATRIX, MATRIX.astype("float16")), ["float16", "float32"]),
    (call("add", MATRIX, np.int32(1)), ["int32", "float32"]),
    (call("add", MATRIX), ["'b'"]),
    (call("add", MATRIX, None), ["b "]),
    (call("add", MATRIX, "text"), ["b "]),
    (call("add", MATRIX, [[1], [2, 3]]), ["b "]),
    (call("neg", np.ma.masked_less(MATRIX, 9)), ["masked"]),
    (call("neg", values(2, dtype="uint8")), ["uint8", "int8"]),
    (call("sigmoid", values(2, dtype="int32")), ["int32", "float32"]),
    (call("relu", MATRIX, alpha=1), ["alpha"]),
    (call("leaky_relu", MATRIX, alpha="0.1"), ["alpha", "'0.1'"]),
    (call("where", MATRIX, MATRIX, MATRIX), ["condition", "bool"]),
    (call("clip", MATRIX, values(3)), ["min", "(3,)", "scalar"]),
    (call("cast", MATRIX, to="real"), ["'real'", "float32"]),
    (call("max_pool", IMAGE), ["kernel_shape"]),
    (call("max_pool", MATRIX, kernel_shape=1), ["(2, 3)"]),
    (call("max_pool", IMAGE, kernel_shape=(2, 2, 2)), ["kernel_shape", "[2, 2, 2]"]),
    (call("max_pool", IMAGE, kernel_shape=0), ["kernel_shape", "1 or more"]),
    (call("max_pool", IMAGE, kernel_shape=2.5), ["kernel_shape", "2.5"]),
    (call("max_pool", IMAGE, kernel_shape=2, strides=0), ["strides"]),
    (call("max_pool", IMAGE, kernel_shape=2, dilations=-1), ["dilations", "-1"]),
    (call("max_pool", IMAGE, kernel_shape=2, pads=(1, 1)), ["pads", "4 values"]),
    (call("max_pool", IMAGE, kernel_shape=2, pads=-1), ["pads", "-1"]),
    (call("max_pool", IMAGE, kernel_shape=2, pads=1, auto_pad="VALID"), ["pads", "auto_pad"]),
    (call("max_pool", IMAGE, kernel_shape=2, auto_pad="SAME"), ["auto_pad", "'SAME'", "SAME_UPPER"]),
    (call("max_pool", IMAGE, kernel_shape=2, layout="CHWN"), ["layout", "CHWN", "NHWC"]),
    (call("max_pool", IMAGE, kernel_shape=2, storage_order=2), ["storage_order"]),
    (call("max_pool", IMAGE, kernel_shape=2, ceil_mode="no"), ["ceil_mode"]),
    (call("lp_pool", IMAGE, kernel_shape=2, p=0), ["p is 0"]),
    (call("max_unpool", IMAGE, np.zeros(3, int), kernel_shape=2), ["(3,)", "(1, 4, 5, 5)"]),
    (call("conv", IMAGE, FILTERS[:, :3]), ["4 channels", "expected 3"]),
    (call("conv", IMAGE, FILTERS[0]), ["w has shape (4, 3, 3)"]),
    (call("conv", IMAGE, FILTERS[:, :1], group=4), ["group is 4"]),
    (call("conv", IMAGE, FILTERS, group=0), ["group is 0"]),
    (call("conv", IMAGE, FILTERS, values(4)), ["b has shape (4,)", "(6,)"]),
    (call("conv", IMAGE, FILTERS, kernel_shape=2), ["kernel_shape", "(3, 3)"]),
    (call("conv", IMAGE, FILTERS, weight_layout="OHIW"), ["weight_layout", "OIHW"]),
    (call("batch_normalization", IMAGE, *[values(5)] * 4), ["(5,)", "(4,)"]),
    (call("matmul", MATRIX, MATRIX), ["(2, 3)"]),
    (call("matmul", values(2, 2, 3), values(3, 3, 2)), ["broadcast"]),
    (call("matmul", MATRIX, 2.0), ["scalar"]),
    (call("gemm", MATRIX, MATRIX, values(3), trans_b=True), ["c has shape (3,)", "(2, 2)"]),
    (call("slice", MATRIX, [0], [1], [0], [0]), ["steps", "[0]"]),
    (call("slice", MATRIX, [0, 0], [1, 1], [1, -1]), ["axes", "[1, -1]"]),
    (call("slice", MATRIX, [0], [1], [2]), ["axes", "-2 to 1"]),
    (call("slice", MATRIX, [0, 0], [1]), ["ends", "2 values"]),
    (call("slice", MATRIX, [0.5], [1]), ["starts", "0.5"]),
    (call("center_crop_pad", MATRIX, [-1]), ["shape", "-1"]),
    (call("pad", MATRIX, [1, 1]), ["pads", "4 values"]),
    (call("pad", MATRIX, [-2, 0, -1, 0]), ["pads", "axis 0"]),
    (call("pad", MATRIX, [0] * 4, mode="mirror"), ["mode", "reflect"]),
    (call("pad", values(0), [1, 0], mode="edge"), ["empty", "edge"]),
    (call("concat", MATRIX, MATRIX.T, axis=0), ["inputs[1]", "(3, 2)"]),
    (call("concat", axis=0), ["inputs"]),
    (call("split", MATRIX, [1, 1], axis=1), ["split", "sum to 3"]),
    (call("split", MATRIX), ["num_outputs"]),
    (call("gather", MATRIX, values(2)), ["indices", "int64"]),
    (call("reshape", MATRIX, [4, -1]), ["[4, -1]", "6 elements"]),
    (call("reshape", MATRIX, [-1, -1]), ["single -1"]),
    (call("squeeze", MATRIX, [0]), ["axes", "size 1"]),
    (call("transpose", MATRIX, perm=[0, 0]), ["perm", "[0, 0]"]),
    (call("expand", MATRIX, [4]), ["(2, 3)", "(4,)"]),
    (call("softmax", MATRIX, axis=2), ["axis", "-2 to 1"]),
    (call("range", 0, 5, 0), ["delta"]),
]


def error_of(case, backend):
    with pytest.raises(ck.Error) as caught:
        case.on(backend)
    return type(caught.value), str(caught.value)


def test_the_classes():
    for error in ck.InvalidArgument, ck.Unsupported, ck.BackendUnavailable, ck.DeviceError:
        assert issubclass(error, ck.Error)
    assert issubclass(ck.InvalidArgument, ValueError)
    assert issubclass(ck.Unsupported, NotImplementedError)


@pytest.mark.parametrize(("case", "mentions"), INVALID, ids=[case.operator for case, _ in INVALID])
def test_an_invalid_call(backend, monkeypatch, case, mentions):
    monkeypatch.setattr(selection.named(backend), "compile", None)
    kind, message = error_of(case, backend)
    assert kind is ck.InvalidArgument
    assert message.startswith(f"{case.operator}: ")
    assert [mention for mention in mentions if mention not in message] == []
    assert (kind, message) == error_of(case, "reference")


@pytest.mark.parametrize(
    "case", [call("neg", np.ones(2, complex)), call("cast", MATRIX, to="complex64")], ids=repr
)
def test_an_unsupported_type(backend, case):
    kind, message = error_of(case, backend)
    assert kind is ck.Unsupported
    assert message.startswith(f"{case.operator}: ") and "complex" in message


def test_a_compiled_function_fails_as_the_call_does_before_its_first_operator_runs(backend, monkeypatch):
    monkeypatch.setattr(selection.named(backend), "compile", None)
    with pytest.raises(ck.InvalidArgument) as caught:
        ck.compile(lambda x: ck.ops.relu(x) @ x, backend=backend)(MATRIX)
    assert str(caught.value) == error_of(call("matmul", MATRIX, MATRIX), backend)[1]


@pytest.mark.parametrize(
    "case", [call("pad", MATRIX, [2**62, 0, 2**62, 0]), call("range", 0, 2**62, 1)], ids=repr
)
def test_a_result_too_large_for_any_memory(backend, case):
    assert error_of(case, backend)[1].startswith(f"{case.operator}: ")
