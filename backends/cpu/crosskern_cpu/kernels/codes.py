"""A QuantizedMatmul's weights stay as the file has them, and its left operand is staged to match.

A column's codes are read as words of 32 bits, and a vector of words is a *group*. Shifting and masking a word
gives one *plane* of it: one code, or for products of bytes, four codes that each lie in a byte of their own.
The left operand is staged as `[group, row, line, lane]`, with a line for each plane that holds what those
codes are multiplied by. When it is rounded to bytes, two more lines have their scales and their sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from crosskern.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from crosskern.ir.graph import Node
from crosskern.ir.primitives import Primitive, QuantizedMatmul
from crosskern.ir.sizes import same

from .. import jit
from ..access import Pointer, Strip
from ..code import Value, Variable, llvm_type
from ..machine import ByteDot
from ..steps import Frame, Step
from .dots import Dot
from .shuffles import across, dealt

_INT16 = np.dtype("int16")
_WHOLE = 1.5 * 2**23  # a float this large has an integer that is added to it in its low bits
_LEAST_SCALED = 1e-36  # whose inverse is still finite


@dataclass(frozen=True)
class Format:
    bits: int
    block: int  # in words
    lanes: int
    instruction: ByteDot  # "none" if the left operand stays floats
    zero_point: int | None  # if that is one known integer throughout

    @staticmethod
    def of(node: Node, product: QuantizedMatmul) -> "Format":
        _, codes, _, zero_points, *_ = node.operands
        lanes, instruction = jit.host().vector_bytes // 4, jit.host().byte_dot
        has_bytes = instruction != "pmaddwd" or lanes > 4  # SSE2 multiplies none
        known = zero_points.data if all(same(stride, 0) for stride in zero_points.strides) else None
        zero_point = int(known.flat[0]) if known is not None and known.size and known.dtype == UINT8 else None
        instruction = instruction if product.may_round and has_bytes else "none"
        return Format(product.bits, int(codes.shape[2]) // 4, lanes, instruction, zero_point)

    @property
    def rounds(self) -> bool:
        return self.instruction != "none"

    @property
    def planes(self) -> int:
        return (8 if self.rounds else 32) // self.bits

    @property
    def lines(self) -> int:
        return self.planes + 2 * self.rounds

    @property
    def bias(self) -> int:
        """What is taken from codes that are too large for the lesser instructions, to make signed bytes."""
        return 128 if self.bits == 8 and self.instruction in ("pmaddwd", "udot") else 0

    @property
    def span(self) -> int:
        """Words that share their scales. Sums in 16 bits have room for four."""
        return min(self.block, 4 if self.instruction == "pmaddwd" else self.lanes)

    def plane(self, words: Value, number: int) -> Value:
        mask: int = (2**self.bits - 1) * (0x01010101 if self.rounds else 1)
        return words >> number * self.bits & mask

    def centred(self, words: Value, zero_points: Value) -> Iterator[Value]:
        """Each plane's codes less their zero points, as floats."""
        for number in range(self.planes):
            codes = self.plane(words, number)
            if zero_points.dtype == FLOAT32:
                yield codes.convert("sitofp", FLOAT32) - zero_points
            else:  # quicker than converting them
                whole = codes.code.constant(_WHOLE, FLOAT32).bits_as(INT32)
                yield (codes | whole).bits_as(FLOAT32) - (zero_points.resize(INT32) | whole).bits_as(FLOAT32)


