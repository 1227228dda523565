"""The window functions of signal processing. The standard's bodies for them have only float32's precision."""

import math

from ...ir.dtypes import FLOAT32, FLOAT64, DType
from ...ir.expressions import Expr, constant, exact_quotient
from ...ir.sizes import Size
from ...ir.views import View
from ..builder import elementwise, iota
from ..operator import operator
from ..parameters import OneSize, Type, require_at_least


def _cosine_sum(size: Size, periodic: bool, dtype: DType, *weights: float) -> View:
    require_at_least("size", [size], 0)
    real = FLOAT64 if dtype == FLOAT64 else FLOAT32

    def at(position: Expr) -> Expr:
        angle = exact_quotient(position.cast(real), constant(size - (not periodic), real)) * (2 * math.pi)
        waves = ((angle * k).apply("cos") * weight for k, weight in enumerate(weights[1:], 1))
        return sum(waves, angle.like(weights[0])).cast(dtype)

    return elementwise(at, iota(size))


@operator("HannWindow", public=False)
def hann_window(size: OneSize, *, periodic: bool = True, output_datatype: Type = FLOAT32) -> View:
    return _cosine_sum(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow", public=False)
def hamming_window(
    size: OneSize,
    *,
    periodic: bool = True,
    output_datatype: Type = FLOAT32,
    alpha: float = 25 / 46,  # these two became attributes, with other defaults, at opset 29
    beta: float = 21 / 46,
) -> View:
    return _cosine_sum(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow", public=False)
def blackman_window(size: OneSize, *, periodic: bool = True, output_datatype: Type = FLOAT32) -> View:
    return _cosine_sum(size, periodic, output_datatype, 0.42, -0.5, 0.08)
