"""A small window, in straight-line code.

Each turn computes a few neighbours along the second last axis, and reads each line that they share only once.
A line outside the input is read from a vector of neutral elements instead, so that borders cost little.

Where the window also slides along the lanes, as in NCHW, the other axes are folded first. The taps along the
lanes are shuffles of that and of what the turn before has left, so they load nothing.

A maximum that keeps NaN costs a third more than a plain one. So it takes the plain one, and sums the terms
beside it. Where that sum is NaN, the general kernel does the block again.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce

from crosskern.ir.dtypes import INT32
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry, shared_lines
from crosskern.ir.primitives import Slide, Window
from crosskern.ir.sizes import same

from .. import jit
from ..access import Pointer, Strip
from ..code import Value, Variable, joined
from ..steps import MOST_KERNELS, Frame, Step, lanes_for, reading
from .folds import neutral
from .window import General, output_blocks, window_step

MOST_TAPS = 25
HEIGHT = 4


def _lead(slide: Slide) -> int:
    """How many elements at the start of a window the window before spans too."""
    return max((slide.taps - 1) * slide.dilation + 1 - slide.stride, 0)


def can_unroll(node: Node, window: Window) -> bool:
    last, lanes = window.slides[-1], lanes_for(tuned=True)
    is_small = math.prod(slide.taps for slide in window.slides) <= MOST_TAPS
    fits_lanes = same(node.operands[0].strides[-1], 1) and last.stride <= 2 and _lead(last) <= lanes
    return is_small and fits_lanes and window.kind != "argmax" and jit.compiled_count() < MOST_KERNELS


@dataclass(frozen=True)
class Patch:
    """One turn: the outputs from `at` on, and the input that they read from `corner` on."""

    at: list[Value]
    corner: list[Value]
    strip: Strip  # with no mask, no lane reads past a side
    outside: Pointer | None  # the neutral elements; None if every line is inside
    witness: Variable  # the sum of the block's terms


@dataclass(frozen=True)
class Unrolled:
    """`planar.py` keeps its walk over the patches, and has its own `_lead_in` and `_totals`."""

    window: General
    slides: tuple[Slide, ...]  # only their taps, strides and dilations

    @property
    def lanes(self) -> int:
        return self.window.lanes

    @property
    def slides_lanes(self) -> bool:
        return len(self.slides) - 1 in self.window.sliding

    @property
    def may_lose_nan(self) -> bool:
        compares = self.window.kind == "max" and any(slide.taps > 1 for slide in self.slides)
        return compares and self.window.term[-1].dtype.kind == "f"

    def emit(self, frame: Frame) -> None:
        code, x, output = frame.code, frame.views[0], frame.views[-1]
        nothing = neutral(code, self.window.kind, x.pointer.dtype, self.lanes)
        outside = Pointer.on_stack(code, x.pointer.dtype, self.lanes)
        outside.store(Strip(code.constant(0), self.lanes), nothing)
        for outer, rows, columns in output_blocks(frame):
            witness = Variable(nothing.like(0).spread(self.lanes))

            def patch_at(at: list[Value], witness: Variable = witness) -> Patch:
                corner = [at[a] * s.stride - frame.sizes[f"before{a}"] for a, s in enumerate(self.slides)]
                return Patch(
                    at, corner, Strip.clipped(at[-1], self.lanes, output.shape[-1]), outside, witness
                )

            for row in code.range(*rows, HEIGHT):
                held = self._lead_in(frame, patch_at([*outer, row, columns[0]]))
                for column in code.range(*columns, self.lanes):
                    for patch in self._cases(frame, patch_at([*outer, row, column])):
                        self._finish(frame, patch, self._totals(frame, patch, held))
            if self.may_lose_nan:
                with code.when(witness.value.is_nan().any()):
                    self.window.block(frame, outer, rows, columns)

    def _cases(self, frame: Frame, patch: Patch) -> Iterator[Patch]:
        """Emits the caller's body with a mask, for borders that whole lines cross, and for the interior."""
        code, x, output = frame.code, frame.views[0], frame.views[-1]
        counts = [*[1] * (len(self.slides) - 2), HEIGHT, self.lanes]
        is_inside = []
        for axis, (start, count, slide) in enumerate(zip(patch.corner, counts, self.slides, strict=True)):
            is_read = ~(start < 0) & ~(start + (count * slide.stride + _lead(slide)) > x.shape[axis])
            is_inside.append(is_read & ~(patch.at[axis] + count > output.shape[axis]))
        for is_whole in code.either(is_inside[-1]):
            if not is_whole:
                yield patch
                continue
            whole = replace(patch, strip=Strip(patch.at[-1], self.lanes))
            for is_interior in code.either(reduce(Value.__and__, is_inside[:-1])):
                yield replace(whole, outside=None) if is_interior else whole

    def _lead_in(self, frame: Frame, patch: Patch) -> list[Variable]:
        """What a turn before the first of a block's row would have left."""
        lead = _lead(self.slides[-1])
        return list(map(Variable, self._lines(frame, patch, lead - self.lanes))) if lead else []

    def _totals(self, frame: Frame, patch: Patch, held: list[Variable]) -> list[Value]:
        slide, lanes = self.slides[-1], self.lanes
        columns = range(_lead(slide), _lead(slide) + slide.stride * lanes, lanes)
        totals = []
        for row, loaded in enumerate(zip(*(self._lines(frame, patch, c) for c in columns), strict=True)):
            line, first = list(loaded), 0
            if held:
                line, first, held[row].value = [held[row].value, *line], lanes - _lead(slide), line[-1]
            starts = (first + tap * slide.dilation for tap in range(slide.taps))
            taps = (joined(line).shuffle(range(at, at + lanes * slide.stride, slide.stride)) for at in starts)
            totals.append(reduce(self._fold, taps))
        return totals

    def _lines(self, frame: Frame, patch: Patch, column: int) -> list[Value]:
        """For each of the patch's rows, the fold along all axes but the last, so many columns on."""
        *outer, rows, _ = self.slides
        totals: list[Value | None] = [None] * HEIGHT
        seen = []
        for line, users in shared_lines(rows, HEIGHT):
            terms = []
            for taps in itertools.product(*(range(slide.taps) for slide in outer)):
                shifts = [tap * slide.dilation for tap, slide in zip(taps, outer, strict=True)]
                element = self._element(frame, patch, [*shifts, line, column])
                if not self.window.weighted:
                    terms.append(frame.evaluate(self.window.term, self.lanes, [element].__getitem__))
                for user, tap in users if self.window.weighted else ():
                    weight, before = frame.views[1][*taps, tap, 0, patch.strip], totals[user]
                    totals[user] = element * weight if before is None else element.times_plus(weight, before)
            if terms:
                folded = reduce(self._fold, terms)
                for user, _ in users:
                    totals[user] = reduce(self._fold, filter(None, (totals[user], folded)))
                seen.append(reduce(Value.__add__, terms))
        if self.may_lose_nan:
            patch.witness.value += reduce(Value.__add__, seen)
        return list(filter(None, totals))

    def _fold(self, a: Value, b: Value) -> Value:
        return a + b if self.window.kind == "sum" else a.at_least(b)

    def _element(self, frame: Frame, patch: Patch, shifts: Sequence[int]) -> Value:
        x = frame.views[0]
        position = [start + shift for start, shift in zip(patch.corner, shifts, strict=True)]
        source = x.at(*position)
        if patch.outside:
            is_real = reduce(Value.__and__, map(Value.within, position[:-1], x.shape))
            source = source.if_inside(is_real, patch.outside)
        if patch.strip.mask is None or not self.slides_lanes:
            return source.load(patch.strip)
        inside = _lanes_within(position[-1], x.shape[-1], self.lanes, 1)
        loaded = source.load(replace(patch.strip, mask=inside))
        return inside.select(loaded, neutral(frame.code, self.window.kind, source.dtype, self.lanes))

    def _counted(self, frame: Frame, patch: Patch, axis: int, start: Value) -> Value:
        """How many taps count along an axis, for the window that begins at `start`."""
        size, slide, is_last = frame.views[0].shape[axis], self.slides[axis], axis == len(self.slides) - 1
        if not (patch.strip.mask and self.slides_lanes if is_last else patch.outside):
            return frame.code.constant(slide.taps, INT32)
        if self.window.counts_padding:
            before = frame.sizes[f"before{axis}"]
            start, size = start + before, before + size + frame.sizes[f"after{axis}"]
        taps = (start + tap * slide.dilation for tap in range(slide.taps))
        inside = (
            _lanes_within(t, size, self.lanes, slide.stride) if is_last else t.within(size) for t in taps
        )
        return reduce(Value.__add__, (flag.resize(INT32) for flag in inside))

    def _finish(self, frame: Frame, patch: Patch, totals: list[Value]) -> None:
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
                output[position] = frame.evaluate(self.window.result, self.lanes, elements, [total], count)


def _lanes_within(start: Value, size: Value, lanes: int, step: int) -> Value:
    """`0 <= start + lane * step < size`, in narrow integers however large those are."""
    offsets = start.code.iota(lanes, INT32) * step
    low, high = (bound.at_least(0).at_most(lanes * step).resize(INT32) for bound in (-start, size - start))
    return ~(offsets < low) & (offsets < high)


def unrolled_window_step(node: Node, window: Window, kernel_type: type[Unrolled] = Unrolled) -> Step:
    general = window_step(node, window, tuned=True)
    assert isinstance(general.kernel, General)
    kernel = kernel_type(general.kernel, tuple(Slide(0, s.taps, s.stride, s.dilation) for s in window.slides))
    sizes = general.sizes | geometry(window.slides, range(len(window.slides)))
    # Its loops are short, so that working out addresses would take as long as the arithmetic.
    return replace(general, kernel=kernel, sizes=sizes, may_specialize=True)
