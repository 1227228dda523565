"""The parts that a plan runs in turn. Most plans are a single segment (segments.py)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from ..ir.dtypes import Array
from ..ir.errors import blamed_on
from ..ir.sizes import Bound, Size, dimensions_of
from ..ir.tables import Mismatch
from ..ir.words import encoded
from .values import Value, on_host, reshaped

if TYPE_CHECKING:
    from ..ir.views import View

Dimensions: TypeAlias = Sequence[int | str]  # a shape, with a name for each size that a plan leaves free
Trace: TypeAlias = Callable[[Sequence["View"]], dict[str, "View"]]  # adds nodes to the current graph
Generalise: TypeAlias = Callable[[Sequence[Value]], list[Dimensions]]  # the shapes to build a plan for


@dataclass
class Progress:
    """How far one run of a plan has come."""

    entropy: Callable[[int], Array]  # the same for the same number, until the run ends
    sizes: dict[str, int] = field(default_factory=dict)  # the free dimensions, by key
    values: dict[int, Value] = field(default_factory=dict)  # by the numbers of their buffers

    def size_of(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        return Bound({key: self.sizes[key] for key in dimensions_of(size)})(size)

    def value_of(self, view: View) -> Value:
        """Of a constant, or of a dense view that an earlier stage has left."""
        if view.data is not None:
            return view.data.copy()
        return reshaped(self.values[view.buffer.number], tuple(map(self.size_of, view.shape)))


Stage: TypeAlias = Callable[[Progress], None]


def words_of(value: Value) -> list[int]:
    return [int(encoded(element, value.dtype)) for element in on_host(value).reshape(-1).tolist()]


@dataclass(frozen=True)
class ReadBack:
    """A buffer's elements become the free dimensions with these keys."""

    buffer: int
    keys: Sequence[str]

    def __call__(self, progress: Progress) -> None:
        if len(words := words_of(progress.values[self.buffer])) != len(self.keys):
            raise Mismatch
        progress.sizes.update(zip(self.keys, words, strict=True))


@dataclass(frozen=True)
class DrawEntropy:
    buffer: int
    number: int

    def __call__(self, progress: Progress) -> None:
        progress.values[self.buffer] = progress.entropy(self.number)


@dataclass(frozen=True)
class Opaque:
    """A stage that runs Python. The sizes of its results are new free dimensions, with these keys."""

    run: Callable[[Progress], list[Value]]
    origin: str
    results: Sequence[View]
    keys: Sequence[Sequence[str]]

    def __call__(self, progress: Progress) -> None:
        with blamed_on(self.origin):
            values = self.run(progress)
        for view, keys, value in zip(self.results, self.keys, values, strict=True):
            if (view.rank, view.dtype) != (len(value.shape), value.dtype):
                raise Mismatch
            progress.values[view.buffer.number] = value
            progress.sizes.update(zip(keys, value.shape, strict=True))
