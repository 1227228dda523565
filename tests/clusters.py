"""A Dask cluster that listens on loopback alone."""

from contextlib import contextmanager

import dask
from distributed import LocalCluster

LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster():
    """Two worker processes of two threads. No work is stolen, so a task runs where its block is."""
    # With no dashboard there are still HTTP servers, which would listen on every interface.
    http = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs=http,
            worker_dashboard_address=f"{LOOPBACK}:0",
        ) as cluster,
    ):
        yield cluster
