"""Memory for weights, of which a model holds each once.

A large array has pages of its own, which go back to the system when it dies. An original that has been
packed, or sent to a GPU, is needed only to build later plans, so it is set aside: its elements move to a
private file that has no name, and which is mapped in their place. The array keeps its address, so every view
of it stays good, and the system reads it back on demand. The user's files are never mapped: they may change.
"""

import ctypes
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakSet

import numpy as np

from .dtypes import UINT8, Array, DType, aligned_empty
from .errors import DeviceError

LEAST_MAPPED = 2**16  # bytes
_MOST_MAPPINGS = 2**14  # Linux allows a process 65,530, for all purposes
_LEAST_FREE = 2**30  # bytes that are left on the disk for others
# Linux's numbers for ext4, XFS, Btrfs, ZFS, F2FS and overlays. A tmpfs is memory, and a server may go away.
_LOCAL_DISKS = 0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x794C7630
_MAP_FIXED = 0x10


class _Pages(mmap.mmap):
    is_original = False
    copied = 0.0  # the share of it that has been, since it was last set aside
    checksum: int | None = None  # once it is in a file


_mappings: WeakSet[_Pages] = WeakSet()


def empty(shape: Sequence[int], dtype: DType) -> Array:
    """An array that starts on a cache line. It must not change once it has been read."""
    size = math.prod(shape)
    if (length := size * dtype.itemsize) >= LEAST_MAPPED and len(_mappings) < _MOST_MAPPINGS:
        with suppress(OSError, OverflowError):
            return np.ndarray(shape, dtype, _mapped(length + -length % mmap.PAGESIZE))
    return aligned_empty(size, dtype).reshape(shape)


def _mapped(length: int) -> _Pages:
    pages = _Pages(-1, length, access=mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)  # they fill sooner, and kernels stream through them faster
    _mappings.add(pages)
    return pages


def _pages_of(array: object) -> _Pages | None:
    while array is not None and not isinstance(array, _Pages):
        array = getattr(array, "base", None)
    return array


def original(array: Array) -> Array:
    """The same elements, as a constant that outlives the plans that are made from it."""
    if _pages_of(array) is None:
        array, source = empty(array.shape, array.dtype), array
        array[...] = source
    if (pages := _pages_of(array)) is not None:
        pages.is_original = True
    array.flags.writeable = False
    return array


def is_original(array: Array) -> bool:
    return (pages := _pages_of(array)) is not None and pages.is_original


def is_in_a_file(array: Array) -> bool:
    return (pages := _pages_of(array)) is not None and pages.checksum is not None


def looked_at(array: Array, question: Callable[[Array], object]) -> bool:
    """The answer. An original that had been set aside is not left in memory for it."""
    answer = bool(question(array))
    if is_in_a_file(array):
        note_copy(array)
    return answer


def note_copy(array: Array, elements: int | None = None) -> None:
    """Say that a copy now serves for so many elements, or for all. An original may then be set aside."""
    if (pages := _pages_of(array)) is not None and pages.is_original:
        pages.copied += (array.size if elements is None else elements) * array.itemsize / len(pages)
        if pages.copied > 0.5:
            pages.copied = 0
            _set_aside(pages)


def note_upload(array: Array) -> None:
    """Say that a device has a copy. The host's is then kept only for later plans to recognise."""
    if (pages := _pages_of(array)) is not None:
        pages.is_original = True
        note_copy(array)


def _set_aside(pages: _Pages) -> None:
    """If there is no room on a disk, they stay where they are."""
    words = np.ndarray(len(pages) // 8, np.uint64, pages)
    address, length = ctypes.c_void_p(words.ctypes.data), ctypes.c_size_t(len(pages))
    if sys.platform == "win32":  # where the paging file is such a file
        ctypes.windll.kernel32.VirtualUnlock(address, length)
    elif pages.checksum is not None:
        # A write that fails after it has been accepted shows only in what is read back.
        if pages.checksum != int(words.sum()):
            raise DeviceError("the disk has lost weights that were set aside on it; load the model again")
        with suppress(OSError):
            pages.madvise(mmap.MADV_DONTNEED)
    else:
        with suppress(OSError):
            if folder := folder_with_room(len(pages)):
                checksum = int(words.sum())
                _map_a_copy(words, folder)
                pages.checksum = checksum


def folder_with_room(length: int) -> str | None:
    for folder in [chosen] if (chosen := os.environ.get("TMPDIR")) else ["/var/tmp", "/tmp"]:
        is_usable = os.access(folder, os.W_OK) and _is_on_a_local_disk(folder)
        if is_usable and shutil.disk_usage(folder).free >= length + _LEAST_FREE:
            return folder
    return None


if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long


def _is_on_a_local_disk(folder: str) -> bool:
    if sys.platform != "linux":
        return True
    status = np.zeros(64, np.uint32)  # the type comes first
    return not _libc.statfs(os.fsencode(folder), status.ctypes) and int(status[0]) in _LOCAL_DISKS


def _map_a_copy(words: Array, folder: str) -> None:
    """The swap is atomic, so other threads may be reading. The file lasts while any process maps it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(words.view(UINT8).data)
        file.flush()
        # A trial, since a fixed mapping that fails may leave a hole.
        mmap.mmap(file.fileno(), words.nbytes, access=mmap.ACCESS_READ).close()
        address, flags = words.ctypes.data, mmap.MAP_SHARED | _MAP_FIXED
        if _libc.mmap(address, words.nbytes, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), "cannot map the file")
