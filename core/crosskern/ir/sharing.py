"""Keeps one copy of equal weights, however many plans use them."""

from weakref import WeakValueDictionary

import numpy as np

from . import pages
from .dtypes import Array

_LEAST_SHARED = 4096  # elements
_SAMPLES = 64
_COMPARED = 2**16  # elements at a time

_in_use: WeakValueDictionary[object, Array] = WeakValueDictionary()


def shared(data: Array) -> Array:
    """An array with the same bits that is in use already, or else this one."""
    if data.size < _LEAST_SHARED:
        return data
    # An original stays anyway, so it need not be found. To sample one in a file would read it back.
    if pages.is_in_a_file(data) or (pages.is_original(data) and _likeness(data) not in _in_use):
        return _in_use.setdefault((data.dtype, data.size, data.ctypes.data), data)
    known = _in_use.setdefault(_likeness(data), data)
    if known is data:
        return data
    is_equal = _have_equal_bits(known, data)
    pages.note_copy(known)  # if it had been set aside, comparing has read it back
    if is_equal:
        pages.note_copy(data)
    return known if is_equal else data


def _likeness(data: Array) -> object:
    """Hashing every element would slow down the first plan, which has no earlier weights to share."""
    return data.dtype, data.size, data[:: data.size // _SAMPLES + 1].tobytes()


def _have_equal_bits(first: Array, second: Array) -> bool:
    bits, parts = f"u{first.itemsize}", (slice(at, at + _COMPARED) for at in range(0, first.size, _COMPARED))
    return all(np.array_equal(first[part].view(bits), second[part].view(bits)) for part in parts)
