"""If, Loop and Scan, beyond the node tests."""

import itertools
import pickle

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import Spec
from crosskern.runtime import repeats
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import model, node, parsed
from tests.peer import assert_as_in_onnx_runtime, session_of
from tests.plans import recorded_plans

SCALAR, FLAG, FREE = Spec((), "int64"), Spec((), "bool"), Spec((None,), "float32")
LOOP_HEAD = {"i": SCALAR, "c": FLAG}


def graph(nodes, inputs=None, outputs="r", **options):
    return model(nodes, inputs or {}, outputs.split(), **options).graph


def agrees_with_onnx_runtime(proto, backend, *calls):
    loaded = pickle.loads(pickle.dumps(ck.load(proto, backend=backend)))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for arrays in calls:
        feeds = dict(zip(loaded.inputs, map(np.asarray, arrays), strict=True))
        assert_close(tuple(loaded.run(feeds).values()), tuple(session.run(None, feeds)), scale=10)
    return loaded._executors[0].plans


def test_a_branch_on_what_the_device_computes(backend):
    nodes = [
        node(
            "If",
            "positive",
            "y",
            then_branch=graph([node("Concat", "x x", "r", axis=0)]),
            else_branch=graph([node("Neg", "doubled", "r")]),
        ),
        node("Greater", "sum zero", "positive"),
        node("ReduceSum", "x", "sum"),
        node("Add", "x x", "doubled"),  # which only a branch uses, and which comes after it in the file
    ]
    loaded = ck.load(model(nodes, {"x": FREE}, constants={"zero": np.float32(0)}), backend=backend)
    for x in (np.abs(values(size)) * sign for size in (70, 3, 90) for sign in (1, -1)):
        assert_equal(loaded(x), np.tile(x, 2) if x.sum() > 0 else -2 * x)
    assert len(loaded._executors[0].plans) == 1


def test_a_new_mix_of_branches_builds_only_those_that_no_run_has_taken(monkeypatch):
    step = """m{i} = Gather(signs, at{i}) c{i} = Less(m{i}, zero) t{i} = Sin(x{i})
        x{j} = If(c{i}) <then_branch = a () => (o) {{ o = Neg(t{i}) }},
                         else_branch = b () => (o) {{ o = Concat<axis=0>(t{i}, t{i}) }}>"""
    places = ", ".join(f"int64 at{i} = {{{i}}}" for i in range(5))
    steps = " ".join(step.format(i=i, j=i + 1) for i in range(5))
    proto = parsed(f"(float[n] x0, float[5] signs) => (x5) <float zero = {{0}}, {places}> {{ {steps} }}")
    mixes = [{"x0": values(3), "signs": floats(signs)} for signs in itertools.product([1, -1], repeat=5)]
    loaded = assert_as_in_onnx_runtime(proto, "reference", mixes[0], mixes[-1], *mixes[1:8])
    graphs = recorded_plans(monkeypatch)
    for feeds in mixes:
        assert_close(loaded.run(feeds)["x5"], session_of(proto).run(None, feeds)[0], scale=10)
    assert not graphs


def test_a_branch_that_is_not_taken_may_be_invalid_for_these_inputs(backend):
    branches = {
        "then_branch": graph([node("Squeeze", "x zero", "r")]),
        "else_branch": graph([node("Identity", "x", "r")]),
    }
    nodes = [
        node("Size", "x", "size"),
        node("Equal", "size one", "single"),
        node("If", "single", "y", **branches),
    ]
    proto = model(nodes, {"x": FREE}, constants={"zero": [0], "one": 1})
    agrees_with_onnx_runtime(proto, backend, [floats([2])], [floats([2, 3])])


def test_what_a_branch_does_not_support_is_listed_at_load():
    branches = {
        "then_branch": graph([node("Odd", "x", "r", domain="mine")]),
        "else_branch": graph([node("Neg", "x", "r")]),
    }
    with pytest.raises(ck.Unsupported, match="Odd node #0 in If node 'choice'"):
        ck.load(model([node("If", "c", "y", name="choice", **branches)], {"c": FLAG, "x": FREE}))


