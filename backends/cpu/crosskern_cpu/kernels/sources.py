"""Where the rows of a product's tile lie: in a matrix, or for each tap of a convolution in the image."""

from collections.abc import Iterator

from crosskern.ir.dtypes import BOOL, INT64

from ..access import Pointer
from ..code import Value, Variable
from ..steps import Frame, Operand
from .window import taps


class Sources:
    """Walks through the rows from `top`, a tile at a time. It is all scalars: the sums fill the vectors."""

    def __init__(self, frame: Frame, views: list[Operand], space: int, height: int, top: Value) -> None:
        code = frame.code
        self._frame, self._left, self._zeros, self._height = frame, views[0], views[-2], height
        self._axes = range(space)
        self._origins, *self._corners = (Pointer.on_stack(code, INT64, height) for _ in range(1 + space))
        self._is_interior = Variable(code.constant(1, BOOL))
        self._pixel: list[Variable] = []  # the next row's image, and its position there
        for axis in reversed(self._axes):
            top, position = divmod(top, frame.sizes[f"outputs{axis}"])
            self._pixel.insert(0, Variable(position))
        self._pixel.insert(0, Variable(top))

    def advance(self, top: Value, end: Value) -> None:
        """To the tile at `top`. Past the end it has the last row again."""
        code, sizes, left = self._frame.code, self._frame.sizes, self._left
        self._is_interior.value = code.constant(1, BOOL)
        for row in code.range(0, self._height) if self._axes else range(self._height):
            if not self._axes:
                self._origins[row] = left.at((top + row).at_most(end - 1)).address
                continue
            image, *position = (counter.value for counter in self._pixel)
            corner = [position[a] * sizes[f"stride{a}"] - sizes[f"before{a}"] for a in self._axes]
            self._origins[row] = left.at(image, *corner).address
            for axis, start in enumerate(corner):
                self._corners[axis][row] = start
                reach = (sizes[f"taps{axis}"] - 1) * sizes[f"dilation{axis}"]
                self._is_interior.value &= start.within((left.shape[1 + axis] - reach).at_least(0))
            carry = top + row + 1 < end
            for axis in reversed(self._axes):
                moved = position[axis] + carry.resize(INT64)
                carry = moved.equals(sizes[f"outputs{axis}"])
                self._pixel[1 + axis].value = carry.select(moved.like(0), moved)
            self._pixel[0].value += carry.resize(INT64)

    def by_tap(self, height: int) -> Iterator[list[Value]]:
        """The addresses of the first rows. Outside the image a row is one of zeros."""
        frame, left = self._frame, self._left
        for tap in taps(frame, self._axes):
            shifts = [tap[axis] * frame.sizes[f"dilation{axis}"] for axis in self._axes]
            distance = left.at(0, *shifts).address - left.pointer.address
            addresses = [Variable(self._origins[row] + distance) for row in range(height)]
            if shifts:
                with frame.code.when(~self._is_interior.value):
                    for row, address in enumerate(addresses):
                        inside = frame.code.constant(1, BOOL)
                        for corners, shift, size in zip(self._corners, shifts, left.shape[1:], strict=False):
                            inside &= (corners[row] + shift).within(size)
                        address.value = inside.select(address.value, self._zeros.pointer.address)
            yield [address.value for address in addresses]
