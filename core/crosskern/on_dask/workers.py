"""A model's way to Dask's workers, and what they do with a block."""

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from ..api.model import Model, Recipe
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.spec import Spec

MOST_MODELS = 8  # that a process keeps compiled
_building = threading.Lock()


@dataclass(frozen=True)
class Parcel:
    """A model that is not built yet, and so can pass through a scheduler that lacks its backend."""

    key: str
    recipe: Recipe = field(compare=False)


@lru_cache(MOST_MODELS)
def _built(parcel: Parcel) -> Model:
    recipe = parcel.recipe
    return Model(recipe.source, recipe.backend, recipe.threads or _spare_cores() + 1, recipe.math)


def _spare_cores() -> int:
    """This worker's share of its host's cores, less one for each of its task threads.

    A run may take them all, since a process has one pool of helper threads, which serves one run at a time.
    """
    try:
        worker = sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return 0  # Dask's local pools run a task on every core
    from distributed import get_client
    from distributed.comm import get_address_host

    host, own = get_address_host(worker.address), int(worker.state.nthreads)
    on_host = sum(n for address, n in get_client().nthreads().items() if get_address_host(address) == host)
    return max(int(CPU_COUNT * own // max(on_host, own)) - own, 0)


@dataclass(frozen=True)
class Job:
    """One call of a model, as the function of its tasks."""

    is_blocked: Mapping[str, bool]  # for each input: whether it comes in blocks
    outputs: Mapping[str, Spec]  # of one item
    step: int | None  # the model's batch size, if that is fixed

    def __call__(self, parcel: Parcel, *arrays: Any) -> tuple[Array, ...]:
        feeds = dict(zip(self.is_blocked, arrays, strict=True))
        lengths = {name: len(array) for name, array in feeds.items() if self.is_blocked[name]}
        if len(set(lengths.values())) > 1:
            raise InvalidArgument(
                f"run: the blocks have the lengths {lengths}; expected one. Call compute_chunk_sizes() first"
            )
        length = max(lengths.values())
        if not length:
            return tuple(np.empty(_shape(0, spec), spec.dtype) for spec in self.outputs.values())
        with _building:
            model = _built(parcel)
        step = self.step or length
        parts = [
            self._run(model, {n: a[at : at + step] if n in lengths else a for n, a in feeds.items()}, step)
            for at in range(0, length, step)
        ]
        return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _run(self, model: Model, feeds: Mapping[str, Any], count: int) -> tuple[Array, ...]:
        results = model.run(feeds)
        for name, spec in self.outputs.items():
            found, promised = Spec(results[name].shape, results[name].dtype), _shape(count, spec)
            if found != Spec(promised, spec.dtype):  # which Dask would not notice
                raise Unsupported(
                    f"run: the output {name!r} of a block is {found}; expected {Spec(promised, spec.dtype)}"
                )
        return tuple(results[name] for name in self.outputs)


def _shape(count: int, item: Spec) -> tuple[Any, ...]:
    return count, *item.shape
