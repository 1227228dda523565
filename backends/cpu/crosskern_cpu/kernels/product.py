"""Matmul and Conv: one register tile, fed from packed panels of the right operand.

A convolution differs only in where a tile's rows lie: at each tap, at a pixel of the input or at zeros.
"""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from crosskern.ir.dtypes import DType
from crosskern.ir.expressions import operand
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import deepened, geometry, restaged, unrepeated
from crosskern.ir.primitives import Conv, Fusible, Map, Matmul, Slide
from crosskern.ir.sizes import ceil_div, derived, divisible, larger, product, same, typical
from crosskern.ir.views import View, merge_axes

from .. import jit
from ..access import CACHE_LINE, Pointer, Strip, strips
from ..code import Value, Variable, joined
from ..steps import BRIEF, TOGETHER, Frame, Operand, Step
from ..tasks import panel_span, row_block
from . import amx
from .dots import Dot
from .sources import Sources
from .tiles import Tile, choose_tile

_SHALLOW = 8  # channels, too few to keep the loop over them going
_RUN = 4096  # a deep product is summed in runs, which keeps its rounding error small


@dataclass(frozen=True, eq=False)
class Packed(Fusible):
    """A Matmul or, with `slides`, a Conv, whose operand 1 is `[*batch, panel, depth, tile columns]`.

    There, each element is a group of `dot.depth` along the depth. A Conv's last operand is a row of zeros.
    """

    slides: tuple[Slide, ...]
    tile: Tile
    dot: Dot
    flushes: bool = False  # subnormal numbers
    own: ClassVar[int] = 2


def _with_taps_as_depth(
    node: Node, x: View, slides: tuple[Slide, ...], dtype: DType
) -> Generator[Node, None, tuple[View, tuple[Slide, ...]]]:
    """In a dense copy padded along the last spatial axis, that axis's taps are one run of channels."""
    slide, (width, channels) = slides[-1], x.shape[-2:]
    padded = View.new([*x.shape[:-2], slide.before + width + slide.after, channels], dtype)
    yield node.copy(x, padded.narrow(-2, slide.before, width))
    for start, count in (0, slide.before), (slide.before + width, slide.after):
        if not same(count, 0):
            yield node.fill(0, padded.narrow(-2, start, count))
    starts = padded.narrow(-2, 0, slide.outputs, slide.stride)
    return starts.narrow(-1, 0, slide.taps * channels), (*slides[:-1], Slide(slide.outputs))


