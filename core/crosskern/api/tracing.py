"""Turns a Python function of operator calls into a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..definitions.builder import read, spec_of
from ..definitions.operator import SCALARS, Arguments, Operator
from ..definitions.parameters import Checked
from ..ir.backend import Backend
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument
from ..ir.sizes import present
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime import selection
from ..runtime.values import Resident, Value, as_array
from .tensor import Tensor, Traced, unwrap

active: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


class Tracer:
    """One trace of a function. `copy` turns a host array that the function uses into a constant's data."""

    def __init__(self, backend: Backend, copy: Callable[[str, Any], Array]) -> None:
        self._backend, self._copy = backend, copy

    def tensor(self, view: View) -> Tensor:
        return Tensor(Traced(self._backend, view, self))

    def view(self, name: str, value: Any) -> View:
        if not isinstance(value, Tensor):
            return View.constant(self._copy(name, value))
        found = unwrap(name, value)
        if isinstance(found, Resident):
            return View.constant(found.download())
        if not isinstance(found, Traced) or found.tracer is not self:
            raise InvalidArgument(f"{name} is left over from another trace; expected a tensor of this one")
        return found.view

    def call(self, operator: Operator, arguments: Arguments, backend: str | None) -> Any:
        if backend not in (None, "auto") and selection.named(backend or "") is not self._backend:
            raise InvalidArgument(
                f"backend is {backend!r} inside a function compiled for {self._backend.name}; expected none"
            )
        operands = [
            v if type(v) in SCALARS else self.view(name, v) for name, _, v in operator.operands(arguments)
        ]
        arguments = operator.with_operands(arguments, operands)
        for name, value in arguments.items():
            if isinstance(operator.parameters[name].kind, Checked):
                arguments[name] = self._static(name, value)
        result = operator.apply(arguments, operator.name)
        return self.tensor(result) if isinstance(result, View) else tuple(map(self.tensor, result))

    def _static(self, name: str, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._static(name, item) for item in value)
        return read(self.view(name, value)).tolist() if isinstance(value, Tensor) else value


class Function:
    """The source of a model that `compile` made.

    The first call is traced at its exact shapes. A dimension that a later call changes is free from then on.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidArgument(f"function is {function!r}; expected a function of crosskern.ops calls")
        parameters = inspect.signature(function).parameters.values()
        if any(p.kind == p.VAR_POSITIONAL for p in parameters):
            raise InvalidArgument("function takes *arguments; expected a named parameter for each input")
        required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        self._function = function
        self._by_keyword = [p.name for p in required if p.kind == p.KEYWORD_ONLY]
        self._seen: list[list[tuple[int, ...]]] = []  # the input shapes of each trace
        self._constants: dict[tuple[Any, ...], tuple[Any, Array]] = {}
        self.inputs: dict[str, Spec | None] = {p.name: None for p in required}
        self.outputs: dict[str, Spec | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Addresses mean nothing in another process, but an array that is pickled twice stays one.
        return {**vars(self), "_constants": list(self._constants.values())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _constants={_address(kept[0]): kept for kept in state["_constants"]})

    def choose(self, candidates: Sequence[Backend]) -> Sequence[Backend]:
        return candidates

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        return values

    def generalise(self, values: Sequence[Value]) -> list[Spec]:
        shapes = [value.shape for value in values]
        self._seen = [seen for seen in self._seen if list(map(len, seen)) == list(map(len, shapes))]
        names: dict[tuple[int, ...], str] = {}

        def dimension(name: str, number: int, axis: int) -> int | str:
            # Dimensions that have always been equal share a name.
            history = tuple(seen[number][axis] for seen in (*self._seen, shapes))
            return history[0] if len(set(history)) == 1 else names.setdefault(history, f"{name}_{axis}")

        return [
            Spec([dimension(name, number, axis) for axis in range(len(value.shape))], value.dtype)
            for number, (name, value) in enumerate(zip(self.inputs, values, strict=True))
        ]

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        tracer = Tracer(backend, self._copy)
        arguments = dict(zip(self.inputs, map(tracer.tensor, views), strict=True))
        keywords = {name: arguments.pop(name) for name in self._by_keyword}
        token = active.set(tracer)
        try:
            returned = _named(self._function(*arguments.values(), **keywords))
        finally:
            active.reset(token)
        results = {name: tracer.view(f"the result {name!r}", value) for name, value in returned.items()}
        self._seen.append([tuple(map(present, view.shape)) for view in views])
        self.inputs = dict(zip(self.inputs, map(spec_of, views), strict=True))
        self.outputs = {name: spec_of(view) for name, view in results.items()}
        return results

    def _copy(self, name: str, value: Any) -> Array:
        """Later traces get the copy that the first one took."""
        if kept := self._constants.get(_address(value)):
            return kept[1]
        copy = as_array(name, value).copy()
        if not self.outputs:
            self._constants[_address(value)] = value, copy  # holding `value` keeps its address its own
        return copy


def _address(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        return value.ctypes.data, value.shape, value.strides, value.dtype
    return (id(value),)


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
