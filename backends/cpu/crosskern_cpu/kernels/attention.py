"""Attention, a block of keys at a time, with a running maximum and sum (Milakov and Gimelshein, 2018).

With many queries each lane has one of its own. So the softmax needs no sum across lanes, and keys and
values are read one element at a time, in whatever layout they have. `decoding.py` has the way for a few.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from crosskern.ir.dtypes import FLOAT32, working
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import restaged
from crosskern.ir.primitives import Attention
from crosskern.ir.sizes import ceil_div, derived, divisible, is_fixed, product, same, typical
from crosskern.ir.views import merge_axes

from .. import jit
from ..access import Pointer, Strip, strips
from ..code import Value, Variable
from ..scalars import exp_below_zero
from ..steps import Frame, Operand, Step, lanes_for, reading
from ..tasks import FEW_QUERIES, attention_tasks
from .decoding import DEEPEST, KEYS, FewQueries, Softmax

_WIDENED = 32  # keys in a block of float16
_LEAST_GATHERED = 192  # keys
_MOST_MEMBERS = 4  # heads that `FewQueries` takes at once


def can_attend(node: Node) -> bool:
    views = node.operands[0], node.operands[-1], node.output
    is_float32 = all(working(view.dtype) == FLOAT32 for view in views)
    return is_float32 and all(view.shape[-1] <= DEEPEST for view in views)


@dataclass(frozen=True)
class _Lines:
    """Scratch memory with a lane for each query."""

    pointer: Pointer
    strip: Strip

    def __getitem__(self, line: Value) -> Value:
        return (self.pointer + line * self.strip.lanes).load(self.strip)

    def __setitem__(self, line: Value, value: Value) -> None:
        (self.pointer + line * self.strip.lanes).store(self.strip, value)


@dataclass(frozen=True)
class _ManyQueries:
    score: Formula
    zeroed: str
    queries: int  # in a task
    keys: int  # in the register tile of scores
    columns: int  # in that of the results

    def run(self, frame: Frame, views: list[Operand], block: Value) -> None:
        code, (queries, keys, *_, values, output) = frame.code, views
        whole, zero = Strip(code.constant(0), self.queries), code.constant(0, FLOAT32).spread(self.queries)
        asked, scores, sums = (
            _Lines(Pointer.on_stack(code, FLOAT32, lines * self.queries), whole)
            for lines in (DEEPEST, KEYS, DEEPEST + self.columns)
        )
        (count, depth), (length, width) = queries.shape, values.shape
        here = Strip.clipped(block * self.queries, self.queries, count)
        last = (here.start + self.queries).at_most(count) - 1
        for lane in code.range(0, self.queries):  # past the end, the last query again
            for k in code.range(0, depth):
                asked.pointer[k * self.queries + lane] = queries.at((here.start + lane).at_most(last), k)[0]
        for line in code.range(0, width + self.columns - 1):
            sums[line] = zero

        softmax, is_wide = Softmax(zero, self.zeroed), keys.pointer.dtype == values.pointer.dtype == FLOAT32
        room = None if is_wide else Pointer.on_stack(code, FLOAT32, _WIDENED * DEEPEST)
        for first in code.range(0, length, step := (KEYS if is_wide else _WIDENED) // self.keys * self.keys):
            size = (length - first).at_most(step)
            keys_here = _widened(Operand(keys.at(0, first), [depth, size], keys.strides), room)
            self._multiply(scores, lambda line: zero, keys_here, size, asked, depth, self.keys)
            before = softmax.top.value
            for key in code.range(0, size):
                score = frame.evaluate(
                    self.score, self.queries, reading(views, here, first + key), [scores[key]]
                )
                scores[key] = softmax.admit(score)
            decay, added = exp_below_zero(before - softmax.top.value), Variable(zero)
            for key in code.range(0, size):
                scores[key] = weight = exp_below_zero(scores[key] - softmax.top.value)
                added.value += weight
            softmax.mass.value = softmax.mass.value.times_plus(decay, added.value)
            values_here = _widened(Operand(values.at(first, 0), [size, width], values.strides), room)
            self._multiply(sums, _scaled(sums, decay), values_here, width, scores, size, self.columns)

        scale = softmax.scale(softmax.mass.value, length)
        for line in code.range(0, width):
            sums[line] *= scale
        for query in code.range(here.start, last + 1):
            for k in code.range(0, width):
                output.at(query, k)[0] = sums.pointer[k * self.queries + query - here.start]

    def _multiply(
        self,
        into: _Lines,
        initial: Callable[[Value], Value],
        matrix: Operand,
        columns: Value,
        lines: _Lines,
        depth: Value,
        tile: int,
    ) -> None:
        """`into[c] = initial(c) + sum(matrix[k, c] * lines[k])`, and more of the last to fill a tile."""
        code = depth.code
        for left in code.range(0, columns, tile):
            totals = [Variable(initial(left + row)) for row in range(tile)]
            for k in code.range(0, depth):
                line = lines[k]
                for row, total in enumerate(totals):
                    total.value = line.times_plus(
                        matrix.at(k, (left + row).at_most(columns - 1))[0], total.value
                    )
            for row, total in enumerate(totals):
                into[left + row] = total.value


def _widened(matrix: Operand, room: Pointer | None) -> Operand:
    """A block is read an element at a time, again and again, so float16 is widened first."""
    if room is None or matrix.pointer.dtype == FLOAT32:
        return matrix
    flip = -1 if matrix.strides[0] == 1 else 1  # so that it is read in the order of memory
    source = Operand(matrix.pointer, matrix.shape[::flip], matrix.strides[::flip])
    target = Operand(room, source.shape, [source.shape[1], 1])
    for line in room.code.range(0, source.shape[0]):
        for strip in strips(room.code.constant(0), source.shape[1], lanes_for(tuned=True)):
            target[line, strip] = source[line, strip]
    return Operand(room, matrix.shape, target.strides[::flip])


def _scaled(lines: _Lines, factor: Value) -> Callable[[Value], Value]:
    return lambda line: lines[line] * factor


@dataclass(frozen=True)
class _Attention:
    """The views are `[member, row, column]`. The members are heads that share their keys and values."""

    many: _ManyQueries | None
    few: FewQueries | None  # with both, the number of queries decides in each run
    dense: tuple[bool, ...]  # for each view, whether its last stride is 1

    def emit(self, frame: Frame) -> None:
        code, (members, count, _) = frame.code, frame.views[-1].shape
        for is_few in code.either(count < FEW_QUERIES + 1) if self.many and self.few else [not self.many]:
            for task in frame.tasks():
                if is_few and self.few:
                    rest, query = divmod(task, count)
                    outer, part = divmod(rest, divmod(members + self.few.members - 1, self.few.members)[0])
                    self.few.run(frame, self._located(frame, outer), part * self.few.members, query)
                elif self.many:
                    rest, block = divmod(task, frame.sizes["blocks"])
                    outer, member = divmod(rest, members)
                    views = self._located(frame, outer)
                    self.many.run(
                        frame, [Operand(v.at(member), v.shape[1:], v.strides[1:]) for v in views], block
                    )

    def _located(self, frame: Frame, outer: Value) -> list[Operand]:
        views = zip(frame.locate(outer), self.dense, strict=True)
        return [replace(view, strides=[*view.strides[:-1], 1]) if dense else view for view, dense in views]


def lower_attention(node: Node) -> Iterator[Node]:
    """Each block of queries reads all the keys and values. If those lie apart, they are copied first."""
    operands, batch = list(node.operands), node.output.rank - 2
    if same(node.output.shape[-2], length := operands[-1].shape[-2]) and typical(length) >= _LEAST_GATHERED:
        for number, axis in (1, -1), (-1, -2):
            rows = operands[number].move(axis, -2)
            if same(rows.strides[-1], 1) and not same(rows.strides[-2], rows.shape[-1]):
                operands[number] = (yield from restaged(node, rows, rows.dtype, batch)).move(-2, axis)
    yield replace(node, operands=tuple(operands))


def attention_step(node: Node, attention: Attention, threads: int) -> Step:
    views = merge_axes([*node.operands, node.output], node.output.rank - 2)
    if views[0].rank == 2 or not all(same(views[n].strides[-3], 0) for n in (1, -2)):
        views = [view.insert(view.rank - 2) for view in views]
    *batch, members, count, width = views[-1].shape
    (depth, length), outer, lanes = views[1].shape[-2:], product(batch), lanes_for(tuned=True)
    constants = Constants()
    score = constants.formula(attention.score)

    # Members that go together read the cache once, but there should be a task for each thread.
    parts = max(-(-typical(members) // _MOST_MEMBERS), threads // max(typical(outer), 1), 1)
    together, vectors = max(-(-typical(members) // parts), 1), jit.host().registers // 8
    few = FewQueries(score, attention.zeroed, together, lanes, vectors, divisible(width, vectors * lanes))
    tile = 6 if jit.host().registers == 16 else 8
    is_filled = -typical(width) % tile <= typical(width) // 16
    many = _ManyQueries(score, attention.zeroed, 2 * lanes, tile, tile if is_filled else 4)
    blocks = ceil_div(count, many.queries)
    if_few, if_many = outer * ceil_div(members, together) * count, outer * members * blocks

    # Where there are as many queries as keys, few of them are little work, and not worth compiling for.
    may_be_few = not same(count, length) and not (is_fixed(count) and count > FEW_QUERIES)
    may_be_few = may_be_few and same(views[1].strides[-2], 1) and same(views[-2].strides[-1], 1)
    dense = tuple(same(view.strides[-1], 1) for view in views)
    kernel = _Attention(None if may_be_few and is_fixed(count) else many, few if may_be_few else None, dense)
    tasks = derived(attention_tasks, count, if_few, if_many) if may_be_few else if_many
    work = (
        outer * members * (count + 3) * length * (depth + width + 16)
    )  # fetching a key counts as three queries
    return Step(kernel, views, len(batch), tasks, work, constants.bits, {"blocks": blocks}, lane_axis=-2)
