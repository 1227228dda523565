"""Calling a user's kernel: its arguments, and all the places where it works."""

import enum
import linecache
import pickle
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

import crosskern as ck
from crosskern import lang, ops
from crosskern.api import kernels
from examples.kernels import histogram, matmul, median
from tests import variants
from tests.arrays import assert_close, assert_equal, values
from tests.models import parsed


def like(x):
    return ck.Spec(x.shape, x.dtype)


@ck.kernel
def scaled(x, y, *, factor=2.0):
    y[lang.index()] = x[lang.index()] * factor


@ck.kernel
def sign_and_size(x, is_negative, size):
    (i,) = lang.index()
    if x[i] < 0:
        is_negative[i] = True
    size[x.shape[0] - 1 - i] = abs(x[i])


@ck.kernel
def counting(y, *, first):
    (i,) = lang.index()
    y[i] = first + i


def medians(x):
    return np.median(np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), (3, 3)), (2, 3)).astype(
        x.dtype
    )


def test_the_examples(backend):
    x = values(18, 21)
    x[3, 4] = np.nan
    assert_equal(median(x, backend=backend), medians(x))
    counts = np.histogram(x[x < 2], 16, (-2, 2))[0].astype("int32")
    assert_equal(histogram(x, bins=16, low=-2, high=2, backend=backend), counts)
    a, b = values(5, 19), values(19, 18, seed=1)
    assert_close(matmul(a, b, backend=backend), a @ b, scale=10)


def test_the_examples_with_guarded_buffers_on_the_least_device(baseline):
    a = values(5, 19)
    assert_equal(median(a, backend=baseline), medians(a))
    assert_close(matmul(a, a.T, backend=baseline), a @ a.T, scale=10)


def test_several_outputs_start_as_zeros(variant):
    x = values(37)
    is_negative, size = sign_and_size(
        x, out=(ck.Spec((37,), bool), ck.Spec((40,), "float16")), backend=variant
    )
    assert_equal(is_negative, x < 0)
    assert_equal(size, np.pad(abs(x)[::-1], (0, 3)).astype("float16"))


def test_either_output_may_be_all_that_is_used(backend):
    def function(x):
        signs, sizes = sign_and_size(x + 0, out=(ck.Spec(x.shape, bool), like(x)))
        return ops.nonzero(signs), sizes * 2

    x = values(9)
    where, sizes = ck.compile(function, backend=backend)(x)
    assert_equal(where, np.array(np.nonzero(x < 0)))
    assert_equal(sizes, abs(x)[::-1] * 2)


def test_arrays_and_tensors_of_any_strides(backend):
    x = values(6, 8)
    for odd in x[::-1, ::2], x.T, np.broadcast_to(x[0], (3, 8)), x.astype(">f4"):
        assert_equal(scaled(odd, out=like(odd), backend=backend), odd.astype("f4") * 2)
    result = scaled(ck.tensor(x, backend=backend), out=like(x))
    assert result.backend == backend
    assert_equal(result.numpy(), x * 2)
    traced = ck.compile(lambda x: scaled(x.T[::-2, 1:], out=ck.Spec((4, 5), "f4")), backend=backend)
    assert_equal(traced(x), x.T[::-2, 1:] * 2)


def test_no_inputs_no_axes_and_no_threads(backend):
    first = np.int64(2**40)
    assert_equal(counting(out=ck.Spec((3,), "int64"), first=first, backend=backend), first + np.arange(3))
    assert_equal(scaled(3.0, out=ck.Spec((), "f4"), backend=backend), np.array(6, "f4"))
    assert_equal(counting(out=ck.Spec((3,), "int32"), grid=(0,), first=1, backend=backend), np.zeros(3, "i4"))
    assert scaled(values(0, 3), out=ck.Spec((0, 3), "f4"), backend=backend).shape == (0, 3)


def test_one_plan_serves_every_value_of_a_scalar(backend, monkeypatch):
    x = values(5, 2)
    scaled(x, out=like(x), factor=1.0, backend=backend)
    monkeypatch.setattr(kernels, "emit", None)
    for factor in -3.5, 0.0, np.inf:
        assert_equal(scaled(x, out=like(x), factor=factor, backend=backend), x * np.float32(factor))


def test_one_plan_serves_every_free_size(backend):
    def function(x):
        return matmul(x, x.T) + ops.cast(
            counting(out=ck.Spec(x.shape[:1], "int32"), first=x.shape[0]), to="f4"
        )

    model = ck.compile(function, backend=backend)
    for rows in 2, 3, 17, 5:
        x = values(rows, 4)
        assert_close(model(x), x @ x.T + np.arange(rows, 2 * rows, dtype="f4"), scale=10)
    assert len(model._executors[0].plans) == 2


