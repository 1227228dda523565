"""Runs one function of tensors on one backend, compiling as seldom as it can."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..ir.backend import Backend
from ..ir.errors import DeviceError
from ..ir.spec import Spec
from .plan import Binding, Plan, Trace
from .values import Value

MOST_PLANS = 8  # each holds its own packed weights
MOST_SHAPES = 256


def exact_specs(values: Sequence[Value]) -> list[Spec]:
    return [Spec(value.shape, value.dtype) for value in values]


@dataclass(eq=False)
class Executor:
    trace: Trace
    backend: Backend
    generalise: Callable[[Sequence[Value]], list[Spec]] = exact_specs  # names the dimensions to leave free
    threads: int | None = None
    fast: bool = False
    plans: list[Plan] = field(default_factory=list)  # newest first
    _bindings: dict[tuple[object, ...], Binding] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, values: Sequence[Value]) -> dict[str, Value]:
        try:
            return self.binding(values)(values)
        except MemoryError as error:
            raise DeviceError.out_of_memory(self.backend.name, error) from None

    def binding(self, values: Sequence[Value]) -> Binding:
        key = tuple((value.shape, value.dtype) for value in values)
        binding = self._bindings.get(key)
        if binding is None or not binding.plan.suits_pinned(values):
            with self._lock:
                binding = self._bindings[key] = self._bind(values)
                if len(self._bindings) > MOST_SHAPES:
                    del self._bindings[next(iter(self._bindings))]
        return binding

    def _bind(self, values: Sequence[Value]) -> Binding:
        for plan in self.plans:
            if binding := plan.bind(values):
                return binding
        plan = Plan(self.trace, self.generalise(values), values, self.backend, self.threads, self.fast)
        binding = plan.bind(values)
        assert binding is not None, "a plan holds for the values that it was built for"
        self.plans = [plan, *self.plans][:MOST_PLANS]
        self._bindings = {key: kept for key, kept in self._bindings.items() if kept.plan in self.plans}
        return binding
