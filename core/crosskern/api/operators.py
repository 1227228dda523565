"""`operator`: a user's own operator, which may have another implementation on some backends."""

from __future__ import annotations

import inspect
import io
import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Annotated, Any, TypeVar

from ..definitions.builder import current, emit
from ..definitions.operator import Arguments, Operator
from ..definitions.parameters import AS_GIVEN, Anything
from ..ir.backend import Backend
from ..ir.code import Custom
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, blamed_on
from ..ir.flow import depends_on_order
from ..ir.graph import needed_for
from ..ir.sizes import Symbolic
from ..ir.spec import Spec
from ..ir.views import Buffer, View
from ..language.numbers import leaves, mapped
from ..reference.backend import Probe
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.target import Target
from .calls import FUNCTIONS, cached, eager_operands, frozen, plain
from .kernels import Kernel
from .model import Model
from .snapshots import Snapshots
from .tensor import Tensor, wrap
from .tracing import Tracer, active

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Operand:
    """Stands for a tensor among a call's arguments or results."""

    number: int


@dataclass
class Audit:
    """For `check`: what each implementation that runs gives, beside what its definition does."""

    compares: bool  # or else it only notes that one was used. Only `reference` can run the comparison.
    is_needed: bool = False
    pairs: list[tuple[str, Any, Any]] = field(default_factory=list)  # arrays, or else specs that differ

    @contextmanager
    def activated(self) -> Iterator[Audit]:
        token = _audit.set(self)
        try:
            yield self
        finally:
            _audit.reset(token)


_audit: ContextVar[Audit | None] = ContextVar("audit", default=None)


