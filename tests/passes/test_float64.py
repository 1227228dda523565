"""float64 in the middle of a model, on a backend that has none."""

from dataclasses import replace

import numpy as np
import pytest

import crosskern as ck
from crosskern.runtime import selection
from tests.arrays import INT64_MAX, INT64_MIN, assert_equal, floats, values
from tests.models import parsed

TENTH = np.float32(0.1)
X = floats([0, -0.0, TENTH, np.nextafter(TENTH, 0), -TENTH, 2.5, -3.5, 3e38, 1e-30, np.inf, -np.inf, np.nan])
K = np.array(
    [0, -1, 2**24 + 1, 2**53 + 1, 2**53 + 3, -(2**53) - 1, 2**62 + 513, INT64_MAX, INT64_MIN, 7, 8, 2**31]
)
HEAD = """(float[n] x, int64[n] k) => (y) <double tenth = {0.1}, double huge = {1e300},
    double tiny = {1e-300},
    double half = {7.5}, double odd = {16777217}, double[12] row = {0,0,0.1,0.1,-0.1,2.5,1,1e300,0,1,1,1},
    int64[3] at = {4, 2, 3}, int64[1] two = {2}, int64[1] zero = {0}>"""
WIDEN = "d = Cast<to=11>(x) w = Cast<to=11>(k) "

EXACT = [
    *(f"y = Cast<to={code}>({name})" for code in (1, 2, 6, 7, 9, 10) for name in "dw"),
    *(
        f"y = {comparison}({a}, {b})"
        for comparison in ("Less", "GreaterOrEqual", "Equal")
        for a, b in (("d", "tenth"), ("row", "d"), ("huge", "d"), ("d", "tiny"), ("w", "half"), ("odd", "w"))
    ),
    "y = IsInf(d)",
    "y = IsNaN(d)",
    "i = Cast<to=6>(k) e = Cast<to=11>(i) y = Less(e, w)",
    "a = Abs(w) m = Min(a, odd) y = Cast<to=7>(m)",
    "f = Floor(d) m = Max(f, half) y = Cast<to=6>(m)",
    "c = Less(d, half) s = Where(c, d, huge) y = Cast<to=1>(s)",
    "p = Mul(d, half) y = Cast<to=1>(p)",
    "g = Gather(w, at) c = Concat<axis=0>(g, w) y = Cast<to=7>(c)",
    "c = Concat<axis=0>(d, row) y = Cast<to=1>(c)",
    "y = ArgMin(d)",
    "v, y = TopK(d, two)",
    # Through a cut in the graph, and in shape arithmetic.
    "c = Less(d, half) i = NonZero(c) g = Gather(w, i) y = Cast<to=7>(g)",
    "s = Shape(x) c = Concat<axis=0>(s, two) e = Cast<to=11>(c) r = Sqrt(e) y = Cast<to=1>(r)",
]
ROUNDED = {
    "e = Exp(d) y = Cast<to=1>(e)": "Exp",
    "p = Mul(d, tenth) y = Cast<to=1>(p)": "Mul",
    "p = Mul(d, d) y = Less(p, d)": "Less",
    "s = Add(w, d) y = Cast<to=1>(s)": "Add",
    "s = ReduceSum(d) y = Cast<to=1>(s)": "ReduceSum",
    "s = MatMul(w, d) y = Cast<to=1>(s)": "MatMul",
    "a = Squeeze(zero) s = CumSum(w, a) y = Cast<to=7>(s)": "CumSum",
    "s = Softmax(d) y = Cast<to=1>(s)": "Softmax",
    """i = Unsqueeze(d, zero) j = Unsqueeze(i, zero)
    p = AveragePool<kernel_shape=[2]>(j) y = Cast<to=1>(p)""": "AveragePool",
    """c = Size(x) l, o = Loop(c, "", tenth)
    <body = b (int64 i, bool c, double s) => (bool c, double t, double u)
        { e = Gather(d, i) t = Add(s, e) u = Neg(t) }> m = Mul(o, l) y = Cast<to=1>(m)""": "Add",
}  # fmt: skip


def graph(nodes):
    return parsed(f"{HEAD} {{ {WIDEN} {nodes} }}")


@pytest.mark.parametrize("nodes", EXACT)
def test_what_can_be_exact_is(nodes, gpu):
    model = ck.load(graph(nodes), backend=gpu, math="strict")
    assert_equal(model(X, K), ck.load(graph(nodes), backend="reference")(X, K))


@pytest.mark.parametrize("nodes", ROUNDED)
def test_the_rest_is_rounded_only_under_fast_math(nodes, gpu):
    feeds = {"x": values(12), "k": np.arange(12)}
    model = ck.load(graph(nodes), backend=gpu)
    expected = ck.load(graph(nodes), backend="reference").run(feeds)["y"]
    np.testing.assert_allclose(model.run(feeds)["y"], expected, 1e-5, 1e-6, strict=True)
    notes = [line for line in model.explain(feeds).splitlines() if "float64 is rounded to float32 in" in line]
    assert f"{ROUNDED[nodes]} node" in " ".join(notes)
    assert ck.check(model, feeds, backends=[gpu]).ok
    with pytest.raises(ck.Unsupported, match=f"{gpu} has no float64, and rounds it to float32 only"):
        ck.load(graph(nodes), backend=gpu, math="strict").run(feeds)


def test_auto_takes_a_gpu_only_where_it_is_exact(monkeypatch):
    monkeypatch.setitem(selection.found, "webgpu", [replace(selection.named("webgpu"), is_software=False)])
    exact, rounded = (ck.load(graph(nodes)) for nodes in (EXACT[0], next(iter(ROUNDED))))
    assert (exact.backend, rounded.backend) == ("webgpu", "cpu")
    assert "rounded" not in exact.explain({"x": X, "k": K})


def test_a_compiled_function_follows_the_same_rule(gpu):
    def wide(x):
        return ck.ops.cast(ck.ops.exp(ck.ops.cast(x, to="float64")), to="float32")

    np.testing.assert_allclose(ck.compile(wide, backend=gpu)(values(5)), np.exp(values(5)), 1e-6)
    with pytest.raises(ck.Unsupported, match="no float64"):
        ck.compile(wide, backend=gpu, math="strict")(values(5))


@pytest.mark.parametrize(
    "text", ["(double[n] x) => (y) { y = Cast<to=1>(x) }", "(float[n] x) => (y) { y = Cast<to=11>(x) }"]
)
def test_an_input_or_an_output_is_never_rounded(text, gpu):
    with pytest.raises(ck.Unsupported, match="no float64"):
        ck.load(parsed(text), backend=gpu)
