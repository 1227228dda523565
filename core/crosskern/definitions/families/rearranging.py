"""Repeating, masking and regrouping elements by their positions."""

from typing import Literal, TypeAlias

from ...ir.dtypes import INT64
from ...ir.errors import InvalidArgument
from ...ir.expressions import constant, select
from ...ir.sizes import Size, agree, same
from ...ir.views import View, inverse
from ..builder import elementwise, filled, iota, reshaped
from ..operator import operator
from ..parameters import (
    Anything,
    Indices,
    Layout,
    Movable,
    Sizes,
    Type,
    require_at_least,
    require_length,
    single,
)
from .windows import channels_first, in_layout

BlockOrder: TypeAlias = Literal["DCR", "CRD"]


@operator("Size")
def size(data: Movable) -> View:
    """The number of elements, as an int64 scalar."""
    return filled(constant(data.size, INT64))


@operator("Tile")
def tile(input: Movable, repeats: Sizes) -> View:
    """`input` laid end to end along each axis, as many times as `repeats` says."""
    require_length("repeats", repeats, input.rank, "one per axis")
    require_at_least("repeats", repeats, 0)
    order = input.order
    copies = input.transpose(order)
    for place, axis in reversed(list(enumerate(order))):
        if not same(repeats[axis], 1):
            copies = copies.insert(place, repeats[axis])
    return reshaped(copies, [input.shape[axis] * repeats[axis] for axis in order]).transpose(inverse(order))


@operator("Trilu")
def trilu(input: Anything, k: Indices | None = None, *, upper: bool = True) -> View:
    """Each matrix with zeros below diagonal `k`, or above it unless `upper`. Diagonal 0 is the main one."""
    if input.rank < 2:
        raise InvalidArgument(f"input has shape {input.shape}; expected a matrix, or a stack of them")
    rows, columns = input.shape[-2:]
    dropped = elementwise(
        lambda row, column, k: column - row < k.cast(INT64) if upper else k.cast(INT64) < column - row,
        iota(rows).insert(1),
        iota(columns),
        filled(constant(0, INT64)) if k is None else single("k", k),
    )
    return elementwise(lambda x, dropped: select(dropped, x.like(0), x), input, dropped)


@operator("EyeLike")
def eye_like(input: Anything, *, dtype: Type | None = None, k: int = 0) -> View:
    """A matrix like `input`, of ones on diagonal `k` and zeros elsewhere. Diagonal 0 is the main one."""
    if input.rank != 2:
        raise InvalidArgument(f"input has shape {input.shape}; expected a matrix")
    rows, columns = input.shape
    diagonal = min(max(k, -(2**62)), 2**62)
    return elementwise(
        lambda row, column: (column - row).equals(diagonal).cast(input.dtype if dtype is None else dtype),
        iota(rows).insert(1),
        iota(columns),
    )


def _images(input: View, blocksize: int, layout: Layout) -> View:
    if input.rank != 4:
        raise InvalidArgument(f"input has shape {input.shape}; expected the four axes of {layout}")
    if blocksize < 1:
        raise InvalidArgument(f"blocksize is {blocksize}; expected 1 or more")
    return channels_first(input, layout)


def _divided(name: str, size: Size, divisor: int) -> Size:
    if not agree(size % divisor, 0):
        raise InvalidArgument(f"input has {size} {name}; expected a multiple of {divisor}, for its blocks")
    return size // divisor


def _has_channels_last(images: View) -> bool:
    """In memory. The result then has too, so that the layout of a convolution carries on."""
    return images.order[-1] == 1


@operator("DepthToSpace")
def depth_to_space(
    input: Anything, *, blocksize: int, mode: BlockOrder = "DCR", layout: Layout = "NCHW"
) -> View:
    """Spread each pixel's channels over a square of `blocksize` pixels a side.

    The channels run over the square's rows, its columns and the new channels, or with "CRD" over those first.
    """
    x = _images(input, blocksize, layout)
    batch, channels, height, width = x.shape
    depth = _divided("channels", channels, blocksize**2)
    if mode == "DCR":
        blocks = x.split(1, [blocksize, blocksize, depth]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.split(1, [depth, blocksize, blocksize]).transpose([0, 1, 4, 2, 5, 3])
    space = height * blocksize, width * blocksize
    if _has_channels_last(x):
        return in_layout(reshaped(blocks.move(1, -1), [batch, *space, depth]).move(-1, 1), layout)
    return in_layout(reshaped(blocks, [batch, depth, *space]), layout)


@operator("SpaceToDepth")
def space_to_depth(
    input: Anything, *, blocksize: int, mode: BlockOrder = "DCR", layout: Layout = "NCHW"
) -> View:
    """Make each square of `blocksize` pixels a side into one pixel. It undoes `depth_to_space`."""
    x = _images(input, blocksize, layout)
    batch, channels, height, width = x.shape
    rows, columns = _divided("rows", height, blocksize), _divided("columns", width, blocksize)
    blocks = x.split(3, [columns, blocksize]).split(2, [rows, blocksize])
    inside = [3, 5, 1] if mode == "DCR" else [1, 3, 5]
    depth = channels * blocksize**2
    if _has_channels_last(x):
        y = reshaped(blocks.transpose([0, 2, 4, *inside]), [batch, rows, columns, depth]).move(-1, 1)
    else:
        y = reshaped(blocks.transpose([0, *inside, 2, 4]), [batch, depth, rows, columns])
    return in_layout(y, layout)
