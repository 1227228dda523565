"""Finds the one type of each of a user's variables, by reading the kernel until nothing new turns up.

A variable that starts as a literal takes the type that is later assigned to it. Until that is known its
values are weak, and behave as literals do.
"""

from collections.abc import Hashable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

from ..ir.dtypes import BOOL, FLOAT32, INT32, DType
from ..ir.errors import InvalidArgument
from .numbers import Array, Number, converted, is_number, is_typed, rebuilt, type_of
from .source import Routine

Key: TypeAlias = tuple[Hashable, Hashable]  # a call, and a name or an expression's position in it


def call_key(routine: Routine, arguments: Any) -> Hashable:
    """Equal for calls whose variables have the same types."""

    def kind(value: Any) -> Hashable:
        if isinstance(value, Number):
            return value.dtype, value.is_weak
        if isinstance(value, Array):
            return value.dtype, value.ndim
        if isinstance(value, tuple):
            return tuple(map(kind, value))
        if isinstance(value, dict | SimpleNamespace):
            return kind(tuple(getattr(value, "__dict__", value).items()))
        return value if isinstance(value, Routine) else repr(value)

    return routine, *map(kind, arguments)


def settled(types: dict[Key, DType], key: Key, value: Any) -> Any:
    """As a variable holds it, once the types are known."""
    if isinstance(value, tuple):
        return rebuilt(value, [settled(types, part, item) for part, item in _parts(key, value)])
    return converted(value, types[key]) if key in types and is_number(value) else value


def _parts(key: Key, items: tuple[Any, ...]) -> Iterator[tuple[Key, Any]]:
    return (((key[0], (key[1], number)), item) for number, item in enumerate(items))


def _rank(dtype: DType) -> tuple[bool, int]:
    return dtype.kind == "f", dtype.itemsize


class Inference:
    def __init__(self) -> None:
        self._learnt: dict[Key, DType] = {}  # of the variables that start as literals
        self._is_strict = False
        self.begin()

    def begin(self) -> None:
        self.types = dict(self._learnt)
        self.is_outdated = False  # whether this reading has gone by a type that turned out wrong
        self.has_conflict = False  # which a type that is learnt further on may yet resolve
        self._literals: dict[Key, DType] = {}
        self._weak: set[Key] = set()

    def is_final(self) -> bool:
        """After a reading. Floats are settled first, since they may flow into the others."""
        if self.is_outdated:
            return False
        guesses = {key: self._literals[key] for key in self._weak if key not in self.types}
        self._learnt |= {key: dtype for key, dtype in guesses.items() if dtype == FLOAT32} or guesses
        self._is_strict = self.has_conflict and not guesses  # so that one more reading names the line
        return not (guesses or self.has_conflict)

    def assigned(self, key: Key, value: Any, name: str) -> Any:
        """The value, as the variable holds it."""
        if isinstance(value, tuple):
            return rebuilt(value, [self.assigned(part, item, name) for part, item in _parts(key, value)])
        if not is_number(value):
            return value
        known, dtype = self.types.get(key), type_of(value)
        if not is_typed(value):
            if known is not None:
                return value.cast(known) if isinstance(value, Number) else converted(value, known)
            natural = INT32 if dtype.kind in "iu" else dtype
            self._literals[key] = max(self._literals.get(key, BOOL), natural, key=_rank)
            self._weak.update([key] if isinstance(value, Number) else [])
        elif known is None:
            if key in self._literals:
                self._learn(key, self._literals[key] if dtype == BOOL else dtype)
            self.types.setdefault(key, dtype)
        elif key in self._learnt and _rank(dtype) > _rank(known):
            self._learn(key, dtype)
        elif dtype == BOOL or (dtype.kind == known.kind and dtype.itemsize <= known.itemsize):
            return converted(value, known)
        elif not self._is_strict:
            self.has_conflict = True
            return converted(value, known)
        else:
            raise InvalidArgument(
                f"{name} is {known} and gets {dtype}, but a variable has one type; "
                "expected a cast, or a new name"
            )
        return value

    def _learn(self, key: Key, dtype: DType) -> None:
        self._learnt[key] = self.types[key] = dtype
        self.is_outdated = True
