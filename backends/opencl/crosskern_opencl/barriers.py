"""Takes a kernel's barriers out of its branches, for PoCL.

That driver runs a workgroup as loops between barriers. With a barrier in a branch, or a Break between two, it
may stall, abort, or send all threads the first one's way. So every thread meets every barrier, a loop has one
exit, and the conditions guard only the stretches in between.
"""

from dataclasses import replace
from itertools import groupby

from crosskern.ir.code import (
    Assign,
    Atomic,
    Barrier,
    Body,
    Break,
    For,
    If,
    Let,
    Load,
    Loop,
    Statement,
    Variable,
    synchronises,
)
from crosskern.ir.dtypes import BOOL
from crosskern.ir.expressions import Expr, constant, select
from crosskern.ir.flow import breaks_out


def with_plain_barriers(body: Body, guard: Expr | None = None, goes_on: Variable | None = None) -> Body:
    """The body has effects only where `guard` holds. A Break clears `goes_on`, which is part of that."""
    flat: Body = []
    for is_joint, group in groupby(body, lambda statement: synchronises(statement) or breaks_out(statement)):
        run = list(group)
        if is_joint:
            flat += (each for statement in run for each in _joint(statement, guard, goes_on))
        else:
            flat += run if guard is None else _guarded(run, guard)
    return flat


def _both(guard: Expr | None, condition: Expr) -> Expr:
    return condition if guard is None else guard & condition


def _joint(statement: Statement, guard: Expr | None, goes_on: Variable | None) -> Body:
    match statement:
        case If(condition, then, otherwise):
            holds = Variable("holds", BOOL)
            return [
                Let(holds, condition),
                *with_plain_barriers(then, _both(guard, holds.expr), goes_on),
                *with_plain_barriers(otherwise, _both(guard, ~holds.expr), goes_on),
            ]
        case Break() if guard and goes_on:
            return [If(guard, [Assign(goes_on, constant(False, BOOL))])]
        case For(_, start, stop, _, body) if not any(map(breaks_out, body)):
            end = Variable("end", stop.dtype)
            counted = replace(statement, body=with_plain_barriers(body))
            if guard is None:
                return [counted]
            return [Let(end, select(guard, stop, start)), replace(counted, stop=end.expr, unrolled=False)]
        case For() | Loop():
            own = Variable("goes_on", BOOL, is_mutable=True)
            before: Body = [Let(own, guard or constant(True, BOOL))]
            has_round, after = own.expr, Body()
            if isinstance(statement, For):
                counter = statement.counter
                before.append(Let(counter, statement.start))
                has_round &= counter.expr < statement.stop
                after.append(Assign(counter, counter.expr + statement.step))
            inner = with_plain_barriers(statement.body, own.expr, own)
            return [*before, Loop([If(~has_round, [Break()]), *_closed(inner), *after])]
    return [statement]


def _closed(body: Body) -> Body:
    """A round ends at a barrier. PoCL would send all threads one way in a branch after the last."""
    return body if isinstance(body[-1], Barrier) else [*body, Barrier()]


def _guarded(run: Body, guard: Expr) -> Body:
    """Its variables are declared ahead of the `if`, since later stretches read them."""
    declarations, inner = Body(), Body()
    for statement in run:
        if not (isinstance(statement, Let | Load | Atomic) and (variable := statement.variable)):
            inner.append(statement)
            continue
        declarations.append(Let(variable, None if variable.dtype.shape else constant(0, variable.dtype)))
        if not isinstance(statement, Let):
            found = replace(variable)
            inner += [replace(statement, variable=found), Assign(variable, found.expr)]
        elif statement.value:
            inner.append(Assign(variable, statement.value))
    return [*declarations, If(guard, inner)]
