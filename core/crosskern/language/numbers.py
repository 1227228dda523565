"""A kernel's numbers, and the rules that give an operation its type.

The compiler and the interpreter each have their own kind of `Number`, and share these rules. A Python number
is a literal: it has no type until it meets a `Number`. Operations go by the names of NumPy's functions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NoReturn, Protocol

from ..ir.code import Fold, Space
from ..ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from ..ir.errors import InvalidArgument, Unsupported

LITERALS = (bool, int, float)
COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_PLAIN = {"add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "maximum", *COMPARISONS}
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


class Machine(Protocol):
    """What runs a kernel's body: the compiler's writer, or a thread of the interpreter."""

    def constant(self, value: float, dtype: DType) -> Number: ...

    def indices(self, kind: str) -> tuple[Number, ...]: ...

    def allocate(self, space: Space, shape: tuple[int, ...], dtype: DType) -> Array: ...

    def barrier(self) -> None: ...


running: ContextVar[Machine] = ContextVar("machine")


def machine() -> Machine:
    if (found := running.get(None)) is None:
        raise InvalidArgument("crosskern.lang works only in the body of a kernel; see crosskern.kernel")
    return found


def _operator(name: str, *, swapped: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not is_number(other):
            return method(self, other.value) if isinstance(other, IntEnum) else NotImplemented
        return operate(name, other, self) if swapped else operate(name, self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Number, Any], Any], ...]:
    return _operator(name), _operator(name, swapped=True)


class Number(ABC):
    __slots__ = ()
    __array_ufunc__ = None

    dtype: DType
    is_weak = False  # made of literals alone, while the compiler is still finding a variable's type

    @abstractmethod
    def apply(self, name: str, *others: Any) -> Number:
        """NumPy's function of that name. The others have its type, except for the count of a shift."""

    @abstractmethod
    def cast(self, dtype: DType) -> Number:
        """As the Cast operator does it."""

    def weakened(self) -> Number:
        return self

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Number:
        return operate("negative", self)

    def __pos__(self) -> Number:
        return self + 0 if self.dtype == BOOL else self

    def __abs__(self) -> Number:
        return operate("absolute", self)

    def __invert__(self) -> Number:
        return operate("invert", self)


