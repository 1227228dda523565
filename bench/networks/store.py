"""Model files that take long to make, kept on disk."""

import hashlib
import importlib.metadata
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from bench.outcomes import Absent


def folder() -> Path:
    return platformdirs.user_cache_path("crosskern-models")


def stored(name: str, write: Callable[[Path], None], *ingredients: str, suffix: str = "onnx") -> Path:
    """The file that `write` makes. It is made anew when the code of its module or an ingredient changes."""
    recipe = "\n".join([Path(inspect.getfile(write)).read_text(), *ingredients])
    home = folder() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    path = home / f"{name}.{suffix}"
    if not path.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            write(Path(scratch, path.name))
            # The model comes last, so that it is never there without its external data.
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
                file.replace(home / file.name)
    return path


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise Absent(f"{package} makes this model, and is not installed: pip install {package}") from None
