"""Finds a free batch axis whose items never meet, so that a backend may run them a few at a time."""

from ..ir.axes import Role
from ..ir.graph import Graph, Node
from ..ir.sizes import Size, Symbolic, depends_on, proportional, same
from ..ir.views import View


def separable_batch(graph: Graph) -> Symbolic | None:
    """The first dimension of all inputs and outputs, if each item of an output comes from that item alone."""
    ends = (*graph.inputs, *graph.outputs)
    batch = ends[0].shape[0] if ends[0].rank else None
    if not isinstance(batch, Symbolic) or not all(view.rank and same(view.shape[0], batch) for view in ends):
        return None
    is_separable = all(_batch_axes(view, batch) == [0] for view in ends)
    return batch if is_separable and all(_keeps_apart(node, batch) for node in graph.nodes) else None


def _batch_axes(view: View, batch: Symbolic) -> list[int] | None:
    """The axes that grow with the batch. None unless the view walks its buffer item by item, or shares it."""

    def grows(size: Size) -> bool:
        return isinstance(size, Symbolic) and depends_on(size, batch)

    axes = [axis for axis, size in enumerate(view.shape) if grows(size)]
    if len(axes) > 1 or any(map(grows, (view.offset, *view.strides))):
        return None
    if not axes:
        return None if grows(view.buffer.size) else axes
    size, stride = view.shape[axes[0]], view.strides[axes[0]]
    walks = same(size * stride, view.buffer.size) if grows(view.buffer.size) else same(stride, 0)
    return axes if walks and proportional(size, batch) else None


def _keeps_apart(node: Node, batch: Symbolic) -> bool:
    """Whether the batch is a parallel axis of the node, or no part of it."""
    axes, found = node.axes, [_batch_axes(view, batch) for view in node.views]
    if axes is None or None in found or any(depends_on(size, batch) for size in node.primitive.sizes):
        return False
    return not any(found) or any(
        found == [[] if own is None else [own] for own in (*axis.operands, axis.output)]
        for axis in axes
        if axis.role is Role.PARALLEL
    )
