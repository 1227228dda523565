"""Exponentials and logarithms, the circular and hyperbolic functions with their inverses, and erf.

Each is accurate relative to its result, however near zero that is, and overflows only if its result does.
"""

from ...ir import identities
from ...ir.views import View
from ..builder import elementwise
from ..operator import operator
from ..parameters import Floats, Numbers
from .conversions import integers_as_reals


@operator("Exp")
def exp(input: Floats) -> View:
    """The exponential."""
    return elementwise(lambda x: x.apply("exp"), input)


@operator("Expm1")
def expm1(input: Floats) -> View:
    """`exp(input) - 1`, accurate near zero."""
    return elementwise(lambda x: x.apply("expm1"), input)


@operator("Log")
def log(input: Floats) -> View:
    """The natural logarithm; NaN below zero."""
    return elementwise(lambda x: x.apply("log"), input)


@operator("Log1p")
def log1p(input: Floats) -> View:
    """`log(1 + input)`, accurate near zero."""
    return elementwise(lambda x: x.apply("log1p"), input)


@operator("Sin")
def sin(input: Floats) -> View:
    """The sine, accurate for every finite angle."""
    return elementwise(lambda x: x.apply("sin"), input)


@operator("Cos")
def cos(input: Floats) -> View:
    """The cosine, accurate for every finite angle."""
    return elementwise(lambda x: x.apply("cos"), input)


@operator("Tan")
def tan(input: Floats) -> View:
    """The tangent, accurate for every finite angle."""
    return elementwise(lambda x: x.apply("tan"), input)


@operator("Asin")
def asin(input: Floats) -> View:
    """The inverse sine; NaN outside -1 to 1."""
    return elementwise(identities.asin, input)


@operator("Acos")
def acos(input: Floats) -> View:
    """The inverse cosine; NaN outside -1 to 1."""
    return elementwise(identities.acos, input)


@operator("Atan")
def atan(input: Floats) -> View:
    """The inverse tangent."""
    return elementwise(lambda x: x.apply("atan"), input)


@operator("Sinh")
def sinh(input: Floats) -> View:
    """The hyperbolic sine."""
    return elementwise(identities.sinh, input)


@operator("Cosh")
def cosh(input: Floats) -> View:
    """The hyperbolic cosine."""
    return elementwise(identities.cosh, input)


@operator("Asinh")
def asinh(input: Floats) -> View:
    """The inverse hyperbolic sine."""
    return elementwise(identities.asinh, input)


@operator("Acosh")
def acosh(input: Floats) -> View:
    """The inverse hyperbolic cosine; NaN below 1."""
    return elementwise(identities.acosh, input)


@operator("Atanh")
def atanh(input: Floats) -> View:
    """The inverse hyperbolic tangent; NaN outside -1 to 1."""
    return elementwise(identities.atanh, input)


@operator("Erf")
def erf(input: Floats) -> View:
    """The error function."""
    return elementwise(lambda x: x.apply("erf"), input)


@operator("Erf", before=13)
def _erf_9(input: Numbers) -> View:
    return integers_as_reals(erf, input)
