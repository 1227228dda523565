"""Finds where an item's result depends on the other items of its batch, or on its place among them.

`batches` asks whether a graph may run in parts of one memory layout, and a no costs only speed. A no here
refuses the model, so this follows the items through any layout.
"""

from collections.abc import Collection, Sequence

from ..ir.errors import Unsupported
from ..ir.graph import Node
from ..ir.primitives import Conv, Gather, Iota, Matmul, Pad, Reduce, Scan, Scatter, Sort, Suppress, Window
from ..ir.sizes import Size, Symbolic, depends_on, present, product, proportional, same
from ..ir.views import Buffer, View


class Items:
    """Follows a batch through a graph in which no other dimension is free. `inputs` have it as axis 0."""

    def __init__(self, batch: Symbolic, inputs: Sequence[View], entropy: Collection[Buffer]) -> None:
        self._batch, self._entropy = batch, entropy
        # What holds data of the items, with the distance from one item to the next if that is known.
        self._held: dict[Buffer, int | None] = {view.buffer: present(view.strides[0]) for view in inputs}
        # What depends on an item's place or on the batch's size, with the node at which that began.
        self._placed: dict[Buffer, str] = {}
        self._counted: set[Buffer] = set()  # what comes from counting the items, and so may address them
        self._padded: dict[Buffer, str] = {}  # a batch with a default after it, fit only to be indexed

    def follow(self, node: Node) -> None:
        operands, output = node.operands, node.output.buffer
        crosses = self._crosses(node)
        if crosses and self._indexes(node):
            return
        self._require_unpadded(*operands)
        if held := [view for view in operands if view.buffer in self._held]:
            runs = {self._run(view, node.label) for view in held} - {None}
            if crosses or len(runs) > 1:
                raise _mixes(node.label)
            self._hold(node, next(iter(runs), None))
        if any(view.buffer in self._entropy for view in operands):
            return  # fresh random numbers are as good in one place as in another
        if self._counts(node) or any(view.buffer in self._counted for view in operands):
            self._counted.add(output)
        if earlier := [self._placed[view.buffer] for view in operands if view.buffer in self._placed]:
            self._placed[output] = earlier[0]
        elif crosses or self._counts(node) or self._measures(node):
            self._placed[output] = node.label

    def require_apart(self, label: str, output: View) -> None:
        """For a result whose axis 0 is the batch."""
        self._require_unpadded(output)
        if output.buffer in self._held and self._run(output, label) not in (1, None):
            raise _mixes(label)
        if culprit := self._placed.get(output.buffer, label if self._is_picked(output) else None):
            raise Unsupported(
                f"{culprit} depends on the size of the batch or on an item's place in it, "
                "so the result would depend on the blocks"
            )

    def _indexes(self, node: Node) -> bool:
        """Follow it if it is a step of indexing within each item, spelled over the flat batch.

        Indices that come from counting the items are trusted to do that.
        """
        source, output = node.operands[0], node.output.buffer
        match node.primitive:
            case Pad(before) if all(same(size, 0) for size in before):
                self._padded[output] = node.label
            case Scatter() if source.buffer in self._counted:
                self._counted.add(output)
                self._held[output] = None
                return True
            case Gather() if node.operands[1].buffer in self._counted:
                self._held[output] = None
            case _:
                return False
        if source.buffer in self._placed or self._is_picked(source):
            self._placed[output] = self._placed.get(source.buffer, node.label)
        return True

    def _require_unpadded(self, *views: View) -> None:
        for view in views:
            if view.buffer in self._padded:
                raise _mixes(self._padded[view.buffer])

    def _grows(self, *sizes: object) -> bool:
        return any(depends_on(size, self._batch) for size in sizes)

    def _axis(self, view: View, label: str) -> int:
        """The one axis that goes through all the items, forwards."""
        axes = [axis for axis, size in enumerate(view.shape) if self._grows(size)]
        if len(axes) != 1 or not proportional(view.shape[axes[0]], self._batch):
            raise _mixes(label)
        if present(view.strides[axes[0]]) <= 0:
            raise _mixes(label)
        return axes[0]

    def _run(self, view: View, label: str) -> int | None:
        """How many elements in a row along that axis belong to one item."""
        axis, distance = self._axis(view, label), self._held[view.buffer]
        if not distance:
            return None
        stride, count = present(view.strides[axis]), self._batch.present
        run, rest = divmod(distance, stride)
        is_shifted = present(view.offset) % (distance * count) + (run - 1) * stride >= distance
        if rest or is_shifted or present(view.shape[axis]) % (run * count):
            raise _mixes(label)
        return run

    def _hold(self, node: Node, run: int | None) -> None:
        if same(node.output.size, 0):
            return
        stride: Size = node.output.strides[self._axis(node.output, node.label)]
        if isinstance(node.primitive, Conv):
            stride *= product(slide.outputs for slide in node.primitive.slides)
        self._held[node.output.buffer] = run and run * present(stride)

    def _crosses(self, node: Node) -> bool:
        """Whether it works along an axis that grows with the batch."""
        shape = node.operands[0].shape if node.operands else ()
        match node.primitive:
            case Reduce() | Scan() | Sort() | Suppress() | Matmul() | Gather():
                return self._grows(shape[-1])
            case Scatter():
                return self._grows(*shape, *node.output.shape)
            case Conv():
                return self._grows(*shape[2:])
            case Window(slides=slides):
                return any(self._grows(n) and not s.is_trivial for n, s in zip(shape, slides, strict=True))
            case Pad(before):
                ends = zip(shape, before, node.output.shape, strict=True)
                return any(self._grows(n, b, m) and not (same(b, 0) and same(n, m)) for n, b, m in ends)
        return False

    def _counts(self, node: Node) -> bool:
        match node.primitive:
            case Iota():
                return self._grows(node.output.size)
            case Window(kind="argmax", index_strides=strides):
                return any(
                    self._grows(n) and not same(s, 0) for n, s in zip(node.output.shape, strides, strict=True)
                )
        return False

    def _measures(self, node: Node) -> bool:
        leaves = (leaf.value for expr in node.primitive.expressions for leaf in expr.walk())
        return self._grows(*leaves) or any(map(self._is_picked, node.operands))

    def _is_picked(self, view: View) -> bool:
        """Whether the batch picks from a buffer that is the same for any batch, as in `table[:batch]`."""
        walked = (size for size, stride in zip(view.shape, view.strides, strict=True) if not same(stride, 0))
        return not self._grows(view.buffer.size) and self._grows(view.offset, *walked)


def _mixes(label: str) -> Unsupported:
    return Unsupported(f"{label} mixes the items of the batch, so the result would depend on the blocks")
