"""The step of a product's innermost loop, which for bytes takes several units of depth at once."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from crosskern.ir import pages
from crosskern.ir.dtypes import INT32, DType, working
from crosskern.ir.expressions import Expr
from crosskern.ir.views import View

from .. import jit
from ..code import Value, llvm_type
from ..machine import ByteDot

INT16: DType = np.dtype("int16")
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by lanes
_PMADDUBSW = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def _has_seven_bits(weights: View) -> bool:
    """As a quantizer's `reduce_range` leaves them. Then two products with bytes cannot saturate 16 bits."""
    data = weights.data
    return (
        data is not None
        and data.size > 0
        and pages.looked_at(data, lambda w: -64 <= w.min() <= w.max() <= 64)
    )


@dataclass(frozen=True)
class Dot:
    """Each lane holds `depth` neighbours of either operand, stored as `left` and `right`, and one `total`."""

    left: DType
    right: DType
    total: DType
    instruction: ByteDot | Literal["pmaddubsw"] = "none"

    @staticmethod
    def of(left: DType, weights: View, instruction: ByteDot) -> "Dot":
        """The types are equal, or else uint8 and int8."""
        right = weights.dtype
        if left == right:
            return Dot(working(left), working(left), working(left))
        match instruction:
            case "vpdpbusd" | "usdot":
                return Dot(left, right, INT32, instruction)
            case "udot":
                return Dot(left, left, INT32, instruction)
            case "pmaddwd" if jit.host().vector_bytes > 16 and _has_seven_bits(weights):
                return Dot(left, right, INT32, "pmaddubsw")
            case "pmaddwd":
                return Dot.of_int16()
        return Dot(INT32, INT32, INT32)

    @staticmethod
    def of_int16() -> "Dot":
        """Sums of 16-bit integers in 32 bits, on x86."""
        return Dot(INT16, INT16, INT32, "pmaddwd")

    @property
    def depth(self) -> int:
        return self.total.itemsize // self.left.itemsize

    @property
    def adds_in_place(self) -> bool:
        return self.total.kind == "f" or self.instruction == "vpdpbusd"

    @property
    def bias(self) -> int:
        """What is added to the right operand, since udot takes only unsigned bytes.

        A row's sums are then too large by its product with the bias, which is summed beside them.
        """
        return 128 if self.instruction == "udot" else 0

    def stored(self, right: Expr) -> Expr:
        """An element of the right operand, as it is packed."""
        return right.cast(self.right) + self.bias if self.bias else right.cast(self.right)

    def biases(self, like: Value) -> list[Value]:
        """If there is a bias, a vector of it, to multiply a row with after those of the right operand."""
        return [like.like(self.bias * 0x01010101 - 2**32).spread(like.lanes)] if self.bias else []

    def unbiased(self, row: list[Value]) -> list[Value]:
        return [total - row[-1] for total in row[:-1]] if self.bias else row

    def added(self, total: Value, left: Value, right: Value) -> Value:
        code, lanes = total.code, total.lanes

        def call(name: str, *arguments: object) -> Value:
            return Value(code, code.call(f"llvm.{name}", total.llvm.type, arguments), INT32)

        def unpacked() -> list[object]:
            kind = llvm_type(self.left, self.depth * lanes)
            return [code.builder.bitcast(value.llvm, kind) for value in (left, right)]

        match self.instruction:
            case "vpdpbusd":
                return call(f"x86.avx512.vpdpbusd.{32 * lanes}", total.llvm, left.llvm, right.llvm)
            case "pmaddwd":
                return total + call(f"x86.{_PMADDWD[lanes]}", *unpacked())
            case "pmaddubsw":
                ones = code.constant(1, INT16).spread(2 * lanes).llvm
                pairs = code.call(f"llvm.x86.{_PMADDUBSW[lanes]}", ones.type, unpacked())
                return total + call(f"x86.{_PMADDWD[lanes]}", pairs, ones)
            case "usdot" | "udot":
                return call(f"aarch64.neon.{self.instruction}.v4i32.v16i8", total.llvm, *unpacked())
        return left.times_plus(right, total)
