"""Window: pooling, and depthwise convolution. The lanes run along the last axis, be it channels or space."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from crosskern.ir.dtypes import BOOL, INT32, INT64
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry
from crosskern.ir.primitives import Window
from crosskern.ir.sizes import ceil_div, product

from ..access import Strip
from ..code import Value, Variable, unravel
from ..steps import Frame, Step, lanes_for, reading
from .blocks import Range
from .folds import combine, neutral

_ROWS, _COLUMNS = 32, 4096  # of the last two axes, in a task


def taps(frame: Frame, axes: Sequence[int]) -> Iterator[dict[int, Value]]:
    """Loops over each tap of the window, in row-major order, by axis."""
    if not axes:
        yield {}
        return
    for tap in frame.code.range(0, frame.sizes[f"taps{axes[0]}"]):
        for rest in taps(frame, axes[1:]):
            yield {axes[0]: tap, **rest}


def output_blocks(frame: Frame) -> Iterator[tuple[list[Value], Range, Range]]:
    """Each task's position on the output's first axes, and its ranges of the last two."""
    *planes, height, width = frame.views[-1].shape
    for task in frame.tasks():
        *outer, down, across = unravel(task, [*planes, frame.sizes["down"], frame.sizes["across"]])
        top, left = down * _ROWS, across * _COLUMNS
        yield outer, (top, (top + _ROWS).at_most(height)), (left, (left + _COLUMNS).at_most(width))


@dataclass(frozen=True)
class General:
    kind: str
    term: Formula
    result: Formula
    sliding: tuple[int, ...]  # the axes whose slides are not trivial
    weighted: bool
    counts_padding: bool
    run: int
    is_unstrided: bool  # along the last axis
    lanes: int

    def emit(self, frame: Frame) -> None:
        for block in output_blocks(frame):
            self.block(frame, *block)

    def block(self, frame: Frame, outer: list[Value], rows: Range, columns: Range) -> None:
        for row in frame.code.range(*rows):
            for column in frame.code.range(*columns, self.lanes):
                self._strip(frame, [*outer, row, column])

    def _strip(self, frame: Frame, at: list[Value]) -> None:
        """Compute the outputs from `at` on."""
        sizes, x, output = frame.sizes, frame.views[0], frame.views[-1]
        corner = list(at)
        is_interior = ~(at[-1] + self.lanes > output.shape[-1])
        for axis in self.sliding:
            corner[axis] = at[axis] * sizes[f"stride{axis}"] - sizes[f"before{axis}"]
            reach = corner[axis] + (sizes[f"taps{axis}"] - 1) * sizes[f"dilation{axis}"]
            if axis == len(at) - 1:
                reach += sizes[f"stride{axis}"] * (self.lanes - 1)
            is_interior &= ~(corner[axis] < 0) & (reach < x.shape[axis])
        for interior in frame.code.either(is_interior):
            strip = (
                Strip(at[-1], self.lanes) if interior else Strip.clipped(at[-1], self.lanes, output.shape[-1])
            )
            total, count = self._fold(frame, corner, strip)
            elements = reading(frame.views, *at[:-1], strip)
            output[*at[:-1], strip] = frame.evaluate(self.result, self.lanes, elements, [total], count)

    def _fold(self, frame: Frame, corner: list[Value], strip: Strip) -> tuple[Value, Value]:
        """The total and the count of the windows from `corner`. A strip with no mask meets no border."""
        code, sizes, x = frame.code, frame.sizes, frame.views[0]
        last = len(corner) - 1
        lane_step: Value | int = x.strides[last]
        if last in self.sliding:
            lane_step = 1 if self.is_unstrided and lane_step == 1 else sizes[f"stride{last}"] * lane_step
        nothing = neutral(code, self.kind, x.pointer.dtype, self.lanes)
        total, count = Variable(nothing), Variable(code.constant(0, INT32).spread(self.lanes))
        earlier, in_run = Variable(nothing), Variable(code.constant(0))
        winner = Variable(code.constant(-1).spread(self.lanes))

        for tap in taps(frame, self.sliding):
            position = [c + tap[a] * sizes[f"dilation{a}"] if a in tap else c for a, c in enumerate(corner)]
            by_lane = [*position[:-1], position[-1] + code.iota(self.lanes) * sizes.get(f"stride{last}", 1)]
            inside = counted = code.constant(1, BOOL)
            if strip.mask is None:
                element = x.at(*position).load(strip, lane_step)
            else:
                for axis in self.sliding:
                    before, after = sizes[f"before{axis}"], sizes[f"after{axis}"]
                    inside &= by_lane[axis].within(x.shape[axis])
                    counted &= (by_lane[axis] + before).within(before + x.shape[axis] + after)
                element = inside.select(x.at(*position).load(strip.only(inside), lane_step), nothing)
            terms = [element]
            if self.weighted:
                terms.append(frame.views[1][*(tap.get(axis, 0) for axis in range(last + 1)), strip])
            term = frame.evaluate(self.term, self.lanes, terms.__getitem__)
            if self.kind == "argmax":
                beats = (winner.value < 0) | (term > total.value) | (term.is_nan() & ~total.value.is_nan())
                index = sum(
                    (p * sizes[f"index{axis}"] for axis, p in enumerate(by_lane)), code.constant(0, INT64)
                )
                winner.value = (beats & inside).select(index, winner.value)
            total.value = combine(self.kind, total.value, term)
            count.value += (counted if self.counts_padding else inside).resize(INT32)
            if self.run:
                in_run.value += 1
                with code.when(in_run.value.equals(self.run)):
                    earlier.value, total.value, in_run.value = (
                        earlier.value + total.value,
                        nothing,
                        code.constant(0),
                    )
        if self.run:
            total.value += earlier.value
        return (winner if self.kind == "argmax" else total).value, count.value


def window_step(node: Node, window: Window, tuned: bool) -> Step:
    constants = Constants()
    term, result = constants.formula(window.term), constants.formula(window.result)
    sliding = tuple(axis for axis, slide in enumerate(window.slides) if not slide.is_trivial)
    kernel = General(
        window.kind,
        term,
        result,
        sliding,
        window.weighted,
        window.counts_padding,
        window.run,
        tuned and window.slides[-1].stride == 1,
        lanes_for(tuned),
    )
    *outer, rows, columns = node.output.shape
    sizes = {"down": ceil_div(rows, _ROWS), "across": ceil_div(columns, _COLUMNS)}
    sizes |= geometry(window.slides, sliding)
    sizes |= {f"index{axis}": stride for axis, stride in enumerate(window.index_strides)}
    tasks = product(outer) * sizes["down"] * sizes["across"]
    work = node.output.size * (8 + 2 * math.prod(slide.taps for slide in window.slides))
    views = [*node.operands, node.output]
    return Step(kernel, views, 0, tasks, work, constants.bits, sizes, lane_axis=-1 if tuned else None)
