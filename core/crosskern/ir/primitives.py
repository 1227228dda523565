"""The primitives: all that a backend computes.

Each reads strided views and writes one. Nothing here is optional, negative or implied. `reference` gives
each primitive's exact meaning, and `axes` says what all other code needs to know of its loops.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from .axes import Axis, Role, along, coupled, parallel
from .dtypes import DType
from .errors import Error, InvalidArgument
from .expressions import Expr, operand, select, total
from .sizes import Shape, Size, product, same
from .views import View


class Slide(NamedTuple):
    """How a window moves along one axis: tap `t` of output `o` reads `o * stride + t * dilation - before`."""

    outputs: Size
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0  # the last window may still overhang this padding

    @property
    def is_trivial(self) -> bool:
        """Whether output `o` reads input `o` and nothing else."""
        return self.taps == self.stride == 1 and same(self.before, 0) and same(self.after, 0)


class Primitive:
    """Backends may derive private ones, for their own lowering."""

    is_foldable: ClassVar[bool] = True  # as the graph is built, where its operands are constants

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return ()

    @property
    def sizes(self) -> Iterator[object]:
        """What it holds that may be a free size, other than what its views' shapes tell."""
        return _leaves(tuple(vars(self).values()))

    def axes(self, operands: Sequence[View], output: View) -> list[Axis] | None:
        """Its loops over these views. With None it is opaque: any output may depend on anything."""
        return None

    @property
    def sites(self) -> int:
        """How many faults it tells apart."""
        return 1

    def fault(self, site: int) -> Error:
        """What every backend raises when it meets an index out of range."""
        return InvalidArgument("an index is out of range for the tensor that it indexes")


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Slide):
        yield from (value.before, value.after)
    elif isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, Expr):
        yield from (expr.value for expr in value.walk())
    else:
        yield value


class RowWise(Primitive):
    """Works along its views' last axes, on each row apart."""

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return [*parallel(output.rank - 1, operands, output), coupled(operands[0].shape[-1])]


@dataclass(frozen=True, eq=False)
class Fusible(Primitive):
    """Each output element is `result`, which later element-wise work can be fused into.

    The first `own` operands are the primitive's. The rest have the output's shape, and `result` reads them.
    """

    result: Expr

    @property
    def own(self) -> int:
        return 0

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.result,)


@dataclass(frozen=True, eq=False)
class Map(Fusible):
    """Element-wise work, copies and fills."""

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return parallel(output.rank, operands, output)


@dataclass(frozen=True, eq=False)
class Matmul(Fusible):
    """`total` is the product of `[*batch, rows, depth]` and `[*batch, depth, columns]`.

    Here and in Conv, operands and total have one type, except that uint8 times int8 has an int32 total.
    """

    own: ClassVar[int] = 2

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        rows = along(output.rank - 2, operands, output, but={1: None})
        columns = along(output.rank - 1, operands, output, but={0: None})
        return [*parallel(output.rank - 2, operands, output), rows, columns, coupled(operands[1].shape[-2])]


@dataclass(frozen=True, eq=False)
class QuantizedMatmul(Fusible):
    """`total` is the product of `[rows, depth]` floats with weights that stay packed.

    The weights are `(code - zero point) * scale`. The codes are `[columns, blocks, bytes]` in dense uint8,
    each of `bits` bits, the first in a byte's low end. Scales and zero points are `[columns, blocks]`.
    A block has 16, 32, 64, 128 or 256 codes, and the last one may reach past the depth.
    If it `may_round`, a backend may take each block of a row as multiples of 1/127 of its largest magnitude.
    """

    bits: Literal[2, 4, 8]
    may_round: bool = False
    own: ClassVar[int] = 4

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        rows = along(0, operands, output, but={1: None, 2: None, 3: None})
        columns = along(1, operands, output, but={0: None, 1: 0, 2: 0, 3: 0})
        return [rows, columns, coupled(operands[0].shape[1])]


@dataclass(frozen=True, eq=False)
class Conv(Fusible):
    """`total` is the correlation of `[group, image, *space, depth]` with `[group, *taps, depth, columns]`.

    The output is `[group, pixel, columns]`, where `pixel` runs over the images and the slides' outputs.
    """

    slides: tuple[Slide, ...]
    own: ClassVar[int] = 2

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        """An image is a stretch of the output's pixels."""
        weights = operands[1]
        images = along(1, operands, output, but={1: None})
        columns = along(2, operands, output, but={0: None, 1: weights.rank - 1})
        return [along(0, operands, output), images, columns, coupled(product(weights.shape[1:-1]))]


@dataclass(frozen=True, eq=False)
class Window(Fusible):
    """`total` folds `term` over a window that slides along every axis of operand 0.

    Outside the operand a maximum reads the lowest value, and a sum reads 0. `count` is the number of taps
    inside the operand, or inside its padding too if `counts_padding`. If `weighted`, `term` is the product
    with operand 1, `[*taps, last axis]`. For "argmax", `total` is the winner's coordinates times
    `index_strides`, or -1 if the window is empty; the first NaN wins, or else the first maximum.
    """

    slides: tuple[Slide, ...]
    kind: Literal["max", "sum", "argmax"]
    term: Expr
    weighted: bool = False
    counts_padding: bool = False
    index_strides: Shape = ()

    @property
    def own(self) -> int:
        return 1 + self.weighted

    @property
    def run(self) -> int:
        """A long sum is taken in runs of this many taps, to keep its rounding error small. Otherwise 0."""
        is_long = math.prod(slide.taps for slide in self.slides) > 1024
        return 1024 if is_long and self.kind == "sum" and self.term.dtype.kind == "f" else 0

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.term, self.result)

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        def slid(axis: int, slide: Slide) -> Axis:
            is_counted = self.kind == "argmax" and not same(self.index_strides[axis], 0)
            role = (Role.COUNTED if is_counted else Role.PARALLEL) if slide.is_trivial else Role.COUPLED
            in_weights = (
                {1: operands[1].rank - 1 if axis == output.rank - 1 else None} if self.weighted else {}
            )
            return along(axis, operands, output, role, in_weights)

        taps = math.prod(slide.taps for slide in self.slides)
        return [*(slid(axis, slide) for axis, slide in enumerate(self.slides)), coupled(taps)]


