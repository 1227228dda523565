"""Convolution whose groups are no wider than a vector, with the channels in the lanes.

A tile is a few neighbouring outputs. Its inputs' addresses are listed once, with a row of zeros for those
outside the image, and then serve all the channels. In a group of several channels, each is spread over its
group's lanes in turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from crosskern.ir import pages
from crosskern.ir.dtypes import BOOL, FLOAT32, INT64, working
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry, restaged, shared_lines
from crosskern.ir.primitives import Conv, Fusible, Slide, Window
from crosskern.ir.sizes import Size, ceil_div, is_fixed, product, same, typical
from crosskern.ir.views import View

from ..access import Pointer, Strip
from ..code import Value, Variable, joined, unravel
from ..steps import BRIEF, TOGETHER, Frame, Step, lanes_for
from .window import taps

_MOST_TAPS = 256
_MOST_UNROLLED = 7  # taps along the last axis, whose weights share the registers with the sums
_CHUNK = 256  # channels in a task


@dataclass(frozen=True, eq=False)
class Depthwise(Fusible):
    """From `[image, *space, channel]` and the weights `[*taps, channel of the group, channel]`.

    Its last operand is a row of zeros.
    """

    slides: tuple[Slide, ...]
    is_finite: bool  # whether the weights are known to be, so that lines of padding add nothing
    flushes: bool = False  # subnormal numbers
    own: ClassVar[int] = 2


def suits_depthwise(node: Node) -> bool:
    """Whether it is a weighted Window or a Conv of narrow groups, with channels enough to fill a vector."""
    lanes, (x, w, *rest) = lanes_for(tuned=True), node.views
    depth: Size
    columns: Size
    if isinstance(node.primitive, Window):
        groups, depth, columns, window = w.shape[-1], 1, 1, w.shape[1:-1]
    elif all(map(_with_joined_groups, (x, *rest))):
        groups, depth, columns, window = w.shape[0], w.shape[-2], w.shape[-1], w.shape[1:-2]
    else:
        return False
    if not (window and is_fixed(groups, depth, columns) and working(x.dtype) == FLOAT32):
        return False
    fits_lanes = groups > 1 and depth == columns and groups * depth >= lanes and lanes % int(depth) == 0
    return fits_lanes and 0 < product(window) <= _MOST_TAPS


def _with_joined_groups(view: View) -> View | None:
    """From `[group, ..., channel of the group]` to `[..., channel]`, unless that takes a copy."""
    moved = view.move(0, -2)
    return moved.reshape([*moved.shape[:-2], product(moved.shape[-2:])])


def lower_depthwise(node: Node, primitive: Window | Conv) -> Iterator[Node]:
    x, w, *rest = node.views
    if isinstance(primitive, Window):
        slides, w = primitive.slides[1:-1], w.select(0, 0).insert(w.rank - 2).insert(w.rank)
    else:
        slides, w = primitive.slides, w.move(0, -2)
        x, *rest = filter(None, map(_with_joined_groups, (x, *rest)))
        rest = [view.split(0, [x.shape[0], *(slide.outputs for slide in slides)]) for view in rest]
    if not same(x.strides[-1], 1):
        x = yield from restaged(node, x, x.dtype)
    is_finite = w.data is not None and pages.looked_at(w.data, lambda data: np.isfinite(data).all())
    w = yield from restaged(node, w, FLOAT32)
    w = replace(View.new([*w.shape[:-2], x.shape[-1]], FLOAT32), buffer=w.buffer)
    zeros = View.new(x.shape[-1:], x.dtype)
    yield node.fill(0, zeros)
    yield Node(
        Depthwise(primitive.result, slides, is_finite), (x, w, *rest[:-1], zeros), rest[-1], node.origins
    )


@dataclass(frozen=True)
class _Depthwise:
    result: Formula
    space: int  # the number of spatial axes
    unrolled: Slide  # the taps along the last of them, or one tap if those are a loop too
    width: int  # of a tile
    group: int
    skips_padding: bool
    lanes: int

    def emit(self, frame: Frame) -> None:
        code, output, lanes = frame.code, frame.views[-1], self.lanes
        table, channels = Pointer.on_stack(code, INT64, _MOST_TAPS * (1 + self.width)), output.shape[-1]
        for task in frame.tasks():
            *line, chunk = unravel(task, [*output.shape[:-2], frame.sizes["chunks"]])
            for left in code.range(0, output.shape[-2], self.width):
                end = self._list_inputs(frame, table, [*line, left])
                for channel in code.range(chunk * _CHUNK, (chunk * _CHUNK + _CHUNK).at_most(channels), lanes):
                    # The last strip overlaps the one before, so that none needs a mask.
                    strip = Strip(channel.at_most(channels - lanes), lanes)
                    self._finish(frame, line, left, strip, self._sums(frame, table, end, strip))

    def _list_inputs(self, frame: Frame, table: Pointer, at: list[Value]) -> Pointer:
        """For each tap that is not unrolled, its weights and then its inputs. Returns the table's end."""
        sizes, (x, w, *_, zeros, _), columns = (
            frame.sizes,
            frame.views,
            shared_lines(self.unrolled, self.width),
        )
        end, weights = Variable(table.address), Variable(w.pointer.address)
        for tap in taps(frame, range(self.space - (self.unrolled.taps > 1))):
            *outer, first = (
                start * sizes[f"stride{a}"] - sizes[f"before{a}"] + sizes[f"dilation{a}"] * tap.get(a, 0)
                for a, start in enumerate(at[1:])
            )
            inside = frame.code.constant(1, BOOL)
            for position, size in zip(outer, x.shape[1:], strict=False):
                inside &= position.within(size)
            with frame.code.when(inside | (not self.skips_padding)):
                entry, length = Pointer.at(end.value), inside.select(x.shape[-2], 0)
                entry[0] = weights.value
                for number, (column, _) in enumerate(columns, 1):
                    source, is_real = x.at(at[0], *outer, first + column), (first + column).within(length)
                    entry[number] = source.if_inside(is_real, zeros.pointer).address
                end.value = (entry + 1 + len(columns)).address
            weights.value += w.shape[-1] * (self.unrolled.taps * self.group * FLOAT32.itemsize)
        return Pointer.at(end.value)

    def _sums(self, frame: Frame, table: Pointer, end: Pointer, strip: Strip) -> list[Value]:
        x, columns, group = frame.views[0], shared_lines(self.unrolled, self.width), self.group
        sums = [Variable(frame.code.constant(0, FLOAT32).spread(self.lanes)) for _ in range(self.width)]
        for entry in map(Pointer.at, frame.code.range(table.address, end.address, 8 * (1 + len(columns)))):
            for member in range(group):
                start, spread = (
                    Pointer.at(entry[0], FLOAT32) + strip.start,
                    [n // group * group + member for n in range(self.lanes)],
                )
                weights = [
                    (start + x.shape[-1] * (tap * group + member)).load(strip)
                    for tap in range(self.unrolled.taps)
                ]
                for number, (_, users) in enumerate(columns, 1):
                    element = (
                        (Pointer.at(entry[number], x.pointer.dtype) + strip.start).load(strip).shuffle(spread)
                    )
                    for user, tap in users:
                        sums[user].value = element.times_plus(weights[tap], sums[user].value)
        return [total.value for total in sums]

    def _finish(self, frame: Frame, line: list[Value], left: Value, strip: Strip, sums: list[Value]) -> None:
        code, views = frame.code, frame.views
        count = (views[-1].shape[-2] - left).at_most(self.width)
        if len(self.result) <= BRIEF:
            with code.skippable() as skip_if:
                for number, total in enumerate(sums):
                    frame.finish(self.result, views, [[*line, left + number, strip]], total)
                    skip_if(count.equals(number + 1))
            return
        scratch = Pointer.on_stack(code, FLOAT32, self.width * self.lanes)
        for number, total in enumerate(sums):
            (scratch + number * self.lanes).store(strip, total)
        for first in code.range(0, count, TOGETHER):
            numbers = [(first + n).at_most(count - 1) for n in range(TOGETHER)]
            totals = joined([(scratch + n * self.lanes).load(strip) for n in numbers])
            frame.finish(self.result, views, [[*line, left + n, strip] for n in numbers], totals)


def depthwise_step(node: Node, depthwise: Depthwise) -> Step:
    slides, last, constants = depthwise.slides, depthwise.slides[-1], Constants()
    *lines, columns, channels = node.output.shape
    unrolled = Slide(0, last.taps if last.taps <= _MOST_UNROLLED else 1, last.stride, last.dilation)
    width = min(8, 7, key=lambda width: -typical(columns) % width)
    group, result = int(node.operands[1].shape[-2]), constants.formula(depthwise.result)
    kernel = _Depthwise(
        result, len(slides), unrolled, width, group, depthwise.is_finite, lanes_for(tuned=True)
    )
    sizes = {"chunks": ceil_div(channels, _CHUNK)} | geometry(slides, range(len(slides)))
    work = node.output.size * (8 + 2 * group * math.prod(slide.taps for slide in slides))
    return Step(kernel, node.views, 0, product(lines) * sizes["chunks"], work, constants.bits, sizes, -1)
