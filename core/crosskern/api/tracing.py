"""Records the operator calls of a Python function, and adds them to the current graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import numpy as np

from ..definitions.builder import holding, read
from ..definitions.operator import SCALARS, Arguments, Operator, Result
from ..definitions.parameters import Takes
from ..ir.backend import Backend
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument
from ..ir.views import View
from ..language.numbers import mapped
from ..runtime import selection
from ..runtime.values import Resident
from .snapshots import Snapshots
from .tensor import Tensor, Traced, tracer_at_work, unwrap

active: ContextVar[Tracer | None] = tracer_at_work


@dataclass(frozen=True)
class Earlier:
    """A tensor by its number: the inputs come first, then the results of the calls."""

    number: int


@dataclass
class Recording:
    """What a function did. It holds copies of all the data that it used."""

    calls: list[tuple[Operator, Arguments, str]] = field(default_factory=list)  # each with its origin
    results: dict[str, Earlier | Array] = field(default_factory=dict)
    last_use: dict[int, int] = field(default_factory=dict)  # of a tensor by its number: that of the call

    def replay(self, inputs: Sequence[View]) -> dict[str, View]:
        views = list(inputs)
        with holding(
            lambda: (view for number, view in enumerate(views) if self.last_use.get(number, -1) >= step)
        ):
            for step, call in enumerate(self.calls):  # noqa: B007
                _apply(*call, views)
        return self.outputs(views)

    def outputs(self, views: Sequence[View]) -> dict[str, View]:
        return {
            n: views[r.number] if isinstance(r, Earlier) else View.constant(r)
            for n, r in self.results.items()
        }


def _apply(operator: Operator, arguments: Arguments, origin: str, views: list[View]) -> Result:
    def resolved(value: Any, is_operand: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(resolved(item, is_operand) for item in value)
        if isinstance(value, Earlier):
            return views[value.number] if is_operand else read(views[value.number]).tolist()
        return value

    given = {
        n: resolved(value, isinstance(operator.parameters[n].kind, Takes)) for n, value in arguments.items()
    }
    result = operator.apply(given, origin)
    views += [result] if isinstance(result, View) else result
    return result


class Tracer:
    """One trace of a function. `within` is the node that the function stands for, if any."""

    def __init__(
        self, backend: Backend, inputs: Sequence[View], snapshots: Snapshots, within: str = ""
    ) -> None:
        self.views, self.recording = list(inputs), Recording()
        self.saw_shapes = False  # if it did not, the recording holds for any shapes
        self.backend, self._snapshots, self._within = backend, snapshots, within
        self._in_use: WeakSet[Traced] = WeakSet()

    def trace(self, function: Callable[[], Any]) -> dict[str, View]:
        """What the function returns, by name."""
        with self._activated():
            returned = _named(function())
            self.recording.results = {n: self.recorded(f"the result {n!r}", v) for n, v in returned.items()}
        return self.recording.outputs(self.views)

    def trace_nested(self, function: Callable[[], Any]) -> Any:
        """What it returns, with a view for each tensor. None stays None."""

        def view_of(value: Any) -> View | None:
            found = None if value is None else self.recorded("a result", value)
            return (
                self.views[found.number]
                if isinstance(found, Earlier)
                else None
                if found is None
                else View.constant(found)
            )

        with self._activated():
            return mapped(view_of, function())

    @contextmanager
    def _activated(self) -> Iterator[None]:
        self._snapshots.begin()
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)
        self._snapshots.end()

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """The calls meanwhile are made by the operator of that name."""
        outer, self._within = self._within, self._origin(name)
        try:
            yield
        finally:
            self._within = outer

    @contextmanager
    def posing_as(self, backend: Backend) -> Iterator[None]:
        own, self.backend = self.backend, backend
        try:
            yield
        finally:
            self.backend = own

    def _origin(self, name: str) -> str:
        return f"{name} in {self._within}" if self._within else name

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor) and getattr(unwrap("it", value), "tracer", None) is self

    def require_on(self, backend: str | None) -> None:
        if backend not in (None, "auto") and selection.named(backend or "") is not self.backend:
            raise InvalidArgument(
                f"backend is {backend!r} inside a function compiled for {self.backend.name}; expected none"
            )

    def tensors(self, first: int) -> tuple[Tensor, ...]:
        numbered = list(enumerate(self.views[first:], first))
        traced = [Traced(self.backend, view, self, number) for number, view in numbered]
        self._in_use.update(traced)
        return tuple(map(Tensor, traced))

    def recorded(self, name: str, value: Any) -> Earlier | Array:
        if not isinstance(value, Tensor):
            return self._snapshots.of(name, value)
        found = unwrap(name, value)
        if isinstance(found, Resident):
            return found.download()
        if not isinstance(found, Traced) or found.tracer is not self:
            raise InvalidArgument(f"{name} is left over from another trace; expected a tensor of this one")
        self.recording.last_use[found.number] = len(self.recording.calls)
        return Earlier(found.number)

    def call(self, operator: Operator, arguments: Arguments, backend: str | None, name: str = "") -> Any:
        """`name` stands for the operator's own in messages."""
        self.require_on(backend)
        operands = [
            v if type(v) in SCALARS else self.recorded(n, v) for n, _, v in operator.operands(arguments)
        ]
        statics = {
            name: self._static(name, value)
            for name, value in arguments.items()
            if not isinstance(operator.parameters[name].kind, Takes)
        }
        arguments = operator.with_operands(arguments, operands) | statics
        first, origin = len(self.views), self._origin(name or operator.name)
        with holding(lambda: (traced.view for traced in self._in_use)):
            result = _apply(operator, arguments, origin, self.views)
        self.recording.calls.append((operator, arguments, origin))
        if not isinstance(result, View) and any(isinstance(value, Earlier) for value in statics.values()):
            self.saw_shapes = True  # in the number of results, as `split` gives one for each size
        return self.tensors(first)[0] if isinstance(result, View) else self.tensors(first)

    def _static(self, name: str, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._static(name, item) for item in value)
        if isinstance(value, Iterator):
            return self._static(name, tuple(value))
        return self.recorded(name, value) if isinstance(value, Tensor | np.ndarray) else value


def _named(returned: Any) -> dict[str, Any]:
    if returned is None or (isinstance(returned, Mapping | tuple | list) and not returned):
        raise InvalidArgument(
            f"compile: the function returned {returned!r}; expected a tensor, a tuple or a dict"
        )
    if isinstance(returned, Mapping):
        return dict(returned)
    if isinstance(returned, tuple | list):
        return {f"output_{number}": value for number, value in enumerate(returned)}
    return {"output": returned}