class Array(ABC):
    """An array as a user's kernel sees it. Each index is checked."""

    def __init__(self, name: str, space: Space, shape: tuple[Any, ...], dtype: DType) -> None:
        self.name, self.space, self.shape, self.dtype, self.ndim = name, space, shape, dtype, len(shape)

    @abstractmethod
    def load(self, index: tuple[Any, ...]) -> Number: ...

    @abstractmethod
    def store(self, index: tuple[Any, ...], value: Number) -> None: ...

    @abstractmethod
    def atomic(self, fold: Fold, index: tuple[Any, ...], value: Number) -> Number: ...

    @property
    def size(self) -> Any:
        count: Any = 1
        for extent in self.shape:
            count = count * extent
        return count

    def index(self, given: Any) -> tuple[Any, ...]:
        index = given if isinstance(given, tuple) else (given,)
        if len(index) != self.ndim:
            raise InvalidArgument(
                f"{self.name} has {self.ndim} axes and gets {len(index)} indices; expected one for each"
            )
        return tuple(whole("an index", position) for position in index)

    def writable(self) -> Array:
        if self.space == "input":
            raise InvalidArgument(f"{self.name} is an input, which is read-only; expected an output")
        return self

    def __getitem__(self, index: Any) -> Number:
        return self.load(self.index(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.writable().store(self.index(index), cast(value, self.dtype))

    def __iter__(self) -> NoReturn:
        raise Unsupported(f"{self.name} is an array; expected a loop over a range, and an index")

    def __bool__(self) -> NoReturn:
        raise InvalidArgument(f"{self.name} is an array; expected one of its elements")

    def __eq__(self, other: object) -> NoReturn:
        self.__bool__()

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"the array {self.name}"


def is_number(value: Any) -> bool:
    return isinstance(value, Number) or type(value) in LITERALS


def is_typed(value: Any) -> bool:
    return isinstance(value, Number) and not value.is_weak


def type_of(value: Any) -> DType:
    """Of a literal, the one that it has where nothing else decides."""
    if isinstance(value, Number):
        return value.dtype
    if type(value) not in LITERALS:
        raise InvalidArgument(f"got {value!r}; expected a number")
    return {bool: BOOL, float: FLOAT32}.get(type(value), INT32)


def widened(dtype: DType) -> DType:
    """The type of the values that elements of this one give."""
    if dtype == FLOAT64:
        raise Unsupported("a kernel has no float64; cast to float32")
    return dtype if dtype.itemsize >= 4 or dtype == BOOL else FLOAT32 if dtype.kind == "f" else INT32


def common_type(*values: Any) -> DType:
    typed: set[DType] = {value.dtype for value in values if is_typed(value)} - {BOOL}
    every = set(map(type_of, values))
    if quads := [dtype for dtype in typed if dtype.shape]:
        return quads[0]
    if FLOAT32 in every:
        return FLOAT32
    if len({dtype.kind for dtype in typed}) > 1:
        names = " and ".join(sorted(dtype.name for dtype in typed))
        raise InvalidArgument(f"it mixes {names}; expected a cast of one, such as numpy.int32(...)")
    return max(typed or every, key=lambda dtype: dtype.itemsize)


def fits(literal: float, dtype: DType) -> bool:
    bits = 8 * dtype.itemsize
    low, end = {"b": (0, 2), "u": (0, 1 << bits)}.get(dtype.kind, (-(1 << bits - 1), 1 << bits - 1))
    return dtype.kind in "fV" or (low <= literal < end and literal == int(literal))


def converted(value: Any, dtype: DType) -> Number:
    """Where the conversion is implied, so that a literal must fit."""
    if isinstance(value, Number):
        return value if value.dtype == dtype else value.cast(dtype)
    if not fits(value, dtype):
        example = "float(...) of the integer" if isinstance(value, float) else "numpy.int64(...)"
        raise InvalidArgument(f"{value!r} does not fit {dtype}; expected a cast, such as {example}")
    return machine().constant(value, dtype.base).cast(dtype)


def cast(value: Any, dtype: DType) -> Number:
    """Where the conversion is asked for. The result is widened again."""
    wide = widened(dtype)
    if not isinstance(value, Number):
        is_int = type_of(value) == INT32 and dtype.kind != "f"
        exact = (UINT64 if value >= 2**63 else INT64) if is_int else type_of(value * 1.0)
        value = converted(value, wide if fits(value, dtype) else exact)
    number: Number = value.cast(dtype).cast(wide)
    return number


def whole(what: str, value: Any) -> Any:
    if (dtype := type_of(value)).kind not in "iu":
        raise InvalidArgument(f"{what} is {dtype}; expected an integer, such as int(...)")
    return value


def truth(value: Any) -> Any:
    if isinstance(value, Number):
        return value if value.dtype == BOOL else value.cast(BOOL)
    return bool(value)


def negation(value: Any) -> Any:
    return ~truth(value) if isinstance(value, Number) else not value


def _is_open(operands: tuple[Any, ...]) -> bool:
    """Whether their common type is that of a variable whose own is not known yet."""
    is_decided = any(is_typed(operand) and operand.dtype != BOOL for operand in operands)
    return not is_decided and any(isinstance(operand, Number) and operand.is_weak for operand in operands)


def operate(name: str, *operands: Any) -> Number:
    """An operator of Python's, of which at least one operand is a `Number`."""
    first, last = operands[0], operands[-1]
    if name in _PLAIN and is_typed(first) and first.dtype != BOOL:  # the usual cases, which must be quick
        if is_typed(last) and last.dtype == first.dtype:
            return first.apply(name, last)  # type: ignore[no-any-return]
        if type(last) is int:
            return first.apply(name, converted(last, first.dtype))  # type: ignore[no-any-return]
    is_shift = name.endswith("_shift")
    if is_shift and is_typed(first):
        dtype = first.dtype
    else:
        dtype = FLOAT32 if name == "divide" else common_type(*operands)
    if dtype == BOOL and name not in (*_BITWISE, "equal", "not_equal"):
        dtype = INT32
    if (is_shift or name in _BITWISE) and FLOAT32 in map(type_of, operands):
        raise InvalidArgument("a bitwise operator gets float32; expected integers")
    if _is_open(operands[:1] if is_shift else operands) or not any(map(is_typed, operands)):
        # No literal is too large until the type is known.
        dtype = INT64 if dtype == INT32 else dtype
        result = cast(first, dtype).apply(name, *(cast(other, dtype) for other in operands[1:]))
        return result if name in COMPARISONS else result.weakened()
    if is_shift:
        count = operands[1]
        return converted(first, dtype).apply(name, converted(count, common_type(count, 0)))
    return converted(first, dtype).apply(name, *(converted(other, dtype) for other in operands[1:]))


def leaves(tree: Any) -> Iterator[Any]:
    """Of nested tuples and lists."""
    if isinstance(tree, tuple | list):
        for item in tree:
            yield from leaves(item)
    else:
        yield tree


def rebuilt(model: Any, items: Any) -> Any:
    """A tuple or a list of the same class as the model."""
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    is_nested = isinstance(tree, tuple | list)
    return rebuilt(tree, [mapped(function, item) for item in tree]) if is_nested else function(tree)
