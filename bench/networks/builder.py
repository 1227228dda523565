"""Writes an ONNX graph node by node, with seeded weights. A value is known by its name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

Shape = Sequence[int | str | None]

IR_VERSION = 7  # onnx defaults to its newest, which ONNX Runtime is often too old to read


class GraphBuilder:
    def __init__(self, *, opset: int = 13, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self._opset = opset
        self._inputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def initializer(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"initializer_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def normal(self, *shape: int, mean: float = 0.0, deviation: float = 1.0) -> str:
        return self.initializer(mean + deviation * self.random.standard_normal(shape, np.float32))

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], name=name, **attributes))
        return name

    def model(self, name: str, output: str, shape: Shape) -> onnx.ModelProto:
        """The finished model, whose one output is the value of the last node."""
        self._nodes[-1].output[0] = output
        outputs = [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, shape)]
        graph = helper.make_graph(self._nodes, name, self._inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
