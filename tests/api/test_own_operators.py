"""A user's operator is the equal of those in `ck.ops`."""

import pickle
import threading
from functools import partial

import numpy as np
import pytest

import crosskern as ck
from crosskern import lang, ops
from tests.arrays import assert_close, assert_equal, values
from tests.models import parsed
from tests.plans import recorded_plans

IMAGE = values(1, 2, 5, 6)


@ck.operator
def range_pool(x, *, kernel_shape, strides=1, auto_pad="NOTSET"):
    """The highest less the lowest."""
    attributes = {"kernel_shape": kernel_shape, "strides": strides, "auto_pad": auto_pad}
    return ops.max_pool(x, **attributes) + ops.max_pool(-x, **attributes)


@ck.operator
def affine(x, bias=None, *, gain=2.0, return_bias=False):
    return x * gain if bias is None else x * gain + bias, bias * 1 if return_bias else None


@ck.kernel
def shifted(x, y, *, by):
    y[lang.index()] = x[lang.index()] + by


def plus_one(by):
    """Its implementation adds `by` instead."""

    @ck.operator
    def increment(x):
        return x + 1

    @increment.implementation("cpu", "webgpu", "opencl")
    def _(x):
        return shifted(x, out=ck.Spec(x.shape, x.dtype), by=by)

    return increment


def test_on_arrays_and_tensors(backend):
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE, (2, 2), (2, 3))
    assert_equal(range_pool(IMAGE, kernel_shape=2, backend=backend), np.ptp(windows, (4, 5)))
    result = range_pool(x=ck.tensor(IMAGE, backend=backend), kernel_shape=[2, 2])
    assert result.backend == backend
    assert_equal(result.numpy(), np.ptp(windows, (4, 5)))


def test_its_plan_is_cached_by_its_attributes():
    traced = []

    @ck.operator
    def times(x, *, factor):
        traced.append(factor)
        return x * factor

    for factor in 2, 2, 3, 2:
        assert_equal(times(IMAGE, factor=factor), IMAGE * factor)
    assert traced == [2, 3]


def test_optional_inputs_and_outputs():
    assert affine(IMAGE)[1] is None
    total, bias = affine(IMAGE, IMAGE, return_bias=True)
    assert_equal(total, IMAGE * 2 + IMAGE)
    assert_equal(bias, IMAGE)
    assert_equal(affine(IMAGE, 1.0, gain=1)[0], IMAGE + 1)


def test_infer_and_describe():
    spec, attributes = ck.Spec(("n", 2, 5, 6), "float16"), {"kernel_shape": 3, "auto_pad": "SAME_UPPER"}
    assert ck.infer(range_pool, spec, strides=2, **attributes) == ck.Spec(("n", 2, 3, 3), "float16")
    assert "pads = (1, 1, 1, 1)" in ck.describe(range_pool, spec, **attributes)
    assert ck.infer(affine, spec) == (spec, None)

    through_a_kernel = ck.operator(lambda x: shifted(x, out=ck.Spec(x.shape, "int8"), by=1))
    assert ck.infer(through_a_kernel, spec) == ck.Spec(spec.shape, "int8")


def test_it_fuses_and_keeps_sizes_free():
    model = ck.compile(lambda x: ops.relu(affine(x, x)[0]), backend="cpu")
    for size in 3, 4, 5:
        assert_close(model(values(size)), np.maximum(values(size) * 3, 0))
    assert len(model._executors[0].plans) == 2
    assert "step 1: mul in affine, add in affine, relu\n" in model.explain({"x": values(6)})


def test_in_custom_ops_it_may_leave_out_an_output():
    def loaded(outputs):
        proto = parsed(f"(float[n] x) => (float[] y) {{ {outputs} = mine.Affine<gain=3.0>(x) }}")
        return ck.load(proto, backend="cpu", custom_ops={"mine::Affine": affine})

    assert_equal(loaded("y")(values(3)), values(3) * 3)
    with pytest.raises(ck.InvalidArgument, match="names the output 'z'"):
        loaded("y, z")(values(3))


def test_an_implementation_replaces_it_but_for_reference(backend):
    increment = plus_one(by=5)
    expected = IMAGE + (1 if backend == "reference" else 5)
    assert_equal(increment(IMAGE, backend=backend), expected)
    assert_equal(ck.compile(lambda x: increment(x), backend=backend)(IMAGE), expected)


def test_check_holds_an_implementation_to_the_definition(compiling_backend):
    assert ck.check(plus_one(by=1), [IMAGE], backends=[compiling_backend]).ok
    wrong = plus_one(by=1.01)
    report = ck.check(lambda x: wrong(x) * 0, [IMAGE], backends=[compiling_backend])
    assert not report.ok and "the implementation of increment differs" in str(report)


def test_check_sees_an_implementation_of_another_shape():
    increment = plus_one(by=1)
    increment.implementation("cpu")(lambda x: x[0] + 1)
    assert "it gives Spec((2, 5, 6)" in str(ck.check(increment, [IMAGE], backends=["cpu"]))


