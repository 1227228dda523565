"""A plan as text: its steps, their layouts and kernels, and where their results lie."""

from dataclasses import dataclass, field

from ..ir.errors import printable
from ..ir.sizes import Bound
from ..ir.views import View
from ..reference.backend import Memory
from .observer import Observer, Part


@dataclass(eq=False)
class Explainer(Observer):
    shows_source: bool = field(default=False, kw_only=True)
    _sources: dict[str, int] = field(default_factory=dict, init=False)  # with the first step that runs each
    _parts: dict[Part, str] = field(default_factory=dict, init=False)
    _steps: int = field(default=0, init=False)

    def observe(self, part: Part, memory: Memory, bound: Bound) -> None:
        if part in self._parts:  # a later turn of a loop
            return
        graph = part.lowered
        homes = {buffer: f"slot {n}" for n, slot in enumerate(graph.slots) for buffer in slot}
        homes |= {view.buffer: f"input {n}" for n, view in enumerate(graph.inputs)}
        homes |= {view.buffer: f"output {n}" for n, view in enumerate(graph.outputs)}

        def shown(view: View) -> str:
            shape, strides = (list(map(bound, sizes)) for sizes in (view.shape, view.strides))
            return f"{view.dtype}{shape}, strides {strides}, in {homes.get(view.buffer, 'the constants')}"

        lines = []
        for node in part.steps:
            self._steps += 1
            kernels = (self.target.backend.kernel_name(n, bound) for n in part.alone(node).nodes)
            lines += [f"step {self._steps}: {node.label}", f"  runs    {', '.join(kernels)}"]
            lines += [
                *(f"  reads   {shown(view)}" for view in node.operands),
                *(f"  writes  {shown(view)}" for view in node.outputs),
            ]
            for lowered in part.alone(node).nodes if self.shows_source else ():
                self._sources.setdefault(self.target.backend.kernel_source(lowered, bound), self._steps)
        if graph.rounded:
            lines.append(f"float64 is rounded to float32 in: {', '.join(graph.rounded)}")
        slots = list(map(bound, graph.slot_bytes))
        weights = sum(bound(buffer.nbytes) for buffer in graph.constants)
        lines.append(f"memory: {weights:,} bytes of constants, and {sum(slots):,} in slots of {slots}")
        self._parts[part] = "\n".join(map(printable, lines))

    @property
    def text(self) -> str:
        between = "\n\nthe graph breaks here\n\n"
        sources = (
            f"\n\nthe source of step {step}:\n\n{text}" for text, step in self._sources.items() if text
        )
        return f"on {self.name} ({self.device})\n\n{between.join(self._parts.values())}{''.join(sources)}"
