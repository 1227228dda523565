"""About how long a user's kernel takes, for sharing it among cores and for keeping a GPU's submits short."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from .code import Body, Code, Custom, For, If, Let, Loop, Variable
from .expressions import Expr
from .graph import Node
from .sizes import Size, derived

_ACCESS = 10  # operations that a statement on memory, or a call, is worth
_UNKNOWN_ROUNDS = 64  # of a loop that depends on data

_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max, "abs": abs,
    "less": operator.lt, "equal": operator.eq, "and": operator.and_, "or": operator.or_, "xor": operator.xor,
    "shr": operator.rshift, "cast": int, "bitcast": int, "neg": operator.neg,
    "select": lambda condition, a, b: a if condition else b,
    "floor_divide": lambda a, b: b and a // b, "remainder": lambda a, b: b and a % b,
}  # fmt: skip


def thread_operations(node: Node, custom: Custom) -> Size:
    sizes = {f"constant{number}": bits for number, bits in enumerate(custom.scalars)}
    sizes |= {
        f"size{n}_{axis}": size for n, view in enumerate(node.views) for axis, size in enumerate(view.shape)
    }
    return derived(partial(_estimate, custom.code, list(sizes)), *sizes.values())


def _estimate(code: Code, names: Sequence[str], *sizes: int) -> int:
    """For the first thread, with each loop at its first round. Of two branches the longer counts."""
    known: dict[object, int | None] = dict(zip(names, sizes, strict=True))
    known |= {variable: 0 for variables in code.indices.values() for variable in variables}

    def value(expr: Expr, *arguments: int | None) -> int | None:
        if expr.dtype.kind == "f" or None in arguments:
            return None
        if not arguments:
            return int(expr.value) if expr.op == "constant" else known.get(expr.value)
        function = _ON_INTEGERS.get(expr.value.name if expr.op == "call" else expr.op)
        return function and function(*arguments)

    def operations(body: Body) -> int:
        total = 0
        for statement in body:
            steps = [step for root in statement.expressions for step in root.walk() if step.arguments]
            total += len(steps) + _ACCESS * (
                hasattr(statement, "memory") + sum(s.op == "call" for s in steps)
            )
            match statement:
                case Let(Variable(is_mutable=False) as variable, Expr() as expr):
                    known[variable] = expr.fold(value)
                case If(_, then, otherwise):
                    total += max(operations(then), operations(otherwise))
                case Loop(inner):
                    total += _UNKNOWN_ROUNDS * operations(inner)
                case For(counter, start, stop, _, inner):
                    known[counter], end = (first := start.fold(value)), stop.fold(value)
                    rounds = _UNKNOWN_ROUNDS if first is None or end is None else max(end - first, 1)
                    total += rounds * (operations(inner) + 1)
        return total

    return min(operations(code.body) + 1, 2**31)
