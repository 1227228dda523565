"""Evaluates shape arithmetic as the graph is built, keeping free dimensions symbolic.

It starts from constants, sizes, and small tensors that have been read, whose elements are free dimensions.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from ..ir.dtypes import BOOL, FLOAT32, INT32, INT64, Array, DType, is_coded, working
from ..ir.errors import InvalidArgument
from ..ir.expressions import Expr, Op, constant, operand
from ..ir.graph import Node
from ..ir.primitives import Concat, Gather, Map, Reduce
from ..ir.rules import float32_bits, nth
from ..ir.sizes import Scope, Size, Symbolic, derived, dimensions_of, fits, is_fixed, is_simple, larger, same
from ..ir.views import Buffer, View
from ..ir.words import Decoding, decoded, encoded
from ..reference.primitives import compute
from ..reference.scalars import OnWords

_MOST_ELEMENTS = 64
_FOLDS: dict[str, Op] = {"sum": "add", "product": "mul", "max": "max"}


def is_small(buffer: Buffer) -> bool:
    return is_fixed(buffer.size) and buffer.size <= _MOST_ELEMENTS


class Statics:
    def __init__(self) -> None:
        self.known: dict[Buffer, Array] = {}  # flat
        self._writers: dict[Buffer, Node] = {}  # in running order: the nodes that can be evaluated here
        self._computed: set[Buffer] = set()  # what the others write

    def add(self, node: Node) -> None:
        if self._can_evaluate(node):
            self._writers[node.output.buffer] = node
        else:
            self._computed.update(view.buffer for view in node.outputs)

    def is_computed(self, buffer: Buffer) -> bool:
        return buffer in self._computed

    def depends_on_data(self, view: View, scope: Scope) -> bool:
        """Whether more decides its elements than constants and the shapes of the inputs."""
        pending, seen = [view], set()
        sizes: list[object] = []
        while pending:
            view = pending.pop()
            sizes.append(view.offset)
            if view.buffer.data is None and view.buffer not in seen:
                if (writer := self._writers.get(view.buffer)) is None:
                    return True
                seen.add(view.buffer)
                pending += writer.operands
                sizes += [leaf.value for expr in writer.primitive.expressions for leaf in expr.walk()]
        return not dimensions_of(*sizes) <= scope.names.keys()

    def try_evaluating(self, node: Node, scope: Scope) -> Array | None:
        """Its buffer's elements, if it takes no read and no new guard to know them."""
        buffer, guards = node.output.buffer, len(scope.guards)
        sources = (view.buffer for view in node.operands)
        if self.is_computed(buffer) or not all(b.data is not None or b in self.known for b in sources):
            return None
        with suppress(InvalidArgument):  # a bad index is an error only if the node is ever needed
            self.elements(node.output)
        if scope.retract(guards):
            self.known.pop(buffer, None)
        return self.known.get(buffer)

    def _can_evaluate(self, node: Node) -> bool:
        primitive, views = node.primitive, (*node.operands, node.output)
        if isinstance(primitive, Reduce):
            # Of sizes, or of what is fed. Work on the elements before it could leave a guard on each.
            buffers = (view.buffer for view in node.operands)
            is_plain = all(
                b in self.known or not (b in self._writers or b in self._computed) for b in buffers
            )
            if (
                not is_plain
                or primitive.spreads
                or len(primitive.folds) > 1
                or same(node.operands[0].size, 0)
            ):
                return False
        elif isinstance(primitive, Gather):
            if node.operands[1].data is None and not is_small(node.operands[0].buffer):
                return False  # cheaper read back than looked up among sizes
        elif not isinstance(primitive, Map | Concat):
            return False
        if any(is_coded(step.dtype) for expr in primitive.expressions for step in expr.walk()):
            return False
        # Floats that the device has computed differ on every run, unlike the count that is made of them.
        return all(
            (view.buffer.data is not None or is_small(view.buffer))
            and is_fixed(*view.shape)
            and not is_coded(view.dtype)
            and view.size <= _MOST_ELEMENTS**2  # a broadcast can make a small buffer long
            and not (view.dtype.kind == "f" and view.buffer in self._computed)
            for view in views
        )

    def _sources(self, buffer: Buffer) -> list[Buffer]:
        """It and all that it comes from, as far as that is not known yet, each after its own sources."""
        found: dict[Buffer, None] = {}
        pending = [buffer]
        while pending:
            writer = self._writers.get(last := pending[-1])
            needs = (view.buffer for view in (writer.operands if writer and last not in self.known else ()))
            if missing := [b for b in needs if b not in found]:
                pending += missing
            else:
                found[pending.pop()] = None
        return [b for b in found if b.data is None and b not in self.known]

    def unknown(self, buffer: Buffer) -> list[Buffer]:
        """What must be read before `elements` can answer."""
        return [source for source in self._sources(buffer) if source not in self._writers]

    def elements(self, view: View) -> Array:
        for buffer in self._sources(view.buffer):
            node = self._writers[buffer]
            result = _compute(node, list(map(self._over, node.operands)))
            self.known[buffer] = np.zeros(int(buffer.size), result.dtype)
            self._over(node.output)[...] = result
        return self._over(view)

    def _over(self, view: View) -> Array:
        return view.over(self.known[view.buffer] if view.buffer.data is None else view.buffer.data)


