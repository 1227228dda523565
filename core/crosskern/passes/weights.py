"""Packs the weights as a backend wants them."""

from collections import deque
from dataclasses import replace

from ..ir.graph import Graph, needed_for, writers
from ..ir.primitives import Map
from ..ir.sharing import shared
from ..reference.folding import Folder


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
        if are_copies and folder.fold(nodes) and buffer.data is not None:
            packed, buffer.data = buffer.data, shared(buffer.data)
            if buffer.data is not packed:  # as when many steps use one weight
                folder.refund(buffer)
        if buffer.data is None:
            kept.append(node)
    graph = replace(graph, nodes=needed_for(graph.outputs, kept))
    for buffer in graph.constants:
        assert buffer.data is not None
        buffer.data = shared(buffer.data)
    return graph