class ByteSum:
    """The products of a span's codes with the rounded left operand, less the zero point's share of them."""

    def __init__(self, form: Format, sums: Value) -> None:
        """`sums` is from the staged line of that name."""
        self._form, self._sums, code = form, sums, sums.code
        zero = code.constant(0, INT32).spread(form.lanes)
        self._start = zero if form.zero_point is None else sums
        is_short = form.instruction == "pmaddwd" and not form.bias
        self._total = Variable(code.constant(0, _INT16).spread(2 * form.lanes) if is_short else self._start)

    def add(self, codes: Value, left: Value) -> None:
        form, total, code = self._form, self._total.value, codes.code
        if form.instruction in ("vpdpbusd", "usdot"):
            self._total.value = Dot(UINT8, INT8, INT32, form.instruction).added(total, codes, left)
            return
        kind = llvm_type(INT8, 4 * form.lanes)
        codes, left = (Value(code, code.builder.bitcast(value.llvm, kind), INT8) for value in (codes, left))
        codes ^= -form.bias
        if form.instruction == "udot":
            arguments = total.llvm, codes.llvm, left.llvm
            signed = code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.llvm.type, arguments)
            self._total.value = Value(code, signed, INT32)
            return
        if form.bias:  # its first operand is unsigned, and larger than 128 would saturate
            codes, left = (codes < 0).select(-codes, codes), (codes < 0).select(-left, left)
        name = "llvm.x86.avx2.pmadd.ub.sw" if form.lanes == 8 else "llvm.x86.avx512.pmaddubs.w.512"
        pairs = Value(
            code, code.call(name, llvm_type(_INT16, 2 * form.lanes), [codes.llvm, left.llvm]), _INT16
        )
        self._total.value = total + pairs if total.dtype == _INT16 else _plus_pairs(total, pairs)

    def value(self, zero_points: Value) -> Value:
        total = self._total.value
        total = _plus_pairs(self._start, total) if total.dtype == _INT16 else total
        real = total.convert("sitofp", FLOAT32)
        if self._form.zero_point is not None:
            return real
        if zero_points.dtype != FLOAT32:
            zero_points = zero_points.convert("uitofp", FLOAT32)
        return (zero_points - self._form.bias).times_plus(self._sums.bits_as(FLOAT32), real)


def _plus_pairs(total: Value, shorts: Value) -> Value:
    return Dot(_INT16, _INT16, INT32, "pmaddwd").added(total, shorts, shorts.like(1).spread(shorts.lanes))


@dataclass(frozen=True, eq=False)
class Stage(Primitive):
    form: Format


@dataclass(frozen=True)
class _Stage:
    form: Format

    def emit(self, frame: Frame) -> None:
        code, (left, staged), lanes = frame.code, frame.views, self.form.lanes
        depth, codes = left.shape[1], 32 // self.form.bits
        for row in frame.tasks():
            for group in code.range(0, staged.shape[0]):
                starts = [(group * codes + part) * lanes for part in range(codes)]
                for is_cut in code.either(starts[-1] + lanes > depth):
                    parts = (
                        Strip.clipped(at, lanes, depth.at_least(at)) if is_cut else Strip(at, lanes)
                        for at in starts
                    )
                    self._store(staged.at(group, row), dealt([left[row, part] for part in parts]))

    def _store(self, target: Pointer, values: list[Value]) -> None:
        """`values[i]` goes with each word's code number `i`."""
        for number, line in enumerate(self._rounded(values) if self.form.rounds else values):
            (target + number * line.lanes).store(
                Strip(line.code.constant(0), line.lanes), line.bits_as(INT32)
            )

    def _rounded(self, values: list[Value]) -> Iterator[Value]:
        form, code = self.form, values[0].code
        # The order of the bits is that of the magnitudes, with NaN last.
        top = code.constant(0, INT32)
        for value in values:
            top = (value.bits_as(INT32) & 0x7FFFFFFF).at_least(top)
        largest = across(Value.at_least, top, form.span).bits_as(FLOAT32)
        inverse = (largest > _LEAST_SCALED).select(largest.like(127) / largest, 0)
        whole = code.constant(_WHOLE, FLOAT32)
        steps = [(value * inverse + whole).bits_as(INT32) - whole.bits_as(INT32) for value in values]
        for plane in range(form.planes):
            first, *rest = (
                (step & 0xFF) << 8 * byte for byte, step in enumerate(steps[plane :: form.planes])
            )
            yield sum(rest, first)
        yield largest / 127 + (largest - largest)  # NaN for an infinity, whose steps mean nothing
        sums = -across(Value.__add__, sum(steps[1:], steps[0]), form.span)
        sums = (code.iota(form.lanes, INT32) & form.span - 1).equals(0).select(sums, 0)  # once in each span
        yield (
            sums.convert("sitofp", FLOAT32)
            if form.zero_point is None
            else sums * (form.zero_point - form.bias)
        )


def stage_step(node: Node, stage: Stage) -> Step:
    [left] = node.operands
    return Step(_Stage(stage.form), node.views, 0, left.shape[0], left.size * 8, lane_axis=-1)
