"""Turns a definition's signature into an operator that every frontend can call.

Positional parameters are ONNX's inputs and keyword-only ones its attributes. Their annotations say which
are tensors, of which types, and which are static values.
"""

import inspect
import math
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from ..ir.dtypes import BOOL, FLOAT32, INT64, OBJECT, DType, as_dtype
from ..ir.errors import Error, InvalidArgument, blamed_on
from ..ir.expressions import constant
from ..ir.sizes import Symbolic
from ..ir.views import View
from .builder import current, filled, read, require_fits
from .parameters import PLAIN, Checked, Takes, held, is_free, one_of, require_tensor, require_type

Arguments: TypeAlias = dict[str, Any]
Result: TypeAlias = View | tuple[View, ...]
Definition = TypeVar("Definition", bound=Callable[..., Result])

SCALARS = (bool, int, float, Symbolic)

OPERATORS: dict[str, "Operator"] = {}  # by ONNX name
# Those with no public function: by ONNX name, and the opset from which each no longer holds.
_FOR_NODES: dict[str, dict[float, "Operator"]] = {}


@dataclass(frozen=True)
class Parameter:
    kind: Takes | Checked
    is_input: bool
    is_variadic: bool
    default: Any
    is_optional: bool  # also without a default, if required inputs follow it


def _parameter(declared: inspect.Parameter) -> Parameter:
    annotation = declared.annotation
    if is_union := typing.get_origin(annotation) in (typing.Union, types.UnionType):
        annotation = typing.get_args(annotation)[0]  # the other is None
    if typing.get_origin(annotation) is typing.Literal:
        kind = one_of(typing.get_args(annotation))
    else:
        kind = PLAIN.get(annotation) or annotation.__metadata__[0]
    is_input, is_variadic = declared.kind != declared.KEYWORD_ONLY, declared.kind == declared.VAR_POSITIONAL
    return Parameter(kind, is_input, is_variadic, declared.default, is_union or declared.default is None)


