"""float32 functions in terms of simpler operations, good to a few units in the last place.

Each polynomial is a least-squares fit at Chebyshev nodes over the range that it serves. A GPU's compiler may
fuse and reorder float arithmetic, so what must be exact is done in integers.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from .dtypes import FLOAT32, INT32, UINT32, UINT64
from .expressions import Expr, constant, minimum, select

# erf(x) / x in x**2, for |x| < 1
_ERF_NEAR_ZERO = (
    1.12837917,
    -0.376126269,
    0.112835974,
    -0.0268543271,
    5.18930883e-3,
    -8.01882789e-4,
    7.88240696e-5,
)
# log(1 - erf(x)) in x, from 1 to 4, past which erf rounds to 1
_LOG_ERFC = (
    -1.23330039e-3,
    -1.1235045,
    -0.644009657,
    -0.0981176035,
    0.0195154482,
    -2.38790314e-3,
    1.31954524e-4,
)
# tanh(x) / x in x**2, for |x| < 0.6
_TANH_NEAR_ZERO = (1.0, -0.33333284, 0.133317044, -0.0537698999, 0.0207574083, -5.85635351e-3)
# (log(1 + x) - x) / x**2 in x, for 1 + x between sqrt(1/2) and sqrt(2)
_LOG1P = (
    -0.499999977, 0.333333215, -0.250007722, 0.200019689, -0.166276,
    0.141890003, -0.131016338, 0.128217494, -0.078666676,
)  # fmt: skip
# (exp(x) - 1 - x) / x**2 in x, for |x| < 1
_EXPM1 = (
    0.5, 0.166666666, 0.0416667367, 8.33334525e-3, 1.38853949e-3, 1.98369867e-4, 2.53586449e-5, 2.81265463e-6,
)  # fmt: skip
# (sin(x) - x) / x**3, (cos(x) - 1) / x**2 and (atan(x) - x) / x**3 in x**2, for |x| <= 1
_SIN = (-0.166666666, 8.33332715e-3, -1.98381757e-4, 2.70607675e-6)
_COS = (-0.5, 0.0416665989, -1.38854928e-3, 2.42562733e-5)
_ATAN = (
    -0.33333332, 0.19999766, -0.142791109, 0.110379943, -0.0867317087,
    0.0628436091, -0.0362701742, 0.0137502842, -2.44703119e-3,
)  # fmt: skip
# 2**199 * 2 / pi, from its highest word down
_TWO_OVER_PI = (0x51, 0x7CC1B727, 0x220A94FE, 0x13ABE8FA, 0x9A6EE06D, 0xB14ACC9E, 0x21C820FF)
_ROOT_OF_HALF = 0x3F3504F3  # as bits


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    value = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value.apply("muladd", x, coefficient)
    return value


def _odd(x: Expr, near_zero: Sequence[float], turn: float, gap_to_one: Callable[[Expr], Expr]) -> Expr:
    """An odd function that levels off at 1."""
    magnitude = abs(x)
    far = x.like(1) - gap_to_one(magnitude)
    return select(x.like(turn) < magnitude, select(x < 0, -far, far), x * polynomial(x * x, near_zero))


def _erf(x: Expr) -> Expr:
    return _odd(x, _ERF_NEAR_ZERO, 1, lambda a: polynomial(minimum(a, 4), _LOG_ERFC).apply("exp"))


def _tanh(x: Expr) -> Expr:
    return _odd(x, _TANH_NEAR_ZERO, 0.6, lambda a: 2 / ((minimum(a, 10) * 2).apply("exp") + 1))


def _split(bits: Expr) -> tuple[Expr, Expr]:
    """`twos` and `rest` of the normal number `2**twos * (1 + rest)`, with `rest` as `_LOG1P` takes it."""
    twos = (bits - _ROOT_OF_HALF) >> 23
    return twos, (bits - (twos << 23)).bits_as(FLOAT32) - 1


def _logarithm(x: Expr, twos: Expr, rest: Expr) -> Expr:
    """Of `x`, which has these parts if it is positive and finite."""
    small = (rest * rest).apply("muladd", polynomial(rest, _LOG1P), rest)
    usual = select(x < math.inf, twos.cast(FLOAT32).apply("muladd", math.log(2), small), x)
    return select(x.like(0) < x, usual, select(x.equals(0), x.like(-math.inf), math.nan))


def _log(x: Expr) -> Expr:
    bits = x.bits_as(INT32)
    is_subnormal = bits < 1 << 23  # then it is `bits * 2**-149`
    twos, rest = _split(select(is_subnormal, bits.cast(FLOAT32).bits_as(INT32), bits))
    return _logarithm(x, select(is_subnormal, twos - 149, twos), rest)


def _log1p(x: Expr) -> Expr:
    whole = x + 1
    twos, rest = _split(whole.bits_as(INT32))
    return select(x.equals(0), x, _logarithm(whole, twos, select(twos.equals(0), x, rest)))


def _expm1(x: Expr) -> Expr:
    near = select(x.equals(0), x, (x * x).apply("muladd", polynomial(x, _EXPM1), x))
    return select(abs(x) < 1, near, x.apply("exp") - 1)


def _quarter_turns(size: Expr) -> tuple[Expr, Expr]:
    """The nearest multiple of pi / 2, modulo 4, and the angle that is left, for a finite size of 1 or more.

    This is Payne and Hanek's reduction. Only 96 bits of 2 / pi matter, and the exponent says which: those
    above them add whole turns, and those below too little for even the float that is closest to a multiple.
    """
    bits = size.bits_as(UINT32)
    exponent = (bits >> 23) - 127
    words = [constant(word, UINT32) for word in _TWO_OVER_PI]
    for step in 2, 1:
        stays = (exponent & 32 * step).equals(0)
        words = [select(stays, word, later) for word, later in zip(words, words[step:], strict=False)]
    left = exponent & 31
    right = left ^ 31
    high, middle, low = (word << left | after >> 1 >> right for word, after in itertools.pairwise(words))

    significand = bits & (1 << 23) - 1 | 1 << 23
    wide = significand.cast(UINT64)
    # The product has 2 bits before its point and 62 after.
    product = wide * middle.cast(UINT64) + (wide * low.cast(UINT64) >> 32)
    upper, lower = significand * high + (product >> 32).cast(UINT32), product.cast(UINT32)
    coarse = (upper << 2 | lower >> 30).cast(INT32).cast(FLOAT32)  # signed, so from the nearest multiple
    fine = (lower & (1 << 30) - 1).cast(INT32).cast(FLOAT32)
    return (upper + (1 << 29)) >> 30, coarse.apply("muladd", math.pi * 2**-33, fine * (math.pi * 2**-63))


def _circular(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The quarter turns in `|x|`, and the sine and the cosine of what is left."""
    size = abs(x)
    turns, angle = _quarter_turns(size)
    is_small = size < 1
    angle = select(is_small, size, select(size < math.inf, angle, math.nan))
    square = angle * angle
    sine = (angle * square).apply("muladd", polynomial(square, _SIN), angle)
    return select(is_small, turns.like(0), turns), sine, polynomial(square, (1, *_COS))


