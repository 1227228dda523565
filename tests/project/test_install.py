"""Installed outside the checkout, the package runs a model on each backend."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import variants

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[2]

PROGRAM = """
import sys
import numpy as np
import crosskern as ck

site, *backends = sys.argv[1:]
x, w = np.ones((1, 4, 16, 16), "float32"), np.ones((8, 4, 3, 3), "float32")
for backend in backends:
    model = ck.compile(lambda x: ck.ops.global_max_pool(ck.ops.conv(x, w)), backend=backend)
    assert model(x).ravel().tolist() == [36] * 8
    assert sys.modules[f"crosskern_{backend}"].__file__.startswith(site)
assert ck.__file__.startswith(site)
"""


def python(*arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, **options)


def wheel(folder):
    python("-m", "build", "--wheel", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs(source, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source(tmp_path))
    python("-c", PROGRAM, site, *variants.COMPILING, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
