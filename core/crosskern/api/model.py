"""`Model`: a whole graph, compiled once and run many times."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np

from ..ir.backend import Backend
from ..ir.dtypes import Array
from ..ir.errors import DeviceError, InvalidArgument, Unsupported, blamed_on
from ..ir.spec import Spec
from ..runtime import selection
from ..runtime.executor import Executor
from ..runtime.target import Target
from ..runtime.values import Resident, Value
from .containers import all_fed, all_returned, as_one_array, downloaded, tensors_in
from .source import Source
from .tensor import tracer_at_work

if TYPE_CHECKING:  # few programs look inside a model, so these are loaded on first use
    from ..runtime.observer import Observer
    from ..runtime.profile import Profile

Math = Literal["fast", "strict"]
Watcher = TypeVar("Watcher", bound="Observer")
MOST_THREADS = 1024
_MOST_VARIANTS = 8  # sets of defaults that a model is kept compiled to be fed


def check_options(threads: int | None, math: Math) -> None:
    if math not in ("fast", "strict"):
        raise InvalidArgument(f"math is {math!r}; expected 'fast' or 'strict'")
    counts = isinstance(threads, int | np.integer) and not isinstance(threads, bool)
    if threads is not None and not (counts and 1 <= threads <= MOST_THREADS):
        raise InvalidArgument(f"threads is {threads!r}; expected 1 to {MOST_THREADS}, or None for all cores")


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that it takes to make a model again, in any process."""

    source: Source
    backend: str  # as it was asked for, not as it was resolved
    threads: int | None
    math: Math


class Mapper(NamedTuple):
    """Takes over the runs that are fed another library's lazy arrays."""

    accepts: Callable[[Mapping[str, Any]], bool]
    run: Callable[[Recipe, Backend, Mapping[str, Any]], dict[str, Any]]  # gets the feeds in the inputs' order


MAPPERS: list[Mapper] = []


