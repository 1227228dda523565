"""One function of tensors, compiled for one backend.

Where the rest of a graph depends on a value that the device computes, the graph breaks. What has been built
becomes a segment and is run, the value is read back as a free dimension, and the building goes on.
"""

from collections.abc import Sequence

from ..ir.graph import Graph
from ..ir.sizes import Symbolic
from .segmenter import Segmenter, StageFailed
from .stages import Dimensions, Mismatch, Progress, Trace
from .values import Value


class Plan:
    """Building it runs all but its last segment on `values`.

    It also serves any others that fit `shapes`, where its guards hold.
    """

    def __init__(
        self, trace: Trace, shapes: Sequence[Dimensions], values: Sequence[Value], segmenter: Segmenter
    ) -> None:
        try:
            with segmenter.builder.activated():
                inputs = list(map(segmenter.input, shapes, values))
                self.last = segmenter.finish(trace(inputs), inputs)
        except StageFailed as failure:
            raise failure.args[0] from None
        self.stages, self._inputs = segmenter.stages, inputs

    @property
    def graph(self) -> Graph:
        return self.last.graph

    def advance(self, values: Sequence[Value], progress: Progress) -> None:
        """Run all but the last segment."""
        for view, value in zip(self._inputs, values, strict=True):
            if view.dtype != value.dtype or view.rank != len(value.shape):
                raise Mismatch
            for own, size in zip(view.shape, value.shape, strict=True):
                if size != (progress.sizes.setdefault(own.key, size) if isinstance(own, Symbolic) else own):
                    raise Mismatch
            progress.values[view.buffer] = value
        for stage in self.stages:
            stage(progress)
