"""Matmul and Conv. A convolution is a matrix product that finds its left operand's elements by geometry."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...ir.dtypes import INT32, DType, working
from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.lowering import deepened, restaged
from ...ir.primitives import Conv, Matmul
from ...ir.sizes import Size, ceil_div, product, same
from ...ir.views import View, merge_axes
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, is_vectorial, per_shape
from ..kernels import products as kernels
from ..tiles import Tile, tiles_within


def _as_matrices(right: View, batch: int) -> View | None:
    return right.reshape([*right.shape[:batch], product(right.shape[batch:-1]), right.shape[-1]])


def can_tile(node: Node) -> bool:
    """The tiled kernel's totals are plain 32-bit numbers."""
    return working(_total_type(node)).itemsize == 4


def _total_type(node: Node) -> DType:
    left, right, *_ = node.operands
    return left.dtype if left.dtype == right.dtype else INT32


def lower_product(node: Node, tuned: bool) -> Iterator[Node]:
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
    options = {"result": constants.formula(primitive.result), "dtype": _total_type(node)}
    if not tuned:
        count = views[-1].size
        general = Launch(kernels.product, ceil_div(count, THREADS), options, depth + 1)
        return Dispatch(views, [general], constants.bits, sizes | {"count": count})

    tiles, shape = tiles_within(device.shared_bytes), (product(batch), rows, columns, depth)
    launches = [tiled_launch(kernels.tiled_product, options, tile, *shape) for tile in tiles]
    launches, choice = per_shape(launches, Fastest(tiles, device.cores), *shape)
    return Dispatch(views, launches, constants.bits, sizes, 4, choice=choice)


def tiled_launch(function: Callable[..., None], options: dict[str, Any], tile: Tile, *shape: Size) -> Launch:
    batch, rows, columns, depth = shape
    workgroups = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
    rounds = ceil_div(depth, tile.depth) + 8
    multiply_adds = tile.rows * tile.columns * tile.depth // tile.threads
    own = options | {"tile": tile}
    return Launch(function, workgroups, own, rounds, tile.threads, operations=multiply_adds)


@dataclass(frozen=True)
class Fastest:
    """The number of the tile that suits a shape."""

    tiles: tuple[Tile, ...]
    cores: int

    def __call__(self, *shape: int) -> int:
        return min(range(len(self.tiles)), key=lambda n: self.tiles[n].time(*shape, cores=self.cores))
