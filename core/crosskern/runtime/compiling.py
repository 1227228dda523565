"""Makes a segment of a graph."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .. import passes
from ..definitions.runner import Loop
from ..ir.backend import Program, Run
from ..ir.dtypes import OBJECT, absent
from ..ir.errors import Unsupported
from ..ir.graph import Graph
from ..ir.sizes import Scope, dimensions_of
from ..ir.views import Buffer, View
from ..passes.appends import InPlace, append_in_place
from ..passes.coded import has_coded
from .repeats import MOST_TURNS, Repeat
from .segments import Deferred, Growing, PassingBits, Segment, Shapes, nothing
from .support import summary, supported
from .target import Target


def compiled(
    graph: Graph, names: Sequence[Any], target: Target, scope: Scope, ends: Collection[Buffer], is_last: bool
) -> Segment:
    """`ends` are the user's. Only an output that the user gets grows in place: another is soon read whole."""
    backend, dimensions, outside = target.backend, graph.dimensions, Graph(graph.inputs, graph.outputs, ())
    graph = replace(graph, inputs=_tensors(graph.inputs), outputs=_tensors(graph.outputs))
    graph, refusals = supported(graph, target, ends)
    if refusals:
        raise Unsupported(*summary(refusals))
    passes_objects = any(view.dtype == OBJECT for view in (*outside.inputs, *outside.outputs))
    passes_bits = has_coded(outside.inputs + outside.outputs)
    if graph.nodes and backend.wants_passes:
        graph = passes.prepare(graph, backend, fast=target.fast)
    may_grow = (
        is_last and backend.wants_passes and not target.is_nested and not (passes_objects or passes_bits)
    )
    program: Program = nothing
    growing = None
    if may_grow and dimensions and (form := append_in_place(graph, backend.most_bytes)):
        program, other = (
            Deferred(partial(backend.compile, g, target.threads), scope) for g in (graph, form.graph)
        )
        growing = _growing(form, names, other)
    elif graph.nodes:
        program = backend.compile(graph, target.threads)
    if passes_bits:
        program = PassingBits(program, [view.dtype for view in _tensors(outside.outputs)])
    if passes_objects:
        program = _passing_objects(program, outside)
    guards = scope.new_guards()
    segment = Segment(
        backend,
        target.threads,
        [view.buffer.number for view in outside.inputs],
        {name: view.dtype for name, view in zip(names, outside.outputs, strict=True)},
        sorted(dimensions | dimensions_of(*(size for size, _, _ in guards))),
        Shapes.of((view.shape for view in outside.outputs), guards),
        program,
        growing,
    )
    segment.graph, segment.results = graph, outside.outputs
    return segment


def compiled_loop(
    body: Graph, loop: Loop, origin: str, inputs: list[int], target: Target, scope: Scope
) -> Repeat | None:
    """`inputs` are the buffers of the first states and of what is shared. It leaves the body's outputs."""
    backend, states, count = (
        target.backend,
        len(loop.states),
        MOST_TURNS + 1 if loop.count is None else loop.count,
    )
    graph, refusals = supported(body, target, ())
    if refusals:
        raise Unsupported(*summary(refusals))
    graph = passes.prepare(graph, backend, fast=target.fast)
    if not (program := backend.compile_loop(graph, target.threads, states, loop.is_conditional, scope)):
        return None
    guards = scope.new_guards()
    return Repeat(
        backend,
        origin,
        inputs,
        {view.buffer.number: view.dtype for view in body.outputs},
        states,
        sorted(body.dimensions | dimensions_of(count, *(size for size, _, _ in guards))),
        Shapes.of([(count,), *(view.shape for view in body.outputs)], guards),
        program,
    )


def _growing(form: InPlace, names: Sequence[Any], program: Program) -> Growing:
    inputs, outputs = [each.input for each in form.appends], [names[each.output] for each in form.appends]
    return Growing(program, inputs, outputs, Shapes.of((each[2:] for each in form.appends), form.guards))


def _tensors(views: Iterable[View]) -> tuple[View, ...]:
    return tuple(view for view in views if view.dtype != OBJECT)


def _passing_objects(program: Program, graph: Graph) -> Program:
    """Takes sequences and absent optionals past a program that has only the graph's tensors."""
    places = {view.buffer: place for place, view in enumerate(graph.inputs)}
    tensors = [places[view.buffer] for view in _tensors(graph.inputs)]

    def run(inner: Run, inputs: Sequence[Any], resident: bool) -> list[Any]:
        results = iter(inner([inputs[place] for place in tensors], resident))
        return [
            next(results) if view.dtype != OBJECT else inputs[places[view.buffer]] if view.rank else absent()
            for view in graph.outputs
        ]

    return lambda bound: partial(run, program(bound))
