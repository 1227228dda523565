"""A call of an operator: at once, as a cached graph of it alone, or into the graph being traced."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ..definitions import OPERATORS
from ..definitions.methods import METHODS
from ..definitions.operator import SCALARS, Arguments, Operator
from ..ir.backend import Backend
from ..ir.errors import blamed_on
from ..ir.views import View
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.support import Target
from ..runtime.values import Resident, Value
from .shortcuts import SIMPLE, Shortcut, quick_key, shortcut_for
from .tensor import OPERATIONS, require_runnable, unwrap, wrap
from .tracing import active

MOST_CALLS = 512  # distinct combinations of operator, attributes and specs that stay compiled
_MOST_SHORTCUTS = 64  # for each operator


def public(operator: Operator) -> Callable[..., Any]:
    """The function that users call."""

    shortcuts: dict[Hashable, Shortcut] = {}

    def function(*args: Any, backend: str | None = None, **kwargs: Any) -> Any:
        tracer = active.get()
        key = None if tracer else quick_key(args, kwargs, backend)
        if shortcut := shortcuts.get(key):
            return shortcut(args)
        with blamed_on(operator.name):
            arguments = bound(operator, args, kwargs)
            if tracer:
                return tracer.call(operator, arguments, backend)
            executor, values = _prepared(operator, arguments, backend)
            results = executor.run(values)
        binding = executor.direct(values) if key else None
        if binding and (shortcut := shortcut_for(binding, args, kwargs, values)):
            if len(shortcuts) >= _MOST_SHORTCUTS:
                shortcuts.clear()
            shortcuts[key] = shortcut
        return wrap(results[""]) if "" in results else tuple(map(wrap, results.values()))

    shown = [p.replace(annotation=p.empty) for p in operator.signature.parameters.values()]
    shown.append(inspect.Parameter("backend", inspect.Parameter.KEYWORD_ONLY, default=None))
    function.__name__ = function.__qualname__ = operator.name
    function.__doc__, function.__module__ = operator.definition.__doc__, "crosskern.ops"
    vars(function).update(__signature__=inspect.Signature(shown), _operator=operator)
    return function


def bound(operator: Operator, args: Sequence[Any], kwargs: Arguments) -> Arguments:
    # `concat([a, b])` means `concat(a, b)`: as one array, the list would be stacked without a word.
    if operator.variadic and len(args) == 1 and isinstance(args[0], list | tuple):
        args = args if args[0] and all(type(item) in SCALARS for item in args[0]) else args[0]
    return operator.bind(args, kwargs)


def _plain(static: Any) -> Any:
    """A static argument as data of its own, which `_frozen` describes in full."""
    if type(static) in SIMPLE or isinstance(static, type | np.generic | str | bytes | set | dict):
        return static
    if hasattr(static, "__array__"):
        return np.array(static)
    if isinstance(static, Iterable):
        return (list if type(static) is list else tuple)(map(_plain, static))
    return static


def _frozen(value: Any) -> object:
    """Equal only for values that every definition treats alike; 1, 1.0 and True are not."""
    if type(value) in (int, str):
        return value
    if type(value) in (list, tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    return type(value), repr(value.tolist() if isinstance(value, np.ndarray) else value)


@dataclass(frozen=True)
class _Call:
    key: Hashable
    operator: Operator = field(compare=False)
    backend: Backend = field(compare=False)
    arguments: Arguments = field(compare=False)


@lru_cache(MOST_CALLS)
def _executor(call: _Call) -> Executor:
    operator, arguments = call.operator, call.arguments

    def trace(views: Sequence[View]) -> dict[str, View]:
        result = operator.apply(operator.with_operands(arguments, views), operator.name)
        return {"": result} if isinstance(result, View) else {str(i): view for i, view in enumerate(result)}

    return Executor(trace, Target(call.backend))


def _prepared(operator: Operator, arguments: Arguments, backend: str | None) -> tuple[Executor, list[Value]]:
    given = list(operator.operands(arguments))
    values: list[Any] = [value if type(value) in SCALARS else unwrap(name, value) for name, _, value in given]
    name = selection.requested(backend, (value.backend for value in values if isinstance(value, Resident)))
    target = selection.named("cpu" if name == "auto" else name)  # a GPU would spend longer on the copies
    if any(type(value) in SCALARS for value in values):
        values = operator.typed_operands(operator.with_operands(arguments, values))
    for (name, _, _), value in zip(given, values, strict=True):
        require_runnable(name, value, target)

    # The cache keeps these, so they must not hold on to the operands.
    arguments = {n: _plain(v) for n, v in operator.with_operands(arguments, [None] * len(values)).items()}
    specs = tuple((value.shape, value.dtype) for value in values)
    key = operator, target, specs, tuple(arguments), _frozen(tuple(arguments.values()))
    return _executor(_Call(key, operator, target, arguments)), values


FUNCTIONS = {operator.name: public(operator) for operator in OPERATORS.values()}
OPERATIONS.update({method.name: public(method) for method in METHODS}, **FUNCTIONS)
