"""Memory stays flat over many runs and many shapes. Each is watched in a process of its own."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.exhaustive

SCRIPT = """
import gc, mmap, pathlib, sys, numpy as np, crosskern as ck
backend, count, is_varied = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
w = np.ones((16, 16), "float32")
model = ck.compile(lambda x: ck.ops.softmax(x @ w) + x, backend=backend)

def resident_after(numbers):
    for number in numbers:
        model(np.ones((2 + number * 7919 % 2000 * is_varied, 16), "float32"))
    gc.collect()
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE // 1024

settled = resident_after(range(600))  # which fills the caches
print(resident_after(range(600, 600 + count)) - settled)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("count", "is_varied"), [(100_000, False), (1000, True)])
def test_memory_stays_flat(compiling_backend, count, is_varied):
    command = [sys.executable, "-c", SCRIPT, compiling_backend, str(count), str(is_varied)]
    growth = int(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert growth < 2048  # KiB: 21 bytes a run, or 2 KiB a shape
