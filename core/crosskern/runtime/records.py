"""Plain data as JSON: numbers, text, containers, arrays, and crosskern's own records and functions by name.

Reading it makes nothing but those records. A function is only looked up, and later called on sizes.
"""

import dataclasses
import json
import operator
from collections.abc import Callable, Iterable
from functools import cache, reduce
from importlib import import_module
from typing import Any

import numpy as np

from ..ir.backend import Backend
from ..ir.dtypes import Array
from ..ir.tables import Formula, NotData
from . import selection

_FOREIGN = {
    f"{function.__module__}:{function.__name__}": function
    for function in (
        int,
        min,
        max,
        *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    )
}


@cache
def _named(name: str) -> Any:
    module, _, path = name.partition(":")
    if name in _FOREIGN:
        return _FOREIGN[name]
    if module.startswith("crosskern"):
        found = reduce(getattr, path.split("."), import_module(module))
        if getattr(found, "__module__", None) == module:
            return found
    raise NotData(name)


def _name_of(thing: Any) -> str:
    name = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '<>')}"
    if "<" in name or _named(name) is not thing:
        raise NotData(repr(thing))
    return name


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


@cache
def _record_named(name: str) -> Any:
    if not _is_record(kind := _named(name)):
        raise NotData(name)
    return kind


def to_json(thing: Any, keep: Callable[[Array], Any]) -> bytes:
    """`keep` stores an array, and returns the JSON by which to find it again."""

    def each(items: Iterable[Any]) -> list[Any]:
        return [item if type(item) is int else encoded(item) for item in items]

    def encoded(thing: Any) -> Any:
        kind = type(thing)
        if thing is None or kind in (bool, int, float, str):
            return thing
        if kind is list:
            return each(thing)
        if kind is tuple:
            return {"tuple": each(thing)}
        if kind is dict:  # another thread may be adding a kernel's source to it
            return {"dict": list(map(each, thing.copy().items()))}
        match thing:
            case np.ndarray():
                return {"array": keep(thing)}
            case np.integer():
                return int(thing)
            case np.dtype():
                return {"dtype": thing.name}
            case Backend():
                return {"backend": thing.name}
            case Formula(function, sums):  # which are many, and read as well from lists
                return {"record": [_name_of(kind), [encoded(function), sums]]}
            case tuple():
                return {"record": [_name_of(kind), each(thing)]}
        if hasattr(kind, "so_far"):  # a program that is made as it is needed
            return encoded(thing.so_far)
        if not _is_record(kind):
            return {"name": _name_of(thing)}
        fields = (getattr(thing, field.name) for field in dataclasses.fields(thing) if field.init)
        return {"record": [_name_of(kind), each(fields)]}

    return json.dumps(encoded(thing), separators=(",", ":")).encode()


def from_json(text: bytes, fetch: Callable[[Any], Array]) -> Any:
    def record(content: tuple[str, list[Any]]) -> Any:
        return _record_named(content[0])(*content[1])

    makers: dict[str, Callable[[Any], Any]] = {
        "tuple": tuple,
        "dict": dict,
        "array": fetch,
        "dtype": np.dtype,
        "backend": selection.named,
        "name": _named,
        "record": record,
    }

    def decoded(tagged: list[tuple[str, Any]]) -> Any:
        [(tag, content)] = tagged
        return makers[tag](content)

    return json.loads(text, object_pairs_hook=decoded)
