"""Writing elements at indices that are data.

Nothing is written in place. The Scatter primitive finds which update each slice of the result takes, and a
Gather fetches it, so that the result does not depend on the order in which threads run. A reduction sorts
the updates first, unless the backend can `Accumulate` them in order.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from ...ir.dtypes import BOOL, FLOAT64, INT32, INT64, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, maximum, minimum, select
from ...ir.primitives import Accumulate, Scatter
from ...ir.sizes import Size, is_fixed, larger, product, same
from ...ir.views import View, inverse
from ..builder import current, elementwise, emit, filled, iota, note, reshaped
from ..operator import operator
from ..parameters import Anything, Indices, axis_of, exceeds, require_shape
from .conversions import converted
from .indexing import FAULTY, flat_index, require_within
from .positions import positions_along
from .slicing import concat, gather, pad
from .sorting import sorted_order

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
Combine: TypeAlias = Callable[[Expr, Expr], Expr]

_ON_NUMBERS: dict[str, Combine] = {"add": Expr.__add__, "mul": Expr.__mul__, "max": maximum, "min": minimum}
_ON_BOOLS: dict[str, Combine] = {
    "add": Expr.__or__,
    "mul": Expr.__and__,
    "max": Expr.__or__,
    "min": Expr.__and__,
}


def last_places(targets: View, count: Size) -> View:
    """For each number below `count`, its last place in the 1-D `targets`, or -1, in int32."""
    if exceeds(targets.size, 2**31 - 1):
        raise Unsupported(f"there are {targets.size} indices; the limit is 2**31 - 1")
    # A node with an empty output does not run, and would not report a faulty index.
    return emit(Scatter(), [targets], View.new([larger(count, 1)], INT32)).narrow(0, 0, count)


def _beside(values: View, rank: int) -> View:
    """With axes added at the end, to broadcast over the slices of a tensor of that rank."""
    while values.rank < rank:
        values = values.insert(values.rank)
    return values


def _fetched(slices: View, places: View) -> View:
    """The slices at `places`, and anything where that is -1."""
    count = slices.shape[0]
    return gather(slices if is_fixed(count) and count else pad(slices, (0, 1), axes=(0,)), places)


def _running(combine: Combine, values: View, targets: View) -> View:
    """Each slice combined with all before it that have its target. Equal targets must be neighbours."""
    count, reach = values.shape[0], 1
    targets = _beside(targets, values.rank)
    while exceeds(count, reach):
        pairs = (v.narrow(0, start, count - reach) for v in (values, targets) for start in (0, reach))
        later = elementwise(lambda a, b, s, t: select(s.equals(t), combine(a, b), b), *pairs)
        values = concat(values.narrow(0, 0, reach), later, axis=0)
        reach *= 2
    return values


def _shares(element: Expr, count: Expr) -> tuple[Expr, Expr]:
    """Two terms of which `_mean` takes the sums, so that a mean does not overflow where a sum would."""
    if element.dtype.kind == "f":
        wide = element.cast(working(element.dtype))
        return wide / count.cast(wide.dtype), wide
    wide = element.cast(np.dtype(f"{element.dtype.kind}8"))
    quotient = wide / count.cast(wide.dtype)
    return quotient, wide - quotient * count.cast(wide.dtype)


def _mean(quotients: Expr, rest: Expr, count: Expr) -> Expr:
    count = count.cast(rest.dtype)
    if rest.dtype.kind == "f":
        return select(abs(rest) < np.inf, rest / count, quotients)
    return quotients + select(rest < 0, rest - count + 1, rest) / count


def _accumulated(data: View, slots: Size, targets: View, updates: View, primitive: Accumulate) -> View:
    """A sum of floats is taken in float64, since its terms come one after another."""
    width = product(updates.shape[1:])
    rows, updates = reshaped(data, [slots, width]), reshaped(updates, [targets.size, width])
    dtype = FLOAT64 if data.dtype.kind == "f" and primitive.kind == "add" else working(data.dtype)
    combined = emit(primitive, [rows, targets, updates], View.new(rows.shape, dtype))
    return reshaped(converted(combined, data.dtype), data.shape)


def _scattered(data: View, addressed: int, targets: View, updates: View, reduction: Reduction) -> View:
    """`data` with a slice of `updates` at each of `targets`, flat over its first `addressed` axes."""
    if reduction == "mean" and data.dtype == BOOL:
        raise InvalidArgument("reduction is 'mean', but data is bool; expected numbers")
    slots, count = data.shape[:addressed], targets.size
    targets, updates = reshaped(targets, [count]), reshaped(updates, [count, *data.shape[addressed:]])
    may_accumulate = current().accumulates and data.dtype != BOOL
    if reduction != "none" and reduction != "mean" and may_accumulate and data.size != 0:
        return _accumulated(data, product(slots), targets, updates, Accumulate(reduction))
    if reduction != "none":
        order = sorted_order(targets)
        targets, updates = gather(targets, order), gather(updates, order)
    last = last_places(targets, product(slots)).split(0, slots)

    def updated(update: Callable[..., Expr], *operands: View) -> View:
        return elementwise(
            lambda old, place, *rest: select(place < 0, old, update(old, *rest).cast(old.dtype)),
            data,
            _beside(last, data.rank),
            *operands,
        )

    if reduction == "none":
        return updated(lambda old, new: new, _fetched(updates, last))

    def folded(combine: Combine, terms: View) -> View:
        return _fetched(_running(combine, terms, targets), last)

    if reduction != "mean":
        combine, wide = (_ON_BOOLS if data.dtype == BOOL else _ON_NUMBERS)[reduction], working(data.dtype)
        terms = converted(updates, wide)
        return updated(lambda old, new: combine(old.cast(wide), new), folded(combine, terms))

    # A run of equal targets reaches from its last place when they are reversed, to its last.
    counts = elementwise(
        lambda last, mirrored: last.cast(INT64) + mirrored.cast(INT64) + constant(3 - count, INT64),
        reshaped(last, [product(slots)]),
        last_places(targets.narrow(0, count - 1, count, -1), product(slots)),
    )
    own_counts = _beside(gather(counts, targets), updates.rank)
    quotients = elementwise(lambda update, n: _shares(update, n)[0], updates, own_counts)
    rests = elementwise(lambda update, n: _shares(update, n)[1], updates, own_counts)

    def mean(old: Expr, n: Expr, quotients: Expr, rests: Expr) -> Expr:
        quotient, rest = _shares(old, n)
        return _mean(quotient + quotients, rest + rests, n)

    sums = (folded(Expr.__add__, terms) for terms in (quotients, rests))
    return updated(mean, _beside(counts.split(0, slots), data.rank), *sums)


@operator("ScatterElements")
def scatter_elements(
    data: Anything, indices: Indices, updates: Anything, *, axis: int = 0, reduction: Reduction = "none"
) -> View:
    """`data`, with each element of `updates` in the place that `gather_elements` would read for its index.

    Of several for one place the last wins, unless `reduction` combines them and the element of `data`.
    """
    axis = axis_of(axis, data.rank)
    note(axis=axis)
    require_within(data, indices, axis)
    require_shape("updates", updates, indices.shape, "that of indices")
    # Indices that were expanded over a whole axis address slices, which takes far fewer of them.
    whole = [
        a
        for a in range(data.rank)
        if a != axis and indices.repeats_along(a) and same(indices.shape[a], data.shape[a])
    ]
    addressed = [a for a in range(data.rank) if a not in whole]
    indices = indices.transpose(addressed)
    coordinates = [
        indices if a == axis else positions_along(i, indices.shape) for i, a in enumerate(addressed)
    ]
    targets, order = flat_index(coordinates, [data.shape[a] for a in addressed]), addressed + whole
    y = _scattered(data.transpose(order), len(addressed), targets, updates.transpose(order), reduction)
    return y.transpose(inverse(order))


@operator("Scatter", before=11)
def _scatter(data: Anything, indices: Indices, updates: Anything, *, axis: int = 0) -> View:
    return scatter_elements(data, indices, updates, axis=axis)


@operator("ScatterND")
def scatter_nd(data: Anything, indices: Indices, updates: Anything, *, reduction: Reduction = "none") -> View:
    """`data`, with the slices of `updates` where the tuples along the last axis of `indices` point.

    Of several for one place the last wins, unless `reduction` combines them and the slice of `data`.
    """
    if 0 in (data.rank, indices.rank) or indices.shape[-1] > data.rank:
        raise InvalidArgument(
            f"indices has shape {indices.shape} and data has shape {data.shape}; "
            "expected no scalar, and tuples of no more indices than data has axes"
        )
    length = int(indices.shape[-1])
    require_shape("updates", updates, (*indices.shape[:-1], *data.shape[length:]), "a slice for each tuple")
    targets = flat_index([indices.select(-1, axis) for axis in range(length)], data.shape[:length])
    return _scattered(data, length, targets.broadcast(indices.shape[:-1]), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    past_cache: Anything,
    update: Anything,
    write_indices: Indices | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> View:
    """`past_cache`, with each item of the batch `update` written along `axis` from its index, by default 0.

    It must fit there, unless `mode` lets it wrap around.
    """
    axis = axis_of(axis, past_cache.rank)
    note(axis=axis)
    if axis == 0:
        raise InvalidArgument("axis is 0, which is the batch; expected a later one")
    batch, capacity = past_cache.shape[0], past_cache.shape[axis]
    if update.rank != past_cache.rank or exceeds(update.shape[axis], capacity):
        raise InvalidArgument(
            f"update has shape {update.shape}; expected the rank of past_cache, {past_cache.shape}, "
            f"and at most its size on axis {axis}"
        )
    steps = update.shape[axis]
    require_shape("update", update, past_cache.narrow(axis, 0, steps).shape, "to fit past_cache")
    starts = filled(constant(0, INT64), [batch]) if write_indices is None else write_indices
    require_shape("write_indices", starts, (batch,), "one per item of the batch")

    def position(given: Expr, step: Expr) -> Expr:
        start, size = given.cast(INT64), constant(capacity, INT64)
        if mode == "linear":
            return select((start < 0) | (size < start), start.like(FAULTY), start + step)
        unwrapped = start - start / size * size + step
        return select(unwrapped < size, unwrapped, unwrapped - size)

    positions = elementwise(position, starts.insert(1), iota(steps))
    targets = flat_index([iota(batch).insert(1), positions], [batch, capacity])
    return _scattered(past_cache.move(axis, 1), 2, targets, update.move(axis, 1), "none").move(1, axis)
