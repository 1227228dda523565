"""Finished plans on disk, with their packed weights, for later processes to replay.

A model has a folder, whose name stands for its file, the backends and crosskern's own source. In it are an
outline of the model, a file for each plan, and one for each large array, which the plans share.
"""

import base64
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..ir import cache_files, pages
from ..ir.cache_files import PREFIX
from ..ir.dtypes import UINT8, Array
from ..ir.errors import InvalidArgument
from ..ir.sharing import shared
from ..ir.tables import NotData
from .plan import MOST_PLANS, Plan
from .records import from_json, to_json
from .target import Target

BOUND_VARIABLE = "CROSSKERN_PLAN_CACHE_MB"
_DEFAULT_BOUND = "2048"
_LIBRARIES = "numpy", "ml_dtypes", "onnx"  # which read a model, and compute its constants
_ROW = 512  # words


def most_bytes() -> int:
    if not (text := os.environ.get(BOUND_VARIABLE, "").strip() or _DEFAULT_BOUND).isdecimal():
        raise InvalidArgument(f"{BOUND_VARIABLE} is {text!r}; expected a whole number of megabytes")
    return int(text) << 20


def _home() -> Path:
    return cache_files.root() / "plans"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _stamp(file: Path | os.DirEntry[str]) -> tuple[str, int, int]:
    status = file.stat()
    return os.fspath(file), status.st_size, status.st_mtime_ns


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if not entry.is_dir():
            yield entry
        elif entry.name != "__pycache__":
            yield from _sources(entry.path)


@cache
def _installation(own: tuple[str, ...], libraries: tuple[str, ...]) -> str:
    """Changes with any module of its `own` packages and any new release of a library, and imports none."""
    origins = {name: ((spec := find_spec(name)) and spec.origin) or "" for name in (*own, *libraries)}
    files = (file for name in own for file in _sources(os.path.dirname(origins[name])))
    return _digest(sorted(map(_stamp, files)), [_stamp(Path(origins[name])) for name in libraries])


def _request(candidates: Sequence[Target]) -> list[tuple[str, bool]]:
    """All that decides which of them accept a model."""
    return [(target.backend.name, target.lacks_float64 and target.rounds_float64) for target in candidates]


class Entry:
    """One model, on the backends that a request may go to."""

    def __init__(self, digest: str, variant: object, candidates: Sequence[Target]) -> None:
        prints = [found for target in candidates if (found := target.backend.fingerprint())]
        own = "crosskern", *(each.package for each in prints)
        installation = _installation(
            own, (*_LIBRARIES, *(name for each in prints for name in each.libraries))
        )
        self._request, self._contents = _request(candidates), ""
        self._folder = _home() / (PREFIX + _digest(digest, variant, self._request, installation, prints))

    def is_for(self, candidates: Sequence[Target]) -> bool:
        return _request(candidates) == self._request

    def at(self, contents: object) -> "Entry":
        """For the plans of the model while its external data has these digests."""
        entry = copy(self)
        entry._contents = _digest(contents)
        return entry

    def read_outline(self) -> Any:
        return _Arrays(self._folder).load(self._folder / f"{PREFIX}outline")

    def write_outline(self, outline: object) -> None:
        """It takes the place of an earlier one, whose plans are of no more use."""
        _delete(_files(self._folder))
        _Arrays(self._folder).save(self._folder / f"{PREFIX}outline", outline)

    def shelf(self, target: Target) -> "_Shelf":
        backend = target.backend
        options = self._contents, backend.name, backend.tuning, target.threads, target.fast
        return _Shelf(self._folder, f"{PREFIX}plan_{_digest(*options)}_")


