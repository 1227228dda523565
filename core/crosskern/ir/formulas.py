"""Expressions as backends compile them: hashable, without their constants, and in fewer operations."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .approximations import APPROXIMATIONS
from .dtypes import FLOAT32, DType, working
from .expressions import Expr, Op, select
from .sizes import Size, Symbolic, key


class Instruction(NamedTuple):
    op: Op
    dtype: DType
    arguments: tuple[int, ...]  # positions of earlier instructions
    number: int  # of the operand, total or constant


Formula: TypeAlias = tuple[Instruction, ...]


class Constants:
    """Takes the constants out of expressions, so that one kernel serves all their values."""

    def __init__(self) -> None:
        self.bits: list[Size] = []  # each as it lies in memory, in the low end of an int64

    def formula(self, root: Expr) -> Formula:
        """The expression as a hashable list of instructions, of which the last is the result."""
        positions = {expr: position for position, expr in enumerate(simplified(root).walk())}
        return tuple(
            Instruction(e.op, e.dtype, tuple(positions[a] for a in e.arguments), self._number(e))
            for e in positions
        )

    def _number(self, expr: Expr) -> int:
        if expr.op != "constant":
            return int(expr.value)
        value = expr.value
        self.bits.append(value if isinstance(value, Symbolic) else int(value.view(f"i{value.itemsize}")))
        return len(self.bits) - 1


def simplified(root: Expr) -> Expr:
    """In the operations that backends have."""
    return root.fold(_simplified)


def _simplified(expr: Expr, *arguments: Expr) -> Expr:
    if expr.op in APPROXIMATIONS and working(expr.dtype) == FLOAT32:
        value = APPROXIMATIONS[expr.op](arguments[0].cast(FLOAT32))
        return value if expr.dtype == FLOAT32 else (value * 1).held_as(expr.dtype)  # without rounding it
    # Against a constant that is a number, as in relu, one comparison is enough to keep NaN.
    if expr.op in ("max", "min") and expr.dtype.kind == "f" and arguments[1].op == "constant":
        value, bound = arguments
        if not np.isnan(bound.value):
            return select(value < bound if expr.op == "max" else bound < value, bound, value)
    return replace(expr, arguments=arguments)


def spelling(expr: Expr) -> object:
    """Equal for expressions that compute the same in the same way."""
    constants = Constants()
    return constants.formula(expr), *map(key, constants.bits)
