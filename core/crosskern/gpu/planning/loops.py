"""Two forms of a loop's turn, in which its states and the stacks of its outputs are written in place.

In one the body's dispatches are repeated. In the other one kernel makes many turns, which takes a tenth of
the time where a turn is little work. Both take the states, the stacks, and then what the turns share.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.dtypes import INT64
from ...ir.expressions import operand
from ...ir.formulas import Constants
from ...ir.graph import MOST_OPERANDS, Graph, Node, joined_origins
from ...ir.primitives import Fusible, Gather, Map, Matmul, Primitive
from ...ir.sizes import Size, ceil_div, exact_quotient, is_fixed, larger, product, same
from ...ir.views import Buffer, View
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch
from ..kernels import loops as kernels
from ..kernels.loops import Local, Step

_PAIRS = 3  # of a source and a target, that fit one kernel's bindings
_MOST_STEPS = 12  # in one kernel
_MOST_THREADS = 512
_MOST_KEPT = 20  # quads of weights in a thread's registers


class Stretch(NamedTuple):
    """The turns of one run."""

    first: Size
    turns: Size
    capacity: Size  # of the stacks


@dataclass(frozen=True, eq=False)
class Carry(Primitive):
    """Copies operands to outputs: to the turn's row, if it `stacks`. The turn or a flag may come first."""

    stacks: bool


def carry_dispatch(node: Node, carry: Carry) -> Dispatch:
    count = len(node.outputs)
    workgroups = ceil_div(larger(*(view.shape[-1] for view in node.outputs)), THREADS)
    launch = Launch(kernels.stack, workgroups, {"count": count})
    if not carry.stacks:
        launch = Launch(
            kernels.carry, workgroups, {"count": count, "is_conditional": len(node.operands) > count}
        )
    return Dispatch(node.views, [launch], outputs=count)


def _whole(views: Sequence[View]) -> list[View]:
    return [View.whole(view.buffer) for view in views]


def repeated(body: Graph, states: int, is_conditional: bool, stretch: Stretch) -> Graph:
    """It has one state more, which is the last: the number of the next turn.

    Once a conditional loop has ended, a turn only does the last one again.
    """
    origins = joined_origins(body.nodes)[:1]
    number, *old = _whole(body.inputs[: 1 + states])
    new, outputs = [*_whole(body.outputs[:states]), View.new([1], INT64)], _whole(body.outputs[states:])
    stacks = [View.new([stretch.capacity, view.size], view.dtype) for view in outputs]

    def copies(first: Sequence[View], sources: list[View], targets: list[View]) -> Iterator[Node]:
        for start in range(0, len(targets), _PAIRS):
            target, *others = targets[start : start + _PAIRS]
            operands = *first, *sources[start : start + _PAIRS]
            yield Node(Carry(targets is stacks), operands, target, origins, tuple(others))

    nodes = (
        *copies(new[:is_conditional], new, [*old, number]),
        Node(Map(operand(0, INT64) + 1), (number,), new[-1], origins),
        *body.nodes,
        *copies([number], outputs, stacks),
    )
    slots = *body.slots, *((view.buffer,) for view in (number, *old, *outputs))
    return Graph((*new, *stacks, *body.inputs[1 + states :]), (*new, *stacks), nodes, slots)


class _Unfit(Exception):
    """The body is not one for a single kernel."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


class InOneKernel(NamedTuple):
    graph: Graph
    dispatch: Dispatch
    rows: Size  # each has a workgroup
    weights: int  # the elements that it reads in each turn
    rounds: int  # of a thread's loops, in each turn


def in_one_kernel(body: Graph, states: int, stretch: Stretch, device: Device) -> InOneKernel | None:
    """If the states have rows that never meet, and a turn of one row fits a workgroup's memory."""
    try:
        _require(states and len(body.nodes) <= _MOST_STEPS)
        return _Rows(body, states).kernel(stretch, device)
    except _Unfit:
        return None