def test_a_constant_may_be_any_value_or_function(backend):
    def cube(value):
        return value**3

    @ck.kernel
    def taps(x, y, *, offsets: lang.Const, then: lang.Const = abs, axis: "lang.Const" = "rows"):
        i, j = lang.index()
        for offset in lang.unroll(offsets):
            y[i, j] += then(x[i + offset, j] if axis == "rows" else x[i, j + offset])

    x, out = values(4, 4, dtype="int32") % 50, ck.Spec((2, 2), "int32")
    assert_equal(taps(x, out=out, offsets=[0, 2], backend=backend), x[:2, :2] + x[2:, :2])
    assert_equal(taps(x, out=out, offsets=(1,), then=cube, axis="columns", backend=backend), x[:2, 1:3] ** 3)


def test_what_it_closes_over_is_read_at_the_first_call(backend):
    @ck.kernel
    def look_up(y):
        (i,) = lang.index()
        y[i] = table[i, 1] * settings.gain + steps[i]

    table, settings, steps = np.arange(6).reshape(3, 2), SimpleNamespace(gain=10), [1, 2, 3]
    expected = np.array([11, 32, 53], "int32")
    assert_equal(look_up(out=like(expected), backend=backend), expected)
    table[:], settings.gain, steps[0] = 0, 0, 0
    assert_equal(look_up(out=ck.Spec((2,), "int64"), backend=backend), expected[:2].astype("int64"))


def test_tuples_and_enums_compare_by_value(backend):
    Mode, odd = enum.IntEnum("Mode", "ADD SUBTRACT"), {1, 3}

    @ck.kernel
    def matching(y, *, mode):
        i, j = lang.index()
        y[i, j] = (lang.index() == (1, 2)) + 2 * (j in odd) + 4 * ((i, j) not in ((0, 0), (1, 1)))
        y[i, j] += 8 * (y.shape != (2, 4)) + 16 * (mode == Mode.SUBTRACT) + 32 * (i == Mode.ADD)

    found = matching(out=ck.Spec((2, 4), "int32"), mode=Mode.SUBTRACT, backend=backend)
    assert found.tolist() == [[16, 22, 20, 22], [52, 50, 53, 54]]


def test_a_helper_reads_the_attributes_of_an_object_that_it_is_passed():
    settings = SimpleNamespace(gain=2, bias=1)

    def amplified(config, value):
        return config.gain * value

    @ck.kernel
    def amplify(y, *, other: lang.Const, last: lang.Const):
        y[0] = last(other, amplified(settings, 1) + amplified(other, 10))

    for each in amplify, pickle.loads(pickle.dumps(amplify)):
        options = {"other": SimpleNamespace(gain=3, shift=100), "last": lambda config, v: v + config.shift}
        assert each(out=ck.Spec((1,), "int32"), backend="reference", **options).tolist() == [132]


def test_a_table_keeps_what_only_int64_holds():
    table = np.array([[1, -(2**40)]])

    @ck.kernel
    def look_up(y):
        (i,) = lang.index()
        y[i] = table[0, i] * (table.size + table.ndim)

    assert_equal(look_up(out=ck.Spec((2,), "int64"), backend="reference"), table[0] * 4)


def test_lambdas_may_share_a_line():
    @ck.kernel
    def composed(y, *, steps: lang.Const):
        y[0] = steps[0](steps[1](steps[2](1)))

    steps = lambda v: v + 1, lambda v: v * 10, (lambda k: lambda v: v - k)(5)
    assert composed(out=ck.Spec((1,), "int32"), steps=steps, backend="reference").tolist() == [-39]


def test_a_keyword_for_a_positional_parameter_is_not_ignored():
    @ck.kernel
    def fill(y, value=3):
        y[0] = value

    with pytest.raises(ck.InvalidArgument, match=r"^fill: value is given by name.*after a `\*`"):
        fill(out=ck.Spec((1,), "int32"), value=5)


def test_check_takes_a_kernels_inputs_by_name():
    @ck.kernel
    def take(x, where, y):
        y[lang.index()] = x[where[lang.index()]]

    inputs = {"where": np.int32([2, 0]), "x": values(3)}
    assert ck.check(partial(take, out=ck.Spec((2,), "float32")), inputs, backends=["cpu"]).ok


def test_a_size_as_an_input_is_int32_also_once_it_is_free():
    net = ck.compile(
        lambda x: scaled(x.shape[0], out=ck.Spec((), "int64"), factor=2**30), backend="reference"
    )
    assert [net(values(size)).item() for size in (4, 5, 8)] == [0, 2**30, 0]


def test_in_custom_ops(backend):
    proto = parsed("(float[n, 3] x) => (float[] y) { t = mine.Scaled<factor=3.0>(x) y = Relu(t) }")
    custom_ops = {"mine::Scaled": lambda x, *, factor: scaled(x, out=like(x), factor=factor)}
    model = ck.load(proto, backend=backend, custom_ops=custom_ops)
    for x in values(2, 3), values(5, 3):
        assert_equal(model(x), np.maximum(x * 3, 0))


