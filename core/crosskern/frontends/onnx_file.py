"""Opens an ONNX model, with any data that lies beside it."""

import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from ..ir.dtypes import PACKED_BITS
from ..ir.errors import Error, InvalidArgument
from .files import Files, MissingFile, NotAModel
from .onnx_values import dtype_of
from .onnx_weights import Extent, Weights, read_weights, without_weights

_LFS_POINTER = b"version https://git-lfs"
_PROSE = "doc_string", "metadata_props", "producer_name", "value_info"  # which nothing reads
_TENSOR_TEXTS = [onnx.TensorProto.DESCRIPTOR.fields_by_name[name] for name in ("name", "external_data")]


def parse(source: object) -> tuple[onnx.ModelProto, Weights]:
    """The model, and the weights that it has only tickets for."""
    what = "the model"
    weights: Weights = {}
    try:
        if isinstance(source, onnx.ModelProto):
            model = source
        else:
            files = source if isinstance(source, Files) else Files(source)
            what = files.name
            with files.open() as file:
                model, weights = _decoded(file if file.seekable() else io.BytesIO(file.read()))
            if files.path:
                weights |= _read_external_data(model, files)
        _require_text(model)
    except DecodeError:
        raise NotAModel(f"{what} is not an ONNX model, or is cut short") from None
    except FileNotFoundError as error:
        raise MissingFile(f"cannot read {what}: {error}") from None
    except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise InvalidArgument(f"cannot read {what}: {error}") from None
    if not model.graph.output:
        raise InvalidArgument(f"{what} is empty, or its graph has no outputs")
    return model, weights


def parse_whole(source: object) -> onnx.ModelProto:
    """The model with all its weights inside."""
    model, weights = parse(source)
    for tensor in _tensors(model):
        if tensor.raw_data in weights:
            tensor.raw_data = weights.pop(tensor.raw_data).tobytes()
    return model


def _decoded(file: BinaryIO) -> tuple[onnx.ModelProto, Weights]:
    _require_no_pointer("it", start := file.read(len(_LFS_POINTER)))
    if start[4:8] == b"ORTM":
        raise ValueError(
            "it is in ONNX Runtime's own .ort format; expected the .onnx file that it was made from"
        )
    data, extents = without_weights(file)
    return onnx.load_model_from_string(data), read_weights(file, extents)


def _require_no_pointer(what: str, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise ValueError(f"{what} is a Git LFS pointer; fetch the real file with `git lfs pull`")


def _require_text(message: Message) -> None:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    fields: Sequence[tuple[Any, Any]]
    if isinstance(message, onnx.TensorProto):  # `ListFields` would copy its elements
        fields = [(field, getattr(message, field.name)) for field in _TENSOR_TEXTS]
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in _PROSE:
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(item, bytes):
                    raise ValueError(f"the {field.name} {item!r} is not UTF-8")
                if isinstance(item, Message):
                    _require_text(item)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = list(nested([*model.graph.node, *(node for f in model.functions for node in f.node)]))
    attributes = [a for node in nodes for a in node.attribute]
    attributes += [a for function in model.functions for a in function.attribute_proto]
    sparse = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))


def _length(tensor: onnx.TensorProto) -> int:
    """In bytes, for external data that does not say. A type that is not supported is never looked at."""
    try:
        dtype = dtype_of(tensor.data_type)
        return -(-max(math.prod(tensor.dims), 0) * PACKED_BITS.get(dtype, 8 * dtype.itemsize) // 8)
    except Error:
        return 0


def _read_external_data(model: onnx.ModelProto, files: Files) -> Weights:
    """onnx's own reader refuses symbolic links, of which Hugging Face's cache is made."""
    weights: Weights = {}
    tensors = defaultdict(list)
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model)):
        info = external_data_helper.ExternalDataInfo(tensor)
        tensors[info.location].append((tensor, Extent.at(info.offset or 0, info.length or _length(tensor))))
    for location, found in tensors.items():
        what = f"its external data, {location!r},"
        with files.open(location) as data:
            _require_no_pointer(what, data.read(len(_LFS_POINTER)))
            size, extents = data.seek(0, os.SEEK_END), [extent for _, extent in found]
            if (end := max(extent.offset + extent.length for extent in extents)) > size:
                raise ValueError(f"{what} is cut short: it has {size} bytes; expected at least {end}")
            weights |= read_weights(data, extents)
        for tensor, extent in found:
            tensor.raw_data, tensor.data_location = extent.ticket, onnx.TensorProto.DEFAULT
    return weights
