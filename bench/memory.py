"""A model's activation memory on webgpu against the least possible, and what its runs allocate."""

from unittest import mock

import crosskern as ck
from bench import machine
from bench.cases import Case
from bench.outcomes import Figures
from crosskern.ir.graph import Graph
from crosskern.ir.sizes import present
from crosskern.ir.views import Buffer

FIRST_RUNS = 3  # pools of buffers fill during these
STEADY_RUNS = 10


def footprint(case: Case) -> Figures:
    model = ck.load(case.model, backend="webgpu")
    arrays = case.feeds(0)
    tensors = {name: ck.tensor(array, backend="webgpu") for name, array in arrays.items()}
    [output] = model.outputs

    def buffers_created(runs: int) -> int:
        device = machine.gpu().handle
        with mock.patch.object(device, "create_buffer", wraps=device.create_buffer) as create_buffer:
            for _ in range(runs):
                model.run(arrays)
            for _ in range(runs):
                model.run(tensors)[output].wait()
        return create_buffer.call_count

    at_first, when_steady = buffers_created(FIRST_RUNS), buffers_created(STEADY_RUNS)
    graph = model._executors[0].plans[0].graph
    ends = {view.buffer for view in (*graph.inputs, *graph.outputs)}
    end_bytes = sum(present(buffer.nbytes) for buffer in ends)
    planned = end_bytes + sum(map(present, graph.slot_bytes))
    alive = end_bytes + _most_bytes_alive(graph, ends)
    return Figures(
        {
            "planned MB": planned / 1e6,
            "most alive MB": alive / 1e6,
            "ratio": planned / alive,
            "new buffers, first runs": at_first,
            "new buffers, steady runs": when_steady,
        }
    )


def _most_bytes_alive(graph: Graph, ends: set[Buffer]) -> int:
    """Worked out from the nodes alone, so that it owes nothing to the plan that it judges."""
    uses: dict[Buffer, list[int]] = {}
    for step, node in enumerate(graph.nodes):
        for view in (*node.operands, node.output):
            if view.buffer.data is None and view.buffer not in ends:
                uses.setdefault(view.buffer, []).append(step)
    return max(
        sum(present(buffer.nbytes) for buffer, steps in uses.items() if steps[0] <= step <= steps[-1])
        for step in range(len(graph.nodes))
    )
