"""Cuts some nodes out of an ONNX model, with the tensors that reach them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..frontends import load
from ..frontends.onnx_file import nested, subgraphs
from ..frontends.onnx_reader import label_of
from ..ir.dtypes import Array


def excerpt(
    model: onnx.ModelProto, feeds: Mapping[str, Array], labels: Collection[str]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The nodes with these labels and those between them, and their inputs as `reference` computes them."""
    nodes = list(model.graph.node)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    weights = *model.graph.initializer, *(sparse.values for sparse in model.graph.sparse_initializer)
    known = {*makers, *feeds, *(tensor.name for tensor in weights)}
    needs = [[name for name in _mentioned(node) if name in known] for node in nodes]
    before = {number: {makers[n] for n in names if n in makers} for number, names in enumerate(needs)}
    after: dict[int, set[int]] = defaultdict(set)
    for number, earlier in before.items():
        for other in earlier:
            after[other].add(number)

    def is_named(own: str) -> bool:
        return any(label == own or label.endswith(f" in {own}") for label in labels)

    # Where no node is to blame alone, all are kept.
    named = [n for n, node in enumerate(nodes) if is_named(label_of(node, n))] or list(range(len(nodes)))
    kept = sorted(_reached(named, before) & _reached(named, after))
    varying = _reached((n for n, names in enumerate(needs) if not feeds.keys().isdisjoint(names)), after)
    used = dict.fromkeys(name for number in kept for name in needs[number])
    made = [name for number in kept for name in nodes[number].output if name]
    arriving = [name for name in used if name not in made]

    wanted = {output.name for output in model.graph.output}
    wanted.update(name for number in set(range(len(nodes))).difference(kept) for name in needs[number])
    leaving = [name for name in made if name in wanted]
    arrays = load(_with_outputs(model, [*arriving, *leaving]), backend="reference").run(feeds)
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):  # a sequence would be cut through
        return model, dict(feeds)
    inputs = {name: arrays[name] for name in arriving if name in feeds or makers.get(name) in varying}

    def declared(name: str, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[name].dtype), shape)

    graph = helper.make_graph(
        [nodes[number] for number in kept],
        "excerpt",
        [declared(name, array.shape) for name, array in inputs.items()],
        [declared(name, [None] * arrays[name].ndim) for name in leaving],  # a size may depend on the values
        [numpy_helper.from_array(arrays[name], name) for name in arriving if name not in inputs],
    )
    return _like(model, graph), inputs


def _mentioned(node: onnx.NodeProto) -> Iterable[str]:
    for inner in nested([node]):
        yield from inner.input
        yield from (output.name for graph in subgraphs(inner) for output in graph.output)


def _reached(start: Iterable[int], edges: Mapping[int, set[int]]) -> set[int]:
    found = frontier = set(start)
    while frontier := {other for number in frontier for other in edges[number]} - found:
        found = found | frontier
    return found


def _like(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(
        graph, opset_imports=model.opset_import, functions=model.functions, ir_version=model.ir_version
    )


def _with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    probe = _like(model, model.graph)
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return probe
