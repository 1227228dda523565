"""Multiplies integers where a QDQ file says to dequantize both operands of a product.

That is the same sum without its rounding errors, and the weights stay bytes.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..definitions.families.dequantized_products import dequantized_conv, dequantized_gemm
from ..definitions.operator import Operator
from ..ir.dtypes import FLOAT32, INT8, UINT8, Array
from .onnx_body import Body, Call, Defined
from .onnx_codes import Packed

_CONV, _GEMM = Operator(dequantized_conv), Operator(dequantized_gemm)
_QUANTIZING = "quantize_linear", "_contributed_quantize_linear"
DEQUANTIZING = "dequantize_linear", "_contributed_dequantize_linear"
PRODUCTS = "matmul", "gemm", "_gemm_of_matrices"
_DEEPEST = 2**15  # terms of a sum that cannot overflow 32 bits


class _Graph:
    def __init__(self, body: Body, constants: Mapping[str, Array | Packed]) -> None:
        self._constants = constants
        self._makers = {name: call for call in body.calls for name in call.outputs}
        self._last_readers = {name: call for call in body.calls for name in call.needs}
        self._reads = Counter([*dict(body.outputs), *(name for call in body.calls for name in call.needs)])

    def _scales(self, call: Call | None, kinds: tuple[str, ...]) -> Array | None:
        """Those of a plain conversion between float32 and 8 bits."""
        if not (call and call.kind in kinds and len(call.inputs) == 3):
            return None
        scale, zero_point = map(self._constants.get, call.inputs[1:])
        if not (isinstance(scale, np.ndarray) and isinstance(zero_point, np.ndarray)):
            return None
        is_plain = not any(
            value for name, value in call.attributes.items() if name not in ("axis", "saturate")
        )
        is_vector = scale.ndim <= 1 and scale.size == zero_point.size and zero_point.ndim <= 1
        has_types = scale.dtype == FLOAT32 and zero_point.dtype in (INT8, UINT8)
        # Within this range a product of two scales over a third neither overflows nor vanishes.
        return (
            scale
            if is_plain and is_vector and has_types and np.all((scale > 2**-40) & (scale < 2**40))
            else None
        )

    def _has_one_scale(self, call: Call | None, kinds: tuple[str, ...]) -> bool:
        return (scales := self._scales(call, kinds)) is not None and scales.size == 1

    def _are_weights(self, call: Call, outputs: int, is_matrix: bool) -> bool:
        """Whether it dequantizes a constant, by one scale or by one for each position along `outputs`."""
        source, maker = call.inputs[0], self._makers.get(call.inputs[0])
        if maker and maker.kind in _QUANTIZING:  # as quantization-aware training leaves them
            source = maker.inputs[0]
        if (scales := self._scales(call, DEQUANTIZING)) is None or source not in self._constants:
            return False
        shape, axis = self._constants[source].shape, call.attributes.get("axis", 1)
        if not (len(shape) == 2 if is_matrix else len(shape) > 2):
            return False
        is_per_output = axis in (outputs, outputs - len(shape)) and scales.size == shape[outputs]
        return (scales.size == 1 or is_per_output) and 0 < math.prod(shape) <= _DEEPEST * shape[outputs]

    def in_integers(self, product: Call) -> tuple[Call, Call | None] | None:
        """The call to take its place, and a QuantizeLinear that this includes."""
        attributes = product.attributes
        if product.kind == "conv":
            action, outputs = Defined(_CONV, attributes), 0
        elif product.kind in PRODUCTS and all(attributes.get(name, 1) == 1 for name in ("alpha", "beta")):
            if attributes.get("trans_a") or (turned := attributes.get("trans_b", 0)) not in (0, 1):
                return None
            keywords = {"trans_b": turned, "as_row": product.kind == "_gemm_of_matrices"}
            action, outputs = Defined(_GEMM, keywords), 0 if turned else 1
        else:
            return None
        (x, w), bias = map(self._makers.get, product.inputs[:2]), (*product.inputs, "")[2]
        if not (x and w and self._has_one_scale(x, DEQUANTIZING) and w.kind in DEQUANTIZING):
            return None
        if not self._are_weights(w, outputs, is_matrix=product.kind != "conv"):
            return None
        call, [y] = replace(product, action=action, inputs=(*x.inputs, *w.inputs, bias)), product.outputs
        if (
            self._reads[y] == 1
            and self._has_one_scale(reader := self._last_readers.get(y), _QUANTIZING)
            and reader
        ):
            return replace(call, inputs=(*call.inputs, *reader.inputs[1:]), outputs=reader.outputs), reader
        return call, None


def multiply_integers(body: Body, constants: Mapping[str, Array | Packed]) -> None:
    graph, included, calls = _Graph(body, constants), set(), []
    for call in body.calls:
        if call.outputs not in included:
            call, quantizing = graph.in_integers(call) or (call, None)
            included.update([quantizing.outputs] if quantizing else [])
            calls.append(call)
    body.calls = calls
