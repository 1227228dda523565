"""Packs the weights as a backend wants them, and keeps one copy however many plans use them."""

from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from ..ir.dtypes import Array
from ..ir.graph import Graph, needed_for, writers
from ..ir.primitives import Map
from ..reference.folding import Folder

_LEAST_SHARED = 4096  # elements
_SAMPLES = 64

_in_use: WeakValueDictionary[object, Array] = WeakValueDictionary()


def prepack(graph: Graph) -> Graph:
    """Run now the copies that a backend has asked for of its constant operands."""
    outputs, folder = {view.buffer for view in graph.outputs}, Folder()
    for buffer, nodes in writers(graph.nodes).items():
        if buffer not in outputs and all(isinstance(n.primitive, Map) for n in nodes) and folder.fold(nodes):
            packed, buffer.data = buffer.data, _shared(buffer.data)
            if buffer.data is not packed:  # as when many steps use one weight
                folder.refund(buffer)
    graph = replace(
        graph, nodes=needed_for(graph.outputs, (n for n in graph.nodes if n.output.buffer.data is None))
    )
    for buffer in graph.constants:
        buffer.data = _shared(buffer.data)
    return graph


def _shared(data: Array | None) -> Array | None:
    """An array with the same bits that is in use already, or else this one."""
    if data is None or data.size < _LEAST_SHARED:
        return data
    # Hashing every element would slow down the first plan, which has no earlier weights to share.
    known = _in_use.setdefault((data.dtype, data.size, data[:: data.size // _SAMPLES + 1].tobytes()), data)
    bits = f"u{data.itemsize}"
    return known if known is data or np.array_equal(known.view(bits), data.view(bits)) else data
