"""Fixtures that name a backend, the settings of Hypothesis, and which tests are the exhaustive ones."""

import math
import os
import zlib

import pytest
from hypothesis import HealthCheck, settings

from crosskern.gpu import calibration
from crosskern.gpu.calibration import calibrated
from crosskern.gpu.tiles import Speeds
from tests import pocl, variants

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Many tests look at how a plan is built. Those of the plan cache turn it on.
os.environ.setdefault("CROSSKERN_PLAN_CACHE_MB", "0")

# Compiling is most of a test's time, so `make test` has one in so many of the cases on each of these.
QUICK_SHARES = {"opencl": 24, "webgpu": 10, "cpu": 6}
# These folders have many small kernels. Their quick tests and tuned kernels still meet PoCL's optimiser.
UNOPTIMISED = {"backends", "conformance", "definitions", "passes"}

collect_ignore = [] if "opencl" in variants.GPUS else ["backends/test_opencl.py"]
if "opencl" in variants.GPUS and pocl.HEADER.exists():
    pocl.shorten_header()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def steady_speeds(host):
    """A busy CPU measures differently each time, and would give each run of the tests other kernels."""
    if not host.gpu.is_software:
        return calibrated(host)
    return Speeds(16, 1 / 64, math.inf if host.gpu.compact else 1 / 32, 1 / 16, 1 / 4, 215)


calibration.calibrated = steady_speeds


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        case = item.name.partition("[")[2]
        every = next((count for backend, count in QUICK_SHARES.items() if backend in case), 1)
        if zlib.crc32(item.name.encode()) % every:
            item.add_marker("exhaustive")


@pytest.fixture(autouse=True)
def no_default_backend(monkeypatch):
    monkeypatch.delenv("CROSSKERN_BACKEND", raising=False)


@pytest.fixture(autouse=True)
def pocl_optimiser(request):
    test = request.node
    is_bulk = test.path.parent.name in UNOPTIMISED and test.get_closest_marker("exhaustive")
    pocl.optimises = not is_bulk or "tuned" in test.name


@pytest.fixture(params=["reference", *variants.COMPILING])
def backend(request):
    """Each backend as users get it. One that is unavailable fails its tests."""
    return request.param


@pytest.fixture(params=variants.COMPILING)
def compiling_backend(request):
    """Each backend that runs the passes and follows the memory plan."""
    return request.param


@pytest.fixture(params=variants.GPUS)
def gpu(request):
    return request.param


@pytest.fixture(params=variants.FORCED)
def variant(request):
    """Each backend with its buffers guarded, forced to its general kernels and then to its tuned ones."""
    return variants.register(request.param)


@pytest.fixture(params=[variants.BASELINE])
def baseline(request):
    """A guarded WebGPU device with no optional feature, the standard's least limits, and compact shaders."""
    return variants.register(request.param)


@pytest.fixture
def optimising_reference():
    """NumPy after the passes, which tries them on many graphs without compiling a kernel."""
    return variants.register("reference-general")
