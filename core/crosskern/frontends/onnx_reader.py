"""Reads an ONNX model's graphs into plain data, and collects all that is unsupported in them."""

import graphlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from ..definitions.operator import Arguments, at_opset
from ..ir.errors import Error, InvalidArgument, Unsupported, blamed_on
from ..runtime.support import Refusal, summary
from .onnx_atan2 import mend_atan2
from .onnx_body import Action, Body, Call, Defined, FirstOutputs
from .onnx_control import IGNORED_BREAK, BatchedScan, If, Loop, Scan, SequenceMap
from .onnx_file import parse, subgraphs
from .onnx_functions import CustomOp, Inlined, Standard, checked_custom_ops, has_body, instantiated
from .onnx_header import header_of
from .onnx_network import Network
from .onnx_nodes import checked_schema, contributed, defined
from .onnx_packing import add_constants
from .onnx_values import as_stored, constant_of, declared_spec, input_type, snake, value_of
from .onnx_weights import Weights

MOST_NESTED = 32  # subgraphs and functions
MOST_NODES = 1_000_000  # with each use of a function counted in full
CONTROL_FLOW: dict[str, Callable[..., Action]] = {
    "If": If,
    "Loop": Loop,
    "Scan": Scan,
    "SequenceMap": SequenceMap,
}


def read_network(source: object, custom_ops: object, heeds_breaks: bool) -> tuple[Network, list[str]]:
    """With what to warn of. `heeds_breaks` ends a Loop without `cond` as ONNX Runtime does."""
    customs = checked_custom_ops({} if custom_ops is None else custom_ops)
    model, weights = parse(source)
    functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
    reader = _Reader(_opset(model.opset_import, 0), functions, customs, weights, heeds_breaks)
    body, types, findings = reader.body(model.graph), {}, reader.findings
    required = dict(body.inputs)
    for info in model.graph.input:
        if info.name in types:
            raise InvalidArgument(f"the input {info.name!r} is defined twice")
        with reader.noting(f"input {info.name!r}") if info.name in required else suppress(Error):
            types[info.name] = input_type(info)
    for branch, nodes in findings.branches:
        branch.is_most_of_the_model = nodes >= 3 * (findings.nodes - nodes)
    return Network(body, types, header_of(model, set(required)), findings.refusals), summary(
        findings.warnings
    )


def _read_standard(graph: onnx.GraphProto, opset: int, label: str) -> Body:
    reader = _Reader(opset, label=label)
    body = reader.body(graph)
    if refusals := reader.findings.refusals:
        raise Unsupported(refusals[0].reason)
    return body


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return max((entry.version for entry in imports if not _domain(entry.domain)), default=default)


@dataclass
class _Findings:
    """Of all of a model's readers."""

    nodes: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    warnings: list[Refusal] = field(default_factory=list)
    branches: list[tuple[If, int]] = field(default_factory=list)  # each with the number of nodes in it


