"""`return` and `continue`, as conditions and flags, so that the IR needs no jump but Break."""

from dataclasses import dataclass

from ..ir.code import Assign, Body, Break, If, Let, Loop, Statement, Variable, walk
from ..ir.dtypes import BOOL
from ..ir.expressions import constant

_MOST_NESTED = 8  # each jump nests what follows it one level deeper, and compilers limit the depth


@dataclass(eq=False)
class Leave(Statement):
    """To the end of the body that `target` stands for."""

    target: object


@dataclass(eq=False)
class Gap(Statement):
    """Room before a jump, for the assignments that turn out to be needed there."""

    body: Body


def without_gaps(body: Body) -> Body:
    for statement in body:
        for inner in statement.bodies:
            inner[:] = without_gaps(inner)
    return [
        each for statement in body for each in (statement.body if isinstance(statement, Gap) else [statement])
    ]


def without_leaves(body: Body, target: object, *, may_break: bool) -> Body:
    """`may_break` says that the body may hold a Break of a loop around it."""
    has_left = Variable("done", BOOL, is_mutable=True)

    def leaves(*statements: Statement) -> int:
        return sum(isinstance(each, Leave) and each.target is target for each in walk(list(statements)))

    def lowered(body: Body, in_loop: bool) -> Body:
        place = next((place for place, statement in enumerate(body) if leaves(statement)), None)
        if place is None:
            return body
        before, statement, rest = body[:place], body[place], body[place + 1 :]
        if isinstance(statement, Leave):
            return [*before, Assign(has_left, constant(True, BOOL)), *[Break()] * in_loop]
        is_if = isinstance(statement, If)
        if is_if and not in_loop:
            for one, other in statement.bodies, statement.bodies[::-1]:
                goes_on = not (other and isinstance(other[-1], Leave | Break))
                if one and isinstance(one[-1], Leave) and goes_on and not leaves(*other):
                    other += rest
                    rest = []
        for inner in statement.bodies:
            inner[:] = lowered(inner, in_loop or not is_if)
        if in_loop:
            onward = [] if is_if else [If(has_left.expr, [Break()])]
            return [*before, statement, *onward, *lowered(rest, True)]
        return [*before, statement, *([If(~has_left.expr, lowered(rest, False))] if rest else [])]

    start = Let(has_left, constant(False, BOOL))
    if leaves(*body) > _MOST_NESTED and not may_break:
        once = lowered(body, True)
        return [start, Loop(once if isinstance(once[-1], Break) else [*once, Break()])]
    return [start, *lowered(body, False)]