def _truncated(a: Size, b: Size) -> Size:
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Also in int32, in which converters from TensorFlow and Paddle keep shapes.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "neg": operator.neg,
    "cast": lambda size: size,
}
_CHOICES: dict[str, Callable[..., Any]] = {
    "max": max,
    "min": min,
    "equal": operator.eq,
    "less": operator.lt,
    "select": lambda condition, a, b: a if condition else b,
}


def _compute(node: Node, operands: list[Array]) -> Array:
    primitive = node.primitive
    if not isinstance(primitive, Map | Reduce | Gather):
        return compute(node, operands)
    elements = np.empty(tuple(map(int, node.output.shape)), object)
    for at in np.ndindex(elements.shape):
        if isinstance(primitive, Map):
            elements[at] = _element(primitive.result, [array.item(*at) for array in operands])
        elif isinstance(primitive, Gather):
            elements[at] = _looked_up(node, operands[0][at].tolist(), operands[1].item(*at))
        else:
            [(kind, term)] = primitive.folds
            rows = zip(*(array[at[:-1]].tolist() for array in operands), strict=True)
            both = operand(0, term.dtype).apply(_FOLDS[kind], operand(1, term.dtype))
            terms = [_element(term, row) for row in rows]
            if kind == "max" and term.dtype.kind == "i":
                total = larger(*terms)  # which leaves no guard on the winner
            else:
                total = reduce(partial(_combined, both), terms)
            elements[at] = _element(primitive.result, [total])
    with np.errstate(all="ignore"):
        return elements.astype(node.output.dtype) if is_fixed(*elements.flat) else elements


def _looked_up(gather: Node, row: Sequence[Any], index: Size) -> Any:
    """A free index, such as a loop's turn, stays free."""
    if not -len(row) <= index < len(row):
        raise gather.fault()
    if is_fixed(index):
        return row[int(index)]
    return derived(nth, index, *(encoded(element, gather.output.dtype) for element in row))


def _combined(both: Expr, a: Any, b: Any) -> Any:
    return _element(both, (a, b))


def numbers(elements: Array, dtype: DType) -> Array:
    """Plain numbers, which fixes the sizes involved at their present values."""
    found = [decoded(int(e), dtype) if isinstance(e, Symbolic) else e for e in elements.flat]
    return np.array(found, dtype).reshape(elements.shape)


def _element(root: Expr, operands: Sequence[Any]) -> Any:
    def step(expr: Expr, *arguments: Any) -> Any:
        if expr.op == "constant":
            return expr.value.item() if is_fixed(expr.value) else expr.value
        if expr.op in ("operand", "total"):
            return operands[expr.value]
        dtypes = tuple(argument.dtype for argument in expr.arguments)
        if not is_fixed(*arguments):
            if expr.op in _CHOICES and dtypes[0] in (INT64, BOOL) and expr.dtype.kind != "f":
                return _CHOICES[expr.op](*arguments)
            if expr.op in _ARITHMETIC and {expr.dtype, *dtypes} <= {INT32, INT64}:
                exact = _ARITHMETIC[expr.op](*arguments)
                if is_simple(exact) and fits(exact, 8 * expr.dtype.itemsize):  # or else it wraps, below
                    return exact
        result = derived(OnWords(expr.op, expr.dtype, dtypes), *map(encoded, arguments, dtypes))
        return result if isinstance(result, Symbolic) else decoded(result, expr.dtype)

    return root.fold(step)


# A float that depends on sizes, as in ceil(height / stride), goes along as the size that its bits make.


def as_constant(element: Any, dtype: DType) -> Expr | None:
    """An element that has been evaluated, as an expression. There is none for a symbolic float64."""
    if is_fixed(element) or (dtype.kind != "f" and dtype != np.uint64):
        return constant(element, dtype)
    if working(dtype) != FLOAT32:
        return None
    return constant(derived(Decoding(float32_bits, (dtype,)), element), INT32).bits_as(FLOAT32).cast(dtype)
