"""A device is measured once, and its tiles follow what was found."""

import os
import subprocess
import sys
from unittest import mock

import pytest

import crosskern as ck
from crosskern.gpu import calibration
from crosskern.gpu.planning.products import Fastest
from crosskern.gpu.tiles import TILES, Speeds
from crosskern.runtime import selection
from tests.arrays import assert_equal, integers
from tests.conftest import calibrated  # the real one

H100 = Speeds(132, 1 / 64, 1 / 22, 1 / 16, 1 / 4, 215)


def test_it_is_measured_once_for_a_driver_and_again_if_that_is_lost(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSKERN_CACHE_DIR", str(tmp_path))
    backend, outcomes = selection.named("webgpu"), [H100._replace(cores=cores) for cores in (1, 2, 3)]
    monkeypatch.setattr(calibration, "measured", mock.Mock(side_effect=outcomes))
    assert [calibrated(backend), calibrated(backend)] == outcomes[:1] * 2
    [file] = (tmp_path / "devices").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert calibrated(backend) == outcomes[1]
    monkeypatch.setattr(backend.gpu, "driver", "a newer one")
    assert calibrated(backend) == outcomes[2]


def test_what_is_measured_is_plausible(gpu):
    backend = selection.named(gpu)
    assert backend.obstacle() is None
    speeds = calibration.measured(backend)
    assert min(speeds) > 0 and speeds.multiply_add < speeds.round_trip


def test_a_device_of_few_cores_gets_larger_tiles():
    large, small = (
        TILES[Fastest(TILES, H100._replace(cores=cores))(1, 196, 256, 2304)] for cores in (132, 4)
    )
    assert small.rows * small.columns >= 4 * large.rows * large.columns


def test_the_speeds_reach_the_kernels(gpu, monkeypatch):
    a, sources = integers(128, 128), set()
    for cores in 1, 132:
        monkeypatch.setattr(selection.named(gpu).gpu, "_speeds", H100._replace(cores=cores))
        assert_equal((model := ck.compile(lambda a: a @ a, backend=gpu))(a), a @ a)
        sources.add(model.explain({"a": a}, source=True))
    assert len(sources) == 2


SCRIPT = """
import hashlib, numpy as np, crosskern as ck
a = np.random.default_rng(0).standard_normal((70, 700), "float32")
print(hashlib.sha256(ck.ops.matmul(a, a.T, backend="webgpu").tobytes()).hexdigest())
"""


@pytest.mark.exhaustive
def test_later_processes_repeat_every_bit_and_need_not_parse_wgpus_header(tmp_path):
    environment = os.environ | {"CROSSKERN_CACHE_DIR": str(tmp_path)}
    script = SCRIPT + "import sys; print('pycparser' in sys.modules)"
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2)
    )
    assert first.split()[0] == second.split()[0]
    assert (first.split()[1], second.split()[1]) == (b"True", b"False")
