"""Small ONNX models."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from crosskern import Spec


def node(op_type, inputs, outputs, **attributes):
    """`inputs` and `outputs` are lists of names, or names with spaces between them."""
    if "::" in op_type:
        attributes["domain"], op_type = op_type.split("::")
    names = (given.split() if isinstance(given, str) else given for given in (inputs, outputs))
    return helper.make_node(op_type, *names, **attributes)


def model(nodes, inputs, outputs=("y",), *, constants=None, opset=22):
    """`inputs` maps each name to a `Spec` or an array. The outputs are declared by name alone."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), like.shape)
        for name, like in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", declared, results, initializers)
    others = sorted({each.domain for each in nodes} & {"com.microsoft"})
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in others)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def single_node(op_type, inputs, outputs="y", *, opset=22, **attributes):
    """A model of one node, and its feeds: the arrays of `inputs`, in which None leaves an input out."""
    names = ["" if array is None else f"x{number}" for number, array in enumerate(inputs)]
    feeds = {name: np.array(array, order="C") for name, array in zip(names, inputs, strict=True) if name}
    only = node(op_type, names, outputs, **attributes)
    return model([only], feeds, filter(None, only.output), opset=opset), feeds


WEIGHTS = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


def dense_layer():
    """`y = relu(x @ WEIGHTS)`, with a free batch axis."""
    nodes = [node("MatMul", "x w", "product", name="dense"), node("Relu", "product", "y")]
    proto = model(nodes, {"x": Spec(("batch", 3), "float32")}, constants={"w": WEIGHTS})
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, ("batch", 4)))
    return proto


def parsed(text, opset=20):
    """A model of a graph in ONNX's text syntax, less its name."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> graph {text}')