def _flipped(x: Expr, bits: Expr) -> Expr:
    """Negated where the highest of the bits is set."""
    return (x.bits_as(UINT32) ^ bits & 1 << 31).bits_as(FLOAT32)


def _sin(x: Expr) -> Expr:
    turns, sine, cosine = _circular(x)
    return _flipped(select((turns & 1).equals(0), sine, cosine), turns << 30 ^ x.bits_as(UINT32))


def _cos(x: Expr) -> Expr:
    turns, sine, cosine = _circular(x)
    return _flipped(select((turns & 1).equals(0), cosine, sine), (turns + 1) << 30)


def _tan(x: Expr) -> Expr:
    turns, sine, cosine = _circular(x)
    is_even = (turns & 1).equals(0)
    ratio = select(is_even, sine, cosine) / select(is_even, cosine, sine)
    return _flipped(ratio, turns << 31 ^ x.bits_as(UINT32))


def _atan(x: Expr) -> Expr:
    size = abs(x)
    is_steep = size.like(1) < size
    slope = select(is_steep, 1 / size, size)
    square = slope * slope
    angle = (slope * square).apply("muladd", polynomial(square, _ATAN), slope)
    return _flipped(select(is_steep, angle.like(math.pi / 2) - angle, angle), x.bits_as(UINT32))


APPROXIMATIONS = {
    "erf": _erf,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "expm1": _expm1,
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
    "atan": _atan,
}
