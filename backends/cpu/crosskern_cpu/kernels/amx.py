"""A tile of 32 by 32 sums of bytes on Intel's matrix units (AMX).

Each of their eight registers has 16 rows of 64 bytes. Four hold the sums, and two each the operands. They
load rows that lie evenly apart, so a tile's rows are copied first, once for all the panels.
"""

from llvmlite import ir

from crosskern.ir.dtypes import INT8, INT32

from ..access import Pointer, Strip
from ..code import WORD, Code, Value, Variable
from .sources import Sources

SIDE = 32
STEP = 64  # bytes of the depth that one instruction takes
DEEPEST = 8192  # bytes, over all taps: the copy lies on the stack
_WORDS = STEP // 4


class MatrixUnits:
    """For one call of a kernel."""

    def __init__(self, code: Code) -> None:
        self._code, self._rows = code, Pointer.on_stack(code, INT32, SIDE * DEEPEST // 4)
        self._words = Variable(code.constant(0))  # in each of the rows
        # The palette, each register's bytes in a row as 16 bits, and each one's rows.
        shapes = [1, *[0] * 15, *[STEP, 0] * 8, *[0] * 16, *[16] * 8, *[0] * 8]
        configuration = Pointer.on_stack(code, INT8, len(shapes))
        vector = Value(code, ir.VectorType(ir.IntType(8), len(shapes))(shapes), INT8)
        configuration.store(Strip(code.constant(0), len(shapes)), vector)
        self._emit("ldtilecfg ($0)", configuration.address)

    def _emit(self, text: str, *words: Value) -> None:
        signature = ir.FunctionType(ir.VoidType(), [WORD] * len(words))
        constraints = ",".join(["r"] * len(words) + ["~{memory}"])
        self._code.builder.asm(signature, text, constraints, [word.llvm for word in words], side_effect=True)

    def take_rows(self, sources: Sources, depth: Value) -> None:
        """As `[step, row, word]`. The depth is that of one tap, in words."""
        self._words.value = self._code.constant(0)
        for addresses in sources.by_tap(SIDE):
            for k in self._code.range(0, depth, _WORDS):
                strip, target = Strip(k, _WORDS), self._rows + (self._words.value + k) * SIDE
                for row, address in enumerate(addresses):
                    (target + row * _WORDS).store(strip, (Pointer.at(address, INT32) + k).load(strip))
            self._words.value += depth

    def multiply(self, panel: Pointer, upcoming: Pointer, sums: Pointer) -> None:
        """The rows times a panel, into `[row, column]`."""
        near, far = self._code.constant(STEP), self._code.constant(2 * STEP)
        for register in range(4):
            self._emit(f"tilezero %tmm{register}")
        for k in self._code.range(0, self._words.value, _WORDS):
            for half in range(2):
                self._emit(
                    f"tileloadd ($0,$1), %tmm{4 + half}", (self._rows + (k + half * 8) * SIDE).address, near
                )
                self._emit(
                    f"tileloadd ($0,$1), %tmm{6 + half}", (panel + (k * SIDE + half * 16)).address, far
                )
            for register in range(4):
                down, across = divmod(register, 2)
                self._emit(f"tdpbusd %tmm{6 + across}, %tmm{4 + down}, %tmm{register}")
            for line in range(_WORDS):
                (upcoming + (k + line) * _WORDS).prefetch()
        for register in range(4):
            down, across = divmod(register, 2)
            self._emit(
                f"tilestored %tmm{register}, ($0,$1)", (sums + (down * SIDE + across) * 16).address, far
            )

    def release(self) -> None:
        self._emit("tilerelease")
