"""Attention for a few queries and many keys, which streams through the cache once.

Products run along a key's or a value's elements, and the softmax has a key in each lane.
"""

from dataclasses import dataclass

import numpy as np

from crosskern.ir.dtypes import FLOAT32
from crosskern.ir.formulas import Formula

from ..access import Pointer, Strip, strips
from ..code import Value, Variable
from ..scalars import exp
from ..steps import Frame, Operand, reading
from .shuffles import across, sums_of

KEYS = 128  # in a block, whose scores stay in L1
DEEPEST = 256  # a head's queries and results lie on the stack


class Softmax:
    """The running maximum and sum, in each lane."""

    def __init__(self, zero: Value, zeroed: str) -> None:
        # From the lowest finite value, so that a block whose scores are all -inf makes no NaN.
        self.top, self.mass = Variable(zero + np.finfo(FLOAT32).min.item()), Variable(zero)
        self._zero, self._zeroed = zero, zeroed

    def admit(self, score: Value) -> Value:
        if self._zeroed == "nan":  # only the mass is spoilt, so a NaN in the sums is from a value
            is_sound = score < np.inf
            self.mass.value = is_sound.select(self.mass.value, np.nan)
            score = is_sound.select(score, -np.inf)
        self.top.value = self.top.value.at_least(score)
        return score

    def scale(self, mass: Value, length: Value) -> Value:
        """What the weighted sums are multiplied by at the end."""
        scale = (length > 0).select(self._zero.like(1) / mass, self._zero)
        if self._zeroed == "masked":
            return mass.equals(0).select(self._zero, scale)
        return (mass > 0).select(scale, self._zero) if self._zeroed == "nan" else scale


@dataclass(frozen=True)
class FewQueries:
    score: Formula
    zeroed: str
    members: int  # heads that are taken at once
    lanes: int
    vectors: int  # of a value, that are taken at once
    fills_vectors: bool  # whether its width is a multiple of those

    def run(self, frame: Frame, views: list[Operand], first_member: Value, query: Value) -> None:
        code, lanes, (queries, *_, values, output) = frame.code, self.lanes, views
        start, zero = code.constant(0), code.constant(0, FLOAT32).spread(lanes)
        (heads, _, depth), (_, length, width) = queries.shape, values.shape
        members = [(first_member + member).at_most(heads - 1) for member in range(self.members)]
        asked, scores, sums = (self._scratch(frame, size) for size in (DEEPEST, KEYS, DEEPEST))
        for row, member in enumerate(members):
            for strip in strips(start, depth, lanes):
                asked[row, strip] = queries[member, query, strip]
            for at in code.range(0, DEEPEST, lanes):
                sums[row, Strip(at, lanes)] = zero

        softmaxes = [Softmax(zero, self.zeroed) for _ in members]
        for first in code.range(0, length, KEYS):
            size, befores = (length - first).at_most(KEYS), [softmax.top.value for softmax in softmaxes]
            for key in code.range(0, size, lanes):
                here = Strip.clipped(first + key, lanes, length)
                products = self._products(frame, views, asked, here.start)
                for row, member in enumerate(members):
                    score = frame.evaluate(
                        self.score, lanes, reading(views, member, query, here), [products[row]]
                    )
                    assert here.mask
                    scores[row, Strip(key, lanes)] = softmaxes[row].admit(here.mask.select(score, -np.inf))
            decays = []
            for row, softmax in enumerate(softmaxes):
                softmax.top.value = top = across(Value.at_least, softmax.top.value, lanes)
                decays.append(exp(befores[row] - top))
                softmax.mass.value *= decays[-1]
                for key in code.range(0, size, lanes):
                    scores[row, Strip(key, lanes)] = weights = exp(scores[row, Strip(key, lanes)] - top)
                    softmax.mass.value += weights
            self._add_values(views, first, size, scores, sums, decays)

        for row, (member, softmax) in enumerate(zip(members, softmaxes, strict=True)):
            scale = softmax.scale(across(Value.__add__, softmax.mass.value, lanes), length)
            for strip in strips(start, width, lanes):
                output[member, query, strip] = sums[row, strip] * scale

    def _scratch(self, frame: Frame, size: int) -> Operand:
        """A row for each member."""
        return Operand(Pointer.on_stack(frame.code, FLOAT32, self.members * size), (), (size, 1))

    def _products(self, frame: Frame, views: list[Operand], asked: Operand, first: Value) -> list[Value]:
        """Of each member's query with a vector of keys. Meanwhile their values are fetched."""
        code, lanes, keys, values = frame.code, self.lanes, views[1], views[-2]
        (_, depth, length), zero = keys.shape, code.constant(0, FLOAT32).spread(lanes)
        parts = self._scratch(frame, lanes * lanes)
        for lane in code.range(0, lanes, 2):
            pair = [(first + lane + other).at_most(length - 1) for other in range(2)]
            totals = [[Variable(zero) for _ in range(self.members)] for _ in pair]
            for strip in strips(code.constant(0), depth, lanes):
                for key, own in zip(pair, totals, strict=True):
                    values.at(0, key, strip.start).prefetch()
                    elements = keys[0, strip, key]
                    for row, total in enumerate(own):
                        total.value = elements.times_plus(asked[row, strip], total.value)
            for other, own in enumerate(totals):
                for row, total in enumerate(own):
                    parts[row, Strip((lane + other) * lanes, lanes)] = total.value
        starts = [code.constant(lane * lanes) for lane in range(lanes)]
        return [sums_of([parts[row, Strip(at, lanes)] for at in starts]) for row in range(self.members)]

    def _add_values(
        self,
        views: list[Operand],
        first: Value,
        size: Value,
        weights: Operand,
        sums: Operand,
        decays: list[Value],
    ) -> None:
        """Meanwhile the next block's keys are fetched."""
        code, lanes, keys, values = first.code, self.lanes, views[1], views[-2]
        width = values.shape[-1]
        for left in code.range(0, width, self.vectors * lanes):
            whole = [Strip(left + vector * lanes, lanes) for vector in range(self.vectors)]
            cut = (
                whole if self.fills_vectors else [Strip.clipped(strip.start, lanes, width) for strip in whole]
            )
            totals = [
                [Variable(sums[row, strip] * decay) for strip in whole] for row, decay in enumerate(decays)
            ]
            for key in code.range(0, size):
                for strip in whole[:: max(16 // lanes, 1)]:
                    keys.at(0, strip.start, first + KEYS + key).prefetch()
                elements = [values[0, first + key, strip] for strip in cut]
                for row, own in enumerate(totals):
                    weight = weights.at(row, key)[0]
                    for vector, total in zip(elements, own, strict=True):
                        total.value = vector.times_plus(weight, total.value)
            for row, own in enumerate(totals):
                for strip, total in zip(whole, own, strict=True):
                    sums[row, strip] = total.value
