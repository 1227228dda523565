"""The ways to cut a node into parts, each of which computes a stretch of its output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ...ir.axes import Axis, Role
from ...ir.expressions import Expr, select
from ...ir.graph import Node
from ...ir.primitives import Conv, Slide, Window
from ...ir.sizes import Size, product
from ...ir.views import View

Value: TypeAlias = Callable[[Size], int]


class Cut(NamedTuple):
    """An axis along which a node's outputs do not depend on each other."""

    size: Size
    axes: tuple[int | None, ...]  # which it is in each operand that has it, and in the output
    part: Callable[[int, int], Node]  # takes a start and a count


def cuts(node: Node, value: Value) -> Iterator[Cut]:
    """Along each parallel axis, and along any that a window slides over."""
    for axis in node.axes or ():
        match node.primitive:
            case Window() as window if axis.output is not None:
                # Kernels count an argmax in 32 bits, from the start of their part.
                if window.kind != "argmax" or value(node.operands[0].size) < 2**31:
                    yield _by_windows(node, window, axis, value)
            case Conv() as conv if axis.output == 1:
                yield _by_pixels(node, conv, axis, value)
            case _ if axis.role is Role.PARALLEL:
                yield _along(node, axis)


def _along(node: Node, axis: Axis) -> Cut:
    axes = *axis.operands, axis.output

    def part(start: int, count: int) -> Node:
        pairs = zip(node.views, axes, strict=True)
        return node.with_views(view if own is None else view.narrow(own, start, count) for view, own in pairs)

    return Cut(axis.steps, axes, part)


def _beside_input(node: Node, axis: Axis) -> Cut:
    """It leaves operand 0 whole, for `_reach` to narrow."""
    return _along(node, axis._replace(operands=(None, *axis.operands[1:])))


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


def _by_pixels(node: Node, conv: Conv, loop: Axis, value: Value) -> Cut:
    """Pixels are numbered in one run, of which only the outermost axis gives stretches: mostly the images."""
    images = node.operands[0]
    slides = (Slide(images.shape[1]), *conv.slides)
    axis = next((axis for axis, slide in enumerate(slides) if value(slide.outputs) > 1), 0)
    pixels = value(product(slide.outputs for slide in slides[axis + 1 :]))
    plain = _beside_input(node, loop)

    def part(start: int, count: int) -> Node:
        x, slide, _ = _reach(images, 1 + axis, slides[axis], value, start, count)
        primitive = replace(conv, slides=(*slides[:axis], slide, *slides[axis + 1 :])[1:])
        rest = plain.part(start * pixels, count * pixels)
        return replace(rest, primitive=primitive, operands=(x, *rest.operands[1:]))

    return Cut(slides[axis].outputs, (1 + axis, *plain.axes[1:]), part)


def _by_windows(node: Node, window: Window, loop: Axis, value: Value) -> Cut:
    plain, slides, axis = _beside_input(node, loop), window.slides, loop.output
    assert axis is not None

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
