"""A call of an operator: at once, as a cached graph of it alone, or into the graph being traced."""

import copy
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ..definitions import OPERATORS, slicing
from ..definitions.operator import SCALARS, Arguments, Operator
from ..definitions.parameters import Checked
from ..ir.backend import Backend
from ..ir.errors import blamed_on
from ..ir.views import View
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.values import Resident
from .tensor import runnable, unwrap, wrap
from .tracing import active

MOST_CALLS = 512  # distinct combinations of operator, attributes and specs that stay compiled


def public(operator: Operator) -> Callable[..., Any]:
    """The function that users call."""

    def function(*args: Any, backend: str | None = None, **kwargs: Any) -> Any:
        with blamed_on(operator.name):
            arguments = bound(operator, args, kwargs)
            if tracer := active.get():
                return tracer.call(operator, arguments, backend)
            return _run(operator, arguments, backend)

    shown = [p.replace(annotation=p.empty) for p in operator.signature.parameters.values()]
    shown.append(inspect.Parameter("backend", inspect.Parameter.KEYWORD_ONLY, default=None))
    function.__name__ = function.__qualname__ = operator.name
    function.__doc__, function.__module__ = operator.definition.__doc__, "crosskern.ops"
    vars(function).update(__signature__=inspect.Signature(shown), _operator=operator)
    return function


def bound(operator: Operator, args: Sequence[Any], kwargs: Arguments) -> Arguments:
    # `concat([a, b])` means `concat(a, b)`: as one array, the list would be stacked without a word.
    if operator.variadic and len(args) == 1 and isinstance(args[0], list | tuple):
        args = args[0]
    return operator.bind(args, kwargs)


def _frozen(value: Any) -> object:
    """Equal only for values that every definition treats alike; 1, 1.0 and True are not."""
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value if type(value) in (int, str) else (type(value), repr(value))


@dataclass(frozen=True)
class _Call:
    operator: Operator
    backend: Backend
    key: Hashable
    arguments: Arguments = field(compare=False)  # without the operands


@lru_cache(MOST_CALLS)
def _executor(call: _Call) -> Executor:
    operator, arguments = call.operator, copy.deepcopy(call.arguments)

    def trace(views: Sequence[View]) -> dict[str, View]:
        result = operator.apply(operator.with_operands(arguments, views), operator.name)
        return {"": result} if isinstance(result, View) else {str(i): view for i, view in enumerate(result)}

    return Executor(trace, call.backend)


def _run(operator: Operator, arguments: Arguments, backend: str | None) -> Any:
    given = list(operator.operands(arguments))
    values: list[Any] = [value if type(value) in SCALARS else unwrap(name, value) for name, _, value in given]
    name = selection.requested(backend, (value.backend for value in values if isinstance(value, Resident)))
    target = selection.named(
        "cpu" if name == "auto" else name
    )  # a GPU's copies would cost more than the work
    values = operator.typed_operands(operator.with_operands(arguments, values))
    values = [runnable(name, value, target) for (name, _, _), value in zip(given, values, strict=True)]

    arguments = operator.with_operands(arguments, [None] * len(values))
    for name, value in arguments.items():
        if isinstance(operator.parameters[name].kind, Checked):
            arguments[name] = _on_host(value)
    key = tuple((name, _frozen(value)) for name, value in arguments.items())
    specs = tuple((value.shape, value.dtype) for value in values)
    results = _executor(_Call(operator, target, (key, specs), arguments)).run(values)
    return wrap(results[""]) if "" in results else tuple(map(wrap, results.values()))


def _on_host(static: Any) -> Any:
    """A static argument as plain data, which its `repr` or its bytes describe in full."""
    if isinstance(static, list | tuple):
        return type(static)(map(_on_host, static)) if type(static) in (list, tuple) else tuple(static)
    if hasattr(static, "__array__") and not isinstance(static, type | np.generic):
        return np.asarray(static)
    return tuple(static) if isinstance(static, Iterator) else static


FUNCTIONS = {operator.name: public(operator) for operator in OPERATORS.values()}
subscript = public(Operator(slicing.subscript))