class OwnOperator:
    """From `crosskern.operator`."""

    _revision = 0  # of all implementations, since a plan also holds those of the operators that it calls

    def __init__(self, definition: Callable[..., Any]) -> None:
        if not inspect.isfunction(definition):
            raise InvalidArgument(f"definition is {definition!r}; expected a Python function")
        self._definition, self._signature = definition, inspect.signature(definition)
        if "backend" in self._signature.parameters:
            raise InvalidArgument(f"{definition.__name__} takes `backend`, which an operator has already")
        self.__name__, self.__doc__, self.__module__ = (
            definition.__name__,
            definition.__doc__,
            definition.__module__,
        )
        backend = inspect.Parameter("backend", inspect.Parameter.KEYWORD_ONLY, default=None)
        shown = sorted([*self._signature.parameters.values(), backend], key=lambda parameter: parameter.kind)
        self.__signature__ = self._signature.replace(parameters=shown)
        self._implementations: dict[str, Callable[..., Any]] = {}

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Its name now stands for it and not for its function, so pickle could not find that."""
        module = inspect.getmodule(self._definition)
        is_importable = module and module.__name__ != "__main__" and vars(module).get(self.__name__) is self
        return self.__name__ if is_importable else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"

    def implementation(self, *backends: str) -> Callable[[Function], Function]:
        """A decorator for a function that replaces the definition on these backends, such as "webgpu"."""
        known = [name for name in selection.families() if name != "reference"]
        if not backends or not all(isinstance(name, str) and name in known for name in backends):
            raise InvalidArgument(
                f"{self.__name__}: implementation gets {backends}; expected some of {known}"
            )

        def register(function: Function) -> Function:
            self._implementations = self._implementations | dict.fromkeys(backends, function)
            OwnOperator._revision += 1
            return function

        return register

    def __call__(self, /, *inputs: Any, backend: str | None = None, **attributes: Any) -> Any:
        with blamed_on(self.__name__):
            template, operands = self.separated(inputs, attributes, is_array)
            if (tracer := active.get()) is None:
                return self._run(template, operands, backend)
            tracer.require_on(backend)
            tensors = [v if tracer.owns(v) else FUNCTIONS["identity"](v) for v in operands]
            return self._applied(tracer, template, tensors)

    def separated(
        self, inputs: Sequence[Any], attributes: Arguments, is_operand: Callable[[Any], bool]
    ) -> tuple[inspect.BoundArguments, list[Any]]:
        """The arguments with an `_Operand` for each tensor, and the tensors. An attribute may be an array."""
        try:
            bound = self._signature.bind(*inputs, **attributes)
        except TypeError as error:
            raise InvalidArgument(
                f"{error}; the parameters are {', '.join(self._signature.parameters)}"
            ) from None
        bound.apply_defaults()
        operands: list[Any] = []

        def taken(is_input: bool, value: Any) -> Any:
            if not (isinstance(value, Tensor) or (is_input and is_operand(value))):
                return plain(value) if is_array(value) or isinstance(value, Iterator) else value
            operands.append(value)
            return _Operand(len(operands) - 1)

        for name, value in bound.arguments.items():
            is_input = self._signature.parameters[name].kind < inspect.Parameter.KEYWORD_ONLY
            bound.arguments[name] = mapped(partial(taken, is_input), value)
        return bound, operands

    def _applied(self, tracer: Tracer, template: inspect.BoundArguments, tensors: Sequence[Tensor]) -> Any:
        call = inspect.BoundArguments(
            self._signature, {n: _filled(v, tensors) for n, v in template.arguments.items()}
        )
        function = self._implementations.get(tracer.backend.family)
        if function:
            _require_accepts(function, call)
        tracer.saw_shapes |= bool(self._implementations)  # since the recording holds for this backend alone
        with tracer.inside(self.__name__):
            found = (function or self._definition)(*call.args, **call.kwargs)
            results = [result for result in leaves(found) if result is not None]
            if not (results and all(map(is_array, results))):
                raise InvalidArgument(f"it returns {found!r}; expected a tensor, or a tuple of them")
            if function and (audit := _audit.get()):
                audit.is_needed = True
                if audit.compares:
                    with tracer.posing_as(selection.named("reference")):
                        found = self._probed(
                            tracer, audit, found, self._definition(*call.args, **call.kwargs)
                        )
        return found

    def _probed(self, tracer: Tracer, audit: Audit, found: Any, expected: Any) -> Any:
        def note(actual: Any, wanted: Any) -> None:
            audit.pairs.append((self.__name__, actual, wanted))

        specs = [
            mapped(lambda v: None if v is None else Spec(v.shape, v.dtype), r) for r in (found, expected)
        ]
        if list(leaves(specs[0])) != list(leaves(specs[1])):
            note(*specs)
            return found
        wanted = leaves(expected)

        def probed(actual: Any) -> Any:
            arguments = {"actual": actual, "expected": next(wanted), "see": note}
            return None if actual is None else tracer.call(_PROBE, arguments, None)

        return mapped(probed, found)

    def traced(self, backend: Backend, template: inspect.BoundArguments, views: Sequence[View]) -> Any:
        """Its results as views, in the structure that it returns them in."""
        tracer = Tracer(backend, views, Snapshots())
        return tracer.trace_nested(lambda: self._applied(tracer, template, tracer.tensors(0)))

    def _run(self, template: inspect.BoundArguments, operands: Sequence[Any], backend: str | None) -> Any:
        target, values = eager_operands({f"input {n}": value for n, value in enumerate(operands)}, backend)
        specs = ((value.shape, value.dtype) for value in values)
        attributes = frozen(template.arguments, _state)
        name = self, self._revision, target, attributes, *specs

        def planned() -> tuple[Executor, list[Any]]:
            structure: list[Any] = []

            def trace(views: Sequence[View]) -> dict[str, View]:
                found = self.traced(target, template, views)
                results = [view for view in leaves(found) if view is not None]
                numbers = iter(range(len(results)))
                structure[:] = [mapped(lambda view: view and _Operand(next(numbers)), found)]
                return {str(number): view for number, view in enumerate(results)}

            return Executor(trace, Target(target, is_eager=True)), structure

        executor, structure = cached(name, planned)
        results = list(map(wrap, executor.run(values).values()))
        return _filled(structure[0], results)


def operator(definition: Callable[..., Any]) -> OwnOperator:
    """Make an operator of a function that calls `crosskern.ops`, kernels and other operators.

    Its positional parameters are the inputs, and its keyword-only ones the attributes.
    """
    with blamed_on("operator"):
        return OwnOperator(definition)


def is_array(value: Any) -> bool:
    """A free size is none, though it converts to one: it must behave as the int that it stands for."""
    converts = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return converts and not isinstance(value, type | Symbolic)


def _require_accepts(implementation: Callable[..., Any], call: inspect.BoundArguments) -> None:
    signature = inspect.signature(implementation)
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError:
        raise InvalidArgument(
            f"its implementation takes {signature}; expected the definition's parameters, {call.signature}"
        ) from None


def _state(attribute: Any) -> Hashable:
    """All that it holds now. A repr may leave that out, or be the same for two functions."""
    if attribute is None or type(attribute) in (bool, float, _Operand):
        return repr(attribute)
    contents, functions = io.BytesIO(), []

    class Describer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, FunctionType | type | ModuleType | Kernel | OwnOperator | Model):
                return None
            functions.append(part)
            return len(functions)

    try:
        Describer(contents).dump(attribute)
    except Exception:  # an object may refuse with any error
        return object()  # equal to nothing, so the call is traced anew
    return contents.getvalue(), *functions


def _filled(template: Any, tensors: Sequence[Any]) -> Any:
    return mapped(lambda leaf: tensors[leaf.number] if isinstance(leaf, _Operand) else leaf, template)


def _probe(
    actual: Anything, expected: Anything, *, see: Annotated[Callable[[Array, Array], None], AS_GIVEN]
) -> View:
    if _follows_order(actual, expected):
        return actual
    return emit(Probe(see), [actual, expected], View.new(actual.shape, actual.dtype))


def _follows_order(*views: View) -> bool:
    """Whether any of them depends on an atomic's old value, so that the two need not agree."""
    found: set[Buffer] = set()
    for node in needed_for(views, current().nodes):
        if any(view.buffer in found for view in node.operands):
            found.update(view.buffer for view in node.outputs)
        elif isinstance(node.primitive, Custom):
            memories = depends_on_order(node.primitive.code.body)
            found.update(node.views[memory.view].buffer for memory in memories if memory.space == "output")
    return any(view.buffer in found for view in views)


_PROBE = Operator(_probe)
