"""Writes the type stubs, so that editors and type checkers see the functions that are made at import."""

import inspect
import textwrap
import typing
from pathlib import Path

import numpy as np

from ..definitions.families import OPERATORS
from ..definitions.operator import Operator, Parameter
from ..definitions.parameters import Takes
from ..webnn.translations import TRANSLATIONS

_PACKAGE = Path(__file__).parent.parent

_HEADER = """# Written by `make stub` from the definitions. Do not edit.
# fmt: off

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

"""
_OPS = """_Integers: TypeAlias = Sequence[int] | ArrayLike
_Result: TypeAlias = Any  # a NumPy array, or a Tensor if any operand is one
"""
_WEBNN = """from ..definitions.operator import Operator
from .operand import MLOperand

class Operators:
    def _call(self, operator: Operator, args: tuple[Any, ...], options: dict[str, Any]) -> Any: ...
"""


def _declaration(name: str, parameter: Parameter, tensor: str) -> str:
    kind = tensor if isinstance(parameter.kind, Takes) else parameter.kind.public
    if parameter.is_variadic:
        return f"*{name}: {kind}"
    if parameter.default is inspect.Parameter.empty:
        return f"{name}: {kind}"
    default = parameter.default.name if isinstance(parameter.default, np.dtype) else parameter.default
    return f"{name}: {kind}{' | None' * (default is None)} = {default!r}"


def _function(operator: Operator, first: list[str], last: str, tensor: str, result: str, several: str) -> str:
    declared = [(p.is_input, _declaration(name, p, tensor)) for name, p in operator.parameters.items()]
    inputs, attributes = (
        [text for is_input, text in declared if is_input == wanted] for wanted in (True, False)
    )
    parameters = [*first, *inputs, *["*"] * (not operator.variadic), *attributes, last]
    returns = several if typing.get_origin(operator.signature.return_annotation) is tuple else result
    docstring = textwrap.indent(f'"""{inspect.getdoc(operator.definition)}"""', "    ")
    return f"def {operator.name}({', '.join(parameters)}) -> {returns}:\n{docstring}\n"


def stubs() -> dict[Path, str]:
    functions = (
        _function(operator, [], "backend: str | None = None", "ArrayLike", "_Result", "tuple[_Result, ...]")
        for operator in sorted(OPERATORS.values(), key=lambda operator: operator.name)
    )
    methods = (
        textwrap.indent(
            _function(operator, ["self"], 'label: str = ""', "MLOperand", "MLOperand", "list[MLOperand]"),
            "    ",
        )
        for _, operator in sorted(TRANSLATIONS.items())
        if not operator.variadic  # the builder has its own `concat`
    )
    return {
        _PACKAGE / "ops.pyi": "\n".join([_HEADER + _OPS, *functions]),
        _PACKAGE / "webnn/operators.pyi": "\n".join([_HEADER + _WEBNN, *methods]),
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text)
