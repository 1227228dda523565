"""Fixes what a user's kernel takes from outside, and refuses the syntax that the language lacks."""

import ast
import builtins
import enum
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np

from ..ir.errors import InvalidArgument, Unsupported
from . import intrinsics, source
from .library import meaning
from .numbers import LITERALS, cast, mapped, rebuilt
from .source import Routine

T = TypeVar("T")

CALLABLE = "expected math, crosskern.lang or a plain function"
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


class Outline(SimpleNamespace):
    """A module or an object, with only those of its attributes that the kernel's functions name."""

    def __bool__(self) -> NoReturn:
        raise Unsupported("a kernel cannot test an object; expected one of its attributes, or `is None`")


class Table(tuple[Any, ...]):
    """A small NumPy array that a kernel closes over."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(self[0].shape if len(self) and isinstance(self[0], Table) else ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            found = super().__getitem__(index)
            return Table(found) if isinstance(index, slice) else found
        return self[index[0]][index[1:]] if len(index) > 1 else self[index[0]]

    def __bool__(self) -> NoReturn:
        raise InvalidArgument("it tests a table; expected one of its elements")

    def __repr__(self) -> str:
        return f"the table {super().__repr__()}"


def _table(array: Any) -> Any:
    """Its elements are literals, unless int32 could not stand for their type."""
    is_typed = array.dtype in ("u4", "u8") or (array.dtype == "i8" and (array != array.astype("i4")).any())

    def nested(part: Any) -> Any:
        return Table(map(nested, part)) if part.ndim else part[()] if is_typed else part.item()

    return nested(array)


class Capture:
    """Each function is read once."""

    def __init__(
        self, attributes: Iterable[str] = (), texts: Iterable[tuple[Hashable, source.Text]] = ()
    ) -> None:
        self.attributes = set(attributes)  # that any of the functions names, since they pass objects on
        self._routines: dict[FunctionType, Routine] = {}
        self._texts = dict(texts)  # for a worker that is sent a function as a Const, and has not its file

    def copy(self) -> "Capture":
        """One that pickles, since it has read no function yet."""
        with source.lock:
            texts = {
                source.fingerprint(function.__code__): source.Text(found.file, found.tree, found.lines)
                for function, found in self._routines.items()
            }
            return Capture(self.attributes, [*self._texts.items(), *texts.items()])

    def kernel(self, function: FunctionType, live: Routine) -> Routine:
        """`live` is the function as it was read earlier."""
        return self._in_full(lambda: self._routine(function, live))

    def constants(self, values: dict[str, Any]) -> dict[str, Any]:
        return self._in_full(lambda: {name: self._fixed(value) for name, value in values.items()})

    def _in_full(self, capture: Callable[[], T]) -> T:
        """Again, while it finds functions that name more attributes."""
        with source.lock:
            earlier = len(self._routines)
            while True:
                known, found = len(self.attributes), capture()
                if len(self.attributes) == known:
                    return found
                self._routines = dict(islice(self._routines.items(), earlier))

    def _routine(self, function: FunctionType, live: Routine | None = None) -> Routine:
        if function not in self._routines:
            live = live or source.read(function, self._texts.get(source.fingerprint(function.__code__)))
            outside: dict[str, Any] = {}
            self._routines[function] = routine = replace(live, outside=outside)
            self.attributes |= live.attributes
            nodes = [node for statement in live.tree.body for node in ast.walk(statement)]
            for name in {node.id for node in nodes if isinstance(node, ast.Name)} - live.own_names:
                try:
                    outside[name] = self._fixed(live.outside[name])
                except KeyError:
                    continue
            routine.signature = live.signature.replace(
                parameters=[
                    p if p.default is p.empty else p.replace(default=self._fixed(p.default))
                    for p in live.signature.parameters.values()
                ]
            )
        return self._routines[function]

    def _fixed(self, value: Any, depth: int = 0) -> Any:
        """As plain data that pickles."""
        if type(value) in LITERALS or value is None or isinstance(value, str | np.dtype | enum.Enum):
            return value
        if isinstance(value, np.generic):
            return value.item() if value.dtype == "f8" else value
        if isinstance(value, tuple | list | range | set | frozenset):
            items = [self._fixed(item, depth) for item in value]
            return rebuilt(value, items) if isinstance(value, tuple) else tuple(items)
        if isinstance(value, np.ndarray):
            reason = f"an array of {value.size:,} elements comes from outside; expected it as an input"
            return _table(value) if value.size <= _MOST_ELEMENTS else Foreign(reason)
        if is_callable(value) or _is_builtin(value):
            return value
        if isinstance(value, FunctionType) and not _is_a_librarys(value):
            try:
                return self._routine(value)
            except Unsupported as error:
                return Foreign(str(error))
        if callable(value) and not isinstance(value, type):
            return Foreign(
                f"a kernel cannot call {getattr(value, '__name__', type(value).__name__)}; {CALLABLE}"
            )
        if depth == _DEEPEST:
            return Foreign(f"a kernel cannot reach more than {_DEEPEST} levels into an object or a dict")
        if isinstance(value, dict):
            return {key: self._fixed(item, depth + 1) for key, item in value.items()}
        found = {name: getattr(value, name) for name in sorted(self.attributes) if hasattr(value, name)}
        return Outline(**{name: self._fixed(item, depth + 1) for name, item in found.items()})


def is_callable(function: Any) -> bool:
    """Whether it is one of the language's own."""
    is_lang = isinstance(function, FunctionType) and function.__module__ == intrinsics.__name__
    return is_lang or meaning(function) is not None or any(function is other for other in DEBUGGING)


def _is_builtin(value: Any) -> bool:
    """Such as `str` and `round`, which only the arguments of a `print` may call."""
    return callable(value) and getattr(builtins, str(getattr(value, "__name__", "")), None) is value


def _is_a_librarys(function: FunctionType) -> bool:
    package = str(function.__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and function.__code__.co_filename.startswith(
        sys.base_prefix
    )
    return package in ("numpy", "crosskern") or is_standard


def with_types(value: Any) -> Any:
    """A captured value in a running kernel, where NumPy's scalars are typed numbers."""

    def typed(leaf: Any) -> Any:
        if isinstance(leaf, Outline):
            return Outline(**with_types(vars(leaf)))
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
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Name | ast.Attribute | ast.Compare):
            yield line, "a statement that does nothing"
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
