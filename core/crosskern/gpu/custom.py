"""Runs a user's kernel on a GPU: gives each thread its indices, and makes its faults harmless."""

import math
from dataclasses import replace
from typing import Any

from ..ir.code import (
    CUT_SHORT,
    Assign,
    Atomic,
    Body,
    Break,
    Check,
    Code,
    Custom,
    Fault,
    For,
    If,
    Let,
    Load,
    Loop,
    Store,
    Variable,
    synchronises,
)
from ..ir.dtypes import BOOL, INT32
from ..ir.effort import thread_operations
from ..ir.expressions import constant, select
from ..ir.graph import Node
from ..ir.sizes import Size, ceil_div, product
from ..language.writer import Value, expr_of, parameter, writer
from .dispatch import THREADS, Dispatch, Launch
from .extras import Int, Strided, thread, unravel, workgroup


def custom_dispatch(node: Node, custom: Custom, cuts_loops: bool) -> Dispatch:
    sizes: dict[str, Any] = {"grid": custom.grid, "count": product(custom.grid)}
    threads = math.prod(custom.workgroup) if custom.workgroup is not None else THREADS
    options = {"code": custom.code, "shape": custom.workgroup, "cuts_loops": cuts_loops}
    workgroups: Size = ceil_div(sizes["count"], threads)
    work = thread_operations(node, custom)
    launch = Launch(run, workgroups, options, threads=threads, operations=work, title=custom.code.name)
    return Dispatch(
        node.views,
        [launch],
        custom.scalars,
        sizes,
        faults=True,
        outputs=len(node.outputs),
        passes_shapes=True,
    )


def run(
    *views: Strided,
    code: Code,
    shape: tuple[int, ...] | None,
    cuts_loops: bool,
    grid: tuple[Int, ...],
    count: Int,
) -> None:
    """`shape` is the workgroup's."""
    own = writer()
    own.memories[:] = code.memories
    if shape is None:
        number = own.named("number", workgroup() * THREADS + thread())
        indices, is_real = {"grid": unravel(number, grid)}, number < count
    else:
        groups = [size // side for size, side in zip(grid, shape, strict=True)]
        group, local = (
            own.named("group", unravel(workgroup(), groups)),
            own.named("local", unravel(thread(), shape)),
        )
        points = tuple(g * side + at for g, side, at in zip(group, shape, local, strict=True))
        indices, is_real = {"grid": points, "group": group, "local": local}, True
    with own.when(is_real):
        for kind, values in indices.items():
            own.body += [Let(v, expr_of(value)) for v, value in zip(code.indices[kind], values, strict=True)]
        is_sound, site = own.declared("is_sound", BOOL, True), own.declared("site", INT32, 0)
        own.body += _guarded(code.body, is_sound, site)
        if cuts_loops:
            _notice_cut_loops(is_sound, site)
        if code.sites or cuts_loops:
            own.add(If(~is_sound.expr, [Fault(site.expr)]))


def _notice_cut_loops(is_sound: Variable, site: Variable) -> None:
    """Once Mesa has counted 65,535 rounds in a thread, it ends every loop after one. So one more is tried."""
    own = writer()
    rounds = own.declared("rounds", INT32, 0)
    two = expr_of((parameter("number") >> 31) + 2)  # which no compiler knows
    own.add(For(Variable("round", INT32), expr_of(0), two, expr_of(1), [Assign(rounds, rounds.expr + 1)]))
    with own.when(Value(rounds.expr) < 2):
        own.body += [Assign(is_sound, constant(False, BOOL)), Assign(site, expr_of(CUT_SHORT))]


def _guarded(body: Body, is_sound: Variable, site: Variable) -> Body:
    """A copy without Checks. A thread that fails one goes on, to meet its barriers and spare a branch.

    From then on it loads element 0, stores nothing where an index is checked, and leaves each `while`.
    """
    copied: Body = []
    noted, is_checked = None, False
    for statement in body:
        match statement:
            case Check(condition, number):
                if number != noted:
                    copied.append(
                        Assign(site, select(is_sound.expr, constant(noted := number, INT32), site.expr))
                    )
                copied.append(Assign(is_sound, is_sound.expr & condition))
            case Load(at=at) if is_checked:
                copied.append(replace(statement, at=select(is_sound.expr, at, 0)))
            case Atomic(Variable() as old) if is_checked:
                found, kept = Variable("old", old.dtype), Variable("old", old.dtype, is_mutable=True)
                guarded = If(is_sound.expr, [replace(statement, variable=found), Assign(kept, found.expr)])
                copied += [Let(kept, constant(0, old.dtype)), guarded, Let(old, kept.expr)]
            case Store() | Atomic() if is_checked:
                copied.append(If(is_sound.expr, [statement]))
            case _:
                inner = {
                    n: _guarded(b, is_sound, site) for n, b in vars(statement).items() if isinstance(b, list)
                }
                if isinstance(statement, Loop) and not synchronises(statement):
                    inner["body"].insert(0, If(~is_sound.expr, [Break()]))
                copied.append(replace(statement, **inner) if inner else statement)  # type: ignore[type-var]
                noted = None if inner else noted
        is_checked = isinstance(statement, Check)
    return copied
