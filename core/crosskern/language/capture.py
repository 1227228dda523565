"""Fixes what a user's kernel takes from outside, and refuses the syntax that the language lacks."""

import ast
import enum
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..ir.errors import Unsupported
from . import intrinsics, source
from .library import meaning
from .numbers import LITERALS, cast, mapped, rebuilt
from .source import Routine

DEBUGGING = (print, breakpoint)  # only `reference` calls them
_MOST_ELEMENTS = 256  # of an array that a kernel closes over
_DEEPEST = 4  # of attributes, as in `package.module.settings.tile`

_SYNTAX = (
    ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass, ast.If, ast.For, ast.While, ast.Break,
    ast.Continue, ast.Return, ast.Name, ast.Constant, ast.Tuple, ast.Starred, ast.Attribute, ast.Subscript,
    ast.Slice, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp,
    ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop,
)  # fmt: skip
_WORDS = {
    "ListComp": "a comprehension", "SetComp": "a comprehension", "DictComp": "a comprehension",
    "GeneratorExp": "a generator", "List": "a list", "Dict": "a dict", "Set": "a set",
    "FunctionDef": "a nested `def`", "ClassDef": "`class`", "NamedExpr": "`:=`", "ImportFrom": "`import`",
    "Delete": "`del`", "YieldFrom": "`yield`", "JoinedStr": "an f-string",
}  # fmt: skip


@dataclass(frozen=True)
class Foreign:
    """Something that a kernel names but cannot use."""

    reason: str

    def refuse(self, *_: Any) -> NoReturn:
        raise Unsupported(self.reason)

    __getitem__ = __bool__ = refuse


class Table(tuple[Any, ...]):
    """A small NumPy array that a kernel closes over."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(self[0].shape if self and isinstance(self[0], Table) else ())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            return super().__getitem__(index)
        return self[index[0]][index[1:]] if len(index) > 1 else self[index[0]]


def _table(array: Any) -> Any:
    return (
        Table(map(_table, array))
        if array.ndim
        else array[()]
        if array.dtype in ("u4", "u8")
        else array.item()
    )


class Capture:
    """Each function is read once."""

    def __init__(self) -> None:
        self._routines: dict[FunctionType, Routine] = {}

    def routine(self, function: FunctionType, live: Routine | None = None) -> Routine:
        """`live` is the function as it was read earlier."""
        if function not in self._routines:
            live, outside = live or source.read(function), dict[str, Any]()
            self._routines[function] = routine = replace(live, outside=outside)
            nodes = [node for statement in live.tree.body for node in ast.walk(statement)]
            attributes = live.attributes
            for name in {node.id for node in nodes if isinstance(node, ast.Name)} - live.own_names:
                try:
                    outside[name] = self.fixed(live.outside[name], attributes)
                except KeyError:
                    continue
            routine.signature = live.signature.replace(
                parameters=[
                    p if p.default is p.empty else p.replace(default=self.fixed(p.default, attributes))
                    for p in live.signature.parameters.values()
                ]
            )
        return self._routines[function]

    def fixed(self, value: Any, attributes: set[str], depth: int = 0) -> Any:
        """As plain data that pickles. Of a module or an object, only these attributes are kept."""
        if type(value) in LITERALS or value is None or isinstance(value, str | np.dtype | enum.Enum):
            return value
        if isinstance(value, np.generic):
            return value.item() if value.dtype == "f8" else value
        if isinstance(value, tuple | list | range):
            items = [self.fixed(item, attributes, depth) for item in value]
            return rebuilt(value, items) if isinstance(value, tuple) else tuple(items)
        if isinstance(value, dict):
            return {
                key: self.fixed(item, attributes, depth + 1)
                for key, item in value.items()
                if depth < _DEEPEST
            }
        if isinstance(value, np.ndarray):
            reason = f"an array of {value.size:,} elements comes from outside; expected it as an input"
            return _table(value) if value.size <= _MOST_ELEMENTS else Foreign(reason)
        if is_callable(value):
            return value
        if isinstance(value, FunctionType) and not _is_a_librarys(value):
            try:
                return self.routine(value)
            except Unsupported as error:
                return Foreign(str(error))
        if (callable(value) and not isinstance(value, type)) or depth == _DEEPEST:
            return Foreign(f"a kernel cannot call {getattr(value, '__name__', type(value).__name__)}")
        found = {name: getattr(value, name) for name in attributes if hasattr(value, name)}
        return SimpleNamespace(**{n: self.fixed(item, attributes, depth + 1) for n, item in found.items()})


def is_callable(function: Any) -> bool:
    """Whether it is one of the language's own."""
    is_lang = isinstance(function, FunctionType) and function.__module__ == intrinsics.__name__
    return is_lang or meaning(function) is not None or any(function is other for other in DEBUGGING)


def _is_a_librarys(function: FunctionType) -> bool:
    package = str(function.__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and function.__code__.co_filename.startswith(
        sys.base_prefix
    )
    return package in ("numpy", "crosskern") or is_standard


def with_types(value: Any) -> Any:
    """A captured value in a running kernel, where NumPy's scalars are typed numbers."""

    def typed(leaf: Any) -> Any:
        if isinstance(leaf, SimpleNamespace):
            return SimpleNamespace(**with_types(vars(leaf)))
        if isinstance(leaf, dict):
            return {key: with_types(item) for key, item in leaf.items()}
        return cast(leaf.item(), leaf.dtype) if isinstance(leaf, np.generic) else leaf

    return mapped(typed, value)


def require_known_syntax(routine: Routine) -> None:
    def problems(node: ast.AST) -> Iterator[tuple[int, str]]:
        kind, line = type(node).__name__, getattr(node, "lineno", 0)
        if not isinstance(node, _SYNTAX):
            yield line, _WORDS.get(kind, f"`{kind.lower()}`")
        elif isinstance(node, ast.For | ast.While) and node.orelse:
            yield line, "`else` after a loop"
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield line, "assignment to an attribute"
        elif isinstance(node, ast.keyword) and node.arg is None:
            yield line, "`**` in a call"
        elif not is_debugging(node, routine):
            for child in ast.iter_child_nodes(node):
                yield from () if child is getattr(node, "annotation", None) else problems(child)

    for line, what in (problem for statement in routine.tree.body for problem in problems(statement)):
        raise Unsupported(f"a kernel cannot have {what}, in {routine.line(line)}")


def is_debugging(node: ast.AST, routine: Routine) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return False
    return node.func.id in ("print", "breakpoint") and routine.outside.get(node.func.id) in DEBUGGING
