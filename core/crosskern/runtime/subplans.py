"""A function with plans of its own, which a stage of another plan runs: a loop's body, or a branch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..definitions.parameters import axis_of
from ..definitions.slicing import concat
from ..ir.errors import InvalidArgument
from ..ir.sizes import Size, Symbolic, key
from ..ir.views import View
from .executor import Executor
from .stages import Dimensions
from .support import Target
from .values import Value, reshaped

_JOINED_AT_ONCE = 8


class Subplan:
    """`function` takes views like `changing`, which each run brings, and like `shared`.

    The constants among `shared` are built into its plans. A run brings the others, the `variables`.
    """

    def __init__(
        self,
        function: Callable[[Sequence[View], Sequence[View]], Sequence[View]],
        changing: Sequence[View],
        shared: Sequence[View],
        target: Target,
    ) -> None:
        self._function, self._shared = function, shared
        self.variables = [view for view in shared if view.data is None]
        self._outside = [*changing, *self.variables]
        self.executor = Executor(self.trace, replace(target, is_nested=True), self._generalise)

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        return list(self.executor.run(values, resident=True).values())

    def trace(self, views: Sequence[View]) -> dict[str, View]:
        count = len(views) - len(self.variables)
        variables = iter(views[count:])
        shared = [next(variables) if view.data is None else view for view in self._shared]
        return {str(place): view for place, view in enumerate(self._function(views[:count], shared))}

    def _generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        """A dimension is what it is outside, unless a loop's turns have changed it."""
        shapes: list[Dimensions] = []
        seen: dict[int | str, int] = {}
        for view, value in zip(self._outside, values, strict=True):
            shape: list[int | str] = []
            for axis, size in enumerate(value.shape):
                outside = key(view.shape[axis]) if view.rank == len(value.shape) else -1
                holds = size == (outside if isinstance(outside, int) else seen.setdefault(outside, size))
                shape.append(outside if holds else f"{len(shapes)}.{axis}")
            shapes.append(shape)
        return shapes

    def likely_shapes(self) -> list[list[Size | None]]:
        """Of the last run's results, in the sizes outside, as far as they are just those."""
        outside: dict[object, Size] = {key(size): size for view in self._outside for size in view.shape}
        return [
            [
                outside.get(size.scope.name_of(size)) if isinstance(size, Symbolic) else size
                for size in view.shape
            ]
            for plan in self.executor.plans[:1]
            for view in plan.last.outputs.values()
        ]


def _as_rows(values: Sequence[Value]) -> list[Dimensions]:
    return [("rows", str(number)) for number in range(len(values))]


class Joiner:
    """Joins any number of tensors of any shapes with one plan, a few at a time."""

    def __init__(self, target: Target) -> None:
        nested = replace(target, is_nested=True)
        self._executor = Executor(lambda parts: {"": concat(*parts, axis=1)}, nested, _as_rows)

    def __call__(self, parts: Sequence[Value], axis: int, new_axis: bool) -> Value:
        first, dtype = parts[0].shape, parts[0].dtype
        axis = axis_of(axis, len(first) + new_axis)
        outer, inner = first[:axis], first[axis + (not new_axis) :]
        for part in parts:
            shape = part.shape
            if (len(shape), shape[:axis], shape[axis + (not new_axis) :]) != (len(first), outer, inner):
                but = "" if new_axis else f" on all axes but {axis}"
                raise InvalidArgument(f"its tensors have the shapes {first} and {shape}; expected one{but}")
        length = len(parts) if new_axis else sum(part.shape[axis] for part in parts)
        rows = math.prod(outer)
        parts = [reshaped(part, (rows, math.prod(part.shape[axis:]))) for part in parts]
        filler: list[Value] = [np.empty((rows, 0), dtype)] * _JOINED_AT_ONCE
        while len(parts) > 1:
            groups = (parts[at : at + _JOINED_AT_ONCE] for at in range(0, len(parts), _JOINED_AT_ONCE))
            parts = [self._executor.run([*group, *filler[len(group) :]], True)[""] for group in groups]
        return reshaped(parts[0], (*outer, length, *inner))