class Fold(NamedTuple):
    kind: Literal["max", "sum", "product"]
    term: Expr


@dataclass(frozen=True, eq=False)
class Reduce(RowWise):
    """Passes over the last axis of the operands. `total` number `i` is the outcome of fold `i`.

    If it `spreads`, `result` is computed for every element. Otherwise it reads no operand, and the output's
    last axis has size 1.
    """

    folds: tuple[Fold, ...]
    result: Expr
    spreads: bool

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*(fold.term for fold in self.folds), self.result)


@dataclass(frozen=True, eq=False)
class Softmax(Reduce):
    """The Reduce that computes a softmax, marked so that a pass can find it."""

    zeroes_masked: bool  # whether a row that is all -inf gives zeros instead of NaN

    @staticmethod
    def of(dtype: DType, zeroes_masked: bool = False) -> Softmax:
        score, top, mass = operand(0, dtype), total(dtype, 0), total(dtype, 1)
        weight = (score - top).apply("exp")
        result = weight * (1 / mass)
        if zeroes_masked:
            result = select(top.equals(-math.inf), top.like(0), result)
        return Softmax((Fold("max", score), Fold("sum", weight)), result, True, zeroes_masked)


@dataclass(frozen=True, eq=False)
class Attention(Primitive):
    """`softmax(score) @ values`, where `score` is the `result` of a Matmul of the operands but the last.

    `zeroed` names the rows whose weights are 0 instead of NaN: those whose scores are all -inf, or every one.
    A backend gets it only if it `fuses_attention`.
    """

    score: Expr
    zeroed: Literal["none", "masked", "nan"] = "none"

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.score,)

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        """A row's outputs count as coupled, since they share its weights."""
        queries = along(output.rank - 2, operands, output, but={1: None, len(operands) - 1: None})
        keys, width = operands[-1].shape[-2:]
        return [*parallel(output.rank - 2, operands, output), queries, coupled(keys), coupled(width)]


@dataclass(frozen=True, eq=False)
class Scan(RowWise):
    """`out[..., i]` is the sum or the product of the operand's elements up to and including `[..., i]`."""

    kind: Literal["sum", "product"]


class Sort(RowWise):
    """The positions of the integer keys along the last axis, lowest key first, and of equal ones the first.

    The output is int32. It may be shorter than the keys, and then holds the start of that order.
    """


@dataclass(frozen=True, eq=False)
class Suppress(RowWise):
    """Goes through each row's candidates in order, and keeps those that clash with none that it has kept.

    The operands are the candidates' `[*rows, fields, length]`, and then, each `[*rows, 1]`: how many of them
    to consider and how many to keep at most, both int32, and a threshold. `clashes` reads the candidate's
    fields and then the threshold as its operands, and the kept one's fields as its totals.
    The output is `[*rows, length]` in int32: 1 for kept, or else 0.
    """

    clashes: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.clashes,)


class Gather(Primitive):
    """`out[i] = data[i, indices[i]]`: `data` has one axis more than the indices and the output.

    A negative index counts from the end. One out of range is a fault.
    """

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return parallel(output.rank, operands, output)


@dataclass(frozen=True, eq=False)
class Blend(Primitive):
    """A Map whose operands `gathered` are the data of Gathers. The last operands are their indices.

    Only a backend's own pass makes one.
    """

    result: Expr
    gathered: tuple[int, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.result,)

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return parallel(output.rank, operands, output)


class Scatter(Primitive):
    """`out[k]` is the last `i` with `indices[i] == k`, or -1. A Gather then fetches the values.

    Both are 1-D, and the output is int32. An index out of range is a fault. Backends find -1 filled in.
    """

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return [coupled(output.size)]


@dataclass(frozen=True, eq=False)
class Accumulate(Primitive):
    """`data`, with each row of `updates` in turn combined into the row at its index, in the output's type.

    The operands are `[slots, width]`, the indices, and `[indices, width]`. An index out of range is a fault.
    A backend gets it only if it `accumulates`.
    """

    kind: Literal["add", "mul", "max", "min"]


class Iota(Primitive):
    """`out[i] = i`, 1-D, in int64."""

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        return [along(0, operands, output, Role.COUNTED)]


@dataclass(frozen=True, eq=False)
class Concat(Primitive):
    """The operands end to end. Backends get it as Maps."""

    axis: int

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        roles = (Role.JOINED if axis == self.axis else Role.PARALLEL for axis in range(output.rank))
        return [along(axis, operands, output, role) for axis, role in enumerate(roles)]


@dataclass(frozen=True, eq=False)
class Pad(Primitive):
    """Operand 0 placed at `before`, amid the scalar operand 1. Backends get it as Maps or a Window."""

    before: Shape

    def axes(self, operands: Sequence[View], output: View) -> list[Axis]:
        ends = zip(self.before, operands[0].shape, output.shape, strict=True)
        roles = (Role.PARALLEL if same(b, 0) and same(n, m) else Role.COUPLED for b, n, m in ends)
        return [along(axis, operands, output, role, {1: None}) for axis, role in enumerate(roles)]
