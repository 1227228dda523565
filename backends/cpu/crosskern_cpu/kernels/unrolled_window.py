"""A small window, in straight-line code.

Each turn computes a few neighbours along the second last axis, and reads each line that they share only once.
A line outside the input is read from a vector of neutral elements instead, so that borders cost little.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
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
class _Patch:
    """One turn: the outputs from `at` on, and the input that they read from `corner` on."""

    at: list[Value]
    corner: list[Value]
    strip: Strip  # with no mask, no lane reads past a side
    outside: Pointer | None  # the neutral elements; None if every line is inside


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
        outside = Pointer.on_stack(code, x.pointer.dtype, nothing.lanes)
        outside.store(Strip(code.constant(0), nothing.lanes), nothing)
        for outer, top, bottom in blocks_of_rows(frame):
            for row in code.range(top, bottom, _HEIGHT):
                for column in code.range(0, output.shape[-1], self.lanes):
                    for patch in self._cases(frame, [*outer, row, column], outside):
                        self._finish(frame, patch, self._totals(frame, patch))

    def _cases(self, frame: Frame, at: list[Value], outside: Pointer) -> Iterator[_Patch]:
        """Emits the caller's body for the interior, for borders that whole lines cross, and with a mask."""
        code, x, output = frame.code, frame.views[0], frame.views[-1]
        counts = [*[1] * (len(at) - 2), _HEIGHT, self.lanes]
        corner, is_inside = [], []
        for axis, (start, count, slide) in enumerate(zip(at, counts, self.slides, strict=True)):
            corner.append(start * slide.stride - frame.sizes[f"before{axis}"])
            # Lanes are loaded with the gaps between them, and with the one after the last.
            reach = (count - 1) * slide.stride + (slide.taps - 1) * slide.dilation
            reach += slide.stride - 1 if axis == len(at) - 1 else 0
            is_read = ~(corner[axis] < 0) & (corner[axis] + reach < x.shape[axis])
            is_inside.append(is_read & ~(start + count > output.shape[axis]))
        for is_whole in code.either(is_inside[-1]):
            if not is_whole:
                yield _Patch(at, corner, Strip.clipped(at[-1], self.lanes, output.shape[-1]), outside)
                continue
            for is_interior in code.either(reduce(Value.__and__, is_inside[:-1])):
                yield _Patch(at, corner, Strip(at[-1], self.lanes), None if is_interior else outside)

    def _totals(self, frame: Frame, patch: _Patch) -> list[Value]:
        *outer, rows, columns = self.slides
        parts: list[list[_Folded]] = [[] for _ in range(_HEIGHT)]
        sums: list[Value | None] = [None] * _HEIGHT
        for line, users in shared_lines(rows, _HEIGHT):
            terms = []
            for *taps, last in itertools.product(*(range(slide.taps) for slide in (*outer, columns))):
                shifts = [tap * slide.dilation for tap, slide in zip(taps, outer, strict=True)]
                element = self._element(frame, patch, [*shifts, line, last * columns.dilation])
                if not self.weighted:
                    term = frame.evaluate(self.term, self.lanes, [element].__getitem__)
                    terms.append(_Folded(term, term.is_nan()))
                for user, tap in users if self.weighted else ():
                    weight, before = frame.views[1][*taps, tap, last, patch.strip], sums[user]
                    sums[user] = element * weight if before is None else element.times_plus(weight, before)
            folded = [reduce(self._fold, terms)] if terms else []
            for user, _ in users:
                parts[user] += folded
        return [total or self._outcome(part) for total, part in zip(sums, parts, strict=True)]

    def _fold(self, a: _Folded, b: _Folded) -> _Folded:
        value = a.value + b.value if self.kind == "sum" else a.value.at_least(b.value)
        return _Folded(value, a.has_nan | b.has_nan)

    def _outcome(self, lines: list[_Folded]) -> Value:
        value, has_nan = reduce(self._fold, lines)
        is_watched = self.kind == "max" and value.dtype.kind == "f"
        return has_nan.select(value.like(math.nan), value) if is_watched else value

    def _element(self, frame: Frame, patch: _Patch, shifts: Sequence[int]) -> Value:
        x, stride = frame.views[0], self.slides[-1].stride
        position = [start + shift for start, shift in zip(patch.corner, shifts, strict=True)]
        phase = shifts[-1] % stride  # neighbouring taps pick their lanes from the same load
        position[-1] = patch.corner[-1] + (shifts[-1] - phase)
        source = x.at(*position)
        if patch.outside:
            is_real = reduce(Value.__and__, map(Value.within, position[:-1], x.shape))
            source = source.if_inside(is_real, patch.outside)
        if not self.slides_lanes:
            return source.load(patch.strip)
        span = Strip(patch.strip.start, self.lanes * stride)  # contiguous, and thinned out afterwards
        if patch.strip.mask is None:
            loaded = source.load(span)
        else:
            inside = _lanes_within(position[-1], x.shape[-1], span.lanes, 1)
            nothing = neutral(frame.code, self.kind, source.dtype, span.lanes)
            loaded = inside.select(source.load(span.only(inside)), nothing)
        return loaded.shuffle(range(phase, span.lanes, stride))

    def _counted(self, frame: Frame, patch: _Patch, axis: int, start: Value) -> Value:
        """How many taps count along an axis, for the window that begins at `start`."""
        size, slide, is_last = frame.views[0].shape[axis], self.slides[axis], axis == len(self.slides) - 1
        if not (patch.strip.mask and self.slides_lanes if is_last else patch.outside):
            return frame.code.constant(slide.taps, INT32)
        if self.counts_padding:
            before = frame.sizes[f"before{axis}"]
            start, size = start + before, before + size + frame.sizes[f"after{axis}"]
        taps = (start + tap * slide.dilation for tap in range(slide.taps))
        inside = (
            _lanes_within(t, size, self.lanes, slide.stride) if is_last else t.within(size) for t in taps
        )
        return reduce(Value.__add__, (flag.resize(INT32) for flag in inside))

    def _finish(self, frame: Frame, patch: _Patch, totals: list[Value]) -> None:
        output, (*outer, top, _) = frame.views[-1], patch.at
        for number, total in enumerate(totals):
            corner = list(patch.corner)
            corner[-2] += number * self.slides[-2].stride
            count = reduce(
                Value.__mul__, (self._counted(frame, patch, *start) for start in enumerate(corner))
            )
            position: list[Value | Strip] = [*outer, top + number, patch.strip]
            with frame.code.when(top + number < output.shape[-2]) if patch.outside else nullcontext():
                elements = reading(frame.views, *position)
                output[position] = frame.evaluate(self.result, self.lanes, elements, [total], count)


def _lanes_within(start: Value, size: Value, lanes: int, step: int) -> Value:
    """`0 <= start + lane * step < size`, in narrow integers however large those are."""
    offsets = start.code.iota(lanes, INT32) * step
    low, high = (bound.at_least(0).at_most(lanes * step).resize(INT32) for bound in (-start, size - start))
    return ~(offsets < low) & (offsets < high)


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
