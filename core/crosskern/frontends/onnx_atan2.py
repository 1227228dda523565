"""Finds `atan2(y, x)` as exporters spell it, and gives it back its value where `y` is exactly 0.

They write `Atan(y / x)`, and add or subtract pi where `x` is negative. At 0 / 0 that is NaN, unlike in the
framework that the model came from. Whether a sum comes to exactly 0 depends on its order, so a file that has
never met the origin in ONNX Runtime may meet it here.

PyTorch's exporters also give -pi for pi on the negative x axis. The first bin of a real signal's spectrum
lies exactly on it, here as in PyTorch, while ONNX Runtime's rounding errors may carry it to either side.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..definitions.builder import elementwise
from ..definitions.families.comparisons import greater_or_equal
from ..definitions.families.transcendentals import atan
from ..definitions.operator import Operator
from ..definitions.parameters import Floats
from ..ir.dtypes import FLOAT32, INT32
from ..ir.expressions import Expr, select
from ..ir.views import View
from .onnx_body import Body, Call, Defined

_COMPARISONS = "less", "greater", "less_or_equal", "greater_or_equal"
_SCALINGS = "cast", "cast_like", "identity", "neg", "where", "mul"
_MOVES = "gather", "slice", "split", "transpose", "reshape", "squeeze", "unsqueeze", "cast", "identity"
_NEAR = 4  # nodes, between a constant and its use or between the parts of the pattern


def atan_of_quotient(quotient: Floats, y: Floats, x: Floats) -> View:
    """At the origin `x` is not negative, so the graph passes this on as it is."""

    def mended(angle: Expr, y: Expr, x: Expr) -> Expr:
        y_sign, x_sign = (zero.cast(FLOAT32).bits_as(INT32) < 0 for zero in (y, x))
        half_turn = select(y_sign, angle.like(-math.pi), math.pi)
        return select(y.equals(0) & x.equals(0), select(x_sign, half_turn, y), angle)

    return elementwise(mended, atan(quotient), y, x)


_MENDED = Defined(Operator(atan_of_quotient), {})
_NOT_BELOW = Defined(Operator(greater_or_equal), {})


def _kind(call: Call | None) -> str:
    return call.action.operator.name if call and isinstance(call.action, Defined) else ""


def mend_atan2(body: Body) -> None:
    if not any(_kind(call) == "atan" for call in body.calls):
        return
    makers = {name: call for call in body.calls for name in call.outputs}
    readers = defaultdict(list)
    for call in body.calls:
        for name in call.inputs:
            readers[name].append(call)

    def has_pi(name: str, steps: int = _NEAR) -> bool:
        if (array := body.constants.get(name)) is not None:
            return array.size == 1 and bool(np.isclose(abs(array.item()), math.pi, 1e-3))
        is_near = steps > 0 and _kind(makers.get(name)) in _SCALINGS
        return is_near and any(has_pi(source, steps - 1) for source in makers[name].inputs)

    def is_guarded(name: str, steps: int = _NEAR) -> bool:
        """Some exporters replace the NaN themselves."""
        following = (c.outputs[0] for c in readers[name] if steps and _kind(c) in ("add", "sub", "where"))
        return any(_kind(c) == "isnan" for c in readers[name]) or any(
            is_guarded(n, steps - 1) for n in following
        )

    def is_of_spectrum(name: str) -> bool:
        while _kind(makers.get(name)) in _MOVES:
            name = makers[name].inputs[0]
        return _kind(makers.get(name)) in ("stft", "dft", "_dft_by_attribute")

    mended = {}
    for call in body.calls:
        if _kind(call) != "atan" or _kind(makers.get(call.inputs[0])) != "div":
            continue
        (y, x), [angle] = makers[call.inputs[0]].inputs, call.outputs
        turns = [c for c in readers[angle] if _kind(c) in ("add", "sub") and any(map(has_pi, c.inputs))]
        if not turns or not any(_kind(c) in _COMPARISONS for c in readers[x]):
            continue
        if not is_guarded(angle):
            mended[call.outputs] = replace(call, action=_MENDED, inputs=(*call.inputs, y, x))
        if is_of_spectrum(y):
            choices = [c for turn in turns for c in readers[turn.outputs[0]] if _kind(c) == "where"]
            for test in (makers.get(choice.inputs[0]) for choice in choices):
                if test and _kind(test) == "greater" and test.inputs[0] == y:
                    mended[test.outputs] = replace(test, action=_NOT_BELOW)
    body.calls[:] = [mended.get(call.outputs, call) for call in body.calls]
