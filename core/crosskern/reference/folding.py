"""Computes ahead what depends only on constants, in memory that is in proportion to those."""

from collections.abc import Sequence
from weakref import WeakSet

from ..ir import pages
from ..ir.graph import Node
from ..ir.primitives import Gather, Map
from ..ir.views import Buffer
from .backend import Memory

ALLOWANCE = 2**26  # elements that a graph may fold out of nothing: masks, positions and other tables
_GROWTH = 32  # elements more for each one of its own constants, which may be unpacked in several steps
_FREE = 64  # elements: shape arithmetic is always folded


class Folder:
    """For one graph. What it declines is left to run time, so a small file cannot fill the memory at load."""

    def __init__(self) -> None:
        self._left = ALLOWANCE
        self._counted: WeakSet[Buffer] = WeakSet()

    def fold(self, writers: Sequence[Node]) -> bool:
        """Make a constant of the buffer that these nodes write, if it can, and say so."""
        if not (all(node.is_constant for node in writers) and self._affords(writers)):
            return False
        memory, buffer = Memory(), writers[0].output.buffer
        memory.flat[buffer] = pages.empty([int(buffer.size)], buffer.dtype)
        for node in writers:
            if isinstance(node.primitive, Map) and (result := node.primitive.result).op == "operand":
                memory.write(node.output, memory.read(node.operands[result.value]))  # with no copy between
            else:
                memory.run(node)
        for node in writers:
            for view in node.operands:
                pages.note_copy(memory.read(view), min(int(view.size), int(node.output.size)))
        buffer.data = memory.flat[buffer]
        self._counted.add(buffer)
        return True

    def refund(self, buffer: Buffer) -> None:
        """For a result that has turned out to need no memory of its own."""
        self._left += int(buffer.size)

    def _affords(self, writers: Sequence[Node]) -> bool:
        for view in (view for node in writers for view in node.operands if view.buffer not in self._counted):
            self._counted.add(view.buffer)
            self._left += _GROWTH * int(view.buffer.size)
        # NumPy may spell out a broadcast operand, though never the table of a Gather.
        read = (view for node in writers if not isinstance(node.primitive, Gather) for view in node.operands)
        cost = max([int(writers[0].output.buffer.size), *(int(view.size) for view in read)])
        if cost > max(self._left, _FREE):
            return False
        self._left -= cost
        return True
