"""Hands a model and its inputs to a fresh Python process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.arrays import Feeds

LIMIT_SECONDS = 120
# A process inherits its parent's peak memory as its own, so a small shell stands between the two.
THROUGH_A_SHELL = ["sh", "-c", '"$@"; exit $?', "sh"] if os.name == "posix" else []
# As after a plain `pip install`. Otherwise a start may be mostly the compiling of Python sources.
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


@contextmanager
def staged(model: onnx.ModelProto | Path, feeds: Feeds) -> Iterator[Path]:
    """A temporary folder with `model.onnx` and `feeds.npz`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(
            model.read_bytes() if isinstance(model, Path) else model.SerializeToString()
        )
        np.savez(folder / "feeds.npz", allow_pickle=False, **feeds)
        yield folder


def run_module(module: str, folder: Path, *arguments: object, env: Mapping[str, str]) -> dict[str, Any]:
    """What the module leaves in the folder's `result.npz`."""
    child = subprocess.run(
        [*THROUGH_A_SHELL, sys.executable, "-m", module, folder, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env={**os.environ, **WITH_BYTECODE, **env},
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    if child.returncode:
        raise RuntimeError(f"its process ended with {child.returncode}: {child.stderr[-300:]}")
    with np.load(folder / "result.npz") as result:
        return dict(result)
