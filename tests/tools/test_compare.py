"""`compare`: what it runs, what it hands to a peer, and what it says of one that is wrong."""

import json
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.tools import benchmark
from crosskern.tools.benchmark import timing
from crosskern.tools.benchmark.accuracy import relative_error
from crosskern.tools.benchmark.timing import Pace
from tests.arrays import assert_equal, floats, values
from tests.models import WEIGHTS, dense_layer, parsed
from tests.variants import COMPILING

X, Y = values(2, 3), values(2, 3, seed=1)
IMAGE = values(1, 2, 4, 4)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(benchmark, "PACE", Pace(rounds=1, warm_up_seconds=0, turn_seconds=0))


def row_of(peer, subject=ops.neg, inputs=(X,)):
    return ck.compare(subject, inputs, backends=[], peers={"peer": peer}).rows["peer"]


def test_a_model_runs_on_every_backend_and_peer():
    model = ck.load(dense_layer(), backend="reference")
    table = ck.compare(model, {"x": X}, peers={"NumPy": lambda x: np.maximum(x @ WEIGHTS, 0)})
    assert table.rows.keys() >= {*COMPILING, "NumPy"} and "reference" not in table.rows
    assert all(row.seconds > 0 and row.error == 0 for row in table.rows.values())
    assert [line.split()[0] for line in str(table).splitlines()[1:]] == list(table.rows)


def test_rows_have_the_names_given():
    table = ck.compare(ops.neg, [X], backends=["reference", "cpu:0", "auto", "reference"])
    assert list(table.rows) == ["reference", "cpu:0", "auto"]
    assert list(ck.compare(ops.neg, [X], backends="cpu").rows) == ["cpu"]


def test_a_model_keeps_its_threads_and_math(monkeypatch):
    targets, run = set(), ck.Model.run

    def watched(model, feeds):
        target = model._executors[0].target
        targets.add((model.backend, target.threads, target.fast))
        return run(model, feeds)

    monkeypatch.setattr(ck.Model, "run", watched)
    ck.compare(ck.compile(ops.neg, backend="reference", threads=3, math="strict"), [X], backends=["cpu"])
    assert targets == {("reference", 3, False), ("cpu", 3, False)}


def test_a_function_is_traced_for_each_backend():
    table = ck.compare(lambda x: x * (3 if x.backend == "cpu" else 2), [X], backends=["cpu", "reference"])
    assert [row.error for row in table.rows.values()] == [pytest.approx(0.5), 0]


@pytest.mark.parametrize(
    ("subject", "inputs", "peer"),
    [
        (ops.sub, {"b": Y, "a": X}, np.subtract),
        (partial(ops.sub, b=Y), [X], lambda x: x - Y),
        (partial(ops.max_pool, kernel_shape=4), [IMAGE], lambda x: x.max((2, 3), keepdims=True)),
        (ops.gemm, [X, WEIGHTS, WEIGHTS[0]], lambda a, b, c: a @ b + c),
        (ops.clip, {"max": floats(0.5), "input": X}, np.minimum),
        (partial(ops.concat, axis=0), [X, Y, X], lambda *parts: np.concatenate(parts)),
        (ops.reshape, [X, [3, 2]], np.reshape),
        (lambda x, scale=2, *, y: x * scale - y, [X, Y], lambda x, y: 2 * x - y),
        (lambda x: (-x, x + x), [X], lambda x: [-x, x + x]),
        (lambda x: (-x, x + x), [X], lambda x: {"first": -x, "second": x + x}),
        (lambda x: {"a": -x, "b": x + x}, [X], lambda x: {"b": x + x, "more": x, "a": -x}),
        (lambda x: {"a": -x, "b": x + x}, [X], lambda x: (-x, x + x)),
        (partial(ops.reduce_max, keepdims=False), [X], np.max),
        (ops.neg, [X], ck.compile(ops.neg, backend="reference")),
        (ops.neg, [X], lambda x: -ck.tensor(x, backend="reference")),
    ],
)
def test_the_forms_of_subjects_inputs_and_results(subject, inputs, peer):
    row = row_of(peer, subject, inputs)
    assert (row.error, row.note) == (0, "")


def test_tensors_come_to_the_host():
    peers = {"NumPy": lambda x: -x.view()}
    table = ck.compare(ops.neg, [ck.tensor(X, backend="reference")], backends=["cpu"], peers=peers)
    assert [row.error for row in table.rows.values()] == [0, 0]


def test_sequences_absent_optionals_and_replaced_defaults():
    graph = """(seq(float[3]) s, optional(float[3]) o, float[3] w, float[3] x) => (seq(float[]) t, has)
        <float[3] w = {1, 2, 3}> { y = Add(x, w) t = SequenceInsert(s, y) has = OptionalHasElement(o) }"""
    model = ck.load(parsed(graph), backend="reference")
    row = row_of(lambda s, o, x, w: ([*s, x + w], o is not None), model, {"w": Y[0], "x": Y[1], "s": [*X]})
    assert (row.error, row.note) == (0, "")


