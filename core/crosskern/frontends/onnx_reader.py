"""Reads an ONNX model's graphs into plain data, and collects all that is unsupported in them."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from ..definitions.operator import Arguments, Operator, at_opset
from ..definitions.parameters import TYPE
from ..ir.errors import InvalidArgument, Unsupported, blamed_on
from .onnx_body import Action, Body, Call, Defined
from .onnx_control import BatchedScan, If, Loop, Scan
from .onnx_file import parse, subgraphs
from .onnx_functions import Custom, Inlined, Standard, checked_custom_ops, has_body, instantiated
from .onnx_network import Network
from .onnx_values import array_of, constant_of, declared_spec, dtype_of, element_type, snake, value_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MOST_NESTED = 32  # subgraphs and functions
MOST_NODES = 1_000_000  # with each use of a function counted in full
CONTROL_FLOW: dict[str, Callable[..., Action]] = {"If": If, "Loop": Loop, "Scan": Scan}

_PLAIN = {
    onnx.AttributeProto.AttributeType.Value(kind + plural)
    for kind in ("INT", "FLOAT", "STRING")
    for plural in ("", "S")
}
_IMMATERIAL = "saturate", "round_mode", "momentum"  # they concern only the 8-bit floats, or training


def read_network(source: object, custom_ops: object) -> Network:
    customs, model = checked_custom_ops({} if custom_ops is None else custom_ops), parse(source)
    functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
    reader = _Reader(_opset(model.opset_import, 0), functions, customs)
    body, types = reader.body(model.graph), {}
    for info in model.graph.input:
        if info.name in types:
            raise InvalidArgument(f"the input {info.name!r} is defined twice")
        if info.name not in body.constants:
            with reader.noting(f"input {info.name!r}"):
                types[info.name] = element_type(info)
    return Network(body, types, reader.refusals)


def _read_standard(graph: onnx.GraphProto, opset: int, label: str) -> Body:
    reader = _Reader(opset, label=label)
    body = reader.body(graph)
    if reader.refusals:
        raise Unsupported(reader.refusals[0])
    return body


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return next((entry.version for entry in imports if not _domain(entry.domain)), default)


@dataclass(frozen=True)
class _Reader:
    opset: int
    functions: dict[tuple[str, str, str], onnx.FunctionProto] = field(default_factory=dict)
    custom_ops: dict[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)
    label: str = ""  # for every node, where the user wrote none of them
    within: tuple[str, ...] = ()  # the labels of the nodes around
    refusals: list[str] = field(default_factory=list)
    counted: list[int] = field(default_factory=lambda: [0])  # the nodes that all of a model's readers met

    @contextmanager
    def noting(self, culprit: str) -> Iterator[None]:
        try:
            with blamed_on(culprit):
                yield
        except _TooLarge:
            raise
        except Unsupported as error:
            self.refusals.append(str(error))

    def body(self, graph: onnx.GraphProto, outer: Collection[str] = ()) -> Body:
        self.counted[0] += len(graph.node) + 1
        if self.counted[0] > MOST_NODES or len(self.within) > MOST_NESTED:
            raise _TooLarge(
                f"the limits are {MOST_NODES:,} nodes, in graphs and functions {MOST_NESTED} deep"
            )
        initializers = _initializers(graph)
        inputs = [(info.name, declared_spec(info)) for info in graph.input if info.name not in initializers]
        body = Body(inputs, [(info.name, declared_spec(info)) for info in graph.output])
        for name, tensor in initializers.items():
            with self.noting(f"initializer {name!r}"):
                body.constants[name] = array_of(tensor)
        for number in _running_order(graph, {*initializers, *dict(inputs)}, outer):
            node = graph.node[number]
            label = self.label or " in ".join([label_of(node, number), *self.within[-1:]])
            with self.noting(label):
                self._add(body, node, label)
        return body

    def _add(self, body: Body, node: onnx.NodeProto, label: str) -> None:
        domain, inner = _domain(node.domain), replace(self, within=(*self.within, label))
        outputs, named = list(node.output), list(filter(None, node.output))
        action: Action
        refused = len(self.refusals)
        if function := self.custom_ops.get((domain, node.op_type)):
            action = Custom(function, _attributes(node), len(outputs))
            action.require_takes(len(node.input))
        elif local := self.functions.get((domain, node.op_type, node.overload)):
            inner = replace(inner, opset=_opset(local.opset_import, self.opset))
            action, outputs = Inlined(inner.body(instantiated(local, node, local.attribute_proto))), named
        elif domain:
            raise Unsupported(
                f"it is not supported; give a function for '{domain}::{node.op_type}' in custom_ops"
            )
        else:
            schema, attributes = _checked_schema(node, self.opset), _attributes(node)
            if node.op_type == "Constant":
                body.constants[node.output[0]] = constant_of(attributes)
                return
            if node.op_type in CONTROL_FLOW:
                action = inner._control(node, attributes)
            elif operator := at_opset(node.op_type, self.opset):
                action, outputs = _defined(node, schema, operator, attributes)
            elif has_body(schema) and not subgraphs(node):
                copy = onnx.NodeProto.FromString(node.SerializeToString())  # which keeps no model alive
                action, outputs = Standard(copy, self.opset, _read_standard), named
            else:
                raise Unsupported("the operator is not supported")
        if len(self.refusals) == refused:  # or else a node inside it is missing
            body.calls.append(
                Call(label, action, tuple(node.input), tuple(outputs), tuple(_outer_names(node)))
            )

    def _control(self, node: onnx.NodeProto, attributes: Arguments) -> Action:
        outer = _outer_names(node)
        for name, value in attributes.items():
            attributes[name] = self.body(value, outer) if isinstance(value, onnx.GraphProto) else value
        if node.op_type != "Scan" or self.opset > 8:
            return CONTROL_FLOW[node.op_type](**attributes)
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


def _running_order(graph: onnx.GraphProto, given: set[str], outer: Collection[str]) -> list[int]:
    makers: dict[str, int] = {}
    for number, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if name in given or name in makers:
                raise InvalidArgument(f"the tensor {name!r} is defined twice")
            makers[name] = number
    used = list(map(_needs, graph.node))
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


def _attributes(node: onnx.NodeProto) -> Arguments:
    return {snake(attribute.name): value_of(attribute) for attribute in node.attribute}


def _checked_schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema:
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if opset <= newest and not onnx.defs.has(node.op_type, max(opset, 0), ""):
        raise Unsupported(f"there is no such operator at the model's opset, {opset}; give one in custom_ops")
    schema = onnx.defs.get_schema(node.op_type, opset, "") if opset <= newest else None
    # An older model is fine as long as the operator had not changed by the oldest opset.
    if (
        not schema
        or schema.since_version != onnx.defs.get_schema(node.op_type, max(opset, OLDEST_OPSET)).since_version
    ):
        raise Unsupported(f"opset {opset} is not supported; expected {OLDEST_OPSET} to {newest}")
    formals: dict[str, Any] = schema.attributes
    given = {attribute.name: attribute for attribute in node.attribute}
    for name, attribute in given.items():
        if name not in formals:
            raise InvalidArgument(f"it has an attribute {name!r}; expected only {sorted(formals)}")
        # A definition checks its own numbers and texts.
        is_checked_later = node.op_type not in CONTROL_FLOW and attribute.type in _PLAIN
        if not is_checked_later and attribute.type != int(formals[name].type):
            raise InvalidArgument(f"its attribute {name!r} has the wrong type; expected {formals[name].type}")
    for name in (name for name, formal in formals.items() if formal.required and name not in given):
        raise InvalidArgument(f"its attribute {name!r} is missing; expected one, as it is required")
    for what, count, least, most in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        if not (least <= count <= most or (node.op_type, what) == ("Loop", "inputs")):
            raise InvalidArgument(f"it has {count} {what}; expected {least} to {most} at opset {opset}")
    for position in (position for position, name in enumerate(node.input) if not name):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise InvalidArgument(
                f"its input {formal.name} has no name; expected a tensor, as it is required"
            )
    return schema


def _defined(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, operator: Operator, attributes: Arguments
) -> tuple[Defined, list[str]]:
    """The call of a definition, and the names of what that returns.

    An attribute that a later opset made an input needs nothing here: it is passed by the same name.
    """
    formals: Sequence[Any] = [formal.default_value for formal in schema.attributes.values()]
    defaults = {snake(default.name): value_of(default) for default in formals if default.type}
    keywords = {}
    for name, value in (defaults | attributes).items():
        if name not in operator.parameters:
            if name not in _IMMATERIAL and value != defaults.get(name):
                raise Unsupported(f"{name}={value} is not supported")
        elif operator.parameters[name].kind is not TYPE:
            keywords[name] = (value or "NOTSET") if name == "auto_pad" else value
        elif value:
            keywords[name] = dtype_of(value)
    outputs = list(node.output)
    if flags := [name for name in operator.parameters if name.startswith("return_")]:
        always = len(onnx.defs.get_schema(node.op_type).outputs) - len(flags)
        keywords |= {flag: True for flag, name in zip(flags, outputs[always:], strict=False) if name}
        outputs = [*[*outputs, *[""] * always][:always], *filter(None, outputs[always:])]
    if node.op_type == "BatchNormalization" and any(outputs[1:]):
        raise Unsupported("the outputs of training mode are not supported")
    if (
        node.op_type == "Split"
        and schema.since_version < 18
        and not ("split" in keywords or any(node.input[1:]))
    ):
        keywords["num_outputs"] = len(outputs)
    return Defined(operator, keywords), outputs
