"""ONNX Runtime's layer normalisations, which take in the sum or the look-ups before them."""

import functools
from typing import Annotated, Literal

from ...ir.dtypes import FLOAT32, FLOAT64, INT32
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant
from ...ir.views import View
from ..builder import elementwise, filled
from ..operator import operator
from ..parameters import Floats, Takes, require_broadcast, require_shape
from .conversions import converted
from .low_bits import Reals
from .normalisation import Statistic, over_root_mean_square, standardised

Ids = Annotated[View, Takes((INT32,), "apart")]

_EPSILON = 1e-12


@operator("SimplifiedLayerNormalization", public=False)
def simplified_layer_normalization(
    x: Floats, scale: Statistic, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1, 11] = 1
) -> tuple[View, View]:
    """`rms_normalization`, and the inverse of its root in `stash_type`: float32 or float64."""
    if stash_type == 1:
        y, gain = over_root_mean_square(x, scale, axis, epsilon)
        return y, converted(gain, FLOAT32)
    return over_root_mean_square(converted(x, FLOAT64), scale, axis, epsilon)


def _summed(*terms: View | None) -> View:
    """In float32, since a sum that is normalised may be out of float16's range."""
    return elementwise(
        lambda *terms: functools.reduce(Expr.__add__, (term.cast(FLOAT32) for term in terms)),
        *filter(None, terms),
    )


def _require_per_channel(x: View, **vectors: View | None) -> None:
    for name, vector in vectors.items():
        if vector is not None:
            require_shape(name, vector, x.shape[-1:], "one for each element of a row")


def _with_skip(input: View, skip: View, bias: View | None, **vectors: View | None) -> View:
    if input.rank not in (2, 3):
        raise InvalidArgument(
            f"input has shape {input.shape}; expected [batch, length, size] or [tokens, size]"
        )
    require_shape("skip", skip, [*skip.shape[:-2], *input.shape[-2:]])
    require_broadcast("skip", skip, input.shape)
    _require_per_channel(input, bias=bias, **vectors)
    return _summed(input, skip, bias)


@operator("com.microsoft::SkipLayerNormalization", public=False)
def skip_layer_normalization(
    input: Reals,
    skip: Reals,
    gamma: Reals,
    beta: Reals | None = None,
    bias: Reals | None = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[View, View, View, View]:
    """The layer norm of `input + skip + bias`, its mean, the inverse of its deviation, and that sum."""
    x = _with_skip(input, skip, bias, gamma=gamma, beta=beta)
    y, mean, gain = standardised(x, 1, epsilon, gamma, beta)
    return converted(y, input.dtype), mean, gain, converted(x, input.dtype)


@operator("com.microsoft::SkipSimplifiedLayerNormalization", public=False)
def skip_simplified_layer_normalization(
    input: Reals, skip: Reals, gamma: Reals, bias: Reals | None = None, *, epsilon: float = _EPSILON
) -> tuple[View, View, View, View]:
    """As `skip_layer_normalization`, with the mean taken to be 0."""
    x = _with_skip(input, skip, bias, gamma=gamma)
    y, gain = over_root_mean_square(x, gamma, -1, epsilon)
    return y, filled(constant(0, FLOAT32), gain.shape), gain, converted(x, input.dtype)
