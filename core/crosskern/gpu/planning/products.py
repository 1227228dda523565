"""Matmul and Conv. A convolution is a matrix product that finds its left operand's elements by geometry."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...ir.dtypes import FLOAT16, INT32, DType, working
from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.lowering import deepened, restaged
from ...ir.primitives import Conv, Matmul
from ...ir.sizes import Size, ceil_div, divisible, product, same
from ...ir.views import View, merge_axes
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, is_vectorial, per_shape
from ..fused import is_long
from ..kernels import products as kernels
from ..kernels.matrix_products import matrix_product
from ..kernels.matrix_units import CHUNK
from ..tiles import MATRIX_TILES, TILES, AnyTile, Speeds, tiles_within


def _as_matrices(right: View, batch: int) -> View | None:
    return right.reshape([*right.shape[:batch], product(right.shape[batch:-1]), right.shape[-1]])


def can_tile(node: Node) -> bool:
    """The tiled kernel's totals are plain 32-bit numbers."""
    return working(_total_type(node)).itemsize == 4


def _total_type(node: Node) -> DType:
    left, right, *_ = node.operands
    return left.dtype if left.dtype == right.dtype else INT32


def _suits_matrix_units(node: Node, device: Device) -> bool:
    return bool(device.matrix_units) and _total_type(node) == FLOAT16


def is_in_chunks(view: View) -> bool:
    """Whether its rows start at whole chunks of halves."""
    strides = (
        stride for size, stride in zip(view.shape[:-1], view.strides, strict=False) if not same(size, 1)
    )
    return same(view.strides[-1], 1) and all(divisible(size, CHUNK) for size in (view.offset, *strides))


def has_whole_chunks(view: View) -> bool:
    return view.dtype == FLOAT16 and is_in_chunks(view) and divisible(view.shape[-1], CHUNK)


def _lower_for_matrix_units(node: Node) -> Iterator[Node]:
    left, right, *extras = node.operands
    if not has_whole_chunks(left):
        left = yield from deepened(node, left, -1, left.dtype, CHUNK)
    if not same(left.shape[-1], right.shape[-2]):
        right = yield from deepened(node, right, -2, right.dtype, CHUNK)
    if not ((matrices := _as_matrices(right, node.output.rank - 2)) and is_in_chunks(matrices)):
        wider = yield from deepened(node, right, -1, right.dtype, CHUNK)
        right = wider.narrow(-1, 0, right.shape[-1])
    yield replace(node, operands=(left, right, *extras))


def lower_product(node: Node, tuned: bool, device: Device) -> Iterator[Node]:
    if tuned and _suits_matrix_units(node, device):
        yield from _lower_for_matrix_units(node)
        return
    left, right, *extras = node.operands
    batch = node.output.rank - 2
    # The tiled kernel reads a convolution's input four channels at a time, all at one tap.
    if tuned and isinstance(node.primitive, Conv) and not is_vectorial(left):
        left = yield from deepened(node, left, -1, left.dtype, 4)
        right = yield from deepened(node, right, -2, right.dtype, 4)
    if not _as_matrices(right, batch) or (
        tuned and not (same(right.strides[-1], 1) or same(right.shape[-1], 1))
    ):
        right = yield from restaged(node, right, right.dtype, batch)
    yield replace(node, operands=(left, right, *extras))


def product_dispatch(node: Node, primitive: Matmul | Conv, tuned: bool, device: Device) -> Dispatch:
    left, right, *rest = (*node.operands, node.output)
    matrices = _as_matrices(right, node.output.rank - 2)
    assert matrices, "lowering has made it dense"
    views = merge_axes([left, matrices, *rest], node.output.rank - 2)
    *batch, rows, columns = views[-1].shape
    depth = matrices.shape[-2]
    slides = primitive.slides if isinstance(primitive, Conv) else ()
    sizes = {
        "depth": depth,
        "channels": left.shape[-1],
        "slides": slides,
        "extents": left.shape[2:][: len(slides)],
    }
    constants = Constants()
    options: dict[str, Any] = {"result": constants.formula(primitive.result), "dtype": _total_type(node)}
    if not tuned:
        count = views[-1].size
        general = Launch(kernels.product, ceil_div(count, THREADS), options, depth + 1)
        return Dispatch(views, [general], constants.bits, sizes | {"count": count})

    shape = product(batch), rows, columns, depth
    function: Callable[..., None] = kernels.tiled_product
    speeds = device.speeds  # first, as that opens the device, which may then know more of its limits
    tiles = tiles_within(device.shared_bytes, TILES)
    if is_long(options["result"]):  # large shares of it keep the other workgroups waiting
        tiles = tuple(tile for tile in tiles if tile.own_rows * tile.own_columns <= 32) or tiles
    # The parts of a split graph may have lost their alignment.
    if _suits_matrix_units(node, device) and has_whole_chunks(views[0]) and is_in_chunks(views[1]):
        options = {"result": options["result"], "units": device.matrix_units}
        tiles, function = tiles_within(device.shared_bytes, MATRIX_TILES), matrix_product
    launches = [tiled_launch(function, options, tile, *shape) for tile in tiles]
    launches, choice = per_shape(launches, Fastest(tiles, speeds), *shape)
    return Dispatch(views, launches, constants.bits, sizes, 4, choice=choice)


def tiled_launch(
    function: Callable[..., None], options: dict[str, Any], tile: AnyTile, *shape: Size
) -> Launch:
    batch, rows, columns, depth = shape
    workgroups = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
    rounds = ceil_div(depth, tile.depth) + 8
    multiply_adds = tile.rows * tile.columns * tile.depth // tile.threads
    own = options | {"tile": tile}
    return Launch(function, workgroups, own, rounds, tile.threads, operations=multiply_adds)


@dataclass(frozen=True)
class Fastest:
    """The number of the tile that suits a shape."""

    tiles: tuple[AnyTile, ...]
    speeds: Speeds

    def __call__(self, batch: int, rows: int, columns: int, depth: int) -> int:
        times = [tile.time(batch, rows, columns, depth, self.speeds) for tile in self.tiles]
        return times.index(min(times))