@pytest.mark.parametrize(
    ("peer", "error", "note"),
    [
        (lambda x: -1.25 * x, 0.25, ""),
        (lambda x: -x.astype("float64"), 0, "is float64, not float32"),
        (lambda x: -x[None], math.inf, "has the shape (1, 2, 3), not (2, 3)"),
        (lambda x: (-x, -x), math.inf, "returns 2 arrays, not 1"),
        (lambda x: None, math.inf, "returns 0 arrays, not 1"),
        (lambda x: x * np.nan, math.inf, "differs in a NaN or an infinity"),
        (lambda x: x.astype(object), math.inf, "is object, not float32"),
    ],
)
def test_a_peer_that_differs_is_timed_and_described(peer, error, note):
    table = ck.compare(ops.neg, [X], backends=[], peers={"peer": peer})
    row = table.rows["peer"]
    assert row.seconds > 0 and row.error == pytest.approx(error) and note in row.note and note in str(table)
    assert float(json.loads(table.json(), parse_constant=pytest.fail)["rows"]["peer"]["error"]) == row.error


def test_a_small_wrong_output_does_not_hide_behind_a_large_one():
    assert row_of(lambda x: (x * 1024, -x), lambda x: (x * 1024, x + 0)).error == pytest.approx(2)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([np.nan, -np.inf, 3.0], [np.nan, -np.inf, 2.0], 0.5),
        ([1.0, 2.0], [np.nan, 2.0], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([0.0], [0.0], 0),
        ([1e-9], [0.0], math.inf),
        ([], [], 0),
        ([3e300, 0], [2e300, 0], 0.5),
        ([3e-300], [2e-300], 0.5),
        (np.uint8([1]), np.uint8([2]), 0.5),
        ([True, True], [True, False], 1),
    ],
)
def test_the_error_at_the_edges(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == pytest.approx(error)


def test_a_peer_that_changes_its_inputs_harms_nobody():
    x, seen = X.copy(), []

    def in_place(x):
        seen.append(x.copy())
        return np.negative(x, out=x)

    rows = ck.compare(ops.neg, [x], backends=[], peers={"in place": in_place, "later": np.negative}).rows
    assert [row.error for row in rows.values()] == [0, 0]
    assert "changes its inputs" in rows["in place"].note and not rows["later"].note
    for array in x, *seen:
        assert_equal(array, X)


def test_a_peer_that_raises_loses_no_other_row():
    answers = [-X]
    peers = {"at once": lambda x: 1 / 0, "later": lambda x: answers.pop(), "never\x1b": np.negative}
    table = ck.compare(ops.neg, [X], backends=[], peers=peers)
    *failed, sound = table.rows.values()
    assert [(row.seconds, row.error) for row in failed] == [(None, None)] * 2 and sound.seconds > 0
    assert "ZeroDivisionError: division by zero" in str(table) and "IndexError" in str(table)
    assert "never\\x1b" in str(table)


def test_a_backend_that_cannot_run_it_is_listed_unless_it_was_named():
    doubles = [X.astype("float64")]
    rows = ck.compare(ops.neg, doubles).rows
    assert rows["cpu"].error == 0 and rows["webgpu"].seconds is None and "float64" in rows["webgpu"].note
    with pytest.raises(ck.Unsupported, match=r"^compare: .*webgpu"):
        ck.compare(ops.neg, doubles, backends=["cpu", "webgpu"])


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ({"subject": "model.onnx"}, "subject is a str"),
        ({"subject": ops.max_pool}, "kernel_shape"),
        ({"inputs": X}, "inputs is a ndarray"),
        ({"inputs": [X, X]}, "got 2 inputs"),
        ({"inputs": {}}, "'x' is missing"),
        ({"inputs": {"x": X, "z": X}}, "'z' is unknown"),
        ({"inputs": ["text"]}, "not an array"),
        ({"backends": ["cuda"]}, "cuda"),
        ({"backends": 1}, "backends is 1"),
        ({"backends": []}, "no peer"),
        ({"peers": [np.negative]}, "expected a dict"),
        ({"peers": {"NumPy": X}}, "expected a dict"),
        ({"peers": {"cpu": np.negative}}, "a peer is named 'cpu'"),
    ],
)
def test_bad_arguments(arguments, mention):
    with pytest.raises(ck.InvalidArgument, match=f"^compare: .*{mention}"):
        ck.compare(**{"subject": ops.neg, "inputs": [X], "backends": ["cpu"]} | arguments)


def test_rivals_take_turns_whose_first_call_is_not_counted(monkeypatch):
    log = []  # of the calls, by the seconds that each took on a clock that only they advance
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(log)))
    monkeypatch.setattr(benchmark, "PACE", Pace(9, 0, 0, enough_seconds=60))
    costs = {"a": iter([50, 9, 1, 1, 9, 1, 1]), "b": iter([50, 30, 2, 2, 30, 2, 2])}

    def peer(name, x):
        log.append(next(costs[name]))
        return -x

    rows = ck.compare(ops.neg, [X], backends=[], peers={name: partial(peer, name) for name in costs}).rows
    assert log == [50, 50, *[9, 1, 1, 30, 2, 2] * 2]
    assert [row.seconds for row in rows.values()] == [1, 2]
