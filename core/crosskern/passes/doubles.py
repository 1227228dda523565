"""Takes float64 out of a graph, for a backend that lacks it.

Exporters leave it in the middle of models: around a comparison, or an operator that ONNX Runtime has for no
other type. Such a float64 came from a float32 or an integer, and is held as one. Whatever cannot be computed
exactly like that is done in float32, and its node is listed in the graph's `rounded`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, Array, DType
from ..ir.expressions import Expr, constant, exact_quotient, maximum, minimum, operand, select, total
from ..ir.graph import Graph, Node, joined_origins
from ..ir.primitives import Concat, Fold, Gather, Map, Pad, Primitive, Reduce
from ..ir.views import Buffer, View
from .fusion import with_result

_LARGEST = 2**63 - 1  # as a held int64, it stands for 2^63
_TINY = np.finfo(FLOAT32).tiny  # a GPU may take anything smaller for 0


class _Double(NamedTuple):
    """A float64, held as a float32 or an int64. One that is not exact is the float32 nearest to it."""

    held: Expr
    is_exact: bool = True
    data: Array | None = None  # of a constant
    with_data: Callable[[Array], Expr] | None = None  # the same constant, with other elements

    @property
    def is_integer(self) -> bool:
        return self.held.dtype == INT64

    def as_float(self) -> "_Double":
        return _Double(self.held.cast(FLOAT32), False) if self.is_integer else self

    def as_integer(self) -> Expr | None:
        if self.data is None or self.with_data is None:
            return self.held if self.is_integer else None
        return self.with_data(self.data.astype(INT64)) if _are_integers(self.data) else None


def _are_integers(data: Array) -> bool:
    return bool((abs(data) < 2**63).all() and data.astype(INT64).astype(FLOAT64).tobytes() == data.tobytes())


def _constant(data: Array, with_data: Callable[[Array], Expr]) -> _Double:
    nearest = data.astype(FLOAT32)
    is_exact = np.array_equal(nearest, data, equal_nan=True) and not (abs(data[data != 0]) < _TINY).any()
    return _Double(with_data(nearest), is_exact, data, with_data)


def _above(data: Array, dtype: DType) -> Array:
    """For each element, the lowest value of the type that is not below it."""
    if dtype == INT64:
        return np.asarray(np.ceil(data), INT64)
    nearest = data.astype(FLOAT32)
    above = np.where(nearest < data, np.nextafter(nearest, np.float32(np.inf)), nearest)
    return np.where(abs(data) < _TINY, _TINY * (data > 0), above)


def _from_int64(x: Expr) -> Expr:
    """Rounded to 53 bits, and on a tie to even."""
    dropped = (x ^ (x >> 63)) >> 53
    for count in 1, 2, 4, 8:
        dropped |= dropped >> count
    is_odd = ~(x & (dropped + 1)).equals(0) & ~dropped.equals(0)
    rounded = (x + (dropped >> 1) + is_odd.cast(INT64)) & ~dropped
    return select(x < _LARGEST - 511, rounded, _LARGEST)


def _bits(x: Expr) -> Expr:
    """Those of a float32 as a float64."""
    bits = x.bits_as(INT32).cast(INT64)
    magnitude = bits & 0x7FFFFFFF
    bias = select(magnitude < 0x7F800000, bits.like(1023 - 127), 2047 - 255) << 52
    return (bits & -(2**63)) | select(magnitude < 0x800000, bits.like(0), (magnitude << 29) + bias)


class _Rewriter:
    """For one node. It `rounds` if any result may differ from float64's."""

    def __init__(self, operands: Sequence[Expr | _Double]) -> None:
        self.operands, self.rounds = operands, False
        self.totals: dict[int, _Double] = {}

    def __call__(self, root: Expr) -> Any:
        return root.fold(self._step)

    def exact(self, x: _Double) -> Expr:
        """As a float32."""
        x = x.as_float()
        self.rounds |= not x.is_exact
        return x.held

    def _step(self, expr: Expr, *arguments: Any) -> Expr | _Double:
        if expr.op == "operand":
            return self.operands[int(expr.value)]
        if not any(isinstance(argument, _Double) for argument in arguments):
            plain = replace(expr, arguments=arguments)
            return self._widened(plain) if expr.dtype == FLOAT64 else plain
        x = arguments[-1]
        match expr.op:
            case "cast":
                return x if expr.dtype == FLOAT64 else self._cast(x, expr.dtype)
            case "bitcast":
                return _bits(self.exact(x)).cast(expr.dtype)
            case "less" | "equal":
                return self._compared(expr, *arguments)
            case "max" | "min" | "select":  # which commute with rounding, as the signs below do
                held, is_exact = _alike(arguments[-2:])
                return _Double(Expr(expr.op, held[0].dtype, (*arguments[:-2], *held)), is_exact)
            case "abs" if x.is_integer:
                return _Double(abs(maximum(x.held, -_LARGEST)))
            case "neg" | "abs":
                return _Double(x.as_float().held.apply(expr.op), x.as_float().is_exact)
            case "floor" | "ceil" | "round" if x.is_integer:
                return _Double(x.held)
        first, *others = map(self.exact, arguments)
        if expr.op in ("div", "exact_div"):
            return _Double(exact_quotient(first, *others), False)
        # float64 has over twice the digits, so rounding a sum or a product to it first changes nothing.
        is_nearest = expr.op in ("add", "sub", "mul")
        self.rounds |= not is_nearest and expr.op not in ("floor", "ceil", "round", "mod")
        return _Double(first.apply(expr.op, *others), not is_nearest)

    def _widened(self, expr: Expr) -> _Double:
        if expr.op == "constant":
            return _constant(np.array(expr.value), lambda data: constant(data.item(), data.dtype))
        if expr.op in ("total", "count"):
            return self.totals.get(expr.value) or _Double(replace(expr, dtype=FLOAT32))
        if expr.op != "cast":
            return _Double(expr.cast(FLOAT32))  # it is left for the backend to refuse
        [source] = expr.arguments
        if source.dtype.kind == "f" or source.dtype.itemsize < 4 or source.dtype == UINT64:
            self.rounds |= source.dtype == UINT64
            return _Double(source.cast(FLOAT32))
        return _Double(_from_int64(source) if source.dtype == INT64 else source.cast(INT64))

    def _cast(self, x: _Double, dtype: DType) -> Expr:
        if dtype == FLOAT32:
            return x.held.cast(dtype)
        if not x.is_integer or dtype == UINT64:
            return self.exact(x).cast(dtype)
        if dtype.kind in "fb":
            return x.held.cast(dtype)
        return minimum(maximum(x.held, np.iinfo(dtype).min), np.iinfo(dtype).max).cast(dtype)

    def _compared(self, expr: Expr, a: _Double, b: _Double) -> Expr:
        """A constant that the other side's type cannot hold gives way to its neighbours in that type."""
        for x, other in (a, b), (b, a):
            data, dtype = other.data, x.held.dtype
            is_needless = other.is_exact and not x.is_integer
            if data is None or other.with_data is None or is_needless or not x.is_exact:
                continue
            if not x.is_integer or (abs(data) < 2**63).all():
                below, above = other.with_data(-_above(-data, dtype)), other.with_data(_above(data, dtype))
                if expr.op == "equal":
                    return x.held.equals(below) & x.held.equals(above)
                return x.held < above if x is a else below < x.held
        (left, right), is_exact = _alike([a, b])
        self.rounds |= not is_exact
        return left.apply(expr.op, right)


