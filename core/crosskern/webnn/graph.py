"""`MLGraph`: recorded calls as the source of a `Model`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..api.admission import admitted
from ..api.model import Model
from ..api.source import Source
from ..definitions.builder import holding
from ..ir.backend import Backend
from ..ir.errors import InvalidArgument
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime.stages import Dimensions
from ..runtime.values import Value
from .operand import Call, MLOperand
from .tensors import BaseContext


def _operands(call: Call) -> list[MLOperand]:
    return [operand for _, _, operand in call.operator.operands(call.arguments)]


class Recorded(Source):
    """Those of a builder's calls and inputs that the outputs need."""

    def __init__(
        self, calls: Sequence[Call], inputs: Mapping[str, MLOperand], outputs: Mapping[str, MLOperand]
    ) -> None:
        self._last_use = dict.fromkeys(outputs.values(), len(calls))
        self._calls: dict[int, Call] = {}
        for number, call in reversed(list(enumerate(calls))):
            if any(result in self._last_use for result in call.results):
                self._calls[number] = call
                for operand in _operands(call):
                    self._last_use.setdefault(operand, number)
        self._inputs = {name: operand for name, operand in inputs.items() if operand in self._last_use}
        self._outputs = outputs
        self.unused = inputs.keys() - self._inputs.keys()
        self.inputs: dict[str, Spec | None] = {name: operand._spec for name, operand in self._inputs.items()}
        self.outputs: dict[str, Spec | None] = {name: operand._spec for name, operand in outputs.items()}

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        return admitted(self.inputs, {name: o._spec.dtype for name, o in self._inputs.items()}, values)

    def generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        """A batch of images is left free, which lets a backend run it in parts that fit its cache."""
        batches = {value.shape[0] if len(value.shape) == 4 else 0 for value in values}
        is_batch = len(batches) == 1 and max(batches) > 1
        return [("batch", *v.shape[1:]) if is_batch else v.shape for v in values]

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        constants = {o: View.constant(o._source) for o in self._last_use if isinstance(o._source, np.ndarray)}
        tensors = constants | dict(zip(self._inputs.values(), views, strict=True))
        with holding(tensors.values):
            for number, call in reversed(self._calls.items()):
                operands = _operands(call)
                arguments = call.operator.with_operands(call.arguments, [tensors[o] for o in operands])
                result = call.operator.apply(arguments, call.origin)
                tensors.update(
                    zip(call.results, [result] if isinstance(result, View) else result, strict=True)
                )
                for operand in operands:
                    if self._last_use[operand] == number:
                        tensors.pop(operand, None)
        return {name: tensors[operand] for name, operand in self._outputs.items()}


class MLGraph:
    """A compiled graph, from `MLGraphBuilder.build`. Its context runs it."""

    def __init__(self, context: BaseContext, source: Recorded) -> None:
        self._context, self._unused = context, source.unused
        self._compiled: Model | None = Model(source, context.backend, *context._options)
        blanks = [np.zeros(operand.shape, operand.data_type) for operand in source._inputs.values()]
        self._compiled._executors[0].prepare(blanks)

    @property
    def _model(self) -> Model:
        if self._compiled is None:
            raise InvalidArgument("the graph has been destroyed; expected one that has not")
        return self._compiled

    def destroy(self) -> None:
        """Free its weights now."""
        self._compiled = None
