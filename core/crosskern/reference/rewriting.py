"""Makes a user's kernel a Python function again, with the numbers and types of the language.

It keeps its file, its lines and its names, so a debugger shows it as it was written. Hooks are added where a
value gets a variable's type, and around calls. In a kernel with barriers, every function is a generator.
"""

import ast
import copy
from collections.abc import Collection, Iterable
from types import CodeType
from typing import Any

from ..language.capture import is_debugging
from ..language.source import Routine, position, stored

HOOKS = "__crosskern__"  # the global that has them
_CALL = "__call__"  # the local that has the key of the present call


def rewritten(routine: Routine, typed: Collection[object], is_generator: bool) -> CodeType:
    """A module that defines it. `typed` are the names and positions that have a type in some call."""
    tree = copy.deepcopy(routine.tree)
    parameters = tree.args
    for parameter in ast.walk(parameters):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    tree.decorator_list, tree.returns = [], None
    rewriter, names = _Rewriter(routine, typed, is_generator), list(routine.signature.parameters)
    start = ast.parse(f"{_CALL} = {HOOKS}.key({', '.join(names)})\n{'if False: yield' * is_generator}").body
    tree.body = [*_placed(start, tree), *rewriter.settling(names, tree), *rewriter.statements(tree.body)]
    return compile(ast.fix_missing_locations(ast.Module([tree], [])), routine.file, "exec")


def _placed(nodes: list[ast.stmt], model: ast.AST) -> list[ast.stmt]:
    for part in (part for node in nodes for part in ast.walk(node)):
        ast.copy_location(part, model)
    return nodes


def _hook(name: str, model: ast.expr, *arguments: ast.expr, keywords: Iterable[ast.keyword] = ()) -> ast.expr:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    call = ast.copy_location(ast.Call(function, list(arguments), list(keywords)), model)
    function.lineno = function.end_lineno = model.lineno
    function.col_offset = function.end_col_offset = model.col_offset
    return call


class _Rewriter(ast.NodeTransformer):
    def __init__(self, routine: Routine, typed: Collection[object], is_generator: bool) -> None:
        self._routine, self._typed, self._is_generator = routine, typed, is_generator

    def statements(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        body = []
        for node in nodes:
            body.append(self.visit(node))
            if isinstance(node, ast.Assign | ast.AugAssign) or (
                isinstance(node, ast.AnnAssign) and node.value
            ):
                body += self.settling(stored([node]), node)
        return body

    def settling(self, names: Iterable[str], model: ast.AST) -> list[ast.stmt]:
        lines = (
            f"{name} = {HOOKS}.settled({_CALL}, {name!r}, {name})" for name in names if name in self._typed
        )
        return _placed(ast.parse("\n".join(lines)).body, model)

    def _settled(self, name: Any, node: ast.expr) -> ast.expr:
        if name not in self._typed:
            return node
        return _hook("settled", node, ast.Name(_CALL, ast.Load()), ast.Constant(name), node)

    def visit_If(self, node: ast.If | ast.While) -> ast.stmt:
        node.test, node.body, node.orelse = (
            self.visit(node.test),
            self.statements(node.body),
            self.statements(node.orelse),
        )
        return node

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> ast.stmt:
        node.iter = _hook("items", node.iter, self.visit(node.iter))
        node.body = [
            *self.settling(stored([node.target]) - self._routine.counters, node.target),
            *self.statements(node.body),
        ]
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        node.value = node.value and self._settled("return", self.visit(node.value))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if is_debugging(node, self._routine):
            for inner in [part for part in ast.walk(node) if isinstance(part, ast.Call)][1:]:
                inner.func = _hook("shown", inner.func, inner.func)
            return node
        site = ast.Constant((self._routine.file, *position(node)))  # type: ignore[arg-type]
        self.generic_visit(node)
        call = _hook(
            "resume" if self._is_generator else "call",
            node,
            site,
            node.func,
            *node.args,
            keywords=node.keywords,
        )
        return ast.copy_location(ast.YieldFrom(call), node) if self._is_generator else call

    def _choice(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        return self._settled(position(node), node)

    visit_IfExp = visit_BoolOp = visit_Compare = visit_UnaryOp = visit_Subscript = _choice
