"""What `Tensor`'s methods compute where NumPy's meaning is not that of an ONNX operator."""

from typing import Annotated

from ...ir.dtypes import BOOL, FLOAT32, INT64, NUMBERS, UINT8, UINT64
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, exact_quotient, select, total
from ...ir.views import View
from ..builder import elementwise, reshaped
from ..operator import Operator
from ..parameters import Anything, Numbers, Sizes, Takes, axes_of
from .arithmetic import pow_
from .conversions import converted
from .reductions import argmax, fold_axes, reduce_max, reduce_mean, reduce_min
from .slicing import subscript


class RankChanged(Exception):
    """A recording does not hold here: its function read an `ndim` that is now another."""


def assume_rank(data: Anything, *, rank: int) -> View:
    """Computes nothing. In a recording it marks where the function read `ndim`."""
    if data.rank != rank:
        raise RankChanged
    return data


def _floored_integer_quotient(a: Expr, b: Expr) -> Expr:
    quotient = a / b
    if a.dtype.kind == "u":
        return quotient
    rest = a - quotient * b
    return select(b.equals(0), b, select(select(b < 0, -rest, rest) < 0, quotient - 1, quotient))


def _floored_float_quotient(a: Expr, b: Expr) -> Expr:
    """From the exact remainder, as in Python: `floor(a / b)` would make 10 of `1 // 0.1`, which is 9."""
    rest, quotient = a.apply("mod", b), exact_quotient(a, b)
    truncated = exact_quotient(a - rest, b)  # a whole number, but for rounding
    whole = select(~rest.equals(0) & ((rest < 0) ^ (b < 0)), truncated - 1, truncated)
    below = whole.apply("floor")
    nearest = select(whole.like(0.5) < whole - below, below + 1, below)
    zero = select(a.equals(0), quotient, 0)  # which has a sign
    return select(b.equals(0), quotient, select(whole.equals(0), zero, nearest))


def floor_divide(a: Numbers, b: Numbers) -> View:
    """`a // b`. An integer over 0 is 0."""
    return elementwise(_floored_float_quotient if a.dtype.kind == "f" else _floored_integer_quotient, a, b)


def power(base: Numbers, exponent: Annotated[View, Takes(NUMBERS, "similar")]) -> View:
    """`base ** exponent`, in the type of `base`."""
    if exponent.dtype.kind == "f" and base.dtype.kind != "f":
        raise InvalidArgument(
            f"exponent is {exponent.dtype} but base is {base.dtype}; expected a float base, so cast it"
        )
    return pow_(base, exponent)


def _axes(data: View, axis: Sizes | None) -> tuple[int, ...]:
    return tuple(axes_of(axis, data.rank, "axis"))


def _occupied_axes(data: View, axis: Sizes | None) -> tuple[int, ...]:
    """For a reduction that has no answer for no elements."""
    axes = _axes(data, axis)
    if any(data.shape[found] == 0 for found in axes):
        raise InvalidArgument(f"data has shape {data.shape}; expected elements along the axes {list(axes)}")
    return axes


def tensor_sum(data: Anything, *, axis: Sizes | None = None, keepdims: bool = False) -> View:
    """Integers and bools are added in 64 bits."""
    wide = {"f": data.dtype, "u": UINT64}.get(data.dtype.kind, INT64)
    axes = _axes(data, axis)
    return fold_axes(data, axes, "sum", total(wide), lambda e: e.cast(wide), keepdims=keepdims)


def tensor_mean(data: Anything, *, axis: Sizes | None = None, keepdims: bool = False) -> View:
    """That of integers and bools is float32, which every backend has."""
    reals = data if data.dtype.kind == "f" else converted(data, FLOAT32)
    return reduce_mean(reals, _axes(data, axis), keepdims=keepdims, noop_with_empty_axes=True)


def tensor_max(data: Anything, *, axis: Sizes | None = None, keepdims: bool = False) -> View:
    axes = _occupied_axes(data, axis)
    return reduce_max(data, axes, keepdims=keepdims, noop_with_empty_axes=True)


def tensor_min(data: Anything, *, axis: Sizes | None = None, keepdims: bool = False) -> View:
    axes = _occupied_axes(data, axis)
    return reduce_min(data, axes, keepdims=keepdims, noop_with_empty_axes=True)


def tensor_argmax(data: Anything, *, axis: int | None = None, keepdims: bool = False) -> View:
    """With no axis, the index is into the flattened elements."""
    numbers = converted(data, UINT8) if data.dtype == BOOL else data
    if axis is not None:
        return argmax(numbers, axis=axis, keepdims=keepdims)
    found = argmax(reshaped(numbers, [data.size]), keepdims=False)
    return found.broadcast([1] * data.rank) if keepdims else found


METHODS = [
    Operator(subscript),
    Operator(assume_rank),
    Operator(floor_divide),
    Operator(power),
    Operator(tensor_sum),
    Operator(tensor_mean),
    Operator(tensor_max),
    Operator(tensor_min),
    Operator(tensor_argmax),
]
