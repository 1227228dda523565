"""Copies of the arrays that a traced function closes over, which outlast changes to the originals."""

from typing import Any

import numpy as np

from ..ir.dtypes import Array
from ..runtime.values import as_array

_LARGEST_OWNER = 64 << 20  # bytes: a larger array is not copied for the sake of a small view of it


def _owner(array: Any) -> Array | None:
    """The dense NumPy array whose memory this one views, so that other views of it can be served too."""
    owner = array
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    if type(owner) is not np.ndarray or owner.nbytes > max(_LARGEST_OWNER, 2 * array.nbytes):
        owner = array
    is_dense = type(owner) is np.ndarray and owner.ravel("K").ctypes.data == owner.ctypes.data
    return owner if is_dense else None


def _bytes(owner: Array) -> bytes:
    return owner.ravel("K").tobytes()


class Snapshots:
    """In a later trace, an array that the user has changed since still has its first contents."""

    def __init__(self) -> None:
        self._kept: list[tuple[Array, bytes]] | None = None  # each array that the first trace viewed
        self._known: dict[int, tuple[Array, bytes]] = {}
        self._changed: dict[int, bytes] = {}  # what the user has made of them

    def begin(self) -> None:
        self._known = {id(kept[0]): kept for kept in self._kept or ()}
        now = {key: _bytes(owner) for key, (owner, _) in self._known.items()}
        self._changed = {key: found for key, found in now.items() if found != self._known[key][1]}

    def of(self, name: str, array: Any) -> Array:
        present, owner = as_array(name, array), _owner(array)
        key = id(owner)
        if owner is None or not present.size or (self._kept is not None and key not in self._known):
            return present.copy()

        def within(contents: bytes) -> Array:
            offset = array.ctypes.data - owner.ctypes.data
            return as_array(name, np.ndarray(array.shape, array.dtype, contents, offset, array.strides))

        # What the function itself has written since the trace began is meant to be seen.
        before = self._changed.get(key) or self._known.get(key, (owner, b""))[1]
        if not before or within(before).tobytes() != present.tobytes():
            self._known[key] = owner, _bytes(owner)
            self._changed.pop(key, None)
        return within(self._known[key][1])

    def end(self) -> None:
        self._kept = [
            kept for key, kept in self._known.items() if key in self._changed or _bytes(kept[0]) == kept[1]
        ]
        self._known, self._changed = {}, {}
