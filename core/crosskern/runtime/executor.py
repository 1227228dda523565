"""Runs one function of tensors on one backend, compiling as seldom as it can."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from ..ir.dtypes import Array
from ..ir.errors import DeviceError
from ..ir.tables import Mismatch
from .plan import MOST_PLANS, Plan, Shelf
from .segments import MOST_SHAPES, Binding
from .stages import Dimensions, Generalise, Progress, Trace
from .target import Target
from .values import Resident, Value

if TYPE_CHECKING:
    from ..ir.views import View

SPECULATIVE_PLANS = 2  # only the first plans take faster ways that need extra guards


def _exact_shapes(values: Sequence[Value]) -> list[Dimensions]:
    return [value.shape for value in values]


def _key(values: Sequence[Value]) -> tuple[object, ...]:
    return tuple((value.shape, value.dtype) for value in values)


def _drawn(draws: dict[int, Array], target: Target, number: int) -> Array:
    if number not in draws:
        draws[number] = np.frombuffer(target.random_bytes(8), np.uint32).copy()
    return draws[number]


@dataclass(eq=False)
class Executor:
    trace: Trace
    target: Target
    generalise: Generalise = _exact_shapes
    shelf: Shelf | None = None
    plans: list[Plan] = field(default_factory=list)  # the last one used comes first
    _direct: dict[tuple[object, ...], Binding] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        _executors.add(self)

    def run(self, values: Sequence[Value], resident: bool = False) -> dict[str, Value]:
        """The outputs stay on the device if so asked, or if any input is there."""
        resident = resident or any(isinstance(value, Resident) for value in values)
        try:
            if not (binding := self.direct(values)):
                binding, values = self.prepare(values, resident)
            results = binding(values, resident)
            if binding.growths:
                self.plans[0].last.anticipate()
            return results
        except MemoryError as error:
            raise DeviceError.out_of_memory(self.target.backend.name, error) from None

    def direct(self, values: Sequence[Value]) -> Binding | None:
        """The binding that has run values of these shapes before, if its plan is a single segment."""
        return self._direct.get(_key(values)) if self._direct else None

    def latest_outputs(self) -> Iterable[View]:
        """Those of the plan that was used last. There are none before the first run."""
        return self.plans[0].last.results if self.plans else ()

    def prepare(self, values: Sequence[Value], resident: bool = False) -> tuple[Binding, Sequence[Value]]:
        """Find or build a plan, and run all but its last segment. Returns that segment, and its inputs."""
        # Drawn once for all plans: redrawing after a failed guard would bias the random numbers.
        entropy = partial(_drawn, {}, self.target)
        tried: list[Plan] = []
        while True:
            for plan in (plan for plan in self.plans if plan not in tried):
                tried.append(plan)
                with suppress(Mismatch):
                    plan.advance(values, progress := Progress(entropy))
                    bound = plan.last.bind(progress, resident)
                    with self._lock:
                        return self._remember(plan, values, bound)
            with self._lock:
                if any(plan not in tried for plan in self.plans):  # another thread has built one meanwhile
                    continue
                if self.shelf and (stored := self.shelf.take()):
                    self.plans = [*self.plans, stored]
                    continue
                plan = self._build(values, progress := Progress(entropy))
                bound = self._remember(plan, values, plan.last.bind(progress, resident))
                if self.shelf:
                    self.shelf.put(plan)
                return bound

    def _build(self, values: Sequence[Value], progress: Progress) -> Plan:
        from .segmenter import Segmenter  # which imports every operator and pass, and a replay needs none

        nest, speculate = partial(_nested, self.target), len(self.plans) < SPECULATIVE_PLANS
        return Segmenter(self.target, progress, nest, speculate).plan(
            self.trace, self.generalise(values), values
        )

    def _remember(
        self, plan: Plan, values: Sequence[Value], bound: tuple[Binding, list[Value]]
    ) -> tuple[Binding, list[Value]]:
        plans = [plan, *(other for other in self.plans if other is not plan)]
        if len(plans) > MOST_PLANS or len(self._direct) >= MOST_SHAPES:
            self._direct = {}
        self.plans = plans[:MOST_PLANS]
        if not (plan.stages or plan.last.growing):
            self._direct[_key(values)] = bound[0]
        return bound


def _nested(target: Target, trace: Trace, generalise: Generalise) -> Executor:
    return Executor(trace, replace(target, is_nested=True), generalise)


_executors: WeakSet[Executor] = WeakSet()


def _unlock() -> None:
    """A thread that was building a plan does not live on in a forked child."""
    for executor in _executors:
        executor._lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock)
