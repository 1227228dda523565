"""The kernel IR: what one thread does, as typed statements over the scalar expressions of `expressions.py`.

`crosskern.language` reads it from Python, and each backend prints it. Values have their working types.
Besides the operations of a primitive's expressions, these may appear:

| op | is |
|---|---|
| `variable` | the `Variable` in its `value` |
| `parameter` | the int32 of that name, which each launch passes |
| `call` | the `Function` in its `value`, of its arguments |
| `exact_add`, `exact_sub`, `exact_mul` | of floats, and never fused or reordered with their neighbours |
| `loose_max` | of floats; if one is NaN, either |
| `loose_exp` | the hardware's, whose error grows by a few units with each unit of its argument |
| `quotient`, `remainder` | of an int32 that is not negative, by a positive one |
| `byte_dot` | the int32 dot product of two words of four signed bytes |
| `pair` | a 64-bit integer from its low and its high word |
| `quad`, `lane` | four values, or four times one, in a vector; and the one of them that `value` numbers |
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from .dtypes import DType
from .errors import MOST_SITES, Error, InvalidArgument, Unsupported
from .expressions import Expr
from .primitives import Primitive
from .sizes import Shape

Space: TypeAlias = Literal["input", "output", "shared", "private"]
Fold: TypeAlias = Literal["add", "min", "max"]


def quad(dtype: DType) -> DType:
    """Four elements as they lie in memory. Quads of 32-bit numbers have add, mul and muladd."""
    return np.dtype((dtype, 4))


class Line(NamedTuple):
    """Of a kernel's source."""

    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}: `{self.text}`"


@dataclass(eq=False)
class Variable:
    name: str  # for people; printers make it legal and unique
    dtype: DType
    is_mutable: bool = False

    @property
    def expr(self) -> Expr:
        return Expr("variable", self.dtype, value=self)


@dataclass(eq=False)
class Memory:
    """A flat run of elements. Loads widen them to their working type."""

    name: str
    space: Space
    dtype: DType
    size: int = 0  # of shared and private memory, which start with anything in them
    view: int = 0  # which of the node's, for an input or an output


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[Variable, ...]
    result: Expr


class Statement:
    @property
    def expressions(self) -> list[Expr]:
        return [value for value in vars(self).values() if isinstance(value, Expr)]

    @property
    def bodies(self) -> list[Body]:
        return [value for value in vars(self).values() if isinstance(value, list)]


Body: TypeAlias = list[Statement]


@dataclass(eq=False)
class Let(Statement):
    """Declares a variable for the rest of its body. A mutable one may have no value yet."""

    variable: Variable
    value: Expr | None


@dataclass(eq=False)
class Assign(Statement):
    variable: Variable
    value: Expr


@dataclass(eq=False)
class Load(Statement):
    """Declares its variable. If that is a quad and the memory's elements are not, it takes four of them."""

    variable: Variable
    memory: Memory
    at: Expr


@dataclass(eq=False)
class Store(Statement):
    """If the value is a quad and the memory's elements are not, it fills four of them."""

    memory: Memory
    at: Expr
    value: Expr


@dataclass(eq=False)
class Atomic(Statement):
    """Declares its variable, if it has one, as the element's old value."""

    variable: Variable | None
    fold: Fold
    memory: Memory
    at: Expr
    value: Expr


@dataclass(eq=False)
class Broadcast(Statement):
    """A Load of shared memory's first element between two barriers, so that all threads get the same."""

    variable: Variable
    memory: Memory


@dataclass(eq=False)
class Collective(Statement):
    """An instruction of a device's matrix units, by the name in its prelude. It declares any variable.

    It takes the addresses of the `places`, and then the arguments.
    """

    variable: Variable | None
    name: str
    places: tuple[tuple[Memory, Expr], ...]
    arguments: tuple[Expr, ...]

    @property
    def expressions(self) -> list[Expr]:
        return [*(at for _, at in self.places), *self.arguments]


@dataclass(eq=False)
class Barrier(Statement):
    line: Line | None = None
    orders_outputs: bool = False  # and not only shared memory


@dataclass(eq=False)
class Check(Statement):
    """Unless the condition holds, it is a Fault, and the thread has no further effect."""

    condition: Expr
    site: int


@dataclass(eq=False)
class Fault(Statement):
    """The run will raise the primitive's `fault` for this site, or for a lower one."""

    site: Expr


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: Body = field(default_factory=list)
    otherwise: Body = field(default_factory=list)


@dataclass(eq=False)
class For(Statement):
    """From `start` to below `stop`, which does not change, by a positive `step`, which does not overflow.

    One that is `unrolled` has constant bounds and no Break. On a device whose compiler is slow
    on long code, one that `is_long` stays a loop.
    """

    counter: Variable
    start: Expr
    stop: Expr
    step: Expr
    body: Body = field(default_factory=list)
    unrolled: bool = False
    is_long: bool = False


@dataclass(eq=False)
class Loop(Statement):
    """Until a Break."""

    body: Body = field(default_factory=list)


class Break(Statement):
    """Ends the innermost loop. Nothing follows it in its body."""


def walk(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


def variables_in(statement: Statement) -> Iterator[Variable]:
    """Those that it reads itself."""
    return (e.value for root in statement.expressions for e in root.walk() if e.op == "variable")


def synchronises(statement: Statement) -> bool:
    return any(isinstance(inner, Barrier | Broadcast) for inner in walk([statement]))


@dataclass(eq=False)
class Code:
    """One kernel. Each backend gives the variables of `indices` their values before the body runs."""

    name: str
    body: Body
    memories: list[Memory]
    indices: dict[str, tuple[Variable, ...]]  # "grid", "local" and "group", each with one for each axis
    sites: list[Line] = field(default_factory=list)


CUT_SHORT = MOST_SITES - 1  # the site of a loop that the driver has ended


@dataclass(frozen=True, eq=False)
class Custom(Primitive):
    """A user's kernel, which may have several outputs. Backends find zeros in those that it `needs_cleared`.

    Its parameters are each view's `size{view}_{axis}` and `stride{view}_{axis}`, its `offset{view}`, and
    `constant{number}` for the `scalars`.
    """

    code: Code
    grid: Shape
    workgroup: tuple[int, ...] | None
    scalars: Shape  # as their bits
    needs_cleared: tuple[bool, ...]
    python: Any  # what `reference` runs instead of the code
    is_foldable: ClassVar[bool] = False  # `reference` would take too long

    @property
    def sites(self) -> int:
        return len(self.code.sites)

    def fault(self, site: int) -> Error:
        if site == CUT_SHORT:
            return Unsupported(
                "a thread's loops are longer than this driver's 65,535 rounds; use more threads, or cpu"
            )
        return InvalidArgument(f"an index is out of range in {self.code.sites[site]}")
