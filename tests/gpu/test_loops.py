"""A GPU runs a loop of fixed shapes in one kernel if it can, and otherwise repeats its dispatches."""

import numpy as np
import pytest

import crosskern as ck
from bench.networks import recurrent
from crosskern import ops
from crosskern.gpu import loops, watchdog
from crosskern.runtime import repeats, selection
from tests import variants
from tests.arrays import assert_close, assert_equal, values
from tests.models import parsed
from tests.runtime.test_native_loops import KERAS, LOOKUP, calls_of, stages


@pytest.fixture
def gpu(gpu, monkeypatch):
    """A loop's form depends on the number of cores."""
    device = selection.named(gpu).gpu
    monkeypatch.setattr(device, "_speeds", device.speeds._replace(cores=16))
    return gpu


def forms_used(model):
    found = [stage for stage in model._executors[0].plans[0].stages if isinstance(stage, repeats.Repeat)]
    return {n for stage in found for n, form in enumerate(stage.program.forms) if form.blueprint.sources}


def assert_right(model, proto, *inputs):
    assert_close(model(*inputs), ck.load(proto, backend="reference")(*inputs), scale=10)


@pytest.mark.parametrize(("kind", "units"), [("LSTM", 128), ("GRU", 7), ("RNN", 300)])
def test_a_small_layer_is_one_kernel_at_any_length_and_batch(gpu, kind, units):
    model = ck.load(proto := recurrent.layers(kind, units, 1, 2), backend=gpu)
    for steps, batch in (7, 3), (12, 1):
        assert_right(model, proto, values(steps, batch, units))
    assert forms_used(model) == {1}


def test_more_weights_than_a_core_should_read_take_repeated_dispatches(gpu, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_WEIGHTS", 8 * 32)
    model = ck.load(proto := recurrent.layers("LSTM", 8, 1, 1), backend=gpu)
    assert_right(model, proto, values(9, 1, 8))
    assert forms_used(model) == {1}
    short, long = (values(steps, selection.named(gpu).gpu.speeds.cores + 1, 8) for steps in (9, 200))
    for x in short, long:
        assert_right(model, proto, x)
    assert forms_used(model) == {0, 1}
    monkeypatch.setattr(watchdog, "BUDGET", 2**50)
    assert calls_of(model, long) < calls_of(model, short) + 200


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lengths_peepholes_and_two_products_in_a_turn(gpu, dtype):
    def layers(x, lengths):
        w, r, p = (values(2, *shape, dtype=dtype) / 4 for shape in ((24, 4), (24, 6), (18,)))
        return (
            *ops.lstm(x, w, r, None, lengths, p=p, direction="bidirectional", return_y_c=True),
            ops.gru(x, w[:, :18], r[:, :18], None, lengths, direction="bidirectional"),
        )

    inputs = values(9, 3, 4, dtype=dtype), np.int32([9, 0, 4])
    assert_close(*(ck.compile(layers, backend=name)(*inputs) for name in (gpu, "reference")), scale=10)


def test_rows_that_meet_are_not_taken_apart(gpu):
    proto = parsed("""(float[n, 4, 4] x, float[4, 4] h) => (float[4, 4] last, float[n, 4, 4] y) {
        last, y = Scan <num_scan_inputs = 1, body = step (float[] h, float[] x) => (float[] new, float[] z) {
            turned = Transpose(h)
            new = Add(turned, x)
            z = Identity(new)
        }> (h, x)
    }""")
    assert_right(model := ck.load(proto, backend=gpu), proto, values(9, 4, 4), values(4, 4))
    assert forms_used(model) == {0}


@pytest.mark.parametrize("proto", [recurrent.scan(4), parsed(KERAS)], ids=["counted", "conditional"])
def test_a_turn_at_a_time_changes_no_bit(gpu, proto, monkeypatch):
    x = values(40, 3, 4) if len(proto.graph.output) == 1 else values(40, 4)
    whole = ck.load(proto, backend=gpu)(x)
    monkeypatch.setattr(watchdog, "BUDGET", 1)
    monkeypatch.setattr(selection.named(gpu).gpu, "speedup", 1)
    assert_equal(ck.load(proto, backend=gpu)(x), whole)


@pytest.mark.parametrize("count", [15, 16, 17, 70])
def test_a_conditional_loop_may_fill_its_stacks_many_times(gpu, count, monkeypatch):
    monkeypatch.setattr(loops, "_RING_BYTES", 16 * 16)
    assert_right(ck.load(proto := parsed(KERAS), backend=gpu), proto, values(count, 4))


def test_stacks_may_be_larger_than_a_buffer_and_a_larger_turn_is_run_from_python(gpu):
    proto = parsed("""(int64 n, float[k] x) => (float[] last, float[] y) {
        last, y = Loop <body = b (int64 i, bool go, float[] h) => (bool go, float[] new, float[] h) {
            new = Add(h, x)
        }> (n, "", x)
    }""")
    model = ck.load(proto, backend=variants.with_limit(gpu, 4096))
    for size, is_native in (100, True), (1500, False):
        assert_right(model, proto, np.int64(25), values(size))
        assert (repeats.Repeat in stages(model)) == is_native


def test_a_long_loop_is_not_cut_short(gpu):
    x = values(20_000)
    assert_equal(ck.load(parsed(LOOKUP), backend=gpu)(np.int64(x.size), x), x)
    assert_right(ck.load(proto := recurrent.scan(4), backend=gpu), proto, values(9000, 1, 4) / 8)


def test_a_fault_before_a_loop_or_in_its_one_kernel_is_raised(gpu):
    proto = parsed("""(int64 n, float[k, 4] x, int64 at) => (float[4] last) {
        first = Gather(x, at)
        last = Loop <body = b (int64 i, bool go, float[] h) => (bool go, float[] new) {
            row = Gather(x, i)
            new = Add(h, row)
        }> (n, "", first)
    }""")
    model, x = ck.load(proto, backend=gpu), values(9, 4)
    assert_right(model, proto, np.int64(9), x, np.int64(1))
    assert forms_used(model) == {1}
    for turns, at, culprit in (10, 1, "Gather.*Loop"), (9, 9, "Gather"):
        with pytest.raises(ck.InvalidArgument, match=f"{culprit}.*out of range"):
            model(np.int64(turns), x, np.int64(at))


@pytest.mark.exhaustive
def test_a_loop_whose_product_leaves_threads_idle_is_not_cut_short(monkeypatch):
    """Just over half of them have columns, so each goes through the whole depth."""
    monkeypatch.setattr(watchdog, "BUDGET", 2**50)
    proto = parsed("""(int64 n, float[1, 1028] h, float[500, 1028] w) => (float[1, 1028] last) {
        last = Loop <body = b (int64 i, bool go, float[] h) => (bool go, float[] new) {
            parts = Constant <value_ints = [500, 528]> ()
            one = Constant <value_float = 1.0> ()
            some, others = Split <axis = 1> (h, parts)
            mixed = MatMul(some, w)
            new = Add(mixed, one)
        }> (n, "", h)
    }""")
    model, h = ck.load(proto, backend="webgpu"), np.zeros((1, 1028), "float32")
    w = np.zeros((500, 1028), "float32")
    w[-1] = 1
    assert_equal(model(np.int64(700), h, w), h + 700)
    assert forms_used(model) == {1}
