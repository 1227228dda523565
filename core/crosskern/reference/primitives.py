"""The meaning of each primitive. Sums and products of floats are taken in float64."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ..ir.dtypes import FLOAT64, Array, DType, lowest
from ..ir.expressions import Expr
from ..ir.graph import Node
from ..ir.primitives import (
    Accumulate,
    Attention,
    Blend,
    Concat,
    Conv,
    Gather,
    Iota,
    Map,
    Matmul,
    Pad,
    QuantizedMatmul,
    Reduce,
    Scan,
    Scatter,
    Slide,
    Sort,
    Suppress,
    Window,
)
from ..ir.sizes import Size
from .scalars import evaluate

Value: TypeAlias = Callable[[Size], int]

_ARITHMETIC: dict[str, np.ufunc] = {"sum": np.add, "product": np.multiply}
_COMBINING: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def compute(node: Node, operands: Sequence[Array], value: Value = int) -> Array:
    """The node's output, from the arrays that its operands view."""
    shape = tuple(map(value, node.output.shape))
    if 0 in shape:
        return np.empty(shape, node.output.dtype)
    with np.errstate(all="ignore"):
        result = _compute(node, operands, shape, value)
        # Arrays of symbolic sizes pass through the primitives that only move elements.
        return np.broadcast_to(result if result.dtype == object else result.astype(node.output.dtype), shape)


def _compute(node: Node, operands: Sequence[Array], shape: tuple[int, ...], value: Value) -> Array:
    match node.primitive:
        case Map(result):
            return evaluate(result, value, operands)
        case Matmul(result):
            sums = _widened(operands[0]) @ _widened(operands[1])
            return evaluate(result, value, operands, [_as_total(sums, operands[0].dtype)])
        case QuantizedMatmul(result, bits):
            left = _widened(operands[0])
            totals = [left @ weights for weights in dequantized(operands, bits)]
            return evaluate(result, value, operands, [np.concatenate(totals, 1)])
        case Conv(result, slides):
            sums = _conv(slides, operands[0], operands[1], shape, value)
            return evaluate(result, value, operands, [_as_total(sums, operands[0].dtype)])
        case Window() as window:
            return _window(window, operands, shape, value)
        case Reduce(folds, result):
            totals = []
            for kind, term in folds:
                terms = np.broadcast_to(evaluate(term, value, operands, totals), operands[0].shape)
                if kind == "max":
                    totals.append(terms.max(-1, keepdims=True, initial=lowest(terms.dtype)))
                else:
                    totals.append(_ARITHMETIC[kind].reduce(terms, -1, _wide(terms.dtype), keepdims=True))
            return evaluate(result, value, operands, totals)
        case Attention(score, zeroed):
            scores = _widened(
                evaluate(score, value, operands, [_widened(operands[0]) @ _widened(operands[1])])
            )
            top = scores.max(-1, keepdims=True, initial=-np.inf)
            weights = np.exp(scores - top)
            is_zero = {"none": False, "masked": top == -np.inf, "nan": ~np.isfinite(top)}[zeroed]
            return np.asarray(np.where(is_zero, 0, weights / weights.sum(-1, keepdims=True)) @ operands[-1])
        case Scan(kind):
            return np.asarray(_ARITHMETIC[kind].accumulate(operands[0], -1, _wide(operands[0].dtype)))
        case Sort():
            return np.argsort(operands[0], -1, kind="stable")[..., : shape[-1]]
        case Suppress(clashes):
            rows = [
                _kept(clashes, value, *(array[row] for array in operands)) for row in np.ndindex(shape[:-1])
            ]
            return np.reshape(rows, shape)
        case Gather():
            return _gathered(node, *operands)
        case Blend(result):
            return evaluate(result, value, blended_operands(node, operands))
        case Scatter():
            [indices] = operands
            if ((indices < 0) | (indices >= shape[0])).any():
                raise node.fault()
            last = np.full(shape, -1)
            np.maximum.at(last, indices, np.arange(indices.size))
            return last
        case Accumulate(kind):
            combined, indices, updates = operands[0].astype(node.output.dtype), *operands[1:]
            if ((indices < 0) | (indices >= shape[0])).any():
                raise node.fault()
            _COMBINING[kind].at(combined, indices, updates.astype(combined.dtype))
            return combined
        case Iota():
            return np.arange(shape[0])
        case Concat(axis):
            return np.concatenate(operands, axis)
        case Pad(before):
            padded = np.full(shape, operands[1])
            starts = map(value, before)
            padded[tuple(slice(a, a + n) for a, n in zip(starts, operands[0].shape, strict=True))] = operands[
                0
            ]
            return padded
    raise TypeError(f"{node.primitive} has no meaning here")


def _gathered(node: Node, data: Array, indices: Array) -> Array:
    indices = indices.astype(np.int64)
    if ((indices < -data.shape[-1]) | (indices >= data.shape[-1])).any():
        raise node.fault()
    return np.take_along_axis(data, indices[..., None], -1)[..., 0]