class Operator:
    def __init__(self, definition: Callable[..., Result]) -> None:
        self.definition = definition
        self.name = definition.__name__.removesuffix("_")  # `slice_` and `max_` avoid hiding the builtins
        self.signature = inspect.signature(definition, eval_str=True)
        self.parameters = {name: _parameter(p) for name, p in self.signature.parameters.items()}
        self.variadic = next((name for name, p in self.parameters.items() if p.is_variadic), "")
        self._left_out = {
            n: None for n, p in self.parameters.items() if p.is_optional and p.default is not None
        }
        self._positional_names = lru_cache(self._check_call)  # `inspect` is slow

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.definition,)

    def _check_call(self, count: int, keywords: tuple[str, ...]) -> list[str]:
        try:
            self.signature.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            raise InvalidArgument(f"{error}; the parameters are {', '.join(self.parameters)}") from None
        return list(self.parameters)[:count]

    def bind(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        """The arguments of a call by name, less those left at None. A variadic input is a tuple."""
        names = self._positional_names(len(args), tuple(kwargs))
        given = (
            {self.variadic: tuple(args)} if self.variadic else dict(zip(names, args, strict=True))
        ) | kwargs
        return {
            name: value
            for name, value in given.items()
            if value is not None or not self.parameters[name].is_optional
        }

    def operands(self, arguments: Arguments) -> Iterator[tuple[str, Takes, Any]]:
        for name, value in arguments.items():
            parameter = self.parameters[name]
            if isinstance(parameter.kind, Takes):
                if parameter.is_variadic:
                    yield from ((f"{name}[{i}]", parameter.kind, item) for i, item in enumerate(value))
                else:
                    yield name, parameter.kind, value

    def with_operands(self, arguments: Arguments, values: Sequence[Any]) -> Arguments:
        """The arguments, with `values` in place of what `operands` yields."""
        rest = iter(values)
        replaced = dict(arguments)
        for name, value in arguments.items():
            parameter = self.parameters[name]
            if isinstance(parameter.kind, Takes):
                replaced[name] = tuple(next(rest) for _ in value) if parameter.is_variadic else next(rest)
        return replaced

    def typed_operands(self, arguments: Arguments) -> list[Any]:
        """The operands, each with a `dtype`: a Python scalar takes that of the operands beside it."""
        operands = list(self.operands(arguments))

        def typed(name: str, takes: Takes, value: Any) -> Any:
            if value is None:
                raise InvalidArgument(f"{name} is left out; expected a tensor, as it is required")
            if type(value) not in SCALARS:
                return value
            roles = ("paired",) if takes.role == "paired" else ("same", "similar")
            peers = [peer for _, other, peer in operands if other.role in roles]
            dtype = takes.dtypes[0] if takes.role == "apart" else _common_type(peers, takes)
            return (
                filled(constant(value, dtype)) if _stays_symbolic(value, dtype) else held(name, value, dtype)
            )

        return [typed(*operand) for operand in operands]

    def apply(self, arguments: Arguments, origin: str) -> Result:
        """Add the operator to the current graph. Operands are views, arrays or scalars."""
        current().origin = origin
        with blamed_on(origin):
            views = [v if isinstance(v, View) else View.constant(v) for v in self.typed_operands(arguments)]
            arguments = self.with_operands(arguments, views)
            self._check_types(arguments)
            checked = {name: self._checked(name, value) for name, value in arguments.items()}
            if self.variadic and not checked.get(self.variadic):
                raise InvalidArgument(f"{self.variadic} is empty; expected at least one tensor")
            result = self.definition(*checked.pop(self.variadic, ()), **(self._left_out | checked))
            for view in [result] if isinstance(result, View) else result:
                require_fits(view)
            return result

    def _check_types(self, arguments: Arguments) -> None:
        firsts: dict[str, tuple[str, DType]] = {}
        for name, takes, view in self.operands(arguments):
            if OBJECT not in takes.dtypes:  # or else the definition looks at what it is
                require_type(name, require_tensor(name, view).dtype, takes.dtypes)
            if takes.role in ("same", "paired"):
                first = firsts.setdefault(takes.role, (name, view.dtype))
                if view.dtype != first[1]:
                    raise InvalidArgument(
                        f"{name} is {view.dtype} but {first[0]} is {first[1]}; expected one type, so cast one"
                    )

    def _checked(self, name: str, value: Any) -> Any:
        kind = self.parameters[name].kind
        if isinstance(kind, Takes):
            return value
        if isinstance(value, View):
            value = read(require_tensor(name, value)).tolist()
        try:
            return kind.convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            if isinstance(error, Error):
                raise
            raise InvalidArgument(f"{name} is {value!r}; expected {kind.expected}") from None


def _stays_symbolic(value: Any, dtype: DType) -> bool:
    is_wide = dtype.itemsize >= 4 and dtype.kind in "if"
    return is_free(value) and is_wide and -(2**31) <= value < 2**31


def _common_type(peers: Sequence[Any], takes: Takes) -> DType:
    for value in peers:
        if type(value) not in SCALARS:
            return value.dtype if value.dtype in takes.dtypes else as_dtype(value.dtype)
    kinds = set(map(type, peers))
    natural = FLOAT32 if float in kinds else BOOL if kinds == {bool} else INT64
    return natural if natural in takes.dtypes else takes.dtypes[0]


def operator(
    onnx_name: str, *, before: int | None = None, public: bool = True
) -> Callable[[Definition], Definition]:
    """Register a definition. It stays a plain function over views, which other definitions may call.

    With `before`, it is what the ONNX node meant before that opset. Such a one gets no public function, and
    nor does one that is not `public`: ONNX nodes then get that, in place of any that is.
    """

    def register(definition: Definition) -> Definition:
        if before is None and public:
            OPERATORS[onnx_name] = Operator(definition)
        else:
            _FOR_NODES.setdefault(onnx_name, {})[before or math.inf] = Operator(definition)
        return definition

    return register


def of_domain(domain: str) -> list[str]:
    """The names of the operators that are defined in it, without the domain."""
    names = (name.rpartition("::") for name in {*OPERATORS, *_FOR_NODES})
    return sorted(name for own, _, name in names if own == domain)


def at_opset(onnx_name: str, opset: int) -> Operator | None:
    ends = [end for end in _FOR_NODES.get(onnx_name, ()) if opset < end]
    return _FOR_NODES[onnx_name][min(ends)] if ends else OPERATORS.get(onnx_name)
