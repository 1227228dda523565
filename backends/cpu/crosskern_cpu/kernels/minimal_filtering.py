"""The matrices of Winograd's minimal filtering, F(side x side, 3x3), for floats and for bytes.

Bytes are transformed into 16 bits by integer matrices. The sums then come out as a multiple of the true
ones, modulo 2**32, and an exact division undoes that.
"""

from typing import NamedTuple

import numpy as np

from crosskern.ir import pages
from crosskern.ir.dtypes import FLOAT32, INT32, Array

from .dots import INT16

# At which the polynomials are evaluated, with infinity. In floats, 2 and -2 give a larger error.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_INTEGER_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}
_DENOMINATORS = {2: 2, 4: 24}  # of the fractions that those give


class Matrices(NamedTuple):
    input: Array
    weights: Array
    output: Array


class Filtering(NamedTuple):
    side: int
    is_integer: bool

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def gain(self) -> int:
        """The integer matrices make each sum so many times too large."""
        return _DENOMINATORS[self.side] ** 2

    def matrices(self) -> Matrices:
        """Inexact fractions go with the weights, which are transformed only once."""
        interpolation = np.linalg.inv(self._evaluation(self.side + 2)).T
        leading = np.array([row[np.flatnonzero(row.round(9))[-1]] for row in interpolation])[:, None]
        input_, weights = (interpolation / leading).round(9), self._evaluation(3) * leading
        output = self._evaluation(self.side).T
        if self.is_integer:  # the weights at infinity would outgrow 16 bits, so the output takes their factor
            weights[:-1] *= _DENOMINATORS[self.side]
            output[:, -1] *= _DENOMINATORS[self.side]
            weights = weights.round()
        return Matrices(input_, weights, output)

    def _evaluation(self, terms: int) -> Array:
        """Takes a polynomial's coefficients to its values at the points."""
        points = (_INTEGER_POINTS if self.is_integer else _POINTS)[self.side]
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    def transformed(self, taps: Array) -> Array:
        """From `[3, 3, channel, filter]` to `[point, channel, filter]`."""
        matrix = self.matrices().weights
        weights = pages.empty([self.points, taps.size // 9], INT16 if self.is_integer else FLOAT32)
        np.matmul(np.kron(matrix, matrix).astype(FLOAT32), taps.reshape(9, -1), out=weights, casting="unsafe")
        pages.note_copy(taps)
        return weights.reshape(self.points, *taps.shape[-2:])

    def is_exact_for(self, taps: Array) -> bool:
        """Whether no image can overflow the sums. Of the gain, only its power of two takes up bits."""
        power = self.gain & -self.gain
        by_sign = (taps.clip(*limits).sum((0, 1, 2), np.int64) for limits in ((0, None), (None, 0)))
        return all(255 * power * abs(sums).max() <= np.iinfo(INT32).max for sums in by_sign)