def _alike(doubles: Sequence[_Double]) -> tuple[list[Expr], bool]:
    """Held in one type, and whether exactly."""
    if any(double.is_integer for double in doubles):
        integers = [found for double in doubles if (found := double.as_integer())]
        if len(integers) == len(doubles):
            return integers, True
    floats = [double.as_float() for double in doubles]
    return [double.held for double in floats], all(double.is_exact for double in floats)


class _Narrower:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.rounding: list[Node] = []
        self._outputs = {view.buffer for view in graph.outputs}
        self._twins: dict[Buffer, tuple[Buffer, bool]] = {}  # what holds it, and whether exactly

    def twin(self, view: View) -> tuple[View, bool]:
        """What no node here has written is a float32, as a backend stores it between parts of a plan."""
        if view.dtype != FLOAT64:
            return view, True
        buffer, is_exact = self._twins.setdefault(view.buffer, (Buffer(view.buffer.size, FLOAT32), True))
        return replace(view, buffer=buffer), is_exact

    def _elements(self, views: Sequence[View], read: list[View]) -> list[Any]:
        """Each view's element. What those read is added to `read`."""

        def element(view: View) -> Expr:
            read.append(view)
            return operand(len(read) - 1, view.dtype)

        def double(view: View) -> _Double:
            if view.buffer.data is None:
                twin, is_exact = self.twin(view)
                return _Double(element(twin), is_exact)
            size = view.buffer.size
            return _constant(
                view.buffer.data, lambda d: element(replace(view, buffer=Buffer(size, d.dtype, d)))
            )

        return [double(view) if view.dtype == FLOAT64 else element(view) for view in views]

    def add(self, node: Node) -> None:
        read: list[View] = []
        rewriter = _Rewriter(self._elements(node.operands, read))
        if isinstance(node.primitive, Map | Reduce):
            primitive, result = _with_expressions(node.primitive, rewriter)
        else:
            primitive, result, read = self._over_buffers(node, rewriter, read)
        output = node.output
        if isinstance(result, _Double):
            self._twins[output.buffer] = Buffer(output.buffer.size, result.held.dtype), result.is_exact
            output, _ = self.twin(output)
        narrow = Node(primitive, tuple(read), output, node.origins)
        self.nodes.append(with_result(narrow, primitive.result) if isinstance(primitive, Map) else narrow)
        if isinstance(result, _Double) and node.output.buffer in self._outputs:
            stored = self._stored(rewriter.exact(result).dtype, output, node)
            self._twins[node.output.buffer] = stored.buffer, True
        if rewriter.rounds:
            self.rounding.append(node)

    def _stored(self, dtype: DType, view: View, node: Node) -> View:
        if view.dtype == dtype:
            return view
        buffer = Buffer(view.buffer.size, dtype)
        self.nodes.append(node.copy(View.whole(view.buffer), View.whole(buffer)))
        return replace(view, buffer=buffer)

    def _over_buffers(self, node: Node, rewriter: _Rewriter, read: list[View]) -> tuple[Any, Any, list[View]]:
        """For a primitive that reads its operands itself, and so needs them stored in one type."""
        only_moves = isinstance(node.primitive, Gather | Concat | Pad)
        doubles = [x if only_moves else x.as_float() for x in rewriter.operands if isinstance(x, _Double)]
        held, is_exact = _alike(doubles)
        rest = iter(held)
        elements = [next(rest) if isinstance(x, _Double) else x for x in rewriter.operands]
        views = [self._stored(element.dtype, read[element.operands[0]], node) for element in elements]
        if only_moves:
            return node.primitive, _Double(held[0], is_exact), views
        rewriter.rounds = True
        rewriter.operands = [
            _Double(operand(n, FLOAT32)) if view.dtype == FLOAT64 else operand(n, view.dtype)
            for n, view in enumerate(node.operands)
        ]
        fields = {n: rewriter(e) for n, e in vars(node.primitive).items() if isinstance(e, Expr)}
        narrow = {n: rewriter.exact(e) if isinstance(e, _Double) else e for n, e in fields.items()}
        result = _Double(total(FLOAT32)) if node.output.dtype == FLOAT64 else None
        return replace(node.primitive, **narrow), result, views  # type: ignore[type-var]


