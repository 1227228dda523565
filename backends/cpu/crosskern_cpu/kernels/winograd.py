"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016): transform, multiply, transform.

A tile of side**2 outputs takes (side + 2)**2 multiplications for each pair of channels, not 9 * side**2.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

import numpy as np

from crosskern.ir import pages
from crosskern.ir.dtypes import FLOAT32, INT8, UINT8, working
from crosskern.ir.expressions import operand, total
from crosskern.ir.formulas import Constants, Formula
from crosskern.ir.graph import Node
from crosskern.ir.lowering import restaged
from crosskern.ir.primitives import Conv, Fusible, Matmul, Primitive, Slide
from crosskern.ir.sizes import Size, ceil_div, divisible, product, same, typical
from crosskern.ir.views import View

from .. import jit
from ..access import Pointer, Strip
from ..code import Value
from ..machine import usable_cores
from ..steps import Frame, Kernel, Step, lanes_for, reading
from .dots import Dot
from .minimal_filtering import Filtering
from .product import lower_product

# Of the output, by tile. The weights grow 1.8 and 4 times, which a smaller image cannot repay fetching.
_LEAST_SIDE = {4: 12, 2: 6}
_LEAST_CHANNELS = 16  # which fill any vector
_BAND_BYTES = 400_000  # of tiles, for each core
_LEAST_TILES = 48  # in a band for each core, to repay reading the weights again
_MOST_BANDS = 32


@dataclass(frozen=True, eq=False)
class ToTiles(Primitive):
    """From `[image, row, column, channel]` to `[image, tile row, tile column, point, channel]`."""

    filtering: Filtering
    slides: tuple[Slide, ...]


@dataclass(frozen=True, eq=False)
class FromTiles(Fusible):
    """The reverse."""

    filtering: Filtering
    own: ClassVar[int] = 1


def filtering_for(node: Node, conv: Conv, fast: bool) -> Filtering | None:
    """The largest tile that suits the convolution, if any does."""
    x, w = node.operands[:2]
    is_plain = len(conv.slides) == 2 and all((s.taps, s.stride, s.dilation) == (3, 1, 1) for s in conv.slides)
    if not is_plain or w.data is None or not same(x.shape[0], 1) or min(w.data.shape[-2:]) < _LEAST_CHANNELS:
        return None
    shortest = min(typical(slide.outputs) for slide in conv.slides)
    sides = [side for side in (4, 2) if shortest >= _LEAST_SIDE[side]]
    if sides and fast and working(w.dtype) == FLOAT32:
        return Filtering(sides[0], is_integer=False)
    # Without VNNI, pairs of 16-bit channels multiply nearly as fast as bytes do.
    is_bytes = (x.dtype, w.dtype) == (UINT8, INT8)
    if is_bytes and jit.host().byte_dot == "pmaddwd" and divisible(w.shape[-2], 2):
        tilings = (Filtering(side, is_integer=True) for side in sides)
        return next((each for each in tilings if pages.looked_at(w.data[0], each.is_exact_for)), None)
    return None


