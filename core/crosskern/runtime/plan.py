"""One function of tensors, compiled for one backend.

Where the rest of a graph depends on a value that the device computes, the graph breaks. What has been built
becomes a segment and is run, the value is read back as a free dimension, and the building goes on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.dtypes import DType
from ..ir.graph import Graph
from ..ir.sizes import key
from ..ir.tables import Mismatch
from .segmenter import Segmenter, StageFailed
from .segments import Segment
from .stages import Dimensions, Progress, Stage, Trace
from .values import Value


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

    @staticmethod
    def built(
        trace: Trace, shapes: Sequence[Dimensions], values: Sequence[Value], segmenter: Segmenter
    ) -> "Plan":
        """Building it runs all but its last segment on `values`."""
        try:
            with segmenter.builder.activated():
                inputs = list(map(segmenter.input, shapes, values))
                last = segmenter.finish(trace(inputs), inputs)
        except StageFailed as failure:
            raise failure.args[0] from None
        finally:
            segmenter.builder.runner = None  # a cycle would keep the weights from before packing alive
        specs: dict[tuple[tuple[int | str, ...], DType], int] = {}
        picks = [specs.setdefault((tuple(map(key, view.shape)), view.dtype), len(specs)) for view in inputs]
        return Plan([view.buffer.number for view in inputs], list(specs), picks, segmenter.stages, last)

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
