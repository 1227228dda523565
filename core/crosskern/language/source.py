"""A Python function as the language reads it: its syntax tree, and the names that it takes from outside."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import os
import sys
import threading
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..ir.code import Line
from ..ir.errors import Unsupported

# Held to parse, which Python 3.11 cannot do in two threads at once, and to compile a user's kernel.
lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@dataclass(eq=False, repr=False)
class Routine:
    """It pickles whole, so that it needs no file where it arrives."""

    file: str
    tree: ast.FunctionDef
    lines: dict[int, str]
    signature: inspect.Signature
    outside: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.tree.name

    def line(self, number: int) -> Line:
        return Line(self.file, number, self.lines.get(number, "").strip())

    @cached_property
    def own_names(self) -> set[str]:
        return {*self.signature.parameters, *stored(self.tree.body)}

    @cached_property
    def attributes(self) -> set[str]:
        return {node.attr for node in ast.walk(self.tree) if isinstance(node, ast.Attribute)}

    @cached_property
    def counters(self) -> set[str]:
        """The names that are never read, or only in the loops that alone bind them. They need no one type."""
        others: set[str] = set(self.signature.parameters)

        def visit(node: ast.AST, bound: set[str]) -> None:
            if isinstance(node, ast.For):
                visit(node.iter, bound)
                others.update(bound & stored([node.target]))
                for statement in node.body:
                    visit(statement, bound | stored([node.target]))
            elif isinstance(node, ast.Name):
                if node.id not in bound or isinstance(node.ctx, ast.Store):
                    others.add(node.id)
            elif not isinstance(node, ast.ListComp | ast.GeneratorExp) or not bound:
                for child in ast.iter_child_nodes(node):
                    visit(child, bound | _comprehended(node))

        visit(self.tree, set())
        return self.own_names - others.intersection(node.id for node in self._reads)

    @cached_property
    def _facts(self) -> dict[ast.AST, tuple[set[str], set[str]]]:
        return {}

    def names_around(self, node: ast.stmt) -> tuple[set[str], set[str]]:
        """Those that the statement assigns to, and those that are read outside it."""
        if node not in self._facts:
            inside = set(ast.walk(node))
            outside = (n for n in self._reads if n not in inside)
            self._facts[node] = stored([node]) - self.counters, {n.id for n in outside} - self.counters
        return self._facts[node]

    @cached_property
    def _reads(self) -> list[ast.Name]:
        updated = {node.target for node in ast.walk(self.tree) if isinstance(node, ast.AugAssign)}
        names = (node for node in ast.walk(self.tree) if isinstance(node, ast.Name))
        return [node for node in names if isinstance(node.ctx, ast.Load) or node in updated]


def _comprehended(node: ast.AST) -> set[str]:
    return stored(generator.target for generator in getattr(node, "generators", ()))


def stored(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that they bind in their own scope."""

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
        elif not isinstance(node, ast.ListComp | ast.GeneratorExp):
            for child in ast.iter_child_nodes(node):
                yield from names(child)

    return {name for node in nodes for name in names(node)}


def position(node: ast.expr) -> tuple[object, ...]:
    """Stands for an expression's value as a name does for a variable's."""
    return type(node).__name__, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    with lock:
        [definition] = ast.parse("def function(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = node.args, [ast.copy_location(ast.Return(node.body), node)]
    return ast.copy_location(definition, node)


@lru_cache(32)
def _definitions(text: str) -> dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]]:
    """By their first line and name, as their code has those."""
    found: dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(part.lineno for part in node.decorator_list)]), node.name] = [node]
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found


def _holds(node: Any, code: CodeType) -> bool:
    """Whether all the code comes from this lambda's body. Nested ones may agree; the innermost is right."""
    spans = [((top, left), (bottom, right)) for top, bottom, left, right in code.co_positions() if right]
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


class Text(NamedTuple):
    file: str
    tree: ast.FunctionDef
    lines: dict[int, str]


def fingerprint(code: CodeType) -> Hashable:
    """Equal for a function and the copy that cloudpickle makes of it, which may have lost its file's name."""
    constants = (fingerprint(part) if isinstance(part, CodeType) else repr(part) for part in code.co_consts)
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return code.co_firstlineno, code.co_code, names, *constants


def _text(function: FunctionType) -> Text:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    try:
        with lock:
            found = _definitions("".join(lines)).get((code.co_firstlineno, code.co_name), [])
        [node] = [node for node in found if _holds(node, code)][-1:] if found[1:] else found
    except (SyntaxError, ValueError):
        raise Unsupported(
            f"the source of {function.__name__} is not in {code.co_filename}, line {code.co_firstlineno}; "
            "expected a plain `def` in a file or a notebook's cell"
        ) from None
    tree = as_definition(node)
    return Text(
        code.co_filename, tree, dict(enumerate(lines[tree.lineno - 1 : tree.end_lineno], tree.lineno))
    )


def read(function: FunctionType, text: Text | None = None) -> Routine:
    """Its `outside` follows the function's globals and closure."""
    file, tree, numbered = text or _text(function)
    declared = inspect.signature(function, follow_wrapped=False).parameters.values()
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in declared])
    outside = ChainMap(_Closure(function), function.__globals__, vars(builtins))
    return Routine(file, tree, numbered, signature, outside)


class _Closure(dict[str, Any]):
    """A cell may be filled after the function is made."""

    def __init__(self, function: FunctionType) -> None:
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def __missing__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None
