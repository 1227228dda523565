"""Plans the dispatch of each primitive but the products."""

import math
from collections.abc import Sequence

from crosskern.ir.formulas import Constants
from crosskern.ir.graph import Node
from crosskern.ir.lowering import geometry
from crosskern.ir.primitives import Map, Reduce, Window
from crosskern.ir.sizes import Size, ceil_div, divisible, is_fixed, product, same, smaller, typical
from crosskern.ir.views import View, as_loops

from .shader import THREADS, Dispatch, Launch, is_vectorial

_MOST_UNROLLED = 25  # taps


def thread_per_strip(output: View, lanes: int) -> tuple[dict[str, Size], Size]:
    """The sizes and the workgroups for a kernel that has a thread for every `lanes` outputs."""
    strips = ceil_div(output.shape[-1], lanes)
    threads = product(output.shape[:-1]) * strips
    return {"strips": strips, "threads": threads}, ceil_div(threads, THREADS)


def _as_loops(operands: Sequence[View], output: View) -> list[View]:
    first, *rest = as_loops([output, *operands], at_least=1)
    return [*rest, first]


def map_dispatch(node: Node, primitive: Map, tuned: bool) -> Dispatch:
    views = _as_loops(node.operands, node.output)
    lanes = 4 if tuned and any(map(is_vectorial, views)) else 1
    constants = Constants()
    sizes, workgroups = thread_per_strip(views[-1], lanes)
    launch = Launch("map.wgsl", workgroups, {"result": constants.formula(primitive.result)})
    return Dispatch(views, [launch], constants.bits, sizes, lanes)


def gather_dispatch(node: Node, tuned: bool) -> Dispatch:
    data, indices = node.operands
    views = _as_loops([data.select(-1, 0), indices], node.output)
    whole_rows = same(views[1].strides[-1], 0) and divisible(data.strides[-1], 4)
    lanes = 4 if tuned and whole_rows else 1
    sizes, workgroups = thread_per_strip(views[-1], lanes)
    sizes |= {"extent": data.shape[-1], "step": data.strides[-1]}
    return Dispatch(views, [Launch("gather.wgsl", workgroups)], (), sizes, lanes, faults=True)


def scatter_dispatch(node: Node) -> Dispatch:
    sizes, workgroups = thread_per_strip(node.operands[0], 1)
    launch = Launch("scatter.wgsl", workgroups * smaller(node.output.size, 1), {"atomic": True})
    return Dispatch([*node.operands, node.output], [launch], (), sizes, faults=True)


def iota_dispatch(node: Node) -> Dispatch:
    sizes, workgroups = thread_per_strip(node.output, 1)
    return Dispatch([node.output], [Launch("iota.wgsl", workgroups)], (), sizes)


def window_dispatch(node: Node, window: Window, tuned: bool) -> Dispatch:
    sliding = tuple(axis for axis, slide in enumerate(window.slides) if not slide.is_trivial)
    x = node.operands[0]
    lanes = 4 if tuned and window.slides[-1].is_trivial and is_vectorial(x) and window.kind != "argmax" else 1
    sizes, workgroups = thread_per_strip(node.output, lanes)
    sizes |= geometry(window.slides, sliding) | {f"extent{axis}": x.shape[axis] for axis in sliding}
    sizes |= {f"index{axis}": stride for axis, stride in enumerate(window.index_strides)}
    taps = [window.slides[axis].taps for axis in sliding]
    constants = Constants()
    options = {
        "kind": window.kind,
        "term": constants.formula(window.term),
        "result": constants.formula(window.result),
        "sliding": sliding,
        "weighted": window.weighted,
        "counts_padding": window.counts_padding,
        "fixed_taps": tuple(taps) if tuned and math.prod(taps) <= _MOST_UNROLLED else (),
    }
    launch = Launch("window.wgsl", workgroups, options, nested_rounds(taps))
    return Dispatch([*node.operands, node.output], [launch], constants.bits, sizes, lanes)


def nested_rounds(counts: Sequence[Size]) -> Size:
    """How often nested loops of these lengths test whether to go on."""
    return sum(product(counts[:depth]) * (count + 1) for depth, count in enumerate(counts))


def reduce_dispatch(node: Node, primitive: Reduce, tuned: bool) -> Dispatch:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    *outer, length = views[0].shape
    rows = product(outer)
    lanes = 4 if tuned and is_vectorial(views[0]) else 1
    strips = ceil_div(length, lanes)
    # Neighbouring threads should read neighbouring elements, be those in one row or in several.
    across = same(views[0].strides[-2], 1) and not same(views[0].strides[-1], 1)
    if not tuned and is_fixed(length) and typical(length) < 4096:
        team = 1
    elif typical(strips) > 1024 and (not across or typical(rows) < 32):
        team = THREADS
    else:
        team = 8 if across or (is_fixed(length) and typical(strips) <= 32) else 32
    constants = Constants()
    options = {
        "folds": tuple((kind, constants.formula(term)) for kind, term in primitive.folds),
        "result": constants.formula(primitive.result),
        "spreads": primitive.spreads,
        "team": team,
        "across": across,
    }
    rounds = (ceil_div(strips, team) * 33 // 32 + 16) * (len(primitive.folds) + primitive.spreads)
    launch = Launch("reduce.wgsl", ceil_div(rows, THREADS // team), options, rounds)
    return Dispatch(views, [launch], constants.bits, {"rows": rows, "length": length}, lanes)
