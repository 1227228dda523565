"""A call is lazy, and gives each run the right part of each input."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests import models
from tests.arrays import assert_close, assert_equal, values
from tests.on_dask.common import W, X, Y, blocks, compiled, dense, loaded, unknown


def test_a_call_computes_nothing_and_knows_its_result():
    model = compiled(lambda x: {"y": ops.matmul(x, W), "best": ops.argmax(x, axis=1, keepdims=False)})
    x = da.from_array(X, chunks=(4, 2)).map_blocks(lambda block: 1 / 0, meta=X[:0])
    found = {name: (y.chunks, y.dtype) for name, y in model.run({"x": x}).items()}
    assert found == {"y": (((4, 4, 3), (4,)), "float32"), "best": (((4, 4, 3),), "int64")}


def test_several_outputs_take_one_run_a_block(monkeypatch):
    outputs = compiled(lambda x: (x + x, ops.matmul(x, W)))(blocks(X))
    runs, run = [], ck.Model.run
    monkeypatch.setattr(ck.Model, "run", lambda *arguments: runs.append(1) or run(*arguments))
    assert_close(dask.compute(*outputs), (X + X, X @ W))
    assert len(runs) == 3


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (da.from_array(X, (4, 1)), da.from_array(X * 2, (3, 2))),
        lambda: (blocks(X, (0, 5, 0, 6, 0)), blocks(X * 2)),
        lambda: (unknown(blocks(X)), unknown(da.from_array(X * 2, (4, 2)))),
        lambda: (unknown(blocks(X)), blocks(X * 2)),
    ],
)
def test_blocks_are_aligned_and_merged(pair):
    assert_equal(compiled(lambda a, b: a + b)(*pair()).compute(), X * 3)


def test_an_empty_batch():
    assert_equal(dense("file")(blocks(X[:0])).compute(), Y[:0])


@pytest.mark.parametrize(
    ("pair", "mention"),
    [
        (lambda: (blocks(X), blocks(X[:1])), "expected one batch"),
        (lambda: (unknown(blocks(X)), blocks(X, 2)), "compute_chunk_sizes"),
        (lambda: (unknown(blocks(X)), blocks(X, (5, 5, 1))), "compute_chunk_sizes"),
        (lambda: (unknown(blocks(X)).T, X[0]), "compute_chunk_sizes"),
        (lambda: (X, blocks(X).sum()), "scalars"),
        (lambda: (blocks(X), blocks(X.astype(str))), "not an array of numbers"),
        (lambda: (blocks(X), blocks(X).map_blocks(np.float64, meta=X[:0])), "another type"),
    ],
)
def test_inputs_that_do_not_go_together(pair, mention):
    with pytest.raises(ck.InvalidArgument, match=mention):
        compiled(lambda a, b: a + b)(*pair()).compute()


def test_every_block_gets_all_of_a_weight_a_tensor_and_a_scalar():
    x, w, bias = values(4, 4), values(4, 4) + 1, values(4)  # each as long as the batch
    model = compiled(lambda x, w, bias, scale: (ops.matmul(x, w) + bias) * scale)
    y = model(blocks(x, 2), w, ck.tensor(bias, backend="cpu"), blocks(x).max())
    expected = (x @ w + bias) * x.max()
    w[:] = 0
    assert_close(y.compute(), expected)


@pytest.mark.parametrize("chunks", [4, 11])
def test_a_numpy_array_with_a_row_for_each_item_is_not_guessed_at(chunks):
    with pytest.raises(ck.Unsupported, match=r"gets all of \['mask'\]. Make a Dask array"):
        compiled(lambda x, mask: x * mask)(blocks(X, chunks), X)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_a_numpy_array_is_cut_where_the_file_gives_it_the_batch(batch):
    model = loaded([models.node("Mul", "x mask", "y")], {"x": (batch, 3), "mask": (batch, 3)})
    assert_equal(model(blocks(X), X + 1).compute(), X * (X + 1))


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_a_fixed_batch_size(batch):
    nodes = [models.node("Reshape", "x shape", "y")]
    model = loaded(nodes, {"x": (batch, 3)}, constants={"shape": [batch, 1, 3]})
    assert_equal(model(blocks(X[:10], 3)).compute(), X[:10, None])


def test_a_fixed_batch_size_must_divide_the_batch():
    with pytest.raises(ck.InvalidArgument, match="multiple of the model's fixed batch size, 2"):
        loaded([models.node("Relu", "x", "y")], {"x": (2, 3)})(blocks(X))


def test_a_file_admits_what_it_does_in_one_process():
    model = dense("file", backend="reference")
    y = model(blocks(X.astype("float64")))
    assert y.dtype == "float32"
    assert_equal(y.compute(), model(X))
    for bad, mention in (X.astype(int), "expected float32"), (X[:, :2], r"expected \('batch', 3\)"):
        with pytest.raises(ck.InvalidArgument, match=mention):
            model(blocks(bad))
    with pytest.raises(ck.InvalidArgument, match="'x' is missing"):
        model.run({"z": blocks(X)})


def test_random_numbers_differ_between_blocks_and_calls():
    model, x = compiled(lambda x: ops.random_normal_like(x)), da.zeros((4, 8), chunks=(1, 8))
    assert len(np.unique(np.concatenate(dask.compute(model(x), model(x))), axis=0)) == 8


def test_all_else_computes_a_dask_array():
    assert type(ops.relu(blocks(X))) is np.ndarray
    assert "softmax" in compiled(lambda x: ops.softmax(x, axis=0)).explain({"x": blocks(X)})


def test_dask_is_not_imported_without_need():
    run = "ck.compile(lambda x: x + x, backend='reference')([1.0])"
    program = f"import sys, crosskern as ck; {run}; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
