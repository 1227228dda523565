"""Evaluates Python's expressions, partly at compile time and partly by writing the IR."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..ir.code import Body, If, Line
from ..ir.errors import InvalidArgument, Unsupported
from .numbers import (
    Array,
    cast,
    common_type,
    converted,
    is_number,
    is_typed,
    leaves,
    negation,
    rebuilt,
    truth,
)
from .source import Routine, position
from .writer import Value, Writer, select

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.MatMult: operator.matmul,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip


@dataclass(frozen=True)
class Unset:
    """What a name stands for where it cannot be read."""

    reason: str = "may have no value here; give it one before the `if` or the loop"


UNSET = Unset()


@dataclass
class Frame:
    """One call of a function, or one comprehension."""

    routine: Routine
    parent: Frame | None = None  # in which it was defined
    key: Hashable = None
    names: dict[str, Any] = field(default_factory=dict)
    pinned: set[str] = field(default_factory=set)  # those that stand for mutable variables just now
    line: int = 0


class Evaluator(Writer, ABC):
    def __init__(self) -> None:
        super().__init__()
        self.frames: list[Frame] = []

    @abstractmethod
    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Any: ...

    def typed(self, name: Hashable, value: Any) -> Any:
        """The value as a variable holds it. An expression that chooses among values counts as one too."""
        return value

    def outside(self, name: str) -> Any:
        return self.frame.routine.outside[name]

    def attribute(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    def item(self, owner: Any, index: Any, node: ast.expr) -> Any:
        is_chosen = isinstance(owner, tuple | list) and isinstance(index, Value)
        return chosen(owner, index) if is_chosen else owner[index]

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def line(self) -> Line:
        return self.frame.routine.line(self.frame.line)

    def value(self, node: ast.expr) -> Any:
        return getattr(self, "_" + type(node).__name__)(node)

    def test(self, node: ast.expr) -> Any:
        """Its truth, for which the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            return self._connected(isinstance(node.op, ast.And), [partial(self.test, n) for n in node.values])
        return truth(self.value(node))

    def merged(self, name: str, ends: Sequence[tuple[Body, Any]]) -> Any:
        """One value for where some paths meet, of which each has its own. Each body gets an assignment."""
        first, *others = values = [value for _, value in ends]
        if not any(isinstance(leaf, Value) for leaf in leaves(first)) and all(
            _same(first, v) for v in others
        ):
            return first
        if all(isinstance(value, tuple | list) and len(value) == len(first) for value in values):
            columns = ([(body, value[place]) for body, value in ends] for place in range(len(first)))
            return rebuilt(first, [self.merged(name, column) for column in columns])
        if not all(map(is_number, values)):
            raise Unsupported(
                f"it chooses at run time among {', '.join(map(repr, values))}; expected numbers"
            )
        is_weak = not (self.is_builtin or any(map(is_typed, values)))
        result = Value(self.declared(name, common_type(*values)).expr, is_weak)
        for body, value in ends:
            with self.into(body):
                self.assign(result, cast(value, result.dtype) if is_weak else value)
        return result

    def _either(self, condition: Any, *branches: Callable[[], Any]) -> Any:
        """Only the branch that is taken has its effects."""
        if not isinstance(condition, Value):
            return branches[not condition]()
        choice, ends = If(condition.expr), []
        for body, branch in zip(choice.bodies, branches, strict=True):
            with self.into(body):
                ends.append((body, branch()))
        if not any(choice.bodies) and all(is_number(leaf) for _, end in ends for leaf in leaves(end)):
            return select(condition, ends[0][1], ends[1][1])
        result = self.merged("", ends)
        self.add(choice)
        return result

    def _connected(self, is_and: bool, operands: Sequence[Callable[[], Any]]) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        branches = [lambda: self._connected(is_and, operands[1:]), lambda: first]
        return self._either(truth(first), *(branches if is_and else branches[::-1]))

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            items += list(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
        return items

    def applied(self, node: ast.expr | ast.stmt, op: ast.AST, *operands: Any) -> Any:
        self.frame.line = node.lineno
        return OPERATORS[type(op)](*operands)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        frame: Frame | None = self.frame
        while frame and node.id not in frame.names:
            frame = frame.parent
        if frame and not isinstance(found := frame.names[node.id], Unset):
            return found
        self.frame.line = node.lineno
        if frame or node.id in self.frame.routine.own_names:
            raise InvalidArgument(f"{node.id} {(found if frame else UNSET).reason}")
        try:
            return self.outside(node.id)
        except KeyError:
            raise InvalidArgument(f"{node.id} is not defined") from None

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.value(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.value(node.value), self.value(node.slice)
        self.frame.line = node.lineno
        return self.item(owner, index, node)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.applied(node, node.op, self.value(node.left), self.value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.typed(position(node), negation(self.test(node.operand)))
        return self.applied(node, node.op, self.value(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        operands = [partial(self.value, operand) for operand in node.values]
        return self.typed(position(node), self._connected(isinstance(node.op, ast.And), operands))

    def _Compare(self, node: ast.Compare) -> Any:
        sides = [self.value(node.left)]

        def compared(op: ast.cmpop, right: ast.expr) -> Any:
            sides.append(self.value(right))
            return self.applied(node, op, *sides[-2:])

        links = [partial(compared, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self.typed(position(node), self._connected(True, links)) if links[1:] else links[0]()

    def _IfExp(self, node: ast.IfExp) -> Any:
        branches = (lambda: self.value(node.body)), (lambda: self.value(node.orelse))
        return self.typed(position(node), self._either(self.test(node.test), *branches))

    def _Call(self, node: ast.Call) -> Any:
        function, arguments = self.value(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            keywords |= {keyword.arg: self.value(keyword.value)} if keyword.arg else self.value(keyword.value)
        self.frame.line = node.lineno
        return self.call(function, *arguments, **keywords)

    def _Lambda(self, node: ast.Lambda) -> Any:
        return self.closure(node)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        def items(generators: list[ast.comprehension]) -> Iterator[Any]:
            if not generators:
                yield self.value(node.elt)
                return
            for item in self.value(generators[0].iter):
                self.bind(generators[0].target, item)
                if all(map(self.value, generators[0].ifs)):
                    yield from items(generators[1:])

        self.frames.append(Frame(self.frame.routine, self.frame, line=node.lineno))
        found = list(items(node.generators))
        self.frames.pop()
        return found

    _GeneratorExp = _ListComp


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (type(a) is type(b) and not isinstance(a, Value | Array) and repr(a) == repr(b))


def chosen(items: Sequence[Any], index: Value) -> Any:
    """The item at an index that is known only at run time, and is in range."""
    if all(isinstance(item, tuple | list) and len(item) == len(items[0]) for item in items):
        return rebuilt(items[0], [chosen(column, index) for column in zip(*items, strict=True)])
    if any(map(is_typed, items)):  # a literal takes the type of them all, and not its neighbour's
        items = [converted(item, common_type(*items)) for item in items]

    def among(start: int, stop: int) -> Any:
        if (middle := (start + stop) // 2) == start:
            return items[start]
        return select(index < middle, among(start, middle), among(middle, stop))

    return among(0, len(items))
