"""Whether a backend can run a graph, and what to say if it cannot."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..ir.dtypes import FLOAT64
from ..ir.graph import Graph
from ..ir.views import Buffer
from ..passes.coded import store_bits
from ..passes.doubles import has_float64, narrow_doubles
from .target import Target

_MOST_SHOWN = 3  # nodes for a reason, and reasons for an operator


class Refusal(NamedTuple):
    culprit: str  # such as "Conv node 'stem'" or "input 'x'"
    reason: str

    @staticmethod
    def of(culprit: str, error: Exception) -> "Refusal":
        """From an error that has been `blamed_on` the culprit."""
        return Refusal(culprit, " ".join(map(str, error.args)).removeprefix(f"{culprit}: "))


def supported(graph: Graph, target: Target, ends: Collection[Buffer]) -> tuple[Graph, list[Refusal]]:
    """The graph in the backend's types, and why it cannot be run, if it cannot. `ends` are the user's."""
    graph, backend, refusals = store_bits(graph), target.backend, []
    doubles = list(filter(has_float64, graph.nodes)) if target.lacks_float64 else []
    touched = (view.buffer for node in doubles for view in (*node.operands, node.output))
    if doubles and not any(buffer.dtype == FLOAT64 and buffer in ends for buffer in touched):
        graph = narrow_doubles(graph)
        reason = (
            f"{backend.name} has no float64, and rounds it to float32 only in a model that asks for "
            f"{backend.name} by name, with math='fast'; or use cpu"
        )
        refusals = [] if target.rounds_float64 else [Refusal(label, reason) for label in graph.rounded]
    return graph, refusals + [Refusal(n.label, why) for n in graph.nodes if (why := backend.refusal(n))]


def summary(refusals: Iterable[Refusal]) -> list[str]:
    """A line for each operator and reason, with a count and a few of the nodes."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for culprit, reason in dict.fromkeys(refusals):
        kinds.setdefault(culprit.partition(" ")[0], {}).setdefault(reason, []).append(culprit)
    lines = []
    for kind, reasons in kinds.items():
        groups = list(reasons.items())
        lines += [f"{_named(kind, culprits)}: {reason}" for reason, culprits in groups[:_MOST_SHOWN]]
        if others := [culprit for _, culprits in groups[_MOST_SHOWN:] for culprit in culprits]:
            lines.append(f"{_named(kind, others)}: for other reasons")
    return lines


def _named(kind: str, culprits: list[str]) -> str:
    if len(culprits) == 1:
        return culprits[0]
    prefix = f"{kind} node " if culprits[0].startswith(f"{kind} node ") else f"{kind} "
    shown = [culprit.removeprefix(prefix) for culprit in culprits[:_MOST_SHOWN]]
    return f"{len(culprits)} {prefix.rstrip()}s ({', '.join(shown)}{', ...' * (len(culprits) > _MOST_SHOWN)})"
