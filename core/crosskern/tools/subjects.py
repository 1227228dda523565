"""What a tool is given to run: a model or a function, its inputs, and the backends."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..api.containers import downloaded, fed, returned
from ..api.kernels import Kernel
from ..api.model import Model, compile
from ..ir.errors import InvalidArgument
from ..runtime import selection

Subject: TypeAlias = Model | Callable[..., Any]
Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any]


def backend_names(names: Sequence[str] | None) -> list[str]:
    """Those given, which must be available. By default all that are, but `reference`."""
    if names is None:
        return [info.name for info in selection.backends() if info.available and info.name != "reference"]
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence):
        raise InvalidArgument(f"backends is {names!r}; expected a list of names")
    for name in names:
        selection.candidates(name)
    return list(dict.fromkeys(names))


def model_on(backend: str, subject: Subject, inputs: Inputs) -> Model:
    """A new model, which keeps a model's threads and math. A function is traced anew for each."""
    if not isinstance(inputs, Mapping | list | tuple):
        raise InvalidArgument(f"inputs is a {type(inputs).__name__}; expected a dict by name, or a list")
    if isinstance(subject, Model):
        recipe = subject._recipe
        return Model(recipe.source, backend, recipe.threads, recipe.math)
    return compile(_taking(subject, inputs), backend=backend)


def feeds_for(model: Model, inputs: Inputs) -> dict[str, Any]:
    """On the host, and in the model's order. Any that replace a default come last."""
    names, source = list(model.inputs), model._recipe.source
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InvalidArgument(f"got {len(inputs)} inputs; expected {names}")
        inputs = dict(zip(names, inputs, strict=True))
    given = dict.fromkeys(name for name in names if name in inputs or name in source.optionals) | dict(inputs)
    return {name: returned(downloaded(fed(source, name, feed, None)), None) for name, feed in given.items()}


def _taking(function: Callable[..., Any], inputs: Inputs) -> Callable[..., Any]:
    """The function with a required parameter for each input, since an operator has optional ones too."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise InvalidArgument(
            f"the subject is a {type(function).__name__}; expected a model, an operator or a function"
        ) from None
    parameters = signature.parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p.name for p in (*positional, *_keywords(signature)) if p.default is p.empty]
    if isinstance(inputs, Mapping):
        kernel = getattr(function, "func", None)  # of a partial, which gives it `out`
        known = kernel._arrays if isinstance(kernel, Kernel) else signature.parameters
        names = [name for name in known if name in required or name in inputs]
    else:
        optional = [p.name for p in positional if p.name not in required]
        rest = [f"{p.name}_{n}" for p in parameters if p.kind == p.VAR_POSITIONAL for n in range(len(inputs))]
        names = [*required, *optional, *rest][: max(len(inputs), len(required))]

    def call(*tensors: Any) -> Any:
        given = dict(zip(names, tensors, strict=True))
        keywords = {p.name: given.pop(p.name) for p in _keywords(signature) if p.name in given}
        arguments = [given.pop(p.name, p.default) for p in positional]
        return function(*arguments, *given.values(), **keywords)

    kind = inspect.Parameter.POSITIONAL_ONLY
    vars(call)["__signature__"] = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return call


def _keywords(signature: inspect.Signature) -> list[inspect.Parameter]:
    return [p for p in signature.parameters.values() if p.kind == p.KEYWORD_ONLY]
