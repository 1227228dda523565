"""Reads a model's header."""

import onnx

from .declarations import Header, Port

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


def header_of(model: onnx.ModelProto, required: set[str]) -> Header:
    """`required` names the inputs that have no initializer."""
    graph = model.graph
    return Header(
        [_port(info) for info in graph.input if info.name in required],
        # Before version 4, every weight had to be listed as an input.
        [_port(info) for info in graph.input if info.name not in required and model.ir_version >= 4],
        list(map(_port, graph.output)),
        {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        _text(model.producer_name),
        _text(model.domain),
        _text(model.doc_string),
        _text(graph.name),
        _text(graph.doc_string),
        model.model_version if model.HasField("model_version") else None,
    )


def _text(value: str | bytes) -> str:
    """protobuf hands over bytes where they are not UTF-8. They come back from `encode` with this handler."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _port(info: onnx.ValueInfoProto) -> Port:
    kind = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    return Port(info.name, _notation(info.type), list(map(_dimension, kind.tensor_type.shape.dim)))


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    is_known = dimension.HasField("dim_value") and dimension.dim_value >= 0
    return dimension.dim_value if is_known else dimension.dim_param or None


def _notation(kind: onnx.TypeProto) -> str:
    if kind.HasField("optional_type"):
        return f"optional({_notation(kind.optional_type.elem_type)})"
    if kind.HasField("sequence_type"):
        return f"seq({_notation(kind.sequence_type.elem_type)})"
    return f"tensor({_TYPE_NAMES.get(kind.tensor_type.elem_type, 'undefined')})"
