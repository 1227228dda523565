"""Attention, for heads that fit a thread's registers."""

from ...ir.formulas import Constants
from ...ir.graph import MOST_OPERANDS, Node
from ...ir.primitives import Attention
from ...ir.sizes import ceil_div, is_fixed, product
from ...ir.views import View, merge_axes
from ..dispatch import Dispatch, Launch, is_vectorial
from ..kernels import attention as kernel

_WIDEST_HEAD = 64


def _views(node: Node) -> list[View]:
    """The queries, the keys as rows, what the score reads, the values, and the output."""
    queries, keys, *rest = node.operands
    return merge_axes([queries, keys.move(-1, -2), *rest, node.output], node.output.rank - 2)


def has_attention_kernel(node: Node) -> bool:
    queries, keys, *_, values, output = _views(node)
    widths = queries.shape[-1], values.shape[-1]
    fits = is_fixed(*widths) and all(0 < width <= _WIDEST_HEAD for width in widths)
    return (
        fits
        and len(node.operands) <= MOST_OPERANDS
        and all(map(is_vectorial, (queries, keys, values, output)))
    )


def attention_dispatch(node: Node, attention: Attention) -> Dispatch:
    views = _views(node)
    *batch, rows, width = views[-1].shape
    keys, depth = views[1].shape[-2:]
    constants = Constants()
    options = {
        "score": constants.formula(attention.score),
        "zeroed": attention.zeroed,
        "deep": int(depth) // 4,
        "wide": int(width) // 4,
    }
    blocks, rounds = ceil_div(rows, kernel.QUERIES), (ceil_div(keys, kernel.TILE) + 1) * 12
    launch = Launch(kernel.attention, product(batch) * blocks, options, rounds, kernel.THREADS)
    return Dispatch(views, [launch], constants.bits, {"keys": keys, "blocks": blocks}, 4)