def blended_operands(node: Node, operands: Sequence[Array]) -> list[Array]:
    """What a Blend's expression reads."""
    assert isinstance(node.primitive, Blend)
    indices = dict(zip(reversed(node.primitive.gathered), reversed(operands), strict=False))
    return [_gathered(node, data, indices[n]) if n in indices else data for n, data in enumerate(operands)]


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtype.kind == "f" else dtype


def _widened(array: Array) -> Array:
    """Sums of products of bytes are exact in float64, which NumPy multiplies many times as fast."""
    return array.astype(FLOAT64 if array.itemsize == 1 else _wide(array.dtype))


def _as_total(sums: Array, factor: DType) -> Array:
    """Those of bytes wrap at 32 bits."""
    return sums.astype(np.int64).astype(np.int32) if factor.itemsize == 1 else sums


def dequantized(operands: Sequence[Array], bits: int) -> Iterator[Array]:
    """A QuantizedMatmul's weights, as `[depth, columns]`. A few columns at a time, to save memory."""
    left, codes, scales, zero_points = operands[:4]
    depth, shifts = left.shape[1], np.arange(0, 8, bits, dtype=np.uint8)
    step = max(2**18 // max(depth, 1), 1)
    for start in range(0, len(codes), step):
        part = slice(start, start + step)
        columns, blocks, size = codes[part].shape
        unpacked = (codes[part, ..., None] >> shifts & 2**bits - 1).reshape(
            columns, blocks, size * shifts.size
        )
        weights = (unpacked - zero_points[part, :, None].astype(FLOAT64)) * scales[part, :, None]
        yield weights.reshape(columns, blocks * size * shifts.size)[:, :depth].T


def _kept(clashes: Expr, value: Value, fields: Array, count: Array, limit: Array, threshold: Array) -> Array:
    kept = np.zeros(fields.shape[-1], bool)
    waiting = np.arange(count.item())
    for _ in range(limit.item()):
        if not waiting.size:
            break
        first, waiting = waiting[0], waiting[1:]
        kept[first] = True
        waiting = waiting[~evaluate(clashes, value, [*fields[:, waiting], threshold], list(fields[:, first]))]
    return kept


def _taps(slides: Sequence[Slide], value: Value) -> Iterator[tuple[tuple[int, ...], tuple[Array, ...]]]:
    """Each tap in row-major order, with the coordinates that it reads for all outputs, as an open mesh."""
    for tap in itertools.product(*(range(slide.taps) for slide in slides)):
        along_axes = (
            np.arange(value(slide.outputs)) * slide.stride + t * slide.dilation - value(slide.before)
            for slide, t in zip(slides, tap, strict=True)
        )
        yield tap, np.ix_(*along_axes)


def _within(mesh: Sequence[Array], bounds: Sequence[tuple[int, int]]) -> Array:
    inside = np.array(True)
    for coordinates, (low, high) in zip(mesh, bounds, strict=True):
        inside = inside & (coordinates >= low) & (coordinates < high)
    return inside


def _read(x: Array, mesh: Sequence[Array], outside: float) -> Array:
    """`x` at the mesh, which indexes its first axes."""
    sizes = x.shape[: len(mesh)]
    inside = _within(mesh, [(0, size) for size in sizes])
    found = np.full(inside.shape + x.shape[len(mesh) :], outside, x.dtype)
    found[inside] = x[tuple(np.broadcast_to(coordinates, inside.shape)[inside] for coordinates in mesh)]
    return found


def _conv(slides: Sequence[Slide], x: Array, w: Array, shape: tuple[int, ...], value: Value) -> Array:
    x, w = _widened(x), _widened(w)
    total = np.zeros(shape, x.dtype)
    for tap, mesh in _taps([Slide(x.shape[0]), Slide(x.shape[1]), *slides], value):
        total += _read(x, mesh, 0).reshape(*shape[:2], x.shape[-1]) @ np.moveaxis(w, 0, -3)[tap[2:]]
    return total


def _window(window: Window, operands: Sequence[Array], shape: tuple[int, ...], value: Value) -> Array:
    x = operands[0]
    real = [(0, size) for size in x.shape]
    padded = [
        (-value(s.before), size + value(s.after)) for s, size in zip(window.slides, x.shape, strict=True)
    ]
    start = 0 if window.kind == "sum" else lowest(x.dtype)
    total, winner, count = np.full(shape, start, _wide(x.dtype)), np.full(shape, -1), np.zeros(shape, int)
    for tap, mesh in _taps(window.slides, value):
        weights = [operands[1][tap]] if window.weighted else []
        term = evaluate(window.term, value, [_read(x, mesh, start), *weights])
        if window.kind == "argmax":
            beats = (winner < 0) | (term > total) | (np.isnan(term) & ~np.isnan(total))
            index = sum(at * value(stride) for at, stride in zip(mesh, window.index_strides, strict=True))
            winner = np.where(beats & _within(mesh, real), index, winner)
        total = total + term if window.kind == "sum" else np.maximum(total, term)
        count += _within(mesh, padded if window.counts_padding else real)
    return evaluate(window.result, value, operands, [winner if window.kind == "argmax" else total], count)
