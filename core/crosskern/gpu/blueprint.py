"""A compiled graph as plain data: its kernels, their parameters and their buffers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.code import CUT_SHORT
from ..ir.dtypes import Array, DType
from ..ir.errors import Unsupported
from ..ir.graph import Graph, Node
from ..ir.sizes import Size, typical
from ..ir.tables import Formulas, Table
from . import watchdog
from .device import Device
from .dispatch import Dispatch, Kernel
from .faults import Culprit


class GpuStep(NamedTuple):
    label: str
    places: list[int]  # of its bindings
    outputs: int  # of those
    first_word: int  # of its parameters
    bounds_word: int  # after them: if the device `passes_bounds`, the first workgroup that runs, and the end
    end_word: int
    kernels: list[int]  # their numbers, by choice
    faults: bool

    def refusal(self, reason: str) -> Unsupported:
        return _refusal(self.label, reason)


def _refusal(label: str, reason: str) -> Unsupported:
    return Unsupported(f"{label}: {reason}; use smaller tensors, or cpu")


@dataclass(frozen=True, eq=False)
class Blueprint:
    """Its buffers are numbered by `Graph.places`."""

    steps: list[GpuStep]
    kernels: list[Kernel]
    sources: dict[int, str]  # of the kernels that have been compiled, so that a replay prints none
    parameters: Table
    choices: Table
    launches: Table  # a row for each kernel of each step
    sizes: Formulas  # the bytes of the inputs, outputs and slots, the outputs' elements, and the repeats
    constants: dict[int, Array]
    inputs: int
    outputs: list[DType]
    in_place: dict[int, int]  # the outputs that are written in place, and their inputs
    # The others, by size, so that each program's large buffers are the arena's large ones.
    in_arena: list[int]
    culprits: dict[int, Culprit]  # by step

    @staticmethod
    def of(device: Device, graph: Graph, dispatches: Sequence[Dispatch], repeats: Size = 1) -> "Blueprint":
        """A run goes through all its steps `repeats` times."""
        # What is written in place goes by the place of its input.
        places = graph.places | {view.buffer: place for place, view in enumerate(graph.inputs)}
        steps: list[GpuStep] = []
        numbers: dict[Kernel, int] = {}
        words: list[Size] = []
        launches: list[Size] = []
        for node, dispatch in zip(graph.nodes, dispatches, strict=True):
            parameters, kernels = dispatch.kernels(len(steps), device.most_parameters)
            if len(parameters) > device.most_parameters:
                raise _refusal(node.label, f"it has more than {device.most_parameters} sizes that are free")
            if kernels[0].bindings > (most := device.most_bindings - dispatch.faults):
                raise Unsupported(f"{node.label}: it takes more than {most} buffers; use cpu")
            first = len(words)
            words += [*parameters, *[0, 0] * device.passes_bounds]
            words += [0] * (-len(words) % device.alignment)
            bound = {at.binding: view for at, view in zip(kernels[0].views, dispatch.views, strict=True)}
            steps.append(
                GpuStep(
                    node.label,
                    [places[view.buffer] for view in bound.values()],
                    dispatch.outputs,
                    first,
                    first + len(parameters),
                    len(words),
                    [numbers.setdefault(kernel, len(numbers)) for kernel in kernels],
                    dispatch.faults,
                )
            )
            loading = watchdog.strip_operations(node, dispatch)
            for each in dispatch.launches:
                launches += each.workgroups, each.rounds, each.threads, each.strips, loading, each.operations

        sizes = [view.buffer.nbytes for view in (*graph.inputs, *graph.outputs)] + graph.slot_bytes
        in_place = {len(graph.inputs) + output: source for output, source in graph.in_place.items()}
        others = set(range(len(sizes))) - {*in_place, *in_place.values()}
        return Blueprint(
            steps,
            list(numbers),
            {},
            Table.of(words),
            Table.of([dispatch.choice for dispatch in dispatches]),
            Table.of(launches),
            Formulas.of([*sizes, *(view.buffer.size for view in graph.outputs), repeats]),
            {places[buffer]: buffer.data for buffer in graph.constants if buffer.data is not None},
            len(graph.inputs),
            [view.dtype for view in graph.outputs],
            in_place,
            sorted(others, key=lambda place: (-typical(sizes[place]), place)),
            {number: _culprit(graph.nodes[number]) for number, step in enumerate(steps) if step.faults},
        )


def _culprit(node: Node) -> Culprit:
    errors = {site: node.fault(site) for site in (*range(node.primitive.sites), CUT_SHORT)}
    return {site: (type(error), error.args[0]) for site, error in errors.items()}