def _in_panels(node: Node, right: View, width: int, dot: Dot) -> Generator[Node, None, View]:
    """Yields the copies that pack the right operand, and returns it as `Packed` wants it."""
    batch = node.output.rank - 2
    source = unrepeated(right, batch)
    source = source.split(-2, [source.shape[-2] // dot.depth, dot.depth])
    *inner, _, columns = source.shape[batch:]
    panels, whole = ceil_div(columns, width), columns // width
    packed = View.new([*source.shape[:batch], panels, product(inner), width * dot.depth], dot.right)
    target = packed.split(-1, [width, dot.depth]).split(-3, inner).move(-1, -2).move(batch, -2)
    filled = whole * width

    def pack(origin: View, place: View) -> Node:
        return replace(node.copy(origin, place), primitive=Map(dot.stored(operand(0, origin.dtype))))

    yield pack(source.narrow(-1, 0, filled).split(-1, [whole, width]), target.narrow(-2, 0, whole))
    if not same(panels, whole):
        last, rest = target.narrow(-2, whole, panels - whole), columns - filled
        yield pack(
            source.narrow(-1, filled, rest).insert(source.rank - 1, panels - whole), last.narrow(-1, 0, rest)
        )
        yield node.fill(0, last.narrow(-1, rest, width - rest))
    return packed.broadcast([*right.shape[:batch], *packed.shape[batch:]])


def lower_product(
    node: Node, primitive: Matmul | Conv, tuned: bool, dot: Dot | None = None
) -> Iterator[Node]:
    left, right, *extras = node.operands
    dot = dot or Dot.of(left.dtype, right, jit.host().byte_dot if tuned else "none")
    dtype, batch = dot.left, node.output.rank - 2
    tile = choose_tile(node, dot) if tuned else Tile(1, 1, 1, 1)
    if not divisible(left.shape[-1], dot.depth):
        left = yield from deepened(node, left, -1, dot.left, dot.depth)
        right = yield from deepened(node, right, -2, right.dtype, dot.depth)
    slides = primitive.slides if isinstance(primitive, Conv) else ()
    if tuned and slides and typical(left.shape[-1]) < _SHALLOW and slides[-1].dilation == 1 < slides[-1].taps:
        left, slides = yield from _with_taps_as_depth(node, left, slides, dtype)
    elif left.dtype != dtype or not (same(left.strides[-1], 1) or same(left.shape[-1], 1)):
        left = yield from restaged(node, left, dtype, batch)

    packed = yield from _in_panels(node, right, tile.columns, dot)
    if slides:
        zeros = View.new(left.shape[-1:], dtype)
        yield node.fill(0, zeros)
        extras.append(zeros.insert(0, left.shape[0]))
    operands = left, packed, *extras
    yield replace(node, primitive=Packed(primitive.result, slides, tile, dot), operands=operands)


class _Rows(NamedTuple):
    top: Value
    end: Value  # of the block
    turn: Value  # this tile's number in the block
    sources: Sources
    units: amx.MatrixUnits | None


@dataclass(frozen=True)
class _Product:
    tile: Tile
    dot: Dot
    result: Formula
    space: int  # the number of spatial axes

    @property
    def is_brief(self) -> bool:
        return len(self.result) <= BRIEF and not self.tile.on_units

    def emit(self, frame: Frame) -> None:
        code, sizes, tile = frame.code, frame.sizes, self.tile
        units = amx.MatrixUnits(code) if tile.on_units else None
        for task in frame.tasks():
            # A thread has a range of tasks, in which it should meet little of the larger operand.
            by_rows = sizes["by_rows"] > 0
            slow, fast = divmod(task, by_rows.select(sizes["per_block"], sizes["blocks"]))
            block = by_rows.select(slow, fast)
            outer, span = divmod(by_rows.select(fast, slow), sizes["spans"])
            views = frame.locate(outer)
            first, top = span * sizes["span"], block * sizes["block"]
            last = (first + sizes["span"]).at_most(views[1].shape[0])
            bottom = (top + sizes["block"]).at_most(views[-1].shape[0])
            sources = Sources(frame, views, self.space, tile.rows, top)
            for row in code.range(top, bottom, tile.rows):
                sources.advance(row, bottom)
                if units:
                    units.take_rows(sources, sizes["depth"])
                rows = _Rows(row, bottom, divmod(row - top, tile.rows)[0], sources, units)
                for panel in code.range(first, last):
                    upcoming = self._upcoming(frame, views[1], panel, last - first, rows.turn)
                    self._compute(frame, views, rows, panel, upcoming)
        if units:
            units.release()

    def _compute(
        self, frame: Frame, views: list[Operand], rows: _Rows, panel: Value, upcoming: Pointer
    ) -> None:
        """One tile."""
        code, tile, depth = frame.code, self.tile, frame.sizes["depth"]
        scratch = Pointer.on_stack(code, self.dot.total, tile.rows * tile.columns)
        weights, left = self._panel(views[1], panel), panel * tile.columns
        self._prefetch_epilogue(views, rows, left)
        is_narrow = left + tile.columns > views[-1].shape[1]
        # A whole tile of one run is finished in its registers. Any other goes through memory.
        is_direct = ~(rows.top + tile.rows > rows.end) & ~is_narrow & ~(depth > _RUN) & self.is_brief
        if rows.units:
            rows.units.multiply(weights, upcoming, scratch)
        else:
            for start, is_short, sums in self._runs(frame, rows, weights, upcoming):
                for direct in code.either(is_direct) if self.is_brief and not is_short else [False]:
                    if not direct:
                        self._add_to(scratch, sums, is_first=start.equals(0))
                        continue
                    for number, total in enumerate(sums):
                        frame.finish(self.result, views, [self._place(rows.top, left, number)], total)
        with code.when(~is_direct):
            self._finish_from(scratch, frame, views, rows, left, is_narrow)

    def _runs(
        self, frame: Frame, rows: _Rows, panel: Pointer, upcoming: Pointer
    ) -> Iterator[tuple[Value, bool, list[Value]]]:
        """Where each run of the depth starts, whether the tile is the short one, and its sums."""
        code, tile, depth = frame.code, self.tile, frame.sizes["depth"]
        for start in code.range(0, depth.at_least(1), _RUN):
            run, has_few_rows = (start, (start + _RUN).at_most(depth)), ~(rows.top + tile.short < rows.end)
            for is_short in code.either(has_few_rows) if tile.short < tile.rows else [False]:
                height = tile.short if is_short else tile.rows
                yield start, is_short, self._multiply(frame, rows, height, panel, upcoming, run)

    def _finish_from(
        self, scratch: Pointer, frame: Frame, views: list[Operand], rows: _Rows, left: Value, is_narrow: Value
    ) -> None:
        """The epilogue of a tile whose sums lie in memory."""
        tile, count = self.tile, (rows.end - rows.top).at_most(self.tile.rows)
        finished: Value | int = 0
        if not self.is_brief:
            whole_rows = is_narrow.select(count.like(0), count)
            finished = self._finish_together(frame, views, rows.top, left, whole_rows, scratch)
        for down in frame.code.range(finished, count):
            for strip in strips(left, (left + tile.columns).at_most(views[-1].shape[1]), tile.lanes):
                total = (scratch + (down * tile.columns + (strip.start - left))).load(Strip(down, tile.lanes))
                frame.finish(self.result, views, [(rows.top + down, strip)], total)

    def _add_to(self, scratch: Pointer, sums: list[Value], is_first: Value) -> None:
        whole = Strip(scratch.code.constant(0), self.tile.lanes)
        for first in scratch.code.either(is_first):
            for number, total in enumerate(sums):
                place = scratch + number * self.tile.lanes
                place.store(whole, total if first else total + place.load(whole))

    def _place(self, top: Value, left: Value, register: int) -> tuple[Value, Strip]:
        down, vector = divmod(register, self.tile.vectors)
        return top + down, Strip(left + vector * self.tile.lanes, self.tile.lanes)

    def _finish_together(
        self, frame: Frame, views: list[Operand], top: Value, left: Value, count: Value, scratch: Pointer
    ) -> Value:
        """As many of `count` whole rows as make groups of several vectors. Returns how many."""
        tile, height = self.tile, max(TOGETHER // self.tile.vectors, 1)
        count = divmod(count, height)[0] * height
        for down in frame.code.range(0, count, height):
            places = [self._place(top + down, left, number) for number in range(height * tile.vectors)]
            start, whole = scratch + down * tile.columns, Strip(down, tile.lanes)
            totals = [(start + number * tile.lanes).load(whole) for number in range(len(places))]
            frame.finish(self.result, views, places, joined(totals))
        return count

    def _prefetch_epilogue(self, views: list[Operand], rows: _Rows, left: Value) -> None:
        """What the epilogue reads and writes arrives while the tile is being multiplied."""
        for row in left.code.range(rows.top, (rows.top + self.tile.rows).at_most(rows.end)):
            for view in views[2:]:
                if len(view.strides) == 2 and view.strides[0] != 0 and view.strides[1] == 1:
                    view.at(row, left).prefetch_run(self.tile.columns)

    def _panel(self, right: Operand, number: Value) -> Pointer:
        """As the innermost loop reads it: a lane at a time."""
        return replace(right.at(number), dtype=self.dot.total)

    def _upcoming(self, frame: Frame, right: Operand, panel: Value, span: Value, turn: Value) -> Pointer:
        """The part of the next task's panels to prefetch now. Successive tiles of rows share that out."""
        line = CACHE_LINE // self.dot.total.itemsize
        parts = max(self.tile.columns // line, 1)
        following = self._panel(right, panel + span)
        # Past the weights there may be no memory, and each prefetch there would walk the page tables anew.
        is_real = following.address < (frame.views[1].pointer + frame.sizes["weights"]).address
        # Later tiles point at the weights in use: AMD's processors would fetch the others into L1 each time.
        part = following + turn * right.shape[1] * line
        return part.if_inside(is_real & (turn < parts), self._panel(right, panel))

    def _multiply(
        self,
        frame: Frame,
        rows: _Rows,
        height: int,
        panel: Pointer,
        upcoming: Pointer,
        run: tuple[Value, Value],
    ) -> list[Value]:
        """The tile's registers, summed over all taps and over one run of the depth."""
        code, tile, depth = frame.code, self.tile, frame.sizes["depth"]
        strip, zero = Strip(depth, tile.lanes), code.constant(0, panel.dtype).spread(tile.lanes)
        line = min(tile.columns, CACHE_LINE // panel.dtype.itemsize)
        biases, done = self.dot.biases(zero), Variable(code.constant(0))
        chains = [
            [[Variable(zero) for _ in range(tile.vectors + len(biases))] for _ in range(height)]
            for _ in range(tile.chains if height == tile.short else 1)
        ]
        for addresses in rows.sources.by_tap(height):
            sources = [Pointer.at(address, panel.dtype) for address in addresses]
            for k, chain in _dealt_out(*run, len(chains)):
                weights = panel + (done.value + k) * tile.columns
                vectors = [(weights + number * tile.lanes).load(strip) for number in range(tile.vectors)]
                if height > 1:  # or else the weights are one stream, which the processor foresees
                    (upcoming + (done.value + k) * line).prefetch()
                for source, row in zip(sources, chains[chain], strict=True):
                    element = source[k].spread(tile.lanes)
                    for vector, total in zip([*vectors, *biases], row, strict=True):
                        total.value = self.dot.added(total.value, element, vector)
            done.value += depth
        sums, *others = chains
        for other in others:
            for total, part in zip(itertools.chain(*sums), itertools.chain(*other), strict=True):
                total.value += part.value
        return [total for row in sums for total in self.dot.unbiased([each.value for each in row])]


def _dealt_out(start: Value, stop: Value, chains: int) -> Iterator[tuple[Value, int]]:
    """Each position with its chain, in turns. The first chain takes what is left over."""
    even = stop - ((stop - start) & (chains - 1))
    for first in start.code.range(start, even, chains):
        yield from ((first + chain, chain) for chain in range(chains))
    if chains > 1:
        yield from ((position, 0) for position in start.code.range(even, stop))


def product_step(node: Node, packed: Packed, threads: int) -> Step:
    views = merge_axes([*node.operands, node.output], node.output.rank - 2)
    *batch, rows, columns = views[-1].shape
    panels, total_depth, width = views[1].shape[-3:]
    tiles = product(batch) * ceil_div(rows, packed.tile.rows)
    span = derived(panel_span, panels, total_depth * width * views[1].dtype.itemsize, tiles, threads)
    spans = (panels + span - 1) // span
    depth, per_block = views[0].shape[-1] // packed.dot.depth, product(batch) * spans
    # Against weights smaller than its rows, a thread keeps to the rows that it has from the step before.
    has_weights = same(product(batch), 1) or views[1].buffer.data is not None
    by_rows = larger(rows * (depth + columns) - total_depth * columns, 0) if has_weights else 0
    block = derived(row_block, rows, packed.tile.rows, per_block, by_rows, threads)
    sizes = {
        "depth": depth,
        "span": span,
        "spans": spans,
        "block": block,
        "blocks": (rows + block - 1) // block,
    }
    sizes |= {"by_rows": by_rows, "per_block": per_block, "weights": views[1].buffer.size}
    sizes |= geometry(packed.slides, range(len(packed.slides)))
    constants = Constants()
    kernel = _Product(packed.tile, packed.dot, constants.formula(packed.result), len(packed.slides))
    tasks, work = (
        product(batch) * spans * sizes["blocks"],
        product(batch) * rows * columns * (total_depth + 8),
    )
    lane_axis = -1 if packed.tile.lanes > 1 else None
    # A lone panel has a stride of 0, which is not worth a kernel of its own.
    return Step(kernel, views, len(batch), tasks, work, constants.bits, sizes, lane_axis, unspecialized=1)
