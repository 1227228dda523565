"""Python's operators on what is not a number, where Python would give a user's kernel a misleading answer.

To Python a run-time number is an object that is never `True` and never equals a tuple, a table is a tuple
that `*` repeats, and an object from outside is a copy.
"""

import ast
import enum
import operator
from functools import reduce
from typing import Any

from ..ir.errors import InvalidArgument, Unsupported
from .capture import Foreign, Outline, Table
from .library import Span
from .numbers import Array, Number, is_number, leaves, negation
from .source import Routine


def require_meaning(op: ast.AST, operands: tuple[Any, ...]) -> None:
    if isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq) and any(part is None for part in operands):
        return
    if isinstance(op, ast.Is | ast.IsNot):
        if any(isinstance(leaf, Number) for leaf in leaves(operands)):
            raise InvalidArgument("`is` gets a number that is known only at run time; expected `==`")
    else:
        for operand in operands[:1] if isinstance(op, ast.In | ast.NotIn) else operands:
            if isinstance(operand, Array | Table):
                raise InvalidArgument(f"an operator gets {operand!r}; expected one of its elements")
    if not isinstance(op, ast.Mult | ast.Eq | ast.NotEq | ast.In | ast.NotIn | ast.Is | ast.IsNot):
        _require_no_tuple_beside_a_number(operands)
    for leaf in leaves(operands) if isinstance(op, ast.cmpop) else operands:
        if isinstance(leaf, Foreign):
            leaf.refuse()
        if isinstance(leaf, Outline | Routine):
            raise Unsupported("an operator gets an object or a function; expected numbers, strings or enums")
        if isinstance(leaf, Span) or (isinstance(leaf, range) and not isinstance(op, ast.In | ast.NotIn)):
            raise Unsupported("an operator gets a range; expected comparisons of its bounds")


def _require_no_tuple_beside_a_number(operands: tuple[Any, ...]) -> None:
    if any(map(is_number, operands)) and any(isinstance(operand, tuple) for operand in operands):
        raise InvalidArgument(
            "an operator gets a tuple and a number; expected one of its items, as in `(i,) = lang.index()`"
        )


def is_for_run_time(op: ast.AST, operands: tuple[Any, ...]) -> bool:
    """Whether it is an `==` or an `in`, or the opposite, that `matches` must work out."""
    if all(map(is_number, operands)):
        return False
    is_match = isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn)
    return is_match and any(isinstance(leaf, Number) for leaf in leaves(operands))


def matches(op: ast.AST, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Eq | ast.NotEq):
        found = _equal(left, right)
    elif isinstance(right, tuple):
        found = reduce(operator.or_, (_equal(left, item) for item in right), False)
    else:
        raise Unsupported(f"`in` gets {right!r}; expected a tuple, or comparisons such as `0 <= i < n`")
    return negation(found) if isinstance(op, ast.NotEq | ast.NotIn) else found


def _equal(a: Any, b: Any) -> Any:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and reduce(operator.and_, map(_equal, a, b), True)
    are_numbers = all(is_number(side) or side is None or isinstance(side, enum.IntEnum) for side in (a, b))
    if not are_numbers and any(isinstance(leaf, Number) for leaf in leaves((a, b))):
        raise InvalidArgument(f"it compares {a!r} with {b!r}; expected two numbers, or two tuples")
    return a == b
