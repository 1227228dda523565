"""Buffers whose tensors have died, kept since a new one costs as much as ten dispatches."""

from collections import deque
from typing import Any

_MOST = 256  # a language model's cache is two tensors a layer
_MOST_BYTES = 2 << 30


def size_class(size: int) -> int:
    """At most an eighth more, so that a tensor that grows step by step finds a spare."""
    unit = 1 << max(size.bit_length() - 4, 8)
    return -(-size // unit) * unit


class Spares:
    def __init__(self) -> None:
        self._returned: deque[Any] = deque(maxlen=_MOST)
        self._by_size: dict[int, list[Any]] = {}  # the size that was last given back comes last
        self._count = self._bytes = 0

    def give_back(self, buffer: Any) -> None:
        """Work that is queued may still read it, since whatever writes it next is queued after that.

        The garbage collector calls this on any thread, even during `take`.
        """
        self._returned.append(buffer)

    def take(self, size: int) -> Any:
        """A buffer of that size, or None. For one thread at a time."""
        while self._returned:
            buffer = self._returned.popleft()
            self._by_size[buffer.size] = [*self._by_size.pop(buffer.size, ()), buffer]
            self._count, self._bytes = self._count + 1, self._bytes + buffer.size
        found = self._pop(size) if size in self._by_size else None
        while self._count > _MOST or (self._count > 2 and self._bytes > _MOST_BYTES):
            self._pop(next(iter(self._by_size)))
        return found

    def _pop(self, size: int) -> Any:
        self._count, self._bytes = self._count - 1, self._bytes - size
        buffers = self._by_size[size]
        if len(buffers) == 1:
            del self._by_size[size]
        return buffers.pop()
