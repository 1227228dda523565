"""Scalar expressions: what a primitive computes for each element.

A float16 value is held as float32, and is rounded only by a cast or when it is stored. Integers wrap.
`max` and `min` propagate NaN. Integer division truncates, and gives 0 for a divisor of 0. `mod` is the exact
remainder of floats, with the dividend's sign. `round` takes a tie to even. `and`, `or` and `xor` take
integers or bools; `less` takes no bools. A shift takes a count of its operand's type, from 0 to below the
width, and `shr` keeps a signed integer's sign. `bitcast` takes numbers, and may alter a float16 NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeVar, Union

import numpy as np

from .dtypes import BOOL, INT64, DType, working
from .sizes import Size, Symbolic

Leaf: TypeAlias = Literal["operand", "constant", "total", "count"]
Op: TypeAlias = Literal[
    Leaf, "add", "sub", "mul", "div", "max", "min", "pow", "neg", "abs",
    "floor", "ceil", "sqrt", "exp", "erf", "tanh", "equal", "less", "select", "cast",
    "log", "log1p", "expm1", "sin", "cos", "tan", "atan",
    "round", "mod", "and", "or", "xor", "shl", "shr", "bitcast",
    "exact_div",  # of floats, correctly rounded: a GPU's "div" is not, and may take 6 / 3 to just under 2
    "muladd",  # fused or not, as is fastest: only for approximations
    "variable", "parameter", "call", "exact_add", "exact_sub", "exact_mul",  # only in kernels: see code.py
    "loose_max", "loose_exp", "byte_dot", "quotient", "remainder", "pair", "quad", "lane",
]  # fmt: skip
Like: TypeAlias = Union["Expr", float]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Expr:
    """An operation on its `arguments`, or a leaf: `value` is a constant's value or another leaf's number."""

    op: Op
    dtype: DType
    arguments: tuple[Expr, ...] = ()
    value: Any = 0

    def apply(self, op: Op, *others: Like) -> Expr:
        dtype = BOOL if op in ("equal", "less") else self.dtype
        return Expr(op, dtype, (self, *map(self.like, others)))

    def like(self, other: Like) -> Expr:
        return other if isinstance(other, Expr) else constant(other, self.dtype)

    def cast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def bits_as(self, dtype: DType) -> Expr:
        """The same bits as another type of that width."""
        return self if dtype == self.dtype else Expr("bitcast", dtype, (self,))

    def held_as(self, dtype: DType) -> Expr:
        """Like `cast`, but arithmetic in float32 becomes a float16 without being rounded yet."""
        is_arithmetic = self.op in ("add", "sub", "mul", "div", "exact_div")
        return (
            replace(self, dtype=dtype) if is_arithmetic and self.dtype == working(dtype) else self.cast(dtype)
        )

    def __add__(self, other: Like) -> Expr:
        return self.apply("add", other)

    def __sub__(self, other: Like) -> Expr:
        return self.apply("sub", other)

    def __mul__(self, other: Like) -> Expr:
        return self.apply("mul", other)

    def __truediv__(self, other: Like) -> Expr:
        return self.apply("div", other)

    def __rtruediv__(self, other: Like) -> Expr:
        return self.like(other) / self

    def __lt__(self, other: Like) -> Expr:
        return self.apply("less", other)

    def equals(self, other: Like) -> Expr:
        return self.apply("equal", other)

    def is_nan(self) -> Expr:
        return ~self.equals(self)

    def __and__(self, other: Like) -> Expr:
        return self.apply("and", other)

    def __or__(self, other: Like) -> Expr:
        return self.apply("or", other)

    def __xor__(self, other: Like) -> Expr:
        return self.apply("xor", other)

    def __invert__(self) -> Expr:
        return self.apply("xor", (~self.dtype.type(0)).item())

    def __lshift__(self, other: Like) -> Expr:
        return self.apply("shl", other)

    def __rshift__(self, other: Like) -> Expr:
        return self.apply("shr", other)

    def __neg__(self) -> Expr:
        return self.apply("neg")

    def __abs__(self) -> Expr:
        return self.apply("abs")

    def walk(self) -> Iterator[Expr]:
        """Each distinct subexpression once, after its arguments."""
        seen = {self}
        path = [(self, iter(self.arguments))]  # a chain of approximations is too deep for recursion
        while path:
            for argument in path[-1][1]:
                if argument not in seen:
                    seen.add(argument)
                    path.append((argument, iter(argument.arguments)))
                    break
            else:
                yield path.pop()[0]

    def fold(self, step: Callable[..., T]) -> T:
        """Evaluate from the leaves up, by `step(expr, *values of its arguments)`."""
        values: dict[Expr, T] = {}
        for expr in self.walk():
            values[expr] = step(expr, *(values[argument] for argument in expr.arguments))
        return values[self]

    def fold_sparingly(self, step: Callable[..., T]) -> T:
        """`fold` for large values, such as arrays: each is dropped after its last use."""
        steps = list(self.walk())
        last_reader = {argument: expr for expr in steps for argument in expr.arguments}
        live: dict[Expr, T] = {}
        for expr in steps:
            live[expr] = step(expr, *(live[argument] for argument in expr.arguments))
            for argument in set(expr.arguments):
                if last_reader[argument] is expr:
                    del live[argument]
        return live[self]

    def replacing(self, old: Expr, new: Expr) -> Expr:
        return self.fold(lambda e, *arguments: new if e is old else replace(e, arguments=arguments))

    def with_operands(self, substitute: Callable[[int], Expr]) -> Expr:
        return self.fold(
            lambda e, *arguments: (
                substitute(e.value) if e.op == "operand" else replace(e, arguments=arguments)
            )
        )

    @property
    def operands(self) -> list[int]:
        return sorted({expr.value for expr in self.walk() if expr.op == "operand"})


def operand(number: int, dtype: DType) -> Expr:
    """The element of one of the node's operands."""
    return Expr("operand", dtype, value=number)


def total(dtype: DType, number: int = 0) -> Expr:
    """What the primitive has accumulated: a sum of products, a maximum, the outcome of a fold."""
    return Expr("total", dtype, value=number)


def constant(value: float | Size, dtype: DType) -> Expr:
    if isinstance(value, Symbolic):
        return Expr("constant", INT64, value=value).cast(dtype)
    with np.errstate(over="ignore"):
        return Expr("constant", dtype, value=working(dtype).type(value))


def select(condition: Expr, if_true: Expr, if_false: Like) -> Expr:
    return Expr("select", if_true.dtype, (condition, if_true, if_true.like(if_false)))


def exact_quotient(a: Expr, b: Like) -> Expr:
    """For where an error in the last place could move a later rounding."""
    return a.apply("exact_div" if a.dtype.kind == "f" else "div", b)


def maximum(a: Expr, b: Like) -> Expr:
    return a.apply("max", b)


def minimum(a: Expr, b: Like) -> Expr:
    return a.apply("min", b)
