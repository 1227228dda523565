"""`return` and `continue`, as conditions and flags, so that the IR needs no jump but Break."""

import operator
from dataclasses import dataclass, replace
from functools import reduce

from ..ir.code import Assign, Body, Break, If, Let, Loop, Statement, Variable, synchronises, walk
from ..ir.dtypes import BOOL
from ..ir.expressions import Expr, constant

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

    def leaves(*statements: Statement) -> list[Statement]:
        return [each for each in walk(list(statements)) if isinstance(each, Leave) and each.target is target]

    # Around barriers each jump has a flag, lest one that only some threads take taint the others.
    has_barriers = any(map(synchronises, body))
    common = Variable("done", BOOL, is_mutable=True)
    flags = {leave: replace(common) if has_barriers else common for leave in leaves(*body)}

    def any_of(jumps: list[Statement]) -> Expr:
        return reduce(operator.or_, (flag.expr for flag in dict.fromkeys(map(flags.__getitem__, jumps))))

    def lowered(body: Body, in_loop: bool) -> Body:
        place = next((place for place, statement in enumerate(body) if leaves(statement)), None)
        if place is None:
            return body
        before, statement, rest = body[:place], body[place], body[place + 1 :]
        if isinstance(statement, Leave):
            return [*before, Assign(flags[statement], constant(True, BOOL)), *[Break()] * in_loop]
        is_if = isinstance(statement, If)
        if is_if and not in_loop:
            for one, other in statement.bodies, statement.bodies[::-1]:
                goes_on = not (other and isinstance(other[-1], Leave | Break))
                if one and isinstance(one[-1], Leave) and goes_on and not leaves(*other):
                    other += rest
                    rest = []
        has_left = any_of(leaves(statement))
        for inner in statement.bodies:
            inner[:] = lowered(inner, in_loop or not is_if)
        if in_loop:
            onward = [] if is_if else [If(has_left, [Break()])]
            return [*before, statement, *onward, *lowered(rest, True)]
        return [*before, statement, *([If(~has_left, lowered(rest, False))] if rest else [])]

    start = [Let(flag, constant(False, BOOL)) for flag in dict.fromkeys(flags.values())]
    if len(flags) > _MOST_NESTED and not (may_break or has_barriers):
        once = lowered(body, True)
        return [*start, Loop(once if isinstance(once[-1], Break) else [*once, Break()])]
    return [*start, *lowered(body, False)]