CELL = """
import math
import crosskern as ck
from crosskern import lang

def root(value):
    return math.sqrt(value) + BIAS

BIAS = 1

@ck.kernel
def roots(x, y):
    (i,) = lang.index()
    y[i] = root(x[i])
"""


def test_one_from_a_notebooks_cell_pickles_with_its_source(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(CELL), None, CELL.splitlines(True), "<cell 1>"))
    exec(compile(CELL, "<cell 1>", "exec"), cell := {"__name__": "__main__"})
    script = """
import pickle, sys, numpy as np, crosskern as ck
roots = pickle.load(sys.stdin.buffer)
for backend in "reference", "cpu":
    print(roots(np.float32([4, 9]), out=ck.Spec((2,), "f4"), backend=backend))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(cell["roots"]), capture_output=True
    )
    assert done.stdout.split() == [b"[3.", b"4.]"] * 2, done.stderr


def test_a_pickle_carries_the_source_of_the_functions_that_were_passed_as_constants(monkeypatch):
    text = f"""{CELL}
@ck.kernel
def applied(x, y, *, function: lang.Const):
    y[lang.index()] = function(x[lang.index()])

def twice(x):
    return applied(x, out=ck.Spec(x.shape, x.dtype), function=lambda value: 2 * root(value))
"""
    with monkeypatch.context() as notebook:
        notebook.setitem(linecache.cache, "<cell 2>", (len(text), None, text.splitlines(True), "<cell 2>"))
        exec(compile(text, "<cell 2>", "exec"), cell := {"__name__": "__main__"})
        net = ck.compile(cell["twice"], backend="reference")
        assert net(np.float32([1])).tolist() == [4]
        sent = cloudpickle.dumps(net)
    assert pickle.loads(sent)(np.float32([4, 9])).tolist() == [6, 8]


def test_one_without_source_says_so():
    with pytest.raises(ck.Unsupported, match=r"source of root is not in .* a file or a notebook"):
        exec(CELL.replace("def root(", "@ck.kernel\ndef root("), {})


def test_an_array_past_one_buffer_is_unsupported(gpu):
    x = values(3000)
    with pytest.raises(ck.Unsupported, match=r"^scaled: .*limit of 4,096"):
        scaled(x, out=like(x), backend=variants.with_limit(gpu, 4096))


def test_explain_shows_source_in_the_users_names(gpu):
    text = ck.compile(lambda x: median(x), backend=gpu).explain({"x": values(4, 4)}, source=True)
    assert "step 1: median_3x3 in median" in text
    assert "filtered_1[" in text and "down_1 = " in text


X, OUT = values(4), ck.Spec((4,), "f4")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([X], {}, "out is None"),
        ([X], {"out": X}, "expected a crosskern.Spec"),
        ([X], {"out": ck.Spec(("n",), "f4")}, "out's shape is"),
        ([X, X], {"out": OUT}, "2 inputs and 1 outputs"),
        ([X], {"out": OUT, "gain": 1}, "gain"),
        ([X], {"out": OUT, "factor": X}, "factor is .* expected a number"),
        ([X], {"out": OUT, "factor": 2**31}, "does not fit int32"),
        ([X], {"out": OUT, "factor": 1e300}, "does not fit float32"),
        ([2**31], {"out": OUT}, "input 0 is 2147483648, which does not fit int32"),
        ([X], {"out": OUT, "grid": (-1,)}, "grid is"),
        ([X], {"out": OUT, "grid": (2**16, 2**16)}, "counts its threads in int32"),
        ([X], {"out": ck.Spec((2**31,), bool), "grid": (1,)}, "counts its elements in int32"),
        ([X], {"out": OUT, "workgroup": (3,)}, "multiples of the workgroup"),
        ([X], {"out": OUT, "workgroup": (2, 2)}, "expected 1 sizes"),
        ([X], {"out": OUT, "grid": (512,), "workgroup": (512,)}, "1 to 256 threads"),
        ([X.astype("f8")], {"out": OUT}, "float64"),
    ],
)
def test_a_bad_call(arguments, keywords, message):
    with pytest.raises(ck.Error, match=f"^scaled: .*{message}"):
        scaled(*arguments, **keywords)


def test_a_bad_signature():
    with pytest.raises(ck.InvalidArgument, match=r"^kernel: .*takes grid"):
        ck.kernel(lambda x, *, grid: None)
    with pytest.raises(ck.InvalidArgument, match=r"^kernel: function is 3"):
        ck.kernel(3)
    with pytest.raises(ck.InvalidArgument, match="only in the body of a kernel"):
        lang.index()
