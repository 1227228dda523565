"""ONNX's tensors, types and attributes as plain data."""

import math
import re
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from ..definitions.builder import MOST_AXES, MOST_ELEMENTS
from ..ir import pages
from ..ir.dtypes import FLOAT32, INT64, PACKED_BITS, UINT8, Array, DType, as_any_dtype
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.spec import Spec
from ..runtime.values import as_array
from .declarations import InputType
from .onnx_codes import Packed, whole
from .onnx_weights import Weights

_SPARSE_FLOOR, _SPARSEST = 2**20, 1024  # a sparse tensor is made dense at load


def snake(name: str) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def dtype_of(code: int) -> DType:
    if code == onnx.TensorProto.STRING:
        raise Unsupported("the type string is not supported")
    if not isinstance(code, int) or code not in helper.get_all_tensor_dtypes():
        raise InvalidArgument(f"{code!r} is not the number of an ONNX type")
    return as_any_dtype(helper.tensor_dtype_to_np_dtype(code))


def _require_possible(shape: list[int]) -> None:
    if min(shape, default=0) < 0:
        raise InvalidArgument(f"it has shape {shape}; expected no negative size")
    if len(shape) > MOST_AXES or math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise Unsupported(
            f"it has shape {shape}; the limits are {MOST_ELEMENTS:,} elements and {MOST_AXES} axes"
        )


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto, weights: Weights) -> Array:
    return pages.original(whole(as_stored(tensor, weights)))


def as_stored(tensor: onnx.TensorProto | onnx.SparseTensorProto, weights: Weights) -> Array | Packed:
    _require_possible(list(tensor.dims))
    if isinstance(tensor, onnx.SparseTensorProto):
        return pages.original(_densified(tensor, weights))
    dtype = dtype_of(tensor.data_type)
    if external_data_helper.uses_external_data(tensor):
        raise InvalidArgument("its data lies in another file; load the model by its path")
    try:
        raw = weights.get(tensor.raw_data) if weights else None
        if dtype in PACKED_BITS and tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, UINT8) if raw is None else raw
            return Packed.of_bytes(raw, dtype, tuple(tensor.dims))
        array = numpy_helper.to_array(tensor) if raw is None else raw.view(dtype).reshape(tensor.dims)
        return pages.original(as_array("it", array))
    except ValueError as error:
        reason = str(error).partition(" Failed to reshape")[0]  # onnx goes on to blame the message's type
        raise InvalidArgument(f"its data does not match its shape {list(tensor.dims)}: {reason}") from None


def _densified(tensor: onnx.SparseTensorProto, weights: Weights) -> Array:
    values, indices = array_of(tensor.values, weights), array_of(tensor.indices, weights)
    shape = list(tensor.dims)
    if math.prod(shape) > _SPARSE_FLOOR + _SPARSEST * values.size:
        raise Unsupported(
            f"it is sparse, with shape {shape} for {values.size} values; "
            f"the limit is {_SPARSE_FLOOR:,} elements, and {_SPARSEST:,} more for each value"
        )
    try:
        dense = np.zeros(shape, values.dtype)
        (dense if indices.ndim == 2 else dense.reshape(-1))[tuple(np.atleast_2d(indices.T))] = values
    except (ValueError, IndexError, MemoryError) as error:
        raise InvalidArgument(f"its values and indices do not fit its shape {shape}: {error}") from None
    return dense


def value_of(attribute: onnx.AttributeProto, weights: Weights) -> Any:
    if attribute.ref_attr_name:
        raise InvalidArgument(f"its attribute {attribute.name!r} refers to a function's, outside a function")
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRING:
        return value.decode(errors="replace")
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return array_of(value, weights) if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto) else value


def constant_of(attributes: dict[str, Any]) -> Array:
    match list(attributes.items()):
        case [("value" | "sparse_value", value)]:
            return as_array("value", value)
        case [("value_float" | "value_floats", value)]:
            return as_array("value", value).astype(FLOAT32)
        case [("value_int" | "value_ints", value)]:
            return as_array("value", value).astype(INT64)
    raise Unsupported(f"it has {list(attributes)}; only one value of numbers is supported")


def input_type(info: onnx.ValueInfoProto) -> InputType:
    kind = info.type
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if not kind.HasField("tensor_type"):
        raise Unsupported(f"it holds a {kind.WhichOneof('value')}; only tensors are supported")
    dtype, tensor = dtype_of(kind.tensor_type.elem_type), kind.tensor_type
    spec = Spec(map(_dimension, tensor.shape.dim), dtype) if tensor.HasField("shape") else None
    return InputType(dtype, spec, is_sequence, is_optional)


def declared_spec(info: onnx.ValueInfoProto) -> Spec | None:
    """What the file declares, if that is a rank and a supported type."""
    try:
        return input_type(info).spec
    except (Unsupported, InvalidArgument):
        return None


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    # Converters write these for "unknown", which does not make two such dimensions equal.
    return None if dimension.dim_param in ("", "?", "None", "-1") else dimension.dim_param
