"""The worst error of each float32 function against float64, in units in the last place."""

import math

import numpy as np
import pytest

from crosskern import ops
from tests.arrays import assert_close, assert_equal, floats

TINY = np.finfo(np.float32).tiny


def softplus(x):
    return np.logaddexp(0, x)


# The exact function, and the error allowed. It is what was measured, with room for a GPU's division and root.
FUNCTIONS = {
    "log": (np.log, 2),
    "log1p": (np.log1p, 3),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "tan": (np.tan, 6),
    "asin": (np.arcsin, 6),
    "acos": (np.arccos, 6),
    "atan": (np.arctan, 3),
    "asinh": (np.arcsinh, 6),
    "acosh": (np.arccosh, 6),
    "atanh": (np.arctanh, 6),
    "erf": (np.vectorize(math.erf), 3),
    "tanh": (np.tanh, 3),
}
# These follow `exp`, for which WebGPU allows an error of 2 * |x| more.
EXPONENTIAL = {
    "exp": (np.exp, 3),
    "expm1": (np.expm1, 4),
    "sinh": (np.sinh, 4),
    "cosh": (np.cosh, 4),
    "elu": (lambda x: np.where(x < 0, np.expm1(x), x), 3),
    "softplus": (softplus, 4),
    "mish": (lambda x: x * np.tanh(softplus(x)), 6),
}


def around(centres, reach):
    return (floats(centres).view(np.int32)[:, None] + np.arange(-reach, reach, dtype=np.int32)).view(
        np.float32
    )


@pytest.fixture(scope="module")
def sweep():
    """Every exponent, densely where functions bend, and the floats closest to multiples of pi / 2."""
    sizes = [
        np.arange(0x00800000, 0x7F800000, 16381, dtype=np.int32).view(np.float32),
        np.linspace(0, 2, 40001, dtype=np.float32),
        np.linspace(2, 90, 20001, dtype=np.float32),
        around([1], 4000),
        around([0.6, 0.5**0.5, 2**0.5, 2**0.5 - 1, 1 - 0.5**0.5, 20, 40, 2**30], 50),
        around(np.arange(1, 2000) * np.pi / 2, 2),
        floats([16367173 * 2.0**72, 10741887 * 2.0**11, np.finfo(np.float32).max, np.inf, np.nan]),
    ]
    return np.concatenate([sign * part.ravel() for part in sizes for sign in (1, -1)])


def errors(name, exact, x, backend):
    got = getattr(ops, name)(x, backend=backend)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        nearest = wanted.astype(np.float32)
        error = abs(got - wanted) / np.spacing(np.minimum(abs(nearest), 3e38))
    is_finite = np.isfinite(nearest)
    assert_equal(got[~is_finite], nearest[~is_finite])
    may_flush = (abs(wanted) < 128 * TINY) & (abs(got) < 128 * TINY)  # or a factor of it
    return np.where(is_finite & ~may_flush, error, 0)


@pytest.mark.parametrize("name", FUNCTIONS | EXPONENTIAL)
def test_the_worst_error(name, sweep, compiling_backend):
    exact, allowed = (FUNCTIONS | EXPONENTIAL)[name]
    if name in EXPONENTIAL and compiling_backend == "webgpu":
        allowed += 2 * np.fmin(abs(sweep), 90)
    error = errors(name, exact, sweep, compiling_backend)
    worst = np.argmax(error - allowed)
    assert np.all(error <= allowed), f"{error[worst]:.1f} ulp at {sweep[worst]!r}"


@pytest.mark.parametrize("name", [name for name in FUNCTIONS | EXPONENTIAL if name not in ("erf", "tanh")])
def test_float64_has_its_own_digits(name, sweep):
    x = np.concatenate(
        [sweep[::37].astype(np.float64) * (1 + 2**-40), [1e-300, 710.4, -710.4, 1e300, -1e300]]
    )
    with np.errstate(all="ignore"):
        wanted = (FUNCTIONS | EXPONENTIAL)[name][0](x)
    np.testing.assert_allclose(getattr(ops, name)(x, backend="cpu"), wanted, rtol=2e-15, atol=1e-305)


@pytest.mark.parametrize("name", ["sin", "tan", "asin", "atan", "sinh", "asinh", "atanh", "log1p", "expm1"])
def test_zero_keeps_its_sign(name, backend):
    zeros = floats([0.0, -0.0])
    assert_equal(getattr(ops, name)(zeros, backend=backend).view(np.uint32), zeros.view(np.uint32))


def test_the_cosines_of_zero_and_the_logarithm_of_one_are_exact(backend):
    assert ops.cos(floats([0]), backend=backend) == ops.cosh(floats([0]), backend=backend) == 1
    assert ops.log(floats([1]), backend=backend) == 0


def test_the_logarithm_of_a_subnormal():
    x = np.arange(1, 0x00800000, 4099, dtype=np.int32).view(np.float32)
    assert errors("log", np.log, x, "cpu").max() <= 2


def test_division_is_correctly_rounded(backend):
    random = np.random.default_rng(0)
    a, b = (random.uniform(-2, 2, 10**6) * 2.0 ** random.integers(-45, 45, 10**6) for _ in range(2))
    whole, divisors = np.mgrid[1:300, 1:300].reshape(2, -1)  # floor(6 / 3) must be 2
    a, b = (
        np.r_[a, whole * divisors, 3e38, 3e38].astype("float32"),
        np.r_[b, divisors, 2e38, -7].astype("float32"),
    )
    assert_equal(ops.div(a, b, backend=backend), a / b)


def test_the_largest_divisors(backend):
    assert_close(ops.softsign(np.float32([3e38, -1e38]), backend=backend), np.float32([1, -1]))
