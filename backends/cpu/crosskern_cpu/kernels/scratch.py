"""The memory that a user's kernel works in, and its atomics."""

import math
from collections import defaultdict

from llvmlite.ir import VoidType

from crosskern.ir import code as ir
from crosskern.ir.code import Fold, Memory, Statement
from crosskern.ir.dtypes import BOOL, INT32, INT64, UINT32, DType, lowest
from crosskern.ir.formulas import Instruction

from .. import code as llvm
from .. import scalars
from ..access import Pointer, Strip
from ..code import ADDRESS, Value
from ..steps import Frame

_MOST_ON_STACK = 32 << 10  # bytes: a helper thread's stack may be small
_MOST_TALLIED = 16384  # elements


class Scratch:
    """For one call of the kernel, which runs some tasks on one core.

    An atomic instruction takes some twenty cycles, and more where cores contend. So a small output that only
    gets atomics of one kind, whose old values go unused, is tallied in a copy and merged at the end.
    """

    def __init__(self, frame: Frame, kernel: ir.Code, lanes: int, strips: int) -> None:
        self._code, self._lanes = frame.code, lanes
        self._on_stack, self._on_heap = 0, list[Pointer]()
        self._starts: dict[Memory, Pointer] = {}
        self._tallies: dict[Memory, tuple[Fold, Pointer, Value]] = {}  # the size is 0 if it is too large
        uses: defaultdict[object, list[Statement]] = defaultdict(list)
        for statement in ir.walk(kernel.body):
            uses[getattr(statement, "memory", None)].append(statement)
        for memory in filter(uses.__contains__, kernel.memories):
            if memory.size:
                # Shared memory has a spare element, for the atomics of the lanes that are not active.
                count = memory.size * lanes * strips if memory.space == "private" else memory.size + 1
                self._starts[memory] = self.room(memory.dtype, count)
                continue
            view = frame.views[memory.view]
            self._starts[memory] = view.pointer
            folds = {s.fold if isinstance(s, ir.Atomic) and not s.variable else None for s in uses[memory]}
            if len(folds) == 1 and (fold := folds.pop()):
                self._start_tally(memory, fold, math.prod(view.shape, start=self._code.constant(1)))

    def room(self, dtype: DType, count: int) -> Pointer:
        """Asked for before the tasks start."""
        if self._on_stack + count * dtype.itemsize <= _MOST_ON_STACK:
            self._on_stack += count * dtype.itemsize
            return Pointer.on_stack(self._code, dtype, count)
        address = self._code.call("malloc", ADDRESS, [self._code.constant(count * dtype.itemsize).llvm])
        self._on_heap.append(Pointer(self._code, address, dtype))
        return self._on_heap[-1]

    def start(self, memory: Memory, strip: Value) -> Pointer:
        return self._starts[memory] + (
            strip * (memory.size * self._lanes) if memory.space == "private" else 0
        )

    def _neutral(self, fold: Fold, dtype: DType) -> Value:
        highest = math.inf if dtype.kind == "f" else 2**32 - 1 + lowest(dtype)
        return self._code.constant({"add": 0, "min": highest, "max": lowest(dtype)}[fold], dtype)

    def _start_tally(self, memory: Memory, fold: Fold, size: Value) -> None:
        tally, size = (
            self.room(memory.dtype, _MOST_TALLIED + 1),
            (size > _MOST_TALLIED).select(size.like(0), size),
        )
        for at in self._code.range(0, size + 1):
            tally[at] = self._neutral(fold, memory.dtype)
        self._tallies[memory] = fold, tally, size

    def finish(self) -> None:
        code = self._code
        for memory, (fold, tally, size) in self._tallies.items():
            for at in code.range(0, size):
                with code.when(~tally[at].equals(self._neutral(fold, memory.dtype))):
                    _atomically(fold, self._starts[memory] + at, tally[at])
        for pointer in self._on_heap:
            code.call("free", VoidType(), [pointer.llvm])

    def update(self, memory: Memory, fold: Fold, places: Value, terms: Value, mask: Value) -> Value:
        """An atomic in each active lane. Returns the old values."""
        code, lanes = self._code, self._lanes
        olds = Pointer.on_stack(code, memory.dtype, lanes)

        def plainly(start: Pointer, spare: Value) -> None:
            """Where no other core looks."""
            for lane, at in enumerate(mask.select(places, spare.resize(INT32)).bits_as(UINT32).parts()):
                element = start + at.resize(INT64)
                olds[lane] = element[0]
                element[0] = _folded(fold, element[0], terms[lane])

        def contending() -> None:
            spilled = [Pointer.on_stack(code, part.dtype, lanes) for part in (mask, places, terms)]
            for pointer, part in zip(spilled, (mask, places, terms), strict=True):
                pointer.store(Strip(code.constant(0), lanes), part)
            for lane in code.range(0, lanes):
                with code.when(spilled[0][lane]):
                    element = self._starts[memory] + spilled[1][lane].resize(INT64)
                    olds[lane] = _atomically(fold, element, spilled[2][lane])

        if memory.space == "shared":
            plainly(self._starts[memory], code.constant(memory.size))
        elif memory in self._tallies:
            _, tally, size = self._tallies[memory]
            for is_tallied in code.either(size > 0):
                plainly(tally, size) if is_tallied else contending()
        else:
            contending()
        return olds.load(Strip(code.constant(0), lanes))


def _folded(fold: Fold, old: Value, term: Value) -> Value:
    return scalars.operate(Instruction(fold, old.dtype, (), 0), old, term)


def _atomically(fold: Fold, element: Pointer, term: Value) -> Value:
    code, dtype = term.code, term.dtype
    if dtype.kind != "f":
        name = fold if fold == "add" or dtype.kind == "i" else f"u{fold}"
        return Value(code, code.builder.atomic_rmw(name, element.llvm, term.llvm, "monotonic"), dtype)
    old = llvm.Variable(
        Value(code, code.builder.load_atomic(element.llvm, "monotonic", 4, typ=llvm.LANE), INT32)
    )
    with code.repeat() as go_on_if:
        new = _folded(fold, old.value.bits_as(dtype), term).bits_as(INT32)
        outcome = code.builder.cmpxchg(element.llvm, old.value.llvm, new.llvm, "monotonic")
        old.value = Value(code, code.builder.extract_value(outcome, 0), INT32)
        go_on_if(~Value(code, code.builder.extract_value(outcome, 1), BOOL))
    return old.value.bits_as(dtype)
