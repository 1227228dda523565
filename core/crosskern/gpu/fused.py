"""A primitive's expression inside a built-in kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ..ir.code import (
    For,
    Function,
    Variable,
)
from ..ir.dtypes import FLOAT32, INT32, DType, working
from ..ir.expressions import Expr
from ..ir.formulas import Formula
from ..language.evaluator import chosen
from ..language.reader import Each
from ..language.writer import Value, expr_of, parameter, writer
from .extras import Int, Place, Scalar, Scratch, Strided, Strip

_ROUTINES = ("pow", "mod", "exact_div")  # operations that take many instructions


def each(count: int, formula: Fused | None = None) -> Iterable[Int]:
    """A range that is unrolled, unless the device is `compact` and the body more than a short `formula`."""
    return Each(count, formula is None or formula.is_long) if count > 1 else tuple(range(count))  # type: ignore[return-value]


def is_long(formula: Formula) -> bool:
    """Whether its code is too long for a `compact` kernel to repeat."""
    return len(formula) > 12 or any(step.op in _ROUTINES or step.dtype.itemsize == 8 for step in formula)


@dataclass(frozen=True, eq=False)
class Fused:
    """A primitive's expression, which fusion may have made long. It reads the node's operands."""

    name: str
    formula: Formula
    views: Sequence[Strided]
    is_compact: bool

    @property
    def dtype(self) -> DType:
        return working(self.formula[-1].dtype)

    @property
    def is_long(self) -> bool:
        return is_long(self.formula)

    @property
    def read(self) -> list[int]:
        """The numbers of its operands."""
        return sorted({step.number for step in self.formula if step.op == "operand"})

    @property
    def read_views(self) -> list[Strided]:
        return [self.views[number] for number in self.read]

    def operands(self, place: Place) -> dict[int, Strip]:
        return {number: self.views[number][place] for number in self.read}

    def __call__(self, place: Place, *totals: Strip, count: Int = None) -> Strip:
        return self.of_strips(self.operands(place), *totals, count=count)

    def at(self, index: tuple[Int, ...], total: Scalar) -> Scalar:
        """For one element."""
        return self.of_lane(0, {number: [self.views[number][index]] for number in self.read}, [total])

    def of_strips(self, operands: Any, *totals: Strip, count: Int = None) -> Strip:
        lanes = self.views[-1].lanes
        if not (self.is_compact and self.is_long and lanes > 1):
            values = [self.of_lane(lane, operands, *totals, count=count) for lane in range(lanes)]
            return list(writer().named(self.name, values))
        results, lane = Scratch(False, lanes, self.dtype), Variable("lane", INT32)
        loop = For(lane, expr_of(0), expr_of(lanes), expr_of(1), unrolled=True, is_long=True)
        with writer().into(loop.body):
            results[Value(lane.expr)] = self.of_lane(Value(lane.expr), operands, *totals, count=count)
        writer().add(loop)
        return [results[lane] for lane in range(lanes)]

    def of_lane(self, lane: Int, operands: Any, *totals: Strip, count: Int = None) -> Scalar:
        """A strip of one element serves every lane."""

        def argument(op: str, number: int) -> Expr:
            strip = [count] if op == "count" else (operands if op == "operand" else totals)[number]
            return expr_of(chosen(strip, lane) if isinstance(lane, Value) else strip[lane % len(strip)])

        function, leaves = _as_function(self.name, self.formula)
        arguments = tuple(argument(*leaf) for leaf in leaves)
        if function.result.op == "variable":
            return Value(arguments[0])
        return Value(Expr("call", self.dtype, arguments, function))


@lru_cache(256)
def _as_function(name: str, formula: Formula) -> tuple[Function, list[tuple[str, int]]]:
    """And which operand, total or count each of its parameters is."""
    parameters: dict[tuple[str, int], Variable] = {}
    steps: list[Expr] = []
    for op, dtype, positions, number in formula:
        if op in ("operand", "total", "count"):
            own = Variable(op, INT32 if op == "count" else working(dtype))
            variable = parameters.setdefault((op, number), own)
            steps.append(
                variable.expr.cast(FLOAT32) if op == "count" else replace(variable.expr, dtype=dtype)
            )
        elif op == "constant":
            steps.append(_from_bits(number, dtype))
        else:
            arguments = tuple(steps[place] for place in positions)
            if op == "bitcast":  # a float16 may be held as a float32
                arguments = (arguments[0].cast(formula[positions[0]].dtype),)
            steps.append(Expr(op, dtype, arguments))
    return Function(name, tuple(parameters.values()), steps[-1]), list(parameters)


def _from_bits(number: int, dtype: DType) -> Expr:
    word = parameter(f"constant{number}").expr
    if dtype.itemsize == 8:
        return Expr("pair", dtype, (word, parameter(f"high{number}").expr))
    return word.bits_as(FLOAT32) if dtype.kind == "f" else word.cast(dtype)
