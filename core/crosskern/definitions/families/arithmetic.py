"""Element-wise arithmetic. Operands broadcast as in NumPy."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated

from ...ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, NUMBERS, working
from ...ir.expressions import Expr, exact_quotient, maximum, minimum, select
from ...ir.views import View
from ..builder import elementwise, rounded
from ..operator import operator
from ..parameters import Floats, Numbers, Signed, Takes, single
from .shaping import cast


@operator("Add")
def add(a: Numbers, b: Numbers) -> View:
    """`a + b`."""
    return elementwise(Expr.__add__, a, b)


@operator("Sub")
def sub(a: Numbers, b: Numbers) -> View:
    """`a - b`."""
    return elementwise(Expr.__sub__, a, b)


@operator("Mul")
def mul(a: Numbers, b: Numbers) -> View:
    """`a * b`."""
    return elementwise(Expr.__mul__, a, b)


@operator("Div")
def div(a: Numbers, b: Numbers) -> View:
    """`a / b`. Integer division truncates, and gives 0 where `b` is 0."""
    return elementwise(exact_quotient, a, b)


def _integer_remainder(a: Expr, b: Expr, truncates: bool) -> Expr:
    # Only operations that sizes have, so that arithmetic on shapes stays symbolic.
    rest = a - a / b * b
    if not truncates and a.dtype.kind == "i":
        rest = select(select(b < 0, -rest, rest) < 0, rest + b, rest)
    return select(b.equals(0), b, rest)


def _float_remainder(a: Expr, b: Expr, truncates: bool) -> Expr:
    rest = a.apply("mod", b)
    if truncates:
        return rest
    zero = select(b < 0, b.like(-0.0), 0)
    return select(rest.equals(0), zero, select((rest < 0) ^ (b < 0), rest + b, rest))


@operator("Mod")
def mod(a: Numbers, b: Numbers, *, fmod: bool = False) -> View:
    """The remainder of `a / b`, with the sign of `b`, or of `a` with `fmod`. An integer modulo 0 is 0."""
    remainder = _float_remainder if a.dtype.kind == "f" else _integer_remainder
    return elementwise(lambda a, b: remainder(a, b, fmod), a, b)


@operator("Reciprocal")
def reciprocal(x: Floats) -> View:
    """`1 / x`."""
    return elementwise(lambda x: exact_quotient(x.like(1), x), x)


def _wide_sum(data: Sequence[View]) -> View:
    """In the working type, so that float16 is rounded only once."""
    wide = working(data[0].dtype)
    return reduce(lambda a, b: elementwise(lambda a, b: a.cast(wide) + b.cast(wide), a, b), data)


@operator("Sum")
def sum_(*data: Floats) -> View:
    """The sum of any number of operands, element by element."""
    if len(data) <= 2:
        return reduce(add, data)
    return cast(_wide_sum(data), to=data[0].dtype)


@operator("Mean")
def mean(*data: Floats) -> View:
    """The mean of any number of operands, element by element."""
    return elementwise(lambda total: (total / len(data)).held_as(data[0].dtype), _wide_sum(data))


@operator("Max")
def max_(*data: Numbers) -> View:
    """The largest of any number of operands, element by element. NaN wins."""
    return reduce(lambda a, b: elementwise(maximum, a, b), data)


@operator("Min")
def min_(*data: Numbers) -> View:
    """The smallest of any number of operands, element by element. NaN wins."""
    return reduce(lambda a, b: elementwise(minimum, a, b), data)


@operator("Clip")
def clip(input: Numbers, min: Numbers | None = None, max: Numbers | None = None) -> View:
    """`input` held between two scalars, of which `max` wins. Either may be left out."""
    if min is not None:
        input = elementwise(maximum, input, single("min", min))
    return input if max is None else elementwise(minimum, input, single("max", max))


@operator("Clip", before=11)
def _clip_by_attributes(input: Floats, *, min: float | None = None, max: float | None = None) -> View:
    return clip(input, *(None if bound is None else rounded(bound, input.dtype) for bound in (min, max)))


def _float_power(base: Expr, exponent: Expr) -> Expr:
    wide = FLOAT64 if FLOAT64 in (base.dtype, exponent.dtype) else FLOAT32
    x = base.cast(wide)
    if exponent.op == "constant" and exponent.value in (2, 3):
        return (x * x if exponent.value == 2 else x * x * x).cast(base.dtype)
    power = x.apply("pow", exponent.cast(wide))
    if exponent.dtype.kind != "f":
        # As a float, a large odd exponent would turn even.
        power = select((exponent / 2 * 2).apply("equal", exponent), power, select(x < 0, -abs(power), power))
    return power.cast(base.dtype)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    exact = base.cast(INT64).apply("pow", exponent.cast(INT64)).cast(base.dtype)
    if exponent.dtype.kind != "f":
        return exact
    if exponent.dtype == FLOAT64:
        return select(_is_whole(exponent), exact, base.cast(FLOAT64).apply("pow", exponent).cast(base.dtype))
    # In float32 a power that is whole may come out an ulp short, and must not truncate to one less.
    power = base.cast(FLOAT32).apply("pow", exponent.cast(FLOAT32))
    root = minimum((power * 1.000001).apply("floor"), (power + 0.5).apply("floor")).cast(INT64)
    degree = 1 / exponent.cast(FLOAT32)
    checked = select(base.cast(INT64) < root.apply("pow", degree.cast(INT64)), root - 1, root)
    root = select(_is_whole(degree), select(root < 1, root, checked), root)
    return select(_is_whole(exponent), exact, root.cast(base.dtype))


def _is_whole(x: Expr) -> Expr:
    return x.apply("floor").apply("equal", x)


@operator("Pow")
def pow_(
    x: Annotated[View, Takes((*FLOATS, INT32, INT64))], y: Annotated[View, Takes(NUMBERS, "similar")]
) -> View:
    """`x ** y`, in the type of `x`. A negative `x` takes a whole `y`."""
    return elementwise(_float_power if x.dtype.kind == "f" else _integer_power, x, y)


@operator("Neg")
def neg(x: Signed) -> View:
    """`-x`."""
    return elementwise(Expr.__neg__, x)


@operator("Abs")
def abs_(x: Numbers) -> View:
    """The absolute value."""
    return elementwise(abs, x)


@operator("Sign")
def sign(input: Numbers) -> View:
    """1 above zero and -1 below it. Zero and NaN stay as they are."""

    def of(x: Expr) -> Expr:
        return select(x.like(0) < x, x.like(1), x if x.dtype.kind == "u" else select(x < 0, x.like(-1), x))

    return elementwise(of, input)


@operator("Round")
def round_(x: Floats) -> View:
    """Rounded to the nearest whole number, and on a tie to the even one."""
    return elementwise(lambda x: x.apply("round"), x)


@operator("Ceil")
def ceil(x: Floats) -> View:
    """Rounded up."""
    return elementwise(lambda x: x.apply("ceil"), x)


@operator("Floor")
def floor(x: Floats) -> View:
    """Rounded down."""
    return elementwise(lambda x: x.apply("floor"), x)


@operator("Sqrt")
def sqrt(x: Floats) -> View:
    """The square root; NaN below zero."""
    return elementwise(lambda x: x.apply("sqrt"), x)
