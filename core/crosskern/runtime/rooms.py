"""Storage with spare room, in which a tensor's successor can grow. `passes/appends.py` writes there."""

from functools import lru_cache
from typing import NamedTuple

from ..ir.backend import Backend, Program, Run, Storage
from ..ir.dtypes import Array, DType
from ..ir.sizes import Bound, Scope


class Layout(NamedTuple):
    """A tensor's elements in row-major order, as equal slabs that lie apart."""

    slabs: int
    used: int  # elements of each
    pitch: int


class Room:
    """How one tensor lies in its storage. What lies past its elements belongs to the first to claim it."""

    __slots__ = ("_unclaimed", "dense", "layout", "threads")

    def __init__(self, layout: Layout, threads: int | None) -> None:
        self.layout, self.threads = layout, threads
        self.dense: Storage | None = None  # a copy without the room, once anything has needed one
        self._unclaimed = True

    def claim(self) -> bool:
        """True only once, even if threads race. A run that fails keeps its claim: it may still be writing."""
        try:
            del self._unclaimed  # which is atomic
        except AttributeError:
            return False
        return True


def relaid(
    backend: Backend, elements: Array | Storage, dtype: DType, layout: Layout, pitch: int, threads: int | None
) -> Storage:
    """A copy at another pitch of elements that have this layout. Its spare room is not written."""
    return _copy(backend, dtype, threads, *layout, pitch)([elements], True)[0]


@lru_cache(4)  # all the layers of a model grow alike
def _copy(backend: Backend, dtype: DType, threads: int | None, *sizes: int) -> Run:
    program, keys = _copier(backend, dtype, threads)
    return program(Bound(dict(zip(keys, sizes, strict=True))))


@lru_cache(64)
def _copier(backend: Backend, dtype: DType, threads: int | None) -> tuple[Program, list[str]]:
    """No guard of its scope could fail, since a copy's kernels divide only by sizes that are never 0."""
    from ..ir.expressions import operand  # which most replays never need
    from ..ir.graph import Graph, Node
    from ..ir.primitives import Map
    from ..ir.views import Buffer, View

    scope = Scope()
    slabs, used, *pitches = dimensions = [
        scope.dimension(name, 64) for name in (*Layout._fields, "new pitch")
    ]
    source, target = (View(Buffer(slabs * pitch, dtype), (slabs, used), (pitch, 1)) for pitch in pitches)
    nodes = backend.lower(Node(Map(operand(0, dtype)), (source,), target, ("a cache's copy",)), False)
    graph = Graph((View.whole(source.buffer),), (View.whole(target.buffer),), tuple(nodes))
    return backend.compile(graph, threads), [dimension.key for dimension in dimensions]
