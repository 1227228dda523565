"""Clusters and local schedulers: what travels, what each worker builds, and what may fail."""

import os

import cloudpickle
import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import crosskern as ck
from crosskern import ops
from crosskern.on_dask import workers
from crosskern.on_dask.blocks import _parcels
from crosskern.runtime.selection import named
from tests.arrays import assert_close, assert_equal
from tests.clusters import LOOPBACK, local_cluster
from tests.on_dask.common import W, X, Y, blocks, compiled, dense

pytestmark = pytest.mark.exhaustive

LARGE = np.random.default_rng(0).standard_normal((3, 100_000), "float32")


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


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
    [parcel] = _parcels[model._recipe].values()
    return parcel.compute()


def state_of(key):
    """In a worker: how many models it has built, and this one's plans and threads."""
    built = workers._built.cache_info().misses
    [executor] = workers._built(workers.Parcel(key, None))._executors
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
    parcel = workers.Parcel(parcel_of(model).key, None)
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
            os._exit(1)  # with the model, and a result that nobody else has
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


def test_a_kernel_travels_to_the_workers_with_its_source(client):
    @ck.kernel
    def doubled(x, y):
        y[ck.lang.index()] = 2 * x[ck.lang.index()]

    def on_block(x):
        return doubled(x, out=ck.Spec(x.shape, x.dtype))

    assert_equal(client.compute(spread(client).map_blocks(on_block, meta=X)).result(), 2 * X)
    with pytest.raises(ck.Unsupported, match="doubled mixes the items"):
        compiled(on_block)(blocks(X, 2))
