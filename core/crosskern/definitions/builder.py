"""The graph under construction, and the verbs that definitions build it with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from ..ir.dtypes import FLOAT64, INT64, UINT32, UINT64, Array, DType, as_plain, is_coded, plain
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.expressions import Expr, constant, operand
from ..ir.graph import Node
from ..ir.primitives import Concat, Iota, Map, Primitive
from ..ir.sizes import Scope, Shape, Size, Symbolic, agree, derived, is_fixed, larger, product, same
from ..ir.spec import Spec
from ..ir.views import Buffer, View
from ..ir.words import Decoding, encoded
from ..reference.folding import Folder
from .runner import Runner
from .static import Statics, as_constant, is_small, numbers

MOST_ELEMENTS = 2**40
MOST_AXES = 32

active: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Undecided(Exception):
    """A definition needs the values of a tensor, and no input has been seen yet."""


class Builder:
    """Collects nodes. Without a runner no input has been seen, so the free dimensions have stand-ins."""

    def __init__(
        self,
        runner: Runner | None = None,
        *,
        stand_in: int = 0,
        speculate: bool = False,
        accumulates: bool = False,
    ) -> None:
        self.runner = runner
        self.accumulates = accumulates  # whether the backend has that primitive
        self.speculate = speculate  # whether to take a faster way even if later shapes may fail its guard
        self.stand_in = stand_in  # for a count that would be computed; if 0, that is `Undecided`
        self.scope = Scope(guessing=runner is None)
        self.nodes: list[Node] = []
        self.notes: dict[str, object] = {}
        self.origin = "output"
        self.statics = Statics()
        self.folder = Folder()
        self.sequences: dict[Buffer, View] = {}  # those that have been made into lists on the host
        # By a view's identity: how to compute some slices along its first axis without the others.
        self.lookups: dict[object, Callable[[View], View]] = {}
        self.reshapes: dict[Buffer, View] = {}  # what each copy that `reshaped` has made is of
        self.holders: list[Callable[[], Iterable[View]]] = []  # each gives tensors that may yet be used

    @contextmanager
    def activated(self) -> Iterator[Builder]:
        token = active.set(self)
        try:
            yield self
        finally:
            active.reset(token)

    def guess(self, buffer: Buffer) -> Array:
        if not (self.stand_in and buffer.dtype.kind == "i" and self.statics.is_computed(buffer)):
            raise Undecided
        return np.fromiter(
            (self.scope.dimension(object(), self.stand_in) for _ in range(buffer.size)), object
        )

    def add(self, node: Node) -> None:
        """Shape arithmetic that turns out not to depend on a free size becomes a constant."""
        self.statics.add(node)
        found = self.statics.try_evaluating(node, self.scope)
        if found is not None and is_fixed(*found):
            node.output.buffer.data = found.astype(node.output.dtype)
        elif found is not None and _leaves_float64(node):  # which a GPU could not compute
            self.nodes.append(self._as_constants(node, found))
        else:
            self.nodes.append(node)

    def _as_constants(self, node: Node, elements: Array) -> Node:
        dtype, parts = node.output.dtype, []
        for value in filter(None, (as_constant(element, dtype) for element in elements.tolist())):
            parts.append(View.new([1], dtype))
            self.nodes.append(Node(Map(value), (), parts[-1], node.origins))
        return Node(Concat(0), tuple(parts), View.whole(node.output.buffer), node.origins)


def _leaves_float64(node: Node) -> bool:
    return node.output.dtype not in (FLOAT64, UINT64) and any(v.dtype == FLOAT64 for v in node.operands)


def current() -> Builder:
    builder = active.get()
    assert builder is not None, "definitions run only while a graph is being built"
    return builder


def emit(primitive: Primitive, operands: Sequence[View], output: View, *others: View) -> View:
    """Add a node that writes `output`, or compute it now if it depends only on constants."""
    builder = current()
    node = Node(primitive, tuple(operands), output, (builder.origin,), others)
    require_fits(output)
    if not builder.folder.fold([node]):
        builder.add(node)
    return output


def kept_packed(view: View) -> View:
    """If it is a constant, what is computed from it is computed in each run, and takes no memory between."""
    return view if view.buffer.data is None else replace(view, buffer=replace(view.buffer, stays_packed=True))


def require_fits(view: View) -> None:
    sizes = [size for size in view.shape if not same(size, 0) and (is_fixed(size) or current().runner)]
    if product(sizes) > MOST_ELEMENTS or view.rank > MOST_AXES:
        raise Unsupported(
            f"a result has shape {view.shape}; the limits are {MOST_ELEMENTS:,} elements and {MOST_AXES} axes"
        )


def note(**adjusted: object) -> None:
    """Record what attributes came to, for `describe`."""
    current().notes.update(adjusted)


def read(view: View) -> Array:
    """The elements, at the time the graph is built. Integers may be symbolic sizes."""
    found = _read_as_sizes(view)
    return numbers(found, view.dtype) if view.dtype.kind in "fb" else found


def size_from(function: Callable[..., int], *scalars: View) -> Size:
    """`function` of the values of some tensors of one element, worked out anew whenever they change."""
    words = (encoded(_read_as_sizes(view).item(), view.dtype) for view in scalars)
    return derived(Decoding(function, tuple(view.dtype for view in scalars)), *words)


def _read_as_sizes(view: View) -> Array:
    if is_coded(view.dtype):
        raise Unsupported(f"a tensor that decides a shape or an attribute is {view.dtype}; cast it first")
    if (data := view.data) is not None:
        return data
    builder = current()
    if view.buffer.data is None and not is_small(view.buffer):
        if not (builder.runner or is_fixed(*view.shape)):
            raise Undecided
        is_whole, view = view.is_whole, replace(view, shape=tuple(map(int, view.shape)))
        view = view if is_whole and builder.runner else copied(view)  # so that a second read costs nothing
    if unknown := builder.statics.unknown(view.buffer):
        found = builder.runner.read(unknown) if builder.runner else map(builder.guess, unknown)
        builder.statics.known.update(zip(unknown, found, strict=True))
    return builder.statics.elements(view)


def entropy() -> View:
    """Two uint32 that are new for each call, and on each run."""
    runner = current().runner
    return runner.entropy() if runner else View.new([2], UINT32)


@contextmanager
def holding(tensors: Callable[[], Iterable[View]]) -> Iterator[None]:
    """Say which tensors may yet be used. Any other would be computed again after a graph break."""
    holders = current().holders
    holders.append(tensors)
    try:
        yield
    finally:
        holders.pop()


def scalar_of(view: View) -> Expr | None:
    """The view as a constant expression, if all its elements are one constant or one function of sizes."""
    data = current().statics.known.get(view.buffer) if view.buffer.data is None else view.buffer.data
    if data is None or not data.size or isinstance(view.offset, Symbolic):
        return None
    repeats = all(view.repeats_along(axis) for axis in range(view.rank))
    if not (repeats and 0 <= view.offset < data.size):
        return None
    if is_coded(view.dtype):
        return constant(as_plain(data)[view.offset], plain(view.dtype)).bits_as(view.dtype)
    return as_constant(data[view.offset], view.dtype)


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            other = result[axis]
            # The tests that leave no guard come first, so that a free size of 1 is nothing special.
            if same(size, 1) or same(size, other):
                continue
            if same(other, 1):
                result[axis] = size
            elif agree(size, other):
                # Of two sizes that are only guessed, either may turn out to be 1.
                is_open = current().scope.guessing and not is_fixed(other)
                result[axis] = size if is_fixed(size) else larger(size, other) if is_open else other
            elif other == 1:
                result[axis] = size
            elif size != 1:
                listed = " and ".join(map(str, shapes))
                raise InvalidArgument(
                    f"shapes {listed} do not broadcast; sizes {other} and {size} must be equal, or one be 1"
                )
    return tuple(result)


def elementwise(function: Callable[..., Expr], *operands: View) -> View:
    """`function` of each element of the broadcast operands. The result takes on their layout."""
    shape = broadcast_shape(*(view.shape for view in operands))
    views: list[View] = []
    elements: list[Expr] = []
    for view in operands:
        element = scalar_of(view)
        if element is None:
            element = operand(len(views), view.dtype)
            views.append(view.broadcast(shape))
        elements.append(element)
    result = function(*elements)
    return emit(Map(result), views, View.new(shape, result.dtype, shared_order(views)))


def shared_order(views: Sequence[View]) -> Sequence[int] | None:
    """The memory order for a result that is made of these views.

    It follows the least broadcast view. On a tie it prefers one whose innermost axis is not its last, since
    an operator chose that layout, and then one in C order, which is what outputs have.
    """

    def claim(view: View) -> tuple[int, bool, bool]:
        spanned = [axis for axis in view.order if not view.repeats_along(axis)]
        return len(spanned), spanned[-1:] != sorted(spanned)[-1:], spanned == sorted(spanned)

    return max(views, key=claim).order if views else None


def filled(value: Expr, shape: Sequence[Size] = ()) -> View:
    """A tensor whose every element is an expression of constants."""
    return emit(Map(value), (), View.new((), value.dtype)).broadcast(shape)


def rounded(number: float, dtype: DType) -> View:
    """An attribute as a scalar tensor, whether or not the type can hold it exactly."""
    with np.errstate(over="ignore"):
        return View.constant(np.array(number).astype(dtype))


def iota(count: Size) -> View:
    """0, 1, ... in int64."""
    return emit(Iota(), (), View.new([count], INT64))


def reshaped(view: View, shape: Sequence[Size]) -> View:
    """The view under another shape of the same size, through a copy if its strides demand one."""
    if (result := unreshaped(view).reshape(shape) or view.reshape(shape)) is not None:
        return result
    if (buffer := copied(view).buffer).data is None:
        current().reshapes[buffer] = view
    return replace(View.new(shape, view.dtype), buffer=buffer)


def unreshaped(view: View) -> View:
    """The same elements in the same order: those that it is a reshaped copy of, if it is one."""
    source = current().reshapes.get(view.buffer)
    return source if source and view.is_dense else view


def copied(view: View) -> View:
    """In a dense buffer of its own."""
    return emit(Map(operand(0, view.dtype)), [view], View.new(view.shape, view.dtype))


def spec_of(view: View) -> Spec:
    """A free size goes by the name of its dimension, or by None if it is computed from some."""
    return Spec([s.scope.name_of(s) if isinstance(s, Symbolic) else s for s in view.shape], view.dtype)


def guessed_input(spec: Spec, stand_in: int) -> View:
    """An input that has not been seen, whose free dimensions are taken to be `stand_in`."""
    scope = current().scope
    shape = [
        scope.dimension(d or object(), stand_in) if isinstance(d, str | None) else int(d) for d in spec.shape
    ]
    return View.new(shape, spec.dtype)
