"""Finds where an item's result depends on the other items of its batch, or on its place among them.

`passes.batches` asks much the same, but gives up on an unusual layout, which costs only speed. Giving up here
would refuse the model, so this follows the items through any layout.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..ir.axes import Axis, Role
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.graph import Node, needed_for
from ..ir.primitives import Concat, Conv, Gather, Pad, Scatter
from ..ir.sizes import Bound, Size, Symbolic, depends_on, present, product, proportional, same
from ..ir.views import Buffer, View
from ..reference.backend import Memory

_MOST_INDICES = 2**20  # evaluated to check one node, though never those of fewer than three items


class Items:
    """Follows a batch through a graph in which no other dimension is free. `inputs` have it as axis 0."""

    def __init__(self, batch: Symbolic, inputs: Sequence[View], entropy: Collection[Buffer]) -> None:
        self._batch, self._entropy = batch, entropy
        # The buffers that hold the items' data, each with the stride from one item to the next.
        self._held = {view.buffer: present(view.strides[0]) for view in inputs if not same(view.size, 0)}
        # What depends on an item's place or on the batch's size, with the node at which that began.
        self._placed: dict[Buffer, str] = {}
        self._counted: set[Buffer] = set()  # derived from a range over the batch, so usable as indices
        self._known: list[Node] = []  # the nodes that write those, or that read none of the items' data
        self._padded: dict[Buffer, str] = {}  # padded at the end of the batch; only a Gather may read them

    def follow(self, node: Node) -> None:
        operands, output, axes = node.operands, node.output.buffer, node.axes
        if axes is None:
            if self._touches_batch(node):
                raise _mixes(node.label)
            self._known.append(node)
            return
        crosses = self._crosses(node, axes)
        counts = self._grows(*(axis.steps for axis in axes if axis.role is Role.COUNTED))
        if crosses and self._indexes(node):
            return
        self._require_unpadded(*operands)
        held = [view for view in operands if view.buffer in self._held]
        if held:
            runs = {self._run(view, node.label) for view in held}
            if crosses or len(runs) > 1:
                raise _mixes(node.label)
            self._hold(node, runs.pop())
        if any(view.buffer in self._entropy for view in operands):
            return  # fresh random numbers are as good in one place as in another
        if counts or any(view.buffer in self._counted for view in operands):
            self._counted.add(output)
        if output in self._counted or not held:
            self._known.append(node)
        if earlier := [self._placed[view.buffer] for view in operands if view.buffer in self._placed]:
            self._placed[output] = earlier[0]
        elif crosses or counts or self._measures(node):
            self._placed[output] = node.label
        elif self._grows(output.size) and not self._grows(*(view.buffer.size for view in operands)):
            # A constant that is repeated for each item can be shuffled among them like any data.
            self._hold(
                node, 1 if isinstance(node.primitive, Concat) else self._share(node.output, node.label)
            )

    def require_apart(self, label: str, output: View) -> None:
        """Raise unless each item of this output, whose axis 0 is the batch, depends on that item alone."""
        self._require_unpadded(output)
        if output.buffer in self._held and self._run(output, label) != 1:
            raise _mixes(label)
        if culprit := self._placed.get(output.buffer, label if self._is_picked(output) else None):
            raise Unsupported(
                f"{culprit} depends on the size of the batch or on an item's place in it, "
                "so the result would depend on the blocks"
            )

    def _indexes(self, node: Node) -> bool:
        """Follow the node if it indexes the flattened batch, and require each item to index only itself."""
        source, indices, output = node.operands[0], node.operands[-1], node.output.buffer
        match node.primitive:
            case Pad(before) if all(same(size, 0) for size in before):
                self._padded[output] = node.label
                self._require_in_order(source, node.label)
            case Scatter() if indices.buffer in self._counted:
                self._require_own(node, node.output.size)
                self._counted.add(output)
                self._known.append(node)
                self._held[output] = present(node.output.size) // self._batch.present
                return True
            case Gather() if indices.buffer in self._counted:
                self._require_in_order(
                    replace(source, shape=source.shape[-1:], strides=source.strides[-1:]), node.label
                )
                self._require_own(node, source.shape[-1] - (source.buffer in self._padded))
                self._hold(node, self._share(node.output, node.label))
            case _:
                return False
        if source.buffer in self._placed or self._is_picked(source):
            self._placed[output] = self._placed.get(source.buffer, node.label)
        return True

    def _require_in_order(self, view: View, label: str) -> None:
        if view.buffer in self._held and self._run(view, label) != self._share(view, label):
            raise _mixes(label)

    def _require_own(self, node: Node, length: Size) -> None:
        """Raise unless each item's indices point into its own share of `length`.

        They are worked out for stand-ins of the data, which may count from 0 or from 1.
        """
        indices, count = node.operands[-1], self._batch.present
        self._require_in_order(indices, node.label)
        axis, is_padded = self._axis(indices, node.label), node.operands[0].buffer in self._padded
        count = min(count, max(_MOST_INDICES * count // max(present(indices.buffer.size), 1), 3))
        for other in range(indices.rank):
            if other != axis and indices.repeats_along(other):
                indices = indices.narrow(other, 0, 1)
        bound = Bound({self._batch.key: count})
        for stand_in in 0, 1:
            with suppress(InvalidArgument):
                found = self._worked_out(indices.move(axis, 0), bound, stand_in).reshape(count, -1)
                places = np.where(found < 0, found + bound(length), found)
                is_own = places // max(bound(length) // count, 1) == np.arange(count)[:, None]
                if (is_own | (is_padded & (found == -1))).all():
                    return
        raise _mixes(node.label)

    def _worked_out(self, view: View, bound: Bound, stand_in: int) -> Array:
        memory = Memory(bound)
        for node in needed_for([view], self._known):
            for buffer in (v.buffer for v in node.operands if v.buffer.data is None):
                if buffer not in memory.flat:
                    memory.flat[buffer] = np.full(bound(buffer.size), stand_in, buffer.dtype)
            memory.run(node)
        return memory.read(view).astype(np.int64)

    def _require_unpadded(self, *views: View) -> None:
        for view in views:
            if view.buffer in self._padded:
                raise _mixes(self._padded[view.buffer])

    def _grows(self, *sizes: object) -> bool:
        return any(depends_on(size, self._batch) for size in sizes)

    def _axis(self, view: View, label: str) -> int:
        """The one axis that goes through all the items."""
        axes = [axis for axis, size in enumerate(view.shape) if self._grows(size)]
        if len(axes) != 1 or not proportional(view.shape[axes[0]], self._batch):
            raise _mixes(label)
        return axes[0]

    def _share(self, view: View, label: str) -> int:
        """How many elements along that axis each item has."""
        return present(view.shape[self._axis(view, label)]) // self._batch.present

    def _run(self, view: View, label: str) -> int:
        """How many elements in a row along that axis belong to one item."""
        axis, distance = self._axis(view, label), self._held[view.buffer]
        stride, count = present(view.strides[axis]), self._batch.present
        if stride <= 0:
            raise _mixes(label)
        run, rest = divmod(distance, stride)
        is_shifted = present(view.offset) % (distance * count) + (run - 1) * stride >= distance
        if rest or is_shifted or present(view.shape[axis]) % (run * count):
            raise _mixes(label)
        return run

    def _hold(self, node: Node, run: int) -> None:
        if same(node.output.size, 0):
            return
        stride: Size = node.output.strides[self._axis(node.output, node.label)]
        if isinstance(node.primitive, Conv):
            stride *= product(slide.outputs for slide in node.primitive.slides)
        self._held[node.output.buffer] = run * present(stride)

    def _touches_batch(self, node: Node) -> bool:
        """Whether any of its views or sizes depends on the batch in any way."""
        tracked = self._held, self._placed, self._padded
        return self._grows(*node.primitive.sizes) or any(
            self._grows(view.buffer.size, view.offset, *view.shape, *view.strides)
            or any(view.buffer in buffers for buffers in tracked)
            for view in node.views
        )

    def _crosses(self, node: Node, axes: Sequence[Axis]) -> bool:
        """Whether one of its coupled axes grows with the batch."""
        apart = [(*axis.operands, axis.output) for axis in axes if axis.role is not Role.COUPLED]
        return any(
            self._grows(size) and not any(claimed[number] == axis for claimed in apart)
            for number, view in enumerate(node.views)
            for axis, size in enumerate(view.shape)
        )

    def _measures(self, node: Node) -> bool:
        """Whether it uses the batch's size as a number."""
        return self._grows(*node.primitive.sizes) or any(map(self._is_picked, node.operands))

    def _is_picked(self, view: View) -> bool:
        """Whether the batch picks from a buffer that is the same for any batch, as in `table[:batch]`."""
        walked = (size for size, stride in zip(view.shape, view.strides, strict=True) if not same(stride, 0))
        return not self._grows(view.buffer.size) and self._grows(view.offset, *walked)


def _mixes(label: str) -> Unsupported:
    return Unsupported(f"{label} mixes the items of the batch, so the result would depend on the blocks")
