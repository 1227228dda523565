"""Loops and branches. A short loop is unrolled. Any other breaks the graph, and has a graph of its own."""

from collections.abc import Sequence

import numpy as np

from ...ir.dtypes import INT64, OBJECT
from ...ir.errors import InvalidArgument
from ...ir.sizes import Size, agree, is_fixed, present
from ...ir.spec import Spec
from ...ir.views import View
from ..builder import Undecided, current, holding
from ..runner import Body, Loop, Turn
from .slicing import concat

MOST_UNROLLED = 4  # turns


def repeat(
    body: Body,
    count: Size | None,
    states: Sequence[View],
    shared: Sequence[View] = (),
    *,
    is_conditional: bool = False,
    declared: Sequence[Spec | None] = (),
) -> Turn:
    """The states after the last turn, and each output of all the turns, stacked along a new first axis."""
    builder = current()
    origin = builder.origin
    if builder.speculate and not is_conditional and count is not None and present(count) == 1 and count == 1:
        count = 1  # a model that is fed one step at a time is likely to stay so
    if not is_conditional and count is not None and is_fixed(count) and 0 < count <= MOST_UNROLLED:
        turns: list[Turn] = []
        with holding(lambda: (view for turn in turns for view in turn.outputs)):
            for number in range(count):
                turns.append(body(View.constant(np.array(number, INT64)), states, shared))
                states = turns[-1].states
        builder.origin = origin
        return Turn(states, list(map(_stacked, zip(*(turn.outputs for turn in turns), strict=True))))
    if builder.runner:
        results = builder.runner.loop(Loop(body, count, states, shared, is_conditional, declared))
        return Turn(results[: len(states)], results[len(states) :])
    # One turn stands for all, if it knows no state's values and changes no state's shape.
    turn = body(View.new((), INT64), list(map(_unknown, states)), shared)
    builder.origin = origin
    if is_conditional or count is None or not all(map(alike, states, turn.states)):
        raise Undecided
    stacked = [View.new([count, *view.shape], view.dtype) for view in turn.outputs]
    return Turn(list(map(_unknown, turn.states)), stacked)


def _unknown(view: View) -> View:
    return View.new(view.shape, view.dtype)


def alike(a: View, b: View) -> bool:
    return a.dtype != OBJECT and (a.dtype, a.rank) == (b.dtype, b.rank) and all(map(agree, a.shape, b.shape))


def _stacked(views: Sequence[View]) -> View:
    for view in views:
        if view.dtype != views[0].dtype or view.shape != views[0].shape:
            raise uneven(views[0].shape, view.shape)
    return concat(*(view.insert(0) for view in views), axis=0)


def uneven(first: Sequence[Size], later: Sequence[Size]) -> InvalidArgument:
    return InvalidArgument(
        f"one turn gives an output of shape {first}, and another {later}; expected one shape"
    )
