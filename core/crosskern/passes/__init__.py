"""Graph in, graph out: from what the definitions built to what a backend compiles."""

from dataclasses import replace

from ..ir.backend import Backend
from ..ir.graph import Graph, needed_for, writers
from ..ir.primitives import Map
from ..reference.backend import fold
from .batches import separable_batch
from .convolutions import fold_pads, fold_scales, specialise
from .copies import expand
from .fusion import fuse, has_one_variable
from .memory import plan_memory
from .rows import fuse_rows
from .transformers import fuse_attention, join_siblings


def prepare(graph: Graph, backend: Backend, *, fast: bool) -> Graph:
    """Run every pass. `fast` allows those that change how results are rounded."""
    graph = fold_pads(replace(graph, batch=separable_batch(graph)))
    if fast:
        graph = fold_scales(fuse(graph, has_one_variable))
    graph = join_siblings(specialise(fuse_rows(fuse(expand(graph)))))
    if fast:
        graph = fuse_attention(graph, backend.fuses_attention)
    graph = replace(
        graph, nodes=tuple(lowered for node in graph.nodes for lowered in backend.lower(node, fast))
    )
    return plan_memory(_prepack(graph))


def _prepack(graph: Graph) -> Graph:
    """Run now the copies that a backend has asked for of its constant operands."""
    outputs = {view.buffer for view in graph.outputs}
    for buffer, nodes in writers(graph.nodes).items():
        if buffer not in outputs and all(
            isinstance(node.primitive, Map) and node.is_constant for node in nodes
        ):
            fold(nodes)
    return replace(
        graph, nodes=needed_for(graph.outputs, (n for n in graph.nodes if n.output.buffer.data is None))
    )
