"""Runs a user's kernel as Python, one thread after another."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import numpy as np

from .. import lang
from ..ir import code as ir
from ..ir.code import Custom, Fold, Line, Space
from ..ir.dtypes import BOOL, FLOAT32, INT32, Array, DType
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.graph import Node
from ..ir.sizes import Size
from ..language import numbers
from ..language.capture import Foreign, with_types
from ..language.custom import Compiled, array_names
from ..language.inference import call_key, settled
from ..language.library import Span, meaning
from ..language.source import Routine, lock
from .hazards import Access, Hazards, Kind
from .numbers import Scalar
from .rewriting import HOOKS, rewritten

_FOLDS = {"add": "add", "min": "minimum", "max": "maximum"}


def interpret(
    node: Node, operands: Sequence[Array], value: Callable[[Size], int], hazards: Hazards | None = None
) -> list[Array]:
    """The node's outputs."""
    custom = node.primitive
    assert isinstance(custom, Custom)
    outputs = [np.zeros(tuple(map(value, view.shape)), view.dtype) for view in node.outputs]
    machine = _Machine(custom.python, hazards)
    token = numbers.running.set(machine)
    try:
        with np.errstate(all="ignore"):
            kernel = machine.kernel(operands, outputs, [value(word) for word in custom.scalars])
            machine.run(kernel, tuple(map(value, custom.grid)), custom.workgroup)
    finally:
        numbers.running.reset(token)
    if machine.faults:
        site = min(machine.faults)  # as on every backend
        raise node.fault(site) from machine.faults[site]
    return outputs


@dataclass
class _Thread:
    point: tuple[int, ...]
    group: tuple[int, ...]
    local: tuple[int, ...]
    calls: list[Hashable] = field(default_factory=list)  # those under way


