"""Nodes that stand for a function: the standard's, the model's own, or the user's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import helper

from ..api.snapshots import Snapshots
from ..api.tracing import Tracer
from ..definitions.operator import Arguments
from ..definitions.parameters import require_tensor
from ..ir.errors import InvalidArgument
from ..ir.sizes import is_fixed
from ..ir.views import View
from .onnx_body import Body, Site
from .onnx_file import nested


def instantiated(
    function: onnx.FunctionProto, node: onnx.NodeProto, defaults: Sequence[onnx.AttributeProto]
) -> onnx.GraphProto:
    """The function's body with the node's attributes, and with only the inputs and outputs that it names."""
    if len(node.input) > len(function.input) or len(node.output) > len(function.output):
        raise InvalidArgument(
            f"it has {len(node.input)} inputs and {len(node.output)} outputs; "
            f"expected at most {len(function.input)} and {len(function.output)}"
        )
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(own) for own, name in zip(*names, strict=False) if name]
        for names in ((function.input, node.input), (function.output, node.output))
    )
    graph = helper.make_graph(function.node, "function", inputs, outputs)
    given = {attribute.name: attribute for attribute in (*defaults, *node.attribute)}
    absent = set(function.input) - {info.name for info in inputs}
    for inner in list(nested(graph.node)):
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            if (name := attribute.name) and attribute.ref_attr_name in given:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return graph


@dataclass(frozen=True)
class Inlined:
    body: Body

    def __call__(self, site: Site) -> Sequence[View]:
        return self.body.apply(list(filter(None, site.inputs)), {}, site.backend)


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@dataclass(frozen=True)
class Standard:
    """An operator that the standard defines by a body, which may depend on its inputs' types and shapes."""

    node: onnx.NodeProto
    opset: int
    read: Callable[[onnx.GraphProto, int, str], Body]  # takes the opset and a label too

    def __call__(self, site: Site) -> Sequence[View]:
        for view in filter(None, site.inputs):
            require_tensor("an input", view)
        schema: Any = onnx.defs.get_schema(self.node.op_type, self.opset)
        versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
        version = max((v for v in versions if v <= self.opset), default=min(versions))
        if schema.has_context_dependent_function:
            function = self._fitted(schema, version, site, fixing=False)
            if not function.node:  # some bodies are written only for known sizes
                function = self._fitted(schema, version, site, fixing=True)
        else:
            function = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        if not function.node:
            given = [view and f"{view.dtype}{list(view.shape)}" for view in site.inputs]
            raise InvalidArgument(f"its attributes and its inputs, {given}, are not as the standard expects")
        defaults = [
            formal.default_value for formal in schema.attributes.values() if formal.default_value.type
        ]
        opset = next((entry.version for entry in function.opset_import if not entry.domain), version)
        return Inlined(self.read(instantiated(function, self.node, defaults), opset, site.label))(site)

    def _fitted(self, schema: Any, version: int, site: Site, *, fixing: bool) -> onnx.FunctionProto:
        types = [_type(view, fixing).SerializeToString() for view in site.inputs]
        node = self.node.SerializeToString()
        return onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(version, node, types)
        )


def _type(view: View | None, fixing: bool) -> onnx.TypeProto:
    if view is None:
        return onnx.TypeProto()
    shape = [int(size) if fixing or is_fixed(size) else None for size in view.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(view.dtype), shape)


def checked_custom_ops(custom_ops: object) -> dict[tuple[str, str], Callable[..., Any]]:
    """By domain and name."""
    if not isinstance(custom_ops, Mapping):
        raise InvalidArgument(
            f"custom_ops is {custom_ops!r}; expected a dict from 'domain::Name' to function"
        )
    found = {}
    for name, function in custom_ops.items():
        if not (isinstance(name, str) and "::" in name and callable(function)):
            raise InvalidArgument(
                f"custom_ops maps {name!r} to {function!r}; expected 'domain::Name' to a function"
            )
        domain, _, op_type = name.rpartition("::")
        found["" if domain == "ai.onnx" else domain, op_type] = function
    return found


@dataclass(frozen=True)
class CustomOp:
    """A function of `ck.ops` calls, which takes the node's inputs in order and its attributes by name."""

    function: Callable[..., Any]
    attributes: Arguments
    outputs: int
    snapshots: Snapshots = field(default_factory=Snapshots)

    def require_takes(self, inputs: int) -> None:
        try:
            inspect.signature(self.function).bind(*range(inputs), **self.attributes)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(
                f"its function in custom_ops must take {inputs} inputs and the attributes "
                f"{list(self.attributes)}: {error}"
            ) from None

    def __call__(self, site: Site) -> Sequence[View | None]:
        tracer = Tracer(site.backend, list(filter(None, site.inputs)), self.snapshots, site.label)
        tensors = iter(tracer.tensors(0))
        inputs = [view and next(tensors) for view in site.inputs]

        def results() -> list[Any]:
            found = self.function(*inputs, **self.attributes)
            return list(
                found.values()
                if isinstance(found, Mapping)
                else found
                if isinstance(found, tuple | list)
                else [found]
            )

        views = tracer.trace_nested(results)[: self.outputs]
        if not all(isinstance(view, View | None) for view in views):
            raise InvalidArgument("its function in custom_ops returns nested tuples; expected tensors")
        return views  # type: ignore[no-any-return]
