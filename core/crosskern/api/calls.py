"""A call of an operator: at once, as a cached graph of it alone, or into the graph being traced."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ..definitions.families import OPERATORS
from ..definitions.families.methods import METHODS
from ..definitions.operator import SCALARS, Arguments, Operator
from ..ir.backend import Backend
from ..ir.errors import blamed_on
from ..ir.sizes import Symbolic
from ..ir.views import View
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.target import Target
from ..runtime.values import Resident, Value
from .shortcuts import SIMPLE, Shortcut, quick_key, shortcut_for
from .tensor import OPERATIONS, require_runnable, unwrap, wrap
from .tracing import active

T = TypeVar("T")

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


def plain(static: Any) -> Any:
    """A static argument as data of its own, which `frozen` describes in full."""
    if type(static) in SIMPLE or isinstance(static, type | np.generic | str | bytes | set | dict | Symbolic):
        return static
    if hasattr(static, "__array__"):
        return np.array(static)
    if isinstance(static, Iterable):
        return (list if type(static) is list else tuple)(map(plain, static))
    return static


def frozen(value: Any, described: Callable[[Any], Hashable] = repr) -> object:
    """Equal only for values that every definition treats alike; 1, 1.0 and True are not."""
    if type(value) in (int, str):
        return value
    if type(value) in (list, tuple):
        return tuple([frozen(item, described) for item in value])
    if type(value) is dict:
        return dict, frozen(tuple(value.items()), described)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    return type(value), described(value.tolist() if isinstance(value, np.ndarray) else value)


@dataclass
class _Planned:
    plan: Any = None


@lru_cache(MOST_CALLS)
def _slot(key: Hashable) -> _Planned:
    return _Planned()


def cached(key: Hashable, make: Callable[[], T]) -> T:
    """What eager calls with this key run. It is kept, so it must not hold on to their operands."""
    slot = _slot(key)
    slot.plan = slot.plan or make()
    return slot.plan  # type: ignore[no-any-return]


def _eager_backend(backend: str | None, values: Iterable[Any]) -> Backend:
    name = selection.requested(backend, (value.backend for value in values if isinstance(value, Resident)))
    return selection.named("cpu" if name == "auto" else name)  # a GPU would spend longer on the copies


def eager_operands(given: Mapping[str, Any], backend: str | None) -> tuple[Backend, list[Value]]:
    """Where a call on these arrays and tensors runs, and they as it takes them."""
    values = {name: unwrap(name, value) for name, value in given.items()}
    target = _eager_backend(backend, values.values())
    return target, [require_runnable(name, value, target) for name, value in values.items()]


def _prepared(operator: Operator, arguments: Arguments, backend: str | None) -> tuple[Executor, list[Value]]:
    given = list(operator.operands(arguments))
    values: list[Any] = [value if type(value) in SCALARS else unwrap(name, value) for name, _, value in given]
    target = _eager_backend(backend, values)
    if any(type(value) in SCALARS for value in values):
        values = operator.typed_operands(operator.with_operands(arguments, values))
    for (name, _, _), value in zip(given, values, strict=True):
        require_runnable(name, value, target)
    statics = {n: plain(v) for n, v in operator.with_operands(arguments, [None] * len(values)).items()}

    def trace(views: Sequence[View]) -> dict[str, View]:
        result = operator.apply(operator.with_operands(statics, views), operator.name)
        return {"": result} if isinstance(result, View) else {str(i): view for i, view in enumerate(result)}

    specs = tuple((value.shape, value.dtype) for value in values)
    key = operator, target, specs, tuple(statics), frozen(tuple(statics.values()))
    return cached(key, lambda: Executor(trace, Target(target, is_eager=True))), values


FUNCTIONS = {operator.name: public(operator) for operator in OPERATORS.values()}
OPERATIONS.update({method.name: public(method) for method in METHODS}, **FUNCTIONS)
