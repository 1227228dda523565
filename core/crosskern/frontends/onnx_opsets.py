"""Where an ONNX node differs from a call of the operator's definition.

An attribute that a later opset made an input needs nothing here: it is passed by the same name.
"""

from typing import Any

import numpy as np

from ..definitions import OPERATORS
from ..definitions.builder import reshaped
from ..definitions.operator import Arguments, Operator
from ..definitions.parameters import Floats, axis_of
from ..definitions.reductions import softmax
from ..definitions.shaping import flatten
from ..ir.errors import Unsupported
from ..ir.views import View

OLDEST_OPSET = 7
NEWEST_OPSET = 29


def adapt(op_type: str, opset: int, attributes: Arguments, outputs: list[str]) -> Arguments:
    """The node's attributes as keywords of the definition."""

    def only(name: str, supported: Any) -> None:
        if (value := attributes.pop(name, supported)) != supported:
            raise Unsupported(f"{name}={value} is not supported; expected {supported}")

    if attributes.get("auto_pad") == "":
        del attributes["auto_pad"]
    match op_type:
        case "MaxPool":
            attributes["return_indices"] = any(outputs[1:])
        case "Pad" if "value" in attributes:
            attributes["constant_value"] = attributes.pop("value")
        case "BatchNormalization":
            if any(outputs[1:]):
                raise Unsupported("the outputs of training mode are not supported")
            only("training_mode", 0)
            only("spatial", 1)
            attributes.pop("momentum", None)
        case "Cast":  # these concern only the 8-bit floats
            attributes.pop("saturate", None)
            attributes.pop("round_mode", None)
        case "Range":
            only("stash_type", 1)
    return attributes


def _flattening_softmax(input: Floats, *, axis: int = 1) -> View:
    return reshaped(softmax(flatten(input, axis=axis_of(axis, input.rank))), input.shape)


_SOFTMAX_BEFORE_13 = Operator(_flattening_softmax)


def as_call(
    op_type: str, opset: int, inputs: list[View | None], attributes: Arguments, outputs: int
) -> tuple[Operator, Arguments]:
    """The operator that a node comes to, and its arguments."""
    operator = _SOFTMAX_BEFORE_13 if op_type == "Softmax" and opset < 13 else OPERATORS[op_type]
    arguments = operator.bind(inputs, attributes)
    if op_type == "Split" and opset < 18 and "split" not in arguments:
        arguments["num_outputs"] = outputs
    if op_type in ("Clip", "Pad") and opset < 11 and inputs[0]:
        for name in {"min", "max", "constant_value"} & set(arguments):  # a float, whatever the input's type
            with np.errstate(over="ignore"):
                arguments[name] = np.array(arguments[name]).astype(inputs[0].dtype)
    return operator, arguments
