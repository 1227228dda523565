"""Rewrites around convolutions and matrix products."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..ir import pages
from ..ir.dtypes import FLOAT32, Array, working
from ..ir.expressions import Expr, operand, total
from ..ir.graph import MOST_OPERANDS, Graph, Node, needed_for
from ..ir.primitives import Conv, Matmul, Pad, Slide, Window
from ..ir.sizes import is_fixed, same
from ..ir.views import View, transfer
from .fusion import with_result


def fold_pads(graph: Graph) -> Graph:
    """Let a convolution do the zero padding of a Pad before it."""
    pads = {node.output.buffer: node for node in graph.nodes if isinstance(node.primitive, Pad)}

    def folded(node: Node) -> Node:
        pad = pads.get(node.operands[0].buffer) if isinstance(node.primitive, Conv) else None
        return (pad and _with_padding(node, pad)) or node

    return replace(graph, nodes=needed_for(graph.outputs, map(folded, graph.nodes)))


def _with_padding(node: Node, pad: Node) -> Node | None:
    assert isinstance(node.primitive, Conv) and isinstance(pad.primitive, Pad)
    (source, value), padded, x = pad.operands, pad.output, node.operands[0]
    if value.data is None or value.data != 0 or not x.is_whole or same(source.size, 0):
        return None
    unpadded = transfer(replace(source, shape=padded.shape), padded, x)
    if unpadded is None:
        return None
    slides = list(node.primitive.slides)
    for size, stride, before, real in zip(
        padded.shape, padded.strides, pad.primitive.before, source.shape, strict=True
    ):
        if same(size, real):
            continue
        matches = (
            a for a in range(len(slides)) if same(x.shape[2 + a], size) and same(x.strides[2 + a], stride)
        )
        if (axis := next(matches, None)) is None:
            return None  # it pads something other than space
        slide = slides[axis]
        slides[axis] = slide._replace(before=slide.before + before, after=slide.after + size - real - before)
        unpadded = unpadded.narrow(2 + axis, 0, real)
    conv = replace(node.primitive, slides=tuple(slides))
    return Node(conv, (unpadded, *node.operands[1:]), node.output, pad.origins + node.origins)


class _Affine(NamedTuple):
    """`slope * total + intercept`, per output column. With no slope it is a constant."""

    slope: Any
    intercept: Any


def fold_scales(graph: Graph) -> Graph:
    """Move the constant scale of each output channel, such as a batch norm's, into constant weights."""
    with np.errstate(all="ignore"):
        return replace(graph, nodes=tuple(_with_scaled_weights(node) or node for node in graph.nodes))


def _with_scaled_weights(node: Node) -> Node | None:
    primitive = node.primitive
    if not (isinstance(primitive, Conv) or (isinstance(primitive, Matmul) and node.output.rank == 2)):
        return None
    weights = node.operands[1].data
    if weights is None or working(weights.dtype) != FLOAT32:
        return None
    forms = affine_forms(node)
    scaled = [(expr, form) for expr, form in forms.items() if form and form.slope is not None]
    head, (slope, intercept) = scaled[-1]
    columns = (*weights.shape[: node.output.rank - 2], 1, weights.shape[-1])
    slope, intercept = (np.broadcast_to(values, columns).astype(FLOAT32) for values in (slope, intercept))
    if np.all(slope == 1) or not (np.isfinite(slope).all() and np.isfinite(intercept).all()):
        return None
    operands = [*node.operands, *(View.constant(v).broadcast(node.output.shape) for v in (intercept, slope))]
    product = total(FLOAT32)
    if (folded := _scaled(weights, slope)) is None:
        product *= operand(len(operands) - 1, FLOAT32)
    else:
        operands[1] = folded
    biased = (product + operand(len(operands) - 2, FLOAT32)).held_as(head.dtype)
    result = primitive.result.replacing(head, biased)
    rewritten = with_result(replace(node, operands=tuple(operands)), result)
    reads_unscaled = sum(e.op == "total" for e in result.walk()) > 1
    return None if reads_unscaled or len(rewritten.operands) > MOST_OPERANDS else rewritten


def _scaled(weights: Array, slope: Array) -> View | None:
    """None if the weights would overflow, vanish or, as float16, be rounded again."""
    if weights.dtype != FLOAT32:
        return None
    order = np.argsort([-stride for stride in weights.strides], kind="stable")  # keeping it is fastest
    scaled, back = pages.empty([weights.shape[axis] for axis in order], FLOAT32), np.argsort(order).tolist()
    try:
        with np.errstate(under="raise", over="raise"):
            axes = tuple(range(1, 1 + weights.ndim - slope.ndim))
            np.multiply(weights, np.expand_dims(slope, axes), out=scaled.transpose(back))
    except FloatingPointError:
        return None
    pages.note_copy(weights)
    return View.constant(scaled).transpose(back)


def affine_forms(node: Node) -> dict[Expr, _Affine | None]:
    """Of each part of a product's result, in order."""
    forms: dict[Expr, _Affine | None] = {}
    for expr in node.primitive.expressions[0].walk():
        forms[expr] = _affine(node, expr, [forms[argument] for argument in expr.arguments])
    return forms


def _affine(node: Node, expr: Expr, arguments: list[_Affine | None]) -> _Affine | None:
    if working(expr.dtype) != FLOAT32:
        return None
    match expr.op, arguments:
        case "total", []:
            return _Affine(1.0, 0.0)
        case "cast", [form] if expr.dtype == FLOAT32:
            return form
        case "constant", [] if is_fixed(expr.value):
            return _Affine(None, np.float64(expr.value))
        case "operand", [] if node.operands[expr.value].repeats_along(-2):
            data = node.operands[expr.value].select(-2, 0).data if not same(node.output.size, 0) else None
            return None if data is None else _Affine(None, data[..., None, :].astype(np.float64))
        case "add" | "sub", [_Affine(slope, a), _Affine(None, b)]:
            return _Affine(slope, a + b if expr.op == "add" else a - b)
        case "mul" | "div" | "exact_div", [_Affine(slope, a), _Affine(None, b)]:
            factor = b if expr.op == "mul" else 1 / b
            return _Affine(None if slope is None else slope * factor, a * factor)
        case "add" | "mul", [_Affine(None, _), _Affine()]:
            return _affine(node, expr, arguments[::-1])
    return None


def specialise(graph: Graph) -> Graph:
    """A depthwise convolution is a weighted window, and a pointwise one a matrix product."""
    return replace(graph, nodes=tuple(map(_specialised, graph.nodes)))


def _specialised(node: Node) -> Node:
    conv = node.primitive
    if not isinstance(conv, Conv):
        return node
    x, w, *extras = node.operands
    groups, pixels, columns = node.output.shape
    if same(x.shape[-1], 1) and same(columns, 1) and not same(groups, 1):
        slides = (Slide(x.shape[1]), *conv.slides, Slide(groups))

        def channels_last(view: View) -> View:
            return view.select(-1, 0).move(0, -1)

        *extras, output = (
            channels_last(v).split(0, [s.outputs for s in slides[:-1]]) for v in (*extras, node.output)
        )
        window = Window(conv.result, slides, "sum", operand(0, x.dtype) * operand(1, w.dtype), weighted=True)
        return Node(window, (channels_last(x), channels_last(w).insert(0), *extras), output, node.origins)
    if all(slide.is_trivial for slide in conv.slides):
        rows, matrix = x.reshape([groups, pixels, x.shape[-1]]), w.reshape([groups, x.shape[-1], columns])
        if rows and matrix:
            return Node(Matmul(conv.result), (rows, matrix, *extras), node.output, node.origins)
    return node
