"""One array against another."""

from dataclasses import dataclass

import numpy as np

from ...ir.dtypes import FLOAT16, FLOAT64, Array

_MASKED = -5000  # attention masks start at -10,000, and may cover most of a tensor


@dataclass(frozen=True)
class Comparison:
    """How many elements are out of tolerance, and the one that is furthest out, or else nearest to it."""

    wrong: int
    size: int
    index: tuple[int, ...] = ()
    actual: float = 0
    expected: float = 0
    tolerance: float = 0
    share: float = 0  # of the tolerance that its error uses up

    def __str__(self) -> str:
        return (
            f"{self.wrong:,} of {self.size:,} elements are out of tolerance; the worst, "
            f"at {list(self.index)}, is {self.actual:.9g} for {self.expected:.9g} ± {self.tolerance:.2g}"
        )


def compare(actual: Array, expected: Array, tolerance: Array | float) -> Comparison:
    if actual.shape != expected.shape:  # where a shape depends on the values
        return Comparison(1, 1, (), actual.size, expected.size, 0, np.inf)
    if np.array_equal(actual, expected):  # as after a copy: spares a large one several arrays of float64
        return Comparison(0, actual.size)
    with np.errstate(all="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected)) | np.isinf(tolerance)
        errors = abs(actual.astype(FLOAT64) - expected)
        errors = errors if actual.dtype.kind == "f" else np.maximum(errors, 1)  # float64 blurs large ones
        shares = np.where(same, 0, np.nan_to_num(errors / tolerance, nan=np.inf, posinf=np.inf))
    at = tuple(map(int, np.unravel_index(shares.argmax(), shares.shape)))
    allowed = float(np.broadcast_to(tolerance, shares.shape)[at])
    wrong = int((shares > 1).sum())
    return Comparison(
        wrong, actual.size, at, actual[at].item(), expected[at].item(), allowed, float(shares[at])
    )


def rough_tolerance(expected: Array) -> Array:
    """For what many steps have rounded: a share of each element's size plus the typical one."""
    if expected.dtype.kind != "f":
        return np.zeros(())
    sizes = np.nan_to_num(abs(expected.astype(FLOAT64)), posinf=0)
    telling = sizes[(sizes > 0) & (expected > _MASKED)]
    typical = np.median(telling) if telling.size else 0
    return np.asarray((1e-2 if expected.dtype == FLOAT16 else 1e-4) * (sizes + typical))


def compare_roughly(actual: Array, expected: Array) -> Comparison:
    return compare(actual, expected, 0 if np.array_equal(actual, expected) else rough_tolerance(expected))
