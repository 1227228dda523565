"""Very large tensors, very many operands, and small files that ask for much memory."""

import functools
import operator
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np
import onnx
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.definitions.families import reductions
from crosskern.reference import folding
from tests.arrays import assert_equal, values
from tests.models import model, node

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")

CAPPED = """
import mmap, pathlib, resource, numpy as np, pytest, crosskern as ck
def allow(more):
    used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + more, resource.getrlimit(resource.RLIMIT_AS)[1]))
"""


def capped(script):
    """Runs a script in which `allow(bytes)` makes any allocation past that fail."""
    subprocess.run([sys.executable, "-c", CAPPED + textwrap.dedent(script)], check=True)


@pytest.mark.exhaustive
@linux
def test_cpu_works_past_2_to_the_31_elements():
    capped("""
        def run(function, *arrays):
            return ck.compile(function, backend="cpu", threads=2)(*arrays)
        x = np.zeros(2**31 + 5000, "int8")  # whose pages take no memory until they are written
        at = np.array([7, 2**31 + 1, x.size - 1])
        x[at] = 3, 9, -5
        run(ck.ops.neg, at)
        allow(3 * 2**30)
        assert run(ck.ops.reduce_max, x) == 9
        assert run(lambda x, at: ck.ops.gather(x, at), x, at).tolist() == [3, 9, -5]
        assert (run(ck.ops.argmax, x), run(ck.ops.argmin, x)) == (at[1], at[2])
        y = run(ck.ops.neg, x)
        assert y[at].tolist() == [-3, -9, 5] and np.count_nonzero(y) == 3
    """)


@pytest.mark.parametrize("takes_last", [False, True])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_long_axis_is_searched_in_blocks(backend, name, takes_last, monkeypatch):
    monkeypatch.setattr(reductions, "_LONG_AXIS", 8)
    monkeypatch.setattr(reductions, "_BLOCK", 4)
    search = ck.compile(
        lambda x: getattr(ops, name)(x, axis=1, select_last_index=takes_last), backend=backend
    )
    for length in 9, 12, 23, 8:
        x = np.round(values(3, length, 5))  # with many ties
        x[0, [2, -1], 0] = np.nan
        found = getattr(np, name)(x[:, ::-1] if takes_last else x, 1, keepdims=True)
        assert_equal(search(x), length - 1 - found if takes_last else found)


def chain(*xs):
    return functools.reduce(operator.sub, xs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ops.sum, lambda *xs: np.sum(xs, 0)),
        (ops.max, lambda *xs: np.max(xs, 0)),
        (lambda *xs: ops.concat(*xs, axis=1), lambda *xs: np.concatenate(xs, 1)),
        (chain, chain),
        (lambda *xs: chain(xs[0] @ xs[1], *xs[2:]), lambda *xs: chain(xs[0] @ xs[1], *xs[2:])),
        (lambda *xs: ops.reduce_sum(chain(*xs), [1]), lambda *xs: chain(*xs).sum(1, keepdims=True)),
    ],
    ids=["sum", "max", "concat", "chain", "epilogue", "reduction"],
)
def test_more_operands_than_a_kernel_can_bind(variant, function, expected):
    arrays = {f"x{number}": values(9, 9, seed=number) for number in range(40)}
    proto = model([node("All", list(arrays), "y", domain="test")], arrays)
    loaded = ck.load(proto, backend=variant, custom_ops={"test::All": function})
    assert_equal(loaded(*arrays.values()), expected(*arrays.values()))


