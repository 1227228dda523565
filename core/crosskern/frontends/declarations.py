"""What an ONNX model declares, and the part of its `Source` that needs no more than that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..api.admission import Screen, admitted
from ..api.source import Source
from ..ir.dtypes import OBJECT, DType
from ..ir.spec import Spec
from ..runtime.stages import Dimensions
from ..runtime.values import Value


class Port(NamedTuple):
    """An input or output, in the file's own words."""

    name: str
    type: str  # such as "seq(tensor(float))"
    shape: list[int | str | None]  # empty if it declares no rank


@dataclass(frozen=True)
class Header:
    """What the file says of itself. No run depends on it."""

    inputs: list[Port]
    defaults: list[Port]  # the inputs that have an initializer
    outputs: list[Port]
    metadata: dict[str, str]
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int | None


class InputType(NamedTuple):
    """`dtype` and `spec` are those of a tensor, which may be in a sequence."""

    dtype: DType
    spec: Spec | None  # if it declares a rank
    is_sequence: bool
    is_optional: bool


class Declaration(NamedTuple):
    inputs: list[tuple[str, Spec | None]]
    outputs: list[tuple[str, Spec | None]]
    types: dict[str, InputType]  # of each input that the file lists. Those not in `inputs` have a default.
    header: Header


class Declared(Source):
    def __init__(self, declaration: Declaration) -> None:
        self.declaration = inputs, outputs, types, header = declaration
        self.inputs, self.outputs, self.metadata = dict(inputs), dict(outputs), header.metadata
        self.sequences = {name for name, kind in types.items() if kind.is_sequence}
        self.optionals = {name for name, kind in types.items() if kind.is_optional}
        self.defaults = types.keys() - self.inputs.keys()
        if len(outputs) > len(self.outputs):
            self.repeated_outputs = [name for name, _ in outputs]
        self._dtypes = {name: kind.dtype for name, kind in types.items() if name in self.inputs}
        self._screen = Screen(self.inputs, self._dtypes)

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


def _binding(spec: Spec | None, value: Value) -> Spec | None:
    """As in ONNX Runtime, one element of any rank may stand for a scalar, and keeps its shape."""
    return None if spec and not spec.shape and set(value.shape) == {1} else spec
