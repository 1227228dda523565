"""Sequences and optionals as users give and get them: a list, and None for one that is absent."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..ir.backend import Backend
from ..ir.dtypes import OBJECT, Array, absent, as_numbers, as_objects
from ..ir.errors import InvalidArgument
from ..runtime.values import Resident, Value, on_host
from .source import Source
from .tensor import Tensor, runnable, wrap


def all_fed(
    source: Source, names: Iterable[str], feeds: Mapping[str, Any], backend: Backend | None
) -> list[Value]:
    """A tensor that is on the backend costs no call, since a decoder gets two for each layer and token."""
    values: list[Value] = []
    for name in names:
        value = feed._value if type(feed := feeds.get(name)) is Tensor else None
        if type(value) is Resident and value.backend is backend and name not in source.sequences:
            values.append(value)
        else:
            values.append(fed(source, name, feed, backend))
    return values


def fed(source: Source, name: str, feed: Any, backend: Backend | None) -> Value:
    if feed is None and name in source.optionals:
        return absent()
    if name not in source.sequences:
        return runnable(name, feed, backend)
    if not isinstance(feed, list | tuple):
        raise InvalidArgument(f"the input {name!r} is a {type(feed).__name__}; expected a list of arrays")
    return as_objects([runnable(f"{name}[{number}]", item, backend) for number, item in enumerate(feed)])


def tensors_in(value: Value) -> Iterable[Value]:
    if isinstance(value, Resident) or value.dtype != OBJECT:
        return [value]
    return value if value.ndim else []


def all_returned(results: Mapping[str, Value], home: Backend | None) -> dict[str, Any]:
    return {name: Tensor(v) if type(v) is Resident else returned(v, home) for name, v in results.items()}


def returned(value: Value, home: Backend | None) -> Any:
    """With a `home`, a list holds tensors. Its arrays may be the user's own, and are copied."""
    if value.dtype is not OBJECT:
        return wrap(value)
    if not value.shape:
        return None
    if home:
        return [Tensor(v if isinstance(v, Resident) else Resident.of(v, home)) for v in tensors_in(value)]
    return [v.download() if isinstance(v, Resident) else v.copy() for v in tensors_in(value)]


def downloaded(value: Value) -> Array:
    is_sequence = value.dtype is OBJECT and value.shape
    return as_objects(list(map(on_host, tensors_in(value)))) if is_sequence else on_host(value)


def as_one_array(value: Value) -> Array:
    """To compare it by: a sequence's elements end to end."""
    if value.dtype is not OBJECT:
        return as_numbers(on_host(value))
    flats = [as_numbers(on_host(tensor)).reshape(-1) for tensor in tensors_in(value)]
    return np.concatenate(flats) if flats else np.empty(0)
