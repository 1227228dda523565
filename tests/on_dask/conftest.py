"""A test that names no scheduler computes in its own thread."""

import dask
import pytest


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield
