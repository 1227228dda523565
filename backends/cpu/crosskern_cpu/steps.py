"""A step of a plan, and how it reaches its kernel.

Every kernel is `kernel(arguments, memory, first task, end task)`. `memory[1 + place]` is where a buffer lies
in this run, and `memory[0]` stands for the first step and site that faulted. `Step.arguments` writes the
arguments, and `Frame` reads them in the same order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypeAlias

from llvmlite import ir

from crosskern.ir.dtypes import DType, working
from crosskern.ir.errors import MOST_SITES
from crosskern.ir.formulas import Formula
from crosskern.ir.sizes import Size, is_fixed, same, typical
from crosskern.ir.views import Buffer, View

from . import jit, scalars
from .access import Pointer, Strip
from .code import Code, Like, Value, Variable, joined
from .subnormals import flushed

MOST_KERNELS = 2048  # machine code is never freed, so past this no kernel is specialised on a window
_MOST_SPECIALIZED = 64  # kernels, after which a program that meets ever new shapes stops compiling for them
LEAST_SPECIALIZED_WORK = 4_000_000  # operations: some 50 microseconds
# Vectors that go through a long formula side by side, since each of its operations waits for the one before.
TOGETHER = 4
LARGE = 1 << 14  # elements, from which a longer kernel repays compiling it
BRIEF = 16  # instructions of a formula that needs none of that, and is worth emitting for each register

Place: TypeAlias = Sequence[Like | Strip]  # a position that has a strip on one axis

_specialized: set[str] = set()


class Kernel(Protocol):
    """A frozen dataclass, whose `repr` tells its variants apart."""

    def emit(self, frame: Frame) -> None: ...


class StaticView(NamedTuple):
    """What a kernel's code knows of a view."""

    dtype: DType
    sizes: tuple[int | None, ...]  # of its inner axes; None for one that is passed as data
    strides: tuple[int | None, ...]


@dataclass(frozen=True)
class Step:
    """The views share their first `outer` axes, whose number the kernel's code does not depend on."""

    kernel: Kernel
    views: Sequence[View]  # the operands, then the output
    outer: int
    tasks: Size
    work: Size  # in scalar operations, roughly
    constants: Sequence[Size] = ()
    sizes: dict[str, Size] = field(default_factory=dict)
    lane_axis: int | None = None  # if set, the code is specialised on a stride of 1 along it, and on any of 0
    may_specialize: bool = False  # whether the code gains from being specialised on every size that is fixed
    unspecialized: int | None = None  # the number of a view whose strides of 0 are data all the same
    flushes: bool = False  # whether it takes subnormal numbers as zero

    @property
    def specializes(self) -> bool:
        return self.may_specialize and typical(self.work) >= LEAST_SPECIALIZED_WORK

    def kernel_key(self, may_specialize: bool) -> str:
        """Compiles the kernel, unless it is cached."""
        specialize = may_specialize and self.specializes
        if specialize and (
            len(_specialized) < _MOST_SPECIALIZED or repr(self._variant(True)) in _specialized
        ):
            _specialized.add(repr(variant := self._variant(True)))
        else:
            variant = self._variant(False)

        def emit(module: ir.Module, name: str) -> None:
            code = Code(module, name, 4)
            with flushed(code) if self.flushes else nullcontext():
                self.kernel.emit(Frame(code, *variant[1:], len(self.constants)))
            code.finish()

        return jit.key_of(repr((*variant, self.flushes)), emit, type(self.kernel).__module__)

    def _variant(self, specialize: bool) -> tuple[Kernel, list[StaticView], dict[str, int | None]]:
        """All that the code depends on."""

        def known(size: Size) -> int | None:
            return int(size) if specialize and is_fixed(size) else None

        def static(number: int, view: View) -> StaticView:
            sizes, strides = view.shape[self.outer :], view.strides[self.outer :]
            knows_zeros = self.lane_axis is not None and number != self.unspecialized
            steps = [0 if knows_zeros and same(s, 0) else known(s) for s in strides]
            if self.lane_axis is not None and same(strides[self.lane_axis], 1):
                steps[self.lane_axis] = 1
            return StaticView(view.dtype, tuple(map(known, sizes)), tuple(steps))

        views = list(itertools.starmap(static, enumerate(self.views)))
        return self.kernel, views, {n: known(size) for n, size in self.sizes.items()}

    def arguments(self, number: int, places: dict[Buffer, int]) -> list[Size]:
        words: list[Size] = [number, *self.sizes.values(), *self.constants]
        for view in self.views:
            words += [
                1 + places[view.buffer],
                view.offset,
                *view.shape[self.outer :],
                *view.strides[self.outer :],
            ]
        words.append(self.outer)
        for axis in reversed(range(self.outer)):
            words += [self.views[0].shape[axis], *(view.strides[axis] for view in self.views)]
        return words


