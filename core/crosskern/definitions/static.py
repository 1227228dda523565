"""Evaluates the part of a graph that a static input comes from, keeping free dimensions symbolic."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import INT32, INT64, Array
from ..ir.expressions import Expr
from ..ir.graph import Node
from ..ir.primitives import Concat, Gather, Map
from ..ir.sizes import Size, is_fixed
from ..ir.views import Buffer, View
from ..reference.backend import Memory
from ..reference.primitives import compute
from ..reference.scalars import operate


def _truncated(a: Size, b: Size) -> Size:
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "neg": operator.neg,
    "max": max,
    "min": min,
    "equal": operator.eq,
    "less": operator.lt,
    "select": lambda condition, a, b: a if condition else b,
}


def evaluate_static(view: View, nodes: Sequence[Node], pin: Callable[[Buffer], Array]) -> Array:
    """The view's elements, from the nodes that it depends on. `pin` gives the elements of an input."""
    memory = Memory()

    def read(view: View) -> Array:
        if view.buffer.data is None and view.buffer not in memory.flat:
            memory.flat[view.buffer] = pin(view.buffer)
        return memory.read(view)

    for node in nodes:
        memory.write(node.output, _compute(node, [read(view) for view in node.operands]))
    return read(view)


def _compute(node: Node, operands: list[Array]) -> Array:
    match node.primitive:
        case Map(result) if result.dtype.kind in "ib":
            shape = tuple(map(int, node.output.shape))
            elements = np.empty(shape, object)
            for at in np.ndindex(shape):
                elements[at] = _element(result, [array.item(*at) for array in operands])
            return elements.astype(result.dtype) if is_fixed(*elements.flat) else elements
        case Concat() | Gather():
            return compute(node, operands)
    # Any other work needs numbers, which fixes the sizes involved at their present values.
    return compute(node, [a.astype(view.dtype) for a, view in zip(operands, node.operands, strict=True)])


def _element(root: Expr, operands: Sequence[Any]) -> Any:
    def step(expr: Expr, *arguments: Any) -> Any:
        if expr.op == "constant":
            return expr.value.item() if is_fixed(expr.value) else expr.value
        if expr.op == "operand":
            return operands[expr.value]
        if not is_fixed(*arguments):
            if expr.op in _ON_SIZES:
                return _ON_SIZES[expr.op](*arguments)
            if expr.op == "cast" and expr.dtype in (INT32, INT64) and arguments[0] < 2**31:
                return arguments[0]
        numbers = (a if is_fixed(a) else int(a) for a in arguments)
        with np.errstate(all="ignore"):
            return operate(
                expr, *(np.array(n, a.dtype) for n, a in zip(numbers, expr.arguments, strict=True))
            ).item()

    return root.fold(step)