@dataclass(frozen=True)
class _Reader:
    opset: int
    functions: dict[tuple[str, str, str], onnx.FunctionProto] = field(default_factory=dict)
    custom_ops: dict[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)
    heeds_breaks: bool = False
    label: str = ""  # for every node, where the user wrote none of them
    within: tuple[str, ...] = ()  # the labels of the nodes around
    findings: _Findings = field(default_factory=_Findings)

    @contextmanager
    def noting(self, culprit: str) -> Iterator[None]:
        try:
            with blamed_on(culprit):
                yield
        except _TooLarge:
            raise
        except Unsupported as error:
            self.findings.refusals.append(Refusal.of(culprit, error))

    def body(self, graph: onnx.GraphProto, outer: Collection[str] = ()) -> Body:
        self.findings.nodes += len(graph.node) + 1
        if self.findings.nodes > MOST_NODES or len(self.within) > MOST_NESTED:
            raise _TooLarge(
                f"the limits are {MOST_NODES:,} nodes, in graphs and functions {MOST_NESTED} deep"
            )
        initializers = _initializers(graph)
        inputs = [(info.name, declared_spec(info)) for info in graph.input if info.name not in initializers]
        body = Body(inputs, [(info.name, declared_spec(info)) for info in graph.output])
        needs = list(map(_needs, graph.node))
        used = {*dict(body.outputs), *itertools.chain(*needs)}  # any other constant may be of any type
        stored = {}
        for name in filter(used.__contains__, initializers):
            with self.noting(f"initializer {name!r}"):
                stored[name] = as_stored(initializers[name], self.weights)
        for number in _running_order(graph, needs, {*initializers, *dict(inputs)}, outer):
            node = graph.node[number]
            label = self.label or " in ".join([label_of(node, number), *self.within[-1:]])
            if node.op_type != "Constant" or node.domain or not used.isdisjoint(node.output):
                with self.noting(label):
                    self._add(body, node, label)
        if not self.within:  # the last to need them, and a weight that is rearranged must be able to go
            self.weights.clear()
        add_constants(body, stored, {info.name for info in graph.input})
        mend_atan2(body)
        return body

    def _add(self, body: Body, node: onnx.NodeProto, label: str) -> None:
        domain, inner = _domain(node.domain), replace(self, within=(*self.within, label))
        outputs, named = list(node.output), list(filter(None, node.output))
        action: Action
        refused = len(self.findings.refusals)
        if function := self.custom_ops.get((domain, node.op_type)):
            action = CustomOp(function, self._attributes(node), len(outputs))
            action.require_takes(len(node.input))
        elif local := self.functions.get((domain, node.op_type, node.overload)):
            inner = replace(inner, opset=_opset(local.opset_import, self.opset))
            action, outputs = Inlined(inner.body(instantiated(local, node, local.attribute_proto))), named
        elif operator := contributed(domain, node.op_type, self.opset):
            action = FirstOutputs(Defined(operator, self._attributes(node)), len(outputs))
        elif domain == "com.microsoft.nchwc":
            raise Unsupported(
                "ONNX Runtime's ORT_ENABLE_ALL wrote it, in a blocked layout for one processor; "
                "load the original model, or one that was saved at ORT_ENABLE_EXTENDED"
            )
        elif domain:
            raise Unsupported(
                f"it is not supported; give a function for '{domain}::{node.op_type}' in custom_ops"
            )
        else:
            schema, attributes = (
                checked_schema(node, self.opset, node.op_type in CONTROL_FLOW),
                self._attributes(node),
            )
            if node.op_type == "Constant":
                body.constants[node.output[0]] = constant_of(attributes)
                return
            if node.op_type in CONTROL_FLOW:
                action = inner._control(node, attributes)
            elif operator := at_opset(node.op_type, self.opset):
                action, outputs = defined(node, schema, operator, attributes)
            elif has_body(schema) and not subgraphs(node):
                copy = onnx.NodeProto.FromString(node.SerializeToString())  # which keeps no model alive
                action, outputs = Standard(copy, self.opset, _read_standard), named
            else:
                raise Unsupported("the operator is not supported")
        if len(self.findings.refusals) == refused:  # or else a node inside it is missing
            body.calls.append(
                Call(label, action, tuple(node.input), tuple(outputs), tuple(_outer_names(node)))
            )

    def _attributes(self, node: onnx.NodeProto) -> Arguments:
        return {snake(attribute.name): value_of(attribute, self.weights) for attribute in node.attribute}

    def _control(self, node: onnx.NodeProto, attributes: Arguments) -> Action:
        outer, findings = set(_outer_names(node)), self.findings
        before = findings.nodes
        for name, value in attributes.items():
            attributes[name] = self.body(value, outer) if isinstance(value, onnx.GraphProto) else value
        if node.op_type != "Scan" or self.opset > 8:
            action = CONTROL_FLOW[node.op_type](**attributes)
            if isinstance(action, If):
                findings.branches.append((action, findings.nodes - before))
            if isinstance(action, Loop) and action.ignores_a_break(node.input):
                if self.heeds_breaks:
                    return replace(action, heeds_breaks=True)
                findings.warnings.append(Refusal(self.within[-1], IGNORED_BREAK))
            return action
        if node.input[0]:
            raise Unsupported("sequence_lens is not supported")
        return BatchedScan(**attributes)


class _TooLarge(Unsupported):
    """It ends the reading at once."""


def _initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    return {**{t.name: t for t in graph.initializer}, **{t.values.name: t for t in graph.sparse_initializer}}


def _needs(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *_outer_names(node)]


def label_of(node: onnx.NodeProto, number: int) -> str:
    """With the name as it is, for JSON. Whatever prints a label makes it `printable`."""
    return f"{node.op_type} node '{node.name}'" if node.name else f"{node.op_type} node #{number}"


def _outer_names(node: onnx.NodeProto) -> list[str]:
    """The tensors that its subgraphs use and do not define."""
    found: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {
            *_initializers(graph),
            *(i.name for i in graph.input),
            *(o for n in graph.node for o in n.output),
        }
        used = (*(name for inner in graph.node for name in _needs(inner)), *(o.name for o in graph.output))
        found |= dict.fromkeys(name for name in used if name not in own)
    return list(found)


def _running_order(
    graph: onnx.GraphProto, used: list[list[str]], given: set[str], outer: Collection[str]
) -> list[int]:
    makers: dict[str, int] = {}
    for number, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if name in given or name in makers:
                raise InvalidArgument(f"the tensor {name!r} is defined twice")
            makers[name] = number
    for name in (*(name for names in used for name in names), *(info.name for info in graph.output)):
        if name not in makers and name not in given and name not in outer:
            raise InvalidArgument(
                f"the tensor {name!r} is used, but no input, initializer or node defines it"
            )
    needs = {number: [makers[name] for name in names if name in makers] for number, names in enumerate(used)}
    if all(maker < number for number, earlier in needs.items() for maker in earlier):
        return list(needs)  # the file's own order tends to keep the fewest tensors alive
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise InvalidArgument(f"the graph has a cycle, through the nodes numbered {error.args[1]}") from None