@dataclass(frozen=True)
class Operand:
    """A view's inner axes, inside a kernel."""

    pointer: Pointer
    shape: Sequence[Value]
    strides: Sequence[Value | int]

    def at(self, *position: Like) -> Pointer:
        zero = self.pointer.code.constant(0)
        return self.pointer + sum(
            (zero.like(i) * s for i, s in zip(position, self.strides, strict=False)), zero
        )

    def _along(self, position: Place) -> tuple[Pointer, Strip, Value | int]:
        [(axis, strip)] = [(axis, at) for axis, at in enumerate(position) if isinstance(at, Strip)]
        return (
            self.at(*(at.start if isinstance(at, Strip) else at for at in position)),
            strip,
            self.strides[axis],
        )

    def __getitem__(self, position: Place) -> Value:
        pointer, strip, step = self._along(position)
        return pointer.load(strip, step)

    def __setitem__(self, position: Place, value: Value) -> None:
        pointer, strip, step = self._along(position)
        pointer.store(strip, value, step)


class Frame:
    """A kernel's arguments, inside the kernel."""

    def __init__(
        self, code: Code, views: Sequence[StaticView], sizes: dict[str, int | None], constants: int
    ) -> None:
        table, self._memory = map(Pointer.at, code.parameters[:2])
        cursor = itertools.count()

        def read(count: int) -> list[Value]:
            return [table[next(cursor)] for _ in range(count)]

        def unless_known(known: Iterable[int | None]) -> list[Value]:
            pairs = [(size, table[next(cursor)]) for size in known]
            return [word if size is None else code.constant(size) for size, word in pairs]

        self.code = code
        [self._number] = read(1)
        self.sizes = dict(zip(sizes, unless_known(sizes.values()), strict=True))
        self.constants = read(constants)
        self.views = []
        for dtype, extents, known in views:
            (place, offset), shape, words = read(2), unless_known(extents), read(len(known))
            strides = [word if stride is None else stride for stride, word in zip(known, words, strict=True)]
            self.views.append(Operand(Pointer.at(self._memory[place], dtype) + offset, shape, strides))
        [self._outer] = read(1)
        self._axes = table + next(cursor)

    def tasks(self) -> Iterator[Value]:
        return self.code.range(*self.code.parameters[2:4])

    def locate(self, index: Value) -> list[Operand]:
        """The views at a flat index into their outer axes."""
        rest = Variable(index)
        offsets = [Variable(self.code.constant(0)) for _ in self.views]
        for axis in self.code.range(0, self._outer):
            words = self._axes + axis * (1 + len(offsets))
            rest.value, position = divmod(rest.value, words[0])
            for number, offset in enumerate(offsets):
                offset.value += position * words[1 + number]
        return [
            replace(view, pointer=view.pointer + o.value) for view, o in zip(self.views, offsets, strict=True)
        ]

    def evaluate(
        self,
        formula: Formula,
        lanes: int,
        operand: Callable[[int], Value],
        totals: Sequence[Value] = (),
        count: Value | None = None,
    ) -> Value:
        values: list[Value] = []
        for instruction in formula:
            match instruction.op:
                case "constant":
                    value = scalars.from_bits(self.constants[instruction.number], instruction.dtype)
                case "operand":
                    value = operand(instruction.number)
                case "total":
                    value = totals[instruction.number]
                case "count" if count:
                    value = scalars.cast(count, working(instruction.dtype))
                case _:
                    value = scalars.operate(instruction, *(values[i] for i in instruction.arguments))
            values.append(value.spread(lanes))
        return values[-1]

    def finish(
        self, formula: Formula, views: Sequence[Operand], places: Sequence[Place], *totals: Value
    ) -> None:
        """Writes the formula's value at each place. With several, each total is theirs, `joined`."""
        lanes = next(at.lanes for at in places[0] if isinstance(at, Strip))
        width = lanes << (len(places) - 1).bit_length()
        value = self.evaluate(formula, width, lambda n: joined([views[n][at] for at in places]), totals)
        for number, at in enumerate(places):
            views[-1][at] = (
                value.shuffle(range(number * lanes, (number + 1) * lanes)) if width > lanes else value
            )

    def fault(self, site: int = 0) -> None:
        """No fault, -1, is the largest unsigned word."""
        self.code.builder.atomic_rmw(
            "umin", self._memory.llvm, (self._number * MOST_SITES + site).llvm, "monotonic"
        )


def reading(views: Sequence[Operand], *position: Like | Strip) -> Callable[[int], Value]:
    """Gives `evaluate` the operands' elements at one position."""
    return lambda number: views[number][position]


def lanes_for(tuned: bool) -> int:
    return jit.host().vector_bytes // 4 if tuned else 1
