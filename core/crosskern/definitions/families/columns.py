"""Putting the blocks of an image back together."""

from ...ir.dtypes import BOOL
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant
from ...ir.primitives import Slide
from ...ir.sizes import Size, agree, ceil_div, product
from ...ir.views import View
from ..builder import elementwise, reshaped
from ..operator import operator
from ..parameters import Anything, Layout, PerAxis, Sizes, require_at_least, require_length
from .interpolation import Taps, blended, crossed, narrowed
from .positions import counting, index_type, is_inside, nearest_inside
from .windows import channels_first, in_layout, slides


@operator("Col2Im")
def col2im(
    input: Anything,
    image_shape: Sizes,
    block_shape: Sizes,
    *,
    strides: PerAxis = 1,
    pads: PerAxis = 0,
    dilations: PerAxis = 1,
    layout: Layout = "NCHW",
) -> View:
    """Images that are the sums of their blocks, which lie where the windows of a convolution would.

    The channels of `input` run over the images' channels and then a block's cells. Its one spatial axis runs
    over the blocks.
    """
    if input.rank != 3:
        raise InvalidArgument(f"input has shape {input.shape}; expected 3 axes")
    if not image_shape:
        raise InvalidArgument("image_shape is empty; expected a size for each spatial axis")
    rank = len(image_shape)
    require_length("block_shape", block_shape, rank, "as many as image_shape")
    require_at_least("block_shape", block_shape, 1)
    require_at_least("image_shape", image_shape, 0)
    block = tuple(map(int, block_shape))
    geometry = slides(image_shape, block, strides, dilations, pads, "NOTSET")
    x, cells, blocks = channels_first(input, layout), product(block), [slide.outputs for slide in geometry]
    if not (agree(x.shape[1] % cells, 0) and agree(x.shape[2], product(blocks))):
        raise InvalidArgument(
            f"input has shape {input.shape}; expected a multiple of {cells} channels, for the cells of a "
            f"block, and {product(blocks)} blocks"
        )
    # Each axis's cell is a tap and a block, and they lie apart: all the taps, and then all the blocks.
    apart = View.new([*block, *blocks], x.dtype).strides
    dtype = index_type(cells * product(blocks) + sum(image_shape) + sum(s.before + s.after for s in geometry))

    def along(axis: int, slide: Slide, size: Size) -> Taps:
        """Without dilation, only each `stride`th tap can land on a cell."""
        skips = slide.dilation == 1

        def landing(cell: Expr, turn: Expr) -> tuple[Expr, Expr, Expr]:
            """A tap, the block that puts it on the cell, and whether there are such."""
            cell, tap = cell.cast(dtype) + constant(slide.before, dtype), turn.cast(dtype)
            if skips:
                tap = cell + (tap - cell / slide.stride) * slide.stride
            start = cell - tap * slide.dilation
            block = start / slide.stride
            is_real = (block * slide.stride).equals(start) & is_inside(block, slide.outputs)
            return tap, block, is_real & (tap < slide.taps)

        def source(cell: Expr, turn: Expr) -> Expr:
            tap, block, _ = landing(cell, turn)
            return nearest_inside(tap, slide.taps) * constant(apart[axis], dtype) + nearest_inside(
                block, slide.outputs
            ) * constant(apart[rank + axis], dtype)

        turns = ceil_div(slide.taps, slide.stride) if skips else slide.taps
        grid = counting(size, trailing=rank - 1 - axis), counting(turns, trailing=rank + 2)
        return Taps(elementwise(source, *grid), elementwise(lambda *at: landing(*at)[2], *grid))

    axes = [along(axis, *pair) for axis, pair in enumerate(zip(geometry, image_shape, strict=True))]
    rows = reshaped(x, [x.shape[0], x.shape[1] // cells, *[1] * rank, cells * x.shape[2]])
    y = blended(rows, crossed(axes), kind="max" if x.dtype == BOOL else "sum")
    return in_layout(narrowed(y, x.dtype), layout)
