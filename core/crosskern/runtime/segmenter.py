"""Breaks a graph into stages while it is being built, and runs each so that the building can go on."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..definitions.builder import Builder, Undecided, copied, read
from ..definitions.families import sequences
from ..definitions.families.control import alike
from ..definitions.runner import Detour, Loop
from ..ir.dtypes import FLOAT64, INT64, OBJECT, Array, DType
from ..ir.errors import Error, blamed_on
from ..ir.expressions import operand
from ..ir.graph import Graph, Node
from ..ir.primitives import Map
from ..ir.sizes import Size, Symbolic, key
from ..ir.views import Buffer, View
from .compiling import compiled, compiled_loop
from .loops import Looper
from .plan import Plan
from .segments import Segment
from .stages import Dimensions, DrawEntropy, Opaque, Progress, ReadBack, Stage, Trace, words_of
from .subplans import Joiner, Nest, Subplan, adding_something
from .target import Target
from .values import Value

Guess: TypeAlias = Sequence[Size | None]  # a likely shape, with None for each size that is not known


class StageFailed(Exception):
    """Carries a stage's error past the node that is being built, which is not to blame for it."""


@contextmanager
def _running_stages() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise StageFailed(error) from None


class Segmenter:
    """The builder's `Runner`."""

    def __init__(self, target: Target, progress: Progress, nest: Nest, speculate: bool) -> None:
        self.builder = Builder(self, speculate=speculate, accumulates=target.backend.accumulates)
        self.stages: list[Stage] = []
        self._target, self._progress, self._nest = target, progress, nest
        self._ready: dict[Buffer, View] = {}  # the inputs, and what the stages so far leave
        self._ends: set[Buffer] = set()  # the tensors that the user gives and gets
        self._writers: dict[Buffer, int] = {}  # each one's place among the builder's nodes
        self._placed = 0  # how many of those nodes `_writers` covers
        self._draws = itertools.count()
        self._changing: Sequence[View] = ()  # while a loop's body is being tried: its number and its states

    def plan(self, trace: Trace, shapes: Sequence[Dimensions], values: Sequence[Value]) -> Plan:
        """Building it runs all but its last segment on `values`."""
        try:
            with self.builder.activated():
                inputs = list(map(self._input, shapes, values))
                last = self._finish(trace(inputs), inputs)
        except StageFailed as failure:
            raise failure.args[0] from None
        finally:
            self.builder.runner = None  # a cycle would keep the weights from before packing alive
        specs: dict[tuple[tuple[int | str, ...], DType], int] = {}
        picks = [specs.setdefault((tuple(map(key, view.shape)), view.dtype), len(specs)) for view in inputs]
        return Plan([view.buffer.number for view in inputs], list(specs), picks, self.stages, last)

    def _dimension(self, size: int, name: object = None) -> Symbolic:
        dimension = self.builder.scope.dimension(name or object(), size)
        self._progress.sizes[dimension.key] = size
        return dimension

    def _admit(self, shape: Sequence[Size], value: Value) -> View:
        view = View.new(shape, value.dtype)
        self._ready[view.buffer], self._progress.values[view.buffer.number] = view, value
        return view

    def _input(self, shape: Dimensions, value: Value) -> View:
        sizes = zip(shape, value.shape, strict=True)
        view = self._admit([self._dimension(n, d) if isinstance(d, str) else n for d, n in sizes], value)
        self._ends.add(view.buffer)
        return view

    def _writer(self, buffer: Buffer) -> Node | None:
        nodes = self.builder.nodes
        for place in range(self._placed, len(nodes)):
            self._writers.update((view.buffer, place) for view in nodes[place].outputs)
        self._placed = len(nodes)
        return nodes[self._writers[buffer]] if buffer in self._writers else None

    def _pending(self, views: Iterable[View], only: DType | None = None) -> list[Node]:
        """The nodes that must still run for these, in order. With `only`, as far back as that type goes."""
        found: set[Node] = set()
        wanted = list(views)
        while wanted:
            buffer = wanted.pop().buffer
            is_needed = (
                buffer.data is None and buffer not in self._ready and (not only or buffer.dtype == only)
            )
            if is_needed and (node := self._writer(buffer)) and node not in found:
                found.add(node)
                wanted += node.operands
        return sorted(found, key=lambda node: self._writers[node.output.buffer])

    def _segment(
        self,
        nodes: Sequence[Node],
        outputs: dict[Any, View],
        inputs: Sequence[View] = (),
        is_last: bool = False,
    ) -> Segment:
        passed = (view for view in outputs.values() if view.dtype == OBJECT)
        read = dict.fromkeys(view.buffer for view in (*(v for node in nodes for v in node.operands), *passed))
        inputs = inputs or [self._ready[buffer] for buffer in read if buffer in self._ready]
        graph = Graph(tuple(inputs), tuple(outputs.values()), tuple(nodes), is_eager=self._target.is_eager)
        ends = () if self._target.is_nested else self._ends
        return compiled(graph, list(outputs), self._target, self.builder.scope, ends, is_last)

    def _break_at(self, wanted: Sequence[View], is_read: bool = False) -> None:
        """Compute these now, and keep whatever else of that work may be used again."""
        nodes = self._pending(wanted)
        used = self._used_later(nodes) if nodes else set()
        if is_read:  # the definition goes on with local variables that are in no holder, so keep all but Maps
            own = (node for node in nodes if node.origins == (self.builder.origin,))
            used.update(node.output.buffer for node in own if not isinstance(node.primitive, Map))
        if self._target.lacks_float64:  # storing one might round it, so its sources are kept instead
            used.update(
                v.buffer for node in self._pending(map(View.whole, used), FLOAT64) for v in node.operands
            )
            used = {buffer for buffer in used if buffer.dtype != FLOAT64}
        used.update(view.buffer for view in wanted)
        # A kernel's outputs are kept together, since another run of it might order its atomics otherwise.
        used.update(view.buffer for node in nodes if node.other_outputs for view in node.outputs)
        kept = {v.buffer: View.whole(v.buffer) for n in nodes for v in n.outputs if v.buffer in used}
        segment = self._segment(nodes, {buffer.number: view for buffer, view in kept.items()})
        # If all that it leaves is read back, one trip to the device does for both.
        segment.is_read = is_read and kept.keys() <= {
            view.buffer for view in wanted if view.dtype.kind in "iub"
        }
        self.stages.append(segment)
        segment(self._progress)
        self._ready |= kept
        self.builder.reshapes.clear()  # their sources may not have been kept

    def _used_later(self, nodes: Sequence[Node]) -> set[Buffer]:
        views = (view for tensors in self.builder.holders for view in tensors())
        held = [tensor for view in views for tensor in sequences.tensors_of(view)]
        later = set(self._pending(held)).difference(nodes)
        return {view.buffer for view in (*held, *(v for node in later for v in node.operands))}

    @_running_stages()
    def read(self, buffers: Sequence[Buffer]) -> list[Array]:
        if self._changing and not self._changed_by_turns(map(View.whole, buffers)).isdisjoint(buffers):
            raise Undecided
        if any(buffer not in self._ready for buffer in buffers):
            self._break_at(list(map(View.whole, buffers)), is_read=True)
        found = []
        for buffer in buffers:
            dimensions = list(map(self._dimension, words_of(self._progress.values[buffer.number])))
            self.stages.append(ReadBack(buffer.number, [dimension.key for dimension in dimensions]))
            found.append(np.fromiter(dimensions, object))
        return found

    def entropy(self) -> View:
        self._require_no_turn()
        number = next(self._draws)
        view = self._admit([2], self._progress.entropy(number))
        self.stages.append(DrawEntropy(view.buffer.number, number))
        return view

    def _copy(self, source: View) -> View:
        """Unlike `copied`, it never folds, so the backend copies even a constant."""
        writer, view = self._writer(source.buffer), View.new(source.shape, source.dtype)
        origins = writer.origins if writer else (self.builder.origin,)
        self.builder.nodes.append(Node(Map(operand(0, view.dtype)), (source,), view, origins))
        return view

    def _passable(self, view: View) -> View:
        """As a stage can take it: a constant, or a dense view."""
        view = sequences.on_host(view)
        if view.dtype == FLOAT64 and self._target.lacks_float64:
            return self._copy(view)  # which stores it as the backend does
        is_passable = view.data is not None or (view.is_dense and view.buffer.data is None)
        return view if is_passable else copied(view)

    def _shareable(self, view: View) -> View:
        return self._passable(view) if view.data is None else view

    def _opaque(
        self,
        views: Sequence[View],
        run: Callable[[Progress], list[Value]],
        guess: Callable[[], Iterable[Guess]],
    ) -> list[View]:
        """The results of a stage that needs these views. `guess` is asked after the stage has run."""
        self._require_no_turn()
        origin = self.builder.origin
        self._break_at(views)
        with blamed_on(origin):
            values = run(self._progress)
        shapes = [list(map(self._dimension, value.shape)) for value in values]
        # Replace each new dimension by its guess, under a guard: known sizes make better kernels.
        guesses = itertools.chain(guess(), itertools.repeat(()))
        results = list(map(self._admit, map(_settled, shapes, guesses), values))
        self.stages.append(Opaque(run, origin, results, [[size.key for size in shape] for shape in shapes]))
        self.builder.origin = origin
        return results

    def _require_no_turn(self) -> None:
        """A backend's loop cannot stop for Python."""
        if self._changing:
            raise Undecided

    def _changed_by_turns(self, views: Iterable[View]) -> set[Buffer]:
        """Among these and all that they come from."""
        found = {view.buffer for view in self._changing}
        for node in self._pending(views):
            if any(view.buffer in found for view in node.operands):
                found.update(view.buffer for view in node.outputs)
        return found

    def _fixed_body(self, loop: Loop) -> Graph | None:
        """One turn that stands for all, if it needs no Python and changes no shape.

        It is traced into this graph, so that what is the same in every turn is left out, and done before.
        """
        if any(view.dtype == OBJECT for view in loop.states) or (loop.count is not None and loop.count < 1):
            return None
        if loop.is_conditional and not read(loop.states[0]):
            return None
        changing = self._changing = [View.new((), INT64), *(View.new(v.shape, v.dtype) for v in loop.states)]
        try:
            turn = loop.body(changing[0], changing[1:], loop.shared)
            if not all(map(alike, turn.states, loop.states)):
                return None
            changed = self._changed_by_turns(results := [*turn.states, *turn.outputs])
        except (Undecided, Error):  # the general way will raise any error again
            return None
        finally:
            self._changing = ()
        unclaimed, outputs = changed - {view.buffer for view in changing}, []
        for view in results:
            outputs.append(view if view.is_dense and view.buffer in unclaimed else self._copy(view))
            unclaimed.discard(view.buffer)
            changed.add(outputs[-1].buffer)
        nodes = tuple(node for node in self._pending(outputs) if node.output.buffer in changed)
        used = dict.fromkeys(view.buffer for node in nodes for view in node.operands)
        shared = (View.whole(buffer) for buffer in used if buffer.data is None and buffer not in changed)
        return Graph((*changing, *shared), tuple(outputs), nodes)

    def _repeat(self, loop: Loop, body: Graph, origin: str) -> list[View] | None:
        states = [self._passable(view) if view.data is None else self._copy(view) for view in loop.states]
        inputs = [*states, *body.inputs[1 + len(states) :]]
        if any(view.buffer not in self._ready for view in inputs):
            self._break_at(inputs)
        numbers = [view.buffer.number for view in inputs]
        if not (stage := compiled_loop(body, loop, origin, numbers, self._target, self.builder.scope)):
            return None
        self.stages.append(stage)
        stage(self._progress)
        turns = loop.count
        if turns is None or loop.is_conditional:
            turns = self._dimension(self._progress.sizes[stage.turns])
            stage.turns = turns.key
        stacks = ([turns, *view.shape] for view in body.outputs[len(states) :])
        results = [
            self._admit(shape, self._progress.values.pop(number))
            for shape, number in zip([*(view.shape for view in states), *stacks], stage.outputs, strict=True)
        ]
        stage.outputs = {view.buffer.number: view.dtype for view in results}
        return results

    @_running_stages()
    def loop(self, loop: Loop) -> list[View]:
        self._require_no_turn()
        origin = self.builder.origin
        body = self._fixed_body(loop) if self._target.backend.runs_loops else None
        self.builder.origin = origin
        if body and body.outputs and (results := self._repeat(loop, body, origin)):
            return results
        loop = replace(
            loop,
            states=list(map(self._passable, loop.states)),
            shared=list(map(self._shareable, loop.shared)),
        )
        looper = Looper(loop, self._target.backend, self._nest)
        return self._opaque([*loop.states, *loop.shared], looper.run, looper.likely_shapes)

    @_running_stages()
    def detour(self, detour: Detour) -> list[View]:
        function, shared = detour.function, list(map(self._shareable, detour.shared))
        subplan = Subplan(lambda _, views: function(views), (), shared, self._nest)

        def guess() -> Iterator[Guess]:
            """The likely shapes, less any size that differed in an earlier plan."""
            for number, shape in enumerate(subplan.likely_shapes()):
                keys = [None if size is None else key(size) for size in shape]
                first = [detour.seen.setdefault((number, axis), k) for axis, k in enumerate(keys)]
                detour.seen.update({(number, a): None for a, k in enumerate(keys) if k != first[a]})
                yield [size if k == f else None for size, k, f in zip(shape, keys, first, strict=True)]

        return self._opaque(
            shared, lambda progress: subplan(list(map(progress.value_of, subplan.variables))), guess
        )

    @_running_stages()
    def on_host(
        self,
        function: Callable[..., Any],
        views: Sequence[View],
        sizes: Sequence[Size] = (),
        guess: Callable[..., Guess] = lambda *arguments: (),
    ) -> View:
        views = list(map(self._passable, views))

        def arguments(progress: Progress) -> list[Any]:
            return [*map(progress.value_of, views), *map(progress.size_of, sizes)]

        def guesses() -> list[Guess]:
            return [guess(*arguments(self._progress))] if self.builder.speculate else []

        [result] = self._opaque(views, lambda progress: [function(*arguments(progress))], guesses)
        return result

    def joined(self, sequence: View, axis: int, new_axis: bool) -> View:
        def guess(items: Array) -> Guess:
            shape: list[int | None] = list(adding_something(list(items), axis, new_axis)[0].shape)
            place = axis % (len(shape) + new_axis)
            return [*shape[:place], None, *shape[place + (not new_axis) :]]

        return self.on_host(partial(Joiner(self._nest), axis=axis, new_axis=new_axis), [sequence], (), guess)

    def _finish(self, results: dict[str, View], inputs: Sequence[View]) -> Segment:
        outputs = {name: sequences.on_host(view) for name, view in results.items()}
        taken = set(self._ready)
        for name, view in outputs.items():
            if view.dtype != OBJECT and (
                view.buffer in taken or view.buffer.data is not None or not view.is_dense
            ):
                view = outputs[name] = self._copy(view)
            taken.add(view.buffer)
            self._ends.add(view.buffer)
        return self._segment(
            self._pending(outputs.values()), outputs, () if self.stages else inputs, is_last=True
        )


def _settled(shape: Sequence[Size], likely: Guess) -> Sequence[Size]:
    if len(likely) != len(shape):
        return shape
    return [
        size if guess is None or size != guess else guess for size, guess in zip(shape, likely, strict=True)
    ]
