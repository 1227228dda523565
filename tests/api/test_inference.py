"""`infer`, `describe` and `Spec`."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import Spec, ops
from tests.arrays import INT64_MAX
from tests.cases import CASES


def f32(*shape):
    return Spec(shape, "float32")


COUNTING = "nonzero", "compress", "unique", "non_max_suppression"  # a size that depends on data is None


@pytest.mark.exhaustive
def test_infer_gives_the_spec_of_each_case():
    for case in CASES:
        inferred = ck.infer(getattr(ops, case.operator), *case.inputs, **case.attributes)
        result = case.on("reference")
        specs, arrays = (inferred, result) if isinstance(result, tuple) else ([inferred], [result])
        if case.operator in COUNTING:
            for spec, y in zip(specs, arrays, strict=True):
                assert all(size in (None, found) for size, found in zip(spec.shape, y.shape, strict=True)), (
                    case
                )
                assert spec.dtype == y.dtype, case
        else:
            assert list(specs) == [Spec(y.shape, y.dtype) for y in arrays], case


@pytest.mark.parametrize(
    ("function", "inputs", "attributes", "shape"),
    [
        (ops.max_pool, [f32("n", 8, 32)], dict(kernel_shape=3, strides=2), ("n", 8, 15)),
        (ops.max_pool, [f32(1, 8, "w")], dict(kernel_shape=3, auto_pad="SAME_UPPER"), (1, 8, "w")),
        (ops.max_pool, [f32(1, "w", 8)], dict(kernel_shape=300, layout="NHWC"), (1, None, 8)),
        (ops.conv, [f32("n", None, "h", 9), f32(4, 3, 3, 3)], dict(pads=1), ("n", 4, "h", 9)),
        (ops.global_average_pool, [f32("n", 3, "h", None)], {}, ("n", 3, 1, 1)),
        (ops.compress, [f32("n", 4), Spec((4,), "bool")], dict(axis=1), ("n", None)),
        (ops.add, [f32("n", 1), f32(5)], {}, ("n", 5)),
        (ops.add, [f32("n"), f32(5)], {}, (5,)),
        (ops.add, [f32("n"), f32("n")], {}, ("n",)),
        (ops.matmul, [f32("n", "length", 8), f32(8, 3)], {}, ("n", "length", 3)),
        (ops.concat, [f32("n", 2), f32("n", 3)], dict(axis=1), ("n", 5)),
        (ops.concat, [f32("n", 2), f32(1, 2)], dict(axis=0), (None, 2)),
        (ops.reshape, [f32("n", 4, 6), [-1, 24]], {}, ("n", 24)),
        (ops.reshape, [f32("n", 4, 6), [0, -1]], {}, ("n", 24)),
        (ops.slice, [f32("n", 9), [0, 2], [INT64_MAX, 5]], {}, ("n", 3)),
        (ops.slice, [f32("n"), [0], [5]], {}, (None,)),
        (ops.pad, [f32("n", "w"), [0, 1, 0, 1]], {}, ("n", None)),
        (ops.pad, [f32(3), [1, 1], f32(None)], {}, (5,)),
        (ops.unique, [f32("n", "m")], {}, (None,)),
        (
            ops.scatter_nd,
            [f32("n"), Spec(("a", "b", 1), "int64"), f32("a", "b")],
            dict(reduction="add"),
            ("n",),
        ),
        (ops.dropout, [f32("n"), f32(), Spec((), "bool")], {}, ("n",)),
        (ops.roi_align, [f32("n", "c", "h", "w"), f32("r", 4), Spec(("r",), "int64")], {}, ("r", "c", 1, 1)),
        (ops.center_crop_pad, [f32("h", "w", 3), [5, 6]], {}, (5, 6, 3)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_free_dimensions(function, inputs, attributes, shape):
    assert ck.infer(function, *inputs, **attributes) == f32(*shape)


def test_two_free_dimensions_broadcast_to_neither_name():
    """Either may turn out to be 1."""
    assert ck.infer(ops.add, f32("n"), f32("m")) == f32(None)


def test_several_outputs_are_a_tuple():
    specs = ck.infer(ops.max_pool, Spec(("n", 2, 4), "int8"), kernel_shape=2, return_indices=True)
    assert specs == (Spec(("n", 2, 3), "int8"), Spec(("n", 2, 3), "int64"))


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", "(1, 2)"), ("SAME_LOWER", "(2, 1)")])
def test_describe_shows_what_auto_pad_came_to(auto_pad, pads):
    text = ck.describe(ops.max_pool, f32("n", 8, 32), kernel_shape=4, auto_pad=auto_pad)
    assert pads in text and "('n', 8, 32)" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ops.add, f32("n", 2), f32(3)), "^add: .*broadcast"),
        ((ops.reshape, f32(4), Spec((2,), "int64")), "^reshape: shape"),
        ((ops.range, f32(), f32(), f32()), "^range: .*values"),
        ((ops.conv_transpose, f32(1, 1, 9), f32(1, 1, "k")), "^conv_transpose: .*fixed sizes"),
        ((np.add, f32(1), f32(1)), "^infer: "),
    ],
)
def test_infer_refuses(arguments, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        ck.infer(*arguments)


def test_a_spec_is_a_value():
    spec = Spec([np.int64(2), "n", None], np.float32)
    assert (spec.shape, spec.dtype) == ((2, "n", None), np.dtype("float32"))
    assert {spec} == {f32(2, "n", None)}


@pytest.mark.parametrize(("shape", "dtype"), [((-1,), "int8"), ((1.5,), "int8"), (3, "int8"), ((1,), "real")])
def test_a_bad_spec_is_refused(shape, dtype):
    with pytest.raises(ck.InvalidArgument, match=r"^Spec: "):
        Spec(shape, dtype)
