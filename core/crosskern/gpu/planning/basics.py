"""Plans the dispatch of each primitive but the products and the windows."""

from collections.abc import Sequence

from ...ir.formulas import Constants
from ...ir.graph import Node
from ...ir.primitives import Map, Reduce
from ...ir.sizes import Size, ceil_div, divisible, product, same, smaller, typical
from ...ir.views import View, as_loops, in_output_order
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, is_vectorial, per_shape
from ..fused import is_long
from ..kernels import elementwise
from ..kernels.rows import reduce

_TRANSPOSED_TILE = 32


def thread_per_strip(shape: Sequence[Size], lanes: int, turns: int = 1) -> tuple[dict[str, Size], Size]:
    """The sizes and the workgroups for a kernel whose threads each take `turns` strips of `lanes` outputs."""
    strips = ceil_div(shape[-1], lanes)
    threads = product(shape[:-1]) * strips
    return {"strips": strips, "count": threads}, ceil_div(threads, THREADS * turns)


def map_dispatch(node: Node, primitive: Map, tuned: bool, is_compact: bool) -> Dispatch:
    views = in_output_order([*node.operands, node.output], at_least=1)
    constants = Constants()
    result = constants.formula(primitive.result)
    if tuned and (moved := as_transposition(views)):
        *outer, rows, columns = moved[-1].shape
        down, across = ceil_div(rows, _TRANSPOSED_TILE), ceil_div(columns, _TRANSPOSED_TILE)
        tiles = product(outer) * down * across
        launch = Launch(
            elementwise.transposing_map, tiles, {"result": result, "side": _TRANSPOSED_TILE}, strips=4
        )
        return Dispatch(moved, [launch], constants.bits, {"down": down, "across": across})
    lanes = 4 if tuned and is_vectorial(views[-1]) else 1
    # To keep the memory busy, each thread needs about 16 bytes under way.
    turns = min(max(16 // (lanes * views[-1].dtype.itemsize), 1), 4)
    turns = turns if tuned and not (is_compact and is_long(result)) else 1
    sizes, workgroups = thread_per_strip(views[-1].shape, lanes, turns)
    launch = Launch(elementwise.map, workgroups, {"result": result, "turns": turns}, strips=turns)
    return Dispatch(views, [launch], constants.bits, sizes, lanes)


def as_transposition(views: list[View]) -> list[View] | None:
    """If the one operand is dense along another axis than the output, the views with it second last."""
    if len(views) == 2 and not views[0].repeats_along(-1):
        axis = views[0].order[-1]
        extents = views[0].shape[axis], views[0].shape[-1]
        if axis < views[0].rank - 1 and min(map(typical, extents)) >= _TRANSPOSED_TILE // 2:
            return [view.move(axis, -2) for view in views]
    return None


def gather_dispatch(node: Node, tuned: bool) -> Dispatch:
    data, indices = node.operands
    views = in_output_order([data.select(-1, 0), indices, node.output], at_least=1)
    whole_rows = same(views[1].strides[-1], 0) and divisible(data.strides[-1], 4)
    lanes = 4 if tuned and whole_rows else 1
    sizes, workgroups = thread_per_strip(views[-1].shape, lanes)
    sizes |= {"extent": data.shape[-1], "step": data.strides[-1]}
    return Dispatch(views, [Launch(elementwise.gather, workgroups)], (), sizes, lanes, faults=True)


def scatter_dispatch(node: Node) -> Dispatch:
    count = node.operands[0].size
    launch = Launch(elementwise.scatter, ceil_div(count, THREADS) * smaller(node.output.size, 1))
    return Dispatch(node.views, [launch], (), {"count": count}, faults=True)


def iota_dispatch(node: Node) -> Dispatch:
    return Dispatch(node.views, [Launch(elementwise.iota, ceil_div(node.output.size, THREADS))])


_TEAMS_ALONG = 8, 32, 128, THREADS
_TEAMS_ACROSS = 4, 16, 64, THREADS
_BUSY = 512  # threads that keep a core's share of the memory busy


def _team_along(rows: int, strips: int, cores: int) -> int:
    """While threads are scarce, all that counts is how many loads each waits for in turn."""
    if 32 * rows >= _BUSY * cores // 2:
        return 0 if strips <= 32 else 1 if strips <= 1024 else 3
    return sum(strips > 2 * team for team in _TEAMS_ALONG[:-1])


def _team_across(rows: int, length: int, cores: int) -> int:
    """Small teams read the widest stretches, so they grow only while threads are scarce and have work."""
    return sum(rows * team < _BUSY * cores and length > 8 * team for team in _TEAMS_ACROSS[:-1])


def reduce_dispatch(node: Node, primitive: Reduce, tuned: bool, device: Device) -> Dispatch:
    views = as_loops([*node.operands, node.output], keep=1, at_least=1)
    length = views[0].shape[-1]
    # Neighbouring threads should read neighbouring elements, be those in one row or in several.
    across = same(views[0].strides[-2], 1) and not same(views[0].strides[-1], 1)
    if across:
        views = [view.move(-1, -2) for view in views]
    lanes = 4 if tuned and is_vectorial(views[0]) else 1
    strips = views[0].shape[-1] // lanes
    rows = product(views[0].shape[:-2]) * strips if across else product(views[0].shape[:-1])
    steps = length if across else strips
    constants = Constants()
    options = {
        "folds": tuple((kind, constants.formula(term)) for kind, term in primitive.folds),
        "result": constants.formula(primitive.result),
        "spreads": primitive.spreads,
        "across": across,
        "turns": 4 if tuned else 1,
    }

    def launch(team: int) -> Launch:
        rounds = (ceil_div(steps, team) * 33 // 32 + 8) * (len(primitive.folds) + primitive.spreads)
        return Launch(reduce, ceil_div(rows, THREADS // team), options | {"team": team}, rounds)

    teams, rule = (_TEAMS_ACROSS, _team_across) if across else (_TEAMS_ALONG, _team_along)
    launches, choice = per_shape(
        list(map(launch, teams)), rule, rows, steps, device.speeds.cores if tuned else 1
    )
    sizes = {"rows": rows, "length": length, "strips": strips}
    return Dispatch(views, launches, constants.bits, sizes, lanes, choice=choice)
