"""From one type to another."""

from collections.abc import Callable
from typing import Annotated

from ...ir.codings import RoundMode
from ...ir.dtypes import BOOL, FLOAT64, WITH_CODED, DType
from ...ir.errors import InvalidArgument
from ...ir.views import View
from ..builder import elementwise
from ..operator import operator
from ..parameters import Anything, Movable, Takes, Type
from .shaping import cast


def converted(view: View, dtype: DType) -> View:
    """Unlike `cast`, it does not round a float16 that fused work still holds in float32."""
    return view if view.dtype == dtype else elementwise(lambda element: element.cast(dtype), view)


def integers_as_reals(function: Callable[[View], View], view: View) -> View:
    """For the real functions that older opsets let take integers: worked out in float64, and truncated."""
    return (
        function(view)
        if view.dtype.kind == "f"
        else converted(function(converted(view, FLOAT64)), view.dtype)
    )


@operator("CastLike")
def cast_like(
    input: Movable,
    target_type: Annotated[View, Takes(WITH_CODED, "similar")],
    *,
    saturate: bool = True,
    round_mode: RoundMode = "up",
) -> View:
    """`cast` to the type of `target_type`, whose elements are not read."""
    return cast(input, to=target_type.dtype, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bitcast(input: Anything, *, to: Type) -> View:
    """The same bits as the type `to`, of the same width. A bool is a byte, and any byte but 0 is true."""
    if to.itemsize != input.dtype.itemsize:
        raise InvalidArgument(
            f"to is {to}, but input is {input.dtype}; expected a type of {8 * input.dtype.itemsize} bits"
        )
    return elementwise(lambda x: x.cast(to) if BOOL in (x.dtype, to) else x.bits_as(to), input)
