"""Matmul and Conv. A convolution is a matrix product that finds its left operand's elements by geometry."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from crosskern.ir.formulas import Constants
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry, restaged
from crosskern.ir.primitives import Conv, Matmul
from crosskern.ir.sizes import Size, ceil_div, derived, is_fixed, present, product, same
from crosskern.ir.views import View, merge_axes

from .gpu import Gpu
from .kernels import thread_per_strip
from .shader import THREADS, Dispatch, Launch, is_vectorial


@dataclass(frozen=True)
class Tile:
    """A workgroup's share of the output, a thread's share of that, and the depth of one step.

    Where the threads outnumber their shares, they form slices that each sum a part of every step.
    """

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    depth: int

    @property
    def slices(self) -> int:
        return THREADS * self.thread_rows * self.thread_columns // (self.rows * self.columns)


# Largest first. Each fits the baseline's 16 KiB of workgroup memory.
TILES = (Tile(128, 128, 8, 8, 16), Tile(64, 64, 4, 4, 32), Tile(32, 32, 4, 4, 64), Tile(16, 16, 4, 4, 128))


def _choose_tile(batch: int, rows: int, columns: int, wanted: int) -> int:
    """The largest tile that is mostly filled and still gives the device the workgroups that it wants."""
    for number, tile in enumerate(TILES):
        down, across = -(-rows // tile.rows), -(-columns // tile.columns)
        if (
            batch * down * across >= wanted
            and rows * columns >= 0.6 * down * across * tile.rows * tile.columns
        ):
            return number
    return len(TILES) - 1


def _deepened(node: Node, view: View, axis: int) -> Generator[Node, None, View]:
    """A dense copy whose `axis` is padded with zeros to a multiple of four."""
    depth, shape = view.shape[axis], list(view.shape)
    shape[axis] = ceil_div(depth, 4) * 4
    dense = View.new(shape, view.dtype)
    yield node.copy(view, dense.narrow(axis, 0, depth))
    if not same(shape[axis], depth):
        yield node.fill(0, dense.narrow(axis, depth, shape[axis] - depth))
    return dense


def _as_matrices(right: View, batch: int) -> View | None:
    return right.reshape([*right.shape[:batch], product(right.shape[batch:-1]), right.shape[-1]])


def lower_product(node: Node, tuned: bool) -> Iterator[Node]:
    left, right, *extras = node.operands
    batch = node.output.rank - 2
    # The tiled kernel reads a convolution's input four channels at a time, all at one tap.
    if tuned and isinstance(node.primitive, Conv) and not is_vectorial(left):
        left = yield from _deepened(node, left, -1)
        right = yield from _deepened(node, right, -2)
    if not _as_matrices(right, batch) or (
        tuned and not (same(right.strides[-1], 1) or same(right.shape[-1], 1))
    ):
        right = yield from restaged(node, right, right.dtype, batch)
    yield replace(node, operands=(left, right, *extras))


def product_dispatch(node: Node, primitive: Matmul | Conv, tuned: bool, gpu: Gpu) -> Dispatch:
    left, right, *rest = (*node.operands, node.output)
    matrices = _as_matrices(right, node.output.rank - 2)
    assert matrices, "lowering has made it dense"
    views = merge_axes([left, matrices, *rest], node.output.rank - 2)
    *batch, rows, columns = views[-1].shape
    depth = matrices.shape[-2]
    slides = primitive.slides if isinstance(primitive, Conv) else ()
    sizes: dict[str, Size] = {"depth": depth, "rows": rows, "columns": columns, "channels": left.shape[-1]}
    sizes |= geometry(slides, range(len(slides))) | {
        f"extent{a}": left.shape[2 + a] for a in range(len(slides))
    }
    constants = Constants()
    options = {"result": constants.formula(primitive.result), "batch": len(batch), "space": len(slides)}
    if not tuned:
        threads, workgroups = thread_per_strip(views[-1], 1)
        return Dispatch(
            views, [Launch("product.wgsl", workgroups, options, depth + 1)], constants.bits, sizes | threads
        )

    def launch(tile: Tile) -> Launch:
        workgroups = product(batch) * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        return Launch(
            "tiled_product.wgsl", workgroups, options | {"tile": tile}, ceil_div(depth, tile.depth) + 32
        )

    choice = derived(_choose_tile, product(batch), rows, columns, 128 if gpu.is_discrete else 8)
    tiles, choice = ([TILES[present(choice)]], 0) if is_fixed(choice) else (list(TILES), choice)
    return Dispatch(
        views, list(map(launch, tiles)), constants.bits, sizes | {"batches": product(batch)}, 4, choice=choice
    )
