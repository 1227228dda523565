"""QuantizedMatmul. `codes.py` has the layout of its operands.

A few rows stream through the weights once, with a column's words in the lanes. For more, each group of a
panel of columns is transposed and unpacked, so that each lane has a column, and all the rows pass over it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from crosskern.ir.dtypes import FLOAT16, FLOAT32, INT32
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import restaged
from crosskern.ir.primitives import Fusible, QuantizedMatmul
from crosskern.ir.sizes import ceil_div, derived, is_fixed
from crosskern.ir.views import View

from .. import jit
from ..access import Pointer, Strip, strips
from ..code import Value, Variable
from ..steps import Frame, Step, reading
from ..tasks import TILE_ROWS, TILES, packed_row_block, packed_tasks
from .codes import ByteSum, Format, Stage
from .shuffles import dealt, sums_of

_TOGETHER = 4  # columns that are streamed at once
_AHEAD = 1024  # words, by which prefetching leads
_LINE = 16  # words in a cache line


@dataclass(frozen=True, eq=False)
class Staged(Fusible):
    """A QuantizedMatmul whose left operand has been staged."""

    form: Format
    own: ClassVar[int] = 4


def _fit_in_halves(scales: View) -> bool:
    """Those of a model that was trained in 16 bits do, and then a token reads a tenth less memory."""
    if scales.dtype != FLOAT32 or not scales.is_dense or (data := scales.data) is None:
        return False
    with np.errstate(all="ignore"):
        parts = np.array_split(data, data.size // 2**16 + 1)
        return jit.host().converts_half and all(np.array_equal(part.astype(FLOAT16), part) for part in parts)


def lower_quantized(node: Node, product: QuantizedMatmul) -> Iterator[Node]:
    left, codes, scales, *rest = node.operands
    if _fit_in_halves(scales):
        scales = yield from restaged(node, scales, FLOAT16)
    form = Format.of(node, product)
    groups = ceil_div(codes.shape[1] * form.block, form.lanes)
    staged = View.new([groups, left.shape[0], form.lines * form.lanes], INT32)
    yield Node(Stage(form), (left,), staged, node.origins)
    yield replace(node, primitive=Staged(product.result, form), operands=(staged, codes, scales, *rest))


class _Operands:
    def __init__(self, frame: Frame, form: Format, result: Formula) -> None:
        self.frame, self.code, self.form, self._result = frame, frame.code, form, result
        self.staged, self.codes, self.scales, self.zero_points = frame.views[:4]
        self.rows, self.columns = frame.views[-1].shape
        self.words = self.codes.shape[1] * form.block  # in a column
        self.whole = Strip(frame.code.constant(0), form.lanes)
        self.zero = frame.code.constant(0, FLOAT32).spread(form.lanes)

    def column(self, number: Value) -> Pointer:
        """Its words. Past the end, the last one again."""
        return replace(self.codes.at(number.at_most(self.columns - 1)), dtype=INT32)

    def block_of(self, word: Value) -> Value:
        return word >> self.form.block.bit_length() - 1

    def finish(self, row: Value, columns: Strip, total: Value) -> None:
        views = self.frame.views
        views[-1][row, columns] = self.frame.evaluate(
            self._result, columns.lanes, reading(views, row, columns), [total]
        )


class _Stream(_Operands):
    def run(self, task: Value) -> None:
        code, lanes = self.code, self.form.lanes
        totals, first = Pointer.on_stack(code, FLOAT32, lanes * lanes), task * lanes
        for row in code.range(0, self.rows):
            for start in code.range(0, lanes, _TOGETHER):
                for number, total in enumerate(self._products(row, first + start)):
                    (totals + (start + number) * lanes).store(self.whole, total)
            total = sums_of([(totals + number * lanes).load(self.whole) for number in range(lanes)])
            self.finish(row, Strip.clipped(first, lanes, self.columns), total)

    def _products(self, row: Value, first: Value) -> list[Value]:
        """For a few columns, vectors whose lanes add up to their totals."""
        form, lanes = self.form, self.form.lanes
        columns = [(first + number).at_most(self.columns - 1) for number in range(_TOGETHER)]
        starts, totals = list(map(self.column, columns)), [Variable(self.zero) for _ in columns]
        for words in strips(self.code.constant(0), self.words, lanes):
            left = self.staged.at(words.start >> lanes.bit_length() - 1, row)
            lines = [(left + number * lanes).load(self.whole) for number in range(form.lines)]
            self._prefetch(first, words.start)
            for column, start, total in zip(columns, starts, totals, strict=True):
                codes = (start + words.start).load(words)
                scales, zero_points = self._of_blocks(column, words)
                if form.rounds:
                    summed = ByteSum(form, lines[-1])
                    for plane in range(form.planes):
                        summed.add(form.plane(codes, plane), lines[plane])
                    part, scales = summed.value(zero_points), scales * lines[-2].bits_as(FLOAT32)
                else:
                    part = self.zero
                    for weights, line in zip(form.centred(codes, zero_points), lines, strict=True):
                        part = weights.times_plus(line.bits_as(FLOAT32), part)
                total.value = part.times_plus(scales, total.value)
        return [total.value for total in totals]

    def _of_blocks(self, column: Value, words: Strip) -> Iterator[Value]:
        """Each word's scale, and its zero point."""
        lanes, first = self.form.lanes, self.block_of(words.start)
        count = max(lanes // self.form.block, 1)
        blocks = Strip.clipped(first, count, self.codes.shape[1]) if words.mask else Strip(first, count)
        for table in self.scales, self.zero_points:
            yield table[column, blocks].shuffle([lane * count // lanes for lane in range(lanes)])

    def _prefetch(self, first: Value, word: Value) -> None:
        """These columns lie end to end, so as much again is fetched in order, further on."""
        ahead = self.words * _TOGETHER + _AHEAD + word * _TOGETHER
        for line in range(0, _TOGETHER * self.form.lanes, _LINE):
            (self.column(first) + ahead + line).prefetch()
        (self.scales.at(first) + self.block_of(ahead)).prefetch()


class _Panel(_Operands):
    def __init__(self, frame: Frame, form: Format, result: Formula, vectors: int) -> None:
        super().__init__(frame, form, result)
        self.vectors, self.width = vectors, vectors * form.lanes
        spans = form.lanes // form.span
        self._weights = Pointer.on_stack(self.code, INT32, form.lanes * form.planes * self.width)
        self._scales = Pointer.on_stack(self.code, FLOAT32, spans * self.width)
        self._zero_points = Pointer.on_stack(self.code, FLOAT32, spans * self.width)
        self._totals = Pointer.on_stack(self.code, FLOAT32, TILES * TILE_ROWS * self.width)

    def run(self, task: Value) -> None:
        code, lanes = self.code, self.form.lanes
        block, panel = divmod(task, self.frame.sizes["panels"])
        first, top = panel * self.width, block * self.frame.sizes["block"]
        bottom = (top + self.frame.sizes["block"]).at_most(self.rows)

        def tiles() -> Iterator[tuple[Value, Value, Pointer]]:
            """The last one overlaps the one before, to stay within the rows."""
            for row in code.range(top, bottom, TILE_ROWS):
                yield row, row.at_most(self.rows - TILE_ROWS), self._totals + (row - top) * self.width

        for _, _, totals in tiles():
            for place in code.range(0, TILE_ROWS * self.width, lanes):
                (totals + place).store(self.whole, self.zero)
        for group in code.range(0, self.staged.shape[0]):
            count = (self.words - group * lanes).at_most(lanes)
            for column in code.range(0, self.width, lanes):
                self._unpack(first, column, group * lanes, count)
            upcoming = self.column(first + self.width) + group * (lanes * self.width)
            for row, start, totals in tiles():
                for line in 0, _LINE:  # the tiles share out the next panel
                    (upcoming + ((row - top) * 6 + line).at_most(lanes * self.width)).prefetch()
                (self._in_bytes if self.form.rounds else self._in_floats)(
                    self.staged.at(group, start), count, totals
                )
        for row, start, totals in tiles():
            for each in code.range(row, start + TILE_ROWS):
                for columns in strips(first, (first + self.width).at_most(self.columns), lanes):
                    total = totals + ((each - start) * self.width + (columns.start - first))
                    self.finish(each, columns, total.load(self.whole))

    def _unpack(self, first: Value, column: Value, start: Value, count: Value) -> None:
        """One vector of the panel's columns, for `count` words."""
        code, form, lanes = self.code, self.form, self.form.lanes
        words, transposed = (
            Strip.clipped(start, lanes, self.words),
            Pointer.on_stack(code, INT32, lanes * lanes),
        )
        loaded = [(self.column(first + column + lane) + start).load(words) for lane in range(lanes)]
        for number, vector in enumerate(dealt(loaded)):
            (transposed + number * lanes).store(self.whole, vector)
        columns = (code.iota(lanes) + (first + column)).at_most(self.columns - 1)
        for span in code.range(0, count, form.span):
            scales, zero_points = (
                table.at(0, self.block_of(start + span)).load(
                    self.whole, 0 if is_uniform else columns * table.strides[0]
                )
                for table, is_uniform in (
                    (self.scales, False),
                    (self.zero_points, form.zero_point is not None),
                )
            )
            if zero_points.dtype != FLOAT32:
                zero_points = zero_points.convert("uitofp", FLOAT32)
            if form.rounds:
                place = span * (self.width // form.span) + column
                (self._scales + place).store(self.whole, scales)
                (self._zero_points + place).store(self.whole, zero_points)
            for word in code.range(span, span + form.span):
                codes = (transposed + word * lanes).load(self.whole)
                planes = (
                    [form.plane(codes, plane) for plane in range(form.planes)]
                    if form.rounds
                    else [(weights * scales).bits_as(INT32) for weights in form.centred(codes, zero_points)]
                )
                for number, plane in enumerate(planes):
                    (self._weights + ((word * form.planes + number) * self.width + column)).store(
                        self.whole, plane
                    )

    def _vectors(self, line: Pointer) -> list[Value]:
        return [(line + vector * self.form.lanes).load(self.whole) for vector in range(self.vectors)]

    def _element(self, left: Pointer, row: int, line: Value | int, word: Value) -> Value:
        lanes = self.form.lanes
        return left[word + (row * self.form.lines * lanes) + line * lanes].spread(lanes)

    def _in_bytes(self, left: Pointer, count: Value, totals: Pointer) -> None:
        form, rows = self.form, range(TILE_ROWS)
        for span in self.code.range(0, count, form.span):
            starts = [self._element(left, row, form.planes + 1, span) for row in rows]
            sums = [[ByteSum(form, start) for _ in range(self.vectors)] for start in starts]
            for word in self.code.range(span, span + form.span):
                for plane in range(form.planes):
                    weights = self._vectors(self._weights + (word * form.planes + plane) * self.width)
                    for row in rows:
                        element = self._element(left, row, plane, word)
                        for codes, summed in zip(weights, sums[row], strict=True):
                            summed.add(codes, element)
            place = span * (self.width // form.span)
            scales, zero_points = (
                self._vectors(self._scales + place),
                self._vectors(self._zero_points + place),
            )
            for row in rows:
                own = self._element(left, row, form.planes, span).bits_as(FLOAT32)
                for vector, summed in enumerate(sums[row]):
                    total = totals + (row * self.width + vector * form.lanes)
                    part = summed.value(zero_points[vector]) * own
                    total.store(self.whole, part.times_plus(scales[vector], total.load(self.whole)))

    def _in_floats(self, left: Pointer, count: Value, totals: Pointer) -> None:
        form, rows = self.form, range(TILE_ROWS)
        sums = [[Variable(self.zero) for _ in range(self.vectors)] for _ in rows]
        for plane in self.code.range(0, form.planes):
            for word in self.code.range(0, count):
                weights = self._vectors(self._weights + (word * form.planes + plane) * self.width)
                for row in rows:
                    element = self._element(left, row, plane, word).bits_as(FLOAT32)
                    for weight, summed in zip(weights, sums[row], strict=True):
                        summed.value = element.times_plus(weight.bits_as(FLOAT32), summed.value)
        for row in rows:
            for vector, summed in enumerate(sums[row]):
                total = totals + (row * self.width + vector * form.lanes)
                total.store(self.whole, total.load(self.whole) + summed.value)


@dataclass(frozen=True)
class _QuantizedProduct:
    form: Format
    result: Formula
    vectors: int  # of a panel
    streams: bool | None  # None if the number of rows decides in each run

    def emit(self, frame: Frame) -> None:
        is_few = frame.views[-1].shape[0] < TILE_ROWS
        for streams in frame.code.either(is_few) if self.streams is None else [self.streams]:
            arguments = frame, self.form, self.result
            way = _Stream(*arguments) if streams else _Panel(*arguments, self.vectors)
            for task in frame.tasks():
                way.run(task)


def quantized_step(node: Node, staged: Staged, threads: int) -> Step:
    form, (rows, columns), vectors = staged.form, node.output.shape, jit.host().registers // 8
    panels = ceil_div(columns, vectors * form.lanes)
    block = derived(packed_row_block, rows, panels, threads)
    constants = Constants()
    streams = rows < TILE_ROWS if is_fixed(rows) else None
    kernel = _QuantizedProduct(form, constants.formula(staged.result), vectors, streams)
    tasks = derived(packed_tasks, rows, ceil_div(columns, form.lanes), panels, block)
    # A row more stands for fetching and unpacking the weights.
    work = (rows + 1) * node.operands[1].size * (8 // form.bits)
    return Step(kernel, node.views, 0, tasks, work, constants.bits, {"panels": panels, "block": block}, -1)