class Model:
    """A compiled network, from `crosskern.compile` or `crosskern.load`. Threads may share it."""

    def __init__(self, source: Source, backend: str | None, threads: int | None, math: Math) -> None:
        check_options(threads, math)
        name = selection.requested(backend)
        self._adopt(Recipe(source, name, threads, math), selection.targets(name, threads, math == "fast"))

    def _adopt(self, recipe: Recipe, candidates: Sequence[Target]) -> None:
        self._recipe = recipe
        self._source = source = recipe.source
        self._variants: dict[frozenset[str], Model] = {}
        self._executors = [
            Executor(partial(source.trace, target.backend), target, source.generalise, source.shelf(target))
            for target in source.choose(candidates)
        ]

    def _for(self, feeds: Mapping[str, Any]) -> Model:
        """This model, or a variant of it whose inputs include the defaults that the feeds replace."""
        defaults = self._source.defaults
        if not (
            defaults
            and isinstance(feeds, Mapping)
            and (names := frozenset(n for n in feeds if n in defaults))
        ):
            return self
        if (variant := self._variants.get(names)) is None:
            variant = object.__new__(Model)
            recipe = replace(self._recipe, source=self._source.feeding(names))
            variant._adopt(recipe, [executor.target for executor in self._executors])
            self._variants = dict([*self._variants.items(), (names, variant)][-_MOST_VARIANTS:])
        return variant

    def _seed(self, seed: int) -> None:
        for executor in self._executors:
            executor.target = replace(executor.target, random_bytes=np.random.default_rng(seed % 2**64).bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._source, self._recipe.backend, self._recipe.threads, self._recipe.math)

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
    def metadata(self) -> dict[str, str]:
        """An ONNX file's `metadata_props`. Any other model has none."""
        return dict(self._source.metadata)

    @property
    def backend(self) -> str:
        return self._executors[0].target.backend.name

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Each output by name: a new array, or a `Tensor` if any input is one.

        A sequence is a list of those, and an absent optional is None. If any input is a Dask array, so are
        the outputs: the model is mapped lazily over the blocks of axis 0.
        """
        with blamed_on("run"):
            if (model := self._for(feeds)) is self:
                if (
                    (tracer := tracer_at_work.get())
                    and isinstance(feeds, Mapping)
                    and any(map(tracer.owns, feeds.values()))
                ):
                    from .inlining import inlined

                    return inlined(
                        self._source, tracer, {name: feeds.get(name) for name in self._names(feeds)}
                    )
                backend = self._executors[0].target.backend
                for mapper in MAPPERS:
                    if isinstance(feeds, Mapping) and mapper.accepts(feeds):
                        ordered = {name: feeds.get(name) for name in self._names(feeds)}
                        return mapper.run(self._recipe, backend, ordered)
                values = self._admitted(feeds, backend)
        return self._run(values) if model is self else model.run(feeds)

    def _run(self, values: Sequence[Value]) -> dict[str, Any]:
        executors = self._executors
        tensors = (t for value in values for t in tensors_in(value)) if self._source.sequences else values
        home = next((tensor.backend for tensor in tensors if isinstance(tensor, Resident)), None)
        try:
            results = executors[0].run(values, home is not None)
        except Unsupported:
            # Under "auto", only the first run may show that the GPU cannot run this graph.
            if len(executors) == 1 or executors[0].plans or home:
                raise
        except DeviceError as error:
            if len(executors) == 1 or home:
                raise
            successor = executors[1].target.backend.name
            warnings.warn(
                f"this model runs on {successor} from now on: {error}", RuntimeWarning, stacklevel=3
            )
        else:
            return all_returned(results, home)
        self._executors = executors[1:]
        return self._run(values)

    def explain(self, feeds: Mapping[str, Any], *, source: bool = False) -> str:
        """For people: the steps after fusion, with their nodes, kernels, layouts and memory.

        With `source`, the WGSL or OpenCL C of each kernel follows.
        """
        from ..runtime.explanation import Explainer

        return self._observed("explain", Explainer, feeds, shows_source=source).text

    def profile(self, feeds: Mapping[str, Any]) -> Profile:
        """Time each step. The result prints as a table, and has `json()` and `save_trace(path)`."""
        from ..runtime.profile import Profile, Profiler

        timings = self._observed("profile", Profiler, feeds).timings
        return Profile(self.backend, list(timings.values()))

    def _observed(self, name: str, kind: type[Watcher], feeds: Mapping[str, Any], **fields: Any) -> Watcher:
        with blamed_on(name):
            model = self._for(feeds)
            values = model._admitted(feeds, model._executors[0].target.backend)
        model._run(values)  # which settles the backend
        backend = model._executors[0].target.backend
        model._run_once(values, backend, observer := model._observer(kind, backend, **fields))
        return observer

    def _observer(self, kind: type[Watcher], backend: Backend, **fields: Any) -> Watcher:
        target = replace(self._executors[0].target, backend=backend)
        return kind(backend.name, backend.device, target=target, **fields)

    def _run_once(self, values: Sequence[Value], backend: Backend, runner: Backend) -> dict[str, Array]:
        """Trace for `backend` and run on `runner`, in a fresh plan and with a fixed random seed."""
        target, random_bytes = self._executors[0].target, np.random.default_rng(0).bytes
        target = replace(target, backend=runner, rounds_float64=target.fast, random_bytes=random_bytes)
        executor = Executor(partial(self._source.trace, backend), target, self._source.generalise)
        return {name: as_one_array(v) for name, v in executor.run(list(map(downloaded, values))).items()}

    def _admitted(self, feeds: Mapping[str, Any], backend: Backend | None) -> Sequence[Value]:
        source = self._source
        return source.admit(all_fed(source, self._names(feeds), feeds, backend))

    def _names(self, feeds: Mapping[str, Any]) -> Iterable[str]:
        """The inputs' names, in order. Raises unless the feeds match them."""
        names = self._source.inputs
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(
                f"feeds is a {type(feeds).__name__}; expected a dict of the inputs {list(names)}"
            )
        for name in (*names, *feeds) if names.keys() != feeds.keys() else ():
            if name not in names or not (name in feeds or name in self._source.optionals):
                problem = "missing" if name in names else "unknown"
                raise InvalidArgument(f"the input {name!r} is {problem}; expected {list(names)}")
        return names

    def __call__(self, *arrays: Any) -> Any:
        """Run on the inputs in order. Returns the output, or a tuple of them in order."""
        names = list(self._source.inputs)
        if len(arrays) != len(names):
            raise InvalidArgument(f"run: got {len(arrays)} inputs; expected {len(names)}, {names}")
        results = self.run(dict(zip(names, arrays, strict=True)))
        if order := self._source.repeated_outputs:
            return tuple(
                results[n].copy() if isinstance(results[n], np.ndarray) else results[n] for n in order
            )
        return next(iter(results.values())) if len(results) == 1 else tuple(results.values())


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
    from .function import Function  # which imports every operator

    with blamed_on("compile"):
        return Model(Function(function), backend, threads, math)
