"""`compare`: how fast each backend and each peer runs a model, and how near it comes to `reference`."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ...api.model import Model
from ...ir.errors import Error, InvalidArgument, blamed_on
from ...runtime import selection
from ..subjects import Inputs, Subject, backend_names, feeds_for, model_on
from ..terminal import progress
from .accuracy import are_identical, judged, on_host
from .table import Row, Table
from .timing import Call, Pace, median_and_spread, time_in_turns

PACE = Pace(rounds=7, warm_up_seconds=0.01, turn_seconds=0.03, shares_cores=True, enough_seconds=10)

Peers: TypeAlias = Mapping[str, Callable[..., Any]]
Arrays: TypeAlias = dict[str, Any]  # a model's inputs or outputs, by name


def compare(
    subject: Subject, inputs: Inputs, *, backends: Sequence[str] | None = None, peers: Peers | None = None
) -> Table:
    """Time a model, an operator or a function on each backend and each peer, in turns, from host to host.

    `inputs` are by name, or a list in order. By default it takes every backend but `reference`. A peer is
    called with the inputs in order, and returns an array, or a tuple, list or dict of them.

    The result prints as a table. Its `rows[name]` has `seconds`, the median of a call, and `error`, the worst
    output's relative L2 error against `reference`. What did not run has None for both, and a `note`.
    """
    with blamed_on("compare"):
        names, peers = backend_names(backends), {} if peers is None else peers
        _check_peers(peers, names)
        reference = model_on("reference", subject, inputs)
        feeds = feeds_for(reference, inputs)
        with progress("running the reference"):
            expected = reference.run(feeds)

        rows: dict[str, Row] = {}
        calls: dict[str, Call] = {}
        for name in (*names, *peers):
            try:
                with progress(f"preparing {name}"):
                    calls[name], rows[name] = (
                        _try_peer(peers[name], list(feeds.values()), expected)
                        if name in peers
                        else _try_model(model_on(name, subject, inputs), feeds, expected)
                    )
            except Exception as error:  # a peer's errors have no narrower base class
                if name not in peers and (backends is not None or not isinstance(error, Error)):
                    raise
                rows[name] = Row.failed(error)

    # With no progress line, whose thread would be timed too.
    for name, samples in time_in_turns(calls, PACE).items():
        if isinstance(samples, Exception):
            rows[name] = Row.failed(samples)
        else:
            median, spread = median_and_spread(samples)
            rows[name] = replace(rows[name], seconds=median / 1e3, spread=spread)
    return Table(rows)


def _check_peers(peers: Peers, backends: Sequence[str]) -> None:
    if not isinstance(peers, Mapping) or not all(type(n) is str and callable(p) for n, p in peers.items()):
        raise InvalidArgument(f"peers is {peers!r}; expected a dict of functions by name")
    if clash := next((name for name in peers if name in backends), None):
        raise InvalidArgument(f"a peer is named {clash!r}; expected a name other than those of {backends}")
    if not (peers or backends):
        raise InvalidArgument("backends is empty and there is no peer; expected something to time")


def _try_model(model: Model, feeds: Arrays, expected: Arrays) -> tuple[Call, Row]:
    error, notes = judged(model.run(feeds), expected)
    if selection.named(model.backend).is_software:
        notes.append("a CPU emulates this GPU")
    return partial(model.run, feeds), Row(error=error, note="; ".join(notes))


def _try_peer(peer: Callable[..., Any], inputs: list[Any], expected: Arrays) -> tuple[Call, Row]:
    own = deepcopy(inputs)
    error, notes = judged(on_host(peer(*own)), expected)
    if changes_inputs := not are_identical(own, inputs):
        notes.append("it changes its inputs, so its time includes a copy of them")

    def call() -> object:
        return on_host(peer(*(deepcopy(inputs) if changes_inputs else own)))

    return call, Row(error=error, note="; ".join(notes))
