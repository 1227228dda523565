"""Graph in, graph out: from what the definitions built to what a backend compiles."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from ..ir.backend import Backend
from ..ir.graph import Graph, Node
from .attention import decompose_attention, elide_attention_copies, fuse_attention, has_large_scores
from .batches import separable_batch
from .convolutions import fold_pads, fold_scales, specialise
from .copies import expand
from .fusion import fuse, has_one_variable
from .lookups import tabulate
from .memory import plan_memory
from .products import defer_scales
from .quotients import relax_quotients
from .regions import fuse_regions
from .repeats import drop_repeats
from .rows import fuse_rows
from .transformers import align_siblings, join_siblings
from .weights import prepack

_Pass: TypeAlias = Callable[[Graph], Graph]
_Named: TypeAlias = list[tuple[str, _Pass]]


def rewrites(backend: Backend, *, fast: bool) -> _Named:
    """In order, by name. Each keeps the graph's meaning; with `fast`, some change how it is rounded."""

    def has_kernel(node: Node) -> bool:
        return (fast or has_large_scores(node)) and backend.fuses_attention(node)

    decomposing = "decompose_attention", lambda graph: decompose_attention(graph, has_kernel)
    folding: _Named = [
        ("fuse", lambda graph: fuse(graph, has_one_variable)),
        ("fold_scales", fold_scales),
    ]
    for_transformers: _Named = [
        ("defer_scales", defer_scales),
        decomposing,  # again, since a kernel may not take the operands' new strides
        ("elide_attention_copies", lambda graph: elide_attention_copies(graph, has_kernel)),
        ("fuse_attention", lambda graph: fuse_attention(graph, has_kernel)),
        ("relax_quotients", relax_quotients),
    ]
    return [
        ("separable_batch", lambda graph: replace(graph, batch=separable_batch(graph))),
        decomposing,
        ("fold_pads", fold_pads),
        *([("tabulate", tabulate)] if backend.looks_up_bytes else []),
        *(folding if fast else []),
        ("expand", expand),
        ("fuse", fuse),
        ("fuse_rows", fuse_rows),
        ("drop_repeats", drop_repeats),
        ("fuse_regions", fuse_regions),
        ("specialise", specialise),
        *([("align_siblings", align_siblings)] if fast else []),
        ("join_siblings", join_siblings),
        *(for_transformers if fast else []),
        ("joined", backend.joined),
    ]


def lower(graph: Graph, backend: Backend, *, fast: bool) -> Graph:
    """The graph as the backend's kernels want it, with packed weights and a memory plan."""
    return _through(graph, _lowering(backend, fast))


def prepare(graph: Graph, backend: Backend, *, fast: bool) -> Graph:
    return _through(graph, [run for _, run in rewrites(backend, fast=fast)] + _lowering(backend, fast))


def _lowering(backend: Backend, fast: bool) -> list[_Pass]:
    def for_kernels(graph: Graph) -> Graph:
        return replace(graph, nodes=tuple(new for node in graph.nodes for new in backend.lower(node, fast)))

    return [for_kernels, prepack, plan_memory]


def _through(graph: Graph, passes: list[_Pass]) -> Graph:
    """Gives each intermediate graph away, so that weights are freed as soon as a pass replaces them."""
    latest = [graph]
    for run in passes:
        latest.append(run(latest.pop()))
    return latest.pop()
