"""A Python function as the source of a `Model`."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..definitions.builder import spec_of
from ..definitions.families.methods import RankChanged
from ..ir.backend import Backend
from ..ir.dtypes import DType
from ..ir.errors import InvalidArgument
from ..ir.sizes import present
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime.stages import Dimensions
from ..runtime.values import Value
from .snapshots import Snapshots
from .source import Source
from .tracing import Recording, Tracer


def _left_behind(*arguments: Any, **keywords: Any) -> NoReturn:
    raise InvalidArgument("run: a block has another type than its Dask array declares; expected that type")


class Function(Source):
    """The first call is traced at its exact shapes. A dimension is free once a call has changed it.

    The function runs again only for other types, if it looks at shapes, or if an `ndim` that it read has
    changed. Otherwise its calls are replayed.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise InvalidArgument(
                f"function is {function!r}; expected a function of crosskern.ops calls"
            ) from None
        if any(p.kind == p.VAR_POSITIONAL for p in parameters):
            raise InvalidArgument("function takes *arguments; expected a named parameter for each input")
        required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        self._function = function
        self._by_keyword = [p.name for p in required if p.kind == p.KEYWORD_ONLY]
        self._seen: list[list[tuple[int, ...]]] = []  # the input shapes of each trace
        self._recordings: dict[tuple[DType, ...], Recording] = {}
        self._snapshots = Snapshots()
        self.inputs: dict[str, Spec | None] = {p.name: None for p in required}
        self.outputs: dict[str, Spec | None] = {}

    def for_types(self, dtypes: tuple[DType, ...]) -> "Function":
        """A copy to send away, which need serve only inputs of these types."""
        other = copy.copy(self)
        other._seen = list(self._seen)
        other._recordings = {key: found for key, found in self._recordings.items() if key == dtypes}
        if other._recordings:  # it has the weights, which the function and the snapshots would each repeat
            other._function, other._snapshots = _left_behind, Snapshots()
        return other

    def generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        shapes = [value.shape for value in values]
        self._seen = [seen for seen in self._seen if list(map(len, seen)) == list(map(len, shapes))]
        names: dict[tuple[int, ...], str] = {}

        def dimension(name: str, number: int, axis: int) -> int | str:
            # Dimensions that have always been equal share a name.
            history = tuple(seen[number][axis] for seen in (*self._seen, shapes))
            return history[0] if len(set(history)) == 1 else names.setdefault(history, f"{name}_{axis}")

        return [
            [dimension(name, number, axis) for axis in range(len(value.shape))]
            for number, (name, value) in enumerate(zip(self.inputs, values, strict=True))
        ]

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        results = self._replay(views) or self._record(backend, views)
        self._seen.append([tuple(map(present, view.shape)) for view in views])
        self.inputs = dict(zip(self.inputs, map(spec_of, views), strict=True))
        self.outputs = {name: spec_of(view) for name, view in results.items()}
        return results

    def _replay(self, views: Sequence[View]) -> dict[str, View] | None:
        recording = self._recordings.get(tuple(view.dtype for view in views))
        try:
            return recording.replay(views) if recording else None
        except RankChanged:
            return None

    def _record(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        tracer = Tracer(backend, views, self._snapshots)
        arguments = dict(zip(self.inputs, tracer.tensors(0), strict=True))
        keywords = {name: arguments.pop(name) for name in self._by_keyword}
        results = tracer.trace(lambda: self._function(*arguments.values(), **keywords))
        if not tracer.saw_shapes:
            self._recordings[tuple(view.dtype for view in views)] = tracer.recording
        return results
