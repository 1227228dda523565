"""The files of the caches on disk. Whatever goes wrong with one only costs making it again.

They take no lock: a file appears whole, by renaming, and its content is checked.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

PREFIX = "crosskern_"  # of every name. Nothing else is ever deleted.


def root() -> Path:
    return Path(os.environ.get("CROSSKERN_CACHE_DIR") or platformdirs.user_cache_dir("crosskern"))


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """What it holds steers machine code, so nobody else may have been able to write it."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise PermissionError(path)
        yield file


def read(path: Path) -> bytes | None:
    with suppress(OSError), opened(path) as file:
        checksum, payload = file.read(32), file.read()
        if checksum == _checksum(path, payload):
            with suppress(OSError):
                os.utime(path)  # marks it as used, which access times seldom do
            return bytes(payload)
    return None


def write(path: Path, payload: bytes) -> None:
    with suppress(OSError):
        put(path, _checksum(path, payload) + payload)


def _make(folder: Path) -> None:
    """Unlike `mkdir`'s own `parents`, those that it makes are private too."""
    if not folder.parent.exists() and folder.parent != folder:
        _make(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def put(path: Path, content: bytes | memoryview) -> None:
    """Without a checksum. Raises `OSError`."""
    _make(path.parent)
    descriptor, draft = tempfile.mkstemp(".draft", path.name, path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
