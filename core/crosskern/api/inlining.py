"""A model that is called while a function is traced. Its nodes join that function's graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from ..definitions.operator import Operator
from ..definitions.parameters import AS_GIVEN, Takes
from ..ir.dtypes import OBJECT, WITH_CODED
from ..ir.errors import Unsupported
from ..ir.views import View
from .source import Source
from .tensor import unwrap
from .tracing import Tracer


def _model(
    *inputs: Annotated[View, Takes(WITH_CODED, "apart")],
    trace: Annotated[Callable[[Sequence[View]], tuple[View, ...]], AS_GIVEN],
) -> tuple[View, ...]:
    return trace(inputs)


_MODEL = Operator(_model)


def inlined(source: Source, tracer: Tracer, feeds: Mapping[str, Any]) -> dict[str, Any]:
    names: list[str] = []

    def trace(views: Sequence[View]) -> tuple[View, ...]:
        results = source.trace(tracer.backend, views)
        names.extend(results)
        return tuple(results.values())

    refusal = Unsupported(
        "the model takes or gives a sequence or an optional, which a traced function cannot"
    )
    if source.sequences or source.optionals:
        raise refusal
    values = source.admit([unwrap(name, feed) for name, feed in feeds.items()])  # type: ignore[misc]
    inputs = tuple(
        feed if hasattr(value, "backend") else value
        for feed, value in zip(feeds.values(), values, strict=True)
    )
    tracer.saw_shapes = True  # what the model makes of them is not recorded
    results = tracer.call(_MODEL, {"inputs": inputs, "trace": trace}, None, "model")
    if any(result.dtype == OBJECT for result in results):
        raise refusal
    return dict(zip(names, results, strict=True))
