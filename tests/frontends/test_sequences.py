"""Sequences and optionals, as exporters write them, and as a model's inputs and outputs."""

import dask.array as da
import numpy as np
import pytest

import crosskern as ck
from tests.arrays import assert_equal, floats, values
from tests.models import parsed
from tests.peer import assert_as_in_onnx_runtime
from tests.plans import recorded_plans

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1},
    int64[3] sizes = {1, 0, 2}, bool yes = {1}>"""
APPENDING = """empty = SequenceEmpty() count = SequenceLength(s)
    r = Loop(count, yes, empty) <body = b (int64 i, bool c, seq(float[]) l) => (bool go, seq(float[]) m) {
        go = Identity(c) item = SequenceAt(s, i) f = Cast<to=1>(i) t = Add(item, f)
        m = SequenceInsert(l, t) }>"""
IS_NEGATIVE = "t = ReduceSum<keepdims=0>(x) z = Cast<to=1>(zero) c = Less(t, z)"
PATTERNS = {
    "unbind": """s = SplitToSequence<axis=1, keepdims=0>(x, one)
        a = SequenceAt(s, zero) b = SequenceAt(s, last) y = Mul(a, b)""",
    "chunk": """s = SplitToSequence(x, two)
        a = SequenceAt(s, zero) b = SequenceAt(s, last) y = Concat<axis=0>(b, a)""",
    "sizes": """s = SplitToSequence<axis=-1>(x, sizes)
        e = SequenceErase(s, zero) n = SequenceInsert(e, x, last) y = ConcatFromSequence<axis=1>(n)""",
    "stack": "n = Neg(x) s = SequenceConstruct(x, n, x) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
    "restack": "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=1, new_axis=1>(s)",
    "erase from a free number": """s = SplitToSequence(x, two)
        n = SequenceInsert(s, x) e = SequenceErase(n, zero) y = ConcatFromSequence<axis=0>(e)""",
    "append and stack": f"""s = SplitToSequence<keepdims=0>(x) {APPENDING}
        y = ConcatFromSequence<axis=1, new_axis=1>(r)""",
    "append and join": f"s = SplitToSequence(x, two) {APPENDING} y = ConcatFromSequence<axis=0>(r)",
    "append a fixed number": f"s = SplitToSequence<axis=1>(x) {APPENDING} y = ConcatFromSequence<axis=1>(r)",
    "map": """s = SplitToSequence(x, two)
        m = SequenceMap(s, x, s) <body = b (float[] p, float[] q, float[] r) => (float[] o) {
            top = ReduceMax(q) u = Mul(p, r) o = Sub(u, top) }>
        y = ConcatFromSequence<axis=0>(m)""",
    "position from data": f"""n = Neg(x) s = SequenceConstruct(x, n, x) {IS_NEGATIVE}
        at = Cast<to=7>(c) y = SequenceAt(s, at)""",
    "branch": IS_NEGATIVE + """ s = SequenceConstruct(x)
        r = If(c) <then_branch = a () => (seq(float[]) o) { o = SequenceInsert(s, x) },
                   else_branch = b () => (seq(float[]) o) { o = Identity(s) }>
        y = ConcatFromSequence<axis=0>(r)""",
}  # fmt: skip


def pattern(name):
    return parsed(f"(float[n, 3] x) => (float[] y) {CONSTANTS} {{ {PATTERNS[name]} }}")


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name, backend):
    runs = [{"x": values(size, 3) + shift} for size, shift in ((5, 1), (1, -3), (20, -1), (4, 2), (7, 1))]
    assert_as_in_onnx_runtime(pattern(name), backend, *runs)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_that_is_first_given_one_item(name):
    assert_as_in_onnx_runtime(pattern(name), "reference", *({"x": values(size, 3)} for size in (1, 5, 1)))


@pytest.mark.parametrize("name", ["unbind", "chunk", "sizes", "stack", "restack", "append a fixed number"])
def test_a_sequence_whose_tensors_are_known_cuts_nothing(name):
    model = ck.load(pattern(name), backend="reference")
    for size in range(3, 9):
        model(values(size, 3))
    [plan] = model._executors[0].plans
    assert not plan.stages


def test_a_list_that_grows_needs_no_plan_for_each_length(monkeypatch):
    model, graphs = ck.load(pattern("append and stack"), backend="reference"), recorded_plans(monkeypatch)
    for size in range(2, 8):
        model(values(size, 3))
    graphs.clear()
    assert model(values(300, 3)).shape == (3, 300)
    assert not graphs


LISTS = parsed("""(seq(float[n]) s, float[m] x) => (seq(float[k]) longer, seq(float[n]) same, int64 count) {
    t = Neg(x) longer = SequenceInsert(s, t) same = Identity(s) count = SequenceLength(s) }""")


def test_lists_in_and_out(backend):
    lists = [[values(2), values(5)], [values(0)], [values(size) for size in range(9)]]
    model = assert_as_in_onnx_runtime(LISTS, backend, *({"s": s, "x": values(3)} for s in lists))
    assert model.inputs["s"] == ck.Spec(("n",), "float32") and model.outputs["longer"].shape == ("k",)
    longer, same, count = model([], values(3))
    assert (len(longer), same, count) == (1, [], 0)
    given = values(4)
    _, same, _ = model((given, given.astype("float64")), values(3))
    assert_equal(tuple(same), (given, given))
    assert not np.shares_memory(same[0], given)


def test_a_list_with_a_tensor_gives_tensors(backend):
    longer, _, count = ck.load(LISTS, backend=backend)(
        [ck.tensor(values(2), backend=backend), values(1)], values(3)
    )
    assert all(isinstance(item, ck.Tensor) for item in (*longer, count))
    assert_equal(tuple(longer), (values(2), values(1), -values(3)))


def test_check_explain_and_profile_take_lists(compiling_backend):
    model, feeds = ck.load(LISTS, backend=compiling_backend), {"s": [values(2)], "x": values(3)}
    assert ck.check(model, feeds, backends=[compiling_backend]).ok
    assert "Neg node" in model.explain(feeds) and "Neg node" in str(model.profile(feeds))


OPTIONALS = parsed("""(float[n] x, optional(float[n]) bias) => (float[n] y, optional(float[n]) kept) {
    has = OptionalHasElement(bias) kept = Identity(bias)
    y = If(has) <then_branch = a () => (o) { b = OptionalGetElement(bias) o = Add(x, b) },
                 else_branch = b () => (o) { o = Neg(x) }> }""")


def test_an_optional_may_be_given_none_or_left_out(backend):
    model, x = ck.load(OPTIONALS, backend=backend), values(3)
    for feeds in {"x": x, "bias": None}, {"x": x}:
        y, kept = model.run(feeds).values()
        assert kept is None
        assert_equal(y, -x)
        assert_equal(model(x, x), (2 * x, x))


@pytest.mark.parametrize(
    ("nodes", "mention"),
    [
        ("y = Neg(s)", "Neg node #0: x is a sequence; expected a tensor"),
        ("y = Reshape(x, s)", "shape is a sequence; expected a tensor"),
        ("y = SequenceLength(x)", "it got float32; expected a sequence"),
        ("y = SequenceAt(s, two)", "SequenceAt node #0: position is 2; expected one within a sequence of 2"),
        ("l = SequenceConstruct(x) y = SequenceErase(l, one)", "position is 1"),
        ("y = SequenceInsert(s, two)", "the new tensor is int64; expected float32"),
        ("y = ConcatFromSequence<axis=0, new_axis=1>(s)", r"the shapes \(1,\) and \(2,\)"),
        ("y = ConcatFromSequence<axis=1>(s)", "axis holds 1"),
        ("e = SequenceEmpty() y = ConcatFromSequence<axis=0>(e)", "is empty"),
        ("y = SplitToSequence(x, zero)", "split is 0"),
        ("o = Optional() y = OptionalGetElement(o)", "input is absent"),
        ("o = Optional() y = Neg(o)", "x is an absent optional"),
    ],
)
def test_a_misuse_is_named(nodes, mention):
    with pytest.raises(ck.InvalidArgument, match=mention):
        proto = parsed(f"(seq(float[]) s, float[n] x) => (y) {CONSTANTS} {{ {nodes} }}")
        ck.load(proto, backend="reference")([values(1), values(2)], values(3))


def test_bad_feeds_are_named():
    model = ck.load(LISTS, backend="reference")
    with pytest.raises(ck.InvalidArgument, match="'s' is a ndarray; expected a list"):
        model(values(2, 2), values(3))
    with pytest.raises(ck.InvalidArgument, match="'s' is int64; expected float32"):
        model([np.arange(2)], values(3))
    with pytest.raises(ck.Unsupported, match="cannot go with Dask arrays"):
        model([floats([1])], da.from_array(values(4)))


def test_a_fed_sequence_joins_past_a_part_that_adds_nothing(backend):
    proto = parsed("(seq(float[a, b]) s) => (float[] y) { y = ConcatFromSequence<axis=0>(s) }")
    parts = [values(0, 5), values(2, 3), values(1, 3)]
    assert_equal(ck.load(proto, backend=backend)(parts), np.concatenate(parts[1:]))
