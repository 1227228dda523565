"""Attention, for heads that fit a thread's registers."""

from ...ir.formulas import Constants
from ...ir.graph import MOST_OPERANDS, Node
from ...ir.primitives import Attention
from ...ir.sizes import ceil_div, is_fixed, product
from ...ir.views import View, merge_axes
from ..dispatch import Dispatch, Launch, is_vectorial

_WIDEST_HEAD = 64
_QUERIES = 32  # in a workgroup
_SLICES = 4  # of threads, which share out the keys
_KEYS = 8  # that a thread takes at a time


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
        "depth_quads": int(depth) // 4,
        "width_quads": int(width) // 4,
        "queries": _QUERIES,
        "slices": _SLICES,
        "keys": _KEYS,
    }
    blocks = ceil_div(rows, _QUERIES)
    workgroups = product(batch) * blocks
    rounds = (ceil_div(keys, _SLICES * _KEYS) + 1) * 12
    launch = Launch("attention", workgroups, options, rounds, _QUERIES * _SLICES)
    return Dispatch(
        views, [launch], constants.bits, {"keys": keys, "blocks": blocks, "workgroups": workgroups}, 4
    )
