"""A function with plans of its own, which a stage of another plan runs: a loop's body, or a branch."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from ..definitions.families.slicing import concat
from ..definitions.parameters import axis_of
from ..ir.errors import InvalidArgument
from ..ir.sizes import Size, Symbolic, key
from ..ir.views import View
from .stages import Dimensions, Generalise, Trace
from .values import Value, reshaped

_JOINED_AT_ONCE = 8


class Nested(Protocol):
    """An executor that runs inside a stage of another one's plan."""

    def run(self, values: Sequence[Value], resident: bool) -> dict[str, Value]: ...

    def latest_outputs(self) -> Iterable[View]: ...


Nest: TypeAlias = Callable[[Trace, Generalise], Nested]  # makes one, on the same backend


class Subplan:
    """`function` takes views like `changing`, which each run brings, and like `shared`.

    The constants among `shared` are built into its plans. A run brings the others, the `variables`.
    """

    def __init__(
        self,
        function: Callable[[Sequence[View], Sequence[View]], Sequence[View]],
        changing: Sequence[View],
        shared: Sequence[View],
        nest: Nest,
    ) -> None:
        self._function, self._shared = function, shared
        self.variables = [view for view in shared if view.data is None]
        self._outside = [*changing, *self.variables]
        self._executor = nest(self.trace, self._generalise)

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        return list(self._executor.run(values, resident=True).values())

    def trace(self, views: Sequence[View]) -> dict[str, View]:
        count = len(views) - len(self.variables)
        variables = iter(views[count:])
        shared = [next(variables) if view.data is None else view for view in self._shared]
        return {str(place): view for place, view in enumerate(self._function(views[:count], shared))}

    def _generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        """Each dimension keeps its name or size from the outer graph, unless a turn has changed it."""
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
        """The shapes of the last run's results in the outer graph's sizes, with None for any other size."""
        outside: dict[object, Size] = {key(size): size for view in self._outside for size in view.shape}
        return [
            [
                outside.get(size.scope.name_of(size)) if isinstance(size, Symbolic) else size
                for size in view.shape
            ]
            for view in self._executor.latest_outputs()
        ]


def _as_rows(values: Sequence[Value]) -> list[Dimensions]:
    return [("rows", str(number)) for number in range(len(values))]


def adding_something(parts: Sequence[Value], axis: int, new_axis: bool) -> Sequence[Value]:
    """As in ONNX Runtime, a part that is empty along the axis may have any other sizes."""
    kept = [
        part
        for part in parts
        if new_axis or not (-len(part.shape) <= axis < len(part.shape)) or part.shape[axis]
    ]
    return kept or parts[:1]


class Joiner:
    """Joins any number of tensors of any shapes with one plan, a few at a time."""

    def __init__(self, nest: Nest) -> None:
        self._executor = nest(lambda parts: {"": concat(*parts, axis=1)}, _as_rows)

    def __call__(self, parts: Sequence[Value], axis: int, new_axis: bool) -> Value:
        parts = adding_something(parts, axis, new_axis)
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
