"""Packs the weights as a backend wants them, and keeps one copy however many plans use them."""

from collections import deque
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from ..ir import pages
from ..ir.dtypes import Array
from ..ir.graph import Graph, needed_for, writers
from ..ir.primitives import Map
from ..reference.folding import Folder

_LEAST_SHARED = 4096  # elements
_SAMPLES = 64
_COMPARED = 2**16  # elements at a time

_in_use: WeakValueDictionary[object, Array] = WeakValueDictionary()


def prepack(graph: Graph) -> Graph:
    """Run now the copies of constants that a pass or a backend has asked for."""
    outputs, folder = {view.buffer for view in graph.outputs}, Folder()
    # Nodes are let go as they are run, and with them any constant that was only a step on the way.
    pending, makers, kept = deque(graph.nodes), writers(graph.nodes), []
    graph = replace(graph, nodes=())
    while pending:
        node = pending.popleft()
        nodes = makers.pop(buffer := node.output.buffer, [])
        are_copies = nodes and buffer not in outputs and all(isinstance(n.primitive, Map) for n in nodes)
        if are_copies and folder.fold(nodes):
            packed, buffer.data = buffer.data, _shared(buffer.data)
            if buffer.data is not packed:  # as when many steps use one weight
                folder.refund(buffer)
        if buffer.data is None:
            kept.append(node)
    graph = replace(graph, nodes=needed_for(graph.outputs, kept))
    for buffer in graph.constants:
        buffer.data = _shared(buffer.data)
    return graph


def _shared(data: Array | None) -> Array | None:
    """An array with the same bits that is in use already, or else this one."""
    if data is None or data.size < _LEAST_SHARED:
        return data
    if pages.is_original(data):  # it stays anyway, so nothing is saved by finding its like
        return _in_use.setdefault((data.dtype, data.size, data.ctypes.data), data)
    # Hashing every element would slow down the first plan, which has no earlier weights to share.
    known = _in_use.setdefault((data.dtype, data.size, data[:: data.size // _SAMPLES + 1].tobytes()), data)
    if known is data:
        return data
    is_equal = _have_equal_bits(known, data)
    pages.note_copy(known)  # if it had been set aside, comparing has read it back
    return known if is_equal else data


def _have_equal_bits(first: Array, second: Array) -> bool:
    bits, parts = f"u{first.itemsize}", (slice(at, at + _COMPARED) for at in range(0, first.size, _COMPARED))
    return all(np.array_equal(first[part].view(bits), second[part].view(bits)) for part in parts)
