"""A loop of fixed shapes costs no Python for each turn. `reference` runs each from Python."""

import sys

import numpy as np
import pytest

import crosskern as ck
from bench.networks import recurrent
from crosskern.gpu import host, watchdog
from crosskern.runtime import repeats
from crosskern.runtime.stages import Opaque
from tests.arrays import assert_close, assert_equal, values
from tests.models import parsed

# As Keras exports a layer: the weights and the inputs are carried, and a count in the body ends it.
KERAS = """(float[n, 4] x) => (float[m, 4] y, float[4] last, float[4, 4] same)
    <int64 most = {9223372036854775807}, int64 zero = {0}, int64 one = {1}, float[4] h = {0, 1, 2, 3},
     float[4, 4] w = {0.5, 0, 0, 0.25, 0, 0.5, 0, 0, -0.25, 0, 0.5, 0, 0, 0, 0, 0.5}> {
    shape = Shape(x)
    n = Gather(shape, zero)
    any = Less(zero, n)
    t, same, end, last, y = Loop <body = b (int64 i, bool c, int64 t0, float[4, 4] w0, int64 n0, float[4] h0)
        => (bool go, int64 t1, float[4, 4] w1, int64 n1, float[4] h1, float[4] out) {
        row = Gather(x, t0)
        product = MatMul(h0, w0)
        h1 = Add(product, row)
        out = Identity(h1)
        t1 = Add(t0, one)
        go = Less(t1, n0)
        w1 = Identity(w0)
        n1 = Identity(n0)
    }> (most, any, zero, w, n, h)
}"""
# Its states trade places, and one becomes a tensor from outside. It outputs a state, the turn and a constant.
SHUFFLE = """(int64 n, float[k] x, float[k] z)
    => (float[] a, float[] b, float[] c, float[] d, int64[] e, float[] f)
    <float two = {2}> {
    a, b, c, d, e, f = Loop <body = b (int64 i, bool go, float[] p, float[] q, float[] r)
        => (bool go, float[] q, float[] sum, float[] outer, float[] p, int64 i, float same) {
        outer = Mul(z, two)
        part = Add(p, q)
        sum = Sub(part, r)
        same = Identity(two)
    }> (n, "", x, z, x)
}"""
LOOKUP = """(int64 n, float[k] x) => (float[] y) {
    y = Loop <body = b (int64 i, bool go) => (bool go, float item) { item = Gather(x, i) }> (n, "")
}"""


def stages(model):
    return [type(stage) for stage in model._executors[0].plans[0].stages]


def calls_of(function, *arguments):
    """But for those that ask a GPU whether it is done."""
    for _ in range(2):  # the first repeat prepares the later ones
        function(*arguments)
    events, profiler = [], sys.getprofile()

    def note(frame, *_):
        while frame and frame.f_code is not host.wait_until.__code__:
            frame = frame.f_back
        events.extend([] if frame else [1])

    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(profiler)
    return len(events)


@pytest.mark.parametrize(
    "proto", [recurrent.layers("LSTM", 8, 1, 2), recurrent.layers("GRU", 8, 1, 1), recurrent.scan(8)]
)
def test_more_turns_take_no_more_python(proto, compiling_backend, monkeypatch):
    monkeypatch.setattr(watchdog, "BUDGET", 2**50)  # or else a slow GPU's turns take several submits
    model, short, long = ck.load(proto, backend=compiling_backend), values(10, 3, 8), values(500, 3, 8)
    for x in short, long:
        assert_close(model(x), ck.load(proto, backend="reference")(x), scale=10)
    assert calls_of(model, long) < calls_of(model, short) + 100


def test_weights_that_a_loop_carries_unchanged_are_constants(compiling_backend):
    ours, theirs = (ck.load(parsed(KERAS), backend=backend) for backend in (compiling_backend, "reference"))
    for count in 5, 1, 0, 1500:  # the last takes several native calls
        assert_close(ours(values(count, 4)), theirs(values(count, 4)), scale=10)
    [loop] = (stage for stage in ours._executors[0].plans[0].stages if isinstance(stage, repeats.Repeat))
    body = loop.program.body if compiling_backend == "cpu" else loop.program.forms[0].blueprint
    assert loop.states == 3 and body.constants


@pytest.mark.parametrize("size", [0, 3])
def test_states_may_trade_places_or_come_from_outside(size, compiling_backend):
    ours, theirs = (ck.load(parsed(SHUFFLE), backend=backend) for backend in (compiling_backend, "reference"))
    x, z = np.arange(size, dtype="float32"), np.ones(size, "float32")
    for count in 6, 7, 2:
        assert_equal(ours(np.int64(count), x, z), theirs(np.int64(count), x, z))
    assert repeats.Repeat in stages(ours)
    assert_equal((x, z), (np.arange(size, dtype="float32"), np.ones(size, "float32")))


def test_a_fault_in_a_late_turn_is_raised_and_the_model_stays_usable(compiling_backend):
    model = ck.load(parsed(LOOKUP), backend=compiling_backend)
    assert_equal(model(np.int64(9), values(9)), values(9))
    with pytest.raises(ck.InvalidArgument, match=r"Gather.*Loop.*out of range"):
        model(np.int64(2000), values(1100))
    assert_equal(model(np.int64(5), values(9)), values(9)[:5])
    assert model(np.int64(0), values(0)).shape == (0,)


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_share_a_turn_and_change_no_bit(threads):
    proto, x = recurrent.layers("LSTM", 128, 1, 2), values(40, 3, 128)
    assert_equal(*(ck.load(proto, backend="cpu", threads=count)(x) for count in (threads, 1)))


def test_the_inputs_product_is_not_kept_apart_from_its_bias():
    model = ck.load(recurrent.layers("LSTM", 32, 1, 1), backend="cpu")
    model(values(200, 1, 32))
    before = model._executors[0].plans[0].stages[0].graph
    assert sum(node.output.size > 32 for node in before.nodes) == 1


def test_an_endless_one_is_refused(compiling_backend, monkeypatch):
    monkeypatch.setattr(repeats, "MOST_TURNS", 50)
    with pytest.raises(ck.Unsupported, match=r"Loop.*not ended after 50 turns"):
        ck.load(parsed(KERAS), backend=compiling_backend)(values(60, 4))


def test_a_body_that_reads_its_turn_is_run_from_python():
    proto = parsed("""(int64 n, float[k] x) => (float[] y) <int64[1] one = {1}> {
        y = Loop <body = b (int64 i, bool go) => (bool go, float[] pair) {
            start = Reshape(i, one)
            end = Add(start, one)
            pair = Slice(x, start, end)
        }> (n, "")
    }""")
    model = ck.load(proto, backend="cpu")
    assert_equal(model(np.int64(6), values(6)), values(6)[:, None])
    assert Opaque in stages(model)
