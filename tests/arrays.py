"""Seeded inputs, and the comparisons of results."""

import numpy as np

FLOATS = ["float32", "float16", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
NUMBERS = [*FLOATS, *SIGNED, *UNSIGNED]
TYPES = [*NUMBERS, "bool"]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

# (relative, absolute). For float16 it is one rounding.
TOLERANCES = {"float16": (1e-3, 1e-4), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-14)}


def values(*shape, dtype="float32", seed=0):
    """Integers over their whole range, or floats that are multiples of 1/32 between -2 and 2.

    Sums of products of such floats are exact in any order, so that no tolerance has to grow with their depth.
    """
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.integers(-64, 65, shape) / 32, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))


def floats(elements):
    return np.array(elements, np.float32)


def channels_last(x):
    return np.moveaxis(x, 1, -1)


def _pairs(actual, expected):
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        return zip(actual, expected, strict=True)
    return [(actual, expected)]


def assert_equal(actual, expected):
    """The same shape, type and values, for one array or a tuple of them."""
    for got, wanted in _pairs(actual, expected):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)


def assert_close(actual, expected, *, scale=1):
    """As `assert_equal`, but floats may differ by rounding. `scale` is the size of what was summed."""
    for got, wanted in _pairs(actual, expected):
        got, wanted = np.asarray(got), np.asarray(wanted)
        if wanted.dtype.kind == "f":
            relative, absolute = TOLERANCES[wanted.dtype.name]
            np.testing.assert_allclose(got, wanted, relative, absolute * scale, strict=True)
        else:
            assert_equal(got, wanted)


def integers(*shape):
    """As float32. Their products and sums are exact, so any difference is a fault."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")
