"""The kernel language's numbers, against NumPy and Python, since all backends share the rules for types."""

import itertools
import math
import operator

import numpy as np
import pytest

import crosskern as ck
from crosskern import lang
from tests.fuzz.terms import ELEMENTS, INTEGERS, TYPES, edges


@ck.kernel
def tabulate(a, b, table, *, function: lang.Const):
    (i,) = lang.index()
    for column, value in enumerate(function(a[i], b[i])):
        table[column, i] = value


def results(function, a, b, count, dtype, backend):
    """A row for each of the function's results."""
    out = ck.Spec((count, len(a)), dtype)
    return np.asarray(tabulate(a, b, out=out, grid=len(a), function=function, backend=backend))


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


def assert_same(found, expected, name=""):
    np.testing.assert_array_equal(found, expected, name)
    is_zero = found == 0
    np.testing.assert_array_equal(np.signbit(found[is_zero]), np.signbit(np.array(expected)[is_zero]), name)


def flushed(x):
    return np.where(abs(x) < 2.0**-126, np.copysign(0, x), x) if x.dtype.kind == "f" else x


def arithmetic(a, b):
    return a + b, a - b, a * b, a // b, a % b, -a, abs(a), a < b, a <= b, a > b, a >= b, a == b, a != b


def on_integers(a, b):
    return *arithmetic(a, b), a & b, a | b, a ^ b, ~a, a << b, a >> b, a // 8, a % 8, a // 7, a % 7, a**2


def on_floats(a, b):
    return *arithmetic(a, b), a / b, a * b + a, a + b - b, a / 3, a * 0, a + 0, 0 - a, a // 1, a % 1, a**2


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_operators_give_numpys_bits(dtype, backend):
    function = on_floats if dtype == "float32" else on_integers
    a, b = pairs(edges(dtype), dtype)
    with np.errstate(all="ignore"):
        expected = np.array(function(a, b), dtype)
    found = results(function, a, b, len(expected), dtype, backend)
    if backend not in ("reference", "cpu"):  # which may flush a subnormal
        found, expected = flushed(found), flushed(expected)
    for row, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
        assert_same(actual, wanted, f"result {row}")


def with_hidden_constants(a, b):
    whole = int(b)
    zero, flag = float(whole & 0), float(whole > 5)
    return zero / a, zero * a, a + zero, flag * a, a / a, a - a


