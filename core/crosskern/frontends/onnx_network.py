"""An ONNX graph as the source of a `Model`."""

from collections.abc import Sequence
from contextlib import suppress

from ..api.admission import admitted
from ..definitions.builder import Builder, Undecided, guessed_input
from ..ir.backend import Backend
from ..ir.dtypes import DType
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.graph import Node, needed_for
from ..ir.primitives import Primitive
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime.stages import refusals
from ..runtime.values import Value
from .onnx_body import Body

_STAND_INS = 256, 224  # for a free dimension, while looking for unsupported nodes


class Network:
    def __init__(self, body: Body, input_types: dict[str, DType], refusals: list[str]) -> None:
        self.inputs, self.outputs = dict(body.inputs), dict(body.outputs)
        self._body, self._input_types = body, input_types
        self._refusals = refusals  # what no backend can run

    def choose(self, candidates: Sequence[Backend]) -> Sequence[Backend]:
        nodes, reasons = self._rehearse(_STAND_INS[0], candidates[0])
        if reasons:  # one that names a stand-in, such as a limit on a size, is none
            reasons = list(filter(self._rehearse(_STAND_INS[1], candidates[0])[1].__contains__, reasons))
        reasons = self._refusals + reasons
        willing = [backend for backend in candidates if not reasons and not refusals(nodes, backend)]
        if not willing:
            reasons += refusals(nodes, candidates[-1])
            raise Unsupported(f"{candidates[-1].name} cannot run this model:", *reasons)
        return willing

    def _rehearse(self, stand_in: int, backend: Backend) -> tuple[list[Node], list[str]]:
        """Build as much of the graph as can be built without inputs, to find all that is unsupported."""
        reasons = []
        types = {f"input {name!r}": dtype for name, dtype in self._input_types.items()}
        with Builder().activated() as builder:
            tensors = {name: View.constant(array) for name, array in self._body.constants.items()}
            tensors |= {name: guessed_input(spec, stand_in) for name, spec in self.inputs.items() if spec}
            for call in self._body.calls:
                try:
                    with suppress(Undecided):
                        if all(name in tensors for name in call.needs):
                            call.apply(tensors, backend)
                except Unsupported as error:
                    reasons.append(str(error))
                except InvalidArgument:
                    if not (reasons or self._refusals or builder.scope.dimensions):
                        raise  # or else a stand-in may be at fault
        # Shape arithmetic never reaches a backend, unless its result is used as data.
        computed = (node.output for node in builder.nodes if builder.statics.is_computed(node.output.buffer))
        outputs = (tensors[name] for name in self.outputs if name in tensors)
        ends = [Node(Primitive(), (), View.new((), dtype), (label,)) for label, dtype in types.items()]
        return [*ends, *needed_for([*computed, *outputs], builder.nodes)], reasons

    def admit(self, values: Sequence[Value]) -> Sequence[Value]:
        return admitted(self.inputs, self._input_types, values)

    def generalise(self, values: Sequence[Value]) -> list[Spec]:
        specs = []
        for number, (spec, value) in enumerate(zip(self.inputs.values(), values, strict=True)):
            declared = spec.shape if spec else (None,) * len(value.shape)
            # A space keeps the file's names apart from those made up here.
            named = [
                f"{number}.{a}" if d is None else d if isinstance(d, int) else f" {d}"
                for a, d in enumerate(declared)
            ]
            specs.append(Spec(named, value.dtype))
        return specs

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        return dict(
            zip((name for name, _ in self._body.outputs), self._body.apply(views, {}, backend), strict=True)
        )