def _with_expressions(primitive: Map | Reduce, rewriter: _Rewriter) -> tuple[Primitive, Expr | _Double]:
    if isinstance(primitive, Reduce):
        folds = []
        for number, (kind, term) in enumerate(primitive.folds):
            if isinstance(narrow := rewriter(term), _Double):
                rewriter.rounds |= kind != "max"
                rewriter.totals[number] = _Double(total(FLOAT32, number), narrow.as_float().is_exact)
                narrow = narrow.as_float().held
            folds.append(Fold(kind, narrow))
        primitive = replace(primitive, folds=tuple(folds))
    result = rewriter(primitive.result)
    return replace(primitive, result=result.held if isinstance(result, _Double) else result), result


def has_float64(node: Node) -> bool:
    steps = (step for expr in node.primitive.expressions for step in expr.walk())
    return any(part.dtype == FLOAT64 for parts in (node.operands, [node.output], steps) for part in parts)


def narrow_doubles(graph: Graph) -> Graph:
    """Its float64 inputs and outputs become float32."""
    narrower = _Narrower(graph)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if has_float64(node):
                narrower.add(node)
            else:
                narrower.nodes.append(node)
    inputs, outputs = (tuple(narrower.twin(v)[0] for v in ends) for ends in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(narrower.nodes), rounded=joined_origins(narrower.rounding))