def test_no_compiler_simplifies_float_arithmetic(backend):
    a = np.float32([0.0, -0.0, 2, np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = np.array(with_hidden_constants(a, 1))
    assert_same(results(with_hidden_constants, a, np.ones_like(a), 6, "float32", backend), expected)


def quotients_of_a_known_range(a, b):
    large = np.uint32(a > b) ^ 4294967294
    return large // 19, large % 19, np.uint64(large) // 19, np.uint64(large) % 19


def test_no_compiler_misjudges_a_large_dividend(backend):
    a, b = pairs([0, 1], "int32")
    found = results(quotients_of_a_known_range, a, b, 4, "uint32", backend)
    assert_same(found, np.array(quotients_of_a_known_range(a, b)))


def doubled_choices(a, b):
    bit, kept = (a & 1) * 8, a & 0
    kept = bit if b > 0 else kept
    return (bit if b > 0 else 0) * 2, kept * 2


def test_no_compiler_drops_a_choice_of_a_bit_or_zero(backend):
    a, b = pairs([0, 1], "int32")
    assert results(doubled_choices, a, b, 2, "int32", backend).tolist() == [[0, 0, 0, 16]] * 2


def powers_and_extremes(a, b):
    return a**b, min(a, b), max(a, b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_powers_wrap_and_truncate(dtype, backend):
    a, b = pairs([*edges(dtype), np.iinfo(dtype).max // 2 + 1], dtype)
    powers = [
        pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0 for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    expected = np.array(powers, "uint64").astype(dtype), np.minimum(a, b), np.maximum(a, b)
    assert_same(results(powers_and_extremes, a, b, 3, dtype, backend), expected)


KINDS = tuple(np.dtype(element).type for element in ELEMENTS)


def cast_to(value, kind):
    """As the Cast operator does it."""
    if not (value.dtype.kind == "f" and issubclass(kind, np.integer)):
        return value.astype(kind)
    limits = np.iinfo(kind)
    return kind(0 if np.isnan(value) else int(min(max(float(value), limits.min), limits.max)))


@ck.kernel
def cast_to_each(x, floats, wholes):
    (i,) = lang.index()
    for row, kind in enumerate(KINDS):
        floats[row, i], wholes[row, i] = kind(x[i]), kind(x[i])


@pytest.mark.parametrize("dtype", ELEMENTS)
@np.errstate(over="ignore")
def test_casts_wrap_integers_and_saturate_floats(dtype, backend):
    x = np.array(edges(dtype), dtype)
    out = [ck.Spec((len(KINDS), len(x)), wide) for wide in ("float32", "int64")]
    for found in map(np.asarray, cast_to_each(x, out=out, grid=len(x), backend=backend)):
        expected = [[cast_to(cast_to(value, kind), found.dtype.type) for value in x] for kind in KINDS]
        assert_same(found, expected)


def of_literals(a, b):
    return (
        *(np.int8(300.0), np.uint8(-1.0), np.int8(300), np.uint32(-1), np.int32(3e9), np.int64(1e15)),
        *(
            np.int32(1) << 31,
            -np.int32(-(2**31)),
            abs(np.int32(-(2**31))),
            np.uint32(0) - 1,
            np.int32(7) // 0,
        ),
        *(np.int32(np.float32(3e38) * 10), math.isinf(math.log(2, 1)), (np.uint32(a), 1, 2**32 - 1)[b]),
    )


def test_literals_behave_as_values_at_run_time_do(backend):
    found = results(of_literals, np.int32([0]), np.int32([2]), 14, "int64", backend)
    low, high = -(2**31), 2**31 - 1
    expected = 127, 0, 44, 2**32 - 1, high, 10**15, low, low, low, 2**32 - 1, 0, high, 1, 2**32 - 1
    assert found[:, 0].tolist() == list(expected)


def of_chosen_literals(a, b):
    three = np.int32(31) and 3
    return (
        (np.int32(2**31 - 1) + (np.int32(31) and 3)) / b,
        (np.int32(2**30) * three) // b,
        np.uint32(1) - np.uint32(three),
    )


def test_literals_wrap_also_after_a_choice_between_them(backend):
    found = results(of_chosen_literals, np.int32([0]), np.int32([2]), 3, "int64", backend)
    assert found[:, 0].tolist() == [-(2**30), -(2**29), 2**32 - 2]


def floored(a, b):
    return 0.0 // a, a // a, 0.0 // b, np.float32(np.int32(b) << np.int64(2**32))


def test_zero_over_zero_floors_to_nan_and_a_huge_shift_is_no_error(backend):
    found = results(floored, np.float32([0]), np.float32([-2]), 4, "float32", backend)[:, 0]
    assert list(map(str, found)) == ["nan", "nan", "-0.0", "0.0"]


def mixed(a, b):
    flag = a > 0
    return (
        a + b,
        a * 2**30 * b,
        a / 2,
        a + 0.5,
        flag + flag,
        -flag,
        1 << b,
        a >> b,
        (a if flag else b) * 2**30,
    )


def test_mixed_operands_widen(backend):
    found = results(mixed, np.int8([5]), np.int64([33]), 9, "float32", backend)
    expected = 38, 2**30 * 33, 2.5, 5.5, 2, -1, 2**33, 0, 5 * 2**30  # the first product wraps in int32
    assert found[:, 0].tolist() == list(expected)


def _true(name):
    numpys = {"fabs": "abs", "pow": "power", "atan2": "arctan2"}.get(name, name)
    return getattr(np, numpys, None) or np.vectorize(getattr(math, name))


EXACT = "floor", "ceil", "trunc", "fabs", "isnan", "isinf", "isfinite", "fmod"
OF_TWO = "atan2", "pow", "hypot", "fmod", "copysign"
GROUPS = [
    (*EXACT, "copysign", "degrees", "radians"),
    ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "hypot"),
    ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc"),
]


@ck.kernel
def apply_each(a, b, table, *, functions: lang.Const):
    (i,) = lang.index()
    for row, (function, is_of_two) in enumerate(functions):
        table[row, i] = function(a[i], b[i]) if is_of_two else function(a[i])


def applied(names, a, b, backend):
    functions = tuple((getattr(math, name), name in OF_TWO) for name in names)
    out = ck.Spec((len(names), len(a)), "float32")
    return np.asarray(apply_each(a, b, out=out, grid=len(a), functions=functions, backend=backend))


@pytest.mark.parametrize("names", GROUPS, ids=operator.itemgetter(0))
@np.errstate(all="ignore")
def test_math_is_accurate_and_has_the_special_values(names, backend):
    random = np.random.default_rng(0)
    wide = random.choice([-1, 1], (2, 200)) * 10 ** random.uniform(-30, 30, (2, 200))
    special = pairs([0.0, -0.0, 1, -1, 0.5, -2, 3, 89, 3e38, np.inf, -np.inf, np.nan], "float32")
    parts = special, wide, random.uniform(-10, 10, (2, 200)), random.uniform(-1.1, 1.1, (2, 200))
    a, b = np.concatenate(parts, 1).astype("float32")
    for name, found in zip(names, applied(names, a, b, backend), strict=True):
        expected = _true(name)(*np.float64([a, b][: 1 + (name in OF_TWO)])).astype("float32")
        # A GPU's exponential loses as many digits as its argument has before the point.
        growth = abs(np.log(abs(expected))) * (
            name in ("exp", "exp2", "expm1", "pow", "sinh", "cosh", "erfc")
        )
        units = 0 if name in (*EXACT, "copysign") else 8 + 2 * np.nan_to_num(growth, posinf=0)
        is_close = abs(found - expected) <= units * 2.0**-23 * abs(expected) + 2.0**-126
        is_special = ~np.isfinite(expected) | (expected == 0) & (found == 0)
        is_same = (found == expected) & (np.signbit(found) == np.signbit(expected))
        is_right = np.where(is_special, is_same | np.isnan(found) & np.isnan(expected), is_close)
        assert is_right.all(), (name, np.stack([a, b, found, expected], 1)[~is_right][:6])


def roots_and_logarithms(a, b):
    return math.cbrt(a * a * a), math.log2(math.exp2(a)), math.log10(b), math.log(b, 10)


def test_roots_and_logarithms_of_whole_powers_are_whole(backend):
    a = np.arange(11, dtype="float32")
    found = results(roots_and_logarithms, a, np.float32(10 ** np.float64(a)), 4, "float32", backend)
    assert_same(found[:3], [a] * 3)
    np.testing.assert_allclose(found[3], a, 1e-6)


def more_of_math(a, b):
    series = 0.0
    for k in lang.unroll(range(4)):
        series += a**k * 6 / math.factorial(k) if k < 3 else math.comb(5, 2) * math.gamma(k)
    return math.prod((a, b, 2)), math.hypot(a, b, 12), math.hypot(-a), series


def test_math_has_products_lengths_and_the_rest_at_compile_time(backend):
    found = results(more_of_math, np.float32([3]), np.float32([4]), 4, "float32", backend)
    np.testing.assert_allclose(found[:, 0], [24, 13, 3, 71], 1e-6)
