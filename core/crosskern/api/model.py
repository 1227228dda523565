"""`Model`: a whole graph, compiled once and run many times."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..ir.backend import Backend
from ..ir.dtypes import Array, DType
from ..ir.errors import DeviceError, InvalidArgument, Unsupported, blamed_on
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.stages import Target
from ..runtime.values import Resident, Value, on_host
from .function import Function
from .tensor import runnable, wrap

if TYPE_CHECKING:  # few programs look inside a model, so these are loaded on first use
    from ..runtime.observer import Observer
    from ..runtime.profile import Profile

Math = Literal["fast", "strict"]
Watcher = TypeVar("Watcher", bound="Observer")
MOST_THREADS = 1024


class Source(Protocol):
    """What a model is made from: a traced function, or an ONNX graph."""

    inputs: dict[str, Spec | None]
    outputs: dict[str, Spec | None]

    def choose(self, candidates: Sequence[Backend]) -> Sequence[Backend]:
        """Those of the backends that are not known to refuse it. If all do, raise `Unsupported`."""

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        """The inputs, checked and converted."""

    def generalise(self, values: Sequence[Value]) -> list[Spec]:
        """The inputs' specs, with a name for each dimension that a plan should leave free."""

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        """Add its nodes to the current graph."""


def check_options(threads: int | None, math: Math) -> None:
    if math not in ("fast", "strict"):
        raise InvalidArgument(f"math is {math!r}; expected 'fast' or 'strict'")
    counts = isinstance(threads, int | np.integer) and not isinstance(threads, bool)
    if threads is not None and not (counts and 1 <= threads <= MOST_THREADS):
        raise InvalidArgument(f"threads is {threads!r}; expected 1 to {MOST_THREADS}, or None for all cores")


def _holds_dask_array(feeds: Mapping[str, ArrayLike]) -> bool:
    kind = getattr(sys.modules.get("dask.array"), "Array", None)  # there is none until Dask is imported
    return kind is not None and any(isinstance(value, kind) for value in feeds.values())


class Model:
    """A compiled network, from `crosskern.compile` or `crosskern.load`. Threads may share it."""

    def __init__(self, source: Source, backend: str | None, threads: int | None, math: Math) -> None:
        check_options(threads, math)
        self._source = source
        self._request = selection.requested(backend), threads, math
        self._parcels: dict[tuple[DType, ...], Any] = {}  # what Dask's workers get, by the inputs' types
        self._executors = [
            Executor(
                partial(source.trace, choice), Target(choice, threads, math == "fast"), source.generalise
            )
            for choice in source.choose(selection.candidates(self._request[0]))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._source, *self._request)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs}, backend={self.backend!r})"

    @property
    def inputs(self) -> dict[str, Spec | None]:
        """Each input's spec, in order. None where the rank is unknown, as before a function's first call."""
        return dict(self._source.inputs)

    @property
    def outputs(self) -> dict[str, Spec | None]:
        """Each output's spec, in order. A compiled function has none until its first call."""
        return dict(self._source.outputs)

    @property
    def backend(self) -> str:
        return self._executors[0].target.backend.name

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Any]:
        """Each output by name: a new array, or a `Tensor` if any input is one.

        If any is a Dask array, so are the outputs: the model is mapped lazily over the blocks of axis 0.
        """
        executors = self._executors
        with blamed_on("run"):
            if isinstance(feeds, Mapping) and _holds_dask_array(feeds):
                from .blocks import map_blocks

                return map_blocks(self, {name: feeds[name] for name in self._names(feeds)})
            values = self._admitted(feeds, executors[0].target.backend)
        try:
            results = executors[0].run(values)
        except Unsupported:
            # Under "auto", only the first run may show that the GPU cannot run this graph.
            if len(executors) == 1 or executors[0].plans:
                raise
        except DeviceError as error:
            if len(executors) == 1 or any(isinstance(value, Resident) for value in values):
                raise
            successor = executors[1].target.backend.name
            warnings.warn(
                f"this model runs on {successor} from now on: {error}", RuntimeWarning, stacklevel=2
            )
        else:
            return {name: wrap(value) for name, value in results.items()}
        self._executors = executors[1:]
        return self.run(feeds)

    def explain(self, feeds: Mapping[str, ArrayLike]) -> str:
        """For people: the steps after fusion, with their nodes, kernels, layouts and memory."""
        from ..runtime.explanation import Explainer

        return self._observed("explain", Explainer, feeds).text

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        """Time each step. The result prints as a table, and has `json()` and `save_trace(path)`."""
        from ..runtime.profile import Profile, Profiler

        timings = self._observed("profile", Profiler, feeds).timings
        return Profile(self.backend, list(timings.values()))

    def _observed(self, name: str, kind: type[Watcher], feeds: Mapping[str, ArrayLike]) -> Watcher:
        with blamed_on(name):
            values = self._admitted(feeds, self._executors[0].target.backend)
        self.run(dict(zip(self.inputs, map(wrap, values), strict=True)))  # which settles the backend
        backend = self._executors[0].target.backend
        self._run_once(values, backend, observer := self._observer(kind, backend))
        return observer

    def _observer(self, kind: type[Watcher], backend: Backend, **fields: Any) -> Watcher:
        target = replace(self._executors[0].target, backend=backend)
        return kind(backend.name, backend.device, target=target, **fields)

    def _run_once(self, values: Sequence[Value], backend: Backend, runner: Backend) -> dict[str, Array]:
        """In a plan of its own, traced for `backend`. What is random is the same each time."""
        target = replace(
            self._executors[0].target, backend=runner, random_bytes=np.random.default_rng(0).bytes
        )
        executor = Executor(partial(self._source.trace, backend), target, self._source.generalise)
        return {name: on_host(value) for name, value in executor.run(list(map(on_host, values))).items()}

    def _admitted(self, feeds: Mapping[str, ArrayLike], backend: Backend | None) -> Sequence[Value]:
        return self._source.admit([runnable(name, feeds[name], backend) for name in self._names(feeds)])

    def _names(self, feeds: Mapping[str, ArrayLike]) -> Iterable[str]:
        """Those of the inputs, in order, which must be those of the feeds."""
        names = self._source.inputs
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(
                f"feeds is a {type(feeds).__name__}; expected a dict of the inputs {list(names)}"
            )
        for name in (*names, *feeds):
            if name not in names or name not in feeds:
                problem = "missing" if name in names else "unknown"
                raise InvalidArgument(f"the input {name!r} is {problem}; expected {list(names)}")
        return names

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Run on the inputs in order. Returns the output, or a tuple of them in order."""
        names = list(self._source.inputs)
        if len(arrays) != len(names):
            raise InvalidArgument(f"run: got {len(arrays)} inputs; expected {len(names)}, {names}")
        results = tuple(self.run(dict(zip(names, arrays, strict=True))).values())
        return results[0] if len(results) == 1 else results


def compile(
    function: Callable[..., Any],
    *,
    backend: str | None = None,
    threads: int | None = None,
    math: Math = "fast",
) -> Model:
    """A model of `function`, which calls `crosskern.ops` and returns a tensor, or a tuple or dict of them.

    Its parameters without a default are the inputs. Arrays that it closes over are constants, copied when the
    first call traces it. `threads` limits the `cpu` backend. `math="strict"` forbids rewrites that round
    differently, such as folding a batch norm into weights.
    """
    with blamed_on("compile"):
        return Model(Function(function), backend, threads, math)
