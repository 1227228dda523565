"""Reading and writing memory, a strip of lanes at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from crosskern.ir.dtypes import BOOL, FLOAT16, INT32, INT64, DType

from . import jit
from .code import ADDRESS, LANE, WORD, Code, Like, Value, llvm_type, mangled
from .half import from_half, to_half

CACHE_LINE = 64  # bytes
_IN_MEMORY: dict[DType, DType] = {BOOL: np.dtype("uint8"), FLOAT16: np.dtype("uint16")}


@dataclass(frozen=True)
class Strip:
    """`lanes` neighbouring positions from `start`. Where `mask` is false, memory is not touched."""

    start: Value
    lanes: int
    mask: Value | None = None

    @staticmethod
    def clipped(start: Value, lanes: int, stop: Value) -> Strip:
        left = (stop - start).at_most(lanes).resize(INT32)
        return Strip(start, lanes, start.code.iota(lanes, INT32) < left)

    def only(self, condition: Value) -> Strip:
        return replace(
            self, mask=condition.spread(self.lanes) if self.mask is None else self.mask & condition
        )


def strips(start: Value, stop: Value, lanes: int, together: int = 1) -> Iterator[Strip]:
    """Emits the caller's body for whole strips in a loop, and again for a masked last one.

    Before those come strips that are `together` times as long.
    """
    if together > 1:
        first, start = start, stop - ((stop - start) & (lanes * together - 1))
        for position in start.code.range(first, start, lanes * together):
            yield Strip(position, lanes * together)
    whole = stop - ((stop - start) & (lanes - 1))
    for position in start.code.range(start, whole, lanes):
        yield Strip(position, lanes)
    if lanes > 1:
        with start.code.when(whole < stop):
            yield Strip.clipped(whole, lanes, stop)


@dataclass(frozen=True)
class Pointer:
    code: Code
    llvm: Any
    dtype: DType

    @staticmethod
    def at(address: Value, dtype: DType = INT64) -> Pointer:
        return Pointer(address.code, address.code.builder.inttoptr(address.llvm, ADDRESS), dtype)

    @staticmethod
    def on_stack(code: Code, dtype: DType, count: int) -> Pointer:
        slot = code.allocate(llvm_type(_IN_MEMORY.get(dtype, dtype)), count)
        slot.type = ADDRESS  # llvmlite types it by its elements, and would refuse to store vectors there
        return Pointer(code, slot, dtype)

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.llvm, WORD), INT64)

    @property
    def _stored(self) -> DType:
        return _IN_MEMORY.get(self.dtype, self.dtype)

    def __add__(self, elements: Like) -> Pointer:
        offset = self.code.constant(0).like(elements).llvm
        return replace(
            self, llvm=self.code.builder.gep(self.llvm, [offset], source_etype=llvm_type(self._stored))
        )

    def __getitem__(self, index: Like) -> Value:
        return (self + index).load(Strip(self.code.constant(0), 0))

    def __setitem__(self, index: Like, value: Value) -> None:
        (self + index).store(Strip(self.code.constant(0), 0), value)

    def if_inside(self, is_inside: Value, stand_in: Pointer) -> Pointer:
        """This pointer, or where it would lie outside its tensor, another to read from instead."""
        return Pointer.at(is_inside.select(self.address, stand_in.address), self.dtype)

    def prefetch(self) -> None:
        read, into_l2, data = LANE(0), LANE(2), LANE(1)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), [self.llvm, read, into_l2, data])

    def prefetch_run(self, count: int) -> None:
        """Each cache line of so many elements."""
        for element in range(0, count, CACHE_LINE // self.dtype.itemsize):
            (self + element).prefetch()

    def load(self, strip: Strip, step: Value | int = 1) -> Value:
        """The elements `step` apart from here, in their working type. Masked lanes read as zero.

        A `step` with lanes is each lane's own distance from here.
        """
        code, lanes = self.code, strip.lanes
        if step == 0:
            return self[0].spread(lanes)
        if step == 2:  # every other lane of a strip twice as long
            even = (code.iota(2 * lanes, INT32) & 1).equals(0)
            mask = (
                even if strip.mask is None else even & strip.mask.shuffle([i // 2 for i in range(2 * lanes)])
            )
            return self.load(Strip(strip.start, 2 * lanes, mask)).shuffle(range(0, 2 * lanes, 2))
        kind = llvm_type(self._stored, lanes)
        if strip.mask is None and (step == 1 or lanes == 1):
            raw = code.builder.load(self.llvm, typ=kind, align=self.dtype.itemsize)
        else:
            name, *operands = self._masked("load", "gather", strip, step)
            raw = code.call(name, kind, [*operands, kind(None)])
        value = Value(code, raw, self._stored)
        return from_half(value) if self.dtype == FLOAT16 else value > 0 if self.dtype == BOOL else value

    def store(self, strip: Strip, value: Value, step: Value | int = 1) -> None:
        value = value.spread(strip.lanes)
        value = (
            to_half(value)
            if self.dtype == FLOAT16
            else value.resize(self._stored)
            if self.dtype == BOOL
            else value
        )
        if strip.mask is None and (step == 1 or strip.lanes == 1):
            self.code.builder.store(value.llvm, self.llvm, align=self.dtype.itemsize)
        else:
            if strip.mask and self._stored.kind != "f" and jit.host().vector_bytes == 64:
                # Where LLVM 22 knows that a mask has one lane, it stores that lane without narrowing it.
                strip = strip.only(self.code.hidden(1) > 0)
            name, *operands = self._masked("store", "scatter", strip, step)
            self.code.call(name, ir.VoidType(), [value.llvm, *operands])

    def _masked(self, contiguous: str, strided: str, strip: Strip, step: Value | int) -> list[Any]:
        """The name of the intrinsic for a masked access, and its address, alignment and mask."""
        code, lanes = self.code, strip.lanes
        kind = mangled(llvm_type(self._stored, lanes))
        rest = LANE(self.dtype.itemsize), (strip.mask or code.constant(1, BOOL).spread(lanes)).llvm
        if step == 1 or lanes == 1:
            return [f"llvm.masked.{contiguous}.{kind}.p0", self.llvm, *rest]
        distances = step.resize(INT64) if isinstance(step, Value) and step.lanes else code.iota(lanes) * step
        addresses = distances * self.dtype.itemsize + self.address
        pointers = code.builder.inttoptr(addresses.llvm, ir.VectorType(ADDRESS, lanes))
        return [f"llvm.masked.{strided}.{kind}.v{lanes}p0", pointers, *rest]
