"""The source that a kernel's machine code depends on: its emitter's module, and all that this imports."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import crosskern.ir

_PACKAGES = {"crosskern_cpu": Path(__file__).parent, "crosskern.ir": Path(crosskern.ir.__file__).parent}

# These choose a kernel and its arguments. Its identity spells out the choice, so they are left out...
_PLANNING = {
    f"crosskern.ir.{name}" for name in ("graph", "lowering", "primitives", "sizes", "tables", "views")
}
# ...except where one of these is imported. A test watches what emitters really call.
_CALLED_BY_EMITTERS = {"shared_lines"}

# Parsing the modules would take longer than loading a kernel does.
_FROM_IMPORT = re.compile(rb"from ([\w.]+) import (\([^)]*\)|.*)")
_PLAIN_IMPORT = re.compile(rb"import (crosskern[\w.]*)")


@cache
def _files() -> dict[str, tuple[str, bytes]]:
    """Each module's package and text. All are read at once, as an edit made later is not what is running."""
    files = {}
    for root, folder in _PACKAGES.items():
        for path in folder.rglob("*.py"):
            package = ".".join([root, *path.parts[len(folder.parts) : -1]])
            module = package if path.stem == "__init__" else f"{package}.{path.stem}"
            files[module] = package, path.read_bytes()
    return files


def _imports(module: str) -> Iterator[tuple[str, str]]:
    """Each module that it imports from, with the name that it takes."""
    package, text = _files()[module]
    for origin, names in _FROM_IMPORT.findall(text):
        origin = resolve_name(origin.decode(), package)
        for name in re.findall(r"[\w*]+", names.decode()):
            yield (f"{origin}.{name}" if f"{origin}.{name}" in _files() else origin), name
    for origin in _PLAIN_IMPORT.findall(text):
        yield origin.decode(), ""


@cache
def _needed_by(module: str) -> set[str]:
    return {
        origin for origin, name in _imports(module) if origin not in _PLANNING or name in _CALLED_BY_EMITTERS
    }


def dependencies(*modules: str) -> set[str]:
    """They, and whatever they import that can change the code they emit."""
    found, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) in _files() and module not in found:
            found.add(module)
            waiting += _needed_by(module)
    return found


@cache
def _digest_of(module: str) -> bytes:
    return hashlib.sha256(_files()[module][1]).digest()


@cache
def digest(*modules: str) -> bytes:
    """Changes with the source of any of their dependencies."""
    return hashlib.sha256(b"".join(map(_digest_of, sorted(dependencies(*modules))))).digest()
