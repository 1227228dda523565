"""What backends have in common when they lower a node."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from .dtypes import DType
from .graph import Node
from .primitives import Slide
from .sizes import Size, ceil_div, product, same
from .views import View


def operations(node: Node) -> Size:
    """About how many scalar operations the node takes."""
    axes = node.axes
    return node.output.size if axes is None else product(axis.steps for axis in axes)


def geometry(slides: Sequence[Slide], axes: Sequence[int]) -> dict[str, Size]:
    """The slides of `axes` as a kernel's sizes: "stride2" and so on."""
    return {f"{name}{axis}": size for axis in axes for name, size in slides[axis]._asdict().items()}


def shared_lines(slide: Slide, height: int) -> tuple[tuple[int, tuple[tuple[int, int], ...]], ...]:
    """Each input line that `height` outputs read, with the outputs that read it and by which tap."""
    readers: dict[int, list[tuple[int, int]]] = {}
    for output, tap in itertools.product(range(height), range(slide.taps)):
        readers.setdefault(output * slide.stride + tap * slide.dilation, []).append((output, tap))
    return tuple((line, tuple(readers[line])) for line in sorted(readers))


def unrepeated(view: View, count: int) -> View:
    """The view with each of its first `count` axes that is broadcast cut down to one element."""
    for axis in range(count):
        # An empty buffer has strides of 0 too, and no first element.
        if same(view.strides[axis], 0) and not same(view.size, 0):
            view = view.narrow(axis, 0, 1)
    return view


def restaged(node: Node, view: View, dtype: DType, batch: int = 0) -> Generator[Node, None, View]:
    """Yields a copy of an operand to dense memory, and returns that. The `batch` axes stay broadcast."""
    source = unrepeated(view, batch)
    dense = View.new(source.shape, dtype)
    yield node.copy(source, dense)
    return dense.broadcast(view.shape)


def deepened(node: Node, view: View, axis: int, dtype: DType, multiple: int) -> Generator[Node, None, View]:
    """A dense copy whose `axis` is padded with zeros to a multiple. The batch axes stay broadcast."""
    batch = node.output.rank - 2
    source, depth = unrepeated(view, batch), view.shape[axis]
    shape = list(source.shape)
    shape[axis] = ceil_div(depth, multiple) * multiple
    dense = View.new(shape, dtype)
    yield node.copy(source, dense.narrow(axis, 0, depth))
    if not same(shape[axis], depth):
        yield node.fill(0, dense.narrow(axis, depth, shape[axis] - depth))
    return dense.broadcast([*view.shape[:batch], *shape[batch:]])


def with_channels_innermost(node: Node) -> Iterator[Node]:
    """A weighted Window whose input and weights both have their last axis innermost in memory."""
    operands = list(node.operands)
    for number, view in enumerate(operands[:2]):
        if not same(view.strides[-1], 1):
            operands[number] = yield from restaged(node, view, view.dtype)
    yield replace(node, operands=tuple(operands))
