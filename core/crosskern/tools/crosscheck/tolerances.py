"""How far from `reference` a right kernel may be, for each element of one step.

Each value carries a bound on its error. An operation is tried at both ends of each argument's bound, so a
cancellation, or a comparison that is nearly a tie, widens the bound just where it happens.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, lowest, working
from ...ir.expressions import Expr
from ...ir.graph import Node
from ...ir.primitives import (
    Attention,
    Blend,
    Conv,
    Map,
    Matmul,
    Primitive,
    QuantizedMatmul,
    Reduce,
    Scan,
    Window,
)
from ...ir.sizes import Bound
from ...ir.views import View
from ...reference.primitives import blended_operands, compute, dequantized
from ...reference.scalars import evaluate, operate

_EXACT = {"neg", "abs", "max", "min", "floor", "ceil", "round", "select", "mod", "bitcast"}
_UNITS = {"add": 1, "sub": 1, "mul": 1, "exact_div": 1, "cast": 1, "div": 3, "sqrt": 3}  # in the last place
_FUNCTION_UNITS = 8
_HALF_EPSILON = 2**-10
_TINY = float(np.finfo(FLOAT32).tiny)
_NONE = np.zeros(())


class Inexact(NamedTuple):
    value: Array
    error: Array = _NONE


class _Inputs(NamedTuple):
    operands: Sequence[Array]
    bound: Bound
    unfused: bool


def tolerance(
    node: Node, operands: Sequence[Array], expected: Array, bound: Bound, *, unfused: bool = False
) -> Array:
    """It broadcasts to the output. Where nothing is rounded, it is 0.

    `unfused` allows for the nodes as they were apart, which rounded each float16 between them.
    """
    with np.errstate(all="ignore"):
        error = _error(node, _Inputs(operands, bound, unfused), expected)
        if expected.dtype == FLOAT16:  # storing it rounds once more
            error = error + (error > 0) * _half_rounding(expected)
        return np.where(np.isnan(error), 0, error)


def _error(node: Node, inputs: _Inputs, expected: Array) -> Array:
    operands, bound, _ = inputs

    def wide(primitive: Primitive, arrays: Sequence[Array] = operands) -> Array:
        return compute(replace(node, primitive=primitive, output=output), arrays, bound)

    output = View.new(node.output.shape, FLOAT64)
    match node.primitive:
        case Map(result):
            return _evaluated(result, inputs).error
        case Blend(result):
            return _evaluated(result, inputs._replace(operands=blended_operands(node, operands))).error
        case Matmul(result) | Conv(result) | Window(result) as primitive:
            leaves = {expr.op: expr for expr in result.walk()}
            count = wide(replace(primitive, result=leaves["count"])) if "count" in leaves else None
            if "total" not in leaves or leaves["total"].dtype.kind != "f":
                return _after_exact_total(node, primitive, leaves.get("total"), inputs, count)
            bare = replace(primitive, result=leaves["total"])
            total = wide(bare).astype(working(bare.result.dtype))
            if isinstance(bare, Window):
                terms = math.prod(slide.taps for slide in bare.slides)
                if bare.kind != "sum":
                    return _evaluated(result, inputs, [Inexact(total)], count).error
                bare = replace(bare, term=abs(bare.term))
            else:
                terms = math.prod(operands[1].shape[1 if isinstance(bare, Conv) else -2 : -1])
            factors = [abs(array) for array in operands[: bare.own]]
            sizes = wide(bare, factors)
            flushed = np.asarray(terms * _TINY)  # what is lost if subnormal numbers count as zero
            if any(map(np.any, subnormal := [(f > 0) & (f < _TINY) for f in factors])):
                normal = (np.where(mask, 0, factor) for mask, factor in zip(subnormal, factors, strict=True))
                flushed = flushed + _size(sizes - wide(bare, list(normal)))
            if isinstance(bare, Conv):  # Winograd mixes neighbouring outputs
                sizes = sizes + _size(sizes).mean(-2, keepdims=True)
            return _evaluated(
                result, inputs, [Inexact(total, of_sum(total, sizes, terms) + flushed)], count
            ).error
        case QuantizedMatmul(result) as product:
            return _evaluated(result, inputs, [_of_quantized(product, operands)]).error
        case Reduce(folds, result):
            totals: list[Inexact] = []
            for kind, term in folds:
                found = _evaluated(term, inputs, totals)
                totals.append(_folded(kind, *(np.broadcast_to(part, operands[0].shape) for part in found)))
            return _evaluated(result, inputs, totals).error
        case Attention(score):
            return _of_attention(score, inputs)
        case Scan(kind) if expected.dtype.kind == "f":
            total, length = expected.astype(working(expected.dtype)), expected.shape[-1]
            if kind == "product":
                return _rounding(total, length)
            return of_sum(total, _size(operands[0]).cumsum(-1), length)
    return _NONE


def _after_exact_total(
    node: Node,
    primitive: Matmul | Conv | Window,
    total: Expr | None,
    inputs: _Inputs,
    count: Array | None,
) -> Array:
    totals = []
    if total is not None:
        output = View.new(node.output.shape, total.dtype)
        bare = replace(node, primitive=replace(primitive, result=total), output=output)
        totals = [Inexact(compute(bare, inputs.operands, inputs.bound))]
    return _evaluated(primitive.result, inputs, totals, count).error


def _size(values: Array) -> Array:
    """What is not finite has no rounding error."""
    sizes: Array = np.nan_to_num(abs(values.astype(FLOAT64)), posinf=0)
    return sizes


def _epsilon(dtype: DType) -> float:
    return float(np.finfo(working(dtype)).eps)


def _rounding(values: Array, units: Array | float) -> Array:
    """A GPU may also flush what is subnormal."""
    error: Array = _size(values) * _epsilon(values.dtype) * units + _TINY
    return error


def _half_rounding(values: Array) -> Array:
    limits = np.finfo(FLOAT16)
    return _size(values) * float(limits.eps) + float(limits.tiny)


def of_sum(total: Array, sizes: Array, terms: int) -> Array:
    """Roundings mostly cancel, and grow as a square root. Those of equal terms all go one way."""
    error: Array = _epsilon(total.dtype) * (4 + math.sqrt(terms)) * _size(sizes) + _rounding(total, terms / 4)
    return error


def _folded(kind: str, terms: Array, errors: Array) -> Inexact:
    length, is_float = terms.shape[-1], terms.dtype.kind == "f"
    if kind == "max":
        total = terms.max(-1, keepdims=True, initial=lowest(terms.dtype))
        contends = terms + errors >= total
        return Inexact(total, np.where(contends, errors, 0).max(-1, keepdims=True, initial=0))
    fold = np.add if kind == "sum" else np.multiply
    total = fold.reduce(terms, -1, FLOAT64 if is_float else terms.dtype, keepdims=True).astype(terms.dtype)
    if kind == "sum":
        own = of_sum(total, _size(terms).sum(-1, keepdims=True), length) if is_float else 0
        return Inexact(total, errors.sum(-1, keepdims=True) + own)
    inherited = _size(total) * np.nansum(np.where(terms != 0, errors / abs(terms), 0), -1, keepdims=True)
    return Inexact(total, inherited + (_rounding(total, length) if is_float else 0))


def _of_quantized(product: QuantizedMatmul, operands: Sequence[Array]) -> Inexact:
    left, block = operands[0].astype(FLOAT64), operands[1].shape[2] * 8 // product.bits
    depth = left.shape[1]
    steps = np.zeros_like(left)
    if product.may_round and depth:
        largest = np.maximum.reduceat(_size(left), np.arange(0, depth, block), 1)
        steps = np.repeat(largest / 127, block, 1)[:, :depth]
    if operands[0].dtype == FLOAT16:  # matrix units round the weights, which comes to the same as this
        steps = steps + _size(left) * _HALF_EPSILON
    parts = [
        (
            left @ weights,
            abs(left) @ abs(weights),
            np.sqrt(steps**2 @ _size(weights) ** 2),
            steps @ _size(weights),
        )
        for weights in dequantized(operands, product.bits)
    ]
    exact, sizes, spread, worst = (np.concatenate(part, 1) for part in zip(*parts, strict=True))
    # Roundings to a step mostly cancel: twice their spread is seven standard deviations.
    rounded, total = np.minimum(2 * spread, worst / 2), exact.astype(FLOAT32)
    return Inexact(total, of_sum(total, sizes, depth) + rounded)


def _of_attention(score: Expr, inputs: _Inputs) -> Array:
    operands = inputs.operands
    queries, keys, values = (operands[n].astype(FLOAT64) for n in (0, 1, -1))
    products = (queries @ keys).astype(working(operands[0].dtype))
    total = Inexact(products, of_sum(products, abs(queries) @ abs(keys), keys.shape[-2]))
    scores, errors = _evaluated(score, inputs, [total])
    below = scores.astype(FLOAT64) - scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(below) / np.exp(below).sum(-1, keepdims=True)
    doubts = np.where(
        weights > 0, weights * (errors + _epsilon(scores.dtype) * (_FUNCTION_UNITS - 3 * below)), 0
    )
    if operands[-1].dtype == FLOAT16:  # matrix units take the weights as float16 too
        doubts += weights * _HALF_EPSILON / 2
    sizes = weights @ abs(values)
    summing = of_sum((weights @ values).astype(scores.dtype), sizes, keys.shape[-1])
    error: Array = doubts @ _size(values) + doubts.sum(-1, keepdims=True) * _size(sizes) + 2 * summing
    return error


def _evaluated(
    root: Expr,
    inputs: _Inputs,
    totals: Sequence[Inexact] = (),
    count: Array | None = None,
) -> Inexact:
    def step(expr: Expr, *arguments: Inexact) -> Inexact:
        if expr.op == "total":
            total = totals[expr.value]
            return Inexact(np.asarray(total.value, working(expr.dtype)), total.error)
        if not arguments:
            return Inexact(evaluate(expr, inputs.bound, inputs.operands, count=count))
        values = [argument.value for argument in arguments]
        result = operate(expr, *values)
        error = _of_choice(*arguments) if expr.op == "select" else _inherited(expr, arguments, result)
        if result.dtype.kind == "f" and expr.op not in _EXACT:
            units: Array | float = _UNITS.get(expr.op, _FUNCTION_UNITS)
            if expr.op in ("exp", "expm1", "pow"):  # a GPU rounds the exponent first
                units = units + 2 * np.nan_to_num(abs(np.log(_size(result))), posinf=0)
            error = error + _rounding(result, units)
        return Inexact(result, error)

    def rounding_halves(expr: Expr, *arguments: Inexact) -> Inexact:
        value, error = step(expr, *arguments)
        was_stored = expr.dtype == FLOAT16 and expr.op not in ("operand", "constant")
        return Inexact(value, error + _half_rounding(value) if was_stored else error)

    return root.fold_sparingly(rounding_halves if inputs.unfused else step)


def _of_choice(condition: Inexact, a: Inexact, b: Inexact) -> Array:
    either = _distance(a.value, b.value) + np.maximum(a.error, b.error)
    return np.where(condition.error > 0, either, np.where(condition.value, a.error, b.error))


def _inherited(expr: Expr, arguments: Sequence[Inexact], result: Array) -> Array:
    """It is infinite at a pole, where a rounding decides whether the result is finite."""
    values, error = [argument.value for argument in arguments], _NONE
    for number, argument in enumerate(arguments):
        if argument.error.any():
            ends = (operate(expr, *values[:number], end, *values[number + 1 :]) for end in _ends(argument))
            low, high = (_distance(end, result) for end in ends)
            error = error + np.where(np.isinf(argument.error), np.inf, np.maximum(low, high))
    return error


def _distance(a: Array, b: Array) -> Array:
    apart = np.fmax(abs(a.astype(FLOAT64) - b), 0)
    return np.where(np.isfinite(a) != np.isfinite(b), np.inf, apart)


def _ends(inexact: Inexact) -> tuple[Array, Array]:
    value, error = inexact
    if value.dtype.kind == "b":
        return value, value ^ (error > 0)
    reach = np.minimum(error, 2**31 - 1) if value.dtype.kind != "f" else error
    return value - reach.astype(value.dtype), value + reach.astype(value.dtype)
