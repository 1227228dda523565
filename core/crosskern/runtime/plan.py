"""One function of tensors, compiled for one backend.

Where the rest of a graph depends on a value that the device computes, the graph breaks. What has been built
becomes a segment and is run, the value is read back as a free dimension, and the building goes on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ..ir.dtypes import DType
from ..ir.tables import Mismatch
from .segments import Segment
from .stages import Progress, Stage
from .values import Value

if TYPE_CHECKING:
    from ..ir.graph import Graph

MOST_PLANS = 8


@dataclass(eq=False)
class Plan:
    """It serves any values that fit its inputs, where its guards hold.

    Its fields are plain data, unless a stage is `Opaque` or a sequence passes through it.
    """

    inputs: list[int]  # the numbers of their buffers
    specs: list[tuple[tuple[int | str, ...], DType]]  # the distinct ones, with the key of each free dimension
    picks: list[int]  # each input's spec
    stages: list[Stage]
    last: Segment

    @property
    def graph(self) -> Graph:
        return self.last.graph

    def advance(self, values: Sequence[Value], progress: Progress) -> None:
        """Run all but the last segment."""
        given = {(pick, value.shape, value.dtype) for pick, value in zip(self.picks, values, strict=True)}
        for pick, shape, dtype in given:
            dimensions, expected = self.specs[pick]
            if dtype != expected or len(shape) != len(dimensions):
                raise Mismatch
            for own, size in zip(dimensions, shape, strict=True):
                if size != (progress.sizes.setdefault(own, size) if isinstance(own, str) else own):
                    raise Mismatch
        progress.values.update(zip(self.inputs, values, strict=True))
        for stage in self.stages:
            stage(progress)


class Shelf(Protocol):
    """The plans that earlier processes have built for one executor."""

    def take(self) -> Plan | None:
        """One that has not been taken yet."""

    def put(self, plan: Plan) -> None:
        """Keep it for later processes, if it is plain data."""
