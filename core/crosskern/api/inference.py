"""What an operator would return, without running it and without a device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..definitions.builder import Builder, Undecided, guessed_input, spec_of
from ..definitions.operator import SCALARS, Arguments, Operator
from ..ir.errors import DeviceError, InvalidArgument, blamed_on
from ..ir.spec import Spec
from ..ir.views import View
from ..language.numbers import mapped
from ..runtime import selection
from .calls import bound
from .operators import OwnOperator, is_array
from .tensor import unwrap

_STAND_IN = 2**24  # for a free dimension: so large that no window outgrows it


def _operand(name: str, value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    if isinstance(value, Spec):
        return guessed_input(value, _STAND_IN)
    found = unwrap(name, value)
    if isinstance(found, np.ndarray) and found.ndim == 0:  # such as the bounds of a range
        return found
    return guessed_input(Spec(found.shape, found.dtype), _STAND_IN)


@contextmanager
def _guessing(name: str) -> Iterator[Builder]:
    with blamed_on(name), Builder(stand_in=_STAND_IN).activated() as builder:
        try:
            yield builder
        except Undecided:
            raise InvalidArgument(
                "its shape depends on the operands' values; expected those, not specs"
            ) from None
        except MemoryError as error:  # of a table that is worked out beforehand
            raise DeviceError.out_of_memory("the host", error) from None


def _of_own(operator: OwnOperator, args: Sequence[Any], attributes: Arguments) -> tuple[Any, Arguments]:
    with _guessing(operator.__name__) as builder:
        template, given = operator.separated(args, attributes, lambda v: isinstance(v, Spec) or is_array(v))
        operands = (_operand("an input", value) for value in given)
        views = [view if isinstance(view, View) else View.constant(view) for view in operands]
        results = operator.traced(selection.named("reference"), template, views)
    return mapped(lambda view: view and spec_of(view), results), template.kwargs | builder.notes


def _adjusted(
    function: Callable[..., Any], args: Sequence[Any], attributes: Arguments
) -> tuple[Any, Arguments]:
    attributes = {name: value for name, value in attributes.items() if name != "backend"}
    if isinstance(function, OwnOperator):
        return _of_own(function, args, attributes)
    operator: Operator | None = getattr(function, "_operator", None)
    if operator is None:
        raise InvalidArgument(
            f"infer: function is {function!r}; expected one of crosskern.ops, or from crosskern.operator"
        )
    with _guessing(operator.name) as builder:
        arguments = bound(operator, args, attributes)
        operands = [_operand(name, value) for name, _, value in operator.operands(arguments)]
        result = operator.apply(operator.with_operands(arguments, operands), operator.name)
    settings = {n: arguments.get(n, p.default) for n, p in operator.parameters.items() if not p.is_input}
    specs = spec_of(result) if isinstance(result, View) else tuple(map(spec_of, result))
    return specs, settings | builder.notes


def infer(function: Callable[..., Any], *specs: Any, **attributes: Any) -> Any:
    """The `Spec` of what an operator returns, or a tuple of them. Static inputs are passed as values."""
    return _adjusted(function, specs, attributes)[0]


def describe(function: Callable[..., Any], *specs: Any, **attributes: Any) -> str:
    """For people: `infer`'s answer, and what each attribute comes to, such as the pads of an `auto_pad`."""
    result, settings = _adjusted(function, specs, attributes)
    return "\n".join([f"{function.__name__} -> {result}", *(f"  {n} = {v!r}" for n, v in settings.items())])
