"""Runs any loop from Python: its body is a plan of its own, and its tensors stay on the device."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..definitions.builder import Builder, Undecided
from ..definitions.families.control import uneven
from ..definitions.runner import Loop
from ..ir.backend import Backend
from ..ir.dtypes import INT64, OBJECT
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.sizes import Size
from ..ir.spec import Spec
from ..ir.views import View
from .repeats import limit_turns
from .stages import Progress
from .subplans import Joiner, Nest, Subplan
from .values import Resident, Value, on_host


class Looper:
    def __init__(self, loop: Loop, backend: Backend, nest: Nest) -> None:
        self._loop, self._backend, self._join = loop, backend, Joiner(nest)
        self._body = Subplan(self._turn, [View.new((), INT64), *loop.states], loop.shared, nest)

    def _turn(self, changing: Sequence[View], shared: Sequence[View]) -> list[View]:
        turn = self._loop.body(changing[0], changing[1:], shared)
        return [*turn.states, *turn.outputs]

    def likely_shapes(self) -> list[Sequence[Size | None]]:
        """The shapes of the latest run's results, with None for a size that may differ next time."""
        loop = self._loop
        count = None if loop.is_conditional else loop.count
        stacked = [[count, *shape] for shape in self._body.likely_shapes()[len(loop.states) :]]
        return [*(view.shape for view in loop.states), *stacked]

    def run(self, progress: Progress) -> list[Value]:
        loop = self._loop
        states = list(map(progress.value_of, loop.states))
        shared = [
            value
            if isinstance(value, Resident) or value.dtype == OBJECT
            else Resident.of(value, self._backend)
            for value in map(progress.value_of, self._body.variables)
        ]
        turns: list[list[Value]] = []
        for number in itertools.count() if loop.count is None else range(progress.size_of(loop.count)):
            if loop.is_conditional and not on_host(states[0]).item():
                break
            limit_turns(number + 1)
            results = self._body([np.array(number, INT64), *states, *shared])
            states, outputs = results[: len(states)], results[len(states) :]
            if outputs or not turns:
                turns.append(outputs)
        if not turns:
            return [*states, *self._no_outputs([*states, *shared])]
        return [*states, *map(self._stacked, zip(*turns, strict=True))]

    def _stacked(self, parts: Sequence[Value]) -> Value:
        for part in parts:
            if (part.shape, part.dtype) != (parts[0].shape, parts[0].dtype):
                raise uneven(parts[0].shape, part.shape)
        return self._join(parts, 0, new_axis=True)

    def _no_outputs(self, values: Sequence[Value]) -> list[Value]:
        specs: Sequence[Spec | None]
        try:
            with Builder().activated():
                views = [View.new((), INT64), *(View.new(value.shape, value.dtype) for value in values)]
                outputs = list(self._body.trace(views).values())[len(self._loop.states) :]
            specs = [Spec(map(int, view.shape), view.dtype) for view in outputs]
        except (Undecided, InvalidArgument):
            specs = self._loop.declared
        if None in specs:
            raise Unsupported(
                "it makes no turn, and does not declare the type and rank of what one would give"
            )
        return [
            np.empty([0, *(d if isinstance(d, int) else 0 for d in s.shape)], s.dtype) for s in specs if s
        ]
