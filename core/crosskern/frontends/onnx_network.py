"""An ONNX graph as the source of a `Model`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ..definitions.builder import Builder, Undecided, guessed_input
from ..definitions.families.sequences import tensors_of
from ..ir.backend import Backend
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.graph import Graph, Node, needed_for
from ..ir.primitives import Primitive
from ..ir.views import View
from ..runtime.support import Refusal, summary, supported
from ..runtime.target import Target
from .declarations import Declaration, Declared, Header, InputType
from .onnx_body import Body

_STAND_INS = 256, 224  # for a free dimension, while looking for unsupported nodes


class Network(Declared):
    def __init__(
        self, body: Body, types: dict[str, InputType], header: Header, refusals: list[Refusal]
    ) -> None:
        super().__init__(Declaration(body.inputs, body.outputs, types, header))
        self._body = body
        self._refusals = refusals  # what no backend can run

    def feeding(self, defaults: Collection[str]) -> "Network":
        _, _, types, header = self.declaration
        inputs = [*self._body.inputs, *((name, types[name].spec) for name in sorted(defaults))]
        constants = {name: array for name, array in self._body.constants.items() if name not in defaults}
        return Network(replace(self._body, inputs=inputs, constants=constants), types, header, self._refusals)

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

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        return dict(
            zip((name for name, _ in self._body.outputs), self._body.apply(views, {}, backend), strict=True)
        )
