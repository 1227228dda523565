"""Repeats a call on host arrays without checking it again, which for small ones is most of the time."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..definitions.operator import Arguments
from ..ir.errors import DeviceError
from ..runtime.segments import Binding
from ..runtime.selection import default_name
from ..runtime.values import Value

Shortcut: TypeAlias = Callable[[Sequence[Any]], Any]

SIMPLE = {int, float, bool, str, type(None)}
_PRINTABLE = {*SIMPLE, list, tuple}
_SHORT = 16  # items: a longer list is data, and too dear to print


def quick_key(args: Sequence[Any], kwargs: Arguments, backend: str | None) -> Hashable:
    """Equal for calls that differ only in their arrays' elements. None for calls that it cannot describe."""
    key: list[object] = [backend if type(backend) is str else backend is None and default_name()]
    for value in args:
        if type(value) is np.ndarray:
            key += value.shape, value.dtype, value.flags.num
        elif type(value) in (list, tuple) and len(value) <= _SHORT and SIMPLE.issuperset(map(type, value)):
            key.append(repr(value))
        else:
            return None
    if kwargs:
        if not _PRINTABLE.issuperset(map(type, kwargs.values())):
            return None
        key.append(repr(kwargs))
    return tuple(key)


def shortcut_for(
    binding: Binding, args: Sequence[Any], kwargs: Arguments, values: Sequence[Value]
) -> Shortcut | None:
    """None unless the call's arrays were all its operands, and were run as they came."""
    places = [place for place, value in enumerate(args) if type(value) is np.ndarray]
    are_operands = [id(args[place]) for place in places] == list(map(id, values))
    lists = (value for value in kwargs.values() if type(value) in (list, tuple))
    if not are_operands or not all(SIMPLE.issuperset(map(type, v)) for v in lists):
        return None
    run, shapes = binding.run, [shape for shape, _ in binding.outputs.values()]
    is_single, takes_all = "" in binding.outputs, len(places) == len(args)

    def shortcut(args: Sequence[Any]) -> Any:
        try:
            results = run(args if takes_all else [args[place] for place in places], False)
        except MemoryError as error:
            raise DeviceError.out_of_memory(binding.backend.name, error) from None
        return results[0].reshape(shapes[0]) if is_single else tuple(map(np.reshape, results, shapes))

    return shortcut
