"""A model maps lazily over the blocks of Dask arrays, and gives what one process gives or refuses."""

import os
import signal
import subprocess
import sys
from functools import partial
from random import Random

import cloudpickle
import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import crosskern as ck
from bench import networks
from crosskern import ops
from crosskern.api import workers
from crosskern.runtime.selection import named
from tests import models
from tests.arrays import assert_close, assert_equal, values
from tests.clusters import LOOPBACK, local_cluster
from tests.graph_steps import centre, concat, cut, mirror, pad, pool, reshape, transpose
from tests.test_batches import MIXING

X, W = values(11, 3), models.WEIGHTS
Y = np.maximum(X @ W, 0)
LARGE = np.random.default_rng(0).standard_normal((3, 100_000), "float32")


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def compiled(function):
    return ck.compile(function, backend="reference")


def loaded(nodes, inputs, **options):
    specs = {name: ck.Spec(shape, "float32") for name, shape in inputs.items()}
    return ck.load(models.model(nodes, specs, **options), backend="reference")


def dense(kind, weights=W, **options):
    if kind == "function":
        return ck.compile(lambda x: ops.relu(ops.matmul(x, weights)), **options)
    if kind == "reads shapes":  # and so is traced again wherever it is built
        return ck.compile(lambda x: ops.relu(ops.reshape(x, [x.shape[0], -1]) @ weights), **options)
    nodes = [models.node("MatMul", "x w", "product"), models.node("Relu", "product", "y")]
    proto = models.model(nodes, {"x": ck.Spec(("batch", 3), "float32")}, constants={"w": weights})
    return ck.load(proto, **options)


def blocks(array, chunks=4):
    return da.from_array(array, chunks={0: chunks})


def unknown(array):
    return array[da.ones(array.shape[0], dtype=bool, chunks=array.chunks[:1])]


def spread(client):
    """`X` in blocks of 4, 4, 2 and 1, which lie on the workers in turn."""
    homes = list(client.nthreads()) * 2
    parts = zip(np.split(X, [4, 8, 10]), homes, strict=True)
    return da.concatenate(
        [
            da.from_delayed(client.scatter(p, workers=[home], hash=False), p.shape, p.dtype)
            for p, home in parts
        ]
    )


def parcel_of(model):
    [parcel] = model._parcels.values()
    return parcel.compute()


def state_of(key):
    """In a worker: how many models it has built, and this one's plans and threads."""
    built = workers._built.cache_info().misses
    [executor] = workers._built(workers.Parcel(key, None, None))._executors
    return built, len(executor.plans), executor.target.threads


def start_afresh(cores):
    workers._built.cache_clear()
    workers.CPU_COUNT = cores


