"""What a model gives for each item of a batch, found from its graph without compiling or running it."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from typing import NoReturn

import numpy as np

from ..definitions.builder import Builder, elementwise, spec_of
from ..definitions.runner import Detour, Loop, Turn
from ..ir.dtypes import BOOL, INT64, OBJECT, UINT32, Array
from ..ir.errors import Unsupported
from ..ir.expressions import select
from ..ir.graph import needed_for
from ..ir.sizes import Bound, Guard, Size, Symbolic, is_fixed, key, present, same
from ..ir.spec import Spec
from ..ir.views import Buffer, View
from ..runtime.stages import Trace
from .mixing import Items

BATCH = "batch"
_MOST_ITEMS = 4099  # the largest batch that is traced, since a whole data set may exceed a tensor's limits
_LIMIT = 2**31 - 1  # a guard against this or more only tests those limits, and is ignored


def item_specs(
    trace: Trace, inputs: Sequence[Spec | Array], lengths: Collection[int], *, is_free: bool
) -> dict[str, Spec]:
    """Each output's spec without its batch axis. Raises `Unsupported` if the batch cannot run in blocks.

    The inputs that have the batch are specs that begin with `BATCH`. `lengths` are the numbers of items that
    must be treated alike.
    """
    runner = _DryRunner()
    count = min(max(*lengths, 2), _MOST_ITEMS) if is_free else max(lengths)
    with runner.builder.activated() as builder:
        batch = builder.scope.dimension(BATCH, count) if is_free else count
        views = [_view(given, batch) for given in inputs]
        outputs = trace(views)
    if any(view.dtype == OBJECT for view in outputs.values()):
        raise Unsupported("an output is a sequence or an absent optional, which a Dask array cannot hold")
    nodes = needed_for(outputs.values(), builder.nodes)
    if isinstance(batch, Symbolic):
        if any(holds and how is operator.eq for _, how, holds in _questions(batch)):
            raise Unsupported(f"the model ties the size of the batch to a number, here {count}")
        items = Items(batch, [view for view in views if not is_fixed(*view.shape)], runner.entropies)
        for node in nodes:
            items.follow(node)
    for name, view in outputs.items():
        if not (view.rank and same(view.shape[0], batch) and is_fixed(*view.shape[1:])):
            raise Unsupported(
                f"the output {name!r} has shape {spec_of(view).shape}; "
                "expected the batch as axis 0, and only there"
            )
        if is_free:
            items.require_apart(f"the output {name!r}", view)
    if isinstance(batch, Symbolic):
        _require_alike(batch, lengths)
    return {name: Spec(map(present, view.shape[1:]), view.dtype) for name, view in outputs.items()}


def _questions(batch: Symbolic) -> list[Guard]:
    """What the model has asked about the batch's size."""
    return [
        (size, how, holds)
        for size, how, holds in batch.scope.guards.values()
        if how in (operator.eq, operator.lt) and abs(size.terms.get((), 0)) < _LIMIT
    ]


def _require_alike(batch: Symbolic, lengths: Collection[int]) -> None:
    for length in sorted(lengths):
        if not Bound({batch.key: length}).meets(_questions(batch)):
            raise Unsupported(
                f"the model treats a batch of {length} otherwise than one of {batch.present}, "
                "so the result would depend on the blocks"
            )


def _view(given: Spec | Array, batch: Size) -> View:
    if isinstance(given, Spec):
        return View.new([size if isinstance(size, int) else batch for size in given.shape], given.dtype)
    return View.constant(given)


class _DryRunner:
    """A builder's `Runner` that has no data."""

    def __init__(self) -> None:
        self.builder = Builder(self)
        self.entropies: set[Buffer] = set()

    def read(self, buffers: Sequence[Buffer]) -> NoReturn:
        raise Unsupported("a shape or a branch depends on the data, and so would differ between blocks")

    def detour(self, detour: Detour) -> list[View]:
        return list(detour.function(detour.shared))

    def on_host(self, *arguments: object, **keywords: object) -> NoReturn:
        raise Unsupported("the length of a sequence depends on the data or the batch, and so on the blocks")

    joined = on_host

    def entropy(self) -> View:
        view = View.new([2], UINT32)
        self.entropies.add(view.buffer)
        return view

    def loop(self, loop: Loop) -> list[View]:
        if loop.is_conditional or not isinstance(loop.count, int):
            raise Unsupported("its number of turns depends on the data or the batch, and so on the blocks")
        if any(view.dtype == OBJECT for view in loop.states):
            self.on_host()
        with suppress(Unsupported):  # as when the body branches on the number of its turn
            # With unknown values all turns are alike, so trace just enough for data to reach every state.
            return _examined(loop, loop.count, [View.new((), INT64)] * (len(loop.states) + 1), _unknown)
        numbers = (View.constant(np.array(number, INT64)) for number in range(max(loop.count, 1)))
        return _examined(loop, loop.count, numbers, lambda state: state)


def _examined(loop: Loop, count: int, numbers: Iterable[View], seen: Callable[[View], View]) -> list[View]:
    """The last states and the stacked outputs, each made to depend on what it was in all these turns."""
    turns = [Turn(loop.states)]
    for number in numbers:
        turns.append(loop.body(number, list(map(seen, turns[-1].states)), loop.shared))
        if _shapes(turns[-1].states) != _shapes(loop.states):
            raise Unsupported("its states change shape, so the shape of a block is not known beforehand")
    states = map(_blended, zip(*(turn.states for turn in turns), strict=True))
    outputs = map(_blended, zip(*(turn.outputs for turn in turns[1:]), strict=True))
    return [*states, *(view.insert(0, count) for view in outputs)]


def _unknown(view: View) -> View:
    return view if view.data is None else View.new(view.shape, view.dtype)


def _blended(views: Sequence[View]) -> View:
    unknown = View.new((), BOOL)  # which keeps the result from folding into a constant
    return reduce(lambda a, b: elementwise(select, unknown, a, b), views, views[0])


def _shapes(views: Sequence[View]) -> list[list[int | str]]:
    return [list(map(key, view.shape)) for view in views]