def test_check_and_compare_take_attributes_by_partial():
    subject = partial(range_pool, kernel_shape=2)
    assert ck.check(subject, [IMAGE], backends=["cpu"]).ok
    assert ck.compare(subject, [IMAGE], backends=["cpu"]).rows["cpu"].error == 0
    assert ck.compare(plus_one(by=2), [IMAGE], backends=["cpu"]).rows["cpu"].error > 0.1


def test_errors_begin_with_its_name():
    with pytest.raises(ck.InvalidArgument, match=r"^range_pool: .*kernel_shape"):
        range_pool(IMAGE)
    with pytest.raises(ck.InvalidArgument, match=r"^range_pool: max_pool: .*window spans 9"):
        range_pool(IMAGE, kernel_shape=9)
    with pytest.raises(ck.InvalidArgument, match=r"implementation gets \('reference',\)"):
        range_pool.implementation("reference")
    with pytest.raises(ck.InvalidArgument, match="it returns None"):
        ck.operator(lambda x: None)(IMAGE)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(range_pool)) is range_pool


def test_a_model_may_be_called_in_a_trace(backend):
    loaded = ck.load(parsed("(float[n, 3] x, float[3] w) => (float[] y) { y = Mul(x, w) }"), backend="cpu")
    halved = ck.compile(lambda x: x / 2, backend="cpu")
    model = ck.compile(lambda x: halved(loaded(x + 1, np.arange(3.0))), backend=backend)
    for x in values(2, 3), values(4, 3):
        assert_close(model(x), (x + 1) * np.arange(3, dtype="f4") / 2)
    with pytest.raises(ck.InvalidArgument, match="the input 'x' has shape"):
        model(values(2, 2))


@ck.operator
def applying(x, *, function):
    return function(x)


class Gain:
    def __init__(self, gain, lock=None):
        self.gain, self.lock = gain, lock

    def __call__(self, x):
        return x * self.gain

    def __repr__(self):
        return "a gain"


def gain_kernel(gain):
    @ck.kernel
    def times(x, y):
        y[lang.index()] = x[lang.index()] * gain

    return partial(times, out=ck.Spec((3,), "float32"))


@pytest.mark.parametrize(
    "make",
    [
        Gain,
        gain_kernel,
        lambda gain: Gain(gain, threading.Lock()),
        lambda gain: Gain(ck.tensor(np.float32(gain), backend="reference")),
        lambda gain: ck.operator(lambda x: x * gain),
        lambda gain: ck.compile(lambda x: x * gain, backend="reference"),
    ],
)
def test_attributes_that_print_alike_have_their_own_plans(make):
    for gain in 2, 3:
        assert_equal(applying(values(3), function=make(gain), backend="reference"), values(3) * gain)


def test_an_attribute_counts_by_what_it_holds_now(monkeypatch):
    plans, function = recorded_plans(monkeypatch), Gain(0)
    for function.gain in 5, 7, 5:
        assert_equal(applying(values(3), function=function, backend="reference"), values(3) * function.gain)
    assert len(plans) == 2


def test_a_later_implementation_reaches_the_operators_that_call_it():
    inner = ck.operator(lambda x: x * 2)
    outer = ck.operator(lambda x: -inner(x))
    assert_equal(outer(values(3), backend="cpu"), values(3) * -2)
    inner.implementation("cpu")(lambda x: x * 5)
    assert_equal(outer(values(3), backend="cpu"), values(3) * -5)


def test_an_implementation_with_other_parameters_is_named():
    scaled = ck.operator(lambda x, *, gain=2: x * gain)
    scaled.implementation("cpu")(lambda x, *, factor=2: x * factor)
    with pytest.raises(ck.InvalidArgument, match=r"takes \(x, \*, factor=2\); expected .*gain=2"):
        scaled(values(3), backend="cpu")


def test_a_free_size_among_its_arguments_is_a_number(monkeypatch):
    @ck.operator
    def stretched(x, offset, *, gain, shape):
        return (x * gain + offset).reshape(shape)

    def function(x):
        return stretched(x, x.shape[0], gain=x.size, shape=(size for size in x.shape[::-1]))

    net, plans = ck.compile(function, backend="reference"), recorded_plans(monkeypatch)
    for rows in 2, 3, 4, 5:
        x = np.arange(rows * 3, dtype="f4").reshape(rows, 3)
        assert_equal(net(x), (x * x.size + rows).reshape(3, rows))
    assert len(plans) == 2


@ck.kernel
def compacted(x, kept, count, *, backwards, step):
    (i,) = lang.index()
    if (x[x.shape[0] - 1 - i] if backwards else x[i]) > 0:
        kept[lang.atomic_add(count, 0, step)] = x[x.shape[0] - 1 - i] if backwards else x[i]


@pytest.mark.parametrize("step", [1, 2])
def test_check_allows_an_implementation_another_order_of_its_atomics_but_no_other_count(step):
    def launch(x, **scalars):
        kept, count = compacted(x, out=(ck.Spec((8,), "f4"), ck.Spec((1,), "i4")), grid=x.shape, **scalars)
        return kept[::-1] + count.astype("f4"), count

    positives = ck.operator(lambda x: launch(x, backwards=False, step=1))
    positives.implementation("cpu")(lambda x: launch(x, backwards=True, step=step))
    assert ck.check(positives, [np.float32([1, -2, 3, 4])], backends=["cpu"]).ok == (step == 1)
