"""A float32 network and its inputs, in float16 throughout."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from bench.arrays import Feeds

LARGEST = 3e4  # a mask's penalty stays finite, even with a score added to it


def half_model(model: onnx.ModelProto) -> onnx.ModelProto:
    half = onnx.ModelProto()
    half.CopyFrom(model)
    graph = half.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [(tensor.name, tensor) for tensor in graph.initializer]
    tensors += [(node.output[0], attribute.t) for node in graph.node for attribute in node.attribute]
    for name, tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT and name not in scales:
            values = numpy_helper.to_array(tensor).clip(-LARGEST, LARGEST)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values, np.float16), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    return half


def half_feeds(feeds: Feeds) -> Feeds:
    return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in feeds.items()}
