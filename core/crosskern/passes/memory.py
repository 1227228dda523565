"""The memory plan: buffers that are never alive together share a slot.

It is made once, for typical sizes. At any other shape each slot is as large as its largest tenant.
"""

from dataclasses import replace

from ..ir.graph import Graph
from ..ir.sizes import typical
from ..ir.views import Buffer


def plan_memory(graph: Graph) -> Graph:
    ends = {view.buffer for view in (*graph.inputs, *graph.outputs)}
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for step, node in enumerate(graph.nodes):
        for view in node.views:
            if view.buffer not in ends and view.buffer.data is None:
                first.setdefault(view.buffer, step)
                last[view.buffer] = step

    slots: list[list[Buffer]] = []
    busy: list[int] = []  # of each slot, a bit per step
    for buffer in sorted(first, key=lambda buffer: -typical(buffer.nbytes)):
        alive = (2 << last[buffer]) - (1 << first[buffer])
        slot = next((number for number, steps in enumerate(busy) if not steps & alive), len(slots))
        if slot == len(slots):
            slots.append([])
            busy.append(0)
        slots[slot].append(buffer)
        busy[slot] |= alive
    return replace(graph, slots=tuple(map(tuple, slots)))