# Each of these models comes to 1 GiB or more.
HUGE = {"shape": [2**28], "zero": 0, "one": 1, "end": 2**28, "row": np.ones(1, "float32")}
GREEDY = {
    "ConstantOfShape": [node("ConstantOfShape", "shape", "a"), node("Exp", "a", "y")],
    "Range": [node("Range", "zero end one", "y")],
    "Tile": [node("Concat", "row row", "a", axis=0), node("Tile", "a shape", "y")],
    "ReduceSum": [node("Expand", "row shape", "a"), node("ReduceSumSquare", "a", "y")],
    "MatMul": [node("Expand", "row shape", "a"), node("MatMul", "a a", "y")],
    "doubling": [
        node("Concat", [f"a{n}" if n else "row"] * 2, f"a{n + 1}" if n < 27 else "y", axis=0)
        for n in range(28)
    ],
}


@pytest.mark.parametrize("nodes", GREEDY.values(), ids=GREEDY)
def test_a_small_file_cannot_fill_the_memory_at_load(nodes):
    proto = model(nodes, {}, constants=HUGE)
    tracemalloc.start()
    try:
        ck.load(proto, backend="reference")
        assert tracemalloc.get_traced_memory()[1] < 3 * 4 * 2**26  # the allowance, with NumPy's two copies
    finally:
        tracemalloc.stop()


def test_what_is_not_folded_is_computed_on_each_run(backend, monkeypatch):
    monkeypatch.setattr(folding, "ALLOWANCE", 0)
    nodes = [
        node("Range", "zero end one", "a"),
        node("Reshape", "a shape", "b"),
        node("MatMul", "x b", "y", name="product"),
    ]
    constants = {"zero": np.float32(0), "end": np.float32(900), "one": np.float32(1), "shape": [30, 30]}
    x = values(4, 30)
    loaded = ck.load(model(nodes, {"x": x}, constants=constants), backend=backend)
    assert "Range" in loaded.explain({"x": x})
    assert_equal(loaded(x), x @ np.arange(900, dtype="float32").reshape(30, 30))


def test_weights_are_folded_however_large(monkeypatch):
    monkeypatch.setattr(folding, "ALLOWANCE", 0)
    nodes = [node("DequantizeLinear", "q scale", "w"), node("MatMul", "x w", "y")]
    x, constants = values(4, 300), {"q": values(300, 300, dtype="int8"), "scale": np.float32(0.5)}
    plan = ck.load(model(nodes, {"x": x}, constants=constants), backend="cpu").explain({"x": x})
    assert "DequantizeLinear" not in plan


def test_a_weight_is_packed_ahead_however_many_steps_use_it(monkeypatch):
    monkeypatch.setattr(folding, "ALLOWANCE", 0)
    x, w = values(8, 128), np.eye(128, dtype="float32")
    nodes = [node("MatMul", f"x{n} w", f"x{n + 1}") for n in range(50)]
    power = ck.load(model(nodes, {"x0": x}, ["x50"], constants={"w": w}), backend="cpu")
    assert_equal(power(x), x)
    assert len(power._executors[0].plans[0].graph.nodes) == 50


def test_a_sparse_tensor_of_nearly_nothing_is_refused():
    proto = model([node("Neg", "w", "y")], {})
    parts = onnx.numpy_helper.from_array(values(1), "w"), onnx.numpy_helper.from_array(np.array([0]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**21]))
    with pytest.raises(ck.Unsupported, match=r"sparse.*the limit is 1,048,576 elements"):
        ck.load(proto)


@linux
def test_exhausted_host_memory_is_a_device_error_and_leaves_the_model_usable():
    capped("""
        outer = lambda x: ck.ops.unsqueeze(x, [1]) * x
        small, large = np.ones(100, "float32"), np.ones(2**17, "float32")
        for function in outer, lambda x: outer(x) @ x:  # 64 GiB in the output, or in between
            model = ck.compile(function, backend="cpu", threads=1)
            expected = model(small)
            allow(2**30)
            with pytest.raises(ck.DeviceError, match="cpu: the host is out of memory"):
                model(large)
            assert (model(small) == expected).all()
        with pytest.raises(ck.DeviceError, match="cpu: the host is out of memory"):
            ck.ops.mul(large[:, None], large, backend="cpu")
    """)
