"""Values that are known only when a kernel runs, and the statements that working with them writes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from ..ir import expressions
from ..ir.code import Assign, Body, If, Let, Memory, Statement, Variable
from ..ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType, working
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.expressions import Expr, constant
from .library import Span
from .numbers import Number, common_type, converted, is_typed, leaves, machine, mapped, rebuilt, type_of
from .operations import operation

_ON_LITERALS: dict[str, Callable[..., int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg,
    "floor_divide": lambda a, b: b and a // b, "remainder": lambda a, b: b and a % b,
}  # fmt: skip
_IDENTITIES = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1}


class Value(Number):
    __slots__ = ("dtype", "expr", "is_weak")

    def __init__(self, expr: Expr, is_weak: bool = False) -> None:
        self.expr, self.dtype, self.is_weak = expr, working(expr.dtype), is_weak

    @property
    def literal(self) -> Any:
        """Its value, if it is a constant integer."""
        return int(self.expr.value) if self.expr.op == "constant" and self.dtype.kind in "iu" else None

    def apply(self, name: str, *others: Any) -> Value:
        # Index arithmetic is full of zeros and ones, and WGSL refuses constants that overflow.
        a, b = self.literal, others[0].literal if others else 0
        if name in _ON_LITERALS and a is not None and b is not None:
            return _wrapped(_ON_LITERALS[name](*(a, b)[: 1 + len(others)]), self.dtype)
        if (name == "multiply" and 0 in (a, b)) or (name == "remainder" and b == 1):
            return _wrapped(0, self.dtype)
        if name in _IDENTITIES and b == _IDENTITIES[name]:
            return self
        if name in ("add", "multiply") and a == _IDENTITIES[name]:
            return Value(others[0].expr)
        operands = (value.expr for value in (self, *others))
        return Value(operation(name, *operands, is_builtin=writer().is_builtin))

    def cast(self, dtype: DType) -> Value:
        if self.literal is not None and dtype.kind in "iu":
            return _wrapped(self.literal, dtype)
        if dtype.shape and not self.dtype.shape:
            return Value(Expr("quad", dtype, (self.expr,)))
        cast = self.expr.cast(dtype)
        return Value(cast.cast(FLOAT32) if dtype == FLOAT16 else cast)

    def weakened(self) -> Value:
        return Value(self.expr, is_weak=True)

    def __getitem__(self, lane: int) -> Value:
        if not self.dtype.shape:
            raise InvalidArgument(f"it indexes a number of {self.dtype}; expected an array or a tuple")
        return Value(Expr("lane", working(self.dtype.base), (self.expr,), range(4)[lane]))

    def __bool__(self) -> NoReturn:
        raise Unsupported(
            "it needs a value at compile time that is known only at run time; expected a lang.Const"
        )

    __index__ = __bool__

    def __repr__(self) -> str:
        return f"a run-time {self.dtype}"


def _is_literal(expr: Expr) -> bool:
    return expr.op == "constant" or (expr.op == "quad" and all(map(_is_literal, expr.arguments)))


def _wrapped(number: int, dtype: DType) -> Value:
    return Value(constant(np.array(number % 2**64, np.uint64).astype(dtype).item(), dtype))


def select(condition: Any, a: Any, b: Any) -> Any:
    """Both are computed. They may be tuples of one structure."""
    if not isinstance(condition, Value):
        return a if condition else b
    if isinstance(a, tuple | list) and isinstance(b, tuple | list) and len(a) == len(b):
        return rebuilt(a, [select(condition, *pair) for pair in zip(a, b, strict=True)])
    dtype = common_type(a, b)
    if dtype == BOOL and (a is condition or b is condition):
        return condition if a is True else condition | b if a is condition else condition & a
    chosen = expressions.select(condition.expr, expr_of(a, dtype), expr_of(b, dtype))
    return Value(chosen, is_weak=not (is_typed(a) or is_typed(b) or writer().is_builtin))


def parameter(name: str) -> Value:
    return Value(Expr("parameter", INT32, value=name))


def expr_of(value: Any, dtype: DType | None = None) -> Expr:
    number = converted(value, type_of(value) if dtype is None else dtype)
    assert isinstance(number, Value)
    return number.expr


class Writer:
    """Collects one kernel's statements."""

    is_builtin: bool

    def __init__(self) -> None:
        self.body: Body = []
        self.memories: list[Memory] = []
        self.changing: set[Variable] = set()  # those that may yet be assigned to

    def constant(self, value: float, dtype: DType) -> Value:
        return Value(constant(value, dtype))

    def add(self, statement: Statement) -> None:
        self.body.append(statement)

    @contextmanager
    def into(self, body: Body) -> Iterator[None]:
        outer, self.body = self.body, body
        yield
        self.body = outer

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        """An `if`, for code that is run and not read."""
        body: Body = []
        with self.into(body):
            yield
        self.body += [If(condition.expr, body)] if isinstance(condition, Value) else body * bool(condition)

    def declared(self, name: str, dtype: DType, initial: Any = None) -> Variable:
        """One that can be assigned to."""
        variable = Variable(name, dtype, is_mutable=True)
        self.add(Let(variable, None if initial is None else expr_of(initial, dtype)))
        return variable

    def named(self, name: str, tree: Any) -> Any:
        """Computed here, and safe from later assignments."""

        def held(value: Any) -> Any:
            if isinstance(value, Span):
                return Span(*map(held, (value.start, value.stop, value.step)))
            if not isinstance(value, Value):
                if isinstance(memory := getattr(value, "memory", None), Memory):
                    memory.name = memory.name or name
                return value
            if _is_literal(value.expr) or value.expr.op == "parameter":
                return value
            if value.expr.op == "variable" and (variable := value.expr.value) not in self.changing:
                variable.name = variable.name or name
                return value
            self.add(Let(variable := Variable(name, value.dtype), value.expr))
            return Value(variable.expr, value.is_weak)

        return mapped(held, tree)

    def assign(self, targets: Any, values: Any) -> None:
        """All at once. The targets are values of mutable variables."""
        variables = [target.expr.value for target in leaves(targets)]
        sources = list(leaves(values))
        for number, source in enumerate(sources):
            read = (e.value for e in source.expr.walk()) if number and isinstance(source, Value) else ()
            if any(isinstance(other, Variable) and other in variables[:number] for other in read):
                sources[number] = self.named("next", source)
        for variable, source in zip(variables, sources, strict=True):
            value = expr_of(source, variable.dtype)
            if value.op != "variable" or value.value is not variable:
                self.add(Assign(variable, value))


def writer() -> Writer:
    found = machine()
    assert isinstance(found, Writer)
    return found
