"""What a model gives for each item of a batch, found from its graph without compiling or running it."""

import operator
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from ..definitions.builder import Builder, spec_of
from ..definitions.control import Loop
from ..ir.dtypes import INT64, UINT32, Array
from ..ir.errors import Unsupported
from ..ir.graph import needed_for
from ..ir.sizes import Size, Symbolic, depends_on, is_fixed, key, present, same
from ..ir.spec import Spec
from ..ir.views import Buffer, View
from ..passes.mixing import Items
from ..runtime.plan import Trace

BATCH = "batch"


def item_specs(trace: Trace, inputs: Sequence[Spec | Array], count: int, *, is_free: bool) -> dict[str, Spec]:
    """Each output's spec without its batch axis. Raises `Unsupported` if the batch cannot be cut.

    The inputs that have the batch, of `count` items, are specs that begin with `BATCH`.
    """
    runner = _DryRunner()
    with runner.builder.activated() as builder:
        batch = builder.scope.dimension(BATCH, count) if is_free else count
        views = [_view(given, batch) for given in inputs]
        outputs = trace(views)
    nodes = needed_for(outputs.values(), builder.nodes)
    if isinstance(batch, Symbolic):
        guards = builder.scope.guards.values()
        if any(holds and how is operator.eq and depends_on(size, batch) for size, how, holds in guards):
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
    return {name: Spec(map(present, view.shape[1:]), view.dtype) for name, view in outputs.items()}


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

    def entropy(self) -> View:
        view = View.new([2], UINT32)
        self.entropies.add(view.buffer)
        return view

    def loop(self, loop: Loop) -> list[View]:
        """Two turns stand for all: the second sees what the first has put in the states."""
        if loop.is_conditional or not isinstance(loop.count, int):
            raise Unsupported("its number of turns depends on the data or the batch, and so on the blocks")
        states = loop.states
        for number in 0, int(loop.count > 1):
            states, outputs = loop.body(View.constant(np.array(number, INT64)), states, loop.shared)
        if _shapes(states) != _shapes(loop.states):
            raise Unsupported("its states change shape, so the shape of a block is not known beforehand")
        results = [*states, *(view.insert(0, loop.count) for view in outputs)]
        # What has folded into a constant holds for two turns only.
        return [view if view.data is None else View.new(view.shape, view.dtype) for view in results]


def _shapes(views: Sequence[View]) -> list[list[int | str]]:
    return [list(map(key, view.shape)) for view in views]
