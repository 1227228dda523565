"""Joins products that share an operand, as those for a transformer's queries, keys and values do."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ..ir.dtypes import FLOAT32
from ..ir.expressions import operand, total
from ..ir.formulas import spelling
from ..ir.graph import Graph, Node, joined_origins, readers, sole_writers
from ..ir.primitives import Matmul
from ..ir.sizes import Size, divisible, is_fixed, same
from ..ir.views import Buffer, View
from .convolutions import affine_forms


def _families(graph: Graph, kinship: Callable[[Node], object]) -> list[list[Node]]:
    """The products of one matrix with constant ones that could be joined, and are of one kin."""
    reading, makers = readers(graph.nodes), sole_writers(graph)
    families: defaultdict[object, list[Node]] = defaultdict(list)
    for buffer, node in makers.items():
        reads = (view for reader in reading[buffer] for view in reader.operands if view.buffer is buffer)
        if not (isinstance(node.primitive, Matmul) and _has_constant_columns(node)):
            continue
        if all(_stays_in_rows(view, int(node.output.shape[1])) for view in reads):
            families[node.operands[0].identity, kinship(node)].append(node)
    return [family for family in families.values() if len(family) > 1]


def _epilogue(node: Node) -> object:
    return *(view.dtype for view in node.operands), spelling(node.primitive.expressions[0])


def align_siblings(graph: Graph) -> Graph:
    """Where such products differ only in a scale or a bias, give them all both, so that they join."""
    aligned: dict[Node, Node] = {}
    for family in _families(graph, lambda node: node.output.dtype):
        if len(set(map(_epilogue, family))) > 1 and all(alike := list(map(_scaled_and_biased, family))):
            aligned.update((old, new) for old, new in zip(family, alike, strict=True) if new)
    return replace(graph, nodes=tuple(aligned.get(node, node) for node in graph.nodes))


def _scaled_and_biased(node: Node) -> Node | None:
    with np.errstate(all="ignore"):
        *_, form = affine_forms(node).values()
        if form is None or form.slope is None:
            return None
        columns = np.array([np.broadcast_to(part, (1, int(node.output.shape[1]))) for part in form], FLOAT32)
    if not np.isfinite(columns).all():
        return None
    result = (total(FLOAT32) * operand(2, FLOAT32) + operand(3, FLOAT32)).held_as(node.output.dtype)
    constants = (View.constant(part).broadcast(node.output.shape) for part in columns)
    return replace(node, primitive=Matmul(result), operands=(*node.operands[:2], *constants))


def join_siblings(graph: Graph) -> Graph:
    """Products of one matrix with several constant ones become one, which fills a device better."""
    joined: dict[Node, list[Node]] = {}
    moved: dict[Buffer, tuple[View, int]] = {}  # where a sibling's output now lies, and how wide it is
    for first, *others in _families(graph, _epilogue):
        *copies, wide = _side_by_side([first, *others])
        joined |= {first: [*copies, wide], **{other: [] for other in others}}
        start = 0
        for node in first, *others:
            width = int(node.output.shape[1])
            moved[node.output.buffer] = wide.output.narrow(1, start, width), width
            start += width

    def relocated(view: View) -> View:
        if view.buffer not in moved:
            return view
        part, width = moved[view.buffer]
        strides = [s // width * part.strides[0] if divisible(s, width) else s for s in view.strides]
        return View(part.buffer, view.shape, tuple(strides), part.offset + view.offset)

    nodes = (new for node in graph.nodes for new in joined.get(node, [node]))
    return replace(graph, nodes=tuple(replace(n, operands=tuple(map(relocated, n.operands))) for n in nodes))


def _has_constant_columns(node: Node) -> bool:
    output, (_, right, *extras) = node.output, node.operands
    if output.rank != 2 or not output.is_dense or right.data is None or same(output.size, 0):
        return False
    if any(view.buffer.stays_packed for view in (right, *extras)):
        return False
    return all(view.repeats_along(0) and view.select(0, 0).data is not None for view in extras)


def _stays_in_rows(view: View, width: int) -> bool:
    """Whether each axis of a view of a matrix moves either by whole rows, or within the first row."""
    within = [
        (size, stride)
        for size, stride in zip(view.shape, view.strides, strict=True)
        if not divisible(stride, width)
    ]
    reach: Size = view.offset + sum((size - 1) * stride for size, stride in within)
    return (
        is_fixed(reach, view.offset, *(s for _, s in within))
        and all(s > 0 for _, s in within)
        and reach < width
    )


def _side_by_side(family: Sequence[Node]) -> list[Node]:
    """Copies of the constants, and then the product. Prepacking runs those, and keeps only what it packs."""
    first, copies = family[0], []

    def constant(views: Sequence[View]) -> View:
        widths = [int(view.shape[-1]) for view in views]
        wide = View.new([*views[0].shape[:-1], sum(widths)], views[0].dtype)
        for node, view, width, end in zip(family, views, widths, accumulate(widths), strict=True):
            copies.append(node.copy(view, wide.narrow(-1, end - width, width)))
        return wide

    _, rights, *extras = zip(*(node.operands for node in family), strict=True)
    right = constant(rights)
    output = View.new([first.output.shape[0], right.shape[1]], first.output.dtype)
    columns = [constant([view.select(0, 0) for view in views]).broadcast(output.shape) for views in extras]
    operands = first.operands[0], right, *columns
    return [*copies, Node(first.primitive, operands, output, joined_origins(family))]
