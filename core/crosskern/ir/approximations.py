"""float32 erf and tanh in terms of simpler operations, good to a few units in the last place.

Each polynomial is a least-squares fit at Chebyshev nodes over the range that it serves.
"""

from collections.abc import Callable, Sequence

from .expressions import Expr, minimum, select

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


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    value = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value.apply("muladd", x, coefficient)
    return value


def _odd(x: Expr, near_zero: Sequence[float], turn: float, gap_to_one: Callable[[Expr], Expr]) -> Expr:
    """An odd function that levels off at 1."""
    magnitude = abs(x)
    far = x.like(1) - gap_to_one(magnitude)
    return select(x.like(turn) < magnitude, select(x < 0, -far, far), x * _polynomial(x * x, near_zero))


def _erf(x: Expr) -> Expr:
    return _odd(x, _ERF_NEAR_ZERO, 1, lambda a: _polynomial(minimum(a, 4), _LOG_ERFC).apply("exp"))


def _tanh(x: Expr) -> Expr:
    return _odd(x, _TANH_NEAR_ZERO, 0.6, lambda a: 2 / ((minimum(a, 10) * 2).apply("exp") + 1))


APPROXIMATIONS = {"erf": _erf, "tanh": _tanh}
