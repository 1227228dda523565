"""An ONNX graph as the source of a `Model`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ..api.admission import Screen, admitted
from ..api.source import Source
from ..definitions.builder import Builder, Undecided, guessed_input
from ..definitions.families.sequences import tensors_of
from ..ir.backend import Backend
from ..ir.dtypes import OBJECT
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.graph import Graph, Node, needed_for
from ..ir.primitives import Primitive
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime.stages import Dimensions
from ..runtime.support import Refusal, Target, summary, supported
from ..runtime.values import Value
from .onnx_body import Body
from .onnx_values import InputType

_STAND_INS = 256, 224  # for a free dimension, while looking for unsupported nodes


class Network(Source):
    """`types` has each input that the file lists. Those that `body` has no place for have a default."""

    def __init__(self, body: Body, types: dict[str, InputType], refusals: list[Refusal]) -> None:
        self.inputs, self.outputs = dict(body.inputs), dict(body.outputs)
        self.sequences = {name for name, kind in types.items() if kind.is_sequence}
        self.optionals = {name for name, kind in types.items() if kind.is_optional}
        self.defaults = types.keys() - self.inputs.keys()
        if len(body.outputs) > len(self.outputs):
            self.repeated_outputs = [name for name, _ in body.outputs]
        self._body, self._types = body, types
        self._dtypes = {name: kind.dtype for name, kind in types.items() if name in self.inputs}
        self._screen = Screen(self.inputs, self._dtypes)
        self._refusals = refusals  # what no backend can run

    def feeding(self, defaults: Collection[str]) -> "Network":
        inputs = [*self._body.inputs, *((name, self._types[name].spec) for name in sorted(defaults))]
        constants = {name: array for name, array in self._body.constants.items() if name not in defaults}
        return Network(replace(self._body, inputs=inputs, constants=constants), self._types, self._refusals)

    def choose(self, candidates: Sequence[Target]) -> Sequence[Target]:
        graph, reasons = self._rehearse(_STAND_INS[0], candidates[0].backend)
        if reasons:  # one that names a stand-in, such as a limit on a size, is none
            lasting = set(self._rehearse(_STAND_INS[1], candidates[0].backend)[1])
            reasons = [reason for reason in reasons if reason in lasting]
        reasons = self._refusals + reasons
        ends = {view.buffer for view in (*graph.inputs, *graph.outputs)}
        refusals = [reasons + supported(graph, target, ends)[1] for target in candidates]
        if all(refusals):
            raise Unsupported(f"{candidates[-1].backend.name} cannot run this model:", *summary(refusals[-1]))
        return [target for target, found in zip(candidates, refusals, strict=True) if not found]

    def _rehearse(self, stand_in: int, backend: Backend) -> tuple[Graph, list[Refusal]]:
        """Build as much of the graph as can be built without inputs, to find all that is unsupported."""
        reasons = []
        with Builder().activated() as builder:
            tensors = {name: View.constant(array) for name, array in self._body.constants.items()}
            tensors |= {
                name: guessed_input(spec, stand_in)
                for name, spec in self.inputs.items()
                if spec and name not in self.sequences and name not in self.optionals
            }
            for call in self._body.calls:
                try:
                    with suppress(Undecided):
                        if all(name in tensors for name in call.needs):
                            call.apply(tensors, backend)
                except Unsupported as error:
                    reasons.append(Refusal.of(call.label, error))
                except InvalidArgument:
                    if not (reasons or self._refusals or builder.scope.dimensions):
                        raise  # or else a stand-in may be at fault
        # Shape arithmetic never reaches a backend, unless its result is used as data.
        computed = (node.output for node in builder.nodes if builder.statics.is_computed(node.output.buffer))
        outputs = [view for name in self.outputs if name in tensors for view in tensors_of(tensors[name])]
        inputs = [
            Node(Primitive(), (), View.new((), dtype), (f"input {name!r}",))
            for name, dtype in self._dtypes.items()
        ]
        nodes = *inputs, *needed_for([*computed, *outputs], builder.nodes)
        return Graph(tuple(node.output for node in inputs), tuple(outputs), nodes), reasons

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        if self._screen.passes(values):
            return values
        return admitted(
            dict(zip(self.inputs, map(_binding, self.inputs.values(), values), strict=True)),
            self._dtypes,
            values,
        )

    def generalise(self, values: Sequence[Value]) -> list[Dimensions]:
        """A name stands for one dimension only if all its sizes are equal, since exporters reuse names."""
        declared = [
            spec.shape
            if spec and value.dtype != OBJECT and len(spec.shape) == len(value.shape)
            else [None] * len(value.shape)
            for spec, value in zip(self.inputs.values(), values, strict=True)
        ]
        sizes = defaultdict(set)
        for dimensions, value in zip(declared, values, strict=True):
            for dimension, size in zip(dimensions, value.shape, strict=True):
                sizes[dimension].add(size)

        def named(dimension: int | str | None, place: str) -> int | str:
            if isinstance(dimension, int):
                return dimension
            # A space keeps the file's names apart from those made up here.
            return f" {dimension}" if dimension and len(sizes[dimension]) == 1 else place

        return [
            [named(d, f"{number}.{a}") for a, d in enumerate(shape)] for number, shape in enumerate(declared)
        ]

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        return dict(
            zip((name for name, _ in self._body.outputs), self._body.apply(views, {}, backend), strict=True)
        )


def _binding(spec: Spec | None, value: Value) -> Spec | None:
    """As in ONNX Runtime, one element of any rank may stand for a scalar, and keeps its shape."""
    return None if spec and not spec.shape and set(value.shape) == {1} else spec
