"""Runs a loop of fixed shapes on a GPU, many turns in each submit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..ir.backend import Turns
from ..ir.dtypes import BOOL, INT64, Array, DType
from ..ir.graph import Graph, Node
from ..ir.sizes import Bound, Scope, Size, derived
from ..ir.tables import Formulas
from . import pieces, watchdog
from .arena import Held
from .blueprint import Blueprint
from .buffers import Copy, padded
from .dispatch import Dispatch
from .pieces import Host, Linked
from .planning.bundles import bundled
from .planning.loops import Stretch, in_one_kernel, repeated
from .program import Schedule

_MOST_WEIGHTS = 2**19  # that a core reads in a turn: more take longer than the dispatches that they spare
_MOST_DISPATCHES = 2048  # in a submit
_MOST_QUEUED = 32  # submits, after which it waits, and Python may see Ctrl-C
_FIRST_TURNS = 8  # of a conditional loop, before it is asked whether it goes on; then twice as many
_RING_BYTES = 2**22  # of such a loop's stacks


def _suits_one_kernel(rows: int, weights: int, cores: int) -> int:
    return int(-(-rows // cores) * weights <= _MOST_WEIGHTS)


@dataclass(frozen=True)
class GpuLoop:
    forms: list[Linked]  # with repeated dispatches, and perhaps in one kernel
    sizes: Formulas  # which form to take, and the elements of each result of one turn
    dtypes: list[DType]
    states: int
    is_conditional: bool
    stretch: list[str]  # the keys of a `Stretch`'s dimensions
    most_in_kernel: int  # turns, for a driver that ends long loops

    @staticmethod
    def of(
        host: Host,
        body: Graph,
        states: int,
        is_conditional: bool,
        scope: Scope,
        plan: Callable[[Node], Dispatch],
    ) -> "GpuLoop":
        dimensions = [scope.dimension(object(), 1) for _ in Stretch._fields]
        stretch, device = Stretch(*dimensions), host.gpu
        graph = bundled(repeated(body, states, is_conditional, stretch))
        forms = [Blueprint.of(device, graph, list(map(plan, graph.nodes)), stretch.turns)]
        form: Size = 0
        most = 0
        if not is_conditional and (one := in_one_kernel(body, states, stretch, device)):
            forms.append(Blueprint.of(device, one.graph, [one.dispatch]))
            form = derived(_suits_one_kernel, one.rows, one.weights, device.speeds.cores)
            most = min(device.most_rounds, 2**30) // one.rounds
        return GpuLoop(
            [Linked(host, blueprint) for blueprint in forms],
            Formulas.of([form, *(view.size for view in body.outputs)]),
            [view.dtype for view in body.outputs],
            states,
            is_conditional,
            [dimension.key for dimension in dimensions],
            most,
        )

    def __call__(self, bound: Bound) -> Turns:
        return partial(self._run, bound)

    def _run(self, bound: Bound, inputs: Sequence[Any], count: int) -> tuple[list[Any], int]:
        form, *sizes = self.sizes.at(bound)
        program, states = self.forms[form].program, self.states
        device, results = program.device, list(zip(sizes, self.dtypes, strict=True))
        row = max([1, *(size * dtype.itemsize for size, dtype in results[states:])])
        capacity = min(
            count, min(device.most_bytes, _RING_BYTES if self.is_conditional else 2**62) // row or 1
        )

        def at(first: int, turns: int) -> Bound:
            return Bound(bound.dimensions | dict(zip(self.stretch, (first, turns, capacity), strict=True)))

        counter = [] if form else [np.zeros(1, INT64)]
        ends: list[Any] = self._copies([*inputs[:states], *counter])
        with device.opened():
            ends += [device.hold(capacity * size * dtype.itemsize) for size, dtype in results[states:]]
        most = self._most_turns(program.schedule(at(0, 1)), form, count)

        def stacked(turns: int) -> list[tuple[Held, int, DType]]:
            rest = zip(ends[states + len(counter) :], results[states:], strict=True)
            return [(held, turns * size, dtype) for held, (size, dtype) in rest]

        rings: list[list[Array]] = []  # that have been filled
        done, submits, goes_on = 0, 0, True
        while goes_on and done < count:
            if done and not done % capacity:
                rings.append([pieces.download(device, *each) for each in stacked(capacity)])
            turns = min(most, count - done, capacity - done % capacity)
            turns = min(turns, done + _FIRST_TURNS) if self.is_conditional else turns
            ends = program(at(done, turns))([*ends, *inputs[states:]], True)
            done, submits = done + turns, submits + 1
            if self.is_conditional:
                goes_on = pieces.download(device, ends[0], 1, BOOL).item()
            elif not submits % _MOST_QUEUED:
                pieces.wait(device, ends[0])
        if not goes_on:
            done = pieces.download(device, ends[states], 1, INT64).item()

        last = stacked(done - len(rings) * capacity)
        if rings:
            rings.append([pieces.download(device, *each) for each in last])
            stacks = [pieces.upload(device, np.concatenate(parts)) for parts in zip(*rings, strict=True)]
        else:
            stacks = [Held(h.buffer, padded(n * d.itemsize), h.pending_faults, h.owner) for h, n, d in last]
        return [*ends[:states], *stacks], done

    def _copies(self, values: Sequence[Array | Held]) -> list[Held]:
        """Of the first states, to be written in place."""
        device = self.forms[0].host.gpu
        with device.opened(), device.lock:
            copies, moves = [], []
            for value in values:
                if isinstance(value, Held):
                    copies.append(copy := device.hold(value.size))
                    copy.pending_faults = value.pending_faults
                    moves.append(Copy(value.buffer, 0, copy.buffer, 0, value.size))
                else:
                    copies.append(copy := device.hold(value.nbytes))
                    device.write(copy.buffer, value.reshape(-1))
            device.copy(moves)
        return copies

    def _most_turns(self, one: Schedule, form: int, count: int) -> int:
        """In a submit, given the schedule of one turn."""
        device, operations = self.forms[0].host.gpu, watchdog.operations(one.work)
        most = min(count, self.most_in_kernel if form else _MOST_DISPATCHES // len(one.work))
        return max(min(most, int(watchdog.budget(device, most * operations) // max(operations, 1))), 1)