def growing_loop():
    """Appends the sum of the state to it, until that passes `limit`, and gives each sum."""
    nodes = [
        node("ReduceSum", "state", "sum"),
        node("Concat", "state sum", "longer", axis=0),
        node("Less", "sum limit", "again"),
    ]
    body = graph(nodes, LOOP_HEAD | {"state": FREE}, "again longer sum")
    inputs = {"count": SCALAR, "go": FLAG, "x": FREE, "limit": Spec((), "float32")}
    return model([node("Loop", "count go x", "y sums", body=body)], inputs, ["y", "sums"])


def test_a_loop_whose_state_grows_and_that_ends_by_itself(backend):
    x = floats([1, 2])
    calls = [
        (count, True, x, np.float32(limit)) for count, limit in ((99, 50), (3, 1e9), (2**63 - 1, 1e6), (9, 0))
    ]
    assert len(agrees_with_onnx_runtime(growing_loop(), backend, *calls)) == 1


@pytest.mark.parametrize(("count", "go"), [(0, True), (-1, True), (5, False)])
def test_a_loop_that_makes_no_turn(count, go, backend):
    found = ck.load(growing_loop(), backend=backend)(
        np.array(count), np.array(go), floats([1, 2]), np.float32(9)
    )
    assert_equal(found, (floats([1, 2]), np.empty((0, 1), "float32")))


@pytest.mark.parametrize("count", [2, 20])  # unrolled, and not
def test_nested_loops_with_a_branch_and_a_slice_by_the_turn(count, backend):
    inner = graph(
        [node("Identity", "d", "on"), node("Mul", "t w", "scaled"), node("Add", "scaled item", "u")],
        {"j": SCALAR, "d": FLAG, "t": FREE},
        "on u",
    )
    branches = {
        "then_branch": graph([node("Neg", "s2", "r")]),
        "else_branch": graph([node("Abs", "s2", "r")]),
    }
    nodes = [
        node("Unsqueeze", "i zero", "start"),
        node("Add", "start one", "end"),
        node("Slice", "x start end", "item"),
        node("Loop", "i c s", "s2", body=inner),
        node("Less", "item w", "small"),
        node("If", "small", "s3", **branches),
        node("Identity", "c", "again"),
    ]
    loop = node("Loop", "count go first", "y all", body=graph(nodes, LOOP_HEAD | {"s": FREE}, "again s3 s2"))
    constants = {"count": count, "go": True, "zero": [0], "one": [1], "w": np.float32(0.5)}
    proto = model([loop], {"x": FREE, "first": FREE}, ["y", "all"], constants=constants)
    agrees_with_onnx_runtime(proto, backend, (values(20), values(3)), (values(25, seed=1), values(70)))


@pytest.mark.parametrize(
    ("step", "first", "last"),
    [
        (node("Add", "s one", "r"), [0], node("Identity", "end", "rows")),
        (node("Concat", "s one", "r", axis=0), np.empty(0, "int64"), node("Shape", "end", "rows")),
    ],
)
def test_loading_does_not_take_the_first_turns_state_for_the_last(step, first, last):
    body = graph([step], LOOP_HEAD | {"s": Spec((None,), "int64")}, "c r")
    nodes = [
        node("Loop", ["count", "", "first"], "end", body=body),
        last,
        node("Concat", "rows one", "shape", axis=0),
        node("Reshape", "x shape", "y"),
    ]
    proto = model(nodes, {"x": values(9)}, constants={"count": 9, "first": first, "one": [1]})
    assert_equal(ck.load(proto, backend="reference")(values(9)), values(9)[:, None])


