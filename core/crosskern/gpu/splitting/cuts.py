"""The ways to cut a node into parts, each of which computes a stretch of its output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ...ir.expressions import Expr, select
from ...ir.graph import Node
from ...ir.primitives import Attention, Conv, Gather, Map, Matmul, Reduce, RowWise, Scan, Slide, Sort, Window
from ...ir.sizes import Size, product
from ...ir.views import View

Value: TypeAlias = Callable[[Size], int]


class Cut(NamedTuple):
    """An axis along which a node's outputs do not depend on each other."""

    size: Size
    axes: tuple[int | None, ...]  # which it is in each operand that has it, and in the output
    part: Callable[[int, int], Node]  # takes a start and a count


def cuts(node: Node, value: Value) -> Iterator[Cut]:
    """There are none for a primitive that is not listed here."""
    rank = node.output.rank
    match node.primitive:
        case Map() | Gather():
            yield from (_along(node, axis) for axis in range(rank))
        case Reduce() | Scan() | Sort() | RowWise():
            yield from (_along(node, axis) for axis in range(rank - 1))
        case Matmul():
            yield from (_along(node, axis) for axis in range(rank - 2))
            yield _along(node, rank - 2, {1: None})
            yield _along(node, rank - 1, {0: None})
        case Attention():
            yield from (_along(node, axis) for axis in range(rank - 2))
            yield _along(node, rank - 2, {1: None, len(node.operands) - 1: None})
        case Conv() as conv:
            yield _along(node, 0)
            yield _by_pixels(node, conv, value)
            yield _along(node, 2, {0: None, 1: node.operands[1].rank - 1})
        # Kernels count an argmax in 32 bits, from the start of their part.
        case Window() as window if window.kind != "argmax" or value(node.operands[0].size) < 2**31:
            yield from (_by_windows(node, window, axis, value) for axis in range(rank))


def _along(node: Node, axis: int, exceptions: dict[int, int | None] | None = None) -> Cut:
    """An axis of the output. `exceptions` has the operands in which it is another, or none."""
    views = (*node.operands, node.output)
    axes = tuple((exceptions or {}).get(number, axis) for number in range(len(views)))

    def part(start: int, count: int) -> Node:
        *operands, output = (
            v if a is None else v.narrow(a, start, count) for v, a in zip(views, axes, strict=True)
        )
        return replace(node, operands=tuple(operands), output=output)

    return Cut(node.output.shape[axis], axes, part)


def _reach(x: View, axis: int, slide: Slide, value: Value, start: int, count: int) -> tuple[View, Slide, int]:
    """What some of a slide's outputs read of `x`, how they slide over that, and where in `x` it starts."""
    extent = value(x.shape[axis])
    low = start * slide.stride - value(slide.before)
    high = low + (count - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1
    first, end = (min(max(edge, 0), extent) for edge in (low, high))
    before = min(max(-low, 0), high - low)
    after = max(min(high, extent + value(slide.after)) - low - before - (end - first), 0)
    return (
        x.narrow(axis, first, end - first),
        slide._replace(outputs=count, before=before, after=after),
        first,
    )


def _by_pixels(node: Node, conv: Conv, value: Value) -> Cut:
    """Pixels are numbered in one run, of which only the outermost axis gives stretches: mostly the images."""
    images = node.operands[0]
    slides = (Slide(images.shape[1]), *conv.slides)
    axis = next((axis for axis, slide in enumerate(slides) if value(slide.outputs) > 1), 0)
    pixels = value(product(slide.outputs for slide in slides[axis + 1 :]))
    plain = _along(node, 1, {0: None, 1: None})

    def part(start: int, count: int) -> Node:
        x, slide, _ = _reach(images, 1 + axis, slides[axis], value, start, count)
        primitive = replace(conv, slides=(*slides[:axis], slide, *slides[axis + 1 :])[1:])
        rest = plain.part(start * pixels, count * pixels)
        return replace(rest, primitive=primitive, operands=(x, *rest.operands[1:]))

    return Cut(slides[axis].outputs, (1 + axis, *plain.axes[1:]), part)


def _by_windows(node: Node, window: Window, axis: int, value: Value) -> Cut:
    exceptions: dict[int, int | None] = {0: None}
    if window.weighted:
        exceptions[1] = node.operands[1].rank - 1 if axis == node.output.rank - 1 else None
    plain, slides = _along(node, axis, exceptions), window.slides

    def part(start: int, count: int) -> Node:
        x, slide, first = _reach(node.operands[0], axis, slides[axis], value, start, count)
        primitive = replace(window, slides=(*slides[:axis], slide, *slides[axis + 1 :]))
        if window.kind == "argmax" and first:
            distance = first * value(window.index_strides[axis])
            primitive = replace(primitive, result=_with_winner_moved(window.result, distance))
        rest = plain.part(start, count)
        return replace(rest, primitive=primitive, operands=(x, *rest.operands[1:]))

    return Cut(plain.size, (axis, *plain.axes[1:]), part)


def _with_winner_moved(result: Expr, distance: int) -> Expr:
    return result.fold(
        lambda e, *arguments: (
            select(e < 0, e, e + distance) if e.op == "total" else replace(e, arguments=arguments)
        )
    )
