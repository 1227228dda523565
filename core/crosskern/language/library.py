"""What Python's own functions mean in a kernel, for the compiler and the interpreter alike."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ..ir.dtypes import ALL, FLOAT32, INT32
from ..ir.errors import InvalidArgument, Unsupported
from .numbers import Array, Number, cast, common_type, converted, leaves, operate, truth, whole

_UFUNCS = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh", "fabs": "absolute", "pow": "power",
    **{name: name for name in (
        "sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh",
        "cosh", "tanh", "erf", "erfc", "floor", "ceil", "trunc", "fmod", "copysign", "hypot", "isnan",
        "isinf", "isfinite",
    )},
}  # fmt: skip
_OF_TWO = ("atan2", "pow", "fmod", "copysign", "hypot")


@dataclass(frozen=True)
class Span:
    """A range whose bounds are known only at run time. They have one type."""

    start: Number
    stop: Number
    step: Any

    def __iter__(self) -> Any:
        raise InvalidArgument(
            "the range is known only at run time; expected constant bounds, or a plain `for`"
        )

    __reversed__ = __bool__ = __iter__


def _is_static(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, Number) for value in values)


def _range(*bounds: Any) -> range | Span:
    if _is_static(bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1) if len(bounds) == 2 else bounds
    range(0, 0, 1 if isinstance(step, Number) else step)  # which refuses a step of 0
    dtype = common_type(*(whole("a bound of the range", bound) for bound in (start, stop, step)))
    return Span(
        converted(start, dtype),
        converted(stop, dtype),
        step if _is_static([step]) else converted(step, dtype),
    )


def _extreme(plain: Callable[..., Any], name: str, *values: Any, **options: Any) -> Any:
    if options:
        raise InvalidArgument(f"{plain.__name__} gets {', '.join(options)}; expected only numbers")
    values = tuple(values[0]) if len(values) == 1 else values

    def of_two(a: Any, b: Any) -> Any:
        return operate(name, a, b) if not _is_static([a, b]) else b if b != b else plain(a, b)

    return reduce(of_two, values)


def _math(name: str, *values: Any) -> Any:
    if _is_static(values):
        with suppress(ValueError, ArithmeticError):
            return getattr(math, name)(*values)
    if name == "log" and len(values) == 2:
        return cast(_math("log", values[0]), FLOAT32) / _math("log", values[1])
    if name == "hypot" and len(values) != 2:
        return reduce(partial(_math, name), values, 0.0)
    if len(values) != 1 + (name in _OF_TWO):
        raise InvalidArgument(f"math.{name} gets {len(values)} arguments; expected {1 + (name in _OF_TWO)}")
    if name in ("floor", "ceil", "trunc") and common_type(*values) != FLOAT32:
        return +values[0]
    first, *others = (cast(value, FLOAT32) for value in values)
    return first.apply(_UFUNCS[name], *others)


def _at_compile_time(name: str, *values: Any, **options: Any) -> Any:
    if not _is_static(leaves([values, *options.values()])):
        raise Unsupported(f"math.{name} gets a run-time number; expected literals or a lang.Const")
    return getattr(math, name)(*values, **options)


def _int(value: Any) -> Any:
    if isinstance(value, Number):
        return cast(value, INT32) if value.dtype.kind in "fb" else value
    return int(value) if math.isfinite(value) else cast(value, INT32)


def _listing(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, ...]:
    return tuple(function(*arguments, **options))


MEANINGS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_at_compile_time, name) for name, f in inspect.getmembers(math, inspect.isbuiltin)},
    math.prod: math.prod,
    range: _range,
    min: partial(_extreme, min, "minimum"),
    max: partial(_extreme, max, "maximum"),
    abs: abs,
    int: _int,
    float: lambda value: cast(value, FLOAT32) if isinstance(value, Number) else float(value),
    bool: truth,
    len: lambda value: value.shape[0] if isinstance(value, Array) else len(value),
    math.degrees: lambda angle: angle * (180 / math.pi),
    math.radians: lambda angle: angle * (math.pi / 180),
    **{function: partial(_listing, function) for function in (tuple, zip, enumerate, reversed)},
    **{getattr(math, name): partial(_math, name) for name in _UFUNCS},
    **{kind: partial(cast, dtype=np.dtype(kind)) for kind in (dtype.type for dtype in ALL)},
}


def meaning(function: Any) -> Callable[..., Any] | None:
    return MEANINGS.get(function) if isinstance(function, Hashable) else None
