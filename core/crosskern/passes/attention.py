"""Attention as one node where the backend has a kernel for it, and as three where it has none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..ir.expressions import operand, select, total
from ..ir.formulas import spelling
from ..ir.graph import Graph, Node, joined_origins, readers, sole_writers
from ..ir.lowering import restaged
from ..ir.primitives import Attention, Map, Matmul, Softmax
from ..ir.sizes import key, product, same
from ..ir.views import View, transfer

HasKernel: TypeAlias = Callable[[Node], bool]

_MOST_SCORES = 2**24


def has_large_scores(node: Node) -> bool:
    """Strict math holds an Attention's scores in memory, unless they are too many."""
    return product(node.output.shape[:-1]) * node.operands[1].shape[-1] > _MOST_SCORES


def decompose_attention(graph: Graph, has_kernel: HasKernel) -> Graph:
    """Each Attention without a kernel becomes a product, a softmax and a product."""

    def decomposed(node: Node) -> Iterator[Node]:
        attention = node.primitive
        if not isinstance(attention, Attention) or has_kernel(node):
            yield node
            return
        assert attention.zeroed != "nan", "only `fuse_attention` makes those, and only for a kernel"
        (*scored, values), dtype = node.operands, attention.score.dtype
        scores, weights = (View.new([*node.output.shape[:-1], values.shape[-2]], dtype) for _ in range(2))
        yield Node(Matmul(attention.score), tuple(scored), scores, node.origins)
        yield Node(Softmax.of(dtype, attention.zeroed == "masked"), (scores,), weights, node.origins)
        if values.dtype != dtype:  # weights in float16 would cost an ulp
            values = yield from restaged(node, values, dtype, node.output.rank - 2)
        yield Node(Matmul(total(dtype).cast(node.output.dtype)), (weights, values), node.output, node.origins)

    return replace(graph, nodes=tuple(new for node in graph.nodes for new in decomposed(node)))


def elide_attention_copies(graph: Graph, has_kernel: HasKernel) -> Graph:
    """An Attention whose result is only copied, as to merge its heads, writes where that copy would."""
    reading, makers = readers(graph.nodes), sole_writers(graph)
    changed: dict[Node, Sequence[Node]] = {}
    for buffer, node in makers.items():
        if not isinstance(node.primitive, Attention) or len(reading[buffer]) != 1:
            continue
        [copy] = reading[buffer]
        if not (isinstance(copy.primitive, Map) and copy.primitive.result.op == "operand"):
            continue
        read = copy.operands[copy.primitive.result.value]
        is_whole = read.buffer is buffer and read.is_whole and node.output.is_whole
        output = transfer(copy.output, read, node.output) if is_whole else None
        if output and same(output.strides[-1], 1):  # kernels store whole vectors
            direct = replace(node, output=output, origins=joined_origins([node, copy]))
            if has_kernel(direct):
                changed |= {node: (), copy: (direct,)}
    return _with_changes(graph, changed)


def _with_changes(graph: Graph, changed: dict[Node, Sequence[Node]]) -> Graph:
    return replace(graph, nodes=tuple(new for node in graph.nodes for new in changed.get(node, [node])))


def fuse_attention(graph: Graph, has_kernel: HasKernel) -> Graph:
    """A product, a softmax and a product become one node, whose scores never reach memory.

    PyTorch's exporters turn the softmax's NaNs into zeros on the way, and that is taken in too.
    """
    reading, makers = readers(graph.nodes), sole_writers(graph)

    def feeder(node: Node | None) -> Node | None:
        """The writer of the node's first operand, if no other node reads that and both have the same rows."""
        maker = makers.get(node.operands[0].buffer) if node else None
        if not node or not maker or reading[maker.output.buffer] != {node}:
            return None
        read, written = node.operands[0], maker.output
        is_same = read.rank > 0 and written.rank > 0 and same(read.shape[-1], written.shape[-1])
        is_once = _zeroes_nan(node) or sum(view.buffer is read.buffer for view in node.operands) == 1
        return maker if is_same and is_once and read.is_dense and written.is_dense else None

    changed: dict[Node, Sequence[Node]] = {}
    for node in graph.nodes:
        if not isinstance(node.primitive, Matmul):
            continue
        weights = feeder(node)
        guards = [weights] if weights and _zeroes_nan(weights) else []
        softmax = feeder(weights) if guards else weights
        if not (softmax and isinstance(softmax.primitive, Softmax)):
            continue
        scores = feeder(softmax)
        if not (scores and isinstance(scores.primitive, Matmul)) or scores in changed:
            continue
        if list(map(key, scores.output.shape)) != list(map(key, node.operands[0].shape)):
            continue
        attention = Attention(scores.primitive.result)
        if guards or softmax.primitive.zeroes_masked:
            attention = replace(attention, zeroed="nan" if guards else "masked")
        output, epilogue = _without_epilogue(node)
        origins = joined_origins([scores, softmax, *guards, node])
        fused = Node(attention, (*scores.operands, node.operands[1]), output, origins)
        if has_kernel(fused):
            changed |= {**dict.fromkeys([scores, softmax, *guards], ()), node: (fused, *epilogue)}
    return _with_changes(graph, changed)


def _zeroes_nan(node: Node) -> bool:
    """Whether it is `where(isnan(x), 0, x)`. A softmax with one NaN is NaN all along that row."""
    if not isinstance(node.primitive, Map) or len({view.buffer for view in node.operands}) != 1:
        return False
    x = operand(0, node.operands[0].dtype)
    result, guard = node.primitive.result.with_operands(lambda _: x), select(x.is_nan(), x.like(0), x)
    return all(view.is_dense for view in node.operands) and spelling(result) == spelling(guard)


def _without_epilogue(node: Node) -> tuple[View, list[Node]]:
    """Where the bare product goes, and what must then be done to it."""
    assert isinstance(node.primitive, Matmul)
    result, output = node.primitive.result, node.output
    if result.op == "total":
        return output, []
    bare = View.new(output.shape, next((e.dtype for e in result.walk() if e.op == "total"), output.dtype))
    shifted = result.with_operands(lambda i: operand(i - 1, node.operands[i].dtype))
    epilogue = shifted.fold(
        lambda e, *arguments: operand(0, bare.dtype) if e.op == "total" else replace(e, arguments=arguments)
    )
    return bare, [Node(Map(epilogue), (bare, *node.operands[2:]), output, node.origins)]
