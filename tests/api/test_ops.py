"""The functions of `ck.ops`: their names, their parameters, and Python scalars as operands."""

import inspect
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.definitions.families import OPERATORS
from crosskern.definitions.parameters import ANY_TYPE, TYPE
from crosskern.runtime import selection
from tests.arrays import assert_equal, floats, values

OUR_KEYWORDS = {"backend", "layout", "weight_layout"}
FOR_TRAINING_OR_OTHER_TYPES = {"training_mode", "momentum", "stash_type"}


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


# Where NumPy or PyTorch write one word, and where ONNX's capitals hide the words.
ONE_WORD = "MatMul TopK CumSum CumProd ArgMax ArgMin PRelu IsNaN IsInf NonZero Col2Im BitCast"
IRREGULAR = {
    **{name: name.lower() for name in ONE_WORD.split()},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    "MatMulInteger": "matmul_integer",
    "QLinearMatMul": "qlinear_matmul",
    "QLinearConv": "qlinear_conv",
    "RMSNormalization": "rms_normalization",
    "com.microsoft::MatMulNBits": "matmul_nbits",
    "com.microsoft::GroupQueryAttention": "group_query_attention",
}
STANDARD = [name for name in OPERATORS if "::" not in name]


def snake(name):
    return IRREGULAR.get(name) or re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def parameters(onnx_name, *, keyword):
    every = inspect.signature(getattr(ops, snake(onnx_name))).parameters
    return {name: p for name, p in every.items() if (p.kind == p.KEYWORD_ONLY) == keyword}


def test_each_operator_is_a_documented_function_under_its_onnx_name():
    assert sorted(ops.__all__) == sorted(map(snake, OPERATORS))
    assert all(getattr(ops, name).__doc__ for name in ops.__all__)


@pytest.mark.parametrize("operator", STANDARD)
def test_inputs_are_those_of_onnx(operator):
    ours, theirs = parameters(operator, keyword=False), onnx.defs.get_schema(operator, 29).inputs
    assert list(ours) == [snake(formal.name).removesuffix("_0") for formal in theirs]
    assert [p.default is None for p in ours.values()] == [f.option.name == "Optional" for f in theirs]


@pytest.mark.parametrize("operator", STANDARD)
def test_attributes_and_their_defaults_are_those_of_onnx(operator):
    ours = parameters(operator, keyword=True)
    every = {snake(name): formal for name, formal in onnx.defs.get_schema(operator, 29).attributes.items()}
    theirs = {name: formal for name, formal in every.items() if name not in FOR_TRAINING_OR_OTHER_TYPES}
    assert "backend" in ours
    assert {name for name in ours if not name.startswith("return_")} | OUR_KEYWORDS == {
        *theirs,
        *OUR_KEYWORDS,
    }
    for name, formal in theirs.items():
        assert (ours[name].default is inspect.Parameter.empty) == formal.required, name
        if formal.default_value.type:
            default = onnx.helper.get_attribute_value(formal.default_value)
            if OPERATORS[operator].parameters[name].kind in (TYPE, ANY_TYPE):
                default = onnx.helper.tensor_dtype_to_np_dtype(default) if default else None
            elif formal.type.name == "STRINGS":
                default = [text.decode() for text in default]
            else:
                default = default.decode() if type(default) is bytes else pytest.approx(default)
            found = ours[name].default
            assert (list(found) if type(found) is tuple else found) == default, name


def test_inputs_go_by_position_or_by_name():
    x = values(5)
    assert_equal(ops.slice(steps=[2], data=x, ends=np.array([5], "int32"), starts=(1,)), x[1::2])
    assert_equal(ops.clip(x, max=0), np.minimum(x, 0))


def test_one_integer_stands_for_every_spatial_axis():
    x = values(1, 2, 7, 8)
    spelt_out = ops.max_pool(x, kernel_shape=(3, 3), strides=[2, 2], pads=np.array([1, 1, 1, 1]))
    assert_equal(ops.max_pool(x, kernel_shape=3, strides=np.int64(2), pads=1), spelt_out)


def test_a_list_of_arrays_is_not_stacked():
    assert_equal(ops.concat([floats([1]), floats([2])], axis=0), floats([1, 2]))
    assert_equal(ops.max([floats([1, 4]), floats([2, 3])]), floats([2, 4]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64"])
def test_a_python_scalar_takes_the_type_of_the_other_operand(dtype):
    x = np.array([1, 2], dtype)
    assert_equal(ops.sub(5, x), np.array([4, 3], dtype))
    assert_equal(ops.where(np.array([True, False]), x, 7), np.array([1, 7], dtype))


def test_a_python_scalar_keeps_its_precision():
    assert_equal(ops.mul(np.ones(1), 0.1), [0.1])
    assert_equal(ops.add(np.zeros(1, "uint64"), 2**64 - 1), np.array([2**64 - 1], "uint64"))


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [("int32", 0.5), ("uint8", -1), ("int8", 128), ("int64", 2**63), ("int32", np.nan), ("float16", 1e6)],
)
def test_a_scalar_that_the_type_cannot_hold_is_refused(dtype, scalar):
    with pytest.raises(ck.InvalidArgument, match=rf"^add: b is {scalar}.*{dtype}"):
        ops.add(np.ones(2, dtype), scalar)


def test_a_new_scalar_compiles_nothing(backend, monkeypatch):
    x = floats([1, 2])
    ops.mul(x, 2, backend=backend)
    monkeypatch.setattr(selection.named(backend), "compile", None)
    assert_equal(ops.mul(x, 0.5, backend=backend), floats([0.5, 1]))


def test_a_static_input_is_read_anew_on_each_call():
    x, starts = floats(range(4)), np.array([1])
    assert_equal(ops.slice(x, starts, [4]), x[1:])
    starts[0] = 3
    assert_equal(ops.slice(x, starts, [4]), x[3:])


def test_an_accepted_attribute_does_not_let_its_look_alike_in():
    ops.softmax(values(2, 2), axis=1)
    with pytest.raises(ck.InvalidArgument, match=r"axis is 1\.0"):
        ops.softmax(values(2, 2), axis=1.0)


def test_importing_and_inferring_load_no_heavy_package():
    program = """
import sys, crosskern as ck
ck.infer(ck.ops.relu, ck.Spec((2,), "float32"))
heavy = "numba", "wgpu", "onnx", "rich", "crosskern.tools", "crosskern.runtime.observer"
print([name for name in heavy if name in sys.modules])
assert "check" in dir(ck) and callable(ck.check) and not hasattr(ck, "cheque")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