def test_outputs_of_different_shapes_cannot_be_stacked(backend):
    nodes = [node("Identity", "c", "again"), node("Concat", "s s", "twice", axis=0)]
    loop = node(
        "Loop",
        ["count", "", "x"],
        "last y",
        name="doubling",
        body=graph(nodes, LOOP_HEAD | {"s": FREE}, "again twice s"),
    )
    with pytest.raises(ck.InvalidArgument, match=r"^Loop node 'doubling': .*\(1,\), and another \(2,\)"):
        ck.load(model([loop], {"count": SCALAR, "x": FREE}), backend=backend)(np.array(3), floats([1]))


def test_a_loop_that_never_ends_is_refused(monkeypatch, backend):
    monkeypatch.setattr(repeats, "MOST_TURNS", 50)
    body = graph([node("Identity", "c", "again"), node("Neg", "s", "r")], LOOP_HEAD | {"s": FREE}, "again r")
    loaded = ck.load(
        model([node("Loop", ["", "go", "x"], "y", body=body)], {"go": FLAG, "x": FREE}), backend=backend
    )
    with pytest.raises(ck.Unsupported, match="after 50 turns"):
        loaded(np.array(True), floats([1]))


def test_a_scan_along_any_axis_in_any_direction_at_any_length(backend):
    nodes = [
        node("MatMul", "s w", "p"),
        node("Add", "p a", "q"),
        node("Tanh", "q", "r"),
        node("Mul", "r b", "o"),
    ]
    row = Spec((4,), "float32")
    ways = {
        "scan_input_axes": [1, 0],
        "scan_input_directions": [1, 0],
        "scan_output_axes": [-1, 0],
        "scan_output_directions": [0, 1],
    }
    body = graph([*nodes, node("Neg", "r", "n")], {"s": row, "a": row, "b": row}, "r o n")
    inputs = {"first": row, "x": Spec((4, "n"), "float32"), "z": Spec(("n", 4), "float32")}
    scan = node("Scan", "first x z", "y outputs negated", body=body, num_scan_inputs=2, **ways)
    proto = model([scan], inputs, ["y", "outputs", "negated"], constants={"w": values(4, 4)})
    calls = [(values(4), values(4, n), values(n, 4, seed=1)) for n in (3, 70, 1, 9)]
    assert len(agrees_with_onnx_runtime(proto, backend, *calls)) == 1
    empty = ck.load(proto, backend=backend)(values(4), values(4, 0), values(0, 4))
    assert_equal(empty, (values(4), values(4, 0), values(0, 4)))


@pytest.mark.parametrize(
    ("bad", "mention"),
    [
        (
            node("If", "x", "y", then_branch=graph([], outputs="x"), else_branch=graph([], outputs="x")),
            "cond is float32",
        ),
        (
            node("If", "c", "y", then_branch=graph([], outputs="x x"), else_branch=graph([], outputs="x")),
            "else_branch has",
        ),
        (node("If", "c", "y", then_branch=graph([], outputs="x")), "'else_branch' is missing"),
        (node("If", "c", "y", then_branch=graph([], outputs="x"), else_branch=1), "wrong type"),
        (
            node("If", "c", "y", then_branch=graph([], outputs="x"), else_branch=graph([], outputs="q")),
            "'q' is used",
        ),
        (node("Loop", ["", "", "x"], "y", body=graph([], LOOP_HEAD | {"s": FREE}, "c s")), "never end"),
        (node("Loop", ["", "c", "x"], "y", body=graph([], LOOP_HEAD, "c")), "body has 2 inputs"),
        (node("Scan", "x", "y", body=graph([], {"a": FREE}, "a"), num_scan_inputs=2), "num_scan_inputs is 2"),
        (
            node("Scan", "x", "y", body=graph([], {"a": FREE}, "a"), num_scan_inputs=1, scan_input_axes=1),
            "'scan_input_axes' has the wrong type",
        ),
    ],
)
def test_malformed_control_flow_is_named(bad, mention):
    with pytest.raises(ck.InvalidArgument, match=mention):
        ck.load(model([bad], {"x": values(1), "c": FLAG}), backend="reference")
