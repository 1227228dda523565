"""Laws of algebra that fail at NaN and infinity, and that no pass or shader compiler may therefore apply."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from tests.arrays import assert_close

NAN, INF = np.nan, np.inf
NUMBERS = [NAN, INF, -INF, 0, -0.0, 1, -1, 4]
X, Y = np.repeat(NUMBERS, len(NUMBERS)), np.tile(NUMBERS, len(NUMBERS))


class NumPy:
    """Its functions under the names of `ops`, which gives the answers of IEEE 754."""

    max, min = np.maximum, np.minimum

    def cast(self, x, to):
        return x.astype(to)

    def __getattr__(self, name):
        return getattr(np, name.replace("_or_", "_"))


LAWS = {
    "x / x": lambda o, x, y: x / x,
    "-x / x": lambda o, x, y: -x / x,
    "x * (1 / x)": lambda o, x, y: x * (1 / x),
    "x * y / y": lambda o, x, y: x * y / y,
    "x / y * y": lambda o, x, y: x / y * y,
    "x * 0": lambda o, x, y: x * 0,
    "0 * x": lambda o, x, y: 0 * x,
    "0 / x": lambda o, x, y: 0 / x,
    "x * 0 + y": lambda o, x, y: x * 0 + y,
    "x * (x < y)": lambda o, x, y: x * o.cast(o.less(x, y), to="float32"),
    "x + -x": lambda o, x, y: x + -x,
    "x + y - y": lambda o, x, y: x + y - y,
    "x - y + y": lambda o, x, y: x - y + y,
    "x - (x + y)": lambda o, x, y: x - (x + y),
    "(x + y) - (y + x)": lambda o, x, y: (x + y) - (y + x),
    "x * y - y * x": lambda o, x, y: x * y - y * x,
    "x + x - x": lambda o, x, y: x + x - x,
    "x * 2 - x": lambda o, x, y: x * 2 - x,
    "x * y + x": lambda o, x, y: x * y + x,
    "x == x": lambda o, x, y: o.equal(x, x),
    "x < x": lambda o, x, y: o.less(x, x),
    "x <= x": lambda o, x, y: o.less_or_equal(x, x),
    "x >= x": lambda o, x, y: o.greater_or_equal(x, x),
    "not x == x": lambda o, x, y: o.logical_not(o.equal(x, x)),
    "not x < y": lambda o, x, y: o.logical_not(o.less(x, y)),
    "x < y or x >= y": lambda o, x, y: o.logical_or(o.less(x, y), o.greater_or_equal(x, y)),
    "x - y == 0": lambda o, x, y: o.equal(x - y, 0),
    "|x| >= 0": lambda o, x, y: o.greater_or_equal(o.abs(x), 0),
    "x * x >= 0": lambda o, x, y: o.greater_or_equal(x * x, 0),
    "x if x < y else y": lambda o, x, y: o.where(o.less(x, y), x, y),
    "x if x > y else y": lambda o, x, y: o.where(o.greater(x, y), x, y),
    "x if x == x else y": lambda o, x, y: o.where(o.equal(x, x), x, y),
    "min(x, x)": lambda o, x, y: o.min(x, x),
    "max(x, -x)": lambda o, x, y: o.max(x, -x),
    "min(max(x, y), x)": lambda o, x, y: o.min(o.max(x, y), x),
    "sqrt(x) * sqrt(x)": lambda o, x, y: o.sqrt(x) * o.sqrt(x),
    "sqrt(x * x)": lambda o, x, y: o.sqrt(x * x),
    "x / sqrt(x)": lambda o, x, y: x / o.sqrt(x),
    "1 / (1 / x)": lambda o, x, y: 1 / (1 / x),
    "exp(log(x))": lambda o, x, y: o.exp(o.log(x)),
    "log(exp(x))": lambda o, x, y: o.log(o.exp(x)),
    "exp(x) * exp(-x)": lambda o, x, y: o.exp(x) * o.exp(-x),
    "x - floor(x)": lambda o, x, y: x - o.floor(x),
    "isnan(x - y)": lambda o, x, y: o.isnan(x - y),
    "isinf(x / y)": lambda o, x, y: o.isinf(x / y),
}


def check_law(law, backend):
    x, y = X.astype("float32"), Y.astype("float32")
    with np.errstate(all="ignore"):
        expected = law(NumPy(), x, y)
    assert_close(ck.compile(lambda x, y: law(ops, x, y), backend=backend)(x, y), expected)


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_a_law_is_not_applied(backend, law):
    check_law(law, backend)


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_nor_by_any_kind_of_kernel(variant, law):
    check_law(law, variant)
