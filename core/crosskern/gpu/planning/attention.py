"""Attention. Each shape gets a kernel for many queries or one for few, and a long cache is taken in parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...ir.dtypes import FLOAT32
from ...ir.formulas import Constants
from ...ir.graph import MOST_OPERANDS, Node
from ...ir.primitives import Attention
from ...ir.sizes import Size, ceil_div, derived, divisible, is_fixed, product, same, typical
from ...ir.views import View, merge_axes
from ..device import Device
from ..dispatch import THREADS, Dispatch, Launch, is_vectorial, per_shape
from ..kernels import attention as narrow
from ..kernels import matrix_attention as matrices
from ..kernels import teams
from .products import has_whole_chunks

_WIDEST_HEAD = 256  # past which each sweep would compute the scores again

_FEW_QUERIES = 16  # of a head
_SHORT_CACHE = 512  # keys, which take less time than a dispatch that joins their parts would
_LEAST_PART = 128  # keys
_BUSY = 2  # workgroups for each core
_DECODERS = {1: (256, 4), 4: (128, 2)}  # by height: the threads, and their turns along the depth


@dataclass(frozen=True, eq=False)
class InParts(Attention):
    """Writes each row's unfinished softmax over each of `parts` stretches of the keys. There may be none."""

    parts: Size = 0


@dataclass(frozen=True, eq=False)
class FromParts(Attention):
    """Its last operand but one is what `InParts` wrote. At a shape with no parts it does all the work."""

    parts: Size = 0


def _views(node: Node) -> list[View]:
    """The queries, the keys as rows, what the score reads, the values, and the output.

    Their third last axis has the heads that share their keys and values, or else has size 1.
    """
    queries, keys, *rest = node.operands
    views, batch = [queries, keys.move(-1, -2), *rest, node.output], node.output.rank - 2
    for axis in reversed(range(batch)):
        if same(keys.strides[axis], 0) and same(rest[-1].strides[axis], 0) and not same(keys.shape[axis], 1):
            return merge_axes([view.move(axis, -3) for view in views], batch - 1)
    return merge_axes([view.insert(batch) for view in views], batch)


def has_attention_kernel(node: Node) -> bool:
    widths = node.operands[0].shape[-1], node.output.shape[-1]
    return len(node.operands) <= MOST_OPERANDS and all(n <= _WIDEST_HEAD for n in widths if is_fixed(n))


def _shape(views: list[View]) -> tuple[Size, Size, Size, Size]:
    """The groups of heads, the heads of a group, the queries and the keys."""
    *outer, heads, queries, _ = views[-1].shape
    return product(outer), heads, queries, views[1].shape[-2]


def _is_decoding(queries: int, keys: int) -> bool:
    return queries <= _FEW_QUERIES and 4 * queries <= keys


