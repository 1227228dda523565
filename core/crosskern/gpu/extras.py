"""What the built-in kernels have besides the language that users get.

Their indices are not checked, their floats may be fused, and `//` and `%` take no negative number. Lists,
comprehensions and nested functions are Python's, at compile time. A thread works on a `Strip` of `lanes`
neighbours along the last axis, which is one element or four.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.code import (
    Atomic,
    Broadcast,
    Collective,
    Fault,
    Fold,
    Load,
    Memory,
    Store,
    Variable,
    quad,
)
from ..ir.dtypes import FLOAT16, FLOAT32, INT32, UINT32, UINT64, DType, lowest, working
from ..ir.expressions import Expr
from ..language import writer as language
from ..language.evaluator import chosen
from ..language.numbers import cast, machine, widened
from ..language.writer import Value, expr_of, writer

Int: TypeAlias = Any  # known at compile time, or at run time
Scalar: TypeAlias = Any
Strip: TypeAlias = Sequence[Scalar]

_HALF_WORD = np.dtype("uint16")


class Place(NamedTuple):
    """Of a strip. Lanes from `live` on are out of range: they load as the last one, and are not stored."""

    at: tuple[Int, ...]
    live: Int

    def along(self, axis: int, position: Int) -> Place:
        at = list(self.at)
        at[axis] = position
        return Place(tuple(at), self.live)


def workgroup() -> Int:
    return machine().indices("group")[0]


def thread() -> Int:
    """Its number within its workgroup."""
    return machine().indices("local")[0]


def fault() -> None:
    writer().add(Fault(expr_of(0)))


def least(a: Int, b: Int) -> Int:
    return (
        a.apply("minimum", cast(b, a.dtype))
        if isinstance(a, Value)
        else least(b, a)
        if isinstance(b, Value)
        else min(a, b)
    )


def within(position: Int, size: Int) -> Scalar:
    """`0 <= position < size`, in one comparison."""
    unsigned = UINT64 if isinstance(position, Value) and position.dtype.itemsize == 8 else UINT32
    return cast(position, unsigned) < cast(size, unsigned)


def every(conditions: Iterable[Scalar]) -> Scalar:
    """Without a branch."""
    found: Scalar = True
    for condition in conditions:
        found = condition if found is True else found & condition
    return found


def unravel(number: Int, shape: Sequence[Int]) -> tuple[Int, ...]:
    at = []
    for size in reversed(shape[1:]):
        number = writer().named("rest", number)
        at.append(number % size)
        number = number // size
    return (number, *reversed(at)) if shape else ()


def constant(number: float, dtype: DType) -> Scalar:
    return writer().constant(number, working(dtype.base)).cast(working(dtype) if not dtype.shape else dtype)


def neutral(kind: str, dtype: DType) -> Scalar:
    """What a sum, a product or a maximum starts from."""
    return constant({"sum": 0, "product": 1}.get(kind, lowest(dtype)), dtype)


def fold(kind: str, total: Any, term: Any) -> Any:
    """One step of those, for scalars or for strips."""
    if isinstance(total, tuple | list):
        return [fold(kind, *pair) for pair in zip(total, term, strict=True)]
    return total.apply({"sum": "add", "product": "multiply"}.get(kind, "maximum"), term)


def loose_max(a: Scalar, b: Scalar) -> Scalar:
    """Cheaper than `max`, and it may drop a NaN."""
    return Value(a.expr.apply("loose_max", b.expr))


def loose_exp(x: Scalar) -> Scalar:
    """Cheaper than `exp`, and as good near 0."""
    return Value(x.expr.apply("loose_exp"))


def muladd(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    """Of quads; `a` may be one number."""
    return Value(expr_of(a, total.dtype).apply("muladd", b.expr, total.expr))


def byte_dot(a: Scalar, b: Scalar) -> Scalar:
    return Value(Expr("byte_dot", INT32, (a.expr, b.expr)))


def nearest(number: Scalar) -> Scalar:
    """The int32, for a number that is far within its range. A tie goes to the even one."""
    return Value((number + 1.5 * 2**23).expr.bits_as(INT32) - 0x4B400000)


def float_of(bits: Scalar) -> Scalar:
    return Value(bits.expr.bits_as(FLOAT32))


def bits_of(number: Scalar) -> Scalar:
    return Value(number.expr.bits_as(UINT32))


def half_of(word: Scalar) -> Scalar:
    """The float16 in its low end."""
    return Value(word.expr.cast(_HALF_WORD).bits_as(FLOAT16).cast(FLOAT32))


def half_bits(number: Scalar) -> Scalar:
    return Value(number.expr.cast(FLOAT16).bits_as(_HALF_WORD).cast(UINT32))


def collective(name: str, dtype: DType | None, *arguments: Any) -> Scalar:
    """An argument that is a pair is an array and a place in it."""
    places = tuple((each[0].memory, expr_of(each[1])) for each in arguments if isinstance(each, tuple))
    result = None if dtype is None else Variable("", dtype)
    writer().add(Collective(result, name, places, tuple(map(expr_of, arguments[len(places) :]))))
    return result and Value(result.expr)


def as_quad(lanes: Strip, dtype: DType | None = None) -> Scalar:
    return Value(Expr("quad", quad(dtype or lanes[0].dtype), tuple(lane.expr for lane in lanes)))


def lanes_of(four: Scalar) -> Strip:
    four = writer().named("four", four)
    return [four[lane] for lane in range(4)]


def _loaded(memory: Memory, at: Int, dtype: DType) -> Scalar:
    writer().add(Load(element := Variable("", dtype), memory, expr_of(at)))
    return Value(element.expr)


def _tupled(index: Any) -> tuple[Int, ...]:
    return index if isinstance(index, tuple) else (index,)


@dataclass(frozen=True)
class Strided:
    """A view. Fewer indices than it has axes give a view of the rest, and a `Place` gives a strip."""

    memory: Memory
    dtype: DType
    shape: tuple[Int, ...]  # only the output's is known
    strides: tuple[Int, ...]
    offset: Int
    pattern: str
    lanes: int

    def distance(self, at: Sequence[Int]) -> Int:
        return sum(position * stride for position, stride in zip(at, self.strides, strict=False))

    def shifted(self, distance: Int) -> Strided:
        return replace(self, offset=writer().named("start", self.offset + distance))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Place):
            return self.strip(self.distance(index.at), index.live)
        if len(at := _tupled(index)) < len(self.strides):
            rest = len(at)
            return replace(
                self.shifted(self.distance(at)), shape=self.shape[rest:], strides=self.strides[rest:]
            )
        return self.element(self.distance(at))

    def element(self, distance: Int) -> Scalar:
        if self.pattern == "vector":
            return chosen(self.strip(distance, 4), writer().named("lane", distance % 4))
        return _loaded(self.memory, self.offset + distance, working(self.dtype))

    def strip(self, distance: Int, live: Int, where: Scalar = True) -> Strip:
        """Unless `where` holds it loads the buffer's start, which is cheaper than a branch."""
        return self.arrived(self.pending(distance, live, where))

    def arrived(self, pending: Any) -> Strip:
        if self.pattern != "vector":
            return pending  # type: ignore[no-any-return]
        return lanes_of(pending.cast(quad(FLOAT32)) if self.dtype == FLOAT16 else pending)

    def pending(self, distance: Int, live: Int, where: Scalar = True) -> Any:
        """A strip that is not needed until it has `arrived`.

        To spare registers, compilers put off a load until its use, and so wait for each in turn. One whose
        value waits for a loop's next round, behind a barrier, is not put off.
        """
        at = language.select(where, self.offset + distance, 0)
        if self.pattern == "vector":
            return _loaded(self.memory, at // 4, self.memory.dtype)
        if self.pattern == "repeat" or self.lanes == 1:
            return [_loaded(self.memory, at, working(self.dtype))] * self.lanes
        at = writer().named("at", at)
        steps = (lane and least(lane, live - 1) for lane in range(self.lanes))
        return [_loaded(self.memory, at + step * self.strides[-1], working(self.dtype)) for step in steps]

    def packed(self, distance: Int, live: Int) -> Scalar:
        """A quad as it lies in memory, with zeros for the lanes that are not live."""
        if self.pattern == "vector":
            return _loaded(self.memory, (self.offset + distance) // 4, self.memory.dtype)
        lanes = [cast(value, widened(self.dtype)) for value in self.strip(distance, live)]
        return as_quad(
            [language.select(not lane or lane < live, value, 0) for lane, value in enumerate(lanes)]
        )

    def _retyped(self, dtype: DType) -> Memory:
        memories, memory = writer().memories, replace(self.memory, dtype=dtype)
        memories[memories.index(self.memory)] = memory
        return memory

    def in_chunks(self) -> Strided:
        """For elements that are read in no other way than 16 aligned bytes at a time."""
        return replace(self, memory=self._retyped(quad(UINT32)))

    def chunk(self, distance: Int) -> Scalar:
        return _loaded(self.memory, (self.offset + distance) // (16 // self.dtype.itemsize), quad(UINT32))

    def in_words(self, count: int) -> Callable[[Int], Sequence[Scalar]]:
        """For bytes that are read in no other way: loads `count` words from a distance aligned to them."""
        four = quad(UINT32)
        memory = self._retyped(four if count == 4 else UINT32)

        def words(distance: Int) -> Sequence[Scalar]:
            at = writer().named("at", (self.offset + distance) // memory.dtype.itemsize)
            if count == 4:
                return lanes_of(_loaded(memory, at, four))
            return [_loaded(memory, at + word, UINT32) for word in range(count)]

        return words

    @property
    def packed_zeros(self) -> Scalar:
        dtype = self.dtype if self.pattern == "vector" else widened(self.dtype)
        return as_quad([constant(0, dtype)], dtype)

    def __setitem__(self, index: Any, values: Any) -> None:
        place, values = (index, values) if isinstance(index, Place) else (Place(_tupled(index), 1), [values])
        at = self.offset + self.distance(place.at)
        if self.pattern == "vector":
            writer().add(Store(self.memory, expr_of(at // 4), as_quad(values, self.dtype).expr))
            return
        at = writer().named("at", at) if values[1:] else at
        for lane, value in enumerate(values):
            with writer().when(not lane or lane < place.live):
                target = expr_of(at + lane * self.strides[-1])
                writer().add(Store(self.memory, target, expr_of(value, working(self.dtype))))


class Scratch:
    """An array in a workgroup's shared memory, or in a thread's registers. It starts with anything in it."""

    def __init__(self, is_shared: bool, shape: int | tuple[int, ...], dtype: DType) -> None:
        self._shape, self._dtype = _tupled(shape), working(dtype)
        stored = self._dtype if self._dtype.itemsize >= 4 else INT32  # so that threads share no word
        self.memory = Memory("", "shared" if is_shared else "private", stored, math.prod(self._shape))
        writer().memories.append(self.memory)

    def distance(self, index: Any) -> Int:
        return sum(at * math.prod(self._shape[axis + 1 :]) for axis, at in enumerate(_tupled(index)))

    def __getitem__(self, index: Any) -> Scalar:
        return _loaded(self.memory, self.distance(index), self.memory.dtype).cast(self._dtype)

    def __setitem__(self, index: Any, value: Scalar) -> None:
        """A quad fills four elements, from a multiple of four on."""
        is_four = isinstance(value, Value) and value.dtype.shape and not self._dtype.shape
        stored = value.expr if is_four else expr_of(value, self.memory.dtype)
        writer().add(Store(self.memory, expr_of(self.distance(index)), stored))

    def four(self, *index: Int) -> Scalar:
        """The quad of elements that starts there, at a multiple of four."""
        return _loaded(self.memory, self.distance(index), quad(self._dtype))

    def agreed(self) -> Scalar:
        """Its first element, between two barriers."""
        writer().add(Broadcast(value := Variable("", self._dtype), self.memory))
        return Value(value.expr)


class SharedLanes:
    """Shared quads whose lanes different threads may store, in `lanes`."""

    def __init__(self, size: int, dtype: DType) -> None:
        self.lanes = Scratch(True, (size, 4), dtype.base)
        self.memory = self.lanes.memory

    def __getitem__(self, index: Int) -> Scalar:
        return self.lanes.four(index)

    def __setitem__(self, index: Int, four: Scalar) -> None:
        self.lanes[index, 0] = four


def shared(shape: int | tuple[int, ...], dtype: DType) -> Scratch:
    return Scratch(True, shape, dtype)


def shared_view(size: int, dtype: DType) -> Strided:
    """Unlike a `Scratch`, it rounds what is stored to its type."""
    writer().memories.append(memory := Memory("", "shared", dtype, size))
    return Strided(memory, dtype, (size,), (1,), 0, "strided", 1)


def registers(values: Sequence[Scalar]) -> Scratch:
    """A copy that a run-time index can reach."""
    array = Scratch(False, len(values), values[0].dtype)
    for place, value in enumerate(values):
        array[place] = value
    return array


def atomic(fold: Fold, array: Strided | Scratch, index: Int, value: Scalar) -> None:
    at = getattr(array, "offset", 0) + array.distance((index,))
    writer().add(Atomic(None, fold, array.memory, expr_of(at), expr_of(value)))


select: Callable[[Scalar, Any, Any], Any] = language.select
