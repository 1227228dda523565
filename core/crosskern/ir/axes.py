"""A node's work as a nest of loops, in which each axis has a role.

From these follow how much work a node is, where a GPU may cut it, and whether it keeps a batch's items apart.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .sizes import Size
from .views import View


class Role(Enum):
    PARALLEL = auto()  # position `i` of the output comes from position `i` of the operands alone
    COUNTED = auto()  # the same, but the output's values depend on `i` itself, as a range's do
    JOINED = auto()  # the operands lie end to end along it
    COUPLED = auto()  # an output reads other positions too, as in a sum, a sort or a window


class Axis(NamedTuple):
    """One loop. Any axis of a view that no loop claims is coupled."""

    role: Role
    steps: Size
    output: int | None = None  # which axis of the output it is, if any
    operands: tuple[int | None, ...] = ()  # and of each operand


def along(
    axis: int,
    operands: Sequence[View],
    output: View,
    role: Role = Role.PARALLEL,
    but: Mapping[int, int | None] = {},
) -> Axis:
    """An axis of the output and of each operand. `but` has the operands where it is another, or none."""
    return Axis(
        role, output.shape[axis], axis, tuple(but.get(number, axis) for number in range(len(operands)))
    )


def parallel(count: int, operands: Sequence[View], output: View) -> list[Axis]:
    """The first `count` axes, which all the views share."""
    return [along(axis, operands, output) for axis in range(count)]


def coupled(steps: Size) -> Axis:
    return Axis(Role.COUPLED, steps)