def _parts(groups: int, heads: int, queries: int, keys: int, cores: int) -> int:
    workgroups = groups * -(-heads * queries // max(_DECODERS))
    if not (_is_decoding(queries, keys) and keys > _SHORT_CACHE and 0 < workgroups < cores):
        return 0
    return min(-(-keys // _LEAST_PART), -(-_BUSY * cores // workgroups))


def _decoder(rows: int) -> int:
    return int(rows > 1)


def _launch(groups: int, heads: int, queries: int, keys: int, cores: int, parts: int) -> int:
    """Rows share their reads, unless those are few and each row can have a core of its own."""
    if parts or not _is_decoding(queries, keys):
        return 3 if parts else 0
    return 1 if keys <= _SHORT_CACHE and groups * heads * queries <= cores else 1 + _decoder(heads * queries)


def lower_attention(node: Node, attention: Attention, device: Device) -> Iterator[Node]:
    *_, queries, keys = shape = _shape(_views(node))
    may_decode = not same(queries, keys) and (not is_fixed(queries) or queries <= _FEW_QUERIES)
    if not may_decode or same(parts := derived(_parts, *shape, device.speeds.cores), 0):
        yield node
        return
    *scored, values = node.operands
    partial = View.new([*node.output.shape[:-1], parts * (ceil_div(values.shape[-1], 4) + 1) * 4], FLOAT32)
    fields = attention.score, attention.zeroed, parts
    yield replace(node, primitive=InParts(*fields), output=partial)
    yield replace(node, primitive=FromParts(*fields), operands=(*scored, partial, values))


def attention_dispatch(node: Node, attention: Attention, tuned: bool, device: Device) -> Dispatch:
    views, constants = _views(node), Constants()
    groups, heads, queries, keys = shape = _shape(views)
    depth, width, parts = views[0].shape[-1], views[-2].shape[-1], getattr(attention, "parts", 0)
    options = {"score": constants.formula(attention.score), "zeroed": attention.zeroed}
    wide = max(-(-min(typical(width), _WIDEST_HEAD) // (4 * teams.TEAM)), 1)
    in_parts, sweeps = isinstance(attention, InParts), ceil_div(width, 4 * teams.TEAM * wide)

    def by_teams(
        function: Callable[..., None], height: int, threads: int, rounds: Size, /, **own: Any
    ) -> Launch:
        workgroups = groups * ceil_div(heads * queries, height) * sweeps * (parts if in_parts else 1)
        return Launch(function, workgroups, options | own | {"wide": wide}, rounds + 20 * wide, threads)

    def decoding(height: int) -> Launch:
        threads, turns = _DECODERS[height]
        span = derived(_span, keys, parts) if in_parts else keys
        rounds = ceil_div(span, threads) * (ceil_div(depth, 16) + 7 + 22 * device.compact) + 16 * wide
        while turns > 1 and not (divisible(depth, 16 * turns) and all(map(is_vectorial, views[:2]))):
            turns //= 2
        own = {"height": height, "threads": threads, "turns": turns, "in_parts": in_parts}
        return by_teams(teams.decoding_attention, height, threads, rounds, **own)

    def tiled() -> Launch:
        operands = (*views[:2], views[-2])
        is_narrow = is_fixed(depth, width) and all(0 < n <= matrices.WIDEST for n in (depth, width))
        has_layout = all(map(has_whole_chunks, operands)) and is_vectorial(views[-1])
        if (
            tuned and device.matrix_units and is_narrow and has_layout
        ):  # small work is not worth their rounding
            head = {"units": device.matrix_units, "head": (int(depth), int(width))}
            workgroups = groups * heads * ceil_div(queries, matrices.QUERIES)
            rounds = ceil_div(keys, matrices.keys_in_a_tile(int(depth), int(width))) + 2
            return Launch(
                matrices.matrix_attention,
                workgroups,
                options | head,
                rounds,
                matrices.THREADS,
                operations=4096,
            )
        vectors = all(map(is_vectorial, (*views[:2], *views[-2:])))
        if vectors and is_fixed(depth, width) and all(0 < n <= narrow.WIDEST for n in (depth, width)):
            own = {"deep": int(depth) // 4, "wide": int(width) // 4}
            workgroups = groups * heads * ceil_div(queries, narrow.QUERIES)
            rounds = (ceil_div(keys, narrow.TILE) + 1) * 12
            return Launch(narrow.attention, workgroups, options | own, rounds, narrow.THREADS)
        steps = ceil_div(depth, teams.DEPTH)
        rounds = ceil_div(keys, teams.KEYS) * (steps + 20 + (5 * steps + 28) * device.compact)
        return by_teams(teams.tiled_attention, teams.ROWS, teams.ROWS // 4 * teams.TEAM, rounds)

    if in_parts:
        launches, choice = per_shape(
            list(map(decoding, _DECODERS)),
            _decoder,
            heads if is_fixed(heads) and heads > 1 else heads * queries,
        )
    elif same(queries, keys) or (is_fixed(queries) and queries > _FEW_QUERIES):
        launches, choice = [tiled()], 0
    else:
        workgroups = groups * heads * queries * ceil_div(width, 4 * teams.TEAM)
        rounds = ceil_div(parts, THREADS // teams.TEAM) + 32
        joining = [Launch(teams.joined_attention, workgroups, options, rounds)] * (not same(parts, 0))
        launches = [tiled(), *map(decoding, _DECODERS), *joining]
        launches, choice = per_shape(launches, _launch, *shape, device.speeds.cores, parts)
    sizes = {"keys": keys, "depth": depth, "width": width, "parts": parts}
    return Dispatch(views, launches, constants.bits, sizes, 4, choice=choice)


def _span(keys: int, parts: int) -> int:
    return -(-keys // parts) if parts else 0
