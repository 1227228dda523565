"""An ONNX graph, subgraph or function as plain data, which adds itself to the graph being built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..definitions.builder import current, holding
from ..definitions.operator import Arguments, Operator
from ..ir import pages
from ..ir.backend import Backend
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, blamed_on
from ..ir.spec import Spec
from ..ir.views import View


@dataclass(frozen=True)
class Site:
    """One use of a node."""

    label: str
    inputs: Sequence[View | None]
    outer: dict[str, View]  # what its subgraphs use of the tensors around it
    backend: Backend


# Gives a view for each of the node's outputs, up to the last one that has a name.
Action: TypeAlias = Callable[[Site], Sequence[View | None]]


@dataclass(frozen=True)
class Defined:
    operator: Operator
    attributes: Arguments

    def __call__(self, site: Site) -> Sequence[View]:
        result = self.operator.apply(self.operator.bind(site.inputs, self.attributes), site.label)
        return (result,) if isinstance(result, View) else result


@dataclass(frozen=True)
class FirstOutputs:
    """A definition of another domain returns every output. Those that a node omits are never computed."""

    inner: Defined
    count: int

    def __call__(self, site: Site) -> Sequence[View]:
        return self.inner(site)[: self.count]


@dataclass(frozen=True)
class Call:
    label: str
    action: Action
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    outer: tuple[str, ...] = ()

    @property
    def needs(self) -> list[str]:
        return [name for name in (*self.inputs, *self.outer) if name]

    @property
    def _defined(self) -> Defined | None:
        action = self.action.inner if isinstance(self.action, FirstOutputs) else self.action
        return action if isinstance(action, Defined) and len(self.outputs) == 1 and self.inputs else None

    @property
    def kind(self) -> str:
        """For those who look for patterns: the name of its definition, if it has one and one output."""
        return self._defined.operator.name if self._defined else ""

    @property
    def attributes(self) -> Arguments:
        return dict(self._defined.attributes) if self._defined else {}

    def apply(self, tensors: dict[str, View], backend: Backend) -> None:
        current().origin = self.label
        with blamed_on(self.label):
            inputs = [tensors[name] if name else None for name in self.inputs]
            results = self.action(Site(self.label, inputs, {n: tensors[n] for n in self.outer}, backend))
            made = {name: view for name, view in zip(self.outputs, results, strict=False) if name and view}
            if absent := [
                name for name, view in zip(self.outputs, results, strict=False) if name and not view
            ]:
                raise InvalidArgument(f"it names the output {absent[0]!r}, which it does not give")
            if len(made) < sum(map(bool, self.outputs)) or len(results) > len(self.outputs):
                raise InvalidArgument(f"it names {len(self.outputs)} outputs; expected {len(results)}")
        tensors.update(made)


@dataclass
class Body:
    inputs: list[tuple[str, Spec | None]]
    outputs: list[tuple[str, Spec | None]]
    constants: dict[str, Array] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        constants = {name: pages.original(array) for name, array in state["constants"].items()}
        vars(self).update(state, constants=constants)

    def _last_use(self) -> dict[str, int]:
        ends = {name: len(self.calls) for name, _ in self.outputs}
        return {name: number for number, call in enumerate(self.calls) for name in call.needs} | ends

    def apply(self, inputs: Sequence[View], outer: dict[str, View], backend: Backend) -> list[View]:
        tensors = outer | {name: View.constant(array) for name, array in self.constants.items()}
        tensors.update(zip((name for name, _ in self.inputs), inputs, strict=True))
        last_use = self._last_use()
        with holding(tensors.values):
            for number, call in enumerate(self.calls):
                call.apply(tensors, backend)
                for name in (*call.needs, *call.outputs):
                    if last_use.get(name, number) == number:
                        tensors.pop(name, None)
        return [tensors[name] for name, _ in self.outputs]