def _keeping(step: Step, threads: int, products: int) -> Step:
    """Reading its weights anew would be most of a turn's time."""
    if not (step.depth and products and step.width <= 4 * threads):
        return step
    return step._replace(
        kept=min(kernels.runs_of(step.width, step.depth, threads), _MOST_KEPT // kernels.RUN // products)
    )


def _rounds(step: Step, threads: int, compact: bool) -> int:
    """Of the busiest thread's loops. Others may be idle, so it is not the work over the threads."""
    slices = kernels.slices_of(step.width, step.depth, threads)
    shares = -(-slices * -(-step.width // 4) // threads)
    summing = shares * (kernels.runs_of(step.width, step.depth, threads) + 3)
    return summing + compact * (step.width // threads + 1) * (slices + 3)


class _Rows:
    """Each buffer that a turn writes becomes an array for each row."""

    def __init__(self, body: Graph, states: int) -> None:
        self._body, self._states, self._rows = body, states, product(body.inputs[1].shape[:-1])
        written = (*body.inputs[1 : 1 + states], *(node.output for node in body.nodes))
        self._widths = {body.inputs[0].buffer: 1} | {
            view.buffer: self._width(view.buffer) for view in written
        }
        self._arrays = {buffer: number for number, buffer in enumerate(self._widths)}
        self._operands: list[View] = []
        self._leading: list[tuple[Size, ...]] = []
        self._constants = Constants()

    def _width(self, buffer: Buffer) -> int:
        size, rows = buffer.size, self._rows
        width = size // rows if is_fixed(size, rows) and rows else exact_quotient(size, rows)
        if not (isinstance(width, int) and width and same(width * rows, size)):
            raise _Unfit
        return width

    def _shared(self, view: View, rank: int) -> int:
        """An operand that no turn changes, whose axes but the last `rank` count the rows."""
        _require(view.buffer not in self._arrays and same(product(view.shape[:-rank]), self._rows))
        self._operands.append(view)
        self._leading.append(view.shape[:-rank])
        return len(self._operands) - 1

    def _view(self, view: View) -> Local | int:
        view = view if view.rank else view.insert(0)
        if (width := self._widths.get(view.buffer)) is None:
            return self._shared(view, 1)
        _require(same(product(view.shape[:-1]), self._rows) and is_fixed(view.shape[-1]))
        if not self._arrays[view.buffer]:  # every row has the number of the turn
            return Local(0, 0, 0)
        if not (
            (flat := view.reshape([self._rows, view.shape[-1]])) and is_fixed(flat.offset, flat.strides[1])
        ):
            raise _Unfit
        start, stride = int(flat.offset), int(flat.strides[1])
        _require(same(self._rows, 1) or same(flat.strides[0], width))
        _require(start < width and 0 <= start + stride * (flat.shape[1] - 1) < width)
        return Local(self._arrays[view.buffer], start, stride)

    def _step(self, node: Node) -> Step:
        primitive, depth = node.primitive, 0
        own: list[Local | int] = []
        if type(primitive) is Gather:
            _require(node.output.rank)
            own = [self._shared(node.operands[0], 2)]
        elif type(primitive) is Matmul:
            left, right, *_ = node.operands
            _require(left.dtype.kind == "f")
            own = [self._view(left), self._shared(right.insert(right.rank - 2, left.shape[-2]), 2)]
            _require(is_fixed(right.shape[-2]) and (depth := int(right.shape[-2])))
        else:
            _require(type(primitive) is Map)
        views = *own, *map(self._view, node.views[len(own) :])
        result = self._constants.formula(primitive.result) if isinstance(primitive, Fusible) else None
        return Step(type(primitive).__name__, views, int((1, *node.output.shape)[-1]), depth, result)

    def kernel(self, stretch: Stretch, device: Device) -> InOneKernel:
        body, states, rows = self._body, self._states, self._rows
        steps = tuple(map(self._step, body.nodes))
        arrays = tuple((buffer.dtype, width) for buffer, width in self._widths.items())
        products = [step for step in steps if step.depth]
        weights = sum(step.width * step.depth for step in products)
        most = min(_MOST_THREADS, device.most_threads, device.shared_bytes // 32)
        threads = most if weights > 4 * _MOST_KEPT * THREADS else THREADS
        steps = tuple(_keeping(step, threads, 0 if device.compact else len(products)) for step in steps)
        shares = (
            16 * kernels.slices_of(step.width, step.depth, threads) * -(-step.width // 4) for step in products
        )
        needed = sum(-(-dtype.itemsize * width // 16) * 16 for dtype, width in arrays) + sum(shares)
        _require(needed <= device.shared_bytes and len(self._operands) <= MOST_OPERANDS)
        _require(len(self._operands) + len(body.outputs) < device.most_bindings)

        shapes = [[rows, self._widths[view.buffer]] for view in body.outputs]
        shapes[states:] = ([stretch.capacity, *shape] for shape in shapes[states:])
        first, *others = ends = [View.new(s, v.dtype) for s, v in zip(shapes, body.outputs, strict=True)]
        gathers = [node for node in body.nodes if type(node.primitive) is Gather]
        origins = joined_origins(gathers or body.nodes)
        node = Node(Primitive(), tuple(self._operands), first, origins, tuple(others))
        graph = Graph((*ends, *body.inputs[1 + states :]), tuple(ends), (node,))

        results = tuple(self._arrays[view.buffer] for view in body.outputs)
        options = {"steps": steps, "arrays": arrays, "threads": threads, "states": states, "results": results}
        runs = weights // (4 * kernels.RUN * threads) + len(steps)
        rounds = sum(_rounds(step, threads, device.compact) for step in steps)
        rounds += sum(3 * (width // threads + 2) for _, width in arrays)
        launch = Launch(
            kernels.turns, rows, options, stretch.turns * runs, threads, operations=20 * kernels.RUN
        )
        extents = tuple(each.operands[0].shape[-1] if each in gathers else 0 for each in body.nodes)
        sizes = {"leading": tuple(self._leading), "extents": extents, "first": stretch.first}
        wide = frozenset(n for n in (step.views[1] for step in products) if isinstance(n, int))
        dispatch = Dispatch(
            node.views,
            [launch],
            self._constants.bits,
            sizes | {"count": stretch.turns},
            faults=bool(gathers),
            outputs=len(ends),
            in_quads=wide,
            specialised=True,
        )
        return InOneKernel(graph, dispatch, rows, weights, rounds)
