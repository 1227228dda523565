"""What is particular to the cpu backend: its kernel cache, its threads, and other instruction sets."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crosskern as ck
from bench import networks
from crosskern_cpu import jit

RELU = "import crosskern as ck; assert ck.ops.relu([-1.0, 2.0], backend='cpu').tolist() == [0, 2]"


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent, env=os.environ | environment)


def test_kernels_come_from_the_disk_unless_they_are_damaged_there(tmp_path):
    def run():
        python("-c", RELU, CROSSKERN_CACHE_DIR=str(tmp_path))
        return {path: path.stat().st_ino for path in tmp_path.iterdir()}  # a rewrite makes a new file

    first = run()
    assert first and run() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:-100])
    assert all(inode != first[path] for path, inode in run().items())


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    python("-c", RELU, CROSSKERN_CACHE_DIR=str(tmp_path / "file" / "cache"))


def test_the_number_of_threads_changes_no_bit():
    network, feeds = networks.squeezenet(), networks.image_feeds(2)
    one, five = (ck.load(network, backend="cpu", threads=count).run(feeds)["logits"] for count in (1, 5))
    np.testing.assert_array_equal(one, five)


def test_a_new_length_compiles_no_kernel():
    model = ck.load(networks.seeded_minilm(), backend="cpu")
    model.run(networks.token_feeds(1, 16))
    compiled = jit.compiled_count()
    for batch, length in (1, 1), (3, 7), (2, 130):
        model.run(networks.token_feeds(batch, length))
    assert jit.compiled_count() == compiled


# The plainest instruction set of this architecture, and on x86 the commonest.
TARGETS = [("generic", "")] + [("haswell", "+avx2,+fma,+f16c")] * (platform.machine() in ("x86_64", "AMD64"))


@pytest.mark.parametrize(("name", "features"), TARGETS)
def test_the_kernels_are_right_on_other_instruction_sets(name, features):
    cases = "cpu-tuned and (float16 or conv or softmax)"
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/test_cases.py", "-k", cases
    python(*arguments, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


def test_long_sums_lose_nothing():
    ones = np.ones(2**24 + 2**22, "float32")  # past where adding 1 to a float32 does nothing
    assert ck.ops.matmul(ones, ones, backend="cpu") == ones.size
    assert ck.ops.average_pool(ones[None, None], kernel_shape=ones.size, backend="cpu") == 1
