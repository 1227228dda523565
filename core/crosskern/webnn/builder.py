"""`MLGraphBuilder`: it checks each call at once, by building it alone, and records it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..definitions.builder import Builder, require_fits, spec_of
from ..definitions.operator import Operator
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, blamed_on
from ..ir.spec import Spec
from ..ir.views import View
from .graph import MLGraph, Recorded
from .operand import Call, MLOperand, cast_number, contents, data_type_of, descriptor
from .operators import Operators
from .tensors import BaseContext, MLTensor
from .translations import TRANSLATIONS
from .translations.registry import NUMBER


class MLGraphBuilder(Operators):
    """Makes operands, and graphs of them. Each operator takes a `label`, with which its errors begin."""

    def __init__(self, context: BaseContext) -> None:
        if not isinstance(context, BaseContext):
            raise InvalidArgument(f"MLGraphBuilder: context is {context!r}; expected an MLContext")
        self._context = context
        self._inputs: dict[str, MLOperand] = {}
        self._calls: list[Call] = []

    def input(self, name: str, shape: Sequence[int], data_type: DTypeLike = "float32") -> MLOperand:
        """An operand that each run is given under `name`."""
        with blamed_on("input"), Builder().activated():
            if not isinstance(name, str) or not name or name in self._inputs:
                raise InvalidArgument(f"name is {name!r}; expected a string that no other input has")
            operand = MLOperand(self, descriptor(shape, data_type), name)
            require_fits(View.new(operand.shape, operand._spec.dtype))
        self._inputs[name] = operand
        return operand

    def constant(
        self,
        value: ArrayLike | MLTensor,
        shape: Sequence[int] | float | None = None,
        data_type: DTypeLike | None = None,
    ) -> MLOperand:
        """A copy of `value`, by default in its own shape and type. Python's floats become float32.

        `constant("float16", 0.5)` is the specification's form for a scalar, which saturates to its type.
        """
        with blamed_on("constant"):
            if isinstance(value, str) and data_type is None:
                value, shape = _typed_scalar(value, shape), None
            array = contents(
                self._context._own(value).numpy() if isinstance(value, MLTensor) else value, shape, data_type
            )
        return MLOperand(self, Spec(array.shape, array.dtype), array)

    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: str = "") -> MLOperand:
        """Any number of operands, joined along `axis`."""
        parts = tuple(inputs) if isinstance(inputs, Sequence) else (inputs,)
        result: MLOperand = self._call(TRANSLATIONS["concat"], parts, {"axis": axis, "label": label})
        return result

    def build(self, outputs: Mapping[str, MLOperand]) -> MLGraph:
        """Compile the graph that computes these operands. The builder may go on to build others."""
        with blamed_on("build"):
            if (
                not isinstance(outputs, Mapping)
                or not outputs
                or not all(isinstance(n, str) and n for n in outputs)
            ):
                raise InvalidArgument(f"outputs is {outputs!r}; expected a dict of operands by their names")
            checked = {name: self._own(f"the output {name!r}", value) for name, value in outputs.items()}
            return MLGraph(self._context, Recorded(self._calls, self._inputs, checked))

    def _own(self, name: str, value: object) -> MLOperand:
        if not isinstance(value, MLOperand) or value._builder is not self:
            found = "from another builder" if isinstance(value, MLOperand) else f"a {type(value).__name__}"
            raise InvalidArgument(
                f"{name} is {found}; expected an operand of this builder, such as a constant"
            )
        return value

    def _call(self, operator: Operator, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        label = options.pop("label", "")
        if not isinstance(label, str):
            raise InvalidArgument(f"{operator.name}: label is {label!r}; expected a string")
        origin = f"{operator.name} {label!r}" if label else operator.name
        with blamed_on(origin), Builder().activated():
            arguments = {name: _copied(value) for name, value in operator.bind(args, options).items()}
            operands = [self._own(name, value) for name, _, value in operator.operands(arguments)]
            views = [View.new(operand.shape, operand._spec.dtype) for operand in operands]
            result = operator.apply(operator.with_operands(arguments, views), origin)
        call = Call(operator, arguments, origin)
        call.results.extend(
            MLOperand(self, spec_of(view)) for view in ([result] if isinstance(result, View) else result)
        )
        self._calls.append(call)
        return call.results[0] if isinstance(result, View) else list(call.results)


def _typed_scalar(data_type: str, number: object) -> Array:
    dtype = data_type_of(data_type)
    try:
        return cast_number(NUMBER.convert(number), dtype)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgument(f"the value after the type is {number!r}; expected a number") from None


def _copied(option: Any) -> Any:
    """`build` reads an option again, and by then the caller may have changed it."""
    if isinstance(option, np.ndarray):
        return option.copy()
    return tuple(option) if isinstance(option, list | Iterator) else option
