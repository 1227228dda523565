"""A free size gives the int's answer to everything, at every shape that a plan serves."""

import copy
import math
import numbers
import operator
import pickle
import warnings
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from crosskern.ir.sizes import Bound, Scope, Symbolic
from tests.arrays import NUMBERS, assert_equal, values
from tests.strategies import examples

NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor matmul eq ne lt le gt ge getitem"
BINARY = [*(getattr(operator, name) for name in NAMES.split()), divmod, max, min, format, round, math.gcd]
BINARY += [np.add, np.maximum, np.floor_divide, np.result_type, partial(np.where, True), operator.contains]
UNARY = [operator.neg, operator.pos, operator.invert, operator.not_, operator.index, abs, bool, int, float]
UNARY += [complex, str, repr, ascii, hash, hex, bin, oct, chr, round, range, bytes, Fraction, copy.deepcopy]
UNARY += [math.floor, math.ceil, math.trunc, math.sqrt, math.log2, math.isqrt, math.factorial, copy.copy]
UNARY += [np.asarray, np.float32, np.uint8, np.sqrt, np.arange, np.zeros, np.isscalar, np.ndim, np.sum]
UNARY += [operator.attrgetter(name) for name in ("real", "imag", "numerator", "denominator")]
UNARY += map(operator.methodcaller, ["bit_length", "bit_count", "conjugate", "as_integer_ratio", "to_bytes"])
UNARY += [
    lambda n: f"{n} {n!r} {n:>4} {n:.1f} {n:x} {(n, 3)}",
    lambda n: "%d %s %r %f" % (n, n, n, n),  # noqa: UP031
    lambda n: pow(n, 3, 5),
    lambda n: pickle.loads(pickle.dumps(n)),
    lambda n: {3: "three"}.get(n),
    lambda n: isinstance(n, numbers.Integral),
    lambda n: np.clip(np.float32([1, 9]), 0, n),
    lambda n: np.prod((n, 2)),
    lambda n: np.concatenate([np.int8([1]), [n]]),
]
OTHERS = [0, 1, 3, -2, True, 2.5, 3.0, -0.0, math.inf, math.nan, 3 + 0j, Fraction(7, 2), Decimal(3)]
OTHERS += [IntEnum("Level", "A B C").C, "ab", "%d", b"ab", [1, 2, 3], (1, 2, 3), range(4), None, np.True_]
OTHERS += [np.dtype(name).type(number) for name in NUMBERS for number in (0, 3, 127)]
OTHERS += [np.array([2, 3], name) for name in ("int8", "uint64", "float32")] + [np.array(3)]


def outcome(function, *arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except (ArithmeticError, ValueError, TypeError, IndexError) as error:
        return type(error)


def assert_gives_the_ints_answer(function, present, shift):
    """At its present value, and at each other where its guards hold."""
    scope = Scope()
    dimension = scope.dimension("n", present)
    found = outcome(function, dimension + shift)
    guards = list(scope.guards.values())
    assert Bound({dimension.key: present}).meets(guards)
    for size in range(7):
        if (bound := Bound({dimension.key: size})).meets(guards):
            actual = bound(found) if isinstance(found, Symbolic) else found
            expected = outcome(function, size + shift)
            if expected is not TypeError or size == present:  # which fails a trace, and so leaves no plan
                assert (type(actual), repr(actual)) == (type(expected), repr(expected)), size


@pytest.mark.parametrize("function", UNARY)
@examples(12)
@given(st.integers(0, 6), st.integers(-3, 1))
def test_conversions_and_formats(function, present, shift):
    assert_gives_the_ints_answer(function, present, shift)


def reflected(function, other, n):
    """NumPy's scalars take `**` to `np.power` for all but a real int, and the two differ in the last bit."""
    is_numpys = function is operator.pow and isinstance(other, np.generic) and type(n) is int
    return np.power(other, n) if is_numpys else function(other, n)


@pytest.mark.parametrize("function", BINARY)
@examples(8)
@given(st.integers(0, 6), st.integers(-3, 1))
def test_operators_with_every_kind_of_operand(function, present, shift):
    for other in OTHERS:
        assert_gives_the_ints_answer(lambda n, other=other: function(n, other), present, shift)
        if not (function is round and isinstance(other, Decimal)):  # which takes nothing but a real int
            assert_gives_the_ints_answer(partial(reflected, function, other), present, shift)
    assert_gives_the_ints_answer(lambda n: function(n, n * 2 - 3), present, shift)


GAINS = {f"length {n}": np.float32(n) for n in range(9)}
FUNCTIONS = {
    "equal": lambda x: x.shape[0] == x,
    "unequal": lambda x: x.shape[0] != x,
    "arithmetic": lambda x: (x.shape[0] - x) * (x.shape[0] / x) + x.shape[0] * x,
    "array": lambda x: x + (x.shape[0] == np.arange(5)).sum().astype("float32"),
    "numpy integer": lambda x: x[: x.shape[0] // np.int64(2)],
    "numpy float": lambda x: x * (np.float32(0.1) * x.shape[0]),
    "text": lambda x: x * GAINS[f"length {x.shape[0]}"],
    "copy": lambda x: x * copy.deepcopy(x.shape)[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_compiled_function_at_one_shape_after_another(name, backend):
    model = ck.compile(FUNCTIONS[name], backend=backend)
    for x in (np.arange(1, size + 1, dtype="float32") for size in (3, 4, 6, 4, 8)):
        np.testing.assert_allclose(model(x), FUNCTIONS[name](x), 1e-6, strict=True)
    if name in ("equal", "unequal", "arithmetic"):
        assert len(model._executors[0].plans) == 2


def test_a_size_that_is_kept_from_one_trace_is_a_number_in_the_next():
    kept = []
    first = ck.compile(lambda x: kept.append(x.shape[0]) or x, backend="reference")
    first(values(2)), first(values(3))
    three = kept[-1]
    second = ck.compile(lambda x: x[:three] * three + (x.shape[0] - three), backend="reference")
    for x in map(values, (4, 5, 6)):
        assert_equal(second(x), x[:3] * 3 + np.float32(len(x) - 3))
    assert_equal(ck.ops.mul(values(4), three), values(4) * 3)


@pytest.mark.exhaustive
def test_a_long_sum_of_sizes_is_right_at_another_shape():
    scope = Scope()
    sizes = [scope.dimension(str(number), 1) for number in range(40_000)]
    assert Bound({size.key: number for number, size in enumerate(sizes)})(sum(sizes)) == sum(range(40_000))