def test_the_cluster_listens_on_loopback_alone(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [found for process in processes for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {LOOPBACK}


@pytest.mark.parametrize("kind", ["function", "reads shapes", "file"])
def test_a_cluster_gives_what_one_process_does(client, kind):
    model = dense(kind)
    assert_equal(model(blocks(X)).compute(scheduler=client), model(X))


@pytest.mark.parametrize("kind", ["function", "reads shapes", "file"])
@pytest.mark.parametrize(("threads", "expected"), [(None, 5), (2, 2)])
def test_each_worker_gets_the_model_once_and_builds_it_once_for_its_cores(client, kind, threads, expected):
    client.run(start_afresh, 12)  # 6 for each: one for its other task, and 5 for a run
    model, x = dense(kind, backend="cpu", threads=threads), spread(client)
    first, second = dask.compute(model(x), model(x * 2), scheduler=client)
    assert_close((first, second), (Y, Y * 2))
    key = parcel_of(model).key
    assert list(client.run(state_of, key).values()) == [(1, 1, expected)] * 2
    arrivals = client.run(
        lambda dask_worker: sum(key in t["keys"] for t in dask_worker.transfer_incoming_log)
    )
    assert sorted(arrivals.values()) == [0, 1]  # one has it from the scheduler
    assert not model._executors[0].plans


def test_a_worker_chooses_its_own_backend(client, monkeypatch):
    monkeypatch.setattr("crosskern.runtime.selection.candidates", lambda name: [named("reference")])
    model = dense("file", backend="auto")
    model(spread(client)).compute(scheduler=client)
    parcel = workers.Parcel(parcel_of(model).key, None, None)
    chosen = client.run(lambda: workers._built(parcel).backend)
    assert model.backend == "reference" not in chosen.values()


@pytest.mark.parametrize("scheduler", ["cluster", "synchronous", "threads", "processes"])
def test_an_error_in_a_block_keeps_its_type(client, scheduler):
    rows = compiled(lambda indices: ops.gather(W, indices))(blocks(np.array([0, 1, 2, 0, 3])))
    with pytest.raises(ck.InvalidArgument, match="gather: an index is out of range"):
        rows.compute(scheduler=client if scheduler == "cluster" else scheduler)


def test_a_worker_may_be_killed_part_way(client, tmp_path):
    def die_once(block):
        if len(block) == 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)  # with the model, and a result that nobody else has
        return block

    before, model = client.run(os.getpid).values(), dense("file")
    y = model(blocks(X, (3, 3, 2, 3)))
    assert_equal(y.map_blocks(die_once, meta=y._meta).compute(scheduler=client), model(X))
    client.wait_for_workers(2)
    assert int((tmp_path / "killed").read_text()) in set(before) - set(client.run(os.getpid).values())


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes"])
def test_the_local_schedulers(scheduler):
    model = dense("function", backend="cpu")
    assert_equal(model(blocks(X)).compute(scheduler=scheduler), model(X))


def test_a_local_task_takes_one_core_and_the_threads_share_one_model():
    workers._built.cache_clear()
    model = dense("function", backend="cpu")
    model(blocks(X, 2)).compute(scheduler="threads", num_workers=4)
    assert state_of(parcel_of(model).key) == (1, 1, 1)


@pytest.mark.parametrize("kind", ["function", "file"])
def test_the_graph_has_one_copy_of_the_weights(kind):
    model = dense(kind, LARGE, backend="reference")
    both = dask.optimize(model(blocks(X, 1)), model(blocks(X * 2, 2)))
    tasks = {key: task for array in both for key, task in dict(array.dask).items()}
    assert LARGE.nbytes < sum(len(cloudpickle.dumps(task)) for task in tasks.values()) < 1.2 * LARGE.nbytes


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


def items(x):
    return ops.range(0, x.shape[0], 1)


def peaks(x):
    return ops.argmax(x[:, :, 0, 0], axis=1, keepdims=False)


def for_each_item(x, *numbers):
    """Each number, repeated along a row that is as long as the batch."""
    return ops.expand(np.float32(numbers)[:, None], [len(numbers), x.shape[0]])


REFUSED = {name: (function, "depend on the blocks") for name, function in MIXING.items()} | {
    "named": (lambda x: ops.softmax(x, axis=0), "softmax mixes the items"),
    "cumsum": (lambda x: ops.cumsum(x, 0), "cumsum mixes the items"),
    "range of all": (lambda x: ops.dynamic_quantize_linear(x)[0], r"(?s)mixes the items.*array.map_blocks"),
    "lookup": (lambda x: ops.gather(x, ops.argmax(x[:, 0, 0], axis=1, keepdims=False)), "gather mixes"),
    "reversed output": (lambda x: x[::-1], "mixes the items"),
    "rotation": (lambda x: ops.concat(x, x, axis=0)[1 : x.shape[0] + 1], "mixes the items"),
    "next": (lambda x: ops.pad(x, [0, 1], axes=[0])[1:], "pad mixes the items"),
    "previous": (lambda x: ops.gather(x, items(x) - 1), "gather mixes"),
    "all the first": (lambda x: ops.gather(x, items(x) * 0), "gather mixes"),
    "data picks the item": (lambda x: ops.gather(x, items(x) * 0 + peaks(x)), "gather mixes"),
    "first five": (lambda x: ops.gather(x, ops.min(items(x), 4)), "gather mixes"),
    "time major lookup": (
        lambda x: ops.gather(ops.reshape(ops.transpose(x, perm=[1, 0, 2, 3]), [-1, 36]), items(x) * 4),
        "gather mixes",
    ),
    "another's index": (
        lambda x: ops.gather(ops.reshape(x, [-1, 36]), (items(x) * -4 - 4 + peaks(x))[::-1]),
        "gather mixes",
    ),
    "wrapped": (lambda x: ops.pad(x, [1, 0], axes=[0], mode="wrap")[:-1], "pad mixes"),
    "scattered": (lambda x: ops.scatter_nd(x, (items(x) * -1 - 1)[:, None], -x), "scatter_nd mixes"),
    "dealt out": (lambda x: x + ops.reshape(for_each_item(x, 1, 2, 3, 4), [-1, 4, 1, 1]), "add mixes"),
    "halves": (
        lambda x: ops.reshape(ops.concat(for_each_item(x, 1)[0], for_each_item(x, 2)[0], axis=0), [-1, 2]),
        "mixes the items",
    ),
    "branch": (lambda x: -x if x.shape[0] > 4 else x, "a batch of 3 otherwise than one of 7"),
    "seeded": (lambda x: ops.random_uniform_like(x, seed=1.0), "an item's place"),
    "python": (lambda x: x * (1 / x.shape[0]), "ties the size of the batch"),
    "reshape": (lambda x: ops.reshape(x, [7, -1]), "ties the size of the batch"),
    "total": (lambda x: ops.reduce_sum(x), "mixes the items"),
    "transposed": (lambda x: ops.transpose(x), "expected the batch as axis 0"),
    "merged": (lambda x: ops.reshape(x, [-1, 6]), "expected the batch as axis 0"),
    "constant": (lambda x: (x, W), "'output_1' has shape"),
    "nonzero": (lambda x: ops.nonzero(x), "nonzero: a shape or a branch depends on the data"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_depend_on_the_blocks_is_refused(name):
    function, mention = REFUSED[name]
    with pytest.raises(ck.Unsupported, match=mention):
        compiled(function)(blocks(values(7, 4, 6, 6)))


def test_a_question_about_the_batch_must_have_one_answer_for_the_blocks_and_the_whole():
    squeezing = compiled(lambda x: ops.squeeze(x[:, None]))
    assert_equal(squeezing(blocks(X, 4)).compute(), X)
    for x in blocks(X, 5), unknown(blocks(X, 4)):
        with pytest.raises(ck.Unsupported, match="a batch of 1 otherwise"):
            squeezing(x)
    with pytest.raises(ck.Unsupported, match="a batch of 6000 otherwise"):
        compiled(lambda x: x[:5000])(da.zeros((6000, 3), chunks=100))


def looped(nodes, states=("x",), turns=9):
    """The states go from `a`, `b`, `c` to `A`, `B`, `C`. `y` is the sum of all turns' `out`."""
    own = "abc"[: len(states)]
    inputs = {"i": ck.Spec((), "int64"), "go": ck.Spec((), "bool")} | dict.fromkeys(
        own, ck.Spec((None, 3), "f4")
    )
    body = models.model(nodes, inputs, ["go", *own.upper(), "out"]).graph
    nodes = [
        models.node("Softmax", "x", "mixed", axis=0),
        models.node("Loop", ["turns", "", *states], [*(f"last_{n}" for n in own), "outs"], body=body),
        models.node("ReduceSum", "outs axes", "y", keepdims=0),
    ]
    return loaded(nodes, {"x": ("batch", 3)}, constants={"turns": turns, "axes": [0], "five": 5})


def copies(**sources):
    return [models.node("Identity", source, name) for name, source in sources.items()]


def in_the_sixth_turn(name):
    then, otherwise = (models.model(copies(r=n), {}, ["r"]).graph for n in (name, "a"))
    return [
        models.node("Equal", "i five", "now"),
        models.node("If", "now", "out", then_branch=then, else_branch=otherwise),
        models.node("Add", "a x", "A"),
    ]


@pytest.mark.parametrize(
    "loop",
    [
        lambda name: looped(copies(out="a", A="x"), [name]),
        lambda name: looped(copies(out="c", C="b", B="a", A=name), ["x"] * 3),
        lambda name: looped(in_the_sixth_turn(name)),
    ],
    ids=["first turn", "fourth turn", "sixth turn"],
)
def test_every_turn_of_a_loop_counts(loop):
    assert_close(loop("x")(blocks(X)).compute(), loop("x")(X))
    with pytest.raises(ck.Unsupported, match=r"Softmax.* mixes the items"):
        loop("mixed")(blocks(X))


def time_major(x):
    rows = ops.reshape(ops.transpose(x, perm=[1, 0, 2, 3]), [-1, 6]) @ values(6, 6)
    return ops.transpose(ops.reshape(rows, [4, -1, 6, 6]), perm=[1, 0, 2, 3])


def recurrent(x, layout=1):
    return ops.rnn(ops.reshape(x, [-1, 24, 6]), values(1, 2, 6), values(1, 2, 2), layout=layout)


KEPT_APART = {
    "time major": time_major,
    "recurrent": recurrent,
    "twins": lambda x: ops.sub(*ops.split(ops.relu(ops.concat(x, -x, axis=0)), num_outputs=2)),
    "grid": lambda x: ops.grid_sample(x, ops.tanh(ops.transpose(x[:, :2], perm=[0, 2, 3, 1]))),
    "gather_nd": lambda x: ops.gather_nd(x, ops.argmax(x[:, :, 0, 0], axis=1), batch_dims=1),
    "scatter": lambda x: ops.scatter_elements(x, ops.argmax(x, axis=1), x[:, :1] * 2, axis=1),
    "unpool": lambda x: ops.max_unpool(
        *ops.max_pool(x, kernel_shape=2, strides=2, return_indices=True), kernel_shape=2, strides=2
    ),
    "own": lambda x: ops.gather(ops.reshape(x, [-1, 6, 6]), items(x) * 4 + peaks(x)),
    "own from 1": lambda x: ops.gather(ops.reshape(x, [-1, 6, 6]), items(x) * 4 + (peaks(x) + 1) - 1),
    "own pairs": lambda x: ops.gather_nd(x, ops.concat(items(x)[:, None], peaks(x)[:, None], axis=1)),
    "tiled": lambda x: x + ops.reshape(ops.tile(values(4), [x.shape[0]]), [-1, 4, 1, 1]),
    "long recurrence": lambda x: ops.lstm(
        ops.reshape(x, [-1, 144, 1]), values(2, 8, 1), values(2, 8, 2), layout=1, direction="bidirectional"
    ),
    "topk": lambda x: ops.topk(x, 2)[0],
    "resize": lambda x: ops.resize(x, scales=[1, 1, 2, 2], mode="linear"),
    "transposed conv": lambda x: ops.conv_transpose(x, values(4, 2, 3, 3), strides=2),
    "groups": lambda x: ops.group_normalization(x, values(4), values(4), num_groups=2),
}


@pytest.mark.parametrize("name", KEPT_APART)
def test_items_are_followed_through_any_layout(name):
    x = values(7, 4, 6, 6)
    assert_close(compiled(KEPT_APART[name])(blocks(x, 3)).compute(), compiled(KEPT_APART[name])(x))


def shuffle_axes(x, random):
    return ops.transpose(x, perm=random.sample(range(4), 4))


def shuffle_sizes(x, random):
    return ops.reshape(x, random.sample(x.shape, 4))


def test_a_random_graph_is_refused_or_right():
    def network(x, seed):
        random = Random(seed)
        for step in random.choices(
            [transpose, reshape, cut, concat, pad, mirror, pool, centre, shuffle_axes, shuffle_sizes], k=3
        ):
            x = step(x, random)
        return x

    x, accepted = values(5, 2, 5, 3), 0
    for seed in range(300):
        model = compiled(partial(network, seed=seed))
        try:
            y = model(blocks(x, 2))
        except ck.Unsupported:
            continue
        assert_close(y.compute(), model(x))
        accepted += 1
    assert accepted > 75


def test_a_recurrence_along_the_batch_is_refused():
    with pytest.raises(ck.Unsupported, match="rnn: its number of turns"):
        compiled(lambda x: recurrent(x, layout=0))(blocks(values(7, 4, 6, 6)))


@pytest.mark.parametrize(
    ("network", "feeds", "shape"),
    [
        (networks.resnet18, networks.image_feeds(1), (1000,)),
        (networks.seeded_minilm, networks.token_feeds(1, 16), (16, 384)),
    ],
)
def test_ordinary_networks_are_taken_at_any_size(network, feeds, shape):
    many = {n: da.zeros((10**8, *a.shape[1:]), dtype=a.dtype, chunks={0: 10**7}) for n, a in feeds.items()}
    [output] = ck.load(network(), backend="reference").run(many).values()
    assert output.shape == (10**8, *shape)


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
