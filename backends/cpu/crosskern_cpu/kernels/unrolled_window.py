"""A small window, in straight-line code.

Each turn computes a few neighbours along the second last axis, and reads each line that they share only once.
A line outside the input is read from a vector of neutral elements instead, so that borders cost no more.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from crosskern.ir.dtypes import INT32
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry, shared_lines
from crosskern.ir.primitives import Slide, Window
from crosskern.ir.sizes import same

from .. import jit
from ..access import Pointer, Strip
from ..code import Value
from ..steps import MOST_KERNELS, Frame, Step, lanes_for, reading
from .folds import neutral
from .window import blocks_of_rows, task_sizes

_MOST_TAPS = 25
_HEIGHT = 4


def can_unroll(node: Node, window: Window) -> bool:
    is_small = (
        math.prod(slide.taps for slide in window.slides) <= _MOST_TAPS and window.slides[-1].stride <= 2
    )
    is_dense = same(node.operands[0].strides[-1], 1)
    return is_small and is_dense and window.kind != "argmax" and jit.compiled_count() < MOST_KERNELS


class _Folded(NamedTuple):
    """A plain maximum with NaN noted beside it costs less than one that keeps NaN."""

    value: Value
    has_nan: Value


@dataclass(frozen=True)
class _Unrolled:
    kind: str
    term: Formula
    result: Formula
    slides: tuple[Slide, ...]  # only their taps, strides and dilations
    slides_lanes: bool
    weighted: bool
    counts_padding: bool
    lanes: int

    def emit(self, frame: Frame) -> None:
        code, x, output = frame.code, frame.views[0], frame.views[-1]
        nothing = neutral(code, self.kind, x.pointer.dtype, 2 * self.lanes)
        outside = Pointer.on_stack(code, x.pointer.dtype, 2 * self.lanes)
        outside.store(Strip(code.constant(0), nothing.lanes), nothing)
        for outer, top, bottom in blocks_of_rows(frame):
            for row in code.range(top, bottom, _HEIGHT):
                for column in code.range(0, output.shape[-1], self.lanes):
                    at = [*outer, row, column]
                    corner = [
                        p * s.stride - frame.sizes[f"before{a}"]
                        for a, (p, s) in enumerate(zip(at, self.slides, strict=True))
                    ]
                    for is_whole in code.either(self._is_whole(frame, column, corner[-1])):
                        strip = (
                            Strip(column, self.lanes)
                            if is_whole
                            else Strip.clipped(column, self.lanes, output.shape[-1])
                        )
                        self._finish(frame, at, corner, strip, self._totals(frame, corner, strip, outside))

    def _is_whole(self, frame: Frame, column: Value, corner: Value) -> Value:
        """Whether all lanes are outputs, and none reads past a side."""
        slide = self.slides[-1]
        reach = corner + (self.lanes * slide.stride + (slide.taps - 1) * slide.dilation)
        fits = ~(column + self.lanes > frame.views[-1].shape[-1])
        return fits & ~(corner < 0) & ~(reach > frame.views[0].shape[-1]) if self.slides_lanes else fits

    def _totals(self, frame: Frame, corner: list[Value], strip: Strip, outside: Pointer) -> list[Value]:
        slides = self.slides
        parts: list[list[_Folded]] = [[] for _ in range(_HEIGHT)]
        sums: list[Value | None] = [None] * _HEIGHT
        for line, users in shared_lines(slides[-2], _HEIGHT):
            terms = []
            for *taps, last in itertools.product(*(range(s.taps) for s in (*slides[:-2], slides[-1]))):
                shifts = [
                    *(tap * s.dilation for tap, s in zip(taps, slides, strict=False)),
                    line,
                    last * slides[-1].dilation,
                ]
                element = self._element(
                    frame, [c + shift for c, shift in zip(corner, shifts, strict=True)], strip, outside
                )
                if not self.weighted:
                    term = frame.evaluate(self.term, self.lanes, [element].__getitem__)
                    terms.append(_Folded(term, term.is_nan()))
                for user, tap in users if self.weighted else ():
                    weight, before = frame.views[1][*taps, tap, last, strip], sums[user]
                    sums[user] = element * weight if before is None else element.times_plus(weight, before)
            folded = [reduce(self._fold, terms)] if terms else []
            for user, _ in users:
                parts[user] += folded
        return [
            total or self._outcome(reduce(self._fold, part)) for total, part in zip(sums, parts, strict=True)
        ]

    def _fold(self, a: _Folded, b: _Folded) -> _Folded:
        return _Folded(
            a.value + b.value if self.kind == "sum" else a.value.at_least(b.value), a.has_nan | b.has_nan
        )

    def _outcome(self, folded: _Folded) -> Value:
        is_watched = self.kind == "max" and folded.value.dtype.kind == "f"
        return (
            folded.has_nan.select(folded.value.like(math.nan), folded.value) if is_watched else folded.value
        )

    def _element(self, frame: Frame, position: Sequence[Value], strip: Strip, outside: Pointer) -> Value:
        code, x, stride = frame.code, frame.views[0], self.slides[-1].stride
        is_real = reduce(
            Value.__and__, (p.within(size) for p, size in zip(position[:-1], x.shape, strict=False))
        )
        source = Pointer.at(is_real.select(x.at(*position).address, outside.address), outside.dtype)
        if not self.slides_lanes:
            return source.load(strip)
        # Contiguous, and thinned out afterwards.
        span = Strip(strip.start, self.lanes * stride)
        if strip.mask is None:
            return source.load(span).shuffle(range(0, span.lanes, stride))
        inside = self._lanes_within(position[-1], x.shape[-1], span.lanes, 1)
        loaded = inside.select(
            source.load(span.only(inside)), neutral(code, self.kind, outside.dtype, span.lanes)
        )
        return loaded.shuffle(range(0, span.lanes, stride))

    @staticmethod
    def _lanes_within(start: Value, size: Value, lanes: int, step: int) -> Value:
        """`0 <= start + lane * step < size`, in narrow integers however large those are."""
        offsets = start.code.iota(lanes, INT32) * step
        low, high = (
            bound.at_least(0).at_most(lanes * step).resize(INT32) for bound in (-start, size - start)
        )
        return ~(offsets < low) & (offsets < high)

    def _finish(
        self, frame: Frame, at: list[Value], corner: list[Value], strip: Strip, totals: list[Value]
    ) -> None:
        code, output, last = frame.code, frame.views[-1], len(at) - 1

        def counted(axis: int, start: Value) -> Value:
            size, slide = frame.views[0].shape[axis], self.slides[axis]
            if self.counts_padding:
                before = frame.sizes[f"before{axis}"]
                start, size = start + before, before + size + frame.sizes[f"after{axis}"]
            taps = [start + tap * slide.dilation for tap in range(slide.taps)]
            if axis < last:
                return reduce(Value.__add__, (tap.within(size).resize(INT32) for tap in taps))
            if strip.mask is None or not self.slides_lanes:
                return code.constant(slide.taps, INT32)
            return reduce(
                Value.__add__,
                (self._lanes_within(t, size, self.lanes, slide.stride).resize(INT32) for t in taps),
            )

        others = reduce(
            Value.__mul__, (counted(axis, corner[axis]) for axis in range(last + 1) if axis != last - 1)
        )
        for number, total in enumerate(totals):
            position: list[Value | Strip] = [*at[:-2], at[-2] + number, strip]
            count = others * counted(last - 1, corner[-2] + number * self.slides[-2].stride)
            with code.when(at[-2] + number < output.shape[-2]):
                output[position] = frame.evaluate(
                    self.result, self.lanes, reading(frame.views, *position), [total], count
                )


def unrolled_window_step(node: Node, window: Window) -> Step:
    constants = Constants()
    term, result = constants.formula(window.term), constants.formula(window.result)
    slides = tuple(Slide(0, s.taps, s.stride, s.dilation) for s in window.slides)
    kernel = _Unrolled(
        window.kind,
        term,
        result,
        slides,
        slides_lanes=not window.slides[-1].is_trivial,
        weighted=window.weighted,
        counts_padding=window.counts_padding,
        lanes=lanes_for(tuned=True),
    )
    sizes, tasks, work = task_sizes(node, window)
    sizes |= geometry(window.slides, range(len(slides)))
    return Step(kernel, [*node.operands, node.output], 0, tasks, work, constants.bits, sizes, lane_axis=-1)
