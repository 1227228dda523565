"""What a model is made from: a traced function, an ONNX graph or a WebNN graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from ..ir.backend import Backend
from ..ir.spec import Spec
from ..runtime.plan import Shelf
from ..runtime.stages import Dimensions
from ..runtime.target import Target
from ..runtime.values import Value

if TYPE_CHECKING:
    from ..ir.views import View


class Source(ABC):
    inputs: dict[str, Spec | None]
    outputs: dict[str, Spec | None]
    sequences: Collection[str] = ()  # the inputs that take a list
    optionals: Collection[str] = ()  # those that take None, and may be left out
    defaults: Collection[str] = ()  # constants that a run may replace; they are not among the inputs
    metadata: Mapping[str, str] = {}
    repeated_outputs: Sequence[str] = ()  # all the outputs in order, if any comes twice

    def choose(self, candidates: Sequence[Target]) -> Sequence[Target]:
        """Those that are not known to refuse it. If all do, raise `Unsupported`."""
        return candidates

    def shelf(self, target: Target) -> Shelf | None:
        """Where its plans outlive the process, if anywhere."""
        return None

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        """The inputs, checked and converted."""
        return values

    def feeding(self, defaults: Collection[str]) -> Source:
        """The same, with these as further inputs."""
        raise NotImplementedError

    @abstractmethod
    def generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        """The inputs' shapes, with a name for each dimension that a plan should leave free."""

    @abstractmethod
    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        """Add its nodes to the current graph."""
