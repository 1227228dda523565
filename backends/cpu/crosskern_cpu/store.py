"""The kernel cache. Its files are spread over 256 folders, which are bounded one by one.

So a write has few others to look at.
"""

from contextlib import suppress
from pathlib import Path

from crosskern.ir import cache_files
from crosskern.ir.cache_files import PREFIX

MOST_FOLDER_BYTES = 1 << 20


def _path(name: str) -> Path:
    """A name ends in hexadecimal digits."""
    return cache_files.root() / name[-2:] / name


def read(name: str) -> bytes | None:
    return cache_files.read(_path(name))


def write(name: str, payload: bytes) -> None:
    with suppress(OSError):
        _make_room(_path(name).parent, 32 + len(payload))
    cache_files.write(_path(name), payload)


def _make_room(folder: Path, size: int) -> None:
    """Delete what has gone unused for longest, which in time takes the drafts of killed processes too."""
    files = []
    for path in folder.glob(PREFIX + "*"):
        with suppress(OSError):  # another process may be doing the same
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, length, path in sorted(files, reverse=True):
        size += length
        if size > MOST_FOLDER_BYTES:
            with suppress(OSError):
                path.unlink()
