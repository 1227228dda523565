"""The annotations that definitions declare their parameters with, and the checks that go with them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from ..ir import dtypes
from ..ir.dtypes import Array, DType
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.sizes import Shape, Size, Symbolic, agree, same
from ..ir.views import View
from .builder import active


@dataclass(frozen=True)
class Takes:
    """Marks a tensor operand.

    All "same" operands of a call have one type. A "similar" one may differ. Python scalars take their type
    from operands of either role, and have nothing to do with an operand that is "apart".
    Those that are "paired" have a second type, which a Python scalar among them takes.
    """

    dtypes: tuple[DType, ...]
    role: Literal["same", "similar", "apart", "paired"] = "same"


Anything: TypeAlias = Annotated[View, Takes(dtypes.ALL)]
Movable: TypeAlias = Annotated[View, Takes(dtypes.WITH_CODED)]  # its elements are never looked at
Numbers: TypeAlias = Annotated[View, Takes(dtypes.NUMBERS)]
Signed: TypeAlias = Annotated[View, Takes((*dtypes.FLOATS, *dtypes.SIGNED))]
Floats: TypeAlias = Annotated[View, Takes(dtypes.FLOATS)]
Integers: TypeAlias = Annotated[View, Takes((*dtypes.SIGNED, *dtypes.UNSIGNED))]
Bools: TypeAlias = Annotated[View, Takes((dtypes.BOOL,))]
Factors: TypeAlias = Annotated[View, Takes((*dtypes.FLOATS, *dtypes.SIGNED[2:], *dtypes.UNSIGNED[2:]))]
OtherFloats: TypeAlias = Annotated[View, Takes(dtypes.FLOATS, "apart")]
Condition: TypeAlias = Annotated[View, Takes((dtypes.BOOL,), "apart")]
Indices: TypeAlias = Annotated[View, Takes((dtypes.INT64, dtypes.INT32), "apart")]


@dataclass(frozen=True)
class Checked:
    """Marks an attribute or a static input. `convert` raises TypeError or ValueError for a bad one."""

    convert: Callable[[Any], Any]
    expected: str
    public: str  # its type in the public signature


def is_free(value: Any) -> bool:
    """A size that was kept from an earlier trace is only a number now."""
    return (
        isinstance(value, Symbolic) and (builder := active.get()) is not None and value.scope is builder.scope
    )


def _size(value: Any) -> Size:
    if isinstance(value, bool | np.bool_):
        raise TypeError
    return value if is_free(value) else operator.index(value)


def as_sizes(value: Any) -> Shape:
    if isinstance(value, str | bytes | set | dict):
        raise TypeError
    return tuple(map(_size, value)) if np.iterable(value) else (_size(value),)


def one_size(value: Any) -> Size:
    """An integer, which may come as the only element of a sequence."""
    [size] = as_sizes(value)
    return size


def _integer(value: Any) -> int:
    return int(np.int64(int(_size(value))))


def _per_axis(value: Any) -> int | tuple[int, ...]:
    return tuple(map(_integer, as_sizes(value))) if np.iterable(value) else _integer(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_) and _size(value) not in (0, 1):
        raise ValueError
    return bool(value)


def _number(value: Any) -> float:
    if isinstance(value, str | bytes) or np.ndim(value):
        raise TypeError
    return float(value)


Sizes: TypeAlias = Annotated[Shape, Checked(as_sizes, "a sequence of integers", "_Integers")]
OneSize: TypeAlias = Annotated[Size, Checked(one_size, "an integer", "int | ArrayLike")]
PerAxis: TypeAlias = Annotated[
    int | tuple[int, ...], Checked(_per_axis, "an integer or a sequence of integers", "int | Sequence[int]")
]
TYPE = Checked(dtypes.as_dtype, "a type", "DTypeLike")
Type: TypeAlias = Annotated[DType, TYPE]
ANY_TYPE = Checked(dtypes.as_any_dtype, "a type", "DTypeLike")
AnyType: TypeAlias = Annotated[DType, ANY_TYPE]
Layout: TypeAlias = Literal["NCHW", "NHWC"]

AS_GIVEN = Checked(lambda value: value, "anything", "Any")

PLAIN = {
    int: Checked(_integer, "an integer that fits int64", "int"),
    bool: Checked(_flag, "True or False", "bool"),
    float: Checked(_number, "a number", "float"),
}


def one_of(choices: tuple[Any, ...]) -> Checked:
    def convert(value: Any) -> Any:
        return choices[choices.index(value if isinstance(value, str) else _size(value))]

    listed = ", ".join(map(repr, choices))
    return Checked(convert, f"one of {listed}", f"Literal[{listed}]")


def held(name: str, value: float | Size, dtype: DType) -> Array:
    """A Python scalar as a 0-d array of `dtype`, which must be able to hold it."""
    number = int(value) if isinstance(value, Symbolic) else value
    try:
        with np.errstate(over="raise", under="ignore"):
            array = np.array(number, dtype)
    except (OverflowError, FloatingPointError, ValueError):
        array = None
    if array is None or (dtype not in dtypes.FLOATS and array.item() != number):
        raise InvalidArgument(
            f"{name} is {number!r}, which {dtype} cannot hold; cast the other operand first"
        )
    return array


def axis_of(axis: Size, rank: int, name: str = "axis") -> int:
    if not -rank <= axis < rank:
        accepted = f"{-rank} to {rank - 1}" if rank else "none: a scalar has no axes"
        raise InvalidArgument(f"{name} holds {axis}, but the rank is {rank}; expected {accepted}")
    return int(axis) % rank


def axes_of(
    axes: Sequence[Size] | None, rank: int, name: str = "axes", *, may_repeat: bool = False
) -> list[int]:
    """Distinct non-negative axes, in the order given. None stands for all."""
    if axes is None:
        return list(range(rank))
    found = [axis_of(axis, rank, name) for axis in axes]
    if len(set(found)) < len(found) and not may_repeat:
        raise InvalidArgument(f"{name} is {list(axes)}, which repeats an axis; expected each at most once")
    return list(dict.fromkeys(found))


def require_length(name: str, values: Sequence[Size], length: int, because: str) -> None:
    if len(values) != length:
        raise InvalidArgument(f"{name} is {list(values)}; expected {length} values, {because}")


def require_at_least(name: str, values: Sequence[Size], least: int) -> None:
    if any(value < least for value in values):
        raise InvalidArgument(f"{name} is {list(values)}; expected values of {least} or more")


def kind_of(view: View) -> str:
    """For a message."""
    if view.dtype != dtypes.OBJECT:
        return view.dtype.name
    return "a sequence" if view.shape else "an absent optional"


def require_tensor(name: str, view: View) -> View:
    if view.dtype == dtypes.OBJECT:
        raise InvalidArgument(f"{name} is {kind_of(view)}; expected a tensor")
    return view


def require_type(name: str, dtype: DType, accepted: tuple[DType, ...]) -> None:
    if dtype not in accepted:
        kind = Unsupported if dtypes.is_coded(dtype) else InvalidArgument  # the standard may well allow it
        raise kind(f"{name} is {dtype}; expected one of {dtypes.listed(accepted)}")


def require_shape(name: str, view: View, shape: Sequence[Size], because: str = "") -> None:
    if view.rank != len(shape) or not all(map(agree, view.shape, shape)):
        raise InvalidArgument(
            f"{name} has shape {view.shape}; expected {tuple(shape)}{because and ', '}{because}"
        )


def broadcasts(own: Sequence[Size], shape: Sequence[Size]) -> bool:
    """For validation. The tests that leave no guard come first, so a free size of 1 is nothing special."""
    pairs = zip(reversed(own), reversed(shape), strict=False)
    return len(own) <= len(shape) and all(same(size, 1) or agree(size, n) or size == 1 for size, n in pairs)


def require_broadcast(name: str, view: View, shape: Shape) -> None:
    if not broadcasts(view.shape, shape):
        raise InvalidArgument(f"{name} has shape {view.shape}; expected one that broadcasts to {shape}")


def exceeds(size: Size, limit: Size) -> bool:
    """For validation: whether `size` is larger than `limit`, and not just at sizes that are guessed."""
    excess = size - limit
    return not (isinstance(excess, Symbolic) and excess.scope.guessing) and excess > 0


def single(name: str, view: View) -> View:
    """An operand that must be one element, as a scalar."""
    if not agree(view.size, 1):
        raise InvalidArgument(f"{name} has shape {view.shape}; expected a scalar")
    return View(view.buffer, (), (), view.offset)
