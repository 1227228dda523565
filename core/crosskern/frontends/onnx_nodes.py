"""Checks a node of the default domain against the standard, and finds the call of a definition for it.

It also takes the forms that ONNX Runtime accepts beyond the standard.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from ..definitions.families.conversions import converted
from ..definitions.operator import Arguments, Operator, at_opset
from ..definitions.parameters import ANY_TYPE, TYPE
from ..ir.dtypes import FLOAT64
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.views import View
from .onnx_body import Action, Defined, Site
from .onnx_values import dtype_of, snake, value_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29

_PLAIN = {
    onnx.AttributeProto.AttributeType.Value(kind + plural)
    for kind in ("INT", "FLOAT", "STRING")
    for plural in ("", "S")
}
# The first concerns only training. Statistics are never taken in less than float32.
_IMMATERIAL = "momentum", "stash_type"
_POOLS = "MaxPool", "AveragePool", "LpPool"
_CONVOLUTIONS = "Conv", "ConvTranspose", "ConvInteger", "QLinearConv"
# ONNX Runtime has these at every opset: the standard's first, and the attributes that only the earlier have.
_EARLY = {
    "LayerNormalization": (17, ()),
    "ThresholdedRelu": (10, ()),
    "MeanVarianceNormalization": (9, ("across_channels", "normalize_variance")),
}
# ONNX Runtime has these in the default domain, and the standard does not.
BEYOND_STANDARD = (
    "Affine",
    "Crop",
    "DynamicSlice",
    "ImageScaler",
    "ParametricSoftplus",
    "Scale",
    "ScaledTanh",
    "SimplifiedLayerNormalization",
)


def contributed(domain: str, op_type: str, opset: int) -> Operator | None:
    """The definition of an operator that has no schema here."""
    if domain:
        return at_opset(f"{domain}::{op_type}", opset)
    return at_opset(op_type, opset) if op_type in BEYOND_STANDARD else None


def checked_schema(node: onnx.NodeProto, opset: int, is_control_flow: bool) -> onnx.defs.OpSchema:
    first, extra = _EARLY.get(node.op_type, (0, ()))
    opset, extra = (first, extra) if 0 < opset < first else (opset, ())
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
        if name in extra:
            continue
        if name not in formals:
            raise InvalidArgument(f"it has an attribute {name!r}; expected only {sorted(formals)}")
        # A definition checks its own numbers and texts.
        is_checked_later = not is_control_flow and attribute.type in _PLAIN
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


@dataclass(frozen=True)
class _InFloat64:
    """A normalisation whose `stash_type` asks for that."""

    inner: Defined

    def __call__(self, site: Site) -> Sequence[View]:
        wide = [
            view and (converted(view, FLOAT64) if view.dtype.kind == "f" else view) for view in site.inputs
        ]
        y, *statistics = self.inner(replace(site, inputs=wide))
        scale = site.inputs[1]
        assert scale is not None, "the standard requires it"
        return [converted(y, scale.dtype), *(converted(view, FLOAT64) for view in statistics)]


def defined(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, operator: Operator, attributes: Arguments
) -> tuple[Action, list[str]]:
    """The call of a definition, and the names of what that returns.

    An attribute that a later opset made an input needs nothing here: it is passed by the same name.
    """
    formals: Sequence[Any] = [formal.default_value for formal in schema.attributes.values()]
    defaults = {snake(default.name): value_of(default, {}) for default in formals if default.type}
    # An empty list stands for one that is not given, and a pool's `auto_pad` overrides its pads.
    if node.op_type in (*_POOLS, *_CONVOLUTIONS, "Squeeze", "Split"):
        attributes = {name: value for name, value in attributes.items() if value != []}
    if node.op_type in _POOLS and attributes.get("auto_pad") not in (None, "", "NOTSET"):
        attributes.pop("pads", None)
    keywords = {}
    for name, value in (defaults | attributes).items():
        if name not in operator.parameters:
            if name not in _IMMATERIAL and value != defaults.get(name):
                raise Unsupported(f"{name}={value} is not supported")
        elif operator.parameters[name].kind not in (TYPE, ANY_TYPE):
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
    if node.op_type == "Split" and (schema.since_version < 18 or not any(node.input[1:])):
        keywords.setdefault("num_outputs", len(outputs))
    action = Defined(operator, keywords)
    is_wide = (
        node.op_type.endswith("Normalization") and attributes.get("stash_type") == onnx.TensorProto.DOUBLE
    )
    return _InFloat64(action) if is_wide else action, outputs
