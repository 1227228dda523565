"""Buffers, and strided views of them.

Transposing, slicing, broadcasting and most reshapes only make a new view. A tensor's layout is nothing but
its strides, so the transposes between operators that agree on a layout cancel without any work.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .dtypes import Array, DType, as_plain
from .sizes import Shape, Size, is_fixed, key, product, same, typical


@dataclass(eq=False)
class Buffer:
    """A flat run of elements. A constant has `data`."""

    size: Size
    dtype: DType
    data: Array | None = None
    stays_packed: bool = False  # a constant that nothing is computed from ahead, as that would be larger
    number: int = field(default_factory=itertools.count().__next__, init=False)  # by which a plan knows it

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class View:
    """Element `i` of the view is element `offset + dot(i, strides)` of the buffer."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def new(shape: Sequence[Size], dtype: DType, order: Sequence[int] | None = None) -> View:
        """A view of all of a new buffer, whose axes lie in memory in `order`, outermost first."""
        strides: list[Size] = [0] * len(shape)
        size: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= shape[axis]
        return View(Buffer(size, dtype), tuple(shape), tuple(strides))

    @staticmethod
    def whole(buffer: Buffer) -> View:
        return View(buffer, (buffer.size,), (1,))

    @staticmethod
    def constant(array: Array) -> View:
        view = View.new(array.shape, array.dtype)
        view.buffer.data = np.require(array, requirements=["C", "A"]).reshape(-1)
        return view

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for views of the same elements in the same arrangement."""
        strides = (
            0 if same(size, 1) else stride for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return (self.buffer, *map(key, (self.offset, *self.shape, *strides)))

    @property
    def data(self) -> Array | None:
        """The elements, if they are the same on every run."""
        if self.buffer.data is None or not is_fixed(self.offset, *self.shape, *self.strides):
            return None
        return self.over(self.buffer.data)

    def over(self, flat: Array, value: Callable[[Size], int] = int) -> Array:
        """This view of a NumPy array that holds the buffer's elements."""
        shape = tuple(map(value, self.shape))
        if 0 in shape:
            return np.empty(shape, flat.dtype)
        strides = [value(stride) * flat.itemsize for stride in self.strides]
        start = as_plain(flat)[value(self.offset) :]  # NumPy cannot stride over every coded type
        strided = np.lib.stride_tricks.as_strided(start, shape, strides)
        return strided if start.dtype == flat.dtype else strided.view(flat.dtype)

    def repeats_along(self, axis: int) -> bool:
        return same(self.strides[axis], 0) or same(self.shape[axis], 1)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes as they lie in memory, outermost first. Those that have no place there stay put."""
        placed = [axis for axis in range(self.rank) if not self.repeats_along(axis)]
        ranked = iter(sorted(placed, key=lambda axis: -typical(self.strides[axis])))
        return tuple(next(ranked) if axis in placed else axis for axis in range(self.rank))

    @property
    def is_dense(self) -> bool:
        """Whether it is the whole buffer, in row-major order."""
        runs = self._runs()
        contiguous = not runs or (len(runs) == 1 and same(runs[0][1], 1))
        return contiguous and same(self.offset, 0) and same(self.size, self.buffer.size)

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of the buffer once, in whatever order of the axes."""
        return self.transpose(self.order).is_dense

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return View(self.buffer, shape, strides, self.offset)

    def move(self, source: int, target: int) -> View:
        axes = list(range(self.rank))
        axes.insert(target % self.rank, axes.pop(source))
        return self.transpose(axes)

    def narrow(self, axis: int, start: Size, count: Size, step: Size = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def select(self, axis: int, index: Size) -> View:
        """The slice at `index`, without that axis."""
        return self.narrow(axis, index, 1).transpose([a for a in range(self.rank) if a != axis % self.rank])

    def insert(self, axis: int, size: Size = 1) -> View:
        """With a new axis, along which the elements repeat."""
        shape = (*self.shape[:axis], size, *self.shape[axis:])
        return View(self.buffer, shape, (*self.strides[:axis], 0, *self.strides[axis:]), self.offset)

    def split(self, axis: int, sizes: Sequence[Size]) -> View:
        """With one axis divided into several, whose sizes multiply to its own."""
        axis %= self.rank
        inner = [stride * self.strides[axis] for stride in View.new(sizes, self.dtype).strides]
        shape = (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])
        return View(
            self.buffer, shape, (*self.strides[:axis], *inner, *self.strides[axis + 1 :]), self.offset
        )

    def broadcast(self, shape: Sequence[Size]) -> View:
        added = len(shape) - self.rank
        strides = [
            stride if not same(own, 1) and own == size else 0
            for own, size, stride in zip(self.shape, shape[added:], self.strides, strict=True)
        ]
        return View(self.buffer, tuple(shape), (*[0] * added, *strides), self.offset)

    def reshape(self, shape: Sequence[Size]) -> View | None:
        """The same elements in row-major order under another shape. None if that takes a copy."""
        runs = self._runs()
        if len(runs) <= 1 or same(self.size, 0):
            return View(self.buffer, (self.size,), (runs[0][1] if runs else 0,), self.offset).split(0, shape)
        strides: list[Size] = []
        covered: Size = 1
        for size in reversed(shape):
            strides.insert(0, runs[-1][1] * covered if runs else 0)
            covered *= size
            if runs and same(covered, runs[-1][0]):
                runs.pop()
                covered = 1
        return None if runs else replace(self, shape=tuple(shape), strides=tuple(strides))

    def _runs(self) -> list[tuple[Size, Size]]:
        [merged] = merge_axes([self], self.rank)
        return list(zip(merged.shape, merged.strides, strict=True))


def inverse(axes: Sequence[int]) -> list[int]:
    """The transposition that undoes `axes`."""
    return sorted(range(len(axes)), key=axes.__getitem__)


def transfer(view: View, source: View, target: View) -> View | None:
    """Rearrange `view` as `source` must be rearranged to become `target`. None if that takes a copy.

    `source` and `target` are whole views of one buffer, and `view` has the shape of `source`.
    """
    moved = view.transpose(source.order).reshape(target.transpose(target.order).shape)
    return moved and moved.transpose(inverse(target.order))


def merge_axes(views: Sequence[View], count: int) -> list[View]:
    """The views with their first `count` axes, which they share, merged into as few as all of them allow."""
    sizes: list[Size] = []
    innermost: list[int] = []
    for axis, size in enumerate(views[0].shape[:count]):
        if same(size, 1):
            continue
        if sizes and all(same(v.strides[innermost[-1]], v.strides[axis] * size) for v in views):
            sizes[-1], innermost[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            innermost.append(axis)
    return [
        View(
            view.buffer,
            (*sizes, *view.shape[count:]),
            (*(view.strides[axis] for axis in innermost), *view.strides[count:]),
            view.offset,
        )
        for view in views
    ]


def as_loops(views: Sequence[View], *, keep: int = 0, at_least: int = 0) -> list[View]:
    """The views as a kernel should walk them: in the first one's memory order, over few axes.

    The last `keep` axes stay as they are. Before them come `at_least` axes or more.
    """
    count = views[0].rank - keep
    order = views[0].transpose(range(count)).order
    merged = merge_axes([view.transpose([*order, *range(count, view.rank)]) for view in views], count)
    while merged[0].rank - keep < at_least:
        merged = [view.insert(0) for view in merged]
    return merged


def in_output_order(views: Sequence[View], *, at_least: int) -> list[View]:
    """`as_loops` for a node's operands and then its output, whose memory order counts."""
    output, *operands = as_loops([views[-1], *views[:-1]], at_least=at_least)
    return [*operands, output]