def lower_winograd(node: Node, conv: Conv, filtering: Filtering) -> Iterator[Node]:
    """A large image goes in bands of rows, so that the tiles are still in the cache when they are needed."""
    x, w, *rest = (view.select(0, 0) for view in (*node.operands, node.output))
    if not same(x.strides[-1], 1):
        x = yield from restaged(node, x, x.dtype)
    (down, across), images = conv.slides, x.shape[0]
    side, points = filtering.side, filtering.points
    rows, columns = (ceil_div(slide.outputs, side) for slide in conv.slides)
    dot = Dot.of_int16() if filtering.is_integer else Dot(FLOAT32, FLOAT32, FLOAT32)
    assert w.data is not None
    weights, multiply = View.constant(filtering.transformed(w.data)), Matmul(total(dot.total))
    rest = [view.split(0, [images, down.outputs, across.outputs]) for view in rest]
    result = conv.result.with_operands(lambda number: operand(number - 1, node.operands[number].dtype))

    count = _bands(typical(rows), typical(columns), 4 * points * typical(sum(w.shape[-2:])))
    packed: Node | None = None
    for band in range(count):
        top, end = (rows * number // count for number in (band, band + 1))
        tiles = View.new([images, end - top, columns, points, w.shape[-2]], dot.left)
        products = View.new([*tiles.shape[:-1], w.shape[-1]], dot.total)
        left, output = map(_by_point, (tiles, products))
        shifted = down._replace(before=down.before - top * side)
        yield Node(ToTiles(filtering, (shifted, across)), (x,), tiles, node.origins)
        if packed is None:
            *copies, packed = lower_product(
                Node(multiply, (left, weights), output, node.origins), multiply, True, dot
            )
            yield from copies
        yield packed.with_views([left, packed.operands[1], output])
        bottom = down.outputs if band == count - 1 else end * side
        *extras, output = (view.narrow(1, top * side, bottom - top * side) for view in rest)
        yield Node(FromTiles(result, filtering), (products, *extras), output, node.origins)


def _bands(rows: int, columns: int, tile_bytes: int) -> int:
    tiles = max(_BAND_BYTES // tile_bytes, _LEAST_TILES) * usable_cores()
    return max(min(rows * columns // tiles, rows, _MOST_BANDS), 1)


def _by_point(view: View) -> View:
    matrices = View.new([product(view.shape[:3]), *view.shape[-2:]], view.dtype).move(1, 0)
    return replace(matrices, buffer=view.buffer)


def _times(matrix: np.ndarray, vector: Sequence[Value]) -> list[Value]:
    def add(partial: Value, term: tuple[float, Value]) -> Value:
        factor, value = term
        if abs(factor) != 1:
            return value.times_plus(factor, partial)
        return partial + value if factor == 1 else partial - value

    results = []
    for row in matrix.tolist():
        terms = [(factor, value) for factor, value in zip(row, vector, strict=True) if factor]
        (factor, first), *others = sorted(terms, key=lambda term: term[0] != 1)
        results.append(reduce(add, others, first if factor == 1 else first * factor))
    return results


def _transformed(matrix: np.ndarray, columns: Iterator[list[Value]]) -> Iterator[Value]:
    """`matrix @ square @ matrix.T` in row-major order, from the square's columns."""
    halfway = [_times(matrix, column) for column in columns]
    return (value for row in zip(*halfway, strict=True) for value in _times(matrix, row))


def _divided_exactly(multiple: Value, divisor: int) -> Value:
    """The multiple may have wrapped around, but an odd factor has an inverse modulo 2**32."""
    shift = (divisor & -divisor).bit_length() - 1
    return multiple * pow(divisor >> shift, -1, 2**32) >> shift


def _each_strip(frame: Frame, tiles: int, lanes: int) -> Iterator[tuple[Value, Value, Value, Strip]]:
    """The image, row and column of each tile, and each strip of its channels. The last may overlap."""
    shape = frame.views[tiles].shape
    for task in frame.tasks():
        rest, column = divmod(task, shape[2])
        image, row = divmod(rest, shape[1])
        for channel in frame.code.range(0, shape[-1], lanes):
            yield image, row, column, Strip(channel.at_most(shape[-1] - lanes), lanes)


@dataclass(frozen=True)
class _ToTiles:
    filtering: Filtering
    lanes: int

    def emit(self, frame: Frame) -> None:
        code, (x, tiles), side = frame.code, frame.views, self.filtering.side
        span = range(side + 2)
        zeros = Pointer.on_stack(code, x.pointer.dtype, self.lanes)
        zeros.store(Strip(code.constant(0), self.lanes), code.constant(0, working(zeros.dtype)))

        def element(image: Value, y: Value, x_: Value, strip: Strip) -> Value:
            is_real = y.within(x.shape[1]) & x_.within(x.shape[2])
            value = x.at(image, y, x_, strip.start).if_inside(is_real, zeros).load(strip)
            return value.resize(tiles.pointer.dtype) if self.filtering.is_integer else value

        for image, row, column, strip in _each_strip(frame, 1, self.lanes):
            top, left = row * side - frame.sizes["top"], column * side - frame.sizes["left"]
            columns = ([element(image, top + i, left + j, strip) for i in span] for j in span)
            for point, value in enumerate(_transformed(self.filtering.matrices().input, columns)):
                tiles[image, row, column, point, strip] = value


@dataclass(frozen=True)
class _FromTiles:
    filtering: Filtering
    result: Formula
    lanes: int

    def emit(self, frame: Frame) -> None:
        code, tiles, output, side = frame.code, frame.views[0], frame.views[-1], self.filtering.side
        span = range(side + 2)
        scratch = Pointer.on_stack(code, tiles.pointer.dtype, side * side * self.lanes)
        for image, row, column, strip in _each_strip(frame, 0, self.lanes):
            columns = ([tiles[image, row, column, i * len(span) + j, strip] for i in span] for j in span)
            for number, value in enumerate(_transformed(self.filtering.matrices().output, columns)):
                (scratch + number * self.lanes).store(strip, value)
            top, left = row * side, column * side
            for y in code.range(top, (top + side).at_most(output.shape[1])):
                for x in code.range(left, (left + side).at_most(output.shape[2])):
                    value = (scratch + ((y - top) * side + x - left) * self.lanes).load(strip)
                    if self.filtering.is_integer:
                        value = _divided_exactly(value, self.filtering.gain)
                    elements = reading(frame.views, image, y, x, strip)
                    output[image, y, x, strip] = frame.evaluate(self.result, self.lanes, elements, [value])


def transform_step(node: Node, transform: ToTiles | FromTiles) -> Step:
    filtering, constants = transform.filtering, Constants()
    # A strip of 16-bit integers has twice the lanes, but must not outgrow the channels.
    lanes = _LEAST_CHANNELS if filtering.is_integer else lanes_for(tuned=True)
    kernel: Kernel
    sizes: dict[str, Size] = {}
    if isinstance(transform, ToTiles):
        kernel, tiles = _ToTiles(filtering, lanes), node.output
        sizes = {"top": transform.slides[0].before, "left": transform.slides[1].before}
    else:
        kernel, tiles = (
            _FromTiles(filtering, constants.formula(transform.result), lanes),
            node.operands[0],
        )
    tasks = tiles.shape[0] * tiles.shape[1] * tiles.shape[2]
    return Step(
        kernel, [*node.operands, node.output], 0, tasks, 24 * tiles.size, constants.bits, sizes, lane_axis=-1
    )