class _Machine:
    def __init__(self, compiled: Compiled, hazards: Hazards | None) -> None:
        self._compiled, self.hazards = compiled, hazards
        self._has_barriers = any(map(ir.synchronises, compiled.code.body))
        self._functions: dict[Routine, Callable[..., Any]] = {}
        self._shared: dict[Hashable, _Array] = {}
        self._thread, self._phase = _Thread((), (), ()), 0
        self.faults: dict[int, IndexError] = {}

    def kernel(
        self, inputs: Sequence[Array], outputs: Sequence[Array], words: Sequence[int]
    ) -> Callable[[], Any]:
        routine, variant = self._compiled.routine, self._compiled.variant
        names = array_names(routine, len(inputs) + len(outputs))
        arrays = [
            _Array(self, names[n], "input" if n < len(inputs) else "output", data, n - len(inputs))
            for n, data in enumerate([*inputs, *outputs])
        ]
        keywords = {name: with_types(constant) for name, constant in variant.constants}
        rest = iter(words)
        for name, dtype in variant.scalars:
            own = np.array(list(itertools.islice(rest, max(dtype.itemsize // 4, 1))), INT32)
            keywords[name] = Scalar(own.astype(BOOL)[0] if dtype == BOOL else own.view(dtype)[0])
        return partial(self._function(routine), *arrays, **keywords)

    def run(self, kernel: Callable[[], Any], grid: tuple[int, ...], shape: tuple[int, ...] | None) -> None:
        shape = shape or (1,) * len(grid)
        places = list(np.ndindex(shape))
        for group in np.ndindex(*(size // side for size, side in zip(grid, shape, strict=True))):
            self._shared, self._phase = {}, 0
            points = (
                tuple(g * side + at for g, side, at in zip(group, shape, local, strict=True))
                for local in places
            )
            threads = [_Thread(point, group, local) for point, local in zip(points, places, strict=True)]
            waiting = [
                (thread, partial(next, kernel(), None) if self._has_barriers else kernel)
                for thread in threads
            ]
            while waiting:
                outcomes = [self._advance(thread, step) for thread, step in waiting]
                waiting = waiting if self._has_barriers and all(outcomes) else []
                self._phase += 1

    def _advance(self, thread: _Thread, step: Callable[[], Any]) -> bool:
        """Whether it has come to a barrier."""
        self._thread = thread
        try:
            return step() is True
        except IndexError as error:
            line, sites = (
                _line(reversed(list(traceback.walk_tb(error.__traceback__)))),
                self._compiled.code.sites,
            )
            error.add_note(f"in thread {thread.point}")
            if line not in sites:  # it is in a `print`, which no other backend runs
                raise InvalidArgument(
                    f"{self._compiled.code.name}: an index is out of range in {line}"
                ) from error
            self.faults.setdefault(sites.index(line), error)
            return False

    def _function(self, routine: Routine) -> Callable[..., Any]:
        if routine not in self._functions:
            types = self._compiled.types
            hooks = SimpleNamespace(
                routine=routine,
                key=lambda *arguments: call_key(routine, arguments),
                settled=lambda call, name, value: settled(types, (call, name), value),
                items=_items,
                call=self._call,
                resume=self._resume,
                shown=self._shown,
            )
            defined: dict[str, Any] = {}
            exec(
                _module(self._compiled, routine, self._has_barriers),
                {**with_types(routine.outside), HOOKS: hooks},
                defined,
            )
            function = self._functions[routine] = defined[routine.name]
            defaults = [p for p in routine.signature.parameters.values() if p.default is not p.empty]
            function.__defaults__ = tuple(with_types(p.default) for p in defaults if p.kind != p.KEYWORD_ONLY)
            function.__kwdefaults__ = {
                p.name: with_types(p.default) for p in defaults if p.kind == p.KEYWORD_ONLY
            }
        return self._functions[routine]

    def _call(self, site: Hashable, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self._thread.calls.append(site)
        own = self._function(function) if isinstance(function, Routine) else meaning(function) or function
        result = own(*arguments, **keywords)
        self._thread.calls.pop()
        return result

    def _resume(
        self, site: Hashable, function: Any, /, *arguments: Any, **keywords: Any
    ) -> Generator[bool, None, Any]:
        if function is lang.barrier:
            yield True
        if not isinstance(function, Routine):
            return self._call(site, function, *arguments, **keywords)
        self._thread.calls.append(site)
        result = yield from self._function(function)(*arguments, **keywords)
        self._thread.calls.pop()
        return result

    def _shown(self, function: Any) -> Any:
        """What a call among the arguments of a `print` runs. No thread waits at a barrier there."""

        def to_its_end(*arguments: Any, **keywords: Any) -> Any:
            result = self._function(function)(*arguments, **keywords)
            try:
                while self._has_barriers:
                    next(result)
            except StopIteration as end:
                return end.value
            return result

        if isinstance(function, Foreign):
            raise Unsupported(f"{function.reason}, in {_line(traceback.walk_stack(sys._getframe()))}")
        return to_its_end if isinstance(function, Routine) else function

    def constant(self, value: float, dtype: DType) -> Scalar:
        return Scalar(dtype.type(value))

    def indices(self, kind: str) -> tuple[Scalar, ...]:
        return tuple(
            Scalar(np.int32(at)) for at in getattr(self._thread, "point" if kind == "grid" else kind)
        )

    def barrier(self) -> None:
        """The thread has waited already, in `_resume`."""

    def allocate(self, space: Space, shape: tuple[int, ...], dtype: DType) -> _Array:
        key = *self._thread.calls, shape, dtype
        if space == "private" or key not in self._shared:
            array = _Array(self, f"the {space} array's element ", space, np.zeros(shape, dtype))
            return array if space == "private" else self._shared.setdefault(key, array)
        return self._shared[key]

    def access(self) -> Access:
        line = _line(traceback.walk_stack(sys._getframe()))
        return Access(self._thread.point, self._thread.group, self._phase, line)


@lru_cache(256)
def _module(compiled: Compiled, routine: Routine, has_barriers: bool) -> CodeType:
    def root(name: Any) -> Any:
        is_part = isinstance(name, tuple) and len(name) == 2
        return root(name[0]) if is_part else name

    typed = {root(name) for call, name in compiled.types if call[0] is routine}  # type: ignore[index]
    with lock:
        return rewritten(routine, typed, has_barriers)


def _line(frames: Iterable[tuple[FrameType, int]]) -> Line:
    """Of the first frame that is the kernel's."""
    line: Line = next(
        frame.f_globals[HOOKS].routine.line(n) for frame, n in frames if HOOKS in frame.f_globals
    )
    return line


def _items(iterable: Any) -> Iterable[Any]:
    if not isinstance(iterable, range | Span):
        return tuple(iterable)
    start, stop, step = (int(getattr(iterable, part)) for part in ("start", "stop", "step"))
    kind = iterable.stop.dtype.type if isinstance(iterable, Span) else np.int32
    return (Scalar(kind(item)) for item in (range(start, stop, step) if step else ()))


class _Array(numbers.Array):
    def __init__(self, machine: _Machine, name: str, space: Space, data: Array, output: int = -1) -> None:
        is_argument = space in ("input", "output")
        shape = tuple(Scalar(np.int32(size)) for size in data.shape) if is_argument else data.shape
        super().__init__(name, space, shape, data.dtype)
        self.data, self._machine, self._output, self._wide = (
            data,
            machine,
            output,
            numbers.widened(data.dtype),
        )
        self._hazards = machine.hazards if space in ("output", "shared") else None
        self._written: set[tuple[int, ...]] = set()

    def _at(self, index: tuple[Any, ...], kind: Kind) -> tuple[int, ...]:
        at = tuple(map(int, index))
        if not all(0 <= position < size for position, size in zip(at, self.data.shape, strict=True)):
            raise IndexError(f"the index is {at}, and the shape {self.data.shape}")
        if self._hazards:
            self._hazards.note(self, self.name, at, kind, access := self._machine.access())
            if kind == "writes":
                self._written.add(at)
            elif self.space == "shared" and at not in self._written:
                self._hazards.note_unwritten(self.name, at, access)
        return at

    def load(self, index: tuple[Any, ...]) -> Scalar:
        return Scalar(self.data[self._at(index, "reads")]).cast(self._wide)

    def store(self, index: tuple[Any, ...], value: Any) -> None:
        self.data[self._at(index, "writes")] = value.value

    def atomic(self, fold: Fold, index: tuple[Any, ...], value: Any) -> Scalar:
        old = Scalar(self.data[at := self._at(index, "updates")])
        self.data[at] = old.apply(_FOLDS[fold], value).value
        if self._hazards and fold == "add" and self.dtype == FLOAT32:
            tally = self._hazards.sums[self._output, at]
            tally[:] = tally[0] + 1, tally[1] + abs(float(value))
        return old

    def __repr__(self) -> str:
        return repr(self.data)