class _Shelf:
    """The plans for one set of options."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder, self._prefix, self._arrays = folder, prefix, _Arrays(folder)
        self._untaken: list[Path] | None = None

    def _stored(self) -> list[Path]:
        """The one that was used last comes last."""
        files = _files(self._folder)
        return sorted(
            (path for path in files if path.name.startswith(self._prefix)), key=lambda p: files[p][0]
        )

    def take(self) -> Plan | None:
        if self._untaken is None:
            self._untaken = self._stored()
        while self._untaken:
            if isinstance(plan := self._arrays.load(path := self._untaken.pop()), Plan):
                return plan
            _delete([path])
        return None

    def put(self, plan: Plan) -> None:
        _delete(self._stored()[: 1 - MOST_PLANS])
        self._arrays.save(self._folder / f"{self._prefix}{os.urandom(8).hex()}", plan)


class _Arrays:
    """Saves and loads records. A large array has a file, named for its bytes, and a small one is inside."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[tuple[str, str], Array] = {}

    def save(self, path: Path, thing: object) -> None:
        large: dict[str, Array] = {}

        def keep(array: Array) -> list[Any]:
            if array.dtype.hasobject:
                raise NotData("a sequence")
            flat = np.ascontiguousarray(array).reshape(-1).view(UINT8)
            if flat.size < pages.LEAST_MAPPED:
                return [array.dtype.name, array.shape, base64.b64encode(flat.data).decode()]
            large[name := PREFIX + hashlib.sha256(flat.data).hexdigest()[:32]] = flat
            return [array.dtype.name, array.shape, name, flat.size, _checksum(flat)]

        with suppress(NotData, OSError):
            to_json(thing, lambda _: None)  # finds out what is no data before any weights are hashed
            text, stored = to_json(thing, keep), _files(self._folder)
            new = {file: flat for name, flat in large.items() if (file := self._folder / name) not in stored}
            if _make_room(self._folder, len(text) + 32 + sum(map(len, new.values()))):
                for file, flat in new.items():
                    cache_files.put(file, flat.data)
                cache_files.write(path, text)
        for flat in filter(pages.is_in_a_file, large.values()):  # saving has read it back
            pages.note_copy(flat)

    def load(self, path: Path) -> Any:
        """None if any part of it is lost or damaged, such as a kernel."""
        with suppress(NotData, OSError, LookupError):
            return (text := cache_files.read(path)) and from_json(text, self._fetch)
        return None

    def _fetch(self, record: list[Any]) -> Array:
        dtype, shape, content, *facts = record
        elements: Array
        if facts:
            if (content, dtype) not in self._loaded:  # `shared`, for the plans that are built later
                self._loaded[content, dtype] = shared(self._read(content, *facts).view(dtype))
            elements = self._loaded[content, dtype]
        else:
            flat = pages.empty([len(raw := base64.b64decode(content))], UINT8)
            flat.data[:] = raw
            elements = flat.view(dtype)
        return elements if len(shape) == 1 else elements.reshape(shape)

    def _read(self, name: str, size: int, checksum: int) -> Array:
        """Not mapped, since the file may be damaged later."""
        flat = pages.empty([size], UINT8)
        with suppress(PermissionError), cache_files.opened(self._folder / name) as file:
            if file.readinto(flat.data) == size and _checksum(flat) == checksum:
                return flat
        _delete([self._folder / name])
        raise OSError("it is damaged")


def _checksum(flat: Array) -> int:
    """Of the sums of its rows and of its columns of words, which take a fifth of a CRC's time."""
    whole = flat.size - flat.size % (8 * _ROW)
    rows = flat[:whole].view(np.uint64).reshape(-1, _ROW)
    return zlib.crc32(rows.sum(0).tobytes() + rows.sum(1).tobytes() + flat[whole:].tobytes())


def _files(folder: Path) -> dict[Path, tuple[int, int]]:
    """Each one's time of last use, and its size."""
    found = {}
    with suppress(OSError):
        for entry in os.scandir(folder):
            with suppress(OSError):  # another process may be deleting it
                if entry.name.startswith(PREFIX):
                    found[Path(entry)] = (status := entry.stat()).st_mtime_ns, status.st_size
    return found


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _make_room(own: Path, size: int) -> bool:
    """Delete the entries that have gone unused for longest. False if this one alone would be too large."""
    room = most_bytes() - size - sum(size for _, size in _files(own).values())
    if room < 0:
        return False
    others = {folder: _files(folder) for folder in _files(own.parent) if folder != own}
    for folder in sorted(
        others, key=lambda folder: max(others[folder].values(), default=(0, 0)), reverse=True
    ):
        room -= sum(size for _, size in others[folder].values())
        if room < 0:
            _delete(others[folder])
            with suppress(OSError):
                folder.rmdir()
    return True
